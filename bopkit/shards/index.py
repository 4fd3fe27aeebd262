"""index.zst: a zstandard frame around .npy arrays: the samples, their instances, and the optional tables."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import zstandard
from isal import isal_zlib
from numpy.lib import format as npy

from bopkit.bop.layout import FISHEYE_ONLY, MODALITIES, PINHOLE_VISIBILITY
from bopkit.bop.view import View
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array
from bopkit.shards import tar
from bopkit.shards.manifest import RESTORE, SplitEntry
from bopkit.storage.files import StrPath

SAMPLE = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("size", "<u4"),
        ("crc32", "<u4"),
        ("scene_id", "<i8"),
        ("im_id", "<i8"),
        ("sensor", "<u2"),
        ("instances", "<i4"),
    ]
)
INSTANCE = np.dtype([("obj_id", "<u4"), ("visib_fract", "<f4")])
PART = np.dtype([("offset", "<u8"), ("size", "<u4"), ("crc32", "<u4")])  # two for each sample: colour, depth
# The checksums are those of the sample or part, up to the image's member and up to its end.
LARGE_IMAGE = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("size", "<u4"),
        ("modality", "u1"),
        ("crc32_before", "<u4"),
        ("crc32_after", "<u4"),
    ]
)
LARGE_BYTES = 1 << 18  # leaving out less would not pay for the further request
TABLES = {"samples": SAMPLE, "instances": INSTANCE, "parts": PART, "large_images": LARGE_IMAGE, "pinholes": INSTANCE}
LEFT_OUT = -1.0  # the visib_fract in `pinholes` of an instance that only the fisheye has
NO_GROUND_TRUTH = -1  # in `instances`
MAX_TABLE_BYTES = 1 << 30  # unpacked: 25 million samples, or 134 million instances
_PIECE = 1 << 24


def instance_rows(view: View) -> list[tuple[float, ...]]:
    infos = view.gt_info
    return [(pose["obj_id"], infos[i]["visib_fract"] if infos else math.nan) for i, pose in enumerate(view.gt or ())]


def pinhole_rows(view: View) -> list[tuple[float, ...]]:
    """Give the same instances as a fisheye's pinhole version shows them, with NaN where that is not noted."""
    infos = view.gt_info or [{}] * len(view.gt or ())
    return [
        (pose["obj_id"], LEFT_OUT if pose.get(FISHEYE_ONLY) else infos[i].get(PINHOLE_VISIBILITY, math.nan))
        for i, pose in enumerate(view.gt or ())
    ]


def without_visibility(instances: Array) -> Array:
    unknown = instances.copy()
    unknown["visib_fract"] = np.nan
    return unknown


def instance_count(view: View) -> int:
    return NO_GROUND_TRUTH if view.gt is None else len(view.gt)


def instance_tables(
    views: Iterable[View], rows_of: Callable[[View], list[tuple[float, ...]]] = instance_rows
) -> tuple[Array, Array]:
    """Make what an index holds of these views: how many instances each has, and the rows of them all."""
    counts: list[int] = []

    def rows() -> Iterator[tuple[float, ...]]:
        for view in views:
            counts.append(instance_count(view))
            yield from rows_of(view)

    instances = np.fromiter(rows(), INSTANCE)
    return np.array(counts, int), instances


def large_image_rows(shard: int, offset: int, members: Mapping[str, bytes], packed: bytes) -> Iterator[tuple[int, ...]]:
    """Describe the large images among some members, which are `packed` at this offset of a tar."""
    start = checksum = 0
    for name, data in members.items():
        kind, size = name.partition(".")[0], tar.packed_size(data)
        before, checksum = checksum, isal_zlib.crc32(memoryview(packed)[start : start + size], checksum)
        if kind in MODALITIES and size >= LARGE_BYTES:
            yield shard, offset + start, size, MODALITIES.index(kind), before, checksum
        start += size


def encode_index(tables: Iterable[tuple[np.dtype[Any], int, Iterable[Array]]]) -> Iterator[bytes]:
    """Yield the file in pieces, from each array's type, length and pieces."""
    compressor = zstandard.ZstdCompressor(level=3, write_checksum=True).compressobj()
    for dtype, count, parts in tables:
        if count * dtype.itemsize > MAX_TABLE_BYTES:
            raise BopkitError(f"the split's index has {_over_limit(count)}", "Divide the split into several.")
        header = io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": dtype.descr, "fortran_order": False, "shape": (count,)})
        yield compressor.compress(header.getvalue())
        for part in parts:
            yield compressor.compress(part.tobytes())
    yield compressor.flush()


def _over_limit(count: int) -> str:
    return f"a table of {count:,} rows, which is over the limit of {MAX_TABLE_BYTES >> 30} GiB"


def read_index(data: bytes, entry: SplitEntry, path: StrPath) -> Iterator[Array]:
    """Yield the samples, instances, any parts, large images and pinholes, of which the last two may be empty.

    A reader that stops early never unpacks the rest.
    """
    try:
        with zstandard.ZstdDecompressor().stream_reader(data) as stream:
            samples = _read_array(stream, SAMPLE, entry.samples)
            if (samples["shard"] >= len(entry.shards)).any():
                raise ValueError("it names a shard that the manifest does not")
            if (samples["sensor"] >= len(entry.sensors)).any():
                raise ValueError("it names a camera that the manifest does not")
            yield samples
            yield _read_array(stream, INSTANCE, instances := int(samples["instances"].clip(0).sum()))
            if entry.grouped:
                yield _read_array(stream, PART, 2 * len(samples)).reshape(-1, 2)
            rest = io.BufferedReader(stream)
            yield _read_array(rest, LARGE_IMAGE, None) if rest.peek(1) else np.empty(0, LARGE_IMAGE)
            yield _read_array(rest, INSTANCE, instances) if rest.peek(1) else np.empty(0, INSTANCE)
    except (ValueError, zstandard.ZstdError) as error:
        raise DataError(f"cannot read this index: {error}", RESTORE, path) from None


def _read_array(stream: IO[bytes], dtype: np.dtype[Any], count: int | None) -> Array:
    """Without a `count`, the array may have any length within the limit."""
    if count is not None and int(count) * dtype.itemsize > MAX_TABLE_BYTES:
        raise ValueError(f"it has {_over_limit(count)}")
    try:
        header = npy.read_array_header_1_0(stream) if npy.read_magic(stream) == (1, 0) else None
    except (SyntaxError, TokenError, TypeError):  # NumPy reads the header as Python
        header = None
    if count is None:
        count = min(abs(math.prod(header[0])), MAX_TABLE_BYTES // dtype.itemsize) if header else 0
    if header != ((count,), False, dtype):
        raise ValueError("its arrays are not those that the manifest describes")
    data = bytearray()  # grows with what is really there, whatever the header claims
    while missing := int(count) * dtype.itemsize - len(data):
        if not (piece := stream.read(min(missing, _PIECE))):
            raise ValueError("it is cut short")
        data += piece
    return np.frombuffer(data, dtype)
