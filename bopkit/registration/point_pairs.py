"""A pose from points that were picked on the mesh and in the image. It needs no depth."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import rigid, transform_points

_LEAST_PAIRS = 4
_SPREAD_PAIRS = 8  # every three of which give starting poses
_SLIP_PX, _SLIP_SHARE = 4.0, 0.05  # by how much a hand may miss: in pixels, or of the picked pixels' extent if more
_THINNEST = 0.02  # the width of a set of points over its length, under which it is a line


@dataclass(frozen=True, slots=True)
class PairedPose:
    """A pose, and how far from its pixel it puts each point."""

    cam_T_model: Floats
    errors_px: Floats  # (N,)
    outliers: tuple[int, ...]  # the indices of the pairs that were left out, because they contradict the rest

    @property
    def error_px(self) -> float:
        """The root mean square reprojection error of the pairs that were used."""
        return float(np.sqrt(np.square(np.delete(self.errors_px, self.outliers)).mean()))


def pose_from_pairs(points_mm: ArrayLike, pixels: ArrayLike, camera: Pinhole) -> PairedPose:
    """Find the pose that projects (N, 3) points of a model onto (N, 2) pixels, for N of four or more.

    The points may lie in one plane. Wrong pairs are left out, as long as four and most of all agree.
    """
    points, seen_px = _checked(points_mm, pixels)
    extent_px = 2 * float(np.median(np.linalg.norm(seen_px - np.median(seen_px, axis=0), axis=1)))
    slip_px = max(_SLIP_PX, _SLIP_SHARE * extent_px)

    def errors_px(cam_T_model: Floats) -> Floats:
        points_cam = transform_points(cam_T_model, points)
        in_front, errors = points_cam[:, 2] > 0, np.full(len(points), np.inf)
        errors[in_front] = np.linalg.norm(camera.project(points_cam[in_front]) - seen_px[in_front], axis=1)
        return errors

    fits = []
    for start in _starts(points, seen_px, camera):
        used = errors_px(start) < 3 * slip_px  # three pairs place the others only roughly
        if _are_enough(points, used):
            pose = _refined(start, points[used], seen_px[used], camera)
            errors = errors_px(pose)
            if (errors[used] < slip_px).all():
                fits.append(PairedPose(pose, errors, tuple(np.flatnonzero(~used).tolist())))
    if not fits:
        hint = "Pick each point again at the same spot on the mesh and in the image, or add more pairs."
        raise BopkitError("no pose fits these point pairs", hint)
    return min(fits, key=lambda fit: float(np.square(np.minimum(fit.errors_px, slip_px)).sum()))


def _checked(points_mm: ArrayLike, pixels: ArrayLike) -> tuple[Floats, Floats]:
    points, seen_px = np.array(points_mm, float, ndmin=2), np.array(pixels, float, ndmin=2)
    if min(points.size // 3, seen_px.size // 2) < _LEAST_PAIRS:
        raise BopkitError(f"a pose needs at least {_LEAST_PAIRS} point pairs", "Add more.")
    if (points.shape, seen_px.shape) != ((len(points), 3), (len(points), 2)):
        cause = f"the points have the shape {points.shape} and the pixels {seen_px.shape}"
        raise BopkitError(cause, "Give an (x, y, z) and an (x, y) for each pair.")
    if not (np.isfinite(points).all() and np.isfinite(seen_px).all()):
        raise BopkitError("a point pair has a value that is not a finite number", "Correct it.")
    for picked, place in ((points, "on the mesh"), (seen_px, "in the image")):
        if len(np.unique(picked, axis=0)) < _LEAST_PAIRS:
            raise BopkitError(f"fewer than {_LEAST_PAIRS} of the points {place} differ", "Pick points far apart.")
        if _is_line(picked):
            raise BopkitError(f"the points {place} lie on one line", "Add a pair well away from that line.")
    return points, seen_px


def _is_line(points: Floats) -> bool:
    length, width = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)[:2]
    return bool(width <= _THINNEST * length)


def _are_enough(points_mm: Floats, used: Bools) -> bool:
    distinct = len(np.unique(points_mm[used], axis=0))
    return distinct >= _LEAST_PAIRS and bool(used.mean() > 0.5) and not _is_line(points_mm[used])


def _starts(points_mm: Floats, pixels: Floats, camera: Pinhole) -> list[Floats]:
    """List the poses that three pairs allow, which include both tilts of a flat set."""
    import cv2

    starts = []
    for three in map(list, combinations(np.random.default_rng(0).permutation(len(pixels))[:_SPREAD_PAIRS], 3)):
        _, rvecs, tvecs = cv2.solveP3P(points_mm[three], pixels[three], camera.matrix, np.zeros(4), cv2.SOLVEPNP_AP3P)
        starts += [rigid(cv2.Rodrigues(rvec)[0], tvec.ravel()) for rvec, tvec in zip(rvecs, tvecs, strict=True)]
    return [start for start in starts if np.isfinite(start).all()]


def _refined(cam_T_model: Floats, points_mm: Floats, pixels: Floats, camera: Pinhole) -> Floats:
    import cv2

    # Solving for a correction about the points' centre is well conditioned wherever the mesh's origin lies.
    points_cam = transform_points(cam_T_model, points_mm)
    centre = points_cam.mean(axis=0)
    start = np.zeros((3, 1)), centre.reshape(3, 1).copy()
    _, rvec, tvec = cv2.solvePnP(points_cam - centre, pixels, camera.matrix, np.zeros(4), *start, True)
    return rigid(cv2.Rodrigues(rvec)[0], tvec.ravel()) @ rigid(None, -centre) @ cam_T_model
