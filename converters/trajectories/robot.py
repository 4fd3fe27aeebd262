"""The path of a camera that a robot carries, from the poses of its flange. The world is the robot's base."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bopkit.codecs.text import CsvTable, read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.frame_names import FrameFinder
from bopkit.converters.capture.objects import read_transform
from bopkit.converters.capture.rgbd import LazyImages
from bopkit.converters.formats.pose_rows import MATRIX, QUATERNION, TRANSLATION, read_rotations
from bopkit.converters.listing import child
from bopkit.converters.trajectories.board import follow_board
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.pose_files import read_matrix_files, unposed_warning
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, rigid
from bopkit.model import Survey

FROM_ROBOT = "carried by a robot's flange poses"
_ANGLES = ("rx", "ry", "rz")
_MOUNT_KEY = "[robot] flange_T_camera"


def find_flange_poses(folder: Path) -> list[Path | None]:
    return [child(folder, "flange_poses.csv"), child(folder, "flange_poses")]


def read_robot_path(config: Config, file: Path, footage: Footage, survey: Survey) -> CameraPath:
    stems = [frame.stem for frame in footage.frames]
    if file.is_dir():
        listed, warnings = read_matrix_files(config, file, footage.stems), list[str]()
    else:
        listed, warnings = _read_flange_table(config, file, footage.stems)
    base_T_flange = {stem: listed[stem] for stem in stems if stem in listed}
    if not base_T_flange:
        raise DataError("no frame has a pose", "Give the flange's pose for each image.", file)
    if numbers := config.section("robot").get("flange_T_camera"):
        flange_T_camera = read_transform(config, _MOUNT_KEY, numbers)
    else:
        flange_T_camera, notice = _calibrate(config, file, footage, survey, base_T_flange)
        warnings.append(notice)
    cam_T_world = {stem: invert(pose @ flange_T_camera) for stem, pose in base_T_flange.items()}
    return CameraPath(cam_T_world, FROM_ROBOT, file, warnings=warnings + unposed_warning(file, stems, cam_T_world))


def _read_flange_table(config: Config, file: Path, stems: frozenset[str]) -> tuple[dict[str, Floats], list[str]]:
    table, frames, rows = read_table(file, ["frame", *TRANSLATION]), FrameFinder(stems), dict[str, int]()
    for row, name in enumerate(table.columns["frame"]):
        if (stem := frames.find(name)) is None:
            raise table.error(row, f"there is no image for frame {name!r}", "Give the image's file name.")
        if rows.setdefault(stem, row) != row:
            raise table.error(row, f"frame {name} is listed twice", "Remove one of its rows.")
    forms = [columns for columns in (QUATERNION, MATRIX, _ANGLES) if table.has(columns)]
    if len(forms) != 1:
        hint = "Give one of these sets of columns: qx, qy, qz, qw; r11 to r33; or rx, ry, rz."
        raise DataError(f"there {'is more than one' if forms else 'is no whole'} rotation", hint, file)
    if not rows:
        return {}, []
    rotations = _rotations_from_angles(config, table) if forms[0] == _ANGLES else read_rotations(table)
    poses = rigid(rotations, table.numbers(TRANSLATION) * config.mm_per_unit("pose"))
    return dict(zip(rows, poses, strict=True)), table.unused_columns(("frame", *TRANSLATION, *forms[0]))


def _rotations_from_angles(config: Config, table: CsvTable) -> Floats:
    from scipy.spatial.transform import Rotation

    form, unit = map(config.section("robot").get, ("rotation", "angles"))
    if form is None or unit is None:
        hint = 'Set rotation to "rotvec", "fixed_xyz" or "fixed_zyx", and angles to "deg" or "rad".'
        raise config.error("[robot]", f"rx, ry and rz in {table.path.name} could be meant in several ways", hint)
    angles, degrees = table.numbers(_ANGLES), unit == "deg"
    for row in np.flatnonzero(np.abs(angles).max(axis=1) > (720 if degrees else 4 * np.pi))[:1]:
        raise table.error(row, f"an angle is over two whole turns in {unit}", "Check [robot] angles in capture.toml.")
    if form == "rotvec":
        return Rotation.from_rotvec(angles, degrees).as_matrix()
    order = form.removeprefix("fixed_")
    return Rotation.from_euler(order, angles[:, list(map("xyz".index, order))], degrees).as_matrix()


def _calibrate(
    config: Config, file: Path, footage: Footage, survey: Survey, base_T_flange: Mapping[str, Floats]
) -> tuple[Floats, str]:
    """Return flange_T_camera as the board or odometry shows it, and a notice that tells it to the user."""
    from bopkit.converters.trajectories.robot_calibration import calibrate_hand_eye, require_telling

    with located(file):
        require_telling(np.array(list(base_T_flange.values())))
    if "board" in config.values:
        way, cam_T_world = "the board", follow_board(config, file.parent, footage, survey).cam_T_world
    elif footage.has_depth:
        way, (found,) = "odometry", survey("Following the camera", _follow_camera, [footage], len(footage.frames))
        cam_T_world = {stem: np.array(pose) for stem, pose in found.items()}
    else:
        hint = "Set it: 16 numbers, row by row, in mm. Or record depth, or a [board], and bopkit finds it."
        raise config.error(_MOUNT_KEY, "the camera's place on the flange is not set", hint)
    shared = [stem for stem in base_T_flange if stem in cam_T_world]
    with located(file):
        mount = calibrate_hand_eye(
            *(np.array([poses[stem] for stem in shared]) for poses in (base_T_flange, cam_T_world))
        )
    cause = f"found the camera's place on the flange from {way}, which the robot follows to {mount.error_mm:.1f} mm"
    setting = f"flange_T_camera = {mount.flange_T_camera.round(6).ravel().tolist()}"
    return mount.flange_T_camera, f"{file}: {cause}; to keep it, put this under [robot] in capture.toml:\n{setting}"


def _follow_camera(footage: Footage) -> dict[str, list[list[float]]]:
    from bopkit.registration.odometry import estimate_path

    poses = zip(footage.frames, estimate_path(LazyImages(footage)), strict=True)
    return {frame.stem: pose.tolist() for frame, pose in poses if pose is not None}
