"""What every mesh file is held to, whatever its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.storage.files import StrPath, read_bytes

MAX_FILE_BYTES = 1 << 30
MAX_PLACED_FACES = 50_000_000  # about what a PLY of that size holds
MAX_COORDINATE = 1e12  # far past any object, and its square still fits a float32


@contextmanager
def reading_mesh(path: StrPath) -> Iterator[bytes]:
    """Give the file's bytes, and turn a parser's ValueError into an error that names the file."""
    if os.path.isdir(path):
        raise DataError("this is a folder, not a mesh", "Give the mesh file.", path)
    if os.path.exists(path) and os.path.getsize(path) > MAX_FILE_BYTES:
        cause = f"the mesh is over the limit of {MAX_FILE_BYTES >> 30} GiB"
        raise DataError(cause, "Decimate it in a mesh editor.", path)
    data = read_bytes(path)
    if data.startswith(b"version https://git-lfs"):
        raise DataError("this is a Git LFS pointer, not a mesh", "Run `git lfs pull`.", path)
    try:
        with np.errstate(all="ignore"):
            yield data
    except (ValueError, OverflowError) as error:
        raise DataError(f"cannot read this mesh: {error}", "Export or copy it again.", path) from None


def require_surface(vertices: Array, indices: Array) -> None:
    """Raise ValueError unless the vertices are finite and there are faces that refer only to them."""
    if not len(vertices):
        raise ValueError("it has no vertices")
    if not indices.size:
        raise ValueError("it has no faces, and a point cloud has to be meshed first")
    if not np.abs(vertices).max() <= MAX_COORDINATE:
        wrong = np.flatnonzero(~(np.abs(vertices) <= MAX_COORDINATE).all(axis=1))[0]
        raise ValueError(f"vertex {wrong + 1:,} is not at a usable place: {vertices[wrong].tolist()}")
    require_indices(indices, len(vertices), "vertex")


def require_indices(indices: Array, count: int, noun: str) -> None:
    whole = indices.dtype.kind != "f" or (indices == np.floor(indices)).all()
    if not (whole and indices.min() >= 0 and indices.max() < count):
        raise ValueError(f"a face refers to a {noun} that is not among the {count:,} in the file")
