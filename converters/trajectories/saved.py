"""camera_path.csv, in which `label` keeps the path that it estimated, with a row for each frame that it saw."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bopkit.codecs.text import encode_rows, name_as_cell, name_in_cell, read_table
from bopkit.converters.capture.footage import Footage, RawFrame
from bopkit.converters.formats.images import file_checks
from bopkit.converters.formats.pose_rows import poses_from_rows
from bopkit.converters.listing import child, fold
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.pose_files import unposed_warning
from bopkit.errors import counted, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.storage.files import write_bytes

PATH_FILE = "camera_path.csv"
ESTIMATED = "estimated from the images"
_POSE = ("x_mm", "y_mm", "z_mm", "qx", "qy", "qz", "qw")
_COLUMNS = ("frame", "checksum", *_POSE)
_TITLE = "# The place of the camera in the world. Delete this file to have `bopkit label` estimate it again.\n"


def save_path(folder: Path, footage: Footage, cam_T_world: Mapping[str, Floats | None]) -> CameraPath:
    """Save an estimate in a sequence's folder, whole or not at all, and return it as it will be read.

    `cam_T_world` has (4, 4) poses in millimetres by folded stem. A frame that has none there counts as lost.
    """
    from scipy.spatial.transform import Rotation

    rows = []
    for frame in footage.frames:
        cells = [""] * len(_POSE)
        if (pose := cam_T_world.get(frame.stem)) is not None:
            world_T_cam = invert(pose)
            cells = [f"{value:.4f}" for value in world_T_cam[:3, 3]]
            cells += [f"{value:.9f}" for value in Rotation.from_matrix(world_T_cam[:3, :3]).as_quat()]
        rows.append([name_as_cell(frame.stem), _checksum(footage, frame), *cells])
    file = child(folder, PATH_FILE) or folder / PATH_FILE
    write_bytes(file, _TITLE.encode() + encode_rows([_COLUMNS, *rows]))
    return read_saved(file, footage)


def read_saved(file: Path, footage: Footage) -> CameraPath:
    """Read the poses of the frames that are still as they were. The others are the path's `outdated`."""
    table = read_table(file, _COLUMNS)
    rows: dict[str, int] = {}
    for row, name in enumerate(table.columns["frame"]):
        if rows.setdefault(fold(name_in_cell(name)), row) != row:
            raise table.error(row, f"frame {name} is listed twice", "Remove one of its rows.")
    checksums = table.numbers(["checksum"])[:, 0]
    current = {
        frame.stem: rows[frame.stem]
        for frame in footage.frames
        if frame.stem in rows and checksums[rows[frame.stem]] == _checksum(footage, frame)
    }
    posed = {stem: row for stem, row in current.items() if any(table.columns[name][row] for name in _POSE)}
    table = table.only(list(posed.values()))
    values = table.numbers(_POSE)
    world_T_cams = poses_from_rows(values[:, :3], values[:, 3:], file, table.lines)
    warnings = unposed_warning(file, current, posed)
    if outdated := [frame.stem for frame in footage.frames if frame.stem not in current]:
        cause = f"left out {counted(len(outdated), 'frame')} whose files or camera are newer than this path"
        warnings.append(f"{file}: {cause} ({some(outdated)}); `bopkit label` estimates it again")
    cam_T_world = dict(zip(posed, invert(world_T_cams), strict=True))
    return CameraPath(cam_T_world, ESTIMATED, file, warnings=warnings, outdated=frozenset(outdated))


def _checksum(footage: Footage, frame: RawFrame) -> int:
    """Sum up the camera and a frame's files."""
    camera = footage.lens.camera
    numbers = [camera.fx, camera.fy, camera.cx, camera.cy, *footage.lens.distortion, footage.depth_scale]
    numbers += [*file_checks(frame.colour), *file_checks(frame.depth)]
    return zlib.crc32(np.array(numbers, "<f4").tobytes())
