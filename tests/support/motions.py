"""Datasets that are only poses, for the checks that open no image."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.mistakes import set_pose
from tests.support.truth import pose

CAM_K = [500, 0, 320, 0, 500, 240, 0, 0, 1]
BOX = {"diameter": 120, "min_x": -50, "min_y": -30, "min_z": -15, "size_x": 100, "size_y": 60, "size_z": 30}


def write_motion(root, frames, cam_T_worlds=None, im_ids=None, infos=None, sensor=""):
    """Each frame is a list of object ids with their cam_T_model."""
    scene, suffix = root / "train/000001", sensor and f"_{sensor}"
    cameras, gt = {}, {}
    for number, im_id in enumerate(range(len(frames)) if im_ids is None else map(int, im_ids)):
        cameras[im_id], gt[im_id] = {"cam_K": CAM_K}, [{"obj_id": obj_id} for obj_id, _ in frames[number]]
        for entry, (_, cam_T_model) in zip(gt[im_id], frames[number], strict=True):
            set_pose(entry, cam_T_model)
        if cam_T_worlds is not None:
            rotation, translation = cam_T_worlds[number][:3, :3], cam_T_worlds[number][:3, 3]
            cameras[im_id] |= {"cam_R_w2c": rotation.ravel().tolist(), "cam_t_w2c": translation.tolist()}
    documents = {scene / f"scene_camera{suffix}.json": cameras, scene / f"scene_gt{suffix}.json": gt}
    for path, document in {**documents, root / "models/models_info.json": infos or {1: BOX, 2: BOX}}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document))
    return root


def read_tum(path):
    """Give the world_T_cam of a TUM trajectory, in millimetres."""
    rows = np.loadtxt(path)
    rotations = Rotation.from_quat(rows[:, 4:]).as_matrix()
    return np.array([pose(rotation, row[1:4] * 1000) for rotation, row in zip(rotations, rows, strict=True)])
