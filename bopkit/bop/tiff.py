"""Baseline TIFF with zstd and the horizontal predictor. Written by hand, since libtiff's bytes are not repeatable."""

import struct

import numpy as np
import zstandard

from bopkit.geometry.arrays import Array

SIGNATURES = (b"II*\0", b"MM\0*")
_SHORT, _LONG = 3, 4
_ZSTD = 50000
_BITS_AT = 8
_DATA_AT = 160  # after the header, the bits of three channels, and a directory of eleven entries


def encode(pixels: Array) -> bytes:
    """Encode grey (H, W) or colour (H, W, 3) pixels of uint8 or uint16."""
    differences = np.array(pixels, pixels.dtype.newbyteorder("<"), order="C")
    differences[:, 1:] -= pixels[:, :-1]
    data = zstandard.compress(differences.tobytes(), 1)
    (height, width), channels, bits = pixels.shape[:2], 1 if pixels.ndim == 2 else 3, 8 * pixels.itemsize
    entries = [
        (256, _LONG, 1, width),
        (257, _LONG, 1, height),
        (258, _SHORT, channels, bits if channels == 1 else _BITS_AT),
        (259, _SHORT, 1, _ZSTD),
        (262, _SHORT, 1, 1 if channels == 1 else 2),  # black is zero, or RGB
        (273, _LONG, 1, _DATA_AT),
        (277, _SHORT, 1, channels),
        (278, _LONG, 1, height),  # one strip
        (279, _LONG, 1, len(data)),
        (284, _SHORT, 1, 1),  # channels interleaved
        (317, _SHORT, 1, 2),  # the predictor
    ]
    head = SIGNATURES[0] + struct.pack("<I3HH", _BITS_AT + 6, bits, bits, bits, len(entries))
    return (head + b"".join(struct.pack("<HHII", *entry) for entry in entries)).ljust(_DATA_AT, b"\0") + data


def own_size(data: bytes) -> tuple[int, int] | None:
    """Width and height, if the file starts as `encode` writes it. Asking Pillow costs a fifth of decoding."""
    if len(data) < _DATA_AT or data[:8] != SIGNATURES[0] + struct.pack("<I", _BITS_AT + 6):
        return None
    tags, values = struct.unpack_from("<" + "H10x" * 11, data, 16), struct.unpack_from("<" + "8xI" * 11, data, 16)
    is_own = data[14:16] == b"\x0b\0" and tags == (256, 257, 258, 259, 262, 273, 277, 278, 279, 284, 317)
    return (values[0], values[1]) if is_own and values[3] == _ZSTD and values[6] <= 3 else None
