"""A capture for the `sweep` rig: an object on a ChArUco board on a turntable, under a small grid of settings."""

import itertools
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from bopkit.codecs import png
from bopkit.converters.rigs.board.detection import Board
from bopkit.demo.scenery import BRACKET, TABLE, Prop, describe_capture, looking_at, photograph, turned
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import rigid
from bopkit.geometry.render import render_depth
from bopkit.storage.files import write_bytes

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
    """Return the printed sheet, and the homography from its texels to the board's millimetres."""
    import cv2

    size = [round((count * BOARD.square_mm + 2 * _MARGIN_MM) * _TEXELS_PER_MM) for count in BOARD.squares]
    white = BOARD.pattern().generateImage(size, marginSize=_MARGIN_MM * _TEXELS_PER_MM) > 0
    sheet = cv2.GaussianBlur(np.where(white, _PAPER, _INK).astype(np.uint8), (0, 0), 0.7)
    step_mm = 1 / _TEXELS_PER_MM
    first_mm = step_mm / 2 - _MARGIN_MM
    return np.dstack([sheet] * 3), np.array([[step_mm, 0, first_mm], [0, step_mm, first_mm], [0, 0, 1]])


def _sampled(camera: Pinhole, times: int, shift_px: float) -> Pinhole:
    """Return an OpenCV camera with `times` as many pixels each way, whose centres lie at `shift_px`."""
    cx, cy = ((centre + 0.5) * times - 0.5 + shift_px for centre in (camera.cx, camera.cy))
    return Pinhole(camera.width * times, camera.height * times, camera.fx * times, camera.fy * times, cx, cy)


def photograph_on_board(
    camera: Pinhole, cam_T_board: Floats, prop: Prop, board_T_model: Floats
) -> tuple[Array, Floats]:
    """Render colour, and depth in millimetres. As in OpenCV, `camera` has its pixel centres at whole numbers."""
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


CAMERA = Pinhole(640, 480, 800.0, 800.0, 319.5, 239.5)
# The board's z points into it, so an upright object is turned over.
BOARD_T_MODEL = rigid(np.diag([1.0, -1.0, -1.0]), (50, 175, 0))
_WORLD_T_BOARD = rigid(np.diag([1.0, -1.0, -1.0]), (-100, 140, 0))
_LIGHTS, _START_GAINS = (25, 50), (16, 80)
# The turntable's angles, the exposures, the gains and the depth modes.
_SEQUENCES = {"train": ((0, 120, 240), (78, 312), (0, 64), (0,)), "test": ((50, 170, 290), (39, 156), (16, 48), (0, 1))}
_DEPTH_NOISE_MM = (1.5, 0.5)
_GRIDS = """
[grids.{name}_def]
sequences = "{name}"
brightness = [50]
rgb = ["AE"]
depth_mode = [0]
within = "{name}_var"

[grids.{name}_var]
sequences = "{name}"
brightness = {lights}
rgb = ["AE"]
exposure = {exposures}
gain = {gains}
depth_mode = {modes}
"""
_CONFIG = f"""\
name = "bopkit-sweep-demo"
license = "cc0-1.0"
description = "A bracket on a turntable under several lights and sensor settings, rendered by bopkit's demo."
rig = "sweep"
# protocol = "senseshift6d" would ask for all 625 of that benchmark's combinations, so the [grids] below
# declare four small splits of the same names. `bopkit eval --metrics senseshift6d` scores them its way.

[units]
model = "mm"
depth = 0.1

[camera]
fx = {CAMERA.fx}
fy = {CAMERA.fy}
cx = {CAMERA.cx}
cy = {CAMERA.cy}

{BOARD_TOML}
[objects.bracket]
id = 1
model = "models/bracket.ply"
board_T_model = {BOARD_T_MODEL.ravel().tolist()}
"""


def cam_T_board(degrees: float) -> Floats:
    return looking_at((0, 0, 0), (0, -330, 520)) @ turned(degrees) @ _WORLD_T_BOARD


def _exposed(colour: Array, light: float) -> bytes:
    return png.encode((np.minimum(np.arange(256) * light**0.45, 255)).astype(np.uint8)[colour])


def write_capture(raw: Path) -> None:
    grids = (
        _GRIDS.format(name=name, lights=list(_LIGHTS), exposures=list(exposures), gains=list(gains), modes=list(modes))
        for name, (_, exposures, gains, modes) in _SEQUENCES.items()
    )
    listed = [f"bracket_{split},{split},bracket" for split in _SEQUENCES]
    describe_capture(raw, _CONFIG + "".join(grids), ["sequence,split,object", *listed], [BRACKET])
    rng = np.random.default_rng(0)
    for name, (angles, exposures, gains, modes) in _SEQUENCES.items():
        for pose, degrees in enumerate(angles):
            colour, depth_mm = photograph_on_board(CAMERA, cam_T_board(degrees), BRACKET, BOARD_T_MODEL)
            for brightness in _LIGHTS:
                folder = raw / f"bracket_{name}" / f"B{brightness}"
                lights = {f"AEG{gain}": 0.8 + gain / 400 for gain in _START_GAINS}
                for exposure, gain in itertools.product(exposures, gains):
                    lights[f"E{exposure}G{gain}"] = brightness / 50 * exposure / 312 * 2 ** (gain / 48)
                if (name, pose, brightness) == ("test", 2, 50):  # for the settling check to find
                    lights["E156G48"] /= 5
                for setting, light in lights.items():
                    write_bytes(folder / "rgb" / setting / f"{pose}.png", _exposed(colour, light))
                for mode in modes:
                    noisy_mm = depth_mm + (depth_mm > 0) * rng.normal(0, _DEPTH_NOISE_MM[mode], depth_mm.shape)
                    write_bytes(
                        folder / f"depth/{mode}/{pose}.png", png.encode(np.rint(noisy_mm * 10).astype(np.uint16))
                    )
