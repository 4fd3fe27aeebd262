"""A capture for the `ego` rig: somebody in Aria glasses swings a bat and carries two cans."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bopkit.codecs.meshes.ply import encode_ply
from bopkit.demo.motion import START_S, Take
from bopkit.demo.recordings import write_motive, write_mps, write_vrs
from bopkit.demo.scenery import CAN, Prop, photograph, prism, turned
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.poses import invert, rigid
from bopkit.storage.files import write_bytes

_DISTORTION = (0.39, -0.37, -0.18, 1.62, -2.03, 0.74, 4e-4, -2e-4, -6e-4, 1e-4, 3e-4, 2e-4)
CAMERA = Fisheye(352, 352, 152.5, 152.5, 174.8, 177.1, _DISTORTION, 176.875)
DEVICE_T_CAM = turned(-90, (-4, -12, -5))
BAT = Prop("bat", prism([(0, 0), (260, -22), (300, 0), (300, 30), (260, 52), (0, 30)], 0, 35), (215, 85, 60))
_BAT_T_MESH = turned(-90, (-15, 120, -20))
PROPS = {"Bat": (BAT, _BAT_T_MESH), "CanLeft": (CAN, rigid()), "CanRight": (CAN, rigid())}  # with body_T_model
_SEQUENCES = {
    "batting": ("train,sports,normal,no", 1.0),
    "repair": ("val,maintenance,low,no", 0.4),
    "rescue": ("test,emergency,warning,yes", 0.7),
}
CONFIG = f"""\
name = "bopkit-ego-demo"
license = "cc0-1.0"
description = "A bat and two cans seen through simulated Aria glasses, rendered by bopkit's demo."
rig = "ego"
protocol = "egoxtreme"

[units]
model = "mm"

[mocap]
headset = "Aria"

[objects.bat]
id = 1
model = "models/bat.ply"
bodies = ["Bat"]
body_T_model = {_BAT_T_MESH.round(9).ravel().tolist()}

[objects.can]
id = 2
model = "models/can.ply"
bodies = ["CanLeft", "CanRight"]
symmetries_continuous = [{{ axis = [0, 0, 1] }}]
"""


def write_capture(raw: Path, frames: int = 24) -> None:
    write_description(raw, {name: cells for name, (cells, _) in _SEQUENCES.items()})
    for seed, (name, (_, brightness)) in enumerate(_SEQUENCES.items()):
        take = Take(seed, duration_s=15)
        write_sequence(raw / name, take, frame_times_s(take, frames), {"Aria": take.dropouts("Aria")}, brightness)


def write_description(raw: Path, sequences: Mapping[str, str]) -> None:
    """Everything but the recordings. Each sequence has its split, scenario, light and smoke, with commas between."""
    write_bytes(raw / "capture.toml", CONFIG.encode())
    listed = "".join(f"{name},{cells}\n" for name, cells in sequences.items())
    write_bytes(raw / "sequences.csv", f"sequence,split,scenario,light,smoke\n{listed}".encode())
    for prop in (BAT, CAN):
        write_bytes(raw / "models" / f"{prop.name}.ply", encode_ply(prop.mesh, binary=False))


def frame_times_s(take: Take, frames: int) -> Floats:
    return START_S + (np.arange(frames) + 0.5) * take.duration_s / frames


def world_T_body(take: Take, name: str, times_s: Floats) -> Floats:
    if name.startswith("Can"):
        return take.world_T_carried(times_s, (-150 if name == "CanLeft" else 150, 60, 480))
    return take.world_T_bat(times_s) if name == "Bat" else take.world_T_headset(times_s)


def cam_T_mesh(take: Take, name: str, times_s: Floats) -> Floats:
    """The truth, for the mesh as it is in its file."""
    return invert(take.world_T_head(times_s)) @ world_T_body(take, name, times_s) @ PROPS[name][1]


def write_sequence(
    folder: Path, take: Take, times_s: Floats, hidden_s: Mapping[str, Sequence[tuple[float, float]]], brightness: float
) -> None:
    placed = [[(prop, pose) for pose in cam_T_mesh(take, name, times_s)] for name, (prop, _) in PROPS.items()]
    images = ((photograph(CAMERA, props)[0] * brightness).astype(np.uint8) for props in zip(*placed, strict=True))
    write_vrs(folder / "recording.vrs", CAMERA, DEVICE_T_CAM, np.rint(times_s * 1e9).astype(np.int64).tolist(), images)
    slam = take.slam(lambda at_s: take.world_T_head(at_s) @ invert(DEVICE_T_CAM))
    write_mps(folder / "closed_loop_trajectory.csv", slam)
    bodies = {}
    for name in ("Aria", *PROPS):
        track = take.mocap(name, partial(world_T_body, take, name), hidden_s.get(name, ()))
        bodies[name] = np.full((take.mocap_samples, 4, 4), np.nan)
        bodies[name][np.rint(track.times_s * take.mocap_hz).astype(int)] = track.world_T_body
    write_motive(folder / "mocap.csv", take.mocap_hz, 0, bodies)
