"""The inner loops of scoring. `first` and `second` are 3x4 maps of the model's points."""

from functools import partial

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.compiled import kernel


@njit(inline="always")
def _mapped(matrix: Floats, row: int, points_mm: Floats, index: int) -> float:
    x, y, z = points_mm[0, index], points_mm[1, index], points_mm[2, index]
    value: float = matrix[row, 0] * x + matrix[row, 1] * y + matrix[row, 2] * z + matrix[row, 3]
    return value


@partial(kernel, fastmath={"reassoc", "contract"})
def squared_gaps(points_mm: Floats, first: Floats, second: Floats, in_image: bool) -> Floats:
    """Between the two places of each of the 3xN points; `in_image` divides them by z first."""
    squares, shift = np.empty(points_mm.shape[1]), first - second
    if in_image:
        for index in range(len(squares)):
            first_z, second_z = _mapped(first, 2, points_mm, index), _mapped(second, 2, points_mm, index)
            x = _mapped(first, 0, points_mm, index) / first_z - _mapped(second, 0, points_mm, index) / second_z
            y = _mapped(first, 1, points_mm, index) / first_z - _mapped(second, 1, points_mm, index) / second_z
            squares[index] = x * x + y * y
    else:
        for index in range(len(squares)):
            x, y = _mapped(shift, 0, points_mm, index), _mapped(shift, 1, points_mm, index)
            squares[index] = x * x + y * y + _mapped(shift, 2, points_mm, index) ** 2
    return squares


@kernel
def match(errors: Floats, thresholds: Floats) -> Ints:
    """Return, for each threshold and true instance, the estimate that claims it, or -1.

    `errors` has a row for each estimate, from the highest score. Each takes the nearest instance that is left.
    """
    claims = np.full((len(thresholds), errors.shape[1]), -1)
    for level in range(len(thresholds)):
        for estimate in range(errors.shape[0]):
            nearest, least = -1, thresholds[level]
            for instance in range(errors.shape[1]):
                error = errors[estimate, instance]
                if claims[level, instance] < 0 and error < least:
                    nearest, least = instance, error
            if nearest >= 0:
                claims[level, nearest] = estimate
    return claims


@kernel
def found_shares(errors: Floats, thresholds: Floats) -> Floats:
    """Return, for each threshold and true instance, the share of the tables `errors[:, :, i]` that find it."""
    counts = np.zeros((len(thresholds), errors.shape[1]))
    for table in range(errors.shape[2]):
        counts += match(errors[:, :, table], thresholds) >= 0
    shares: Floats = counts / errors.shape[2]
    return shares
