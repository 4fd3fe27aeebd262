"""What the depth says of each sample of a placed model."""

import math

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.compiled import kernel
from bopkit.registration.model import ModelSamples
from bopkit.registration.projective.lookup import (
    COMPASS,
    LEAST_FACING,
    depth_at,
    pixel_of,
    placed,
    sample_in_camera,
    seen_samples,
)

# CLOSE_BY is just beyond the tolerance, as a wrong pose, a finger or a sensor's bias would be.
AGREES, SEEN_THROUGH, CLOSE_BY, HIDDEN, UNMEASURED = range(5)
_CLOSE = 2.0  # tolerances
_LEAST_SLANT = 0.3  # the cosine under which a difference in depth is no longer put down to the slope
_SECTORS, _HOLE_STEPS = 24, 6


@njit(inline="always")
def _finding(
    depth_mm: Array, u: float, v: float, z_mm: float, slant: float, tolerance_mm: float, margin_px: int
) -> int:
    measured_mm = depth_at(depth_mm, u, v)
    behind = (measured_mm - z_mm) * slant / tolerance_mm
    if not measured_mm > 0:
        return UNMEASURED
    if behind <= _CLOSE:
        return AGREES if abs(behind) <= 1 else CLOSE_BY if behind > -_CLOSE else HIDDEN
    for way in range(0, 8, 2):
        beside_mm = depth_at(depth_mm, u + margin_px * COMPASS[way, 0], v + margin_px * COMPASS[way, 1])
        if beside_mm > 0 and (beside_mm - z_mm) * slant < tolerance_mm < (measured_mm - beside_mm) * slant:
            return UNMEASURED  # a sensor's edges are ragged
    return SEEN_THROUGH


@njit(error_model="numpy")
def _room_px(depth_mm: Array, u: float, v: float, du: float, dv: float) -> float:
    """Measure how far it is from a pixel to the image's border, along a direction."""
    across, down = depth_mm.shape[1] - 1 - u if du > 0 else u, depth_mm.shape[0] - 1 - v if dv > 0 else v
    return max(0.0, min(across / (abs(du) + 1e-9), down / (abs(dv) + 1e-9)) - 1e-3)


@njit(error_model="numpy")
def _line_end(
    depth_mm: Array, u: float, v: float, du: float, dv: float, least_px: float, step_px: float
) -> tuple[float, float]:
    """Go from a pixel by `least_px`, and on across a hole, but not past the border. Return how far, and the depth."""
    room_px, far_px, found_mm = _room_px(depth_mm, u, v, du, dv), 0.0, 0.0
    for step in range(_HOLE_STEPS):
        far_px = min(least_px + step * step_px, room_px)
        found_mm = depth_at(depth_mm, u + far_px * du, v + far_px * dv)
        if found_mm > 0:
            break
    return far_px, found_mm


@njit(error_model="numpy")
def _flush_share(
    depth_mm: Array,
    middle: tuple[float, float],
    offsets_px: Floats,
    findings: Ints,
    facings: Floats,
    rim_px: float,
    within_mm: float,
) -> float:
    """Draw lines across a model, and count those where it agrees with depth that runs straight on from side to side."""
    radii_px, witnesses = np.zeros(_SECTORS), np.full(_SECTORS, -1)
    for row in range(min(len(findings), 10 * _SECTORS)):
        du, dv = offsets_px[row, 0], offsets_px[row, 1]
        sector, radius_px = int((math.atan2(dv, du) / math.tau + 1) * _SECTORS) % _SECTORS, math.hypot(du, dv)
        radii_px[sector] = max(radii_px[sector], radius_px)
        if findings[row] == AGREES and radius_px > 0:
            witnesses[sector] = row
    lines = level = 0
    for sector in range(_SECTORS):
        if witnesses[sector] >= 0:
            du, dv = offsets_px[witnesses[sector], 0], offsets_px[witnesses[sector], 1]
            u, v, radius_px = middle[0] + du, middle[1] + dv, math.hypot(du, dv)
            du, dv = du / radius_px, dv / radius_px
            wanted_ahead = radii_px[sector] + rim_px - radius_px
            wanted_back = radii_px[(sector + _SECTORS // 2) % _SECTORS] + rim_px + radius_px
            ahead, ahead_mm = _line_end(depth_mm, u, v, du, dv, wanted_ahead, rim_px)
            back, back_mm = _line_end(depth_mm, u, v, -du, -dv, wanted_back, rim_px)
            if ahead_mm > 0 and back_mm > 0 and (ahead >= wanted_ahead or back >= wanted_back):
                straight_mm = (ahead + back) / (back / ahead_mm + ahead / back_mm)  # a plane's inverse depth is linear
                slant = max(facings[witnesses[sector]], _LEAST_SLANT)
                level += abs(depth_at(depth_mm, u, v) - straight_mm) * slant < within_mm
                lines += 1
    return level / max(lines, _SECTORS / 4)


@kernel
def compare(
    samples: ModelSamples, poses: Floats, depth_mm: Array, lens: Floats, tolerance_mm: float, count: int, rim_mm: float
) -> tuple[Ints, Ints, Floats, Floats, Floats]:
    """Compare (M, 4, 4) cam_T_model with one depth image.

    Returns, each as (M, count), the samples' indices, findings, areas in the picture, and measured less expected depth
    across the surface. Last is the (M,) share of each that is level with what lies `rim_mm` beyond its outline.
    """
    shape, points, normals = (len(poses), count), samples.points_mm, samples.normals
    indices, findings = np.zeros(shape, np.int32), np.full(shape, UNMEASURED, np.int32)
    areas, errors_mm, flush = np.zeros(shape), np.zeros(shape), np.zeros(len(poses))
    margin_px = max(1, round(lens[0] / 350))
    for row in range(len(poses)):
        pose, offsets_px = poses[row], np.zeros((count, 2))
        centre = placed(pose, samples.centre_mm[0], samples.centre_mm[1], samples.centre_mm[2])
        middle, seen = pixel_of(centre, lens), seen_samples(samples, pose)
        for column in range(min(count, len(seen))):
            index = seen[column]
            point, _, facing = sample_in_camera(points, normals, index, pose)
            if index < 0 or not facing > LEAST_FACING or point[2] < 1:
                continue
            (u, v), slant = pixel_of(point, lens), max(facing, _LEAST_SLANT)
            indices[row, column], areas[row, column] = index, facing
            findings[row, column] = _finding(depth_mm, u, v, point[2], slant, tolerance_mm, margin_px)
            errors_mm[row, column] = (depth_at(depth_mm, u, v) - point[2]) * slant
            offsets_px[column, 0], offsets_px[column, 1] = u - middle[0], v - middle[1]
        rim_px = rim_mm * lens[0] / max(centre[2], 1.0) + 2 * margin_px
        flush[row] = _flush_share(depth_mm, middle, offsets_px, findings[row], areas[row], rim_px, tolerance_mm / 2)
    return indices, findings, areas, errors_mm, flush
