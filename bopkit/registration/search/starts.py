"""Rough poses that put the model's surface on the surface near the click.

Once a point of the model lies on a measured point and their normals agree, only a spin about the normal is free.
So every anchor of the model is tried at every spin, in a grid that says what a point is worth in each place.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.compiled import kernel
from bopkit.geometry.depth_fit import Lens4
from bopkit.geometry.mesh import unit
from bopkit.geometry.poses import rigid
from bopkit.registration.model import far_apart
from bopkit.registration.search.surroundings import Surroundings

# Lengths without a unit are in diameters of the object.
_ANCHORS, _PROBES, _SPINS = 500, 160, 24
_SEEDS, _SEED_REACH = 8, 0.35  # measured points that the anchors are put on, and their longest path from the click
_CELL, _CELLS = 0.04, 56
_SLACK = 0.075  # by how much a rough pose may miss the surface
_TRESPASS = 1.5  # what a point costs in empty space or in the table, where one on the surface is worth 1
_LOOK, _PACE = 16, 0.5  # after every so many probes, a pose is given up if it is far behind the best one's pace


@dataclass(frozen=True, slots=True)
class Anchors:
    """Frames that are spread evenly over a model's surface, with z along its normal."""

    anchor_T_model: Floats  # (A, 4, 4)
    probes: Array  # (A, P, 6): points and normals of the model in each frame
    diameter_mm: float

    @classmethod
    def of(cls, points_mm: Floats, normals: Floats, diameter_mm: float) -> "Anchors":
        """Choose among (N, 3) points that are in random order."""
        points_mm, normals = points_mm[: 8 * _ANCHORS], normals[: 8 * _ANCHORS]
        chosen = far_apart(np.hstack([points_mm / diameter_mm, 0.03 * normals]), _ANCHORS)  # both sides of a sheet
        # The measured normals are those of small patches, and not of single triangles.
        is_near = cdist(points_mm[chosen], points_mm) < 0.04 * diameter_mm
        smooth = unit((is_near & (normals[chosen] @ normals.T > 0.3)) @ normals)
        rotations = _along(smooth).transpose(0, 2, 1)
        anchor_T_model = rigid(rotations, -np.einsum("aij,aj->ai", rotations, points_mm[chosen]))
        offsets = (points_mm[chosen[:_PROBES]] - points_mm[chosen, None]) / (diameter_mm * _CELL)
        probes = np.concatenate([part @ rotations.transpose(0, 2, 1) for part in (offsets, smooth[:_PROBES])], axis=2)
        return cls(anchor_T_model, probes.astype(np.float32), diameter_mm)


def rough_poses(anchors: Anchors, around: Surroundings, count: int) -> Floats:
    """Return the (N, 4, 4) most promising poses, the best first. Many of them are alike."""
    cell_mm, slack_mm = anchors.diameter_mm * _CELL, max(anchors.diameter_mm * _SLACK, around.tolerance_mm)
    corner_mm = around.points_mm[around.clicked] - cell_mm * (_CELLS - 1) / 2
    grid = np.zeros((_CELLS, _CELLS, _CELLS, 5), np.float32)  # a normal, what it is worth, and the cost of trespass
    _mark_forbidden(around.free_mm, around.image.camera.intrinsics, around.support, corner_mm, cell_mm, slack_mm, grid)
    some = np.s_[::2, ::2]
    is_used = around.weights[some] > 0
    cells = (around.points_mm[some][is_used] - corner_mm) / cell_mm
    _mark_surface(cells, around.normals[some][is_used], around.weights[some][is_used], slack_mm / cell_mm, grid)

    near = np.flatnonzero(around.paths < _SEED_REACH)
    near = near[np.argsort(around.paths.flat[near])]
    near = near[: max(1, len(near) * 9 // 10)]
    seeds = near[far_apart(around.points_mm.reshape(-1, 3)[near], _SEEDS)]
    angles = np.arange(_SPINS) * 2 * np.pi / _SPINS + np.random.default_rng(0).uniform(0, 7, (len(seeds), 1))
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    spins = np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], axis=-1).reshape(-1, _SPINS, 3, 3)
    rotations = _along(around.normals.reshape(-1, 3)[seeds])[:, None] @ spins
    cam_T_seeds = rigid(rotations, around.points_mm.reshape(-1, 3)[seeds, None]).reshape(-1, 4, 4)
    grid_T_seeds = rigid(cam_T_seeds[:, :3, :3], (cam_T_seeds[:, :3, 3] - corner_mm) / cell_mm + 0.5)
    worths = np.empty((len(cam_T_seeds), len(anchors.probes)), np.float32)
    _try_all(anchors.probes, grid_T_seeds.astype(np.float32), grid, worths)
    best = np.argpartition(-worths, count, axis=None)[:count]
    frame, anchor = np.unravel_index(best[np.argsort(-worths.flat[best])], worths.shape)
    poses: Floats = cam_T_seeds[frame] @ anchors.anchor_T_model[anchor]
    return poses


def _along(normals: Floats) -> Floats:
    """Make (N, 3, 3) rotations that take z to each normal."""
    x = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return np.stack([x, np.cross(normals, x), normals], axis=2)


@kernel
def _mark_forbidden(
    free_mm: Floats, lens: Lens4, support: Floats, corner_mm: Floats, cell_mm: float, slack_mm: float, grid: Array
) -> None:
    for i in range(_CELLS):
        for j in range(_CELLS):
            for k in range(_CELLS):
                x, y, z = corner_mm[0] + i * cell_mm, corner_mm[1] + j * cell_mm, corner_mm[2] + k * cell_mm
                beyond_mm = -(support[0] * x + support[1] * y + support[2] * z + support[3])
                column, row = lens[0] * x / z + lens[2] + 0.5, lens[1] * y / z + lens[3] + 0.5
                if z > 0 and 0 <= row < free_mm.shape[0] and 0 <= column < free_mm.shape[1]:
                    beyond_mm = max(beyond_mm, free_mm[int(row), int(column)] - z)
                grid[i, j, k, 4] = _TRESPASS * min(max(beyond_mm / slack_mm - 0.5, 0.0), 1.0)


@kernel
def _mark_surface(cells: Floats, normals: Floats, weights: Floats, slack: float, grid: Array) -> None:
    """Give each cell near the surface the normal and the worth of its nearest point, and lessen its cost."""
    nearness = np.zeros((_CELLS, _CELLS, _CELLS), np.float32)
    for point in range(len(cells)):
        x, y, z = cells[point, 0], cells[point, 1], cells[point, 2]
        for i in range(max(math.ceil(x - slack), 0), min(math.floor(x + slack) + 1, _CELLS)):
            for j in range(max(math.ceil(y - slack), 0), min(math.floor(y + slack) + 1, _CELLS)):
                for k in range(max(math.ceil(z - slack), 0), min(math.floor(z + slack) + 1, _CELLS)):
                    near = 1 - ((i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2) / slack**2
                    if near > nearness[i, j, k]:
                        grid[i, j, k, 4] *= (1 - near) / (1 - nearness[i, j, k] + 1e-6)
                        nearness[i, j, k], grid[i, j, k, 3] = near, near * weights[point]
                        for axis in range(3):
                            grid[i, j, k, axis] = normals[point, axis]


@partial(kernel, fastmath=True)
def _try_all(probes: Array, grid_T_seeds: Array, grid: Array, worths: Array) -> None:
    best = 0.0
    for anchor in range(len(probes)):
        own = probes[anchor]
        for frame in range(len(grid_T_seeds)):
            worth, move = 0.0, grid_T_seeds[frame]
            for probe in range(len(own)):
                if probe and probe % _LOOK == 0 and worth < _PACE * best * probe / len(own) - 0.5:
                    break
                x, y, z = own[probe, 0], own[probe, 1], own[probe, 2]
                i = int(move[0, 0] * x + move[0, 1] * y + move[0, 2] * z + move[0, 3])
                j = int(move[1, 0] * x + move[1, 1] * y + move[1, 2] * z + move[1, 3])
                k = int(move[2, 0] * x + move[2, 1] * y + move[2, 2] * z + move[2, 3])
                if min(i, j, k) < 0 or max(i, j, k) >= _CELLS:
                    continue
                worth -= grid[i, j, k, 4]
                if grid[i, j, k, 3] > 0:
                    x, y, z, cosine = own[probe, 3], own[probe, 4], own[probe, 5], 0.0
                    for axis in range(3):
                        cosine += grid[i, j, k, axis] * (move[axis, 0] * x + move[axis, 1] * y + move[axis, 2] * z)
                    worth += grid[i, j, k, 3] * max(2.5 * cosine - 1.5, 0.0)
            worths[frame, anchor], best = worth, max(best, worth)
