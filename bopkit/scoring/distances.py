"""The pose errors that compare the model's points: ADD, ADD-S, MSSD and MSPD."""

import math
from collections.abc import Callable

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Camera, Pinhole
from bopkit.geometry.poses import invert, transform_points
from bopkit.scoring.kernels import squared_gaps
from bopkit.scoring.objects import Shape


def add_mm(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats) -> float:
    return float(np.sqrt(squared_gaps(shape.points_mm, cam_T_estimate[:3], cam_T_truth[:3], False)).mean())


def add_s_mm(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats) -> float:
    """Measure from each true point to the nearest estimated one. As in BOP, it is infinite from a diameter apart."""
    if math.dist(cam_T_estimate[:3, 3], cam_T_truth[:3, 3]) >= shape.diameter_mm:
        return math.inf
    true_points_mm = transform_points(invert(cam_T_estimate) @ cam_T_truth, shape.points_mm.T)
    return float(shape.tree.query(true_points_mm)[0].mean())


def mssd_mm(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats) -> float:
    def squares(cam_T_twin: Floats) -> Floats:
        return squared_gaps(shape.points_mm, cam_T_estimate[:3], cam_T_twin[:3], False)

    return _least_largest(shape, cam_T_estimate, cam_T_truth, lambda points_cam: points_cam, squares)


def mspd_px(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats, camera: Camera) -> float:
    if isinstance(camera, Pinhole):
        cam_K = camera.matrix

        def squares(cam_T_twin: Floats) -> Floats:
            return squared_gaps(shape.points_mm, cam_K @ cam_T_estimate[:3], cam_K @ cam_T_twin[:3], True)
    else:
        estimated_px = camera.project(transform_points(cam_T_estimate, shape.points_mm.T))

        def squares(cam_T_twin: Floats) -> Floats:
            return _squared_lengths(camera.project(transform_points(cam_T_twin, shape.points_mm.T)) - estimated_px)

    return _least_largest(shape, cam_T_estimate, cam_T_truth, camera.project, squares)


def _squared_lengths(vectors: Floats) -> Floats:
    squares: Floats = np.einsum("...i,...i", vectors, vectors)
    return squares


def _least_largest(
    shape: Shape,
    cam_T_estimate: Floats,
    cam_T_truth: Floats,
    view: Callable[[Floats], Floats],
    squares: Callable[[Floats], Floats],
) -> float:
    """Find the least, over the symmetries, of the largest gap. The outline's gap rules most symmetries out."""
    bounds = np.zeros(1)
    if len(shape.symmetries) > 1:
        with np.errstate(all="ignore"):  # an estimate may have a point at z = 0
            estimated = view(transform_points(cam_T_estimate, shape.outline_mm[0]))
            bounds = _squared_lengths(view(transform_points(cam_T_truth, shape.outline_mm)) - estimated).max(axis=1)
    least = math.inf
    for index in np.argsort(bounds):
        if not bounds[index] < least:
            break
        least = min(least, squares(cam_T_truth @ shape.symmetries[index]).max())
    return math.sqrt(least)
