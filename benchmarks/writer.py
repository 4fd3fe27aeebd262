"""Writer on LM-O's frames, beside bop_toolkit's scripts, which label the same frames once they are on disk."""

import json
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

import bopkit
from benchmarks import sets
from benchmarks.measure import parser, python_call, run, show, table
from benchmarks.toolkit import Toolkit


def write(data: Path, out: Path, frames: int) -> None:
    """Add the frames of `sets.lmo` from memory, to one scene. A pixel makes each image unique, as a simulator's are."""
    scene, annotations = data / "bop/lmo" / sets.SCENE, data / "bop/lmo-all-annotations" / sets.SCENE
    cameras, gt = (
        list(json.loads((annotations / f"scene_{kind}.json").read_text()).values()) for kind in ("camera", "gt")
    )
    colours = [cv2.imread(str(path))[..., ::-1].copy() for path in sorted((scene / "rgb").iterdir())]
    depth_mm = cv2.imread(str(scene / "depth/000003.png"), cv2.IMREAD_UNCHANGED).astype(np.float32)
    warnings.simplefilter("ignore")
    # The one depth image does not fit the other frames' poses, which the closing check rightly says.
    with suppress(bopkit.DataError), bopkit.Writer(out, models=bopkit.open(data / "bop/lmo").objects) as writer:
        for im_id in range(frames):
            rgb, entries = colours[im_id % len(colours)], gt[im_id % len(gt)]
            rgb[0, 0, :2], depth_mm[0, 0] = divmod(im_id % 65536, 256), 1000 + im_id % 60_000
            poses = {key: [entry[key] for entry in entries] for key in ("obj_id", "cam_R_m2c", "cam_t_m2c")}
            writer.add("test", 0, im_id, rgb=rgb, depth=depth_mm, cam_K=cameras[im_id % len(gt)]["cam_K"], **poses)
    assert writer.result and writer.result.samples == {"test": frames}


def main() -> None:
    arguments = parser(__doc__)
    Toolkit.add_arguments(arguments)
    arguments.add_argument("--frames", type=int, default=200)
    arguments.add_argument("--long", type=int, help="frames of a run without the peer (default: ten times as many)")
    options = arguments.parse_args()
    with table(options.scratch) as scratch:
        sets.lmo(options.data, scratch / "lmo", options.frames)
        peer = Toolkit(options.toolkit, options.toolkit_python).annotate(scratch / "lmo", (640, 480))
        for frames, beside in ((options.frames, peer), (options.long or 10 * options.frames, None)):
            call = f"write(Path({str(options.data)!r}), Path({str(scratch / 'out')!r}), {frames})"
            show(f"Writer, {frames:,} frames", run(python_call(f"from benchmarks.writer import *; {call}")), beside)
            shutil.rmtree(scratch / "out")


if __name__ == "__main__":
    main()
