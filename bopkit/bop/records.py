"""Between the model and the entries of scene_camera.json, scene_gt.json and camera.json."""

from dataclasses import replace
from typing import Any

import numpy as np

from bopkit.bop.images import StoredImage
from bopkit.bop.layout import MASK_KINDS
from bopkit.bop.scenes import ImageRecord
from bopkit.geometry.cameras import Camera, Pinhole
from bopkit.geometry.poses import rigid
from bopkit.model import Frame, Instance
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile


def camera_entry(frame: Frame) -> Document:
    camera = frame.camera
    entry: dict[str, Any] = {"cam_K": [camera.fx, camera.skew, camera.cx, 0.0, camera.fy, camera.cy, 0.0, 0.0, 1.0]}
    entry["depth_scale"] = frame.depth_scale  # also without depth: trainers read it regardless
    if frame.cam_T_world is not None:
        entry["cam_R_w2c"] = frame.cam_T_world[:3, :3].ravel().tolist()
        entry["cam_t_w2c"] = frame.cam_T_world[:3, 3].tolist()
    return {**entry, **frame.extras}


def gt_entry(instance: Instance) -> Document:
    return {
        "cam_R_m2c": instance.cam_T_model[:3, :3].ravel().tolist(),
        "cam_t_m2c": instance.cam_T_model[:3, 3].tolist(),
        "obj_id": instance.obj_id,
        **instance.extras,
    }


def camera_summary(frame: Frame) -> Document:
    """The content of camera.json."""
    names = ("cx", "cy", "fx", "fy", "height", "width")
    return {**{name: getattr(frame.camera, name) for name in names}, "depth_scale": frame.depth_scale}


def camera_from_entry(entry: Document, width: int, height: int) -> Camera:
    fx, skew, cx, _, fy, cy, *_ = map(float, entry["cam_K"])
    return Pinhole(width, height, fx, fy, cx, cy, skew)


def instance_from_entry(entry: Document) -> Instance:
    return Instance(int(entry["obj_id"]), rigid(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"]))


def stored_instances(record: ImageRecord) -> tuple[Instance, ...]:
    """An image's instances, with every label that they have."""
    gt = record.gt or []
    masks = {
        kind: [StoredImage(InputFile.at(path)) if path else None for path in record.masks.get(kind, [None] * len(gt))]
        for kind in MASK_KINDS
    }
    return tuple(
        replace(
            instance_from_entry(entry),
            mask=masks["mask"][index],
            mask_visib=masks["mask_visib"][index],
            info=record.gt_info[index] if record.gt_info else None,
        )
        for index, entry in enumerate(gt)
    )
