"""Fisheye work at 1408x1408 with 3 objects, beside EgoXtreme's undistortion script and hand_tracking_toolkit."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import BOPKIT, Timing, median_of, parser, python_call, run, show, table
from benchmarks.sets import write_ego_capture
from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.codecs.meshes.ply import read_ply
from bopkit.converters.rigs.ego.align import align
from bopkit.converters.rigs.ego.motive import read_motive
from bopkit.converters.rigs.ego.mps import read_mps
from bopkit.geometry.render import render_silhouette

# The script's 32 workers are a setting in its source.
_UNDISTORT = """
import os, sys
sys.path.insert(0, sys.argv[1])
import undistortion
undistortion.num_workers = len(os.sched_getaffinity(0))
undistortion.process_scene_parallel(sys.argv[2])
"""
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


def time_masks(out: Path, scene: Path, python: str, env: dict[str, str]) -> str:
    entry = next(iter(json.loads((scene / "scene_camera.json").read_text()).values()))
    camera = camera_from_entry(entry, (0, 0))
    instances = [
        instance_from_entry(gt) for own in json.loads((scene / "scene_gt.json").read_text()).values() for gt in own
    ]
    meshes = {each.obj_id: read_ply(out / f"models/obj_{each.obj_id:06d}.ply") for each in instances[:3]}
    cases = [(meshes[each.obj_id], each.cam_T_model) for each in instances[:: len(instances) // 30]]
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


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--egoxtreme", type=Path, required=True, help="a checkout of EgoXtreme")
    arguments.add_argument("--hand-tracking-toolkit", type=Path, required=True, help="a checkout of it")
    arguments.add_argument("--peer-python", required=True, help="a Python that has their dependencies")
    arguments.add_argument("--frames", type=int, default=300)
    options = arguments.parse_args()
    env = {"PYTHONPATH": str(options.hand_tracking_toolkit)}
    with table(options.scratch) as scratch:
        raw, out, copy = scratch / "raw", scratch / "out", scratch / "copy"
        write_ego_capture(options.data, raw, options.frames)
        plain = scratch / "plain"
        run((*BOPKIT, "convert", raw, plain, "--no-undistort"))

        def fresh_copy() -> None:
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(plain, copy)

        fresh_copy()
        scene = copy / "train/000000"
        shutil.copyfile(scene / "scene_gt.json", scene / "scene_gt_undist.json")
        frames = len(json.loads((scene / "scene_gt.json").read_text()))
        peer = run((options.peer_python, "-c", _UNDISTORT, options.egoxtreme / "tools", scene), env=env)
        show(f"undistort, {frames} frames", median_of(3, fresh_copy, (*BOPKIT, "undistort", copy)), peer)
        show("undistort, Python", median_of(1, fresh_copy, python_call(f"bopkit.undistort({str(copy)!r})")), peer)
        converting = median_of(3, lambda: shutil.rmtree(out, ignore_errors=True), (*BOPKIT, "convert", raw, out))
        show("convert from VRS, both versions", converting, peer)
        agreement = time_masks(out, out / "train/000000", options.peer_python, env)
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
