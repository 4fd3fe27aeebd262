"""The loop over poses, lights and settings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bopkit.capturing.camera import FPS, RealSense, open_camera
from bopkit.capturing.equipment import Ask, DeviceCommand, Lamps, Turntable
from bopkit.capturing.poses import STATE, PoseFolder
from bopkit.capturing.settling import SceneWatch, auto_shot, manual_shot
from bopkit.capturing.shots import LightShots, plan_shots, set_by_hand
from bopkit.converters.capture.config import CAPTURE_FILE, Config, find_config
from bopkit.converters.listing import child
from bopkit.converters.rigs.sweep.recorded import CAMERA_FILE, RecordedCamera, read_recorded
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array
from bopkit.storage import locks
from bopkit.storage.documents import write_json
from bopkit.storage.executor import Progress
from bopkit.storage.files import StrPath, is_clutter
from bopkit.storage.output import require_folder

_MOST_POSES = 100_000
_PRESET_FRAMES = FPS  # no metadata shows a preset, and the depth sensor has an auto-exposure of its own


@dataclass(frozen=True, slots=True)
class CapturedSweep:
    """What `sweep_capture` took.

    Attributes:
        folder: The sequence's folder.
        poses: The poses that this run photographed. The others were there already.
        images_each: The number of images of each pose.
        warnings: Sentences about anything that deserves a look.
    """

    folder: Path
    poses: list[int]
    images_each: int
    warnings: list[str]


def sweep_capture(
    raw: StrPath,
    sequence: str,
    *,
    poses: int,
    lamps: str | Sequence[str] | None = None,
    turntable: str | Sequence[str] | None = None,
    step_deg: float | None = None,
    start_deg: float = 0.0,
    patience_s: float = 15.0,
    serial: str | None = None,
    size: tuple[int, int] = (1280, 720),
    ask: Ask | None = None,
    progress: Progress | None = None,
) -> CapturedSweep:
    """Photograph `poses` poses with a RealSense, under every light and setting of the sequence's split.

    `raw` holds capture.toml, and the images go to `raw/sequence`. A repeat takes only the poses that are missing.
    `lamps` is a command in which {brightness} stands for the percentage. `turntable` is one that goes to {degrees},
    or else turns by {step}; `step_deg` is by default a whole turn over `poses`. Neither is run by a shell, and each
    device has `patience_s` seconds to begin. What no command does is asked of the user through `ask`, such as `input`.
    `size` is the width and height of the images, and `serial` chooses among several cameras.
    """
    config, folder = _find_places(Path(raw), sequence)
    plan, ask = plan_shots(config, sequence), ask or _nobody
    if not (1 <= poses <= _MOST_POSES and 0 < patience_s <= 3600 and all(0 < side < 1 << 15 for side in size)):
        hint = f"Give 1 to {_MOST_POSES:,} poses, a patience of up to an hour, and a size such as 1280x720."
        raise BopkitError("a number is out of range", hint)
    step_deg = 360 / poses if step_deg is None else step_deg
    lighting, turning = _commands(lamps, turntable, poses, start_deg, step_deg)
    folders = [name for light in plan for name in light.folders()]
    with locks.writing(folder / STATE):
        store = PoseFolder(folder)
        store.recover()
        taken = store.taken(folders)
        if not (due := [pose for pose in range(poses) if str(pose) not in taken]):
            return CapturedSweep(folder, [], len(folders), [])
        table = Turntable(turning, start_deg, step_deg, folder / STATE / "turntable.json", bool(taken))
        with open_camera(serial, size) as camera:
            settings = [set_by_hand(setting) for light in plan for setting in light.settings]
            camera.require_able(settings, [mode for light in plan for mode in light.depth_modes])
            warnings = _record(config, folder, camera.described(), bool(taken))
            watch = SceneWatch(camera)
            only_light = plan[0].brightness if len(plan) == 1 and not lighting else None
            lights = Lamps(lighting, watch, ask, patience_s, only_light)
            for pose in due:
                if turning:  # so that the camera sees the table turn; every pose ends under this light anyway
                    lights.set(plan[-1].brightness)
                table.go_to(pose, watch, ask, patience_s)
                for done, (name, pixels) in enumerate(_images(camera, lights, plan), 1):
                    store.add(name, pose, pixels)
                    if progress:
                        progress(f"Pose {pose}", done, len(folders))
                store.close_pose()
    return CapturedSweep(folder, due, len(folders), warnings)


def _find_places(raw: Path, sequence: str) -> tuple[Config, Path]:
    hint = f"Begin with a folder that holds {CAPTURE_FILE}, as docs/sweep-capture.md shows."
    require_folder(raw, hint)
    if (config := find_config(raw)) is None:
        raise BopkitError(f"there is no {CAPTURE_FILE}", hint, raw)
    if not sequence.strip() or not sequence.isprintable() or is_clutter(sequence) or set(sequence) & set("/\\:"):
        raise BopkitError(f"{sequence!r} cannot be a sequence's name", "Give a plain name, such as mug_train.")
    return config, child(raw, sequence) or raw / sequence


def _commands(
    lamps: str | Sequence[str] | None, turntable: str | Sequence[str] | None, poses: int, start: float, step: float
) -> tuple[DeviceCommand | None, DeviceCommand | None]:
    lighting = None if lamps is None else DeviceCommand.parse("lamp", lamps)
    turning = None if turntable is None else DeviceCommand.parse("turntable", turntable)
    if lighting and not lighting.takes("brightness"):
        raise BopkitError("the lamp command does not say how bright", "Put {brightness} where the percentage goes.")
    if turning and turning.takes("degrees") and turning.takes("step"):
        raise BopkitError("the turntable command has both {degrees} and {step}", "Keep the one that it needs.")
    if turning and not (math.isfinite(start) and 0 < abs(step) * max(poses - 1, 0.5) < 360):
        raise BopkitError(f"{poses} poses at steps of {step:g} degrees would repeat one", "Keep to one turn.")
    if start and not (turning and turning.takes("degrees")):
        raise BopkitError("a start needs a turntable command with {degrees}", "Turn the table there yourself.")
    return lighting, turning


def _nobody(request: str) -> None:
    raise BopkitError(f"somebody has to do this: {request}", "Give a command for it, or pass ask=input.")


def _record(config: Config, folder: Path, camera: RecordedCamera, has_poses: bool) -> list[str]:
    """Write down the camera for `convert`, or make sure that it is the one that took the earlier poses."""
    if not has_poses:
        write_json(folder / CAMERA_FILE, camera.document())
    elif (earlier := read_recorded(folder)) is None or earlier.identity != camera.identity:
        other = earlier.identity if earlier else "another program"
        raise BopkitError(f"its poses are from {other}, and this is {camera.identity}", "Begin a new sequence.", folder)
    if "fx" in config.camera_section(folder.name):
        return [f"{config.path}: `convert` will take the intrinsics from here, and not those that the camera states"]
    return []


def _images(camera: RealSense, lights: Lamps, plan: Sequence[LightShots]) -> Iterator[tuple[str, Array]]:
    """Take one pose's images, each with its folder."""
    for light in plan:
        lights.set(light.brightness)
        if light.depth_modes:
            camera.set_auto()  # or depth would come only as fast as the last long exposure
        for mode in light.depth_modes:
            camera.set_depth_mode(mode)
            yield light.depth_folder(mode), camera.depth(after=_PRESET_FRAMES)
        for setting in light.settings:
            _, exposure, gain = set_by_hand(setting)
            assert exposure is not None and gain is not None
            shoot = auto_shot if setting.exposure is None else manual_shot
            yield light.colour_folder(setting), shoot(camera, exposure, gain)
