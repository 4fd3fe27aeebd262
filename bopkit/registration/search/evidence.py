"""How much of the depth round a click a pose explains, and how much speaks against it.

`fit_of` asks whether a pose agrees with the depth. Poses of one click must be compared by more than that: a model
that is sunk into the table, or that covers a corner of something larger, agrees well and explains little.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.compiled import kernel
from bopkit.geometry.depth_fit import Lens4
from bopkit.geometry.mesh import area_vectors
from bopkit.registration.model import PreparedModel
from bopkit.registration.projective.lookup import turned_row
from bopkit.registration.search.surroundings import Surroundings

# What a pixel costs, where one that the pose explains is worth up to 1.
_SEEN_THROUGH, _BURIED, _HIDDEN, _UNMEASURED = 2.0, 0.5, 0.15, 0.05
_NO_EDGE = 3.0  # a pixel of the outline beyond which the same surface goes on
_SUNK = 3.0  # for the whole silhouette, if all of the model were in the table
_LEAST_WORTH = 0.3  # of an average explained pixel, after all costs
_FEW_PIXELS = 80  # fewer than which could be anything
_CLICK_PX = 2  # how near to the click the pose must explain a pixel
_CLICKED_PATH, _CLICKED_WEIGHT = 0.5, 0.3  # within and above which a pixel is of the surface that was clicked
_Box = tuple[int, int, int, int]  # the first row and the one after the last, and the same of columns


class ClickEvidence(NamedTuple):
    score: float  # in pixels of the surroundings
    edgeless_share: float  # of the outline that agrees with the depth, where the depth shows no edge
    has_click: bool
    samples: Ints  # (H, W): the model's sample at each pixel that it explains, or -1

    @property
    def is_convincing(self) -> bool:
        """Whether the pose explains an object well, and not just a part of a larger one."""
        worth = self.score / max(int((self.samples >= 0).sum()), _FEW_PIXELS)
        return bool(worth - 1.5 * self.edgeless_share > _LEAST_WORTH)

    def explained_share(self, around: Surroundings) -> float:
        """Measure how much of the surface that runs on from the click is the model's."""
        is_clicked = (around.paths < _CLICKED_PATH) & (around.weights > _CLICKED_WEIGHT)
        return float((self.samples[is_clicked] >= 0).sum() / max(is_clicked.sum(), 1))


def evidence_for(model: PreparedModel, cam_T_model: Floats, around: Surroundings, thinning: int = 1) -> ClickEvidence:
    """Weigh a pose. The model's samples are drawn in place of its mesh, at `thinning` times their spacing."""
    some = slice(len(model.samples.points_mm) // thinning**2)
    points_mm, normals = model.samples.points_mm[some], model.samples.normals[some]
    drawn_mm, samples = np.empty(around.weights.shape, np.float32), np.empty(around.weights.shape, np.int32)
    floor = around.support @ cam_T_model + (0, 0, 0, 1.5 * around.tolerance_mm)
    dot_mm, lens = thinning * _spacing_mm(model), around.image.camera.intrinsics
    sunk_share, box = _draw(points_mm, normals, dot_mm, cam_T_model, lens, floor, drawn_mm, samples)
    measured = around.points_mm, around.normals, around.free_mm, around.weights, around.is_taken
    score, area = _compare(points_mm, normals, cam_T_model, *measured, around.tolerance_mm, samples, box)
    seen = around.points_mm, around.normals, around.is_taken, around.tolerance_mm
    outline, edgeless = _outline(normals, cam_T_model, drawn_mm, samples, *seen, box)
    at_click = tuple(slice(max(at - _CLICK_PX, 0), at + _CLICK_PX + 1) for at in around.clicked)
    score -= _NO_EDGE * edgeless + _SUNK * sunk_share * area
    return ClickEvidence(score, edgeless / (outline + 20), bool((samples[at_click] >= 0).any()), samples)


@lru_cache(16)
def _spacing_mm(model: PreparedModel) -> float:
    area_mm2 = np.linalg.norm(area_vectors(model.mesh.vertices_mm, model.mesh.faces), axis=1).sum()
    return math.sqrt(area_mm2 / len(model.samples.points_mm))


@kernel
def _draw(
    points: Array,
    normals: Array,
    dot_mm: float,
    move: Floats,
    lens: Lens4,
    floor: Floats,
    drawn_mm: Array,
    samples: Ints,
) -> tuple[float, _Box]:
    """Draw the samples that face the camera as small squares. Return the share of all under the floor, and the box."""
    drawn_mm.fill(np.inf)
    samples.fill(-1)
    height, width = samples.shape
    sunk, top, bottom, left, right = 0, height, 0, width, 0
    for sample in range(len(points)):
        sunk += floor[0] * points[sample, 0] + floor[1] * points[sample, 1] + floor[2] * points[sample, 2] < -floor[3]
        x, y, z = turned_row(move, points, sample)
        x, y, z = x + move[0, 3], y + move[1, 3], z + move[2, 3]
        nx, ny, nz = turned_row(move, normals, sample)
        if z > 0 and nx * x + ny * y + nz * z < 0:
            u, v, half = lens[0] * x / z + lens[2], lens[1] * y / z + lens[3], min(max(lens[0] * dot_mm / z, 0.5), 3.0)
            first_row, end_row = max(math.ceil(v - half), 0), min(math.ceil(v + half), height)
            first_column, end_column = max(math.ceil(u - half), 0), min(math.ceil(u + half), width)
            top, bottom = min(top, first_row), max(bottom, end_row)
            left, right = min(left, first_column), max(right, end_column)
            for row in range(first_row, end_row):
                for column in range(first_column, end_column):
                    if z < drawn_mm[row, column]:
                        drawn_mm[row, column], samples[row, column] = z, sample
    return sunk / len(points), (top, bottom, left, right)


@kernel
def _compare(
    points: Array,
    normals: Array,
    move: Floats,
    seen: Floats,
    seen_normals: Floats,
    free_mm: Floats,
    weights: Floats,
    is_taken: Array,
    tolerance_mm: float,
    samples: Ints,
    box: _Box,
) -> tuple[float, int]:
    """Return the worth and the number of the drawn pixels, and clear the `samples` of those that are not explained."""
    score, area = 0.0, 0
    for row in range(box[0], box[1]):
        for column in range(box[2], box[3]):
            sample = samples[row, column]
            if sample < 0:
                continue
            at = seen[row, column, 0], seen[row, column, 1], seen[row, column, 2]
            normal = seen_normals[row, column, 0], seen_normals[row, column, 1], seen_normals[row, column, 2]
            samples[row, column], area = -1, area + 1
            x, y, z = turned_row(move, points, sample)
            x, y, z = at[0] - x - move[0, 3], at[1] - y - move[1, 3], at[2] - z - move[2, 3]
            nx, ny, nz = turned_row(move, normals, sample)
            gap = max(abs(nx * x + ny * y + nz * z), 0.4 * abs(z)) / (1.5 * tolerance_mm)
            if at[2] == 0 or (is_taken[row, column] and z < -tolerance_mm):
                score -= _UNMEASURED
            elif gap < 1:
                alike = min(max(2.5 * (nx * normal[0] + ny * normal[1] + nz * normal[2]) - 1.4, 0.0), 1.0)
                score += weights[row, column] * (1 - gap) * (0.2 + 0.8 * alike) * 1.3
                samples[row, column] = sample
            elif z > 0:
                clear_mm = free_mm[row, column] - at[2] + z
                score -= _SEEN_THROUGH * min(max(clear_mm / tolerance_mm - 1, 0.03), 1.0)
            else:  # an occluder has a thickness, so what is just in front is rather the object itself
                score -= _HIDDEN + (_BURIED - _HIDDEN) * math.exp(z / (6 * tolerance_mm))
    return score, area


@kernel
def _outline(
    normals: Array,
    move: Floats,
    drawn_mm: Array,
    samples: Ints,
    seen: Floats,
    seen_normals: Floats,
    is_taken: Array,
    tolerance_mm: float,
    box: _Box,
) -> tuple[int, int]:
    """Count the explained pixels of the outline, and those beyond which the measured surface simply goes on."""
    outline = edgeless = 0
    for row in range(max(box[0], 4), min(box[1], samples.shape[0] - 4)):
        for column in range(max(box[2], 4), min(box[3], samples.shape[1] - 4)):
            if samples[row, column] < 0:
                continue
            for down, right in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                nearest_mm = math.inf
                for step in range(1, 5):  # more than a gap between samples, and than a sensor's swelling of edges
                    nearest_mm = min(nearest_mm, drawn_mm[row + step * down, column + step * right])
                if nearest_mm < math.inf:
                    continue
                beyond, height_mm, cosine = (row + 4 * down, column + 4 * right), 0.0, 0.0
                normal = turned_row(move, normals, samples[row, column])
                for axis in range(3):
                    height_mm += normal[axis] * (seen[beyond][axis] - seen[row, column, axis])
                    cosine += normal[axis] * seen_normals[beyond][axis]
                outline += 1
                edgeless += abs(height_mm) < 0.6 * tolerance_mm and cosine > 0.85 and not is_taken[beyond]
    return outline, edgeless
