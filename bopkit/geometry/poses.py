"""Rigid transforms as 4x4 matrices. `dst_T_src` takes points from `src` to `dst`."""

import numpy as np
from numpy.typing import ArrayLike

from bopkit.geometry.arrays import Bools, Floats

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
OPENCV_T_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
# Official LM-O rotations are up to 9.6e-3 off orthonormal.
ROTATION_TOLERANCE = 0.02


def rigid(rotation: ArrayLike | None = None, translation: ArrayLike = (0.0, 0.0, 0.0)) -> Floats:
    """Join rotations (..., 3, 3) and translations (..., 3) into transforms (..., 4, 4)."""
    rotation = np.eye(3) if rotation is None else np.asarray(rotation)
    turns, shifts = rotation.shape[:-2], np.shape(translation)[:-1]
    transform = np.zeros((*(turns if turns == shifts else np.broadcast_shapes(turns, shifts)), 4, 4))
    transform[..., :3, :3] = rotation
    transform[..., :3, 3] = translation
    transform[..., 3, 3] = 1.0
    return transform


def scaled(dst_T_src: Floats, factor: float) -> Floats:
    """Return transforms (..., 4, 4) in a unit that makes every length `factor` times as large."""
    return rigid(dst_T_src[..., :3, :3], dst_T_src[..., :3, 3] * factor)


def turn_about(axis: Floats, offset_mm: Floats, angle: float) -> Floats:
    """Return the transform that turns by `angle` radians about the line through `offset_mm` along the unit `axis`."""
    cross = np.cross(np.eye(3), axis)
    rotation = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    return rigid(rotation, offset_mm - rotation @ offset_mm)


def rotation_from_rotvec_deg(rotvec_deg: Floats) -> Floats:
    angle_deg = float(np.linalg.norm(rotvec_deg))
    return turn_about(rotvec_deg / (angle_deg or 1), np.zeros(3), np.radians(angle_deg))[:3, :3]


def invert(dst_T_src: Floats) -> Floats:
    # Not by transposing: real rotations are rounded, and the error would grow with the translation.
    return np.linalg.inv(dst_T_src)


def is_out_of_view(cam_T_model: Floats) -> bool:
    """Tell whether a pose is HOT3D's mark for an object that the camera does not see."""
    return bool((cam_T_model[:3] == -1).all())


def transform_points(dst_T_src: Floats, points_src: Floats) -> Floats:
    return points_src @ dst_T_src[:3, :3].T + dst_T_src[:3, 3]


def rotation_from_quat_xyzw(quat_xyzw: Floats) -> Floats:
    """Turn quaternions (..., 4) of any length into rotations (..., 3, 3). SciPy's takes a quarter second to import."""
    lengths = np.linalg.norm(quat_xyzw, axis=-1, keepdims=True)
    if not (lengths > 0).all():
        raise ValueError("a quaternion has no length")
    x, y, z, w = np.moveaxis(quat_xyzw / lengths, -1, 0)
    rows = (
        (x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), -x * x + y * y - z * z + w * w, 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), -x * x - y * y + z * z + w * w),
    )
    return np.stack([np.stack(row, axis=-1) for row in rows], axis=-2)


def orthonormality_error(rotations: Floats) -> Floats:
    """Return the largest entry of |R Rt - I| for each of (..., 3, 3)."""
    error: Floats = np.abs(rotations @ np.swapaxes(rotations, -1, -2) - np.eye(3)).max(axis=(-2, -1))
    return error


def is_rotation(rotations: Floats) -> Bools:
    proper: Bools = (orthonormality_error(rotations) <= ROTATION_TOLERANCE) & (np.linalg.det(rotations) > 0)
    return proper


def angle_between_deg(first: Floats, second: Floats) -> float:
    """Measure the turn from one rotation, or the rotation of one transform, to another."""
    chord = np.linalg.norm(first[:3, :3] - second[:3, :3]) / 8**0.5
    return float(np.degrees(2 * np.arcsin(min(chord, 1.0))))


def nearest_rotation(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    rotation: Floats = left * (1, 1, np.linalg.det(left @ right)) @ right
    return rotation


def umeyama(points_src: Floats, points_dst: Floats) -> Floats:
    """Fit the rigid dst_T_src with the least squared distance between the pairs."""
    centre_src, centre_dst = points_src.mean(axis=0), points_dst.mean(axis=0)
    rotation = nearest_rotation((points_dst - centre_dst).T @ (points_src - centre_src))
    return rigid(rotation, centre_dst - rotation @ centre_src)
