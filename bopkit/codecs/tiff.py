"""Baseline TIFF with zstd and the horizontal predictor. Written by hand, since libtiff's bytes are not repeatable."""

import struct
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import zstandard

from bopkit.geometry.arrays import Array
from bopkit.storage import memory

SIGNATURES = (b"II*\0", b"MM\0*")
_SHORT, _LONG = 3, 4
_ZSTD = 50000
_BITS_AT = 8
_DATA_AT = 160  # after the header, the bits of three channels, and a directory of eleven entries


class Form(NamedTuple):
    height: int
    width: int
    channels: int
    bits: int


def encode(pixels: Array) -> bytes:
    """Encode grey (H, W) or colour (H, W, 3) pixels of uint8 or uint16."""
    differences = np.array(pixels, pixels.dtype.newbyteorder("<"), order="C")
    differences[:, 1:] -= pixels[:, :-1]
    data = zstandard.compress(differences.tobytes(), 1)
    return (
        _head(Form(len(pixels), pixels.shape[1], 1 if pixels.ndim == 2 else 3, 8 * pixels.itemsize), len(data)) + data
    )


def _head(form: Form, data_bytes: int) -> bytes:
    height, width, channels, bits = form
    entries = [
        (256, _LONG, 1, width),
        (257, _LONG, 1, height),
        (258, _SHORT, channels, bits if channels == 1 else _BITS_AT),
        (259, _SHORT, 1, _ZSTD),
        (262, _SHORT, 1, 1 if channels == 1 else 2),  # black is zero, or RGB
        (273, _LONG, 1, _DATA_AT),
        (277, _SHORT, 1, channels),
        (278, _LONG, 1, height),  # one strip
        (279, _LONG, 1, data_bytes),
        (284, _SHORT, 1, 1),  # channels interleaved
        (317, _SHORT, 1, 2),  # the predictor
    ]
    head = SIGNATURES[0] + struct.pack("<I3HH", _BITS_AT + 6, bits, bits, bits, len(entries))
    return (head + b"".join(struct.pack("<HHII", *entry) for entry in entries)).ljust(_DATA_AT, b"\0")


def own_form(data: bytes) -> Form | None:
    """If the file is just as `encode` writes one."""
    if len(data) < _DATA_AT or not data.startswith(SIGNATURES[0]):
        return None
    width, height, *_, channels = struct.unpack_from("<" + "8xI" * 7, data, 16)
    form = Form(height, width, channels, data[_BITS_AT])
    return (
        form
        if channels in (1, 3) and form.bits in (8, 16) and data.startswith(_head(form, len(data) - _DATA_AT))
        else None
    )


def decode(data: bytes, form: Form) -> Array:
    """In little more than half the time that libtiff takes."""
    pixels = memory.array(form[:2] if form.channels == 1 else form[:3], f"<u{form.bits // 8}")
    compressed: Any = memoryview(data)[_DATA_AT:]
    if len(imagecodecs.zstd_decode(compressed, out=pixels.reshape(-1).view(np.uint8).data)) != pixels.nbytes:
        raise ValueError("it has too few pixels")
    return imagecodecs.delta_decode(pixels, axis=1, out=pixels)
