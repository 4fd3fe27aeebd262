"""From a sample of the model to the depth at its pixel."""

import math

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.registration.model import ModelSamples

Triple = tuple[float, float, float]
LEAST_FACING = 0.1  # a cosine
COMPASS = np.array([(math.cos(step * math.pi / 4), math.sin(step * math.pi / 4)) for step in range(8)])


@njit(error_model="numpy")
def turned(pose: Floats, x: float, y: float, z: float) -> Triple:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@njit(inline="always")
def turned_row(pose: Floats, vectors: Array, row: int) -> Triple:
    return turned(pose, vectors[row, 0], vectors[row, 1], vectors[row, 2])


@njit(error_model="numpy")
def placed(pose: Floats, x: float, y: float, z: float) -> Triple:
    x, y, z = turned(pose, x, y, z)
    return x + pose[0, 3], y + pose[1, 3], z + pose[2, 3]


@njit(error_model="numpy")
def seen_samples(samples: ModelSamples, cam_T_model: Floats) -> Ints:
    """Return the indices of the points that show from the nearest of the prepared directions."""
    x, y, z = placed(cam_T_model, samples.centre_mm[0], samples.centre_mm[1], samples.centre_mm[2])
    x, y, z = turned(cam_T_model.T, -x, -y, -z)
    best, most, directions = 0, -math.inf, samples.directions
    for row in range(len(directions)):
        along = directions[row, 0] * x + directions[row, 1] * y + directions[row, 2] * z
        if along > most:
            best, most = row, along
    seen: Ints = samples.seen_from[best]
    return seen


@njit(inline="always")
def sample_in_camera(points: Floats, normals: Floats, index: int, cam_T_model: Floats) -> tuple[Triple, Triple, float]:
    """Return a sample, its normal, and the cosine at which it faces the camera."""
    x, y, z = placed(cam_T_model, points[index, 0], points[index, 1], points[index, 2])
    normal = turned_row(cam_T_model, normals, index)
    return (x, y, z), normal, -(normal[0] * x + normal[1] * y + normal[2] * z) / math.sqrt(x * x + y * y + z * z)


@njit(inline="always")
def pixel_of(point: Triple, lens: Floats) -> tuple[float, float]:
    per_mm = 1 / max(point[2], 1e-3)
    return np.rint(point[0] * per_mm * lens[0] + lens[2]), np.rint(point[1] * per_mm * lens[1] + lens[3])


@njit(inline="always")
def depth_at(depth_mm: Array, u: float, v: float) -> float:
    is_inside = (u >= 0) & (v >= 0) & (u < depth_mm.shape[1] - 0.5) & (v < depth_mm.shape[0] - 0.5)
    return float(depth_mm[np.uint32(v + 0.5), np.uint32(u + 0.5)]) if is_inside else 0.0
