"""A capture for the `ego` rig: somebody in Aria glasses swings a bat and carries two cans.

True poses are functions of the device's time, in a mocap world whose y is up.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from bopkit.converters.trajectories.timed import Trajectory
from bopkit.demo.recordings import write_motive, write_mps, write_vrs
from bopkit.demo.scenery import CAN, Prop, describe_capture, photograph, prism, turned
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.poses import invert, rigid

START_S = 150.0  # by the device's clock
_NOISE_MM, _NOISE_DEG = 0.2, 0.1  # on each axis
_DRIFT_MM_S, _DRIFT_DEG_S = 20 / 60, 0.3 / 60
_SWING_MM_S, _SWING_RAD, _REACH_MM = 5000, 0.55, 600
_MOCAP_LEAD_S = 0.7
# The wearer's axes are a camera's: x right, y down, z forward.
_UPRIGHT = np.diag([-1.0, -1.0, 1.0, 1.0])


def _pose(rotvec_rad: ArrayLike = (0, 0, 0), translation_mm: ArrayLike = (0, 0, 0)) -> Floats:
    return rigid(Rotation.from_rotvec(np.array(rotvec_rad, float)).as_matrix(), translation_mm)


@dataclass(frozen=True, slots=True)
class SimulatedTake:
    seed: int
    duration_s: float = 55.0
    mocap_hz: float = 120.0

    @property
    def mocap_samples(self) -> int:
        return int((self.duration_s + 3) * self.mocap_hz)

    def _random(self, topic: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *topic.encode()])

    def _sway(self, topic: str, times_s: Floats, sizes: ArrayLike, low_hz: float, high_hz: float) -> Floats:
        """Return smooth random motion on three axes, of about these sizes."""
        random = self._random(topic)
        rates_hz, phases = random.uniform(low_hz, high_hz, (3, 5)), random.random((3, 5))
        sway = np.sin(2 * np.pi * (rates_hz * times_s[:, None, None] + phases)).sum(axis=2) / 2
        return np.asarray(sway * np.asarray(sizes))

    def _torso(self, times_s: Floats) -> Floats:
        place_mm = self._sway("walk", times_s, (1200, 30, 1200), 0.02, 0.15)
        place_mm += self._sway("steps", times_s, (8, 12, 8), 1.5, 2.0) + np.array([0, 1650, 0])
        return _pose(self._sway("heading", times_s, (0, 1.2, 0), 0.02, 0.12), place_mm) @ _UPRIGHT

    def world_T_head(self, times_s: Floats) -> Floats:
        """Return the head's (N, 4, 4) poses, with the axes of an upright camera."""
        look_rad = self._sway("look", times_s, (0.13, 0.18, 0.06), 0.15, 1.1)
        return self._torso(times_s) @ _pose(look_rad) @ _pose(translation_mm=(0, -60, 90))

    def world_T_bat(self, times_s: Floats) -> Floats:
        cycles = _SWING_MM_S / (_REACH_MM * _SWING_RAD) * times_s
        swing_rad = _SWING_RAD * np.sin(cycles) * np.sin(0.7 * times_s + self.seed) ** 2
        wrist = _pose(self._sway("wrist", times_s, (0.4, 0.4, 0.4), 0.2, 1.5), (0, 40, _REACH_MM))
        return self._torso(times_s) @ _pose(np.outer(swing_rad, (0, 1, 0))) @ wrist

    def world_T_carried(self, times_s: Floats, place_mm: tuple[float, float, float]) -> Floats:
        """Return the poses of something held at this place before the wearer."""
        return self._torso(times_s) @ _pose(self._sway(str(place_mm), times_s, (0.5, 0.5, 0.5), 0.1, 0.6), place_mm)

    def world_T_headset(self, times_s: Floats) -> Floats:
        """Return the poses of the marker body on the glasses."""
        random = self._random("markers")
        return self.world_T_head(times_s) @ _pose(random.normal(0, 2, 3), random.uniform(-60, 60, 3))

    def mocap_times_s(self, times_s: Floats) -> Floats:
        skew = self._random("clock").uniform(-80e-6, 80e-6)
        return (times_s - START_S + _MOCAP_LEAD_S + self._random("start").random()) * (1 + skew)

    def dropouts(self, topic: str) -> list[tuple[float, float]]:
        """Choose one second in every twelve, by the device's clock."""
        starts_s = START_S + np.arange(2, self.duration_s - 6, 12)
        return [(start, start + 1) for start in (starts_s + self._random(topic).uniform(0, 4, len(starts_s))).tolist()]

    def slam(self, world_T_device: Callable[[Floats], Floats]) -> Trajectory:
        """Simulate what the glasses report: 1 kHz, drifting, in a world of their own whose z is up."""
        elapsed_s = np.arange(0, self.duration_s, 0.001)
        random = self._random("drift")
        turn, move = (
            np.outer(elapsed_s, size * Rotation.random(random_state=random).apply((1, 0, 0)))
            + self._sway(topic, elapsed_s, size * 2, 0.01, 0.08)
            for topic, size in (("turn", np.radians(_DRIFT_DEG_S)), ("move", _DRIFT_MM_S))
        )
        slam_T_world = _pose((0, 0, random.uniform(-3, 3)), random.uniform(-3000, 3000, 3)) @ _pose((np.pi / 2, 0, 0))
        return Trajectory(START_S + elapsed_s, slam_T_world @ _pose(turn, move) @ world_T_device(START_S + elapsed_s))

    def mocap(
        self, name: str, world_T_body: Callable[[Floats], Floats], hidden_s: Sequence[tuple[float, float]] = ()
    ) -> Trajectory:
        """Simulate what the mocap system reports of a body that is hidden between these device times."""
        mocap_s = np.arange(self.mocap_samples) / self.mocap_hz
        at_zero_s, at_one_s = self.mocap_times_s(np.array([START_S, START_S + 1]))
        times_s = START_S + (mocap_s - at_zero_s) / (at_one_s - at_zero_s)
        turns, moves = self._random(name).normal(size=(2, len(times_s), 3))
        poses = world_T_body(times_s) @ _pose(np.radians(_NOISE_DEG) * turns, _NOISE_MM * moves)
        is_seen = np.ones(len(times_s), bool)
        for start_s, end_s in hidden_s:
            is_seen &= (times_s < start_s) | (times_s > end_s)
        return Trajectory(mocap_s[is_seen], poses[is_seen])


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
        take = SimulatedTake(seed, duration_s=15)
        write_sequence(raw / name, take, frame_times_s(take, frames), {"Aria": take.dropouts("Aria")}, brightness)


def write_description(raw: Path, sequences: Mapping[str, str]) -> None:
    """Write all but the recordings. Each sequence has its split, scenario, light and smoke, with commas between."""
    listed = [f"{name},{cells}" for name, cells in sequences.items()]
    describe_capture(raw, CONFIG, ["sequence,split,scenario,light,smoke", *listed], (BAT, CAN))


def frame_times_s(take: SimulatedTake, frames: int) -> Floats:
    return START_S + (np.arange(frames) + 0.5) * take.duration_s / frames


def world_T_body(take: SimulatedTake, name: str, times_s: Floats) -> Floats:
    if name.startswith("Can"):
        return take.world_T_carried(times_s, (-150 if name == "CanLeft" else 150, 60, 480))
    return take.world_T_bat(times_s) if name == "Bat" else take.world_T_headset(times_s)


def cam_T_mesh(take: SimulatedTake, name: str, times_s: Floats) -> Floats:
    """Return the true poses of the mesh as it is in its file."""
    return invert(take.world_T_head(times_s)) @ world_T_body(take, name, times_s) @ PROPS[name][1]


def write_sequence(
    folder: Path,
    take: SimulatedTake,
    times_s: Floats,
    hidden_s: Mapping[str, Sequence[tuple[float, float]]],
    brightness: float,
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
