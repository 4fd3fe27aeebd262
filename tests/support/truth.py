"""Closed-form geometry and a hand-written raw capture: truth that bopkit's own code has no part in."""

import csv
import itertools

import numpy as np
import PIL.Image
import trimesh
from scipy.spatial.transform import Rotation

from bopkit.geometry.mesh import Mesh

WIDTH, HEIGHT = 96, 72
K = np.array([[110.0, 0, 47.317], [0, 112.0, 36.871], [0, 0, 1]])
# Two boxes, by their lowest and highest corners in millimetres. Neither is centred.
BOXES = {"brick": ((10, -5, 0), (90, 45, 30)), "post": ((-15, -15, 20), (15, 15, 120))}
IDS = {"brick": 2, "post": 7}
CONFIG = f"""\
name = "boxes"
license = "cc0-1.0"
rig = "frames"
[units]
model = "mm"
pose = "mm"
depth = "mm"
[camera]
fx = {K[0, 0]}
fy = {K[1, 1]}
cx = {K[0, 2]}
cy = {K[1, 2]}
[objects.brick]
id = 2
model = "models/brick.ply"
[objects.post]
id = 7
model = "models/post.ply"
"""


def pose(rotation, translation):
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = rotation, translation
    return transform


def gt_pose(entry):
    return pose(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"])


def box_mesh(bounds):
    box = trimesh.creation.box(bounds=bounds)
    return Mesh(np.array(box.vertices, np.float32), np.array(box.faces, np.int32))


def pinhole_rays(matrix, xs, ys):
    x, y = np.meshgrid(np.asarray(xs) + 0.5, np.asarray(ys) + 0.5)
    return np.stack([x, y, np.ones_like(x)], axis=-1) @ np.linalg.inv(matrix).T


def box_depth(bounds, cam_T_model, rays=None):
    """The z at which each ray (x, y, 1) first meets the box's surface, or 0, by the slab method."""
    rays = pinhole_rays(K, range(WIDTH), range(HEIGHT)) if rays is None else rays
    model_T_cam = np.linalg.inv(cam_T_model)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = (np.array(bounds)[:, None, None] - model_T_cam[:3, 3]) / (rays @ model_T_cam[:3, :3].T)
        enter, leave = steps.min(axis=0).max(axis=-1), steps.max(axis=0).min(axis=-1)
        return np.where((enter <= leave) & (leave > 0), np.where(enter > 0, enter, leave), 0.0)


def random_poses(rng):
    return {
        name: pose(Rotation.random(None, rng).as_matrix(), rng.uniform((-50, -30, 380), (50, 30, 520)))
        for name in BOXES
    }


def write_poses(path, rows, quaternions=False):
    """`rows` are (frame, object, 4x4)."""
    names = ["qx", "qy", "qz", "qw"] if quaternions else [f"r{r}{c}" for r, c in itertools.product("123", repeat=2)]
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["frame", "object", "tx", "ty", "tz", *names])
        for frame, name, transform in rows:
            rotation = transform[:3, :3]
            numbers = Rotation.from_matrix(rotation).as_quat() if quaternions else rotation.ravel()
            writer.writerow([frame, name, *transform[:3, 3].tolist(), *numbers.tolist()])


def write_raw(raw, sequences=("a",), stems=("0", "1", "2"), depth=True, seed=0):
    """Return each frame's poses, by sequence, stem and object."""
    rng = np.random.default_rng(seed)
    (raw / "models").mkdir(parents=True, exist_ok=True)
    (raw / "capture.toml").write_text(CONFIG)
    for name, bounds in BOXES.items():
        trimesh.creation.box(bounds=bounds).export(raw / "models" / f"{name}.ply")
    truth = {sequence: {stem: random_poses(rng) for stem in stems} for sequence in sequences}
    for sequence, frames in truth.items():
        for kind in ("rgb", "depth")[: 1 + depth]:
            (raw / sequence / kind).mkdir(parents=True, exist_ok=True)
        for stem, poses in frames.items():
            colour = rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
            PIL.Image.fromarray(colour).save(raw / sequence / "rgb" / f"{stem}.png")
            if depth:
                depths = np.array([box_depth(BOXES[name], transform) for name, transform in poses.items()])
                nearest = np.where(depths > 0, depths, 900).min(axis=0)
                PIL.Image.fromarray(np.rint(nearest).astype(np.uint16)).save(raw / sequence / "depth" / f"{stem}.png")
        write_poses(raw / sequence / "poses.csv", pose_rows(frames))
    return truth


def pose_rows(frames):
    return [(stem, name, transform) for stem, poses in frames.items() for name, transform in poses.items()]


def read_image(path):
    with PIL.Image.open(path) as image:
        return np.array(image)


def edit_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
