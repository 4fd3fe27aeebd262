"""FISHEYE624 written out from its definition, and a small dataset in EgoXtreme's published layout."""

import json
from functools import cache

import numpy as np
import PIL.Image
import trimesh
from scipy.spatial.transform import Rotation

from tests.support.truth import BOXES, box_depth, pinhole_rays, pose

SIZE = 176
# An Aria lens at an eighth of the size, with its decentring made larger.
RADIAL = (0.406, -0.490, 0.175, 1.133, -1.702, 0.651)
PARAMS = (76.37, 88.9, 86.2, *RADIAL, 0.004, -0.003, 0.002, 0.001, -0.003, 0.0005)
VALID_RADIUS = 88.4
CAM_MODEL = {
    "image_width": SIZE,
    "image_height": SIZE,
    "projection_model_type": "CameraModelType.FISHEYE624",
    "projection_params": PARAMS,
    "label": "camera-rgb",
    "serial_number": "1WM103600M1292",
}


def from_angles(v):
    """Pixels of directions given as unit(x, y) times the angle to the axis."""
    f, cx, cy, *k, p0, p1, s0, s1, s2, s3 = PARAMS
    square = (v**2).sum(axis=-1, keepdims=True)
    v = v * (1 + sum(each * square ** (index + 1) for index, each in enumerate(k)))
    q, p = (v**2).sum(axis=-1, keepdims=True), np.array([p0, p1])
    return f * (v + 2 * (v @ p)[..., None] * v + q * p + q * [s0, s2] + q**2 * [s1, s3]) + (cx, cy)


@cache
def fisheye_rays():
    """Each pixel's (x, y, 1), and whether it is inside the image circle."""
    pixels = np.stack(np.meshgrid(np.arange(SIZE), np.arange(SIZE)), axis=-1)
    inside = np.linalg.norm(pixels - PARAMS[1:3], axis=-1) <= VALID_RADIUS
    v = np.zeros(pixels.shape)
    for _ in range(400):
        v[inside] += 0.3 * (pixels[inside] - from_angles(v[inside])) / PARAMS[0]
    assert np.abs(from_angles(v) - pixels)[inside].max() < 1e-7
    angle = np.linalg.norm(v, axis=-1, keepdims=True)
    return np.concatenate([v * np.sinc(angle / np.pi) / np.cos(angle), np.ones_like(angle)], axis=-1), inside


def fisheye_depth(bounds, cam_T_model):
    rays, inside = fisheye_rays()
    return box_depth(bounds, cam_T_model, rays) * inside


def write_published(root, scenes=(("train", 3), ("val", 41), ("test", 185))):
    """Each picture shows the direction of its rays. Returns the poses of the two bricks in every frame."""
    poses = [
        pose(Rotation.from_rotvec(turn).as_matrix(), place)
        for turn, place in [((0.4, 0.3, 0.2), (-60, 10, 210)), ((1, 0, 0.5), (-20, 30, 330))]
    ]
    (root / "models").mkdir(parents=True)
    trimesh.creation.box(bounds=BOXES["brick"]).export(root / "models/obj_06.ply")
    info = {"diameter": 98.995, "symmetries_discrete": [pose(np.diag([-1, -1, 1]), (100, 40, 0)).ravel().tolist()]}
    (root / "models/modles_info.json").write_text(json.dumps({"6": info}))
    picture = PIL.Image.fromarray(np.rint(128 + 60 * fisheye_rays()[0].clip(-2, 2)).astype(np.uint8))
    gt = [{"obj_id": 6, "cam_R_m2c": p[:3, :3].ravel().tolist(), "cam_t_m2c": p[:3, 3].tolist()} for p in poses]
    for split, scene_id in scenes:
        scene = root / split / f"{scene_id:06d}"
        tables = {"camera": {"cam_model": CAM_MODEL}}
        (scene / "rgb").mkdir(parents=True)
        tables["camera_undist"] = {"cam_K": [PARAMS[0], 0, PARAMS[1], 0, PARAMS[0], PARAMS[2], 0, 0, 1]}
        if split != "test":
            (scene / "mask").mkdir()
            tables |= {"gt": gt, "gt_undist": gt[1:], "gt_info": []}
        for index, transform in enumerate(poses if split != "test" else []):
            mask = PIL.Image.fromarray((fisheye_depth(BOXES["brick"], transform) > 0) * np.uint8(255))
            left, top, right, bottom = mask.getbbox()
            box, count = [left, top, right - left - 1, bottom - top - 1], int(np.count_nonzero(mask))
            tables["gt_info"].append(
                {"bbox_obj": box, "bbox_visib": box, "px_count_all": count, "px_count_visib": count, "visib_fract": 1.0}
            )
            for im_id in (0, 7):
                mask.save(scene / f"mask/{im_id:06d}_{index:06d}.png")
        own = picture.point(lambda level, step=split == "train": level + step)  # or training would leak into the rest
        for im_id in (0, 7):
            own.save(scene / f"rgb/{im_id:06d}.png")
        for kind, entry in tables.items():
            (scene / f"scene_{kind}.json").write_text(json.dumps({"0": entry, "7": entry}))
    return poses


PINHOLE_K = np.array([[PARAMS[0], 0, PARAMS[1]], [0, PARAMS[0], PARAMS[2]], [0, 0, 1]])


def pinhole_mask(cam_T_model):
    return box_depth(BOXES["brick"], cam_T_model, pinhole_rays(PINHOLE_K, range(SIZE), range(SIZE))) > 0
