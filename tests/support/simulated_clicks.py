"""Simulated clicks for the spot check, from poses and projections that are known in closed form."""

from functools import cache
from unittest.mock import patch

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from bopkit.demo import ego
from bopkit.demo.recordings import write_vrs
from tests.support.handmade import write_json

RATE_HZ, FIRST_S, LATE_MS = 30, ego.START_S + 1.2, 9
TAKES = {"batting": ego.SimulatedTake(0, duration_s=15), "repair": ego.SimulatedTake(1, duration_s=15)}
CAN_BODIES = ("CanRight", "CanLeft")  # not in the order of the labels

K = np.array([[300.0, 0, 158.2], [0, 310, 121.7], [0, 0, 1]])
SHAPE = (240, 320)
BOX_MM = np.array([[x, y, z] for x in (10, 90) for y in (-25, 25) for z in (-15, 15)], float)  # not centred
_FACES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def write_ego_capture(raw, frames=20):
    """Every picture is exposed `LATE_MS` after its timestamp."""

    def stamped_early(path, camera, device_T_cam, times_ns, images):
        write_vrs(path, camera, device_T_cam, [time_ns - LATE_MS * 10**6 for time_ns in times_ns], images)

    ego.write_description(raw, {"batting": "train,sports,normal,no", "repair": "test,maintenance,low,no"})
    with patch.object(ego, "write_vrs", stamped_early):
        for name, take in TAKES.items():
            ego.write_sequence(raw / name, take, FIRST_S + np.arange(frames) / RATE_HZ, {}, 1.0)


def fisheye_pixel(point_cam):
    """Project through Aria's published model."""
    *radial, p0, p1, s0, s1, s2, s3 = ego.CAMERA.distortion
    angle = np.arctan2(np.hypot(*point_cam[:2]), point_cam[2])
    radius = angle * np.polyval([*radial[::-1], 1], angle**2)
    at, square = point_cam[:2] / np.hypot(*point_cam[:2]) * radius, radius**2
    at = at + 2 * (at @ (p0, p1)) * at + square * np.array([p0 + s0 + s1 * square, p1 + s2 + s3 * square])
    return ego.CAMERA.fx * at + (ego.CAMERA.cx, ego.CAMERA.cy)


@cache
def _cam_T_mesh(sequence, body, time_s):
    return ego.cam_T_mesh(TAKES[sequence], body, np.r_[time_s])[0]


def ego_pixel(store, question, early_ms=0, moved_mm=(0, 0, 0)):
    """Where a keypoint truly is in a picture, or where a label that is early or misplaced has it."""
    sequence = store.split(question.split).scenes[question.scene_id].sequence
    body = "Bat" if question.obj_id == 1 else CAN_BODIES[question.copy]
    cam_T_mesh = _cam_T_mesh(sequence, body, FIRST_S + question.im_id / RATE_HZ - early_ms / 1000)
    (shift_mm,) = (entry.shift_mm for entry in store.info.objects if entry.id == question.obj_id)
    return fisheye_pixel(cam_T_mesh[:3, :3] @ (np.subtract(question.point_mm, shift_mm) + moved_mm) + cam_T_mesh[:3, 3])


def click_all(check, pixel_of, noise_px=0.0, seed=0):
    random = np.random.default_rng(seed)
    check.answer({each: pixel_of(each) + random.normal(0, noise_px, 2) for each in check.questions})
    return check.report()


def box_pose(im_id, copy=0):
    """The box drifts at an even speed."""
    return Rotation.from_rotvec((0.5, 0.4, 0.3)).as_matrix(), np.array([-120.0 + 4 * im_id, -60 + 90 * copy, 500])


def box_pixel(im_id, point_mm, copy=0):
    rotation, place_mm = box_pose(im_id, copy)
    return cv2.projectPoints(np.array([point_mm], float), cv2.Rodrigues(rotation)[0], place_mm, K, None)[0].ravel()


def write_boxes(root, lights=("day",), frames=8, copies=1, info=(), gap_ms=33):
    """Write another tool's dataset, with a scene for each light."""
    header = "ply\nformat ascii 1.0\nelement vertex 8\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    rows = [*BOX_MM.tolist(), *([4, *face] for face in _FACES)]
    (root / "models").mkdir(parents=True, exist_ok=True)
    (root / "models/obj_000001.ply").write_text(
        f"{header}element face 6\nproperty list uchar int vertex_indices\nend_header\n"
        + "".join(" ".join(map(str, row)) + "\n" for row in rows)
    )
    write_json(root / "models/models_info.json", {"1": {"diameter": 98.995, **dict(info)}})
    for scene_id in range(len(lights)):
        scene, ids = root / f"val/{scene_id:06d}", range(frames)
        cameras = {n: {"cam_K": K.ravel().tolist(), "timestamp_ns": n * gap_ms * 10**6} for n in ids}
        poses = {n: [box_pose(n, copy) for copy in range(copies)] for n in ids}
        write_json(scene / "scene_camera.json", cameras)
        write_json(scene / "scene_gt.json", {n: [_entry(*pose) for pose in poses[n]] for n in ids})
        (scene / "rgb").mkdir(exist_ok=True)
        for im_id in ids:
            picture = np.full((*SHAPE, 3), 30 + scene_id, np.uint8)
            for copy in range(copies):
                corners = np.array([box_pixel(im_id, corner, copy) for corner in BOX_MM]).round().astype(np.int32)
                cv2.fillConvexPoly(picture, cv2.convexHull(corners), (200, 160, 90))
            Image.fromarray(picture).save(scene / f"rgb/{im_id:06d}.png")
    scenes = [{"scene_id": n, "samples": frames, "conditions": {"light": light}} for n, light in enumerate(lights)]
    write_json(root / "splits/val.json", {"name": "val", "samples": frames * len(lights), "scenes": scenes})
    return root


def _entry(rotation, place_mm):
    return {"obj_id": 1, "cam_R_m2c": rotation.ravel().tolist(), "cam_t_m2c": place_mm.tolist()}


def true_box_pixel(question):
    return box_pixel(question.im_id, question.point_mm, question.copy)
