"""Fisheye work at 1408x1408 with 3 objects, beside EgoXtreme's undistortion script and hand_tracking_toolkit."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import BOPKIT, Command, Timing, parser, python_call, run, show, table
from benchmarks.sets import write_ego_capture
from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.codecs import png
from bopkit.codecs.images import decode_image
from bopkit.codecs.meshes.ply import read_ply
from bopkit.converters.rigs.ego.align import align
from bopkit.converters.rigs.ego.motive import read_motive
from bopkit.converters.rigs.ego.mps import read_mps
from bopkit.converters.rigs.ego.vrs import read_vrs
from bopkit.geometry.render import render_silhouette

_SCENE, _EGOXTREME_FRAMES = "train/000000", 1_300_000
_TAKES = ("warm-up", "short", "long")  # the first compiles the fisheye renderer
# The script's 32 workers are a setting in its source.
_UNDISTORT = """
import os, sys
sys.path.insert(0, sys.argv[1])
import undistortion
undistortion.num_workers = len(os.sched_getaffinity(0))
undistortion.process_scene_parallel(sys.argv[2])
"""
_EARLIER = "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module('bopkit', run_name='__main__')"
_MASKS = """
import json, sys, time, numpy as np
from hand_tracking_toolkit import camera, rasterizer
cases = np.load(sys.argv[1])
pose = {"quaternion_wxyz": [1.0, 0, 0, 0], "translation_xyz": [0.0, 0, 0]}
lens = camera.from_json({"T_world_from_camera": pose, "calibration": json.loads(sys.argv[2])})
start = time.perf_counter()
masks = [rasterizer.rasterize_mesh(cases[f"v{i}"] / 1000, cases[f"f{i}"], lens)[1] for i in range(len(cases) // 2)]
print(time.perf_counter() - start)
np.save(sys.argv[1] + ".npy", np.array(masks) > 0)
"""


def time_masks(out: Path, scene: Path, python: str, env: dict[str, str], count: int) -> str:
    entry = next(iter(json.loads((scene / "scene_camera.json").read_text()).values()))
    camera = camera_from_entry(entry, (0, 0))
    instances = [
        instance_from_entry(gt) for own in json.loads((scene / "scene_gt.json").read_text()).values() for gt in own
    ]
    meshes = {each.obj_id: read_ply(out / f"models/obj_{each.obj_id:06d}.ply") for each in instances[:3]}
    cases = [(meshes[each.obj_id], each.cam_T_model) for each in instances[:: len(instances) // count + 1]]
    render_silhouette(*cases[0], camera)  # loads the compiled code
    start = time.perf_counter()
    silhouettes = [render_silhouette(mesh, pose, camera) for mesh, pose in cases]
    ours = Timing(time.perf_counter() - start)
    arrays = {f"v{i}": mesh.vertices_mm @ pose[:3, :3].T + pose[:3, 3] for i, (mesh, pose) in enumerate(cases)}
    np.savez(out / "cases.npz", **arrays, **{f"f{i}": mesh.faces for i, (mesh, _) in enumerate(cases)})
    command = [python, "-c", _MASKS, out / "cases.npz", json.dumps(entry["cam_model"])]
    show(f"{len(cases)} fisheye masks", ours, Timing(float(subprocess.check_output(command, env=env))))
    pairs = zip(silhouettes, np.load(out / "cases.npz.npy"), strict=True)
    whole = [
        (each.patch.within(camera.window) > 0, mask)
        for each, mask in pairs
        if mask.any() and np.count_nonzero(each.patch.depth_mm) == each.area
    ]
    least = min((a & b).sum() / (a | b).sum() for a, b in whole)
    return f"least IoU of {len(whole)} masks inside the image circle: {least:.4f}"


def time_convert(bopkit: Command, takes: Path, out: Path) -> tuple[Timing, Timing]:
    """Time the long take, and its further frames: aligning a take and checking poses cost the same at any length."""
    _, short, long = (run((*bopkit, "convert", takes / name, out / name)) for name in _TAKES)
    return long, Timing(long.seconds - short.seconds)


def time_pinhole(dataset: Path, shards: Path, peer: Timing, frames: int) -> None:
    copy = shutil.copytree(dataset, dataset.with_name("undistorted"))
    show(f"undistort, {frames} frames", run((*BOPKIT, "undistort", copy)), peer)
    for name, source in (("dataset", dataset), ("shards", shards)):
        loading = python_call(f"sum(1 for _ in bopkit.load({str(source)!r}, 'train', camera='undist'))")
        show(f"load the pinhole version from the {name}", run(loading), peer)
    choosing = (
        python_call(f"bopkit.load({str(shards)!r}, 'train', camera={name!r}, crop=256)") for name in ("undist", "")
    )
    show("choose its crops, beside the fisheye's", *map(run, choosing))


def as_published(dataset: Path, scene: Path) -> None:
    """Copy the scene with PNG frames, which are all that the authors' script reads."""
    shutil.copytree(dataset / _SCENE, scene)
    shutil.copyfile(scene / "scene_gt.json", scene / "scene_gt_undist.json")
    for path in list((scene / "rgb").iterdir()):
        path.with_suffix(".png").write_bytes(png.encode(decode_image(path.read_bytes(), path)))
        path.unlink()


def sizes(raw: Path, dataset: Path, shards: Path, frames: int) -> str:
    recorded = [len(image.recorded()) for image in read_vrs(raw / "take/recording.vrs").images]
    pictures = sum(path.stat().st_size for path in (dataset / _SCENE / "rgb").iterdir())
    on_disk = sum(512 * path.stat().st_blocks for path in (dataset / _SCENE).rglob("*"))
    in_tars = sum(path.stat().st_size for path in shards.rglob("*.tar"))
    terabytes = [_EGOXTREME_FRAMES * size / frames / 1e12 for size in (on_disk, in_tars)]
    return (
        f"frames take {pictures / frames / np.mean(recorded):.2f} times their {np.mean(recorded) / 1e6:.2f} MB in the "
        f"recording; {_EGOXTREME_FRAMES:,} of them take {terabytes[0]:.2f} TB, or {terabytes[1]:.2f} TB as shards"
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--egoxtreme", type=Path, required=True, help="a checkout of EgoXtreme")
    arguments.add_argument("--hand-tracking-toolkit", type=Path, required=True, help="a checkout of it")
    arguments.add_argument("--peer-python", required=True, help="a Python that has their dependencies")
    arguments.add_argument("--earlier", type=Path, help="a checkout of an earlier bopkit, as the peer of convert")
    arguments.add_argument("--frames", type=int, default=300, help="for convert; the other jobs get a fifth of them")
    arguments.add_argument("--masks", type=int, default=3, help="how many to render beside the toolkit")
    options = arguments.parse_args()
    env, frames = {"PYTHONPATH": str(options.hand_tracking_toolkit)}, options.frames // 5
    with table(options.scratch) as scratch:
        raw, out, shards = (scratch / name for name in ("raw/short", "out/short", "shards"))
        for name, count in zip(_TAKES, (2, frames, options.frames), strict=True):
            write_ego_capture(options.data, scratch / "raw" / name, count)
        converting, further = time_convert(BOPKIT, scratch / "raw", scratch / "out")
        earlier = None, None
        if options.earlier:
            command = sys.executable, "-c", _EARLIER, options.earlier
            earlier = time_convert(command, scratch / "raw", scratch / "earlier")
        show(f"convert from VRS, {options.frames} frames", converting, earlier[0])
        show(f"the same, less the time for {frames} frames", further, earlier[1])
        as_published(out, scene := scratch / "published")
        peer = run((options.peer_python, "-c", _UNDISTORT, options.egoxtreme / "tools", scene), env=env)
        run((*BOPKIT, "shard", out, shards))
        time_pinhole(out, shards, peer, frames)
        masks = time_masks(out, out / _SCENE, options.peer_python, env, options.masks)
        agreement = f"{sizes(raw, out, shards, frames)}\n{masks}"
        slam, headset = (
            read_mps(raw / "take/closed_loop_trajectory.csv"),
            read_motive(raw / "take/mocap.csv", None)["Aria"],
        )
        start = time.perf_counter()
        align(slam, headset)
        show("align a 55 s take", Timing(time.perf_counter() - start))
    print(f"\n{agreement}")


if __name__ == "__main__":
    main()
