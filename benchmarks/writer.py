"""Writer on LM-O's frames, beside bop_toolkit's scripts, which label the same frames once they are on disk."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np

import bopkit
from benchmarks import sets
from benchmarks.measure import parser, python_call, run, show, table
from benchmarks.toolkit import Toolkit


def _tables(lmo: Path) -> list[list]:
    return [
        list(json.loads((lmo / sets.SCENE / f"scene_{kind}.json").read_text()).values()) for kind in ("camera", "gt")
    ]


def render_depth(lmo: Path) -> None:
    """Give each frame the depth that a simulator would: as a PNG for the peer, and as floats for the Writer."""
    for im_id, objects_mm in sets.rendered_depths_mm(lmo):
        depth_mm = np.minimum(objects_mm, 2000)
        np.save(lmo.parent / f"{im_id}.npy", depth_mm)
        cv2.imwrite(str(lmo / sets.SCENE / f"depth/{im_id:06d}.png"), np.rint(depth_mm).astype(np.uint16))


def write(lmo: Path, out: Path, frames: int) -> None:
    """Add the set's frames in turn, to one scene. A pixel makes each image unique, as a simulator's are."""
    cameras, gt = _tables(lmo)
    colours = [cv2.imread(str(path))[..., ::-1].copy() for path in sorted((lmo / sets.SCENE / "rgb").iterdir())[:10]]
    with bopkit.Writer(out, models=bopkit.open(lmo).objects) as writer:
        for im_id in range(frames):
            row = im_id % len(gt)
            rgb, depth_mm = colours[row % len(colours)], np.load(lmo.parent / f"{row}.npy")
            rgb[0, 0, :2], depth_mm[0, 0] = divmod(im_id % 65536, 256), 2000 + im_id // len(gt)
            poses = {key: [entry[key] for entry in gt[row]] for key in ("obj_id", "cam_R_m2c", "cam_t_m2c")}
            writer.add("train", 0, im_id, rgb=rgb, depth=depth_mm, cam_K=cameras[row]["cam_K"], **poses)


def main() -> None:
    arguments = parser(__doc__)
    Toolkit.add_arguments(arguments)
    arguments.add_argument("--frames", type=int, default=200)
    arguments.add_argument("--long", type=int, help="frames of a run without the peer (default: ten times as many)")
    options = arguments.parse_args()
    with table(options.scratch) as scratch:
        sets.lmo(options.data, scratch / "lmo", options.frames)
        render_depth(scratch / "lmo")
        peer = Toolkit(options.toolkit, options.toolkit_python).annotate(scratch / "lmo", (640, 480))
        for frames, beside in ((options.frames, peer), (options.long or 10 * options.frames, None)):
            call = f"write(Path({str(scratch / 'lmo')!r}), Path({str(scratch / 'out')!r}), {frames})"
            show(f"Writer, {frames:,} frames", run(python_call(f"from benchmarks.writer import *; {call}")), beside)
            shutil.rmtree(scratch / "out")


if __name__ == "__main__":
    main()
