"""The exact diameter of a set of points, by branch and bound over pairs of cells of a k-d tree."""

import math
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats, Ints

_LEAF_POINTS = 16
_BATCH_PAIRS = 4096  # bounds the memory


class _Cells(NamedTuple):
    low: Floats
    high: Floats
    reach_squared: Floats  # of the point that is farthest from the origin


def diameter(points: Floats) -> float:
    return math.dist(*points[list(farthest_pair(points))].tolist())


def farthest_pair(points: Floats) -> tuple[int, int]:
    """Return the indices of two points that are as far apart as any."""
    points = points.astype(np.float64)
    first = second = 0
    for _ in range(4):
        first, second = second, int(_squared(points - points[second]).argmax())
    points -= (points[first] + points[second]) / 2
    best_squared = float(_squared(points[first] - points[second]))
    reach = np.sqrt(_squared(points))
    candidates = np.flatnonzero(reach + reach.max() > math.sqrt(best_squared))
    if len(candidates) < 2:
        return first, second
    return _farther_pair(points, _kd_leaves(points, candidates), best_squared) or (first, second)


def _squared(vectors: Floats) -> Floats:
    lengths: Floats = np.einsum("...k,...k->...", vectors, vectors)
    return lengths


def _kd_leaves(points: Floats, indices: Ints) -> Ints:
    """Return the leaves of a balanced tree, as rows of indices. Some points are repeated to fill it."""
    depth = max(0, math.ceil(math.log2(len(indices) / _LEAF_POINTS)))
    cells = np.resize(indices, (1, math.ceil(len(indices) / 2**depth) << depth))
    by_axis = np.ascontiguousarray(points.T)
    for _ in range(depth):
        half = cells.shape[1] // 2
        widest = np.ptp(by_axis.take(cells[:, :: max(1, half // 16)], axis=1), axis=2).argmax(axis=0)
        order = np.argpartition(by_axis[widest[:, None], cells], half, axis=1)
        cells = np.take_along_axis(cells, order, axis=1).reshape(-1, half)
    return cells


def _levels(leaves: Floats) -> list[_Cells]:
    levels = [_Cells(leaves.min(axis=1), leaves.max(axis=1), _squared(leaves).max(axis=1))]
    while len(levels[-1].low) > 1:
        low, high, reach = levels[-1]
        levels.append(
            _Cells(
                np.minimum(low[::2], low[1::2]),
                np.maximum(high[::2], high[1::2]),
                np.maximum(reach[::2], reach[1::2]),
            )
        )
    return levels[::-1]


def _bound_squared(cells: _Cells, a: Ints, b: Ints) -> Floats:
    low_a, high_a, low_b, high_b = cells.low[a], cells.high[a], cells.low[b], cells.high[b]
    by_boxes = _squared(np.maximum(high_a - low_b, high_b - low_a))
    # |p - q|^2 = 2|p|^2 + 2|q|^2 - |p + q|^2 is tight on round shapes, where boxes rule out little.
    least_sum = np.maximum(np.maximum(low_a + low_b, -high_a - high_b), 0)
    by_reach = 2 * (cells.reach_squared[a] + cells.reach_squared[b]) - _squared(least_sum)
    bound: Floats = np.minimum(by_boxes, by_reach)
    return bound


def _farther_pair(points: Floats, indices: Ints, best_squared: float) -> tuple[int, int] | None:
    leaves = points[indices]
    levels, reach_squared, best = _levels(leaves), _squared(leaves), None
    stack: list[tuple[int, Ints]] = [(0, np.zeros((1, 2), np.int64))]
    while stack:
        depth, pairs = stack.pop()
        pairs = pairs[_bound_squared(levels[depth], *pairs.T) > best_squared]
        if depth + 1 < len(levels):
            pairs = np.add(2 * pairs[:, None], [[0, 0], [0, 1], [1, 0], [1, 1]]).reshape(-1, 2)
            pairs = pairs[pairs[:, 0] <= pairs[:, 1]]
            stack += [(depth + 1, pairs[at : at + _BATCH_PAIRS]) for at in range(0, len(pairs), _BATCH_PAIRS)]
        elif len(pairs):
            a, b = pairs.T
            squared = leaves[a] @ (-2 * leaves[b].transpose(0, 2, 1))
            squared += reach_squared[a, :, None]
            squared += reach_squared[b, None, :]
            pair, i, j = np.unravel_index(squared.argmax(), squared.shape)
            if squared[pair, i, j] > best_squared:
                best_squared, best = squared[pair, i, j], (int(indices[a[pair], i]), int(indices[b[pair], j]))
    return best
