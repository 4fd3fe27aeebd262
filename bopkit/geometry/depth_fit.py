"""How well a rendered surface fits measured depth, and where nearby it would fit best. These are Numba loops.

A surface is (N, 3) points in the camera's frame. Its rim is points just outside its outline, at the depth of the edge.
A `lens` is (fx, fy, cx, cy). Points only ever go back to the pixels that they came from, so a fisheye may use it too.
"""

import math

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.compiled import kernel

Lens4 = tuple[float, float, float, float]
# What a point costs at most. Depth in front of it may be an occluder's, while nothing explains depth behind it.
_HIDDEN, _SEEN_THROUGH, _UNMEASURED, _NO_EDGE = 0.8, 1.3, 0.6, 0.8
_STEPS = (0.6, 0.3, 0.15, 0.07)  # of the search, in tolerances
_SWEEPS = 6
_PROMISING = 0.1  # a shift that costs this much more than none is not followed up
_BIASES = np.linspace(-2, 2, 41)  # in tolerances
_LEAST_BIAS = 0.25  # under which it cannot be told from a slight turn
_LEAST_GAIN = 0.01  # for each tolerance moved, so that noise does not slide a surface along itself


@kernel
def tolerance_mm(z_mm: float) -> float:
    """Return the difference in depth that no sensor's error explains: 12 mm at half a metre, 18 at one, 36 at two."""
    return 8 + z_mm * min(0.006 + 4e-6 * z_mm, 0.04)


@kernel
def most_bias_mm(z_mm: float) -> float:
    """Return by how much a sensor may read a whole object too near or too far."""
    return max(14.5, 0.9 * tolerance_mm(z_mm))


@kernel
def bias_mm(behind: Floats, z_mm: float) -> float:
    """Find the constant in some `differences`, or return 0 if they have none that a sensor's bias would explain."""
    best, least = 0.0, math.inf
    for bias in _BIASES:
        cost = 0.0
        for value in behind:
            cost += min(abs(value - bias), 1.0 if value > bias else 0.4)
        if cost < least:
            best, least = bias, cost
    close = shown = 0
    for value in behind:
        close += abs(value - best) < 0.5
        shown += value - best > -1
    found_mm = best * tolerance_mm(z_mm)
    is_constant = close > max(0.6 * shown, 0.2 * len(behind))
    return found_mm if is_constant and abs(best) > _LEAST_BIAS and abs(found_mm) <= most_bias_mm(z_mm) else 0.0


@njit(error_model="numpy")
def _at(image: Array, x: int, y: int) -> float:
    return float(image[y, x]) if 0 <= x < image.shape[1] and 0 <= y < image.shape[0] else 0.0


@njit(error_model="numpy")
def _margin_px(lens: Lens4) -> int:
    """Depth's edges are this far from the colour image's."""
    return max(1, round(lens[0] / 350))


@njit(error_model="numpy")
def _put(points: Floats, row: int, x: int, y: int, z_mm: float, lens: Lens4) -> None:
    points[row, 0] = (x + 0.5 - lens[2]) / lens[0] * z_mm
    points[row, 1] = (y + 0.5 - lens[3]) / lens[1] * z_mm
    points[row, 2] = z_mm


@njit(error_model="numpy")
def _pixel(x_mm: float, y_mm: float, z_mm: float, lens: Lens4) -> tuple[int, int]:
    if z_mm < 1:
        return -1, -1
    per_mm = 1 / z_mm
    return int(x_mm * per_mm * lens[0] + lens[2] + 1) - 1, int(y_mm * per_mm * lens[1] + lens[3] + 1) - 1


@kernel
def sample(
    rendered_mm: Floats,
    front_mm: Floats,
    corner: tuple[int, int],
    depth: Array,
    depth_scale: float,
    lens: Lens4,
    count: int,
) -> tuple[Floats, Floats]:
    """Pick about `count` points of a rendered window whose top left pixel is `corner`, and its rim.

    `front_mm` is the nearest of all the rendered objects, which hides a point only if the depth bears it out.
    """
    covered = 0
    for z_mm in rendered_mm.flat:  # np.count_nonzero would make Numba import SciPy
        covered += z_mm != 0
    (height, width), (left, top), side = rendered_mm.shape, corner, math.sqrt(covered)
    stride, reach = max(1, int(side / math.sqrt(count))), 2 * _margin_px(lens) + int(side / 12)
    rows, columns = range(min(stride, height) // 2, height, stride), range(min(stride, width) // 2, width, stride)
    surface, rim = np.empty((len(rows) * len(columns), 3)), np.empty((2 * (len(rows) + len(columns)), 3))
    points = edges = 0
    for y in rows:
        for x in columns:
            z_mm, nearest_mm = rendered_mm[y, x], front_mm[y, x]
            measured_mm = _at(depth, left + x, top + y) * depth_scale
            if z_mm > 0 and not (nearest_mm < z_mm and abs(measured_mm - nearest_mm) < tolerance_mm(z_mm) / 2):
                _put(surface, points, left + x, top + y, z_mm, lens)
                points += 1
    for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        for line in rows if dx else columns:
            x, y = ((dx < 0) * (width - 1), line) if dx else (line, (dy < 0) * (height - 1))
            while 0 <= x < width and 0 <= y < height and rendered_mm[y, x] == 0:
                x, y = x + dx, y + dy
            u, v = left + x - dx * reach, top + y - dy * reach
            if _at(rendered_mm, x, y) > 0 and 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]:
                _put(rim, edges, u, v, rendered_mm[y, x], lens)
                edges += 1
    return surface[:points], rim[:edges]


@kernel
def differences(points: Floats, depth: Array, depth_scale: float, lens: Lens4) -> Floats:
    """Return measured less rendered depth at each point, in tolerances.

    It is NaN where nothing was measured, and where the sensor saw past a point but not past its neighbours.
    """
    found, margin = np.full(len(points), np.nan), _margin_px(lens)
    for row in range(len(points)):
        z_mm = points[row, 2]
        x, y = _pixel(points[row, 0], points[row, 1], z_mm, lens)
        measured_mm = _at(depth, x, y) * depth_scale
        if measured_mm > 0:
            found[row] = (measured_mm - z_mm) / tolerance_mm(z_mm)
        for dx, dy in ((margin, 0), (-margin, 0), (0, margin), (0, -margin)):
            if found[row] > 1 and 0 < _at(depth, x + dx, y + dy) * depth_scale < z_mm + tolerance_mm(z_mm):
                found[row] = np.nan
    return found


@njit(error_model="numpy")
def _moved(points: Floats, row: int, motion: Floats) -> tuple[float, float, float]:
    x, y, z = points[row, 0], points[row, 1], points[row, 2]
    return (
        motion[0, 0] * x + motion[0, 1] * y + motion[0, 2] * z + motion[0, 3],
        motion[1, 0] * x + motion[1, 1] * y + motion[1, 2] * z + motion[1, 3],
        motion[2, 0] * x + motion[2, 1] * y + motion[2, 2] * z + motion[2, 3],
    )


@njit(error_model="numpy")
def _cost(
    surface: Floats, rim: Floats, motion: Floats, depth: Array, depth_scale: float, lens: Lens4, unit_mm: float
) -> float:
    total, per_mm = 0.0, 1 / unit_mm
    for row in range(len(surface)):
        x_mm, y_mm, z_mm = _moved(surface, row, motion)
        x, y = _pixel(x_mm, y_mm, z_mm, lens)
        measured_mm = _at(depth, x, y) * depth_scale
        behind = (measured_mm - z_mm) * per_mm
        total += _UNMEASURED if measured_mm == 0 else min(abs(behind), _SEEN_THROUGH if behind > 0 else _HIDDEN)
    for row in range(len(rim)):
        x_mm, y_mm, z_mm = _moved(rim, row, motion)
        x, y = _pixel(x_mm, y_mm, z_mm, lens)
        total += _NO_EDGE * max(0.0, 1 - abs(_at(depth, x, y) * depth_scale - z_mm) * per_mm)
    return total / len(surface)


@njit(error_model="numpy")
def _copy(motion: Floats, into: Floats) -> None:
    """This compiles far faster than an assignment to a slice."""
    for index in range(12):
        into[index // 4, index % 4] = motion[index // 4, index % 4]


@njit(error_model="numpy")
def _nudge(motion: Floats, axis: int, step_mm: float, centre: Floats, radius_mm: float, nudged: Floats) -> None:
    """Follow a motion by a shift along one of three axes, or by a turn about one that moves `radius_mm` as far."""
    _copy(motion, nudged)
    if axis == 2:  # along the ray, which keeps the outline in its place
        for row in range(3):
            nudged[row, 3] += step_mm * centre[0, row] / centre[0, 2]
    elif axis < 2:
        nudged[axis, 3] += step_mm
    else:
        a, b, pivot = (axis + 1) % 3, (axis + 2) % 3, _moved(centre, 0, motion)
        cos, sin = math.cos(step_mm / radius_mm), math.sin(step_mm / radius_mm)
        for column in range(4):
            u, v = motion[a, column] - (column == 3) * pivot[a], motion[b, column] - (column == 3) * pivot[b]
            nudged[a, column] = cos * u - sin * v + (column == 3) * pivot[a]
            nudged[b, column] = sin * u + cos * v + (column == 3) * pivot[b]


@kernel
def snap(
    surface: Floats, rim: Floats, depth: Array, depth_scale: float, lens: Lens4, shifts_mm: Floats
) -> tuple[Floats, float]:
    """Search for the rigid motion that fits a surface to the depth, from its place and the best of (M, 3) shifts.

    Returns the motion as a 4x4 matrix, and by how much it lowers a point's cost, which is about 1 where nothing fits.
    """
    centre, squares = np.zeros((1, 3)), 0.0
    for row in range(len(surface)):
        for axis in range(3):
            centre[0, axis] += surface[row, axis] / len(surface)
            squares += surface[row, axis] ** 2 / len(surface)
    radius_mm = math.sqrt(max(1.0, squares - centre[0, 0] ** 2 - centre[0, 1] ** 2 - centre[0, 2] ** 2))
    unit_mm, motions, trial = tolerance_mm(centre[0, 2]), (np.eye(4), np.eye(4)), np.eye(4)
    first = _cost(surface, rim, trial, depth, depth_scale, lens, unit_mm)
    costs = np.array([first, math.inf])
    for row in range(len(shifts_mm)):
        for axis in range(3):
            trial[axis, 3] = shifts_mm[row, axis]
        cost = _cost(surface, rim, trial, depth, depth_scale, lens, unit_mm)
        if cost < costs[1] and (trial[0, 3] or trial[1, 3] or trial[2, 3]):
            costs[1] = cost
            _copy(trial, motions[1])
    for start in range(2 if costs[1] < first + _PROMISING else 1):
        for step in _STEPS:
            for _ in range(_SWEEPS):
                before = costs[start]
                for move in range(12):
                    _nudge(motions[start], move // 2, (move % 2 * 2 - 1) * step * unit_mm, centre, radius_mm, trial)
                    cost = _cost(surface, rim, trial, depth, depth_scale, lens, unit_mm)
                    if cost < costs[start] - _LEAST_GAIN * step:
                        costs[start] = cost
                        _copy(trial, motions[start])
                if costs[start] == before:
                    break
    best = int(costs[1] < costs[0] - 5 * _LEAST_GAIN)
    return motions[best], first - costs[best]
