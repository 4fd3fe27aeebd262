"""ScanNet's exports and folders in the style of 7-Scenes, which both have a matrix file for each frame."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES
from bopkit.converters.formats.matrices import checked_pose, read_numbers, read_pose
from bopkit.converters.listing import child, files_by_stem, fold
from bopkit.converters.recordings.stored import (
    PathFormat,
    RecordingLayout,
    StoredCamera,
    StoredFootage,
    StoredPath,
    whole_frames,
)
from bopkit.geometry.poses import invert
from bopkit.model import Survey
from bopkit.storage.files import list_names

_INTRINSICS_FILE = "camera-intrinsics.txt"


def _read_matrices(paths: Mapping[str, str]) -> StoredPath:
    """Read the poses of the frames that have one. A frame in which tracking was lost has a matrix of -inf."""
    matrices = {stem: read_numbers(path, (16,)).reshape(4, 4) for stem, path in paths.items()}
    poses = {
        stem: checked_pose(pose, 1.0, paths[stem]) for stem, pose in matrices.items() if not np.isneginf(pose).any()
    }
    return StoredPath(np.reshape(list(poses.values()), (-1, 4, 4)), list(poses))


def _scannet_entries(folder: Path) -> list[Path | None]:
    if not (folder / "intrinsic/intrinsic_color.txt").is_file() or not child(folder, "color"):
        return []
    return [child(folder, name) for name in ("color", "depth", "intrinsic")]


def _read_scannet(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    folder, optics = sequence.folder, sequence.folder / "intrinsic"

    def camera(file: Path) -> StoredCamera:
        return StoredCamera.of(file, read_numbers(file, (16,)).reshape(4, 4)[:3, :3])

    colours, depths = (
        files_by_stem(child(folder, "color"), COLOUR_SUFFIXES),
        files_by_stem(child(folder, "depth"), DEPTH_SUFFIXES),
    )
    colour = camera(optics / "intrinsic_color.txt")
    footage = whole_frames(folder, colours, depths)._replace(cameras=colour, depth_mm_per_unit=1.0)
    if not (depth_file := optics / "intrinsic_depth.txt").is_file():
        return footage
    extrinsics = optics / "extrinsic_color.txt", optics / "extrinsic_depth.txt"
    rig_T_colour, rig_T_depth = (read_pose(file, 1000) if file.is_file() else np.eye(4) for file in extrinsics)
    depth = camera(depth_file)
    is_aligned = depth == colour._replace(file=depth_file) and np.array_equal(rig_T_colour, rig_T_depth)
    return footage if is_aligned else footage._replace(depth_camera=(depth, invert(rig_T_colour) @ rig_T_depth))


def _parts(folder: Path, role: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """Return the paths of the files that are named like frame-000000.color.jpg, by the folded stem of their frame."""
    endings = tuple(f".{role}{suffix}" for suffix in suffixes)
    names = (name for name in list_names(folder) if name.lower().endswith(endings))
    return {fold(name.rsplit(".", 2)[0]): f"{folder}/{name}" for name in names}


def _first_pose_file(folder: Path) -> list[Path]:
    poses = _parts(folder, "pose", (".txt",))
    return [Path(min(poses.values()))] if poses and _parts(folder, "color", COLOUR_SUFFIXES) else []


def _seven_scenes_entries(folder: Path) -> list[Path | None]:
    if not _first_pose_file(folder):
        return []
    parts = (_parts(folder, role, (*COLOUR_SUFFIXES, ".txt")) for role in ("color", "depth", "pose"))
    return [child(folder, _INTRINSICS_FILE), *(Path(path) for paths in parts for path in paths.values())]


def _read_seven_scenes(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    folder = sequence.folder
    file = child(folder, _INTRINSICS_FILE) or child(config.folder, _INTRINSICS_FILE)
    footage = whole_frames(folder, _parts(folder, "color", COLOUR_SUFFIXES), _parts(folder, "depth", (".png",)))
    camera = StoredCamera.of(file, read_numbers(file, (9,))) if file else None
    return footage._replace(cameras=camera, depth_mm_per_unit=1.0)


SCANNET_LAYOUT = RecordingLayout("a ScanNet export", _scannet_entries, _read_scannet)
SCANNET_PATH = PathFormat(
    "supplied in ScanNet's format",
    lambda folder: [child(folder, "pose")] if _scannet_entries(folder) else [],
    lambda folder: _read_matrices(files_by_stem(folder, [".txt"])),
)
SEVEN_SCENES_LAYOUT = RecordingLayout("a sequence in the style of 7-Scenes", _seven_scenes_entries, _read_seven_scenes)
SEVEN_SCENES_PATH = PathFormat(
    "supplied in 7-Scenes' format",
    _first_pose_file,
    lambda file: _read_matrices(_parts(file.parent, "pose", (".txt",))),
)
