"""Folders with one matrix file for each frame, read as capture.toml declares them."""

from collections.abc import Collection, Iterable
from pathlib import Path

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.frame_names import files_by_frame
from bopkit.converters.formats.matrices import MATRIX_SUFFIXES, read_pose
from bopkit.converters.trajectories.convention import Convention, ConventionKeys
from bopkit.converters.trajectories.path import CameraPath
from bopkit.errors import DataError, counted, some
from bopkit.geometry import poses
from bopkit.geometry.arrays import Floats

CAMERA_POSES_FOLDER = "camera_poses"
_KEYS = ConventionKeys("[poses] camera", "[poses] axes", "[units] pose")
SUPPLIED = "supplied with the capture"


def in_opencv_axes(config: Config, declared: Floats, is_inverse: bool) -> Floats:
    cam_T_source = poses.invert(declared) if is_inverse else declared
    return poses.OPENCV_T_OPENGL @ cam_T_source if config.section("poses").get("axes") == "opengl" else cam_T_source


def read_matrix_files(
    config: Config, folder: Path, stems: Collection[str], excluded: Collection[str] = ()
) -> dict[str, Floats]:
    """Read each frame's (4, 4) pose in millimetres, with the direction and axes of its file, by folded stem."""
    found = files_by_frame(folder, MATRIX_SUFFIXES, {*stems, *excluded})
    paths = {stem: path for stem, path in found.items() if stem not in excluded}
    if strays := sorted(paths.keys() - set(stems)):
        raise DataError(f"there is no image for frame {some(strays)}", "Name each file as its image is named.", folder)
    mm_per_unit = config.mm_per_unit("pose")
    return {stem: read_pose(path, mm_per_unit) for stem, path in paths.items()}


def read_pose_folder(
    config: Config, folder: Path, stems: Collection[str], excluded: Collection[str], is_inverse: bool
) -> dict[str, Floats]:
    """Read cam_T_source in millimetres and OpenCV's axes, by folded stem."""
    declared = read_matrix_files(config, folder, stems, excluded)
    return {stem: in_opencv_axes(config, pose, is_inverse) for stem, pose in declared.items()}


def unposed_warning(folder: Path, stems: Iterable[str], posed: Collection[str]) -> list[str]:
    lost = [stem for stem in stems if stem not in posed]
    return [f"{folder}: left out {counted(len(lost), 'frame')} without a pose ({some(lost)})"] if lost else []


def read_camera_poses(config: Config, folder: Path, stems: Collection[str], excluded: Collection[str]) -> CameraPath:
    """Read camera_poses/, which is `folder`."""
    direction = config.section("poses").get("camera")
    if direction is None:
        hint = 'Set it to "camera_to_world" (the camera\'s place in the world) or "world_to_camera" (extrinsics).'
        raise config.error("[poses]", f"camera is not set, and {CAMERA_POSES_FOLDER}/ could run either way", hint)
    cam_T_world = read_pose_folder(config, folder, stems, excluded, direction == "camera_to_world")
    if not cam_T_world:
        raise DataError("no frame has a pose", "Add FRAME.txt or FRAME.npy for each frame.", folder)
    convention = Convention(direction, config.section("poses").get("axes", "opencv"), config.mm_per_unit("pose"), _KEYS)
    warnings = unposed_warning(folder, stems, cam_T_world)
    return CameraPath(cam_T_world, SUPPLIED, folder, warnings=warnings, convention=convention)
