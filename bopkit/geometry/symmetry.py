"""Finding the turns that map a mesh onto itself, in shape and in colour."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.mesh import Appearance, Mesh, area_vectors, unit
from bopkit.geometry.poses import angle_between_deg, transform_points, turn_about
from bopkit.geometry.surface import SurfacePoints

# As shares of the diameter: how near nine tenths of the surface have to come, and how near all but specks. The scans
# of LM's eggbox and glue reach 0.014 and 0.044, T-LESS's CAD model 19 reaches 0.002 and 0.028, and the best false
# turn of IPD's parts 0.028 and 0.046.
_CAD_TOLERANCES, _SCAN_TOLERANCES = (0.005, 0.032), (0.018, 0.05)
_SPECKS = 0.003  # of the surface
_FEW_POINTS, _MANY_POINTS = 50, 2000
_OTHER_COLOUR, _MOST_OTHER_COLOUR = 60, 0.02  # a difference in one channel, and a share of the surface
_MOST_FOLDS = 36
_ANY_ANGLES = 2.3, 0.9, 0.4, 0.1  # radians; no few-fold symmetry is near them all
_SAME_TURN_DEG = 4.0


class Symmetries(NamedTuple):
    """Symmetries as BOP lists them: a discrete one may be followed by any turn about a continuous axis."""

    discrete: list[Floats]  # 4x4, without the identity
    axes: list[Floats]  # of unit length
    centre_mm: Floats  # which they all keep in place


def find_symmetries(mesh: Mesh, diameter_mm: float, appearance: Callable[[], Appearance]) -> Symmetries:
    """Find a mesh's symmetries. `appearance` is called only if its shape has any."""
    if (surface := SurfacePoints.of(mesh)) is None:
        return Symmetries([], [], np.zeros(3))
    search = _TurnSearch(mesh, surface, diameter_mm, appearance)
    found: list[tuple[float, Floats]] = []
    for axis in search.likely_axes():
        is_new = all(abs(axis @ other) < np.cos(np.radians(_SAME_TURN_DEG)) for _, other in found)
        if is_new and (folds := search.folds(axis)) > 1:
            found.append((folds, axis))
    found.sort(key=lambda pair: -pair[0])
    if axes := [axis for folds, axis in found if folds == np.inf][:3]:
        flip = search.turn(_across(axes[0], 0), np.pi)
        return Symmetries([flip] if len(axes) == 1 and search.holds(flip) else [], axes, search.centre_mm)
    turns = [search.turn(axis, 2 * np.pi / folds) for folds, axis in found]
    if len(found) == 1 and search.holds(flip := search.best_flip(found[0][1], found[0][0])):
        turns.append(flip)
    return Symmetries(search.products(turns), [], search.centre_mm)


def _across(axis: Floats, angle: float) -> Floats:
    """Return a direction at right angles to an axis. At the angle 0 it is a coordinate axis, if one is."""
    first = unit(np.cross(axis, np.eye(3)[np.abs(axis).argmin()]))
    across: Floats = first * np.cos(angle) + np.cross(axis, first) * np.sin(angle)
    return across


class _TurnSearch:
    """Tries turns about the centroid, which every symmetry keeps in place."""

    def __init__(
        self, mesh: Mesh, surface: SurfacePoints, diameter_mm: float, appearance: Callable[[], Appearance]
    ) -> None:
        self._surface, self._appearance = surface, appearance
        areas = np.linalg.norm(area_vectors(mesh.vertices_mm, mesh.faces), axis=1)
        is_scan = len(areas) > 5000 and np.median(areas) > areas.mean() / 2  # many faces of much the same size
        corners_mm, weights = mesh.vertices_mm[mesh.faces].astype(np.float64), areas / areas.sum()
        self.centre_mm: Floats = weights @ corners_mm.mean(axis=1)
        corners_mm -= self.centre_mm
        # A triangle's second moments are those of its corners and of their sum.
        points_mm = np.concatenate([corners_mm, corners_mm.sum(axis=1, keepdims=True)], axis=1)
        self._moments = (points_mm * weights[:, None, None]).reshape(-1, 3).T @ points_mm.reshape(-1, 3) / 12
        # A turn about a rod's length moves nothing far, so its thickness has to set the tolerance.
        least_radius_mm = np.sqrt(max(0, np.linalg.eigvalsh(self._moments)[:2].sum()))
        most, every = _SCAN_TOLERANCES if is_scan else _CAD_TOLERANCES
        self._most_mm, self._all_mm = most * min(diameter_mm, 8 * least_radius_mm), every * diameter_mm

    def likely_axes(self) -> Iterator[Floats]:
        """Yield the coordinate axes, the principal axes and, since a cube has none of those, some normals."""
        moments, principal = np.linalg.eigh(self._moments)
        yield from (*np.eye(3), *principal.T)
        yield from self._surface.normals[: 12 * (moments[0] > 0.95 * moments[2])]

    def turn(self, axis: Floats, angle: float) -> Floats:
        return turn_about(axis, self.centre_mm, angle)

    def folds(self, axis: Floats) -> float:
        """Count the turns about an axis that keep the mesh, the whole turn included. Infinity stands for any."""
        if all(self.holds(self.turn(axis, angle)) for angle in _ANY_ANGLES):
            return np.inf
        for folds in range(_MOST_FOLDS, 1, -1):
            turns = (self.turn(axis, 2 * np.pi * step / folds) for step in range(1, folds // 2 + 1))
            if all(map(self.holds, turns)):
                return folds
        return 1

    def best_flip(self, axis: Floats, folds: float) -> Floats:
        """Find the half turn at right angles to an axis that fits best, by narrowing down its direction."""

        def flip(angle: float) -> Floats:
            return self.turn(_across(axis, angle), np.pi)

        best, reach = 0.0, np.pi / folds / 2
        for _ in range(3):
            angles, reach = best + np.linspace(-reach, reach, 13), reach / 6
            best = min(angles, key=lambda angle: self._nearest(flip(angle), 4 * _FEW_POINTS)[0].mean())
        return flip(best)

    def products(self, turns: list[Floats]) -> list[Floats]:
        """Return every turn that these make up, one after another, and that still holds."""
        group: list[Floats] = [np.eye(4)]
        for member in group:  # which grows
            for product in (turn @ member for turn in turns):
                if all(angle_between_deg(product, other) > _SAME_TURN_DEG for other in group) and self.holds(product):
                    group.append(product)
            if len(group) > 2 * _MOST_FOLDS:  # a shape that is round within its noise
                return []
        return group[1:]

    def _nearest(self, move: Floats, count: int) -> tuple[Floats, Array]:
        """Move some points, and return each one's distance from the surface and its nearest points there."""
        surface = self._surface
        moved_mm = transform_points(move, surface.points_mm[:count])
        distances_mm, nearest = map(np.asarray, surface.tree.query(moved_mm, 4, distance_upper_bound=self._all_mm))
        nearest = np.where(np.isfinite(distances_mm), nearest, nearest[:, :1]) % len(surface.points_mm)
        # The distance to a point's tangent plane does not depend on how densely the points lie.
        offsets_mm = moved_mm[:, None] - surface.points_mm[nearest]
        off_plane_mm = np.abs(np.einsum("nkc,nkc->nk", offsets_mm, surface.normals[nearest])).min(axis=1)
        return np.where(np.isfinite(distances_mm[:, 0]), off_plane_mm, 2 * self._all_mm), nearest

    def holds(self, move: Floats) -> bool:
        for count, slack in ((_FEW_POINTS, 0.1), (_MANY_POINTS, 0)):
            gaps_mm, nearest = self._nearest(move, count)
            if np.mean(gaps_mm > self._most_mm) > 0.1 + slack or np.mean(gaps_mm > self._all_mm) > _SPECKS + slack / 2:
                return False
        differences = np.abs(self._colours[nearest] - self._colours[:_MANY_POINTS, None]).max(axis=2).min(axis=1)
        return bool(np.mean(differences > _OTHER_COLOUR) <= _MOST_OTHER_COLOUR)

    @cached_property
    def _colours(self) -> Floats:
        return self._surface.colours(self._appearance())
