"""A first guess at the motion between two frames that may be far apart."""

from dataclasses import dataclass

import cv2
import numpy as np

from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.poses import rigid
from bopkit.registration.odometry.pyramids import PyramidLevel

FEWEST_MATCHES = 8
_MOST_FEATURES = 500
_DISTINCT = 0.85  # the best match is at most this far, as a share of the second best's distance
_INLIER_PX = 2.5


@dataclass(frozen=True, slots=True)
class ImageFeatures:
    matrix: Floats
    pixels: Floats
    points_mm: Floats
    descriptors: Array

    @classmethod
    def of(cls, level: PyramidLevel) -> "ImageFeatures":
        sift = cv2.SIFT.create(_MOST_FEATURES, contrastThreshold=0.01)
        found, descriptors = sift.detectAndCompute(
            level.grey.astype(np.uint8), np.isfinite(level.per_mm).view(np.uint8)
        )
        pixels = np.reshape([feature.pt for feature in found], (-1, 2))
        descriptors = np.reshape(descriptors if found else [], (-1, 128))
        return cls(level.camera.matrix, pixels, level.points_mm(pixels), descriptors)

    def matches(self, other: "ImageFeatures") -> Ints:
        """Return (N, 2) indices of features here and there that look alike."""
        if min(len(self.pixels), len(other.pixels)) < FEWEST_MATCHES:
            return np.empty((0, 2), int)
        nearest = cv2.BFMatcher().knnMatch(self.descriptors, other.descriptors, k=2)
        pairs = [
            (best.queryIdx, best.trainIdx) for best, rival in nearest if best.distance < _DISTINCT * rival.distance
        ]
        return np.array(pairs, int).reshape(-1, 2)


def guess_motion(a: ImageFeatures, b: ImageFeatures, matches: Ints) -> Floats | None:
    """Return the b_T_a that most of the matches agree on, if enough do."""
    if len(matches) < FEWEST_MATCHES:
        return None
    points_mm, pixels = a.points_mm[matches[:, 0]], b.pixels[matches[:, 1]]
    is_found, turn, move_mm, inliers = cv2.solvePnPRansac(
        points_mm, pixels, b.matrix, None, iterationsCount=500, reprojectionError=_INLIER_PX, flags=cv2.SOLVEPNP_AP3P
    )
    if not is_found or len(inliers) < FEWEST_MATCHES:
        return None
    # RANSAC's own last fit, by EPnP, is unsteady when the points lie on one table.
    kept = inliers.ravel().astype(int)
    turn, move_mm = cv2.solvePnPRefineLM(points_mm[kept], pixels[kept], b.matrix, None, turn, move_mm)
    return rigid(cv2.Rodrigues(turn)[0], move_mm.ravel())
