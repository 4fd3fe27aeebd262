"""Cutting polygons into triangles."""

import numpy as np

from bopkit.geometry.arrays import Floats, Ints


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
