"""The pose errors: ADD, ADD-S, MSSD and MSPD on the model's points, and VSD and its proxy on rendered surfaces."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bopkit.geometry.arrays import Array, Bools, Floats
from bopkit.geometry.cameras import Camera, Pinhole
from bopkit.geometry.masks import Mask
from bopkit.geometry.poses import invert, transform_points
from bopkit.geometry.render import DepthPatch, render_depth
from bopkit.labels.derive import visible_in_depth
from bopkit.scoring.kernels import squared_gaps
from bopkit.scoring.metrics import SHARES
from bopkit.scoring.objects import Shape

_DIVERGED_MM = 1e9  # where the shape no longer matters, and before numbers overflow


def add_mm(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats) -> float:
    return float(np.sqrt(squared_gaps(shape.points_mm, cam_T_estimate[:3], cam_T_truth[:3], False)).mean())


def add_s_mm(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats) -> float:
    """Measure from each true point to the nearest estimated one."""
    if (distance_mm := math.dist(cam_T_estimate[:3, 3], cam_T_truth[:3, 3])) > _DIVERGED_MM:
        return distance_mm
    true_points_mm = transform_points(invert(cam_T_estimate) @ cam_T_truth, shape.points_mm.T)
    return float(shape.tree.query(true_points_mm)[0].mean())


def offsets_deg_mm(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats) -> tuple[float, float]:
    """Return the angle and the distance to the truth, under the symmetry that makes the angle least."""
    traces = np.einsum("sij,ij->s", shape.symmetries[:, :3, :3], invert(cam_T_truth)[:3, :3] @ cam_T_estimate[:3, :3])
    cam_T_twin = cam_T_truth @ shape.symmetries[traces.argmax()]
    angle_deg = math.degrees(math.acos(min(1.0, max(-1.0, (traces.max() - 1) / 2))))
    return angle_deg, math.dist(cam_T_estimate[:3, 3], cam_T_twin[:3, 3])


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


@dataclass(frozen=True, slots=True)
class Surface:
    patch: DepthPatch
    visible: Bools


@dataclass(frozen=True, slots=True)
class Observation:
    """A depth image, which says how much of a posed model can be seen."""

    camera: Camera
    depth: Array
    depth_scale: float
    delta_mm: float

    def rendered(self, shape: Shape, cam_T_model: Floats) -> Surface:
        patch = render_depth(shape.mesh, cam_T_model, self.camera)
        return Surface(patch, visible_in_depth(patch, self.depth, self.depth_scale, self.camera, self.delta_mm))

    def measured(self, mask: Mask) -> Surface:
        window = mask.window
        depth_mm = self.depth[window.slices] * np.float32(self.depth_scale)
        return Surface(DepthPatch(window, depth_mm), mask.pixels()[window.slices])


def are_out_of_reach(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats) -> bool:
    """Whether no two points of the models are within the largest tau, so that VSD is 1 and needs no rendering."""
    return are_apart(shape, cam_T_estimate, cam_T_truth, SHARES[-1] * shape.diameter_mm)


def are_apart(shape: Shape, cam_T_estimate: Floats, cam_T_truth: Floats, gap_mm: float) -> bool:
    """Whether the models are sure to have more than this gap between them."""
    centre_mm, radius_mm = shape.ball_mm
    reach_mm = 1.05 * (2 * radius_mm + gap_mm)  # rotations are rounded, and so are rays
    return math.dist(cam_T_estimate[:3] @ centre_mm, cam_T_truth[:3] @ centre_mm) > reach_mm


def vsd(estimate: Surface, truth: Surface, camera: Camera, diameter_mm: float) -> Floats:
    """Return VSD for each tau. The estimate also counts as visible wherever it covers the visible truth."""
    return _discrepancy(estimate, truth, estimate.patch.depth_mm > 0, camera, diameter_mm)[0]


def proxy_cost(estimate: Surface, measured: Surface, camera: Camera, diameter_mm: float) -> tuple[float, float]:
    """Return the mean cost over the taus, and the IoU of the two masks."""
    costs, iou = _discrepancy(estimate, measured, estimate.visible, camera, diameter_mm)
    return float(costs.mean()), iou


def _discrepancy(
    estimate: Surface, other: Surface, counts_as_overlap: Bools, camera: Camera, diameter_mm: float
) -> tuple[Floats, float]:
    shared = estimate.patch.window.intersection(other.patch.window)
    ours, theirs = shared.slices_in(estimate.patch.window), shared.slices_in(other.patch.window)
    union = np.count_nonzero(estimate.visible) + np.count_nonzero(other.visible)
    union -= np.count_nonzero(estimate.visible[ours] & other.visible[theirs])
    both = counts_as_overlap[ours] & other.visible[theirs]
    if not both.any():
        return np.ones(len(SHARES)), 0.0
    gaps_mm = np.abs(estimate.patch.depth_mm[ours] - other.patch.depth_mm[theirs]) * camera.distance_per_depth(shared)
    close = np.searchsorted(np.sort(gaps_mm[both]), np.multiply(SHARES, diameter_mm))
    return (union - close) / union, np.count_nonzero(both) / union
