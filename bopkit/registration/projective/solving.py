"""The steps of the ICP."""

import math

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.compiled import kernel
from bopkit.registration.model import ModelSamples
from bopkit.registration.projective.lookup import (
    COMPASS,
    LEAST_FACING,
    Triple,
    depth_at,
    pixel_of,
    placed,
    sample_in_camera,
    seen_samples,
)

# A motion is seen if this much of it is across the surface. The facets of a 24-sided can give 0.07.
LEAST_SENSITIVITY = 0.08
_LEAST_MATCHES = 8
_SETTLED = 0.01  # of the reach


@njit(error_model="numpy")
def _product(first: Floats, second: Floats) -> Floats:
    """This is quicker than BLAS for such small matrices, and compiles sooner."""
    product = np.zeros((first.shape[0], second.shape[1]))
    for row in range(first.shape[0]):
        for inner in range(first.shape[1]):
            for column in range(second.shape[1]):
                product[row, column] += first[row, inner] * second[inner, column]
    return product


@njit(inline="always")
def _off_plane_mm(point: Triple, normal: Triple, u: float, v: float, z_mm: float, lens: Floats) -> float:
    """Measure how far what a pixel shows lies outside a point's tangent plane."""
    x_mm, y_mm = (u - lens[2]) / lens[0] * z_mm, (v - lens[3]) / lens[1] * z_mm
    return float(normal[0] * (x_mm - point[0]) + normal[1] * (y_mm - point[1]) + normal[2] * (z_mm - point[2]))


@njit(inline="always")
def _tukey(error: float, reach: float) -> float:
    return max(0.0, 1 - (error / reach) ** 2) ** 2


@njit(inline="always")
def _add(system: Floats, arm: Triple, normal: Triple, error_mm: float, weight: float) -> None:
    """Ask that a point at `arm` from the centre move by `error_mm` along `normal`."""
    (x, y, z), (a, b, c) = arm, normal
    row = (y * c - z * b, z * a - x * c, x * b - y * a, a, b, c, error_mm)
    for first in range(6):
        for second in range(7):
            system[first, second] += weight * row[first] * row[second]


@njit(error_model="numpy")
def _way_back(depth_mm: Array, u: float, v: float, z_mm: float, reach_mm: float, most_px: float) -> Triple:
    """Find the direction to the nearest pixel that is as near as a point, and how far on that way depth lies behind.

    The distance leaves out pixels without depth, of which sensors draw a band around an object.
    """
    radius_px = 1.0
    while radius_px <= most_px:
        du = dv = 0.0
        for way in range(8):
            found_mm = depth_at(depth_mm, u + radius_px * COMPASS[way, 0], v + radius_px * COMPASS[way, 1])
            if 0 < found_mm < z_mm + reach_mm:
                du, dv = du + COMPASS[way, 0], dv + COMPASS[way, 1]
        length = math.sqrt(du * du + dv * dv)
        if length > 0.1:
            du, dv, far_px, stride_px = du / length, dv / length, 0.0, max(1.0, radius_px / 8)
            for step in range(int(radius_px / stride_px)):
                found_mm = depth_at(depth_mm, u + step * stride_px * du, v + step * stride_px * dv)
                far_px += stride_px * (found_mm > z_mm + reach_mm)
            return du, dv, far_px
        radius_px = max(radius_px + 1, 1.4 * radius_px)
    return 0.0, 0.0, 0.0


@njit(error_model="numpy")
def _view_system(
    samples: ModelSamples,
    cam_T_model: Floats,
    depth_mm: Array,
    lens: Floats,
    anchors: Floats,
    reach_mm: float,
    count: int,
    outline_weight: float,
) -> tuple[Floats, float]:
    """Return one view's (6, 7) normal equations along the camera's axes, and the weight of its matches."""
    points, normals, system, total = samples.points_mm, samples.normals, np.zeros((6, 7)), 0.0
    centre = placed(cam_T_model, samples.centre_mm[0], samples.centre_mm[1], samples.centre_mm[2])
    for index in seen_samples(samples, cam_T_model)[:count]:
        if index < 0:
            break
        point, normal, facing = sample_in_camera(points, normals, index, cam_T_model)
        u, v = pixel_of(point, lens)
        measured_mm = depth_at(depth_mm, u, v)
        if facing < LEAST_FACING or not measured_mm > 0:
            continue
        arm = point[0] - centre[0], point[1] - centre[1], point[2] - centre[2]
        behind_mm = (measured_mm - point[2]) * max(facing, 0.5)
        if abs(behind_mm) < reach_mm:
            weight = _tukey(behind_mm, reach_mm) * min(1.0, 2 * facing)
            _add(system, arm, normal, _off_plane_mm(point, normal, u, v, measured_mm, lens), weight)
            total += weight
        elif behind_mm > 0 and outline_weight > 0 and index % 2:  # half of them are enough
            # The sensor sees past this point, which draws it into the outline. Only this holds a flat face in place.
            pixel_mm = point[2] / lens[0]
            du, dv, far_px = _way_back(
                depth_mm, u, v, point[2], reach_mm, max(2 * reach_mm, samples.radius_mm / 2) / pixel_mm
            )
            if far_px > 1:  # an edge in the depth is not sharper than that
                across = du, dv, -(du * point[0] + dv * point[1]) / point[2]
                _add(system, arm, across, (far_px - 1) * pixel_mm, outline_weight * facing)
    for row in range(len(anchors)):
        x, y, z = placed(cam_T_model, anchors[row, 0], anchors[row, 1], anchors[row, 2])
        arm, across = (x - centre[0], y - centre[1], z - centre[2]), (anchors[row, 3], anchors[row, 4], anchors[row, 5])
        error_mm = -(across[0] * x + across[1] * y + across[2] * z)
        _add(system, arm, across, error_mm, total * anchors[row, 6] / (1 + (2 * error_mm / reach_mm) ** 2))
    return system, total


@kernel
def solve(
    samples: ModelSamples,
    world_T_model: Floats,
    cam_T_world: Floats,
    depths_mm: Array,
    lenses: Floats,
    anchors: Floats,
    reach_mm: float,
    count: int,
    outline_weight: float,
) -> tuple[Floats, Floats, Floats]:
    """Return six independent motions as columns, how well the views show each, and how many mm of each fit best."""
    hessian, gradient, total = np.zeros((6, 6)), np.zeros(6), 0.0
    for view in range(len(depths_mm)):
        cam_T_model, axes = _product(cam_T_world[view], world_T_model), np.zeros((6, 6))
        system, weight = _view_system(
            samples, cam_T_model, depths_mm[view], lenses[view], anchors[view], reach_mm, count, outline_weight
        )
        for cell in range(9):
            row, column = divmod(cell, 3)
            axes[row, column] = axes[row + 3, column + 3] = cam_T_model[row, column]
        in_camera = _product(axes, samples.unit_motions)
        system, total = _product(in_camera.T.copy(), system), total + weight
        for row in range(6):
            gradient[row] += system[row, 6]
            for cell in range(36):
                hessian[row, cell % 6] += system[row, cell // 6] * in_camera[cell // 6, cell % 6]
    squares, mixes = np.linalg.eigh(hessian)
    sensitivities, amounts_mm = np.zeros(6), np.zeros(6)
    for motion in range(6 if total > _LEAST_MATCHES else 0):
        sensitivities[motion] = math.sqrt(max(0.0, squares[motion] / total))
        for row in range(6 if sensitivities[motion] > LEAST_SENSITIVITY else 0):
            amounts_mm[motion] += mixes[row, motion] * gradient[row] / squares[motion]
    return _product(samples.unit_motions, mixes.copy()), sensitivities, amounts_mm


@kernel
def moved(world_T_model: Floats, motion: Floats, centre_mm: Floats) -> Floats:
    """Follow a pose by a motion."""
    # Cayley's formula gives an exact rotation, and no step can turn by more than half a turn.
    a, b, c, step = motion[0] / 2, motion[1] / 2, motion[2] / 2, np.eye(4)
    half, cross, scale = (a, b, c), (0.0, -c, b, c, 0.0, -a, -b, a, 0.0), 2 / (1 + a * a + b * b + c * c)
    for row in range(3):
        step[row, 3] = centre_mm[row] + motion[3 + row]
        for column in range(3):
            step[row, column] = scale * (half[row] * half[column] + cross[3 * row + column])
            step[row, column] += (row == column) * (scale - 1)
            step[row, 3] -= step[row, column] * centre_mm[column]
    return _product(world_T_model, step)


@kernel
def iterate(
    samples: ModelSamples,
    poses: Floats,
    cam_T_world: Floats,
    depths_mm: Array,
    lenses: Floats,
    anchors: Floats,
    reaches_mm: Floats,
    steps: int,
    count: int,
    outline_weight: float,
) -> None:
    """Improve each of (M, 4, 4) world_T_model in place."""
    for start in range(len(poses)):
        pose = poses[start]
        for reach_mm in reaches_mm:
            for _ in range(steps):
                motions, _, amounts_mm = solve(
                    samples, pose, cam_T_world, depths_mm, lenses, anchors, reach_mm, count, outline_weight
                )
                motion, length_mm = np.zeros(6), 0.0
                for column in range(6):
                    length_mm = math.hypot(length_mm, amounts_mm[column])
                for cell in range(36):
                    motion[cell // 6] += motions[cell // 6, cell % 6] * amounts_mm[cell % 6]
                for row in range(6):
                    motion[row] *= min(1.0, reach_mm / length_mm) if length_mm else 0.0
                after = moved(pose, motion, samples.centre_mm)
                for cell in range(12):
                    pose[cell // 4, cell % 4] = after[cell // 4, cell % 4]
                if length_mm < _SETTLED * reach_mm:
                    break
