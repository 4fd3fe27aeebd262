"""Baseline TIFF. It is written by hand, because the bytes of a shard must not change with a library's version."""

import struct
from typing import Any, Literal

import imagecodecs
import numpy as np
import zstandard

from bopkit.geometry.arrays import Array
from bopkit.storage import memory

SIGNATURES = (b"II*\0", b"MM\0*")
_COMPRESSIONS = {"deflate": 8, "zstd": 50000}
_SHORT, _LONG, _RATIONAL = 3, 4, 5
_NUMBERS = {1: "u1", _SHORT: "u2", _LONG: "u4", _RATIONAL: "u4", 7: "u1", 8: "i2", 9: "i4"}  # by the type of a tag
_STRIPS, _TILES = (273, 279), (324, 325)  # the tags of their offsets and their sizes
# Size, layout, compression, palette, the type of a sample, and JPEG's tables and colours.
_PIXEL_TAGS = {*_STRIPS, *_TILES, 256, 257, 258, 259, 262, 266, 277, 278, 284, 292, 293, 317, 320, 322, 323}
_PIXEL_TAGS |= {338, 339, 347, 529, 530, 531, 532}
_BITS_AT = 8
_DATA_AT = 160  # after the header, the bits of three channels, and a directory of eleven entries


def encode(pixels: Array, compression: Literal["deflate", "zstd"] = "zstd") -> bytes:
    """Encode grey (H, W) or colour (H, W, 3) pixels of uint8 or uint16."""
    differences = np.array(pixels, pixels.dtype.newbyteorder("<"), order="C")
    differences[:, 1:] -= pixels[:, :-1]
    rows = differences.tobytes()
    strip = zstandard.compress(rows, 1) if compression == "zstd" else imagecodecs.deflate_encode(rows)
    return _head(np.atleast_3d(pixels).shape, 8 * pixels.itemsize, compression, len(strip)) + strip


def _head(shape: tuple[int, ...], bits: int, compression: str, strip_bytes: int) -> bytes:
    height, width, channels = shape
    entries = [
        (256, _LONG, 1, width),
        (257, _LONG, 1, height),
        (258, _SHORT, channels, bits if channels == 1 else _BITS_AT),
        (259, _SHORT, 1, _COMPRESSIONS[compression]),
        (262, _SHORT, 1, 1 if channels == 1 else 2),  # black is zero, or RGB
        (273, _LONG, 1, _DATA_AT),
        (277, _SHORT, 1, channels),
        (278, _LONG, 1, height),  # one strip
        (279, _LONG, 1, strip_bytes),
        (284, _SHORT, 1, 1),  # channels interleaved
        (317, _SHORT, 1, 2),  # the horizontal predictor
    ]
    head = SIGNATURES[0] + struct.pack("<I3HH", _BITS_AT + 6, bits, bits, bits, len(entries))
    return (head + b"".join(struct.pack("<HHII", *entry) for entry in entries)).ljust(_DATA_AT, b"\0")


def without_metadata(data: bytes) -> bytes:
    """Rebuild a TIFF from the compressed data of its first page and the tags that decoding needs."""
    order = "<" if data.startswith(SIGNATURES[0]) else ">"
    (start,) = struct.unpack_from(f"{order}I", data, 4)
    (count,) = struct.unpack_from(f"{order}H", data, start)
    tags: dict[int, Array] = {}
    kinds: dict[int, int] = {}
    for at in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind, length, offset = struct.unpack_from(f"{order}HHII", data, at)
        if tag in _PIXEL_TAGS:
            dtype = np.dtype(order + _NUMBERS[kind])
            length *= 2 if kind == _RATIONAL else 1
            tags[tag] = np.frombuffer(data, dtype, length, at + 8 if length * dtype.itemsize <= 4 else offset)
            kinds[tag] = kind
    where, sizes = _TILES if _TILES[0] in tags else _STRIPS
    pieces = [data[at : at + size] for at, size in zip(tags[where].tolist(), tags[sizes].tolist(), strict=True)]
    if list(map(len, pieces)) != tags[sizes].tolist():
        raise ValueError("the file is cut short")
    tags[where], kinds[where] = np.cumsum([8, *map(len, pieces)])[:-1].astype(f"{order}u4"), _LONG
    body, entries = bytearray().join([data[:8], *pieces]), []
    for tag, values in sorted(tags.items()):
        body += bytes(len(body) % 2)  # values begin on a word
        is_inline, length = values.nbytes <= 4, len(values) // (2 if kinds[tag] == _RATIONAL else 1)
        value = values.tobytes() if is_inline else struct.pack(f"{order}I", len(body))
        entries.append(struct.pack(f"{order}HHI4s", tag, kinds[tag], length, value))
        body += b"" if is_inline else values.tobytes()
    body += bytes(len(body) % 2)
    struct.pack_into(f"{order}I", body, 4, len(body))
    return b"".join([body, struct.pack(f"{order}H", len(entries)), *entries, bytes(4)])


def zstd_shape(data: bytes) -> tuple[int, ...] | None:
    """Return (H, W) or (H, W, 3) if the file is just as `encode` writes one with zstd."""
    if len(data) < _DATA_AT or not data.startswith(SIGNATURES[0]):
        return None
    width, height, *_, channels = struct.unpack_from("<" + "8xI" * 7, data, 16)
    shape, bits = (height, width, channels), data[_BITS_AT]
    is_ours = (
        channels in (1, 3) and bits in (8, 16) and data.startswith(_head(shape, bits, "zstd", len(data) - _DATA_AT))
    )
    return shape[: 2 if channels == 1 else 3] if is_ours else None


def decode_zstd(data: bytes, shape: tuple[int, ...]) -> Array:
    """Decode a file that has a `zstd_shape`. libtiff takes twice as long for 16 bits, so it gets only those of 8."""
    pixels = memory.array(shape, f"<u{data[_BITS_AT] // 8}")
    if pixels.itemsize == 1:
        return imagecodecs.tiff_decode(data, out=pixels)
    strip: Any = memoryview(data)[_DATA_AT:]
    if len(imagecodecs.zstd_decode(strip, out=pixels.reshape(-1).view(np.uint8).data)) != pixels.nbytes:
        raise ValueError("it has too few pixels")
    return imagecodecs.delta_decode(pixels, axis=1, out=pixels)
