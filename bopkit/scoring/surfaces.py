"""The pose errors that compare rendered surfaces: VSD, and SenseShift6D's proxy for it."""

from dataclasses import dataclass

import numpy as np

from bopkit.geometry.arrays import Array, Bools, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask
from bopkit.geometry.render import DepthPatch, render_depth
from bopkit.labels.derive import visible_in_depth
from bopkit.scoring.metrics import SHARES
from bopkit.scoring.objects import Shape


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
