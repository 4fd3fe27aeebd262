"""Moving a depth image into another camera. Pixel centres are at whole numbers, as in OpenCV."""

import math
from functools import lru_cache

import numpy as np
from numba import njit

from bopkit.converters.capture.footage import Lens
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole

Distortion = tuple[float, ...]  # OpenCV's, up to 12 of them
_MOST_ROLL = 0.03  # in radians, between cameras that count as upright


def align_depth(
    depth: Array,
    source: Pinhole,
    source_distortion: Distortion,
    target: Pinhole,
    target_distortion: Distortion,
    target_T_source: Floats,
    steps_per_unit: float = 1.0,
) -> Array:
    """Return the target camera's z at each of its distorted pixels, as uint16; 0 where nothing is known.

    As in the RealSense SDK, each depth pixel fills the rectangle between two of its opposite corners, and the
    nearest wins. The translation and the result are in steps, of which a unit of `depth` has `steps_per_unit`.
    """
    aligned = np.zeros(target.shape, np.uint16)
    rays = _corner_rays(source, source_distortion)
    _splat(depth, steps_per_unit, rays, target_T_source, *_projection(target, target_distortion), aligned)
    return aligned


@lru_cache(maxsize=2)
def _corner_rays(camera: Pinhole, distortion: Distortion) -> Floats:
    return Lens(camera, distortion).rays(np.arange(camera.width + 1) - 0.5, np.arange(camera.height + 1) - 0.5)


@lru_cache(maxsize=2)
def _projection(camera: Pinhole, distortion: Distortion) -> tuple[Floats, Floats, float]:
    """Return all 12 coefficients, the camera matrix, and the squared radius up to which they hold."""
    k = np.pad(np.array(distortion, np.float64), (0, 12 - len(distortion)))
    # Past its turning point the polynomial folds what lies outside the view back into the image.
    r2 = np.linspace(0, 10, 4000) ** 2
    distorted = np.sqrt(r2) * np.polyval([k[4], k[1], k[0], 1], r2) / np.polyval([k[7], k[6], k[5], 1], r2)
    return k, camera.matrix, float(r2[np.argmax(np.append(np.diff(distorted) <= 0, True))])


@njit(inline="always")
def _project(
    ray_x: float, ray_y: float, depth: float, pose: Floats, k: Floats, matrix: Floats, max_r2: float
) -> tuple[int, int, float]:
    """Return the nearest pixel and the point's z. z is 0 if the camera cannot see the point."""
    z = (pose[2, 0] * ray_x + pose[2, 1] * ray_y + pose[2, 2]) * depth + pose[2, 3]
    if z <= 0:
        return 0, 0, 0.0
    x = ((pose[0, 0] * ray_x + pose[0, 1] * ray_y + pose[0, 2]) * depth + pose[0, 3]) / z
    y = ((pose[1, 0] * ray_x + pose[1, 1] * ray_y + pose[1, 2]) * depth + pose[1, 3]) / z
    r2 = x * x + y * y
    if not r2 <= max_r2:
        return 0, 0, 0.0
    radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])))
    bent_x = x * radial + 2 * k[2] * x * y + k[3] * (r2 + 2 * x * x) + r2 * (k[8] + r2 * k[9])
    bent_y = y * radial + 2 * k[3] * x * y + k[2] * (r2 + 2 * y * y) + r2 * (k[10] + r2 * k[11])
    column, row = matrix[0, 0] * bent_x + matrix[0, 2], matrix[1, 1] * bent_y + matrix[1, 2]
    return math.floor(column + 0.5), math.floor(row + 0.5), z


@njit(cache=True, error_model="numpy")
def _splat(
    depth: Array, steps: float, rays: Floats, pose: Floats, k: Floats, matrix: Floats, max_r2: float, aligned: Array
) -> None:
    height, width = aligned.shape
    is_rolled = abs(pose[0, 1]) > _MOST_ROLL or pose[0, 0] < 0
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            if depth[v, u] == 0:
                continue
            d = depth[v, u] * steps
            left, top, z0 = _project(rays[v, u, 0], rays[v, u, 1], d, pose, k, matrix, max_r2)
            right, bottom, z1 = _project(rays[v + 1, u + 1, 0], rays[v + 1, u + 1, 1], d, pose, k, matrix, max_r2)
            z = int((z0 + z1) / 2 + 0.5)
            if z0 == 0 or z1 == 0 or not 0 < z <= 0xFFFF:
                continue
            if is_rolled:  # so that any corner may be the outermost
                x2, y2, z2 = _project(rays[v, u + 1, 0], rays[v, u + 1, 1], d, pose, k, matrix, max_r2)
                x3, y3, z3 = _project(rays[v + 1, u, 0], rays[v + 1, u, 1], d, pose, k, matrix, max_r2)
                if z2 == 0 or z3 == 0:
                    continue
                left, right = min(left, right, x2, x3), max(left, right, x2, x3)
                top, bottom = min(top, bottom, y2, y3), max(top, bottom, y2, y3)
            for row in range(max(top, 0), min(bottom + 1, height)):
                for column in range(max(left, 0), min(right + 1, width)):
                    if aligned[row, column] == 0 or z < aligned[row, column]:
                        aligned[row, column] = z
