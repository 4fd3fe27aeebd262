"""How well one frame's points match another's depth and brightness under one motion."""

from functools import cached_property

import cv2
import numpy as np

from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import rigid, transform_points
from bopkit.registration.odometry import kernels
from bopkit.registration.odometry.kernels import CONTRAST, GAP, GREY, POINT
from bopkit.registration.odometry.pyramids import FEWEST_POINTS, PATCHES, KeyPoints, PyramidLevel

_CUTOFF = 4.0  # spreads, at which a point has a quarter of its weight
_SPREAD_PER_MEDIAN = 1.48  # of normal noise
_LEAST_SPREAD_PX, _LEAST_SPREAD_GREY = 0.25, 1.0
_STRONG_CONTRAST = 4.0  # beyond it, a point's error in grey is mostly that of its position
_SAME_SURFACE = 0.015  # as a share of the distance
_MISFIT_PX, _MISFIT_GREY, _MISFIT_SHARE = 0.7, 4.0, 0.25
_LEAST_OVERLAP, _LEAST_AGREEING, _LEAST_ALIKE = 0.25, 0.5, 0.55
_MOST_FLOATING = 0.03  # of the agreeing surface
_FEW_POINTS = 4  # say too little about their patch's light
_NUDGE_PX, _SIGNIFICANT = 4.0, 4.0


def _moved(b_T_a: Floats, motion: Floats) -> Floats:
    return rigid(cv2.Rodrigues(motion[:3])[0], motion[3:]) @ b_T_a


def _median(values: Floats, default: float) -> float:
    """Estimate the median of those values that are not NaN."""
    values = values[:: 1 + len(values) // 600]
    values = np.sort(values[np.isfinite(values)])
    return float(values[len(values) // 2]) if len(values) else default


class FrameComparison:
    """Points beside what another frame shows at their places. Errors are in units of their spread."""

    def __init__(self, source: KeyPoints, target: PyramidLevel, b_T_a: Floats) -> None:
        self.source, self._target, self.b_T_a = source, target, b_T_a
        self._found = found = self._look_up(b_T_a)
        depths_mm = found[:, POINT + 2]
        self._distance_mm = _median(depths_mm, 1.0)
        self._pixel_mm = self._distance_mm / target.camera.fx
        # By the surface that its points stand for, a table outweighs a hand before the lens.
        self._areas = np.minimum(source.points_mm[:, 2] / _median(source.points_mm[:, 2], 1.0), 2) ** 2
        self._gain = _median((found[:, GREY] + 1) / (source.greys + 1), 1.0)  # the exposure may have changed
        self._expected_greys = self._gain * source.greys
        self._expected_greys += self._sheen()
        noise_in_depth = 0.5 + 0.5 * (depths_mm / self._distance_mm) ** 2
        noise_in_grey = np.where(source.contrasts > 0, np.sqrt(1 + (source.contrasts / _STRONG_CONTRAST) ** 2), np.nan)
        self._spreads = np.array([noise_in_depth, noise_in_grey])
        usual = [_SPREAD_PER_MEDIAN * _median(row, 0) for row in np.abs(self._errors(found))]
        self._spreads *= np.maximum(usual, (_LEAST_SPREAD_PX * self._pixel_mm, _LEAST_SPREAD_GREY))[:, None]
        self._current_errors = self._errors(found)

    def _look_up(self, b_T_a: Floats) -> Floats:
        source, (camera, grey, per_mm) = self.source, self._target
        return kernels.compare(source.points_mm, source.normals, source.uphill_mm, b_T_a, camera.matrix, grey, per_mm)

    def _sheen(self) -> Floats:
        """Return how much brighter each point's patch has become as a whole, as gloss and shadows make it."""
        patches = self.source.patches
        changes = np.where(self.is_agreeing, self._found[:, GREY] - self._expected_greys, 0)
        return np.bincount(patches, changes)[patches] / (np.bincount(patches, self.is_agreeing)[patches] + _FEW_POINTS)

    def _errors(self, found: Floats) -> Floats:
        return np.asarray([found[:, GAP], found[:, GREY] - self._expected_greys] / self._spreads)

    @cached_property
    def is_measured(self) -> Bools:
        return np.isfinite(self._found[:, GAP])

    @cached_property
    def is_agreeing(self) -> Bools:
        return np.abs(self._found[:, GAP]) < _SAME_SURFACE * self._found[:, POINT + 2]

    @cached_property
    def _is_floating(self) -> Bools:
        return self._found[:, GAP] < -_SAME_SURFACE * self._found[:, POINT + 2]

    @cached_property
    def is_misfit(self) -> Bools:
        """Which points lie where the other frame saw empty space, or a surface of another brightness."""
        contrasts, changes = self.source.contrasts, np.abs(self._found[:, GREY] - self._expected_greys)
        is_recoloured = changes > self._gain * (_MISFIT_PX * contrasts + _MISFIT_GREY)
        return self._is_floating | (is_recoloured & self.is_agreeing & (contrasts > 0))

    def misfit_patches(self, usual_share: float = 0.0) -> Bools:
        """Tell which patches do not fit, which their points show far more surely together than alone."""
        patches = self.source.patches
        misfits, telling = (np.bincount(patches, kind, PATCHES) for kind in (self.is_misfit, self._is_telling))
        return misfits > (_MISFIT_SHARE + usual_share) * telling + 2

    def moving_patches(self) -> Bools:
        """Tell which patches fit much worse than the rest. Blur and gloss make some misfits everywhere."""
        return self.misfit_patches(self.is_misfit.sum() / (self._is_telling.sum() + FEWEST_POINTS))

    @cached_property
    def _is_telling(self) -> Bools:
        return self.is_misfit | (self.is_agreeing & (self.source.contrasts > 0))

    def area_gained_over(self, other: "FrameComparison") -> float:
        """Measure the surface that fits here and not there."""
        return float(self._areas[self.is_agreeing & ~self.is_misfit & other.is_misfit].sum())

    def pixels_from(self, b_T_a: Floats) -> float:
        """Measure how far the points typically are from where another motion would put them."""
        shifts_mm = transform_points(b_T_a - self.b_T_a, self.source.points_mm[::8])
        return float(np.linalg.norm(shifts_mm, axis=1).mean()) / self._pixel_mm

    def products(self) -> Floats:
        weights = np.minimum(self._areas, 1) ** 2  # what is near is the likeliest to move, and would pull the hardest
        return kernels.normal_equations(self._found, self._current_errors, self._spreads, weights, _CUTOFF)

    def improved(self) -> Floats:
        """Return b_T_a after one Gauss-Newton step."""
        products = self.products()
        damping = np.diag(1e-6 * np.diag(products)[:6] + 1e-9)
        return _moved(self.b_T_a, np.linalg.solve(products[:6, :6] + damping, -products[:6, 6]))

    def is_convincing(self) -> bool:
        """Tell whether most points lie on the surface, and most of their edges in brightness are there too."""
        is_agreeing, contrasts = self.is_agreeing, self.source.contrasts
        needed = max(FEWEST_POINTS, _LEAST_OVERLAP * len(contrasts), _LEAST_AGREEING * self.is_measured.sum())
        is_edge = is_agreeing & (contrasts > 0)
        is_alike = self._found[is_edge, CONTRAST] > 0.25 * self._gain * contrasts[is_edge]
        # A bare table agrees with many motions, so it cannot outvote what is seen through.
        support = max(self._areas[is_edge].sum(), _MOST_FLOATING * self._areas[is_agreeing].sum())
        return bool(
            is_agreeing.sum() >= needed
            and is_alike.sum() >= _LEAST_ALIKE * len(is_alike) - FEWEST_POINTS / 10
            and self._areas[self._is_floating].sum() < support
        )

    def is_pinned(self) -> bool:
        """Tell whether the fit gets clearly worse in the directions that are least constrained.

        The normal equations alone cannot tell, since noise on a bare table looks like detail to them.
        """
        points_mm = self._found[self.is_agreeing, POINT : POINT + 3]
        if len(points_mm) < FEWEST_POINTS:
            return False
        centre_mm, radius_mm = points_mm.mean(axis=0), np.linalg.norm(points_mm.std(axis=0))
        # Motions about the points' centre, each of which moves them by about a millimetre.
        motions = np.eye(6)
        motions[:, :3] = np.vstack([np.eye(3), np.cross(np.eye(3), centre_mm)]) / radius_mm
        directions = motions @ np.linalg.eigh(motions.T @ self.products()[:6, :6] @ motions)[1]
        here = _losses(self._current_errors)
        for nudge in directions.T[:3] * _NUDGE_PX * self._pixel_mm:
            for sign in (1, -1):
                rises = _losses(self._errors(self._look_up(_moved(self.b_T_a, sign * nudge)))) - here
                if np.nansum(rises) <= _SIGNIFICANT * np.sqrt(np.nansum(rises**2)):
                    return False
        return True


def _losses(errors: Floats) -> Floats:
    return errors**2 / (errors**2 + _CUTOFF**2)
