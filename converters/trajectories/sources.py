"""The table of the files that can hold a camera's path, and reading the one that a sequence has."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.listing import child
from bopkit.converters.recordings import colmap, nerfstudio, open3d, record3d, scans, stray, tum
from bopkit.converters.ros.footage import bag_files
from bopkit.converters.ros.path import has_tf, read_tf_path
from bopkit.converters.trajectories.board import follow_board
from bopkit.converters.trajectories.choice import chosen_file, named_file, wanted_files
from bopkit.converters.trajectories.confirmation import confirmed
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.pose_files import CAMERA_POSES_FOLDER, read_camera_poses
from bopkit.converters.trajectories.robot import find_flange_poses, read_robot_path
from bopkit.converters.trajectories.saved import ESTIMATED, PATH_FILE, read_saved
from bopkit.converters.trajectories.tool_files import read_tool_file
from bopkit.errors import some
from bopkit.model import Survey


class PathSource(NamedTuple):
    find: Callable[[Path], Iterable[Path | None]]  # in a sequence's folder, from a quick look
    read: Callable[[Config, Path, Footage, Survey], CameraPath]  # one of the files found


def _read_camera_poses(config: Config, folder: Path, footage: Footage, survey: Survey) -> CameraPath:
    return read_camera_poses(config, folder, [frame.stem for frame in footage.frames], footage.left_out)


_BOARD = "board"
_TOOLS = (
    colmap.PATH,
    nerfstudio.PATH,
    open3d.PATH,
    record3d.PATH,
    scans.SCANNET_PATH,
    scans.SEVEN_SCENES_PATH,
    stray.PATH,
    tum.PATH,
)
SOURCES = (
    PathSource(lambda folder: [child(folder, CAMERA_POSES_FOLDER)], _read_camera_poses),
    PathSource(lambda folder: [child(folder, PATH_FILE)], lambda _, file, footage, __: read_saved(file, footage)),
    PathSource(find_flange_poses, read_robot_path),
    *(PathSource(kind.find, partial(read_tool_file, kind)) for kind in _TOOLS),
)


def path_files(folder: Path) -> dict[Path, PathSource]:
    """Find the files and folders of a sequence that could hold its camera's path."""
    return {file: source for source in SOURCES for file in source.find(folder) if file}


def has_camera_path(config: Config, sequence: RawSequence) -> bool:
    """Say, without reading any footage, whether `read_camera_path` may give a path."""
    return "board" in config.values or bool(path_files(sequence.folder) or bag_files(sequence.folder))


def follows_board(config: Config, sequence: RawSequence) -> bool:
    """Say whether the camera's path is measured from the board."""
    return "board" in config.values and _chosen(config, sequence.folder, path_files(sequence.folder)) is None


def read_camera_path(config: Config, sequence: RawSequence, footage: Footage, survey: Survey) -> CameraPath | None:
    """Read where the camera was for each frame, or return None if the sequence has nothing that says so."""
    found = path_files(sequence.folder)
    file = _chosen(config, sequence.folder, found)
    if file is None and "board" not in config.values:
        # Only reading all of tf tells whether it holds a path, so a bag is no rival to the files above.
        tracked = read_tf_path(config, sequence.folder, footage, survey)
        return tracked and confirmed(config, tracked, footage, survey)
    path = (
        found[file].read(config, file, footage, survey)
        if file
        else follow_board(config, sequence.folder, footage, survey)
    )
    others = [other.relative_to(sequence.folder).as_posix() for other in found if other != file]
    if others := others + ["the bag's tf"] * has_tf(sequence.folder):
        used = file.relative_to(sequence.folder).as_posix() if file else "the board"
        warning = f"{sequence.folder}: left out {some(others)}, since the camera's path comes from {used}"
        path = replace(path, warnings=[*path.warnings, warning])
    # An estimate was made from this very depth.
    return path if path.source == ESTIMATED else confirmed(config, path, footage, survey)


def _chosen(config: Config, folder: Path, files: Collection[Path]) -> Path | None:
    """Return None for the board. camera_poses/ is there for bopkit alone, so another tool's file is no rival to it."""
    wanted = wanted_files(config)
    if named := named_file(config, folder, files):
        return named
    if _BOARD in wanted and "board" in config.values:
        return None
    if wanted and any(file.name.lower() != PATH_FILE for file in files):
        cause = f"{folder.name} has no camera's path called {some(wanted)}"
        names = some(file.relative_to(folder).as_posix() for file in files)
        raise config.error(
            "[trajectory] file", cause, f"It has {names}. The key may list a name for each kind of sequence."
        )
    own = [file for file in files if file.name.lower() == CAMERA_POSES_FOLDER]
    if any("board_T_model" in values for values in config.section("objects").values()) and "board" in config.values:
        tools = {file for kind in _TOOLS for file in kind.find(folder)}  # whose world is not the board
        files = [file for file in files if file not in tools]
    return chosen_file(config, folder, own or files)
