"""How well a pose agrees with one depth image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bopkit.geometry import depth_fit
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.poses import transform_points
from bopkit.registration.model import PreparedModel
from bopkit.registration.projective.comparing import AGREES, CLOSE_BY, SEEN_THROUGH, UNMEASURED, compare
from bopkit.registration.rgbd import RgbdImage

PosedImage = tuple[RgbdImage, Floats]  # with its cam_T_world
FitVerdict = Literal["good", "doubtful", "unseen"]
_POINTS = 1000
_MOST_TOLERANCE, _RIM = 0.05, 0.08  # of the diameter
_NOISE_SIGMAS, _NOISE_STEP_PX = 3.0, 3
_LEAST_VISIBLE, _LEAST_AGREEING, _MOST_SEEN_THROUGH, _MOST_FLUSH = 0.25, 0.65, 0.1, 0.5
_SEEN_THROUGH_COST = 2.0


@dataclass(frozen=True, slots=True)
class PoseFit:
    """What one depth image says of a pose.

    Attributes:
        residual_mm: The median distance between the model and the depth where it is visible, or infinity.
        agreeing: The share of the visible part that lies within the sensor's tolerance of the depth.
        visible: The share of the model's silhouette that is in the picture, has depth, and is not hidden.
        seen_through: The share of the visible part that the sensor sees past, which no occluder explains.
        score: A number up to 1 by which poses in one image can be ranked.
        verdict: "good", "doubtful" if the depth contradicts the pose, or "unseen" if too little is visible to tell,
            or if the model does not stand out from what lies around it.
    """

    residual_mm: float
    agreeing: float
    visible: float
    seen_through: float
    score: float
    verdict: FitVerdict

    @property
    def quality(self) -> float:
        """The score that the pose would have if nothing were hidden."""
        return self.score / max(self.visible, 1e-9)


class DepthComparison(NamedTuple):
    """What the depth says of P samples at each of M poses."""

    indices: Ints  # (M, P), of the model's samples
    findings: Ints  # (M, P), from AGREES to UNMEASURED
    areas: Floats  # (M, P), in proportion to what each covers of the picture
    errors_mm: Floats  # (M, P), positive where the depth lies behind
    flush: Floats  # (M,): the share that is level with its surroundings, as a model that has sunk into the table is

    def share(self, finding: int) -> Floats:
        return self._mean(self.findings == finding)

    def scores(self, tolerance_mm: float) -> Floats:
        closeness = self._mean((self.findings == AGREES) * (1 - np.abs(self.errors_mm) / tolerance_mm))
        return closeness * (1 - self.flush) - _SEEN_THROUGH_COST * self.share(SEEN_THROUGH)

    def fit(self, tolerance_mm: float) -> PoseFit:
        """Sum up the comparison of a single pose."""
        shares = np.bincount(self.findings[0], self.areas[0], UNMEASURED) / max(self.areas.sum(), 1e-9)
        agreeing, through, close_by = shares[[AGREES, SEEN_THROUGH, CLOSE_BY]].tolist()
        if not (visible := agreeing + through + close_by):
            return PoseFit(math.inf, 0.0, 0.0, 0.0, 0.0, "unseen")
        agreeing, through = agreeing / visible, through / visible
        verdict: FitVerdict = "good"
        if visible >= _LEAST_VISIBLE and (agreeing < _LEAST_AGREEING or through > _MOST_SEEN_THROUGH):
            verdict = "doubtful"
        elif visible < _LEAST_VISIBLE or self.flush[0] > _MOST_FLUSH:
            verdict = "unseen"
        return PoseFit(
            float(np.median(np.abs(self.errors_mm[self.findings <= CLOSE_BY]))),
            agreeing,
            visible,
            through,
            float(self.scores(tolerance_mm)[0]),
            verdict,
        )

    def _mean(self, values: Array) -> Floats:
        mean: Floats = np.einsum("mp,mp->m", self.areas, values) / np.maximum(self.areas.sum(axis=1), 1e-9)
        return mean


def depth_and_lens(image: RgbdImage) -> tuple[NDArray[np.float32], Floats]:
    """Return an image as the compiled loops take it. One without depth has measured nothing."""
    depth_mm = np.zeros((1, 1)) if image.depth_mm is None else image.depth_mm
    return np.require(depth_mm, np.float32, ("C", "W")), np.array(image.camera.intrinsics)


def deviation(errors: Floats) -> float:
    """Return the standard deviation about zero, unmoved by outliers."""
    return 1.4826 * float(np.median(np.abs(errors)))


def tolerance_for(model: PreparedModel, image: RgbdImage, cam_T_model: Floats) -> float:
    """Return how far the depth may lie from a rightly placed model.

    That follows from the distance, is less for a small object, and is never less than the image's own noise there.
    """
    depth_mm, _ = depth_and_lens(image)
    usual_mm = depth_fit.tolerance_mm(max(0.0, float(model.centre_in(cam_T_model)[2]))) / 2
    points_cam = transform_points(cam_T_model, model.samples.points_mm[:200])
    pixels = image.camera.project(points_cam[points_cam[:, 2] > 1]).round().astype(int)
    lines = pixels[:, None] + _NOISE_STEP_PX * np.array([(-1, 0), (0, 0), (1, 0)])
    lines = lines[((lines >= 0) & (lines < depth_mm.shape[::-1])).all(axis=(1, 2))]
    found_mm = depth_mm[lines[..., 1], lines[..., 0]]
    bends_mm = found_mm[(found_mm > 0).all(axis=1)] @ np.array([1, -2, 1]) / 6**0.5
    noise_mm = deviation(bends_mm) if len(bends_mm) > 20 else 0.0
    return max(min(usual_mm, _MOST_TOLERANCE * model.diameter_mm), min(_NOISE_SIGMAS * noise_mm, 3 * usual_mm))


def compare_with_depth(
    model: PreparedModel, image: RgbdImage, cam_T_model: Floats, tolerance_mm: float, points: int = _POINTS
) -> DepthComparison:
    """Look up the depth at the samples that each of (..., 4, 4) poses shows."""
    poses = np.require(cam_T_model, np.float64, ("C", "W")).reshape(-1, 4, 4)
    rim_mm = _RIM * model.diameter_mm
    return DepthComparison(*compare(model.samples, poses, *depth_and_lens(image), tolerance_mm, points, rim_mm))


def scores_of(model: PreparedModel, image: RgbdImage, poses: Floats, tolerance_mm: float, points: int) -> Floats:
    """Return the `PoseFit.score` of each of (M, 4, 4) poses."""
    return compare_with_depth(model, image, poses, tolerance_mm, points).scores(tolerance_mm)


def mean_scores(model: PreparedModel, views: Sequence[PosedImage], poses: Floats, tolerance_mm: float) -> Floats:
    """Return the score of each of (M, 4, 4) world_T_model over several views."""
    mean: Floats = np.mean([scores_of(model, image, at @ poses, tolerance_mm, _POINTS) for image, at in views], axis=0)
    return mean


def fit_of(model: PreparedModel, image: RgbdImage, cam_T_model: Floats, tolerance_mm: float | None = None) -> PoseFit:
    """Judge a pose by one image's depth. Whatever lies well before the model is taken to hide it."""
    tolerance_mm = tolerance_mm or tolerance_for(model, image, cam_T_model)
    return compare_with_depth(model, image, cam_T_model, tolerance_mm).fit(tolerance_mm)
