"""The motions of a fitted model that the images do not show, such as the spin of a can."""

from collections.abc import Sequence

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, transform_points
from bopkit.registration.anchors import NO_ANCHORS
from bopkit.registration.fit import PosedImage, mean_scores
from bopkit.registration.icp import DepthViews, weakest_motions
from bopkit.registration.model import PreparedModel
from bopkit.registration.projective import LEAST_SENSITIVITY, moved

WEAK_SENSITIVITY = 1.5 * LEAST_SENSITIVITY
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
    motions = motions[sensitivities < LEAST_SENSITIVITY]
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


def is_own_motion(model: PreparedModel, motion: Floats) -> bool:
    """Tell whether a motion moves the model's whole surface along itself, so that no view at all would show it."""
    across = (_flow(model, motion) * model.samples.normals).sum(axis=1)
    return bool(np.sqrt(np.mean(across**2)) < WEAK_SENSITIVITY)


def back_along(model: PreparedModel, pose: Floats, motion: Floats, start: Floats) -> Floats:
    """Undo as much of one motion as has crept into a pose since the start."""
    points_mm, flow = model.samples.points_mm, _flow(model, motion)
    for _ in range(3):
        offsets_mm = transform_points(invert(pose) @ start, points_mm) - points_mm
        pose = moved(pose, np.vdot(flow, offsets_mm) / np.vdot(flow, flow) * motion, model.samples.centre_mm)
    return pose


def _flow(model: PreparedModel, motion: Floats) -> Floats:
    """Return how a small motion moves each sample."""
    flow: Floats = (model.samples.points_mm - model.samples.centre_mm) @ np.cross(motion[:3], np.eye(3)) + motion[3:]
    return flow
