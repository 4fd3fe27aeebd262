"""What the depth shows of the board and the table under it."""

from collections.abc import Sequence

import numpy as np

from bopkit.converters.rigs.board.detection import Board
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, transform_points
from bopkit.registration.fit import PosedImage, depth_and_lens, deviation
from bopkit.registration.rgbd import RgbdImage

_BAND_MM = 15.0  # depth this close to the board's plane may be the board
_LEAST_CLEARANCE_MM = 2.0


def above_board(view: PosedImage) -> PosedImage:
    """Remove the depth of the board and the table, however noisy it is, so that a flat object is not drawn to it."""
    (image, cam_T_board), heights_mm = view, -_points_on_board(view)[..., 2]
    near = heights_mm[np.abs(heights_mm) < _BAND_MM]
    level = float(np.median(near)) if len(near) else 0.0
    # The object spoils the spread above the board, but not below it.
    noise = deviation(near[near <= level] - level) if len(near) else 0.0
    is_above = heights_mm > max(level, 0) + max(4 * noise, _LEAST_CLEARANCE_MM)
    return RgbdImage(image.camera, depth_and_lens(image)[0] * is_above), cam_T_board


def board_height_mm(board: Board, views: Sequence[PosedImage]) -> float:
    """Measure how far above the board the depth puts the board itself, which is 0 if colour and depth agree."""
    points = np.concatenate([_points_on_board(view).reshape(-1, 3) for view in views])
    on_board = ((points[:, :2] > 0) & (points[:, :2] < np.multiply(board.squares, board.square_mm))).all(axis=1)
    heights_mm = -points[on_board & (np.abs(points[:, 2]) < _BAND_MM), 2]
    return float(np.median(heights_mm)) if len(heights_mm) else 0.0


def _points_on_board(view: PosedImage) -> Floats:
    """Return what each pixel shows as (H, W, 3) in the board's frame, and NaN where there is no depth."""
    image, cam_T_board = view
    depth_mm = depth_and_lens(image)[0]
    rows, columns = np.mgrid[: depth_mm.shape[0], : depth_mm.shape[1]]
    points_mm = image.camera.back_project(columns, rows, np.where(depth_mm > 0, depth_mm, np.nan))
    return transform_points(invert(cam_T_board), points_mm)
