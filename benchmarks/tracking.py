"""Tracking the real mustard video from its first pose, beside Open3D's point-to-plane ICP. Both decode every frame.

python -m benchmarks.tracking --peer PYTHON_WITH_OPEN3D
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

FX, FY, CX, CY = 319.582, 417.1187, 320.215, 244.3487
_PEER_REACHES_MM = 30, 8


def _depth(take: Path, frame: int) -> np.ndarray:
    return cv2.imread(str(take / f"depth/{frame}.png"), cv2.IMREAD_UNCHANGED).astype(np.float32)


def _open3d_poses(take: Path, job: dict) -> Iterator[np.ndarray]:
    """Align the model's near side with the depth around the last pose, from coarse to fine."""
    import open3d

    icp, vectors = open3d.pipelines.registration, open3d.utility.Vector3dVector
    points_mm, normals = job["points_mm"][:1500], job["normals"][:1500]
    camera, pose = open3d.camera.PinholeCameraIntrinsic(640, 480, FX, FY, CX, CY), job["start"]
    ten_steps = icp.ICPConvergenceCriteria(max_iteration=10)
    yield pose
    for frame in job["frames"][1:]:
        depth = open3d.geometry.Image(_depth(take, frame))
        cloud = open3d.geometry.PointCloud.create_from_depth_image(
            depth, camera, depth_scale=1, depth_trunc=1e4, stride=3
        )
        cloud = cloud.crop(open3d.geometry.AxisAlignedBoundingBox(pose[:3, 3] - 150, pose[:3, 3] + 150))
        cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(10))
        model = open3d.geometry.PointCloud(vectors(points_mm[normals @ pose[:3, :3].T @ pose[:3, 3] < 0]))
        for reach_mm in _PEER_REACHES_MM if cloud.has_points() else ():
            method = icp.TransformationEstimationPointToPlane(icp.TukeyLoss(reach_mm))
            pose = icp.registration_icp(model, cloud, reach_mm, pose, method, ten_steps).transformation
        yield pose


def run_peer(take: Path, file: Path) -> None:
    """Run in the peer's Python, which has no bopkit. The results replace the job in its file."""
    poses = _open3d_poses(take, dict(np.load(file)))
    next(poses)
    start = time.perf_counter()
    np.savez(file, poses=list(poses), seconds=time.perf_counter() - start)


def main() -> None:
    from benchmarks import measure
    from bopkit.converters.formats.meshes import read_mesh
    from bopkit.geometry.cameras import Pinhole
    from bopkit.geometry.poses import rigid, rotation_from_quat_xyzw
    from bopkit.model import ObjectModel
    from bopkit.registration.model import PreparedModel
    from bopkit.registration.rgbd import RgbdImage
    from bopkit.registration.tracking import track

    arguments = measure.parser(__doc__)
    arguments.add_argument("--peer", type=Path, help="a Python that has open3d and OpenCV")
    arguments.add_argument("--laps", type=int, default=5, help="how often the long take plays, to and fro")
    options = arguments.parse_args()
    raw = options.data / "raw/mustard"
    take, camera = raw / "take", Pinhole(640, 480, FX, FY, CX, CY)
    model = PreparedModel.of(ObjectModel(1, "mustard", read_mesh(raw / "models/mustard.ply", 1000)[0]))
    rows = np.genfromtxt(take / "poses.csv", delimiter=",", skip_header=1)
    truth = {int(row[0]): rigid(rotation_from_quat_xyzw(row[5:]), 1000 * row[2:5]) for row in rows}

    def image(frame: int) -> RgbdImage:
        rgb = cv2.cvtColor(cv2.imread(str(take / f"rgb/{frame}.jpg")), cv2.COLOR_BGR2RGB)
        return RgbdImage(camera, _depth(take, frame), rgb)

    def ours(frames: list[int]) -> tuple[list, float]:
        start = time.perf_counter()
        found = [pose for pose, _ in track(model, image(frames[0]), truth[frames[0]], map(image, frames[1:]))]
        return found, time.perf_counter() - start

    def theirs(frames: list[int], file: Path) -> tuple[list, float]:
        samples = model.samples
        np.savez(file, frames=frames, start=truth[frames[0]], points_mm=samples.points_mm, normals=samples.normals)
        subprocess.run([options.peer, "-m", "benchmarks.tracking", "--as-peer", take, file], check=True)
        with np.load(file) as result:
            return list(result["poses"]), float(result["seconds"])

    def figures(frames: list[int], poses: list, seconds: float) -> str:
        pairs = [(pose, truth[frame]) for pose, frame in zip(poses, frames[1:], strict=True) if pose is not None]
        right = sum(model.distance_mm(*pair) < 0.1 * model.diameter_mm for pair in pairs)
        return f"{right} right, {len(pairs) - right} wrong, {len(poses) / seconds:.0f} frames/s"

    clip = list(truth)
    takes = {
        "The clip": clip,
        "Every third frame": clip[::3],
        "To and fro": [frame for lap in range(options.laps) for frame in clip[:: 1 - lap % 2 * 2]],
    }
    ours(clip[:30:3])  # compiles
    with measure.table(options.scratch, "take | bopkit | Open3D | ratio") as folder:
        for name, frames in takes.items():
            found, beside = ours(frames), "|"
            if options.peer:
                peer = theirs(frames, folder / "job.npz")
                beside = f"{figures(frames, *peer)} | {peer[1] / found[1]:.1f}x"
            print(f"| {name}, {len(frames) - 1} frames | {figures(frames, *found)} | {beside} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-peer"]:
        run_peer(*map(Path, sys.argv[2:]))
    else:
        main()
