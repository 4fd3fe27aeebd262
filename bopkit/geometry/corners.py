"""Meshes from what files give for each corner of a face, where BOP has values for each vertex."""

import numpy as np

from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.normals import sound_normals


def distinct_rows(rows: Array) -> tuple[Ints, Ints]:
    """Where each distinct row first occurs, in sorted order, and which of them each row is."""
    order = np.lexsort(rows.T[::-1])  # several times as quick as np.unique along an axis
    ordered = rows[order]
    new = np.ones(len(rows), bool)
    new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    groups = np.empty(len(rows), np.int64)
    groups[order] = np.cumsum(new) - 1
    return order[new], groups


def mesh_from_corners(
    vertices: Floats,
    faces: Ints,
    normals: Floats | None = None,
    colors: Array | None = None,
    texture_uv: Floats | None = None,
    texture_png: bytes | None = None,
) -> Mesh:
    """Values are (F, 3, channels), colours from 0 to 255. A vertex whose corners differ is split.

    Vertices keep their order, and those that no face uses are dropped.
    """
    indices = faces.reshape(-1)
    normals, colors, texture_uv = (
        None if values is None else np.nan_to_num(values.reshape(len(indices), -1).astype(np.float32))
        for values in (normals, colors, texture_uv)
    )
    given = [values for values in (normals, colors, texture_uv) if values is not None]
    first, groups = distinct_rows(indices[:, None])
    if any((values[first][groups] != values).any() for values in given):
        first, groups = distinct_rows(np.column_stack([indices, *given]))
    return Mesh(
        vertices[indices[first]].astype(np.float32),
        groups.reshape(-1, 3).astype(np.int32),
        None if normals is None else sound_normals(normals[first]),
        None if colors is None else colors[first].clip(0, 255).round().astype(np.uint8),
        None if texture_uv is None else texture_uv[first],
        texture_png,
    )
