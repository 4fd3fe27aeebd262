"""A walk round a few balls on a patterned floor, worked out in closed form, and saved as each tool would save it."""

import json
import struct
import zipfile
from dataclasses import dataclass, replace

import cv2
import imagecodecs
import numpy as np
import OpenEXR
import tomli
import trimesh
from scipy.spatial.transform import Rotation

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage.sources import footage_reader
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.trajectories.sources import read_camera_path
from tests.support import ros

BALLS_MM = np.array([[0, 0, 70, 70], [170, 60, 50, 50], [-140, 110, 60, 60], [-40, -170, 45, 45]], float)
FLIP = np.diag([1.0, -1, -1, 1])
START_S = 1_700_000_000
MODEL = '[objects.ball]\nid = 1\nmodel = "ball.ply"\nunit = "mm"\n'
PLACEMENT = f"world_T_model = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, {BALLS_MM[0, 2]}, 0, 0, 0, 1]\n"


@dataclass(frozen=True)
class Walk:
    world_T_cam: np.ndarray  # in mm
    colours: list
    depths_mm: list
    matrix: np.ndarray

    @property
    def size(self):
        return self.depths_mm[0].shape[::-1]

    @property
    def intrinsics(self):
        return self.matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()

    @property
    def camera_section(self):
        return "[camera]\nfx = {}\nfy = {}\ncx = {}\ncy = {}\n".format(*self.intrinsics)

    def poses(self, mm_per_unit=1000.0):
        poses = self.world_T_cam.copy()
        poses[:, :3, 3] /= mm_per_unit
        return poses

    def noisy(self, share, seed=0):
        rng = np.random.default_rng(seed)
        depths = [
            depth * rng.normal(1, share, depth.shape) * (rng.random(depth.shape) > 0.1) for depth in self.depths_mm
        ]
        return replace(self, depths_mm=depths)


def looking_at(place_mm, target_mm=(20, -10, 30)):
    forward = np.subtract(target_mm, place_mm) / np.linalg.norm(np.subtract(target_mm, place_mm))
    right = np.cross(forward, (0, 0, 1)) / np.linalg.norm(forward[:2])
    return np.vstack([np.column_stack([right, np.cross(forward, right), forward, place_mm]), (0, 0, 0, 1)])


def orbit(count=8, degrees=50):
    angles = 0.3 + np.radians(np.linspace(0, degrees, count))
    return np.array([looking_at((450 * np.cos(at), 420 * np.sin(at), 520 + 60 * at)) for at in angles])


def film(world_T_cam, width=160, balls_mm=None):
    """`balls_mm` has the centres and radii for each frame."""
    height = width * 3 // 4
    matrix = np.array([[0.9 * width, 0, width / 2 + 1.5], [0, 0.9 * width, height / 2 - 2], [0, 0, 1]])
    pixels = np.dstack([*np.meshgrid(np.arange(width), np.arange(height)), np.ones((height, width))])
    colours, depths = [], []
    for index, pose in enumerate(world_T_cam):
        rays, origin = pixels @ (pose[:3, :3] @ np.linalg.inv(matrix)).T, pose[:3, 3]
        depth = -origin[2] / np.minimum(rays[..., 2], -0.1)
        for *centre, radius in BALLS_MM if balls_mm is None else balls_mm[index]:
            offset, length = origin - centre, (rays**2).sum(axis=2)
            gap = (rays @ offset) ** 2 - length * (offset @ offset - radius**2)
            depth = np.where(gap > 0, np.minimum(depth, (-(rays @ offset) - np.abs(gap) ** 0.5) / length), depth)
        x, y, z = np.moveaxis(origin + rays * depth[..., None], 2, 0)
        grey = 120 + 50 * np.sin(x / 37 + np.sin(y / 91)) + 50 * np.sin(y / 29 + z / 20)
        colours.append(np.dstack([grey] * 3).astype(np.uint8))
        depths.append(depth)
    return Walk(np.array(world_T_cam), colours, depths, matrix)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        assert cv2.imwrite(str(path), content)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def save_images(folder, walk, colour="rgb/{}.jpg", depth="depth/{}.png", names=None, steps_per_mm=1):
    for index, name in enumerate(names or range(len(walk.colours))):
        if colour:
            save(folder / colour.format(name), walk.colours[index])
        save(folder / depth.format(name), np.rint(walk.depths_mm[index] * steps_per_mm).astype(np.uint16))


def rows(values, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in values)


def quat(pose):
    return Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()


def write_capture(raw, settings="", placed=True):
    save(raw / "capture.toml", settings + MODEL + PLACEMENT * placed)
    trimesh.creation.icosphere(3, BALLS_MM[0, 3]).export(raw / "ball.ply")


# Each of these writes a sequence, and returns what capture.toml has to say besides the objects.


def write_plain(folder, walk, poses=None):
    save_images(folder, walk)
    for index, pose in enumerate(walk.poses() if poses is None else poses):
        save(folder / f"camera_poses/{index}.txt", rows(pose))
    return '[units]\ndepth = "mm"\npose = "m"\n[poses]\ncamera = "camera_to_world"\n' + walk.camera_section


def tum_rows(times_s, poses):
    return rows([f"{time:.6f}", *pose[:3, 3], *quat(pose)] for time, pose in zip(times_s, poses, strict=True))


def write_tum(folder, walk, steps_per_mm=5):
    times_s = START_S + np.arange(len(walk.colours)) / 30
    names = [f"{time:.6f}" for time in times_s]
    save_images(folder, walk, depth="depth/d{}.png", names=names, steps_per_mm=steps_per_mm)
    save(folder / "rgb.txt", "# color images\n" + rows((name, f"rgb/{name}.jpg") for name in names))
    save(folder / "depth.txt", rows((f"{float(name) + 0.004:.6f}", f"depth/d{name}.png") for name in names))
    save(folder / "groundtruth.txt", "# timestamp tx ty tz qx qy qz qw\n" + tum_rows(times_s, walk.poses()))
    return walk.camera_section


def write_colmap(folder, walk, is_binary=False):
    save_images(folder, walk, "images/{}.jpg")
    fx, fy, cx, cy = walk.intrinsics
    poses = [(np.roll(quat(pose), 1).tolist() + pose[:3, 3].tolist()) for pose in np.linalg.inv(walk.poses(137.0))]
    images = list(enumerate(poses))[::-1]
    if is_binary:
        save(folder / "sparse/0/cameras.bin", struct.pack("<QIiQQ4d", 1, 7, 1, *walk.size, fx, fy, cx + 0.5, cy + 0.5))
        records = [
            struct.pack("<I7dI", index + 3, *pose, 7) + b"%d.jpg\0" % index + struct.pack("<Q2dq", 1, 5, 6, -1)
            for index, pose in images
        ]
        save(folder / "sparse/0/images.bin", struct.pack("<Q", len(records)) + b"".join(records))
    else:
        save(
            folder / "sparse/0/cameras.txt",
            rows([["# cameras"], [7, "PINHOLE", *walk.size, fx, fy, cx + 0.5, cy + 0.5]]),
        )
        lines = (rows([[index + 3, *pose, 7, f"{index}.jpg"], [5.5, 6.5, -1] * (index % 5)]) for index, pose in images)
        save(folder / "sparse/0/images.txt", "# images\n" + "".join(lines))
    return '[units]\ndepth = "mm"\n'


def write_nerfstudio(folder, walk, flip=FLIP):
    save_images(folder, walk, "images/frame_{}.jpg", "depths/{}.png")
    (fx, fy, cx, cy), (width, height) = walk.intrinsics, walk.size
    frames = [
        {"file_path": f"./images/frame_{index}.jpg", "depth_file_path": f"depths/{index}.png", "transform_matrix": pose}
        for index, pose in enumerate((walk.poses(412.0) @ flip).tolist())
    ]
    optics = {"fl_x": fx, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5, "w": float(width), "h": height}
    save(folder / "transforms.json", json.dumps({**optics, "frames": frames[::-1]}))
    return ""


def write_stray(folder, walk, lacks_first=False):
    names = [f"{index:06}" for index in range(len(walk.colours))]
    save_images(folder, walk, None, names=names)
    video = cv2.VideoWriter(str(folder / "rgb.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 30, walk.size)
    for colour in walk.colours[lacks_first:]:
        video.write(colour)
    video.release()
    table = [
        [900 + int(name) / 60, name, *pose[:3, 3], *quat(pose), *walk.intrinsics, "", ""]
        for name, pose in zip(names, walk.poses(), strict=True)
    ]
    header = "timestamp, frame, x, y, z, qx, qy, qz, qw, fx, fy, cx, cy, distortion_center_x, distortion_center_y\n"
    save(folder / "odometry.csv", header + rows(table, ", "))
    save(folder / "camera_matrix.csv", rows(walk.matrix, ", "))
    return ""


def record3d_metadata(walk):
    poses = [quat(pose) + pose[:3, 3].tolist() for pose in walk.poses() @ FLIP]
    return json.dumps({"poses": poses, "w": walk.size[0], "h": walk.size[1], "K": walk.matrix.T.ravel().tolist()})


def write_record3d(folder, walk):
    save(folder / "metadata.json", record3d_metadata(walk))
    (folder / "depth").mkdir()
    for index, (colour, depth_mm) in enumerate(zip(walk.colours, walk.depths_mm, strict=True)):
        save(folder / f"rgb/{index}.jpg", colour)
        OpenEXR.File({}, {"R": np.float16(depth_mm / 1000)}).write(str(folder / f"depth/{index}.exr"))
    return ""


def write_r3d(folder, walk):
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / "take.r3d", "w") as archive:
        archive.writestr("metadata", record3d_metadata(walk))
        for index, (colour, depth_mm) in enumerate(zip(walk.colours, walk.depths_mm, strict=True)):
            archive.writestr(f"rgbd/{index}.jpg", cv2.imencode(".jpg", colour)[1].tobytes())
            archive.writestr(f"rgbd/{index}.depth", imagecodecs.lzfse_encode(np.float32(depth_mm / 1000).tobytes()))
    return ""


def log_rows(poses):
    return "".join(rows([[index, index, index + 1], *pose], "\t") for index, pose in enumerate(poses))


def write_open3d(folder, walk):
    save_images(folder, walk, "color/{}.jpg")
    save(folder / "trajectory.log", log_rows(walk.poses()))
    camera = {"width": walk.size[0], "height": walk.size[1], "intrinsic_matrix": walk.matrix.T.ravel().tolist()}
    save(folder / "camera_intrinsic.json", json.dumps(camera))
    return ""


def write_scannet(folder, walk):
    save_images(folder, walk, "color/{}.jpg")
    intrinsic = np.eye(4)
    intrinsic[:3, :3] = walk.matrix
    for sensor in ("color", "depth"):
        save(folder / f"intrinsic/intrinsic_{sensor}.txt", rows(intrinsic))
        save(folder / f"intrinsic/extrinsic_{sensor}.txt", rows(np.eye(4)))
    for index, pose in enumerate(walk.poses()):
        save(folder / f"pose/{index}.txt", rows(pose))
    return ""


def write_seven_scenes(folder, walk):
    save_images(folder, walk, "frame-{:06}.color.jpg", "frame-{:06}.depth.png")
    save(folder / "camera-intrinsics.txt", rows(walk.matrix))
    for index, pose in enumerate(walk.poses()):
        save(folder / f"frame-{index:06}.pose.txt", rows(pose))
    return ""


WRITERS = {
    "colmap-text": write_colmap,
    "colmap-binary": lambda folder, walk: write_colmap(folder, walk, is_binary=True),
    "nerfstudio": write_nerfstudio,
    "tum": write_tum,
    "stray": write_stray,
    "record3d": write_record3d,
    "r3d": write_r3d,
    "open3d": write_open3d,
    "scannet": write_scannet,
    "7-scenes": write_seven_scenes,
}
BAG_WRITERS = {
    "ros-mcap": ros.write_walk,
    "ros-db3-raw": lambda folder, walk: ros.write_walk(folder, walk, is_compressed=False, storage="SQLITE3"),
}


class PlainSurvey:
    keep = staticmethod(lambda image: None)

    def __call__(self, stage, measure, items, frames_each=1):
        return list(map(measure, items))


def read_take(folder, settings=""):
    """Return the footage and the camera's path of a sequence, as a capture.toml with these lines has them read."""
    config, sequence = Config(folder / "capture.toml", tomli.loads(settings)), RawSequence(folder.name, folder)
    footage = footage_reader(config, sequence, PlainSurvey())()
    return footage, read_camera_path(config, sequence, footage, PlainSurvey())
