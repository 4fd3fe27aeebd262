"""Vertex normals."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.mesh import Mesh


def unit(vectors: Floats) -> Floats:
    """Scale (..., 3) to length 1. A vector with no direction becomes zero."""
    lengths = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))[..., None]
    usable = np.isfinite(lengths) & (lengths > 0)
    scaled: Floats = np.divide(vectors, lengths, out=np.zeros_like(vectors), where=usable)
    return scaled


def sound_normals(normals: Floats) -> NDArray[np.float32] | None:
    """A file's normals at unit length, or None if any of them has no direction."""
    scaled = unit(normals.astype(np.float64))
    if not scaled.any(axis=1).all():
        return None
    return (normals if np.allclose(normals, scaled, rtol=0, atol=1e-6) else scaled).astype(np.float32)


def vertex_normals(vertices: Floats, faces: Ints) -> NDArray[np.float32]:
    """The mean of the faces' normals, weighted by angle so that it does not depend on the tessellation."""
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
    """Each face's normal, with its area as the length."""
    a, b, c = vertices.astype(np.float64, copy=False)[faces.T]
    return np.cross(b - a, c - a) / 2
