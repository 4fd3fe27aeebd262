"""index.zst: a zstandard frame around two .npy arrays, the samples and then their instances."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard
from numpy.lib import format as npy

from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.shards.manifest import RESTORE, index_file, read_verified
from bopkit.storage.documents import Document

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
NO_GROUND_TRUTH = -1  # in `instances`
_PIECE = 1 << 24


def encode_index(
    samples: Iterable[Array], sample_count: int, instances: Iterable[Array], instance_count: int
) -> Iterator[bytes]:
    """The file in pieces, from the arrays in pieces."""
    compressor = zstandard.ZstdCompressor(level=3, write_checksum=True).compressobj()
    for dtype, count, parts in ((SAMPLE, sample_count, samples), (INSTANCE, instance_count, instances)):
        header = io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": dtype.descr, "fortran_order": False, "shape": (count,)})
        yield compressor.compress(header.getvalue())
        for part in parts:
            yield compressor.compress(part.tobytes())
    yield compressor.flush()


def read_index(root: Path, manifest: Document, split: str) -> Iterator[Array]:
    """Yield the samples, then the instances. A reader that stops early never unpacks the larger array."""
    path, entry = root / index_file(split), manifest["splits"][split]
    data = read_verified(root, manifest, index_file(split))
    try:
        with zstandard.ZstdDecompressor().stream_reader(data) as stream:
            samples = _read_array(stream, SAMPLE, entry["samples"])
            if (samples["shard"] >= len(entry["shards"])).any():
                raise ValueError("it names a shard that the manifest does not")
            if (samples["sensor"] >= len(entry["sensors"])).any():
                raise ValueError("it names a camera that the manifest does not")
            yield samples
            yield _read_array(stream, INSTANCE, int(samples["instances"].clip(0).sum()))
    except (ValueError, zstandard.ZstdError) as error:
        raise DataError(f"cannot read this index: {error}", RESTORE, path) from None


def _read_array(stream: IO[bytes], dtype: np.dtype[Any], count: int) -> Array:
    if npy.read_magic(stream) != (1, 0) or npy.read_array_header_1_0(stream) != ((count,), False, dtype):
        raise ValueError("its arrays are not those that the manifest describes")
    data = bytearray()  # grows with what is really there, whatever the header claims
    while missing := int(count) * dtype.itemsize - len(data):
        if not (piece := stream.read(min(missing, _PIECE))):
            raise ValueError("it is cut short")
        data += piece
    return np.frombuffer(data, dtype)
