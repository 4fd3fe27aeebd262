"""The templates of `export` beside bop_toolkit's vispy renderer and Pillow, which write the same views."""

import shutil
import time
from functools import partial
from pathlib import Path

import bopkit
from benchmarks.measure import BOPKIT, Timing, parser, run, show, table
from benchmarks.toolkit import Toolkit

MESHES = {"LM-O ape": "bop/lmo/models/obj_000001.ply", "HOPE bottle, textured": "meshes/hope-cnos/hope_000002.ply"}
_PEER = """
import sys, numpy as np
from PIL import Image
from bop_toolkit_lib.rendering.renderer import create_renderer
mesh, poses, out = sys.argv[1:]
renderer = create_renderer(640, 480, "vispy", "rgb+depth", "flat")
renderer.set_light_ambient_weight(1.0)
renderer.add_object(1, mesh)
for number, pose in enumerate(np.load(poses)):
    images = renderer.render_object(1, pose[:3, :3], pose[:3, 3], 572.4114, 573.57043, 320, 240)
    Image.fromarray(np.dstack([images["rgb"], np.uint8(255) * (images["depth"] > 0)])).save(f"{out}/{number:06d}.png")
    Image.fromarray(np.rint(images["depth"]).astype(np.uint16)).save(f"{out}/{number:06d}_depth.png")
"""


def write_dataset(data: Path, root: Path, meshes: list[str]) -> None:
    """Write LM-O's ten images without their poses, so that nearly all of the work is the templates."""
    shutil.copytree(data / "bop/lmo/test", root / "test", ignore=shutil.ignore_patterns("scene_gt*"))
    (root / "models").mkdir()
    for obj_id, mesh in enumerate(meshes, 1):
        shutil.copyfile(data / mesh, root / f"models/obj_{obj_id:06d}.ply")
    shutil.copyfile(data / "meshes/hope-cnos/hope_000002.png", root / "models/hope_000002.png")


def main() -> None:
    arguments = parser(__doc__)
    Toolkit.add_arguments(arguments)
    options = arguments.parse_args()
    toolkit = Toolkit(options.toolkit, options.toolkit_python)
    with table(options.scratch) as folder:
        for number, (title, mesh) in enumerate(MESHES.items()):
            write_dataset(options.data, root := folder / f"one{number}", [mesh])
            export = partial(bopkit.export, root, "gigapose", workers=1)
            export(out=folder / f"warm{number}")
            ours = run((*BOPKIT, "export", root, "--for", "gigapose", "--workers", 1))
            poses = f"{root}-gigapose/templates/ycbv/object_poses/000001.npy"
            (out := folder / f"peer{number}").mkdir()
            peer = toolkit.run(("-c", _PEER, root / "models/obj_000001.ply", poses, out))
            show(f"GigaPose's 162 templates, {title}, one worker", ours, peer)
            start = time.perf_counter()
            export(out=folder / f"python{number}")
            show("The same in a running Python", Timing(time.perf_counter() - start))
        meshes = [str(path.relative_to(options.data)) for path in sorted(options.data.glob("bop/lmo/models/*.ply"))]
        write_dataset(options.data, root := folder / "eight", meshes)
        for target, count in (("gigapose", 162), ("cnos", 642)):
            show(f"{target}: {count} templates of LM-O's 8 objects", run((*BOPKIT, "export", root, "--for", target)))


if __name__ == "__main__":
    main()
