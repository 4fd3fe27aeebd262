"""Turns that leave an object's shape much as it was, and so are the mistakes that depth lets pass."""

from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import rigid
from bopkit.registration.model import PreparedModel

_SAME_SHAPE = 0.022  # the mean distance, in diameters, of a turned surface from itself
_STEPS = 60  # of a whole turn; halves to sixths are among them
_CACHED_MODELS = 64


def flips(model: PreparedModel, cam_T_model: Floats) -> list[Floats]:
    """List a 4x4 pose's half turns about the object's three axes, starting with the one that looks most like it.

    Those that a declared symmetry makes equal to the pose or to each other are left out.
    """
    poses = [cam_T_model]
    for turn in shape_turns(model)[:3]:
        if not any(model.is_same_pose(cam_T_model @ turn, pose) for pose in poses):
            poses.append(cam_T_model @ turn)
    return poses[1:]


@lru_cache(_CACHED_MODELS)
def shape_turns(model: PreparedModel) -> Floats:
    """Return (T, 4, 4) turns in the model's frame: three half turns, and then any others that keep its shape."""
    points_mm = model.samples.points_mm
    tree, some_mm = KDTree(points_mm / model.diameter_mm), points_mm[:100]

    def gaps(turns: Floats) -> Floats:
        moved_mm = some_mm @ turns[:, :3, :3].transpose(0, 2, 1) + turns[:, None, :3, 3]
        distances = np.minimum(tree.query(moved_mm / model.diameter_mm, distance_upper_bound=0.1)[0], 0.1)
        means: Floats = distances.mean(axis=1)
        return means

    def turns_about(axes: Floats, angles: Floats) -> Floats:
        along_mm = points_mm @ axes.T
        centre_mm = (along_mm.min(axis=0) + along_mm.max(axis=0)) / 2 @ axes
        rotations = Rotation.from_rotvec((axes[:, None] * angles[:, None]).reshape(-1, 3)).as_matrix()
        turns: Floats = rigid(rotations, centre_mm - rotations @ centre_mm).reshape(3, -1, 4, 4)
        return turns

    # A cube has no principal axes, and a scan may lie askew in its file. The frame that suits the shape best counts.
    frames = np.eye(3), _face_axes(model.samples.normals), np.linalg.eigh(np.cov(points_mm.T))[1].T
    axes = min(frames, key=lambda frame: gaps(turns_about(frame, np.array([np.pi]))[:, 0]).sum())
    turns = turns_about(axes, np.arange(1, _STEPS) * 2 * np.pi / _STEPS)
    halves = turns[:, _STEPS // 2 - 1]
    alike = [ring[gaps(ring) < _SAME_SHAPE] for ring in turns]
    upended = [ring @ halves[axis - 1] for axis, ring in enumerate(alike) if len(ring) > 1]
    return np.concatenate([halves[gaps(halves).argsort()], *alike, *upended])


def _face_axes(normals: Floats) -> Floats:
    """Take the commonest direction of the surface, and the commonest at right angles to it, as rows."""
    some = normals[:500]
    counts = (np.abs(some @ some.T) > 0.995).sum(axis=1)
    first = some[counts.argmax()]
    second = some[(counts * (np.abs(some @ first) < 0.1)).argmax()]
    axes: Floats = np.linalg.qr(np.column_stack([first, second, np.cross(first, second)]))[0].T
    return axes
