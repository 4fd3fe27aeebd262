"""What the readers of mesh files share: limits, checks, and cutting polygons into triangles."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats, Ints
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


def triangulate(vertices: Floats, indices: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Cut the polygons whose vertex `indices` are joined end to end, keeping their winding.

    Returns each triangle's three places in `indices`, and the polygon that it comes from.
    """
    if (sizes == 3).all():
        return np.arange(len(indices)).reshape(-1, 3), np.arange(len(sizes))
    starts = np.cumsum(sizes) - sizes
    triangles = [np.empty((0, 3), np.int64)]
    for size in np.unique(sizes[sizes >= 3]):
        corners = starts[sizes == size, None] + np.arange(size)
        points = vertices[indices[corners]].astype(np.float64)
        points -= points[:, :1]
        wedges = np.cross(points[:, 1:-1], points[:, 2:])
        normals = wedges.sum(axis=1)
        # A fan from the first corner covers the polygon exactly if none of its wedges is turned over.
        fans = (np.einsum("pwk,pk->pw", wedges, normals) >= 0).all(axis=1)
        fan = np.stack([np.zeros(size - 2, int), np.arange(1, size - 1), np.arange(2, size)], axis=1)
        triangles.append(corners[fans][:, fan].reshape(-1, 3))
        triangles += [corners[at][_clip_ears(points[at], normals[at])] for at in np.flatnonzero(~fans)]
    joined = np.concatenate(triangles)
    polygons = np.searchsorted(starts, joined[:, 0], side="right") - 1
    order = np.argsort(polygons, kind="stable")
    return joined[order], polygons[order]


def _clip_ears(points: Floats, normal: Floats) -> Ints:
    import mapbox_earcut

    flat = np.ascontiguousarray(np.delete(points, np.abs(normal).argmax(), axis=1), np.float64)
    triangles: Ints = mapbox_earcut.triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3)
    a, b, c = points[triangles.T]
    return triangles if np.cross(b - a, c - a).sum(axis=0) @ normal >= 0 else triangles[:, ::-1]
