"""The pixels of a sensor_msgs/Image, under ROS's names for their encodings and the RealSense SDK's."""

import numpy as np

from bopkit.geometry.arrays import Array

# OpenCV names a mosaic by its second row, from the second column.
_MOSAICS = {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}
# The name of OpenCV's conversion to RGB, by encoding in lower case.
_CONVERSIONS = {
    **{f"bayer_{ours}{bits}": f"Bayer{theirs}2RGB" for ours, theirs in _MOSAICS.items() for bits in (8, 16)},
    **dict.fromkeys(("bgr8", "bgr16", "8uc3"), "BGR2RGB"),
    **dict.fromkeys(("bgra8", "bgra16", "8uc4"), "BGRA2RGB"),
    **dict.fromkeys(("rgba8", "rgba16"), "RGBA2RGB"),
    **dict.fromkeys(("yuv422", "uyvy"), "YUV2RGB_UYVY"),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), "YUV2RGB_YUYV"),
}
# The type and the number of a pixel's values.
GREY = {"mono8": ("u1", 1), "y8": ("u1", 1), "8uc1": ("u1", 1), "mono16": ("u2", 1)}
COLOUR = {
    **{f"bayer_{name}{bits}": (f"u{bits // 8}", 1) for name in _MOSAICS for bits in (8, 16)},
    **{f"{name}{bits}": (f"u{bits // 8}", len(name)) for name in ("rgb", "bgr", "rgba", "bgra") for bits in (8, 16)},
    **dict.fromkeys(("yuv422", "uyvy", "yuv422_yuy2", "yuyv"), ("u1", 2)),
    "8uc3": ("u1", 3),  # a matrix of OpenCV's
    "8uc4": ("u1", 4),
}
DEPTH = {"16uc1": ("u2", 1), "z16": ("u2", 1), "mono16": ("u2", 1), "32fc1": ("f4", 1)}
_ENCODINGS = GREY | COLOUR | DEPTH


def unpack_rows(rows: Array, width: int, encoding: str, is_bigendian: bool = False) -> Array:
    """Turn (H, step) bytes into (H, W, 3) RGB or (H, W) values."""
    code, channels = _ENCODINGS[encoding]
    stored = np.dtype((">" if is_bigendian else "<") + code)
    values = np.ascontiguousarray(rows[:, : width * channels * stored.itemsize]).view(stored).astype(code)
    return in_rgb(values.reshape(len(rows), width, *[channels] * (channels > 1)), encoding)


def in_rgb(pixels: Array, encoding: str) -> Array:
    if encoding not in _CONVERSIONS:
        return pixels
    import cv2

    return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{_CONVERSIONS[encoding]}"))
