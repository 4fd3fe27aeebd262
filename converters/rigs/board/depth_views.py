"""Small depth images of an object on a board, and how well a pose of the object explains them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Window
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import invert, transform_points
from bopkit.geometry.render import render_depth

_MOST_PIXELS = 160 * 160
_BOARD_BAND_MM = 15.0  # depth this close to the board's plane may be the board
_LEAST_CLEARANCE_MM = 2.0
_TOLERANCE_MM, _TOLERANCE_PER_MM = 3.0, 0.01  # depth sensors err in proportion to the distance
_MOST_SEEN_THROUGH = 0.2


def deviation(errors: Floats) -> float:
    """The standard deviation about zero, unmoved by outliers."""
    return 1.4826 * float(np.median(np.abs(errors)))


@dataclass(frozen=True, slots=True)
class DepthView:
    camera: Pinhole  # as in OpenCV, the centres of its pixels are at whole numbers
    cam_T_board: Floats
    depth_mm: Floats  # 0 where there is none

    def around(self, box_mm: Floats, board_T_model: Floats) -> Self | None:
        """The part that shows a box (low, high) of the model's frame, thinned to a bounded size."""
        corners = transform_points(self.cam_T_board @ board_T_model, np.array(list(itertools.product(*box_mm.T))))
        camera, window = self.camera, self.camera.window
        if corners[:, 2].min() > 0:
            pixels = camera.project(corners)
            window = window.intersection(Window(*map(int, [*pixels.min(axis=0), *pixels.max(axis=0) + 1])))
        if window.is_empty:
            return None
        step = math.ceil(math.sqrt(math.prod(window.shape) / _MOST_PIXELS))
        depth_mm = self.depth_mm[window.slices][::step, ::step].astype(np.float32)
        intrinsics = camera.fx, camera.fy, camera.cx - window.left, camera.cy - window.top
        height, width = depth_mm.shape
        return replace(self, camera=Pinhole(width, height, *(value / step for value in intrinsics)), depth_mm=depth_mm)

    def rendered(self, mesh: Mesh, board_T_model: Floats) -> Self:
        """What this view would hold if it showed only the model."""
        camera = replace(self.camera, cx=self.camera.cx + 0.5, cy=self.camera.cy + 0.5)
        return replace(
            self, depth_mm=render_depth(mesh, self.cam_T_board @ board_T_model, camera).within(camera.window)
        )

    def points_on_board(self) -> Floats:
        rows, columns = np.nonzero(self.depth_mm > 0)
        rays: Array = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(self.camera.matrix).T
        return transform_points(invert(self.cam_T_board), rays * self.depth_mm[rows, columns, None])

    def points_above_board(self) -> Floats:
        """Without the board and the table, however noisy their depth is."""
        points = self.points_on_board()
        heights = -points[:, 2]
        near = heights[np.abs(heights) < _BOARD_BAND_MM]
        level = float(np.median(near)) if len(near) else 0.0
        # The object spoils the spread above the board, but not below it.
        noise = deviation(near[near <= level] - level) if len(near) else 0.0
        return points[heights > max(level, 0) + max(4 * noise, _LEAST_CLEARANCE_MM)]


def board_height_mm(views: Sequence[DepthView], size_mm: Floats) -> float:
    """How far above the board the depth puts the board itself: 0 if colour and depth agree."""
    heights = []
    for view in views:
        points = view.points_on_board()
        on_board = ((points[:, :2] > 0) & (points[:, :2] < size_mm)).all(axis=1)
        heights.append(-points[on_board & (np.abs(points[:, 2]) < _BOARD_BAND_MM), 2])
    found = np.concatenate(heights)
    return float(np.median(found)) if len(found) else 0.0


class Agreement(NamedTuple):
    residual_mm: float  # the median of |captured - rendered| over the model's pixels
    share: float  # of those pixels, the ones within a sensor's error
    contradicting_views: int  # these see through the model, which no occluder explains


def agreement(mesh: Mesh, board_T_model: Floats, views: Sequence[DepthView]) -> Agreement:
    errors: list[Array] = []
    agreeing = contradicting = 0
    for view in views:
        rendered_mm = view.rendered(mesh, board_T_model).depth_mm
        both = (rendered_mm > 0) & (view.depth_mm > 0)
        behind_mm = view.depth_mm[both] - rendered_mm[both]
        tolerance_mm = np.maximum(_TOLERANCE_MM, _TOLERANCE_PER_MM * rendered_mm[both])
        agreeing += int(np.count_nonzero(np.abs(behind_mm) <= tolerance_mm))
        contradicting += int(np.count_nonzero(behind_mm > tolerance_mm) > _MOST_SEEN_THROUGH * len(behind_mm))
        errors.append(np.abs(behind_mm))
    pooled = np.concatenate(errors)
    if not len(pooled):
        return Agreement(math.inf, 0.0, 0)
    return Agreement(float(np.median(pooled)), agreeing / len(pooled), contradicting)
