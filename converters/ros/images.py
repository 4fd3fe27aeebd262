"""The colour and depth images in a bag's Image and CompressedImage messages."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from bopkit.codecs import png
from bopkit.codecs.images import decode_image, read_header, require_sane_size, without_alpha, without_metadata
from bopkit.converters.formats.images import depth_in_mm, depth_steps
from bopkit.converters.ros.bag import BagPlace
from bopkit.converters.ros.files import reading_recording
from bopkit.converters.ros.pixels import in_rgb, unpack_rows
from bopkit.geometry.arrays import Array
from bopkit.model import Image

DEPTH_HEADER = struct.Struct("<iff")  # before the PNG of compressedDepth: a format, and A and B of inverse depth
_KEPT = {"JPEG": ".jpg", "PNG": ".png"}


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def encoding_of(message: Any) -> str:
    """Return a message's encoding, in lower case.

    A compressed image's format is like "16UC1; compressedDepth png", or only "jpeg", which names none.
    """
    if not is_compressed(message):
        return str(message.encoding).lower()
    encoding, separator, _ = message.format.lower().partition(";")
    return str(encoding.strip()) if separator else ""


def _image_file(message: Any) -> bytes:
    return bytes(message.data[DEPTH_HEADER.size * ("compressedDepth" in message.format) :])


def describe(message: Any, path: str) -> tuple[int, int, str]:
    """Return the height and width, and the suffix of the file in the message if a dataset can hold it as it is."""
    if not is_compressed(message):
        require_sane_size(message.width, message.height)
        return message.height, message.width, ""
    header = read_header(path, _image_file(message))
    is_plain = header.mode in ("RGB", "L", "I;16") and not encoding_of(message).startswith(("bayer", "32f"))
    return header.height, header.width, _KEPT.get(header.format, "") * is_plain


def values_of(message: Any, path: str) -> Array:
    """Return (H, W, 3) RGB, or (H, W) grey or depth. Depth that is float is in metres."""
    encoding = encoding_of(message)
    if not is_compressed(message):
        rows = message.data.reshape(message.height, message.step)
        return unpack_rows(rows, message.width, encoding, message.is_bigendian)
    values = without_alpha(decode_image(_image_file(message), path))
    if encoding == "32fc1" and "compressedDepth" in message.format:
        _, scale, offset = DEPTH_HEADER.unpack_from(message.data)
        with np.errstate(all="ignore"):
            return np.where(values > 0, scale / (values - np.float64(offset)), 0)
    return in_rgb(values, encoding) if encoding.startswith("bayer") and values.ndim == 2 else values


@dataclass(frozen=True)
class BagImage(Image):
    """Colour, or depth in steps of `depth_scale` millimetres."""

    place: BagPlace
    kept_suffix: str  # as `describe` gives it
    size: int  # of the message
    depth_scale: float = 1.0

    @property
    def suffix(self) -> str:
        return self.kept_suffix or ".png"

    @property
    def copied_bytes(self) -> int | None:
        return self.size if self.kept_suffix else None

    def encoded(self) -> bytes:
        if not self.kept_suffix:
            return png.encode(self.pixels())
        with reading_recording(self.place.part.file.path):
            return without_metadata(_image_file(self.place.fields()))

    def decode(self) -> Array:
        path = self.place.part.file.path
        with reading_recording(path):
            values = values_of(self.place.fields(), path)
        return depth_steps(depth_in_mm(values, 1000), self.depth_scale) if values.dtype.kind == "f" else values
