"""The lens of an image topic, from its sensor_msgs/CameraInfo."""

import re

import numpy as np

from bopkit.converters.capture.footage import Lens
from bopkit.converters.formats.intrinsics import padded_distortion
from bopkit.converters.ros.camera_info import CameraInfo
from bopkit.converters.ros.topics import CameraTopics
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import is_rotation, rigid

_OPENCV_MODELS = ("plumb_bob", "rational_polynomial", "")
_FISHEYES = ("equidistant", "fisheye")  # which are no pinholes even without coefficients
_RECTIFIED = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])")
_RAW = re.compile(r"(?<![a-z])(raw|image_color|image_mono)(?![a-z])")
_HINT = "Calibrate the camera. For the colour camera, [camera] in capture.toml replaces the bag's values."


def is_rectified(info: CameraInfo, topics: CameraTopics) -> bool:
    """Tell whether a topic is rectified.

    Raw images go with k and d, and rectified ones with r and p. Only the topic's name tells which they are.
    """
    name, section = topics.image.lower(), topics.section
    if not any(info.p):
        return False
    if "rectified" in section.values:
        return bool(section.values["rectified"])
    if _RECTIFIED.search(name):
        return True
    is_alike = not any(info.d) and np.allclose(info.projection[:, :3].ravel(), info.k)
    if _RAW.search(name) or is_alike:
        return False
    raise section.open_choice("rectified", f"{topics.image} could be raw or rectified", ["false", "true"])


def lens_of(info: CameraInfo, topics: CameraTopics, shape: tuple[int, int], path: str) -> Lens:
    """Return the lens of the topic's images, which have this height and width."""
    rectified = is_rectified(info, topics)
    fx, skew, cx, _, fy, cy, *_ = info.projection[:, :3].ravel().tolist() if rectified else info.k
    if not (1 <= fx < 1e6 and 1 <= fy < 1e6 and max(abs(cx), abs(cy)) < 1e6) or skew:
        raise DataError(f"{topics.info} has no usable intrinsics", _HINT, path)
    distortion = () if rectified else tuple(np.trim_zeros(info.d, "b"))
    is_foreign = info.model not in _OPENCV_MODELS and (bool(distortion) or info.model in _FISHEYES)
    if not rectified and (is_foreign or len(distortion) > 12):
        hint = "Record the rectified images, which image_proc publishes."
        raise DataError(f"{topics.info} has the distortion model {info.model!r}, which bopkit cannot undo", hint, path)
    if rectified and info.do_rectify and info.roi_size != info.size and any(info.d):
        raise DataError(f"{topics.image} is a rectified part of an image", "Record the raw images.", path)
    (x, y), (width, height), (across, down) = info.roi_offset, info.roi_size, info.binning
    if (height // down, width // across) != shape:
        cause = f"{topics.info} is for {width // across}x{height // down}, but {topics.image} has {shape[1]}x{shape[0]}"
        raise DataError(cause, _HINT, path)
    camera = Pinhole(shape[1] * across, shape[0] * down, fx, fy, cx - x, cy - y)
    lens = Lens(camera, padded_distortion(distortion))
    return lens if camera.shape == shape else lens.resized(shape)


def image_T_optical(topics: CameraTopics) -> Floats:
    """Return the turn from a camera's optical frame to its images'.

    Rectifying turns the view away from the optical frame. A frame that the user names is the view's own.
    """
    if (info := topics.first_info) is None or "frame" in topics.section.values:
        return np.eye(4)
    if info.projection[:, 3].any():  # drivers differ in which camera's frame they put in the header
        cause = f"{topics.image} is the second of a stereo pair, whose frame may not be {topics.frame}"
        raise topics.section.open_choice("frame", cause, [f'"{topics.frame}"'])
    rotation = np.reshape(info.r, (3, 3))
    return rigid(rotation) if is_rectified(info, topics) and is_rotation(rotation) else np.eye(4)
