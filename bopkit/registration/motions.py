"""Small motions of a model: a turn about its samples' centre and a shift, as six numbers in its own frame."""

from functools import lru_cache

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, transform_points
from bopkit.registration.model import PreparedModel
from bopkit.registration.projective.solving import LEAST_SENSITIVITY, moved

_CACHED_MODELS = 64


@lru_cache(_CACHED_MODELS)
def own_motions(model: PreparedModel) -> Floats:
    """Return as rows the motions of 1 mm that move the whole surface along itself, so that no view would show them."""
    across = _across_surface(model) @ model.samples.unit_motions
    squares, mixes = np.linalg.eigh(across.T @ across / len(across))
    motions: Floats = (model.samples.unit_motions @ mixes).T[squares < LEAST_SENSITIVITY**2].copy()
    return motions


def is_own_motion(model: PreparedModel, motion: Floats) -> bool:
    """Tell whether a motion of 1 mm is, within noise, made up of `own_motions`."""
    own, given = (np.linalg.solve(model.samples.unit_motions, rows.T) for rows in (own_motions(model), motion))
    return bool(np.linalg.norm(given @ own) > 0.95)


def back_along(model: PreparedModel, pose: Floats, motions: Floats, start: Floats) -> Floats:
    """Undo as much of (K, 6) motions as has crept into a pose since the start."""
    points_mm, centre_mm = model.samples.points_mm, model.samples.centre_mm
    for motion in [*motions] * 3:
        flow = (points_mm - centre_mm) @ np.cross(motion[:3], np.eye(3)) + motion[3:]
        offsets_mm = transform_points(invert(pose) @ start, points_mm) - points_mm
        pose = moved(pose, np.vdot(flow, offsets_mm) / np.vdot(flow, flow) * motion, centre_mm)
    return pose


def _across_surface(model: PreparedModel) -> Floats:
    samples = model.samples
    return np.hstack([np.cross(samples.points_mm - samples.centre_mm, samples.normals), samples.normals])
