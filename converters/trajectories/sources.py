"""The table of the files that can hold a camera's path, and reading the one that a sequence has."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.listing import child
from bopkit.converters.trajectories.board import follow_board
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.pose_files import CAMERA_POSES_FOLDER, read_camera_poses
from bopkit.converters.trajectories.robot import find_flange_poses, read_robot_path
from bopkit.converters.trajectories.saved import PATH_FILE, read_saved
from bopkit.errors import some
from bopkit.model import Survey


class PathSource(NamedTuple):
    find: Callable[[Path], Iterable[Path | None]]  # in a sequence's folder, from a quick look
    read: Callable[[Config, Path, Footage, Survey], CameraPath]  # one of the files found


def _read_camera_poses(config: Config, folder: Path, footage: Footage, survey: Survey) -> CameraPath:
    return read_camera_poses(config, folder, [frame.stem for frame in footage.frames], footage.left_out)


SOURCES = (
    PathSource(lambda folder: [child(folder, CAMERA_POSES_FOLDER)], _read_camera_poses),
    PathSource(lambda folder: [child(folder, PATH_FILE)], lambda _, file, footage, __: read_saved(file, footage)),
    PathSource(find_flange_poses, read_robot_path),
)


def path_files(folder: Path) -> dict[Path, PathSource]:
    """Find the files and folders of a sequence that could hold its camera's path."""
    return {file: source for source in SOURCES for file in source.find(folder) if file}


def has_camera_path(config: Config, sequence: RawSequence) -> bool:
    """Say, without reading any footage, whether `read_camera_path` will give a path."""
    return "board" in config.values or bool(path_files(sequence.folder))


def read_camera_path(config: Config, sequence: RawSequence, footage: Footage, survey: Survey) -> CameraPath | None:
    """Read where the camera was for each frame, or return None if the sequence has nothing that says so."""
    found = path_files(sequence.folder)
    if len(found) > 1:
        cause = f"any of {some(file.name for file in found)} could hold the camera's path in {sequence.name}"
        raise config.error("[poses]", cause, "Keep one of them.")
    for file, source in found.items():
        return source.read(config, file, footage, survey)
    return follow_board(config, sequence.folder, footage, survey) if "board" in config.values else None
