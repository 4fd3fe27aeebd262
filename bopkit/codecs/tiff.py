"""Baseline TIFF. It is written by hand, because the bytes of a shard must not change with a library's version."""

import io
import logging
import struct
from typing import TYPE_CHECKING, Literal

import imagecodecs
import numpy as np
import zstandard

from bopkit.geometry.arrays import Array

if TYPE_CHECKING:
    from tifffile import TiffPage

SIGNATURES = (b"II*\0", b"MM\0*")
COMPRESSIONS = {"deflate": 8, "zstd": 50000}
_SHORT, _LONG = 3, 4
_BITS_AT = 8
_DATA_AT = 160  # after the header, the bits of three channels, and a directory of eleven entries
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints what the error says anyway


def encode(pixels: Array, compression: Literal["deflate", "zstd"] = "zstd") -> bytes:
    """Encode grey (H, W) or colour (H, W, 3) pixels of uint8 or uint16."""
    differences = np.array(pixels, pixels.dtype.newbyteorder("<"), order="C")
    differences[:, 1:] -= pixels[:, :-1]
    rows = differences.tobytes()
    strip = zstandard.compress(rows, 1) if compression == "zstd" else imagecodecs.deflate_encode(rows)
    (height, width, channels), bits = np.atleast_3d(pixels).shape, 8 * pixels.itemsize
    entries = [
        (256, _LONG, 1, width),
        (257, _LONG, 1, height),
        (258, _SHORT, channels, bits if channels == 1 else _BITS_AT),
        (259, _SHORT, 1, COMPRESSIONS[compression]),
        (262, _SHORT, 1, 1 if channels == 1 else 2),  # black is zero, or RGB
        (273, _LONG, 1, _DATA_AT),
        (277, _SHORT, 1, channels),
        (278, _LONG, 1, height),  # one strip
        (279, _LONG, 1, len(strip)),
        (284, _SHORT, 1, 1),  # channels interleaved
        (317, _SHORT, 1, 2),  # the horizontal predictor
    ]
    head = SIGNATURES[0] + struct.pack("<I3HH", _BITS_AT + 6, bits, bits, bits, len(entries))
    return (head + b"".join(struct.pack("<HHII", *entry) for entry in entries)).ljust(_DATA_AT, b"\0") + strip


def first_page(data: bytes) -> "TiffPage":
    """Parse the header of a file's first image. tifffile then decodes 16-bit depth in half of libtiff's time."""
    from tifffile import TiffFile

    if not (pages := TiffFile(io.BytesIO(data)).pages):
        raise ValueError("the file is cut short")
    return pages.first
