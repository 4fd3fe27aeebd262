"""Photographs of a prop that stands on a ChArUco board on a table."""

from dataclasses import replace
from functools import cache

import numpy as np

from bopkit.converters.rigs.board.detection import Board
from bopkit.demo.scenery import TABLE, Prop, photograph
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.render import render_depth

BOARD = Board((5, 7), 40.0, 24.0, "DICT_4X4_50")
BOARD_TOML = f"""\
[board]
squares = {list(BOARD.squares)}
square_mm = {BOARD.square_mm}
marker_mm = {BOARD.marker_mm}
dictionary = "{BOARD.dictionary}"
"""
_TEXELS_PER_MM = 2
_MARGIN_MM = 15
_INK, _PAPER = 25, 215
_FINE = 2  # samples across a pixel


@cache
def _print() -> tuple[Array, Floats]:
    """The printed sheet, and the homography from its texels to the board's millimetres."""
    import cv2

    size = [round((count * BOARD.square_mm + 2 * _MARGIN_MM) * _TEXELS_PER_MM) for count in BOARD.squares]
    white = BOARD.pattern().generateImage(size, marginSize=_MARGIN_MM * _TEXELS_PER_MM) > 0
    sheet = cv2.GaussianBlur(np.where(white, _PAPER, _INK).astype(np.uint8), (0, 0), 0.7)
    step_mm = 1 / _TEXELS_PER_MM
    first_mm = step_mm / 2 - _MARGIN_MM
    return np.dstack([sheet] * 3), np.array([[step_mm, 0, first_mm], [0, step_mm, first_mm], [0, 0, 1]])


def _sampled(camera: Pinhole, times: int, shift_px: float) -> Pinhole:
    """An OpenCV camera with `times` as many pixels each way, whose centres lie at `shift_px`."""
    cx, cy = ((centre + 0.5) * times - 0.5 + shift_px for centre in (camera.cx, camera.cy))
    return Pinhole(camera.width * times, camera.height * times, camera.fx * times, camera.fy * times, cx, cy)


def photograph_on_board(
    camera: Pinhole, cam_T_board: Floats, prop: Prop, board_T_model: Floats
) -> tuple[Array, Floats]:
    """Colour, and depth in millimetres. As in OpenCV, the centres of `camera`'s pixels are at whole numbers."""
    import cv2

    cam_T_model = cam_T_board @ board_T_model
    fine = _sampled(camera, _FINE, 0.0)
    sheet, board_H_sheet = _print()
    image_H_sheet = fine.matrix @ cam_T_board[:3, [0, 1, 3]] @ board_H_sheet
    colour = cv2.warpPerspective(sheet, image_H_sheet, (fine.width, fine.height), borderValue=TABLE.colour)

    for_renderer = _sampled(camera, _FINE, 0.5)
    box = render_depth(prop.mesh, cam_T_model, for_renderer).window
    if min(box.shape) > 1:
        height, width = box.shape
        crop = replace(fine, width=width, height=height, cx=for_renderer.cx - box.left, cy=for_renderer.cy - box.top)
        prop_colour, prop_depth_mm = photograph(crop, [(prop, cam_T_model)])
        np.copyto(colour[box.slices_in(fine.window)], prop_colour, where=(prop_depth_mm > 0)[..., None])

    table_mm, prop_mm = (
        render_depth(mesh, pose, _sampled(camera, 1, 0.5)).within(camera.window)
        for mesh, pose in ((TABLE.mesh, cam_T_board @ np.diag([1.0, -1, -1, 1])), (prop.mesh, cam_T_model))
    )
    colour = cv2.resize(colour, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return colour, np.where(prop_mm > 0, prop_mm, table_mm)
