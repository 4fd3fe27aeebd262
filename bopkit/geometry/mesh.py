"""Triangle meshes: their normals, and how they are put together from what files hold."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bopkit.geometry.arrays import Array, Floats, Ints

GREY = (128, 128, 128)  # for a surface that has no colour


@dataclass(frozen=True, slots=True)
class Mesh:
    """A triangle mesh. The origin of `texture_uv` is the texture's bottom left corner."""

    vertices_mm: NDArray[np.float32]  # (V, 3), C-contiguous
    faces: NDArray[np.int32]  # (F, 3), C-contiguous; every index is below V
    normals: NDArray[np.float32] | None = None  # (V, 3), of unit length
    colors: NDArray[np.uint8] | None = None  # (V, 3)
    texture_uv: NDArray[np.float32] | None = None  # (V, 2)
    texture_png: bytes | None = None

    @property
    def length_mm(self) -> float:
        """The longest side of its bounding box."""
        return float(np.ptp(self.vertices_mm, axis=0).max())


class Appearance(NamedTuple):
    """The colours of a mesh: `values[corners[face]]` belong to the three corners of a face."""

    corners: NDArray[np.int32]  # (F, 3)
    values: NDArray[np.float32]  # (N, 3) colours from 0 to 255, or (N, 2) coordinates in the texture
    texture: NDArray[np.uint8] | None = None  # (H, W, 3)


def unit(vectors: Floats) -> Floats:
    """Scale (..., 3) to length 1. A vector with no direction becomes zero."""
    lengths = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))[..., None]
    usable = np.isfinite(lengths) & (lengths > 0)
    scaled: Floats = np.divide(vectors, lengths, out=np.zeros_like(vectors), where=usable)
    return scaled


def box_corners(points: Floats, margin: float = 0.0) -> Floats:
    """Return the (8, 3) corners of the box around (N, 3) points."""
    return np.array(list(product(*zip(points.min(axis=0) - margin, points.max(axis=0) + margin, strict=True))), float)


def sound_normals(normals: Floats) -> NDArray[np.float32] | None:
    """Return a file's normals at unit length, or None if any of them has no direction."""
    scaled = unit(normals.astype(np.float64))
    if not scaled.any(axis=1).all():
        return None
    return (normals if np.allclose(normals, scaled, rtol=0, atol=1e-6) else scaled).astype(np.float32)


def vertex_normals(vertices: Floats, faces: Ints) -> NDArray[np.float32]:
    """Average the faces' normals, weighted by angle so that the result does not depend on the tessellation."""
    corners = vertices.astype(np.float64)[faces.T]
    edges = unit(np.roll(corners, -1, axis=0) - corners)
    face_normals = unit(np.cross(edges[0], edges[1]))
    angles = np.arccos(np.clip(-np.einsum("cfk,cfk->cf", edges, np.roll(edges, 1, axis=0)), -1, 1))
    at = faces.T.ravel()
    sums = [np.bincount(at, (angles * part).ravel(), len(vertices)) for part in face_normals.T]
    normals = unit(np.stack(sums, axis=1))
    normals[~normals.any(axis=1)] = (0, 0, 1)  # where the faces cancel or have no area, any will do
    return normals.astype(np.float32)


def with_normals(mesh: Mesh) -> Mesh:
    if mesh.normals is not None:
        return mesh
    return replace(mesh, normals=vertex_normals(mesh.vertices_mm, mesh.faces))


def area_vectors(vertices: Floats, faces: Ints) -> Floats:
    """Return each face's normal, with its area as the length."""
    a, b, c = vertices.astype(np.float64, copy=False)[faces.T]
    return np.cross(b - a, c - a) / 2


def distinct_rows(rows: Array) -> tuple[Ints, Ints]:
    """Return where each distinct row first occurs, in sorted order, and which of them each row is."""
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
    """Make a mesh from values for each corner of each face, (F, 3, channels), with colours from 0 to 255.

    A vertex whose corners differ is split. Vertices keep their order, and those that no face uses are dropped.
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


def farthest_vertices(mesh: Mesh, count: int) -> Ints:
    """Choose vertices that are each the farthest from the centre of the bounding box and from those before."""
    points_m = mesh.vertices_mm.astype(np.float64) * 0.001  # rounding decides ties, and GDRNPP's are in metres
    latest, distances = (points_m.min(axis=0) + points_m.max(axis=0)) / 2, np.full(len(points_m), np.inf)
    chosen = np.empty(count, np.int64)
    for row in range(count):
        distances = np.minimum(distances, np.square(points_m - latest).sum(axis=1))
        chosen[row] = distances.argmax()
        latest = points_m[chosen[row]]
    return chosen
