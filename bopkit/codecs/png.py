"""PNG at the level of chunks and rows, where bopkit's images allow shortcuts that codecs do not take.

Masks are nearly empty, and deflate dominates the cost of every image: ISA-L and libdeflate do it
2 to 15 times as fast as the zlib inside libpng.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import imagecodecs
import numpy as np
from isal import isal_zlib

from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window
from bopkit.storage import memory

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")  # width, height, bits, colour type, compression, filter, interlace
_GREY, _RGB, _RGBA = 0, 2, 6
_FILTER_NONE, _FILTER_SUB, _FILTER_UP = range(3)
_ZLIB_HEADER, _LAST_BLOCK, _ADLER_MODULUS = b"\x78\x01", b"\x03\x00", 65521  # RFC 1950 and 1951
_BLANK_ROWS = 32
START_BYTES = 41  # up to the type of the second chunk
_MODES = {
    bytes((*kind, 0, 0, 0)): mode for kind, mode in {(8, _GREY): "L", (16, _GREY): "I;16", (8, _RGB): "RGB"}.items()
}


def chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type and whole bytes: length, type, body and checksum."""
    view, start, kind = memoryview(data), len(SIGNATURE), b""
    while kind != b"IEND":
        end = start + 12 + int.from_bytes(view[start : start + 4], "big")
        if end > len(data):
            raise ValueError("the file is cut short")
        kind = data[start + 4 : start + 8]
        yield kind, view[start:end]
        start = end


def _chunk(kind: bytes, body: bytes) -> tuple[bytes, ...]:
    return len(body).to_bytes(4, "big"), kind, body, isal_zlib.crc32(body, isal_zlib.crc32(kind)).to_bytes(4, "big")


def _assemble(width: int, height: int, bits: int, colour_type: int, deflated: bytes) -> bytes:
    header = _HEADER.pack(width, height, bits, colour_type, 0, 0, 0)
    return b"".join((SIGNATURE, *_chunk(b"IHDR", header), *_chunk(b"IDAT", deflated), *_chunk(b"IEND", b"")))


def _deflate(rows: Array, window_bits: int = isal_zlib.MAX_WBITS, ending: int = isal_zlib.Z_FINISH) -> bytes:
    """Compress repeatably: ISA-L's output depends on its address in memory, unless the first bytes are a block."""
    data, stream = rows.reshape(-1).data, isal_zlib.compressobj(1, wbits=window_bits)
    start = stream.compress(data[:16]) + stream.flush(isal_zlib.Z_SYNC_FLUSH)
    return b"".join((start, stream.compress(data[16:]), stream.flush(ending)))


def _deflate_piece(rows: Array) -> bytes:
    """Compress into blocks that refer to nothing before them, so that pieces can be joined into a stream."""
    return _deflate(rows, -isal_zlib.MAX_WBITS, isal_zlib.Z_SYNC_FLUSH)


@lru_cache(maxsize=64)
def _blank_piece(size: int) -> bytes:
    return _deflate_piece(np.zeros(size, np.uint8))


def _adler_after_zeros(checksum: int, count: int) -> int:
    low = checksum & 0xFFFF
    return ((checksum >> 16) + count * low) % _ADLER_MODULUS << 16 | low


def encode(pixels: Array) -> bytes:
    """Encode grey (H, W), RGB (H, W, 3) or RGBA (H, W, 4) pixels of uint8 or uint16."""
    height, width = pixels.shape[:2]
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = _FILTER_UP
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    colour_type = _GREY if pixels.ndim == 2 else _RGBA if pixels.shape[2] == 4 else _RGB
    return _assemble(width, height, 8 * pixels.itemsize, colour_type, _deflate(filtered))


def encode_mask(mask: Mask) -> bytes:
    """Encode as BOP does: 8-bit grey, 0 or 255. The blank rows above and below the mask are compressed only once."""
    (height, width), window = mask.shape, mask.window
    above, below = window.top // _BLANK_ROWS, (height - window.bottom) // _BLANK_ROWS
    rows = np.zeros((height - (above + below) * _BLANK_ROWS, 1 + width), np.uint8)
    np.negative(mask.crop.view(np.uint8), out=rows[:, 1:][window.shifted(0, -above * _BLANK_ROWS).slices])
    size = _BLANK_ROWS * (1 + width)
    checksum = isal_zlib.adler32(rows.reshape(-1).data, _adler_after_zeros(1, above * size))
    ending = _LAST_BLOCK + _adler_after_zeros(checksum, below * size).to_bytes(4, "big")
    pieces = _ZLIB_HEADER, _blank_piece(size) * above, _deflate_piece(rows), _blank_piece(size) * below, ending
    return _assemble(width, height, 8, _GREY, b"".join(pieces))


def plain_mode(data: bytes) -> str | None:
    """Return Pillow's mode for a PNG of 8-bit grey or colour or 16-bit grey that is not interlaced, or else None."""
    return _MODES.get(data[24:29]) if data.startswith(SIGNATURE) and all(declared_size(data)) else None


def bare_mode(start: bytes) -> str | None:
    """Return Pillow's mode for a usual PNG that has nothing between its header and its pixels."""
    return plain_mode(start) if start[START_BYTES - 4 : START_BYTES] == b"IDAT" else None


def declared_size(data: bytes) -> tuple[int, int]:
    """Read the width and height from the header."""
    return int.from_bytes(data[16:20], "big"), int.from_bytes(data[20:24], "big")


def _pixel_bytes(data: bytes) -> int:
    return data[24] // 8 * (3 if data[25] == _RGB else 1)


def _inflate(data: bytes) -> Array:
    """Return the rows of a plain PNG, each after the byte that names its filter."""
    width, height = declared_size(data)
    deflated = b"".join(chunk[8:-4] for kind, chunk in chunks(data) if kind == b"IDAT")
    rows = memory.array((height, 1 + width * _pixel_bytes(data)), np.uint8)
    if len(imagecodecs.deflate_decode(deflated, out=rows.reshape(-1).data)) != rows.size:
        raise ValueError("it has too few pixels")
    return rows


def decode(data: bytes) -> Array:
    """Decode any PNG. Those without a `plain_mode` are left to libpng."""
    return _unfilter(_inflate(data), data) if plain_mode(data) else imagecodecs.png_decode(data)


def _inflate_first(data: bytes, count: int) -> Array:
    """Return at least the first `count` rows. The stream's checksum is at its end, so those of the chunks stand in."""
    shape = count, 1 + declared_size(data)[0] * _pixel_bytes(data)
    rows, stream = memory.array(shape, np.uint8), isal_zlib.decompressobj()
    missing = rows.reshape(-1).data
    for kind, chunk in chunks(data):
        if kind == b"IDAT":
            if isal_zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:], "big"):
                break
            piece = stream.decompress(chunk[8:-4], len(missing))
            missing[: len(piece)] = piece
            if not (missing := missing[len(piece) :]):
                return rows
    return _inflate(data)


def decode_window(data: bytes, window: Window) -> Array:
    """Decode some of the pixels of a PNG that has a `plain_mode`. None depends on those to its right or below it."""
    rows = _inflate_first(data, window.bottom)[: window.bottom, : 1 + window.right * _pixel_bytes(data)]
    top = int(np.flatnonzero(rows[: window.top + 1, 0] <= _FILTER_SUB).max(initial=0))  # it needs no row above
    return _unfilter(rows[top:], data)[window.top - top :, window.left :]


def decode_mask(data: bytes) -> Mask:
    """Decode a PNG whose `plain_mode` is L, undoing the row filters only where there is something to see."""
    (width, height), rows = declared_size(data), _inflate(data)
    marked = np.flatnonzero(rows[:, 1:].max(axis=1))
    if not len(marked):
        return Mask.from_crop((height, width), np.zeros((0, 0), bool))
    # Under every filter, a row of zeros below an empty row is empty too.
    top = int(marked[0])
    band = _unfilter(rows[top : marked[-1] + 2], data)
    if top + len(band) < height and band[-1].any():
        band = _unfilter(rows[top:], data)
    return Mask.from_crop((height, width), band != 0, top=top)


def _unfilter(rows: Array, data: bytes) -> Array:
    """Return the pixels of some of the file's inflated rows, taking the row above them to be empty."""
    width, bits, colour_type = (rows.shape[1] - 1) // _pixel_bytes(data), data[24], data[25]
    filters, pixel_bytes = set(rows[:, 0].tobytes()), rows[:, 1:].reshape(len(rows), width, -1)
    if filters == {_FILTER_SUB}:  # as OpenCV writes
        values = imagecodecs.delta_decode(pixel_bytes, axis=1, out=memory.array(pixel_bytes.shape, np.uint8))
    elif filters in ({_FILTER_NONE}, {_FILTER_UP}):
        values = memory.array(pixel_bytes.shape, np.uint8)
        values[:] = pixel_bytes
        for above, row in pairwise(values if _FILTER_UP in filters else ()):
            row += above
    else:  # libpng is quick at the others once nothing is left to inflate
        stored: Any = imagecodecs.deflate_encode(rows.reshape(-1).data, level=0)  # type: ignore[arg-type]
        return imagecodecs.png_decode(_assemble(width, len(rows), bits, colour_type, stored))
    if colour_type == _RGB:
        return values
    return values.view(">u2")[..., 0].astype(np.uint16) if bits == 16 else values[..., 0]
