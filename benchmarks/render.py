"""`store.render` beside bop_toolkit's vispy renderer: the same meshes and poses, at 640x480."""

import shutil
import time
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

import bopkit
from benchmarks.measure import parser, table
from benchmarks.toolkit import Toolkit

SHAPE, FX, FY, CX, CY = (480, 640), 572.4114, 573.57043, 325.2611, 242.04899  # LM-O's camera
POSES, PASSES = 50, 5
MESHES = {1: "T-LESS part, no colours", 2: "LM-O ape", 3: "HOPE bottle, textured", 4: "LM-O drill, subdivided"}
MODES = ("depth", "rgb+depth")
# Full ambient light leaves the colours unlit, as ours are.
_PEER = f"""
import sys, time, numpy as np
from bop_toolkit_lib.rendering.renderer import create_renderer
mesh, mode, poses, out = sys.argv[1:]
renderer, poses = create_renderer({SHAPE[1]}, {SHAPE[0]}, "vispy", mode, "flat"), np.load(poses)
renderer.set_light_ambient_weight(1.0)
renderer.add_object(1, mesh)
seconds = []
for _ in range({PASSES}):
    start = time.perf_counter()
    for pose in poses:
        images = renderer.render_object(1, pose[:, :3], pose[:, 3], {FX}, {FY}, {CX}, {CY})
    seconds.append(time.perf_counter() - start)
np.savez(out, ms=1000 * np.median(seconds) / len(poses), **images)
"""


def write_dataset(data: Path, root: Path) -> None:
    """Write LM-O's images with the benchmark's meshes in place of its own."""
    (root / "models").mkdir(parents=True)
    (root / "test").symlink_to((data / "bop/lmo/test").resolve())
    sources = ("meshes/tless/obj_000019.ply", "bop/lmo/models/obj_000001.ply", "meshes/hope-cnos/hope_000002.ply")
    for obj_id, source in enumerate(sources, 1):
        shutil.copyfile(data / source, root / f"models/obj_{obj_id:06d}.ply")
    shutil.copyfile(data / "meshes/hope-cnos/hope_000002.png", root / "models/hope_000002.png")
    drill = trimesh.load(data / "bop/lmo/models/obj_000008.ply", process=False)
    finer = drill.subdivide().subdivide()
    finer.visual.vertex_colors = drill.visual.vertex_colors[drill.kdtree.query(finer.vertices)[1]]
    finer.export(root / "models/obj_000004.ply", encoding="ascii")


def random_poses() -> np.ndarray:
    """Return (POSES, 3, 4) poses at the distances of LM-O's test images."""
    places_mm = np.random.default_rng(0).uniform((-200, -150, 700), (200, 150, 1200), (POSES, 3))
    return np.dstack([Rotation.random(POSES, 0).as_matrix(), places_mm])


def time_ours(store: bopkit.Store, obj_id: int, poses: np.ndarray, names: list[str]) -> tuple[float, dict]:
    """Return the milliseconds for each pose, and the images of the last."""
    cam_K, seconds = np.array([[FX, 0, CX], [0, FY, CY], [0, 0, 1]]), []
    for _ in range(PASSES):
        start = time.perf_counter()
        for pose in poses:
            drawn = store.render(obj_id, pose[:, :3], pose[:, 3], cam_K, SHAPE)
            images = {name: getattr(drawn, name) for name in names}
        seconds.append(time.perf_counter() - start)
    return 1000 * float(np.median(seconds)) / len(poses), images


def agreement(ours: dict, peer: dict) -> str:
    covered, peer_covered = ours["depth"] > 0, peer["depth"] > 0
    both = covered & peer_covered
    text = f"IoU {both.sum() / (covered | peer_covered).sum():.3f}"
    if "rgb" in ours:
        text += f", colours {np.abs(ours['rgb'].astype(int) - peer['rgb'])[both].mean():.1f} apart"
    return text


def main() -> None:
    arguments = parser(__doc__)
    Toolkit.add_arguments(arguments)
    options = arguments.parse_args()
    toolkit, poses = Toolkit(options.toolkit, options.toolkit_python), random_poses()
    with table(options.scratch, "mesh | faces | images | bopkit, ms | peer, ms | ratio | agreement") as folder:
        write_dataset(options.data, folder / "dataset")
        np.save(folder / "poses.npy", poses)
        store = bopkit.open(folder / "dataset")
        for obj_id, title in MESHES.items():
            stored = store.objects[obj_id]
            row = f"| {title} | {len(stored.faces):,} |"
            for mode in MODES:
                toolkit.run(("-c", _PEER, stored.mesh_path, mode, folder / "poses.npy", folder / "peer.npz"))
                peer = dict(np.load(folder / "peer.npz"))
                ms, images = time_ours(store, obj_id, poses, mode.split("+"))
                times = f"{ms:.2f} | {peer['ms']:.1f} | {peer['ms'] / ms:.1f}x"
                print(f"{row} {mode} | {times} | {agreement(images, peer)} |", flush=True)
            print(f"{row} mask+xyz | {time_ours(store, obj_id, poses, ['mask', 'xyz'])[0]:.2f} | | | |", flush=True)


if __name__ == "__main__":
    main()
