"""Pixels and masks as the bytes of an entry: some buffers, a description of them, and that description's length."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, overload

import imagecodecs
import msgspec
import numpy as np

from bopkit.codecs.images import Region
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window
from bopkit.storage import memory


class CacheEntry(NamedTuple):
    """One part of a view."""

    description: Any  # JSON values
    buffers: Sequence[Any] = ()

    def parts(self, version: bytes) -> list[Any]:
        """Return what is stored, with a `version` that tells what the entry was made from."""
        sizes = [memoryview(buffer).nbytes for buffer in self.buffers]
        footer = msgspec.msgpack.encode((version, self.description, sizes))
        return [*self.buffers, footer, len(footer).to_bytes(4, "little")]


def read_entry(data: Array) -> tuple[bytes, CacheEntry]:
    """Undo `parts`, without copying."""
    view = data.data
    version, description, sizes = msgspec.msgpack.decode(view[-4 - int.from_bytes(view[-4:], "little") : -4])
    buffers, start = [], 0
    for size in sizes:
        buffers.append(view[start : start + size])
        start += size
    return version, CacheEntry(description, buffers)


def encode_regions(regions: list[Region], compresses: bool) -> CacheEntry:
    """Store some regions of one image."""
    image, _, pixels = regions[0]
    windows = [tuple(region.window) for region in regions]
    rows = [np.ascontiguousarray(region.pixels).view(np.uint8) for region in regions]
    buffers = [_compress(values) if compresses else values.reshape(-1).data for values in rows]
    return CacheEntry((tuple(image), windows, pixels.dtype.str, pixels.shape[2:], compresses), buffers)


def decode_regions(entry: CacheEntry) -> list[Region]:
    image, windows, dtype, channels, is_compressed = entry.description
    regions = []
    for window, buffer in zip(map(Window._make, windows), entry.buffers, strict=True):
        shape = (*window.shape, *channels)
        pixels = _decompress(buffer, shape, dtype) if is_compressed else np.ndarray(shape, dtype, buffer)
        regions.append(Region(Window._make(image), window, pixels))
    return regions


def _compress(rows: Array) -> bytes:
    """Differences between rows are undone three times as fast as those within a row."""
    differences = rows.copy()
    differences[1:] -= rows[:-1]
    return bytes(imagecodecs.zstd_encode(differences.tobytes(), level=1))


def _decompress(data: Any, shape: tuple[int, ...], dtype: str) -> Array:
    pixels = memory.array(shape, dtype)
    if pixels.size:
        rows = pixels.view(np.uint8).reshape(len(pixels), -1)
        imagecodecs.zstd_decode(data, out=rows.reshape(-1).data)
        for above, row in pairwise(rows):
            row += above
    return pixels


def encode_masks(masks: Sequence[Mask]) -> CacheEntry:
    places = [(*mask.shape, *mask.window) for mask in masks]
    return CacheEntry(places, [np.packbits(mask.crop).data for mask in masks])


class PackedMasks(Sequence[Mask]):
    """The masks of an entry, of which a crop unpacks only its own."""

    def __init__(self, entry: CacheEntry) -> None:
        self._entry = entry

    def __len__(self) -> int:
        return len(self._entry.buffers)

    @overload
    def __getitem__(self, index: int) -> Mask: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Mask]: ...
    def __getitem__(self, index: int | slice) -> Mask | Sequence[Mask]:
        if isinstance(index, slice):
            return list(self)[index]
        height, width, *corners = self._entry.description[index]
        rows, columns = (window := Window._make(corners)).shape
        bits = np.unpackbits(np.frombuffer(self._entry.buffers[index], np.uint8), count=rows * columns)
        return Mask((height, width), window, bits.view(bool).reshape(rows, columns))
