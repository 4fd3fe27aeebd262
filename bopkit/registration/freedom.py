"""The motions of a fitted model that the images do not show, such as the spin of a can."""

from collections.abc import Sequence

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.registration.anchors import NO_ANCHORS
from bopkit.registration.fit import PosedImage, mean_scores
from bopkit.registration.icp import DepthViews, weakest_motions
from bopkit.registration.model import PreparedModel
from bopkit.registration.motions import is_own_motion
from bopkit.registration.projective.solving import LEAST_SENSITIVITY, moved

_PROBE, _LEAST_LOSS = 0.05, 0.02  # a share of the diameter, and what a move by as much has to cost of the score


def unseen_motions(
    model: PreparedModel,
    views: Sequence[PosedImage],
    world_T_model: Floats,
    tolerance_mm: float,
    anchors: Floats = NO_ANCHORS,
) -> list[tuple[bool, Floats]]:
    """List the motions of 1 mm that neither the surface nor its outline shows, each with whether it is a turn."""
    motions, sensitivities = weakest_motions(model, DepthViews.of(views), world_T_model, tolerance_mm, anchors)
    motions = motions[sensitivities < LEAST_SENSITIVITY * (2 if len(anchors) else 1)]  # a drawn outline is jagged
    # They come mixed, and are sorted into turns and slides.
    turning = np.linalg.solve(model.samples.unit_motions, motions.T)[:3]
    turn_shares, mixes = np.linalg.eigh(turning.T @ turning)
    unseen = []
    for share, motion in zip(turn_shares, mixes.T @ motions, strict=True):
        steps = np.outer((0, 1, -1), _PROBE * model.diameter_mm * motion)
        probes = np.array([moved(world_T_model, step, model.samples.centre_mm) for step in steps])
        here, *beside = mean_scores(model, views, probes, tolerance_mm)
        if is_own_motion(model, motion) or max(beside) > here - _LEAST_LOSS:
            unseen.append((bool(share > 0.1), motion))
    return unseen
