"""Moving a depth image into another camera. Pixel centres are at whole numbers, as in OpenCV."""

from functools import lru_cache

import numpy as np
from numba import njit

from bopkit.converters.capture.footage import Lens
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.compiled import kernel

Distortion = tuple[float, ...]  # OpenCV's, up to 12 of them
_CORNERS = ((0, 0), (1, 1), (0, 1), (1, 0))  # of a pixel, as rows and columns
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
    rays = Lens(camera, distortion).rays(np.arange(camera.width + 1) - 0.5, np.arange(camera.height + 1) - 0.5)
    return np.ascontiguousarray(np.moveaxis(rays, 2, 0))


@lru_cache(maxsize=2)
def _projection(camera: Pinhole, distortion: Distortion) -> tuple[Floats, Floats, float]:
    """Return all 12 coefficients, the camera matrix, and the squared radius up to which they hold."""
    k = np.pad(np.array(distortion, np.float64), (0, 12 - len(distortion)))
    # Past its turning point the polynomial folds what lies outside the view back into the image.
    r2 = np.linspace(0, 10, 4000) ** 2
    distorted = np.sqrt(r2) * np.polyval([k[4], k[1], k[0], 1], r2) / np.polyval([k[7], k[6], k[5], 1], r2)
    return k, camera.matrix, float(r2[np.argmax(np.append(np.diff(distorted) <= 0, True))])


@njit(error_model="numpy")
def _project(
    ray_x: Floats, ray_y: Floats, depth: Floats, pose: Floats, k: Floats, matrix: Floats, max_r2: float, out: Floats
) -> None:
    """Fill `out` with the nearest column and row, and the z, of a row of points. z is 0 for those out of view.

    The loops have no branches that depend on a point, so that they compile to vector instructions.
    """
    xs, ys, zs = out[0], out[1], out[2]
    (xx, xy, xz, xt), (yx, yy, yz, yt), (zx, zy, zz, zt) = pose[0], pose[1], pose[2]
    for u in range(len(depth)):
        z = (zx * ray_x[u] + zy * ray_y[u] + zz) * depth[u] + zt
        inverse = 1 / z
        x = ((xx * ray_x[u] + xy * ray_y[u] + xz) * depth[u] + xt) * inverse
        y = ((yx * ray_x[u] + yy * ray_y[u] + yz) * depth[u] + yt) * inverse
        xs[u], ys[u], zs[u] = x, y, z if (z > 0) & (x * x + y * y <= max_r2) else 0.0
    if k.any():
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = k
        for u in range(len(depth)):
            x, y = xs[u], ys[u]
            r2 = x * x + y * y
            radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
            xs[u] = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + r2 * s2)
            ys[u] = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + r2 * s4)
    fx, fy, cx, cy = matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2]
    for u in range(len(depth)):
        xs[u], ys[u] = np.floor(fx * xs[u] + cx + 0.5), np.floor(fy * ys[u] + cy + 0.5)


@kernel
def _splat(
    depth: Array, steps: float, rays: Floats, pose: Floats, k: Floats, matrix: Floats, max_r2: float, aligned: Array
) -> None:
    height, width = aligned.shape
    is_rolled = abs(pose[0, 1]) > _MOST_ROLL or pose[0, 0] < 0  # so that any corner may be the outermost
    line, corners = np.empty(depth.shape[1]), np.empty((4, 3, depth.shape[1]))
    for v in range(depth.shape[0]):
        for u in range(len(line)):
            line[u] = depth[v, u] * steps
        for corner in range(4 if is_rolled else 2):
            down, across = _CORNERS[corner]
            ray_x, ray_y = rays[0, v + down][across:], rays[1, v + down][across:]
            _project(ray_x, ray_y, line, pose, k, matrix, max_r2, corners[corner])
        for u in range(len(line)):
            z0, z1 = corners[0, 2, u], corners[1, 2, u]
            z = int((z0 + z1) / 2 + 0.5)
            if line[u] == 0 or z0 == 0 or z1 == 0 or not 0 < z <= 0xFFFF:
                continue
            left, top = int(corners[0, 0, u]), int(corners[0, 1, u])
            right, bottom = int(corners[1, 0, u]), int(corners[1, 1, u])
            if is_rolled:
                if corners[2, 2, u] == 0 or corners[3, 2, u] == 0:
                    continue
                x2, y2 = int(corners[2, 0, u]), int(corners[2, 1, u])
                x3, y3 = int(corners[3, 0, u]), int(corners[3, 1, u])
                left, right = min(left, right, x2, x3), max(left, right, x2, x3)
                top, bottom = min(top, bottom, y2, y3), max(top, bottom, y2, y3)
            _fill(aligned, max(left, 0), max(top, 0), min(right + 1, width), min(bottom + 1, height), z)


@njit(inline="always")
def _fill(aligned: Array, left: int, top: int, right: int, bottom: int, z: int) -> None:
    """Keep the nearer depth. Less 1, an empty pixel wraps round to the farthest value, which spares a branch."""
    if left < right and top < bottom:
        for row in range(np.uint64(top), np.uint64(bottom)):
            for column in range(np.uint64(left), np.uint64(right)):
                aligned[row, column] = min((aligned[row, column] - 1) & 0xFFFF, z - 1) + 1
