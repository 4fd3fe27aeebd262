"""The mesh that pose errors are measured on: ADD averages over vertices, so they have to be evenly spread."""

import math

import numpy as np

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.diameter import farthest_pair
from bopkit.geometry.mesh import Mesh, area_vectors, distinct_rows, unit, vertex_normals

_TARGET_VERTICES = 5000
_CELLS_PER_AREA = 1.4  # a slanted surface meets more cells of a grid than its area would fill
_MAX_FACES_TO_SPLIT = 100_000
_THIN_BELOW = 0.55  # the length of a cell's mean normal; a cube's corner has 0.58


def resample(mesh: Mesh) -> Mesh:
    """Return a mesh of a few thousand evenly spread points of the surface, with the same bounding box and diameter."""
    first, groups = distinct_rows(mesh.vertices_mm)
    vertices: Floats = mesh.vertices_mm[first].astype(np.float64)
    faces = groups[mesh.faces]
    ends = farthest_pair(vertices)
    pinned = np.unique([*ends, *vertices.argmin(axis=0), *vertices.argmax(axis=0)])
    span = math.dist(*vertices[list(ends)])
    area = np.linalg.norm(area_vectors(vertices, faces), axis=1).sum()
    if not area:
        return Mesh(mesh.vertices_mm, mesh.faces)
    cell = float(np.clip(math.sqrt(_CELLS_PER_AREA * area / _TARGET_VERTICES), span / 1000, span / 40))
    for _ in range(math.ceil(math.log2(span / cell)) + 2):
        if not (long_edges := np.count_nonzero(_edge_lengths(vertices, faces) > cell)):
            break
        if long_edges > _MAX_FACES_TO_SPLIT:
            # CAD slivers triple with each round, without adding anything that the grid could keep.
            vertices, faces, pinned = _cluster(vertices, faces, pinned, cell / 3)
        vertices, faces = _split_long_edges(vertices, faces, cell)
    vertices, faces, _ = _cluster(vertices, faces, pinned, cell)
    if not len(faces):  # nothing but specks
        return Mesh(mesh.vertices_mm, mesh.faces)
    return Mesh(vertices.astype(np.float32), faces.astype(np.int32))


def _edge_lengths(vertices: Floats, faces: Ints) -> Floats:
    """Return the (F, 3) lengths. Edge k of a face runs from its corner k to the next."""
    edges = vertices[np.roll(faces, -1, axis=1)] - vertices[faces]
    lengths: Floats = np.sqrt(np.einsum("fck,fck->fc", edges, edges))
    return lengths


def _edge_keys(faces: Ints, vertex_count: int) -> Ints:
    following = np.roll(faces, -1, axis=1)
    keys: Ints = np.minimum(faces, following) * vertex_count + np.maximum(faces, following)
    return keys


def _split_long_edges(vertices: Floats, faces: Ints, longest: float) -> tuple[Floats, Ints]:
    """Halve each long edge once, in all the faces that share it, so that no cracks open."""
    long = _edge_lengths(vertices, faces) > longest
    keys, which = np.unique(_edge_keys(faces, len(vertices))[long], return_inverse=True)
    middles = np.full(faces.shape, -1)
    middles[long] = len(vertices) + which
    starts, ends = np.divmod(keys, len(vertices))
    vertices = np.concatenate([vertices, (vertices[starts] + vertices[ends]) / 2])
    done = []
    while len(faces):
        whole = (middles < 0).all(axis=1)
        done.append(faces[whole])
        faces, middles = faces[~whole], middles[~whole]
        turn = ((_edge_lengths(vertices, faces) * (middles >= 0)).argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(faces, turn, axis=1).T
        ab, bc, ca = np.take_along_axis(middles, turn, axis=1).T
        none = np.full(len(faces), -1)
        faces = np.block([[a, ab], [ab, b], [c, c]]).T
        middles = np.block([[none, none], [none, bc], [ca, none]]).T
    return vertices, np.concatenate([*done, faces])


def _cluster(vertices: Floats, faces: Ints, pinned: Ints, cell: float) -> tuple[Floats, Ints, Ints]:
    """Merge each cell's vertices into the one that fits the surface there best. Pinned ones stay."""
    groups = _groups(vertices, faces, pinned, cell)
    errors = _quadric_errors(vertices, faces, groups) / cell**2
    # On a flat patch every vertex fits, and the middle one spreads them evenly.
    errors += 1e-3 * np.square(vertices - _means(vertices, groups)[groups]).sum(axis=1)
    order = np.lexsort((errors, groups))
    chosen = order[np.flatnonzero(np.diff(groups[order], prepend=-1))]
    faces = groups[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    faces = faces[distinct_rows(np.sort(faces, axis=1))[0]]
    used = np.union1d(faces, groups[pinned])
    return vertices[chosen[used]], np.searchsorted(used, faces), np.searchsorted(used, groups[pinned])


def _groups(vertices: Floats, faces: Ints, pinned: Ints, cell: float) -> Ints:
    """Group by cell, and by normal too where a wall or wire is thinner than a cell and would vanish."""
    cells = np.rint((vertices - vertices.min(axis=0)) / cell).astype(np.int64)
    groups = np.unique(np.ravel_multi_index(cells.T, cells.max(axis=0) + 1), return_inverse=True)[1]
    normals = vertex_normals(vertices, faces)
    sides = np.rint(1.3 * normals + 1).astype(np.int64) @ [9, 3, 1]  # towards a cube's face, edge or corner
    _, first, parts = np.unique(27 * groups + sides, return_index=True, return_inverse=True)
    thin = np.linalg.norm(_means(_means(normals, parts), groups[first]), axis=1) < _THIN_BELOW
    keys = 27 * groups + sides * thin[groups]
    keys[pinned] = -1 - np.arange(len(pinned))
    return np.unique(keys, return_inverse=True)[1]


def _means(values: Floats, groups: Ints) -> Floats:
    return np.stack([np.bincount(groups, part) for part in values.T], axis=1) / np.bincount(groups)[:, None]


def _quadric_errors(vertices: Floats, faces: Ints, groups: Ints) -> Floats:
    """Sum each vertex's squared distances from the planes of its group's faces, weighted by area."""
    points = np.column_stack([vertices - vertices.mean(axis=0), np.ones(len(vertices))])
    vectors = area_vectors(vertices, faces)
    # An open edge counts as a wall that stands on it, or the rim of a sheet would shrink.
    _, which, counts = np.unique(_edge_keys(faces, len(vertices)), return_inverse=True, return_counts=True)
    face, corner = np.nonzero(counts[which].reshape(-1, 3) == 1)
    starts, ends = faces[face, corner], faces[face, (corner + 1) % 3]
    edges = vertices[ends] - vertices[starts]
    walls = np.cross(edges, unit(vectors[face])) * np.linalg.norm(edges, axis=1, keepdims=True)
    vectors, corners = np.concatenate([vectors, walls]), np.hstack([faces.T, [starts, ends, ends]])
    normals, areas = unit(vectors), np.linalg.norm(vectors, axis=1)
    planes = np.vstack([normals.T, -np.einsum("fk,fk->f", normals, points[corners[0], :3])])
    owners, errors = groups[corners].ravel(), np.zeros(len(vertices))
    for i, j in zip(*np.triu_indices(4), strict=True):
        sums = np.bincount(owners, np.tile(areas * planes[i] * planes[j], 3), groups.max() + 1)
        errors += (1 if i == j else 2) * sums[groups] * points[:, i] * points[:, j]
    return errors
