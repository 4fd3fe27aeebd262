"""Aligning one frame's points to another's depth and brightness, and judging whether that succeeded."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import rigid
from bopkit.registration.odometry import kernels
from bopkit.registration.odometry.kernels import CONTRAST, GAP, GREY, POINT
from bopkit.registration.odometry.pyramids import Pyramid, PyramidLevel, SurfacePoints

FEWEST_POINTS = 150  # of the finest level
_MOST_STEPS = 12  # on each level
_SETTLED_PX = 0.03
_CUTOFF = 4.0  # spreads, at which a point has a quarter of its weight
_LEAST_SPREAD_PX, _LEAST_SPREAD_GREY = 0.25, 1.0
_STRONG_CONTRAST = 8.0  # beyond it, a point's error in grey is mostly that of its position
_SAME_SURFACE = 0.015  # as a share of the distance
_LEAST_OVERLAP, _LEAST_AGREEING, _LEAST_ALIKE = 0.25, 0.5, 0.55
_NUDGE_PX, _SIGNIFICANT = 4.0, 4.0


@dataclass(frozen=True, slots=True)
class Alignment:
    b_T_a: Floats
    information: Floats  # (6, 6), about a motion in b's frame
    agreeing: float  # the share of a's points that b shows too


def moved(b_T_a: Floats, motion: Floats) -> Floats:
    """Apply a turn in radians and a move in millimetres, both in b's frame."""
    return rigid(cv2.Rodrigues(motion[:3])[0], motion[3:]) @ b_T_a


def align(points: Sequence[SurfacePoints], target: Pyramid, b_T_a: Floats) -> Alignment | None:
    """Improve a guess, from the coarsest level to the finest. Return None if the result is doubtful."""
    if len(points[0]) < FEWEST_POINTS:
        return None
    for source, level in reversed(list(zip(points, target, strict=True))):
        comparison = _Comparison(source, level, b_T_a)
        for _ in range(_MOST_STEPS):
            if comparison.is_measured.sum() < FEWEST_POINTS / 4:
                break
            motion = comparison.step()
            b_T_a = moved(b_T_a, motion)
            if comparison.pixels_moved(motion) < _SETTLED_PX:
                break
            comparison = _Comparison(source, level, b_T_a)
    if not (comparison.is_convincing() and comparison.is_pinned()):
        return None
    return Alignment(b_T_a, comparison.products()[:6, :6], float(comparison.is_agreeing.mean()))


def has_moved(points: SurfacePoints, earlier: PyramidLevel, earlier_T_now: Floats) -> Bools:
    """Tell which points lie where an earlier frame saw empty space, or a surface of another brightness."""
    comparison = _Comparison(points, earlier, earlier_T_now)
    is_recoloured = comparison.is_agreeing & (np.abs(comparison.errors[1]) > 2 * _CUTOFF)
    return is_recoloured | (comparison.errors[0] < -2 * _CUTOFF)


def _median(values: Floats, default: float) -> float:
    """Estimate the median of those values that are not NaN."""
    values = values[:: 1 + len(values) // 600]
    values = np.sort(values[np.isfinite(values)])
    return float(values[len(values) // 2]) if len(values) else default


class _Comparison:
    """Points beside what another frame shows at their places, with errors in units of the usual one."""

    def __init__(self, source: SurfacePoints, target: PyramidLevel, b_T_a: Floats) -> None:
        self._source, self._target, self._b_T_a = source, target, b_T_a
        self._found = found = self._look_up(b_T_a)
        depths_mm = found[:, POINT + 2]
        self._distance_mm = _median(depths_mm, 1.0)
        self._pixel_mm = self._distance_mm / target.camera.fx
        self._gain = _median((found[:, GREY] + 1) / (source.greys + 1), 1.0)  # the exposure may have changed
        noise_in_depth = 0.5 + 0.5 * (depths_mm / self._distance_mm) ** 2
        noise_in_grey = np.where(source.contrasts > 0, np.sqrt(1 + (source.contrasts / _STRONG_CONTRAST) ** 2), np.nan)
        self._spreads = np.array([noise_in_depth, noise_in_grey])
        least = _LEAST_SPREAD_PX * self._pixel_mm, _LEAST_SPREAD_GREY
        usual = [
            [max(1.48 * _median(np.abs(row), 0), low)] for row, low in zip(self._errors(found), least, strict=True)
        ]
        self._spreads *= usual
        self.errors = self._errors(found)

    def _look_up(self, b_T_a: Floats) -> Floats:
        source, (camera, grey, per_mm) = self._source, self._target
        return kernels.compare(source.points_mm, source.normals, source.uphill_mm, b_T_a, camera.matrix, grey, per_mm)

    def _errors(self, found: Floats) -> Floats:
        return np.array([found[:, GAP], found[:, GREY] - self._gain * self._source.greys]) / self._spreads

    @property
    def is_measured(self) -> Bools:
        return np.isfinite(self.errors[0])

    @property
    def is_agreeing(self) -> Bools:
        return np.abs(self._found[:, GAP]) < _SAME_SURFACE * self._found[:, POINT + 2]

    def products(self) -> Floats:
        return kernels.normal_equations(self._found, self.errors, self._spreads, _CUTOFF)

    def step(self) -> Floats:
        products = self.products()
        damping = np.diag(1e-6 * np.diag(products)[:6] + 1e-9)
        return np.linalg.solve(products[:6, :6] + damping, -products[:6, 6])

    def pixels_moved(self, motion: Floats) -> float:
        return float(np.linalg.norm(motion[:3]) * self._distance_mm + np.linalg.norm(motion[3:])) / self._pixel_mm

    def is_convincing(self) -> bool:
        """Tell whether most points lie on the surface, and most of their edges in brightness are there too."""
        is_agreeing, contrasts = self.is_agreeing, self._source.contrasts
        needed = max(FEWEST_POINTS, _LEAST_OVERLAP * len(contrasts), _LEAST_AGREEING * self.is_measured.sum())
        is_edge = is_agreeing & (contrasts > 0)
        is_alike = self._found[is_edge, CONTRAST] > 0.25 * self._gain * contrasts[is_edge]
        return bool(is_agreeing.sum() >= needed and is_alike.sum() >= _LEAST_ALIKE * len(is_alike) - FEWEST_POINTS / 10)

    def is_pinned(self) -> bool:
        """Tell whether the fit gets clearly worse in the directions that are least constrained.

        The normal equations alone cannot tell, since noise on a bare table looks like detail to them.
        """
        points_mm = self._found[self.is_agreeing, POINT : POINT + 3]
        centre_mm, radius_mm = points_mm.mean(axis=0), np.linalg.norm(points_mm.std(axis=0))
        # Motions about the points' centre, each of which moves them by about a millimetre.
        motions = np.eye(6)
        motions[:, :3] = np.vstack([np.eye(3), np.cross(np.eye(3), centre_mm)]) / radius_mm
        directions = motions @ np.linalg.eigh(motions.T @ self.products()[:6, :6] @ motions)[1]
        here = _losses(self.errors)
        for nudge in directions.T[:3] * _NUDGE_PX * self._pixel_mm:
            for sign in (1, -1):
                rises = _losses(self._errors(self._look_up(moved(self._b_T_a, sign * nudge)))) - here
                if np.nansum(rises) <= _SIGNIFICANT * np.sqrt(np.nansum(rises**2)):
                    return False
        return True


def _losses(errors: Floats) -> Floats:
    return errors**2 / (errors**2 + _CUTOFF**2)
