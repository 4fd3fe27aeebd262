"""Finishing a pose in one frame, and finding out how far it can be trusted."""

import itertools
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats, Ints
from bopkit.registration.anchors import outline_anchors
from bopkit.registration.fit import PoseFit, compare_with_depth
from bopkit.registration.freedom import unseen_motions
from bopkit.registration.icp import DepthViews, align
from bopkit.registration.model import PreparedModel
from bopkit.registration.motions import is_own_motion
from bopkit.registration.projective.comparing import AGREES, HIDDEN
from bopkit.registration.projective.solving import moved
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.tracking.memory import ColourMemory

_POINTS = 800
_SLIDE_STEP, _SLIDE_STEPS = 0.006, 32  # a share of the diameter, and how many of them are tried to either side


class JudgedPose(NamedTuple):
    """A pose in an image, with all that is known of it."""

    image: RgbdImage
    pose: Floats
    tolerance_mm: float
    fit: PoseFit
    shown: Ints  # the samples that face the camera and agree with the depth
    hidden: float  # the share of the model that something else lies before
    is_held: bool = True  # in that depth or colour shows every motion that any view of the object could show

    @classmethod
    def of(cls, model: PreparedModel, image: RgbdImage, pose: Floats, tolerance_mm: float) -> "JudgedPose":
        compared = compare_with_depth(model, image, pose, tolerance_mm)
        shown = compared.indices[(compared.findings == AGREES) & (compared.areas > 0.5)]
        return cls(image, pose, tolerance_mm, compared.fit(tolerance_mm), shown, float(compared.share(HIDDEN)[0]))


def finished(
    model: PreparedModel, memory: ColourMemory, image: RgbdImage, pose: Floats, tolerance_mm: float
) -> JudgedPose:
    """Fit a pose closely to depth and outline, and let remembered colours settle the motions that those leave free."""
    anchors = outline_anchors(model, image, pose, tolerance_mm)
    pose = align(model, DepthViews.single(image), pose, tolerance_mm, points=_POINTS, anchors=anchors)
    found = JudgedPose.of(model, image, pose, tolerance_mm)
    if found.fit.verdict != "good":
        return found
    for _, motion in unseen_motions(model, [(image, np.eye(4))], pose, tolerance_mm, anchors):
        row = found.pose @ _steps_along(model, motion)
        if (best := memory.best_of(image, row, found.shown)) is not None:
            found = JudgedPose.of(model, image, row[best], tolerance_mm)
        elif not is_own_motion(model, motion) or memory.recognises(image, found.pose, found.shown) is False:
            return found._replace(is_held=False)
    return found


def _steps_along(model: PreparedModel, motion: Floats) -> Floats:
    step = moved(np.eye(4), _SLIDE_STEP * model.diameter_mm * motion, model.samples.centre_mm)
    first = np.linalg.matrix_power(step, -_SLIDE_STEPS)
    return np.array(list(itertools.accumulate([step] * 2 * _SLIDE_STEPS, np.matmul, initial=first)))
