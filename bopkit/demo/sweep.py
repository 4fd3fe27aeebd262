"""A capture for the `sweep` rig: an object on a ChArUco board on a turntable, under a small grid of settings."""

import itertools
from pathlib import Path

import numpy as np

from bopkit.codecs import png
from bopkit.codecs.meshes.ply import encode_ply
from bopkit.demo.board import BOARD_TOML, photograph_on_board
from bopkit.demo.scenery import BRACKET, looking_at, turned
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import rigid
from bopkit.storage.files import write_bytes

CAMERA = Pinhole(640, 480, 800.0, 800.0, 319.5, 239.5)
# The board's z points into it, so an upright object is turned over.
BOARD_T_MODEL = rigid(np.diag([1.0, -1.0, -1.0]), (50, 175, 0))
_WORLD_T_BOARD = rigid(np.diag([1.0, -1.0, -1.0]), (-100, 140, 0))
_LIGHTS, _START_GAINS = (25, 50), (16, 80)
# The turntable's angles, the exposures, the gains and the depth modes.
_SEQUENCES = {
    "train": ((0, 120, 240), (78, 312), (0, 64), (0,)),
    "test": ((50, 170, 290), (39, 156), (16, 48), (0, 1)),
}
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
    write_bytes(raw / "capture.toml", (_CONFIG + "".join(grids)).encode())
    write_bytes(
        raw / "sequences.csv", b"sequence,split,object\nbracket_train,train,bracket\nbracket_test,test,bracket\n"
    )
    write_bytes(raw / "models/bracket.ply", encode_ply(BRACKET.mesh, binary=False))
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
