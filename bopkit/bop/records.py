"""Between the model and the entries of scene_camera.json, scene_gt.json and camera.json."""

from dataclasses import replace
from typing import Any

import numpy as np

from bopkit.bop.layout import MASK_KINDS
from bopkit.bop.scenes import ImageRecord
from bopkit.codecs.images import MAX_PIXELS, StoredImage
from bopkit.errors import DataError
from bopkit.geometry.cameras import Camera, Fisheye, Pinhole
from bopkit.geometry.poses import rigid
from bopkit.model import Frame, Instance
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile

_FISHEYE = "CameraModelType.FISHEYE624"
_MODELLED_KEYS = {"cam_K", "cam_model", "depth_scale", "cam_R_m2c", "cam_t_m2c", "obj_id"}


def _intrinsics(camera: Camera) -> dict[str, Any]:
    if isinstance(camera, Pinhole):
        return {"cam_K": [camera.fx, camera.skew, camera.cx, 0.0, camera.fy, camera.cy, 0.0, 0.0, 1.0]}
    focal_lengths = [camera.fx] if camera.fx == camera.fy else [camera.fx, camera.fy]
    model = {
        "image_width": camera.width,
        "image_height": camera.height,
        "projection_model_type": _FISHEYE,
        "projection_params": [*focal_lengths, camera.cx, camera.cy, *camera.distortion],
        # hand_tracking_toolkit needs these two keys. A serial number would identify the device.
        "label": "camera-rgb",
        "serial_number": "",
    }
    return {"cam_model": model | ({"valid_radius": camera.valid_radius_px} if camera.valid_radius_px else {})}


def camera_entry(frame: Frame) -> Document:
    entry = _intrinsics(frame.camera)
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
    summary = {**{name: getattr(frame.camera, name) for name in names}, "depth_scale": frame.depth_scale}
    return summary if isinstance(frame.camera, Pinhole) else summary | _intrinsics(frame.camera)


def camera_from_entry(entry: Document, shape: tuple[int, int]) -> Camera:
    """`shape` is that of the images, which a `cam_K` does not tell."""
    camera: Camera
    if model := entry.get("cam_model"):
        if model["projection_model_type"] != _FISHEYE:
            raise DataError(f"bopkit cannot project with {model['projection_model_type']}", f"It knows {_FISHEYE}.")
        *focal_lengths, cx, cy = map(float, model["projection_params"][:-12])
        size, distortion = (int(model["image_width"]), int(model["image_height"])), model["projection_params"][-12:]
        fx, fy = focal_lengths[0], focal_lengths[-1]
        camera = Fisheye(*size, fx, fy, cx, cy, tuple(map(float, distortion)), model.get("valid_radius"))
    else:
        fx, skew, cx, _, fy, cy, *_ = map(float, entry["cam_K"])
        camera = Pinhole(shape[1], shape[0], fx, fy, cx, cy, skew)
    if min(fx, fy) <= 0 or camera.width * camera.height > MAX_PIXELS:
        raise DataError("the focal length or the size is impossible", "Run `bopkit validate` to list every problem.")
    return camera


def _extras(entry: Document) -> Document:
    return {key: value for key, value in entry.items() if key not in _MODELLED_KEYS}


def stored_frame(record: ImageRecord, shape: tuple[int, int]) -> Frame:
    """The frame with its camera and every label that it has, but without images."""
    camera, depth_scale = camera_from_entry(record.camera, shape), record.camera.get("depth_scale", 1.0)
    instances = None if record.gt is None else _stored_instances(record)
    return Frame(record.im_id, camera, {}, instances, depth_scale, record.sensor, extras=_extras(record.camera))


def instance_from_entry(entry: Document) -> Instance:
    cam_T_model = rigid(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"])
    return Instance(int(entry["obj_id"]), cam_T_model, extras=_extras(entry))


def _stored_instances(record: ImageRecord) -> tuple[Instance, ...]:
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
