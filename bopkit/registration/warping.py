"""Judging a camera's motion by how well one frame's depth lands on another's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.poses import scaled, transform_points
from bopkit.registration.rgbd import RgbdImage

_SAMPLES = 3000
_LEAST_OVERLAP = 0.15
_FAR_OFF_DEPTH, _FAR_OFF_GREY = 0.03, 40.0  # as a share of the distance, and in levels; more counts no worse
_BASELINES = np.geomspace(0.003, 3, 140)  # that are tried, as shares of the scene's distance
_CLEARLY_WORSE = 0.02  # of a misfit between 0 and 1
_TELLING_STEP = 1.2
_STILL_DEPTH, _STILL_DETAIL = 0.005, 0.4  # a share of the distance, and a correlation
_DETAIL_SIZE, _BOLD = (160, 120), 30  # in pixels, and the levels from which a stronger edge counts no more


class FramePair(NamedTuple):
    image_a: RgbdImage
    image_b: RgbdImage
    b_T_a: Floats


@dataclass(frozen=True, slots=True)
class ScaleFit:
    mm_per_unit: float
    residual_mm: float  # the median of `warp_residual_mm` at that scale
    is_determined: bool  # every scale that is a fifth larger or smaller, or further off, fits clearly worse


def warp_residual_mm(image_a: RgbdImage, image_b: RgbdImage, b_T_a: Floats) -> float:
    """Return the median difference between a's depth, moved into b, and b's own. It is infinite with little overlap."""
    differences_mm = _Warp(image_a, image_b).differences(b_T_a)[0]
    return float(np.median(differences_mm)) if len(differences_mm) else np.inf


def is_same_view(image_a: RgbdImage, image_b: RgbdImage) -> bool:
    """Tell whether the camera stood still, in that most of the depth and of the colour image's detail has stayed.

    Depth alone would not tell, since a table has the same depth from all round.
    """
    import cv2  # which `convert` otherwise does without

    assert image_a.rgb is not None and image_b.rgb is not None
    warp = _Warp(image_a, image_b)
    differences_mm = warp.differences(np.eye(4))[0]
    if not len(differences_mm) or np.median(differences_mm) > _STILL_DEPTH * warp.distance_mm:
        return False
    before, after = (
        cv2.Laplacian(cv2.resize(rgb, _DETAIL_SIZE, interpolation=cv2.INTER_AREA), cv2.CV_32F).clip(-_BOLD, _BOLD)
        for rgb in (image_a.rgb, image_b.rgb)
    )
    return bool(np.vdot(before, after) > _STILL_DETAIL * np.linalg.norm(before) * np.linalg.norm(after))


def warp_misfit(pair: FramePair) -> float:
    """Return 0 for a perfect fit in depth and brightness, and 1 if all is far off or the frames hardly overlap."""
    return _Warp(pair.image_a, pair.image_b).misfit(pair.b_T_a)


def fit_scale(pairs: Sequence[FramePair]) -> ScaleFit:
    """Find the length of the unit in which the pairs' translations are given.

    Colour counts too, where there is any, since depth alone cannot tell how far a camera slid along a table.
    """
    from scipy.optimize import minimize_scalar

    warps = [(_Warp(image_a, image_b), b_T_a) for image_a, image_b, b_T_a in pairs]
    reaches = [np.linalg.norm(b_T_a[:3, 3]) / warp.distance_mm for warp, b_T_a in warps if len(warp.points_mm)]
    if not any(reaches):
        return ScaleFit(1.0, np.inf, is_determined=False)

    def misfit(scale: float) -> float:
        return float(np.mean([warp.misfit(scaled(b_T_a, scale)) for warp, b_T_a in warps]))

    scales = _BASELINES / max(reaches)
    misfits = np.array([misfit(scale) for scale in scales])
    near = scales[misfits.argmin()]
    best = minimize_scalar(misfit, bounds=(near / 1.06, near * 1.06), options={"xatol": near * 1e-4})
    sides = misfits[scales < best.x / _TELLING_STEP], misfits[scales > best.x * _TELLING_STEP]
    is_determined = all(len(side) and side.min() > best.fun + _CLEARLY_WORSE for side in sides)
    residuals_mm = [warp_residual_mm(image_a, image_b, scaled(b_T_a, best.x)) for image_a, image_b, b_T_a in pairs]
    return ScaleFit(float(best.x), float(np.median(residuals_mm)), is_determined)


class _Warp:
    """An even sample of one frame's points, and the frame that they are moved into."""

    def __init__(self, image_a: RgbdImage, image_b: RgbdImage) -> None:
        assert image_a.depth_mm is not None and image_b.depth_mm is not None
        self._camera, self._depth_mm, self._rgb = image_b.camera, image_b.depth_mm, image_b.rgb
        step = max(1, int(np.sqrt(image_a.depth_mm.size / _SAMPLES)))
        rows, columns = step * np.argwhere(image_a.depth_mm[::step, ::step] > 0).T
        self.points_mm = image_a.camera.back_project(columns, rows, image_a.depth_mm[rows, columns])
        self._greys = None if image_a.rgb is None else image_a.rgb[rows, columns].mean(axis=1)

    @property
    def distance_mm(self) -> float:
        return float(np.median(self.points_mm[:, 2]))

    def differences(self, b_T_a: Floats) -> tuple[Floats, Floats, Array | None]:
        """Return the points' differences in depth, their depths, and their differences in brightness."""
        moved_mm = transform_points(b_T_a, self.points_mm)
        kept = np.flatnonzero(moved_mm[:, 2] > 1)
        pixels = np.rint(self._camera.project(moved_mm[kept]))
        is_inside = ((pixels >= 0) & (pixels < self._camera.shape[::-1])).all(axis=1)
        kept, (columns, rows) = kept[is_inside], pixels[is_inside].astype(int).T
        is_measured = self._depth_mm[rows, columns] > 0
        kept, columns, rows = kept[is_measured], columns[is_measured], rows[is_measured]
        if len(kept) <= _LEAST_OVERLAP * len(self.points_mm):
            return np.empty(0), np.empty(0), None
        depths_mm, greys = self._depth_mm[rows, columns], None
        if self._greys is not None and self._rgb is not None:
            greys = self._rgb[rows, columns].mean(axis=1) - self._greys[kept]
            greys = np.abs(greys - np.median(greys))  # the exposure may have changed
        return np.abs(moved_mm[kept, 2] - depths_mm), depths_mm, greys

    def misfit(self, b_T_a: Floats) -> float:
        differences_mm, depths_mm, greys = self.differences(b_T_a)
        if not len(depths_mm):
            return 1.0
        shares = differences_mm / depths_mm / _FAR_OFF_DEPTH
        if greys is not None:
            shares = np.hypot(shares, greys / _FAR_OFF_GREY)
        return float(np.minimum(shares, 1).mean())
