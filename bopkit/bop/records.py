"""The entries of scene_camera.json, scene_gt.json and camera.json, to and from the model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.codecs.images import MAX_PIXELS
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Camera, Fisheye, Pinhole
from bopkit.geometry.poses import rigid
from bopkit.model import Frame, Instance
from bopkit.storage.documents import Document, read_json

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
        entry |= world_entries(frame.cam_T_world)
    return {**entry, **frame.extras}


def world_entries(cam_T_world: Floats) -> dict[str, Any]:
    return {"cam_R_w2c": cam_T_world[:3, :3].ravel().tolist(), "cam_t_w2c": cam_T_world[:3, 3].tolist()}


def gt_entry(instance: Instance) -> Document:
    return {
        "cam_R_m2c": instance.cam_T_model[:3, :3].ravel().tolist(),
        "cam_t_m2c": instance.cam_T_model[:3, 3].tolist(),
        "obj_id": instance.obj_id,
        **instance.extras,
    }


def camera_summary(frame: Frame) -> Document:
    """Make the content of camera.json."""
    names = ("cx", "cy", "fx", "fy", "height", "width")
    summary = {**{name: getattr(frame.camera, name) for name in names}, "depth_scale": frame.depth_scale}
    return summary if isinstance(frame.camera, Pinhole) else summary | _intrinsics(frame.camera)


def camera_from_entry(entry: Document, shape: tuple[int, int]) -> Camera:
    """Read a scene_camera entry. `shape` is that of the images, which a `cam_K` does not tell."""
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


def unmodelled(entry: Document) -> Document:
    return {key: value for key, value in entry.items() if key not in _MODELLED_KEYS}


def instance_from_entry(entry: Document) -> Instance:
    cam_T_model = rigid(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"])
    return Instance(int(entry["obj_id"]), cam_T_model, extras=unmodelled(entry))


def declared_shape(entry: Document, camera_files: Iterable[Path]) -> tuple[int, int] | None:
    """Return the height and width that a scene_camera entry states, or else the first camera.json that exists."""
    if model := entry.get("cam_model"):
        return int(model["image_height"]), int(model["image_width"])
    for path in filter(Path.exists, camera_files):
        camera = read_json(path, "camera")
        return int(camera["height"]), int(camera["width"])
    return None
