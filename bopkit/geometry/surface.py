"""A mesh's surface as evenly spread points, to measure how far other points are from it."""

from collections.abc import Iterable

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import Appearance, Mesh, area_vectors
from bopkit.geometry.poses import transform_points

_POINTS, _MOVED_POINTS = 30_000, 400


class SurfacePoints:
    """Points that are drawn by area, because a CAD model's vertices are all on its edges."""

    def __init__(self, mesh: Mesh, vectors: Floats) -> None:
        from scipy.spatial import KDTree

        rng, areas = np.random.default_rng(0), np.linalg.norm(vectors, axis=1)
        self.faces = rng.choice(len(areas), _POINTS, p=areas / areas.sum())  # that each point lies in
        self.weights = rng.dirichlet((1, 1, 1), _POINTS)  # of that face's corners
        self.points_mm: Floats = np.einsum("nc,nck->nk", self.weights, mesh.vertices_mm[mesh.faces[self.faces]])
        self.normals: Floats = vectors[self.faces] / areas[self.faces, None]
        self.tree = KDTree(self.points_mm)

    @classmethod
    def of(cls, mesh: Mesh) -> "SurfacePoints | None":
        """Return None for a mesh without area."""
        vectors = area_vectors(mesh.vertices_mm, mesh.faces)
        return cls(mesh, vectors) if 0 < np.abs(vectors).sum() < np.inf else None

    def colours(self, appearance: Appearance) -> Floats:
        """Return each point's colour, from 0 to 255."""
        corners, values, texture = appearance
        blended: Floats = np.einsum("nc,nck->nk", self.weights, values[corners[self.faces]])
        if texture is None:
            return blended
        rows, columns = ((blended[:, ::-1] % 1) * np.subtract(texture.shape[:2], 1)).round().astype(int).T
        return texture[::-1][rows, columns].astype(np.float64)

    def gap_mm(self, moves: Iterable[Floats], points_mm: Floats | None = None) -> float:
        """Measure how near nine tenths of the points, or of its own, come to the surface after the worst 4x4 move."""
        points_mm = self.points_mm if points_mm is None else points_mm
        some = points_mm[:: max(1, len(points_mm) // _MOVED_POINTS)]
        return max(float(np.quantile(self.tree.query(transform_points(move, some))[0], 0.9)) for move in moves)
