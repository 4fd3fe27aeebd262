"""The loops of dense alignment. A motion is a turn in radians and then a move in millimetres, in the target's frame."""

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Floats
from bopkit.geometry.compiled import kernel
from bopkit.registration.projective.lookup import Triple, turned_row

# The columns of a comparison. The last three each begin a vector in the target's frame.
GAP, GREY, CONTRAST, POINT, NORMAL, GREY_PER_MM, COLUMNS = 0, 1, 2, 3, 6, 9, 12


@njit(inline="always")
def _interpolated(image: Floats, u: float, v: float) -> Triple:
    """Return the value between four pixels, and its slopes along a row and a column."""
    column, row = int(u), int(v)
    right, down = u - column, v - row
    upper_slope = image[row, column + 1] - image[row, column]
    lower_slope = image[row + 1, column + 1] - image[row + 1, column]
    upper, lower = image[row, column] + right * upper_slope, image[row + 1, column] + right * lower_slope
    return upper + down * (lower - upper), upper_slope + down * (lower_slope - upper_slope), lower - upper


@kernel
def compare(
    points_mm: Floats, normals: Floats, uphill_mm: Floats, b_T_a: Floats, matrix: Floats, grey: Floats, per_mm: Floats
) -> Floats:
    """Look up a's points in b's images.

    GAP is how far a point lies behind the measured surface, or NaN. GREY is NaN only for a point that is out of view.
    """
    fx, fy, cx, cy = matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2]
    found = np.empty((len(points_mm), COLUMNS))
    for index in range(len(points_mm)):
        x, y, z = turned_row(b_T_a, points_mm, index)
        x, y, z = x + b_T_a[0, 3], y + b_T_a[1, 3], z + b_T_a[2, 3]
        nx, ny, nz = turned_row(b_T_a, normals, index)
        u, v, to_plane_mm = fx * x / z + cx, fy * y / z + cy, nx * x + ny * y + nz * z
        if not (z > 0 and to_plane_mm > 0 and 0 <= u < grey.shape[1] - 1 and 0 <= v < grey.shape[0] - 1):
            for column in range(COLUMNS):
                found[index, column] = np.nan
            continue
        level, per_column, per_row = _interpolated(grey, u, v)
        gx, gy = per_column * fx / z, per_row * fy / z
        gz = -(gx * x + gy * y) / z
        ux, uy, uz = turned_row(b_T_a, uphill_mm, index)
        gap_mm = to_plane_mm * (1 - 1 / (z * _interpolated(per_mm, u, v)[0]))
        row = gap_mm, level, gx * ux + gy * uy + gz * uz, x, y, z, nx, ny, nz, gx, gy, gz
        for column in range(COLUMNS):
            found[index, column] = row[column]
    return found


@kernel
def normal_equations(found: Floats, errors: Floats, spreads: Floats, weights: Floats, cutoff: float) -> Floats:
    """Return the (7, 7) robustly weighted products of each error's six slopes and the error itself.

    `errors` is (2, N), of depth and of grey, in units of their `spreads`, and NaN where there is none.
    """
    products = np.zeros((7, 7))
    for index in range(len(found)):
        squared = 0.0
        for kind in range(2):
            if not np.isnan(errors[kind, index]):
                squared += errors[kind, index] ** 2
        weight = weights[index] / (1 + squared / cutoff**2) ** 2  # what has moved is wrong in both
        x, y, z = found[index, POINT], found[index, POINT + 1], found[index, POINT + 2]
        for kind in range(2):
            if np.isnan(errors[kind, index]):
                continue
            at, scale = GREY_PER_MM if kind else NORMAL, 1 / spreads[kind, index]
            a, b, c = found[index, at] * scale, found[index, at + 1] * scale, found[index, at + 2] * scale
            terms = y * c - z * b, z * a - x * c, x * b - y * a, a, b, c, errors[kind, index]
            for row in range(7):
                for column in range(7):
                    products[row, column] += weight * terms[row] * terms[column]
    return products
