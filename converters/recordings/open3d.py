"""Open3D's and Redwood's .log trajectories, and the intrinsics beside them."""

from pathlib import Path

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import OWN_CAMERA_HINT, folders
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.intrinsics import read_intrinsics
from bopkit.converters.formats.matrices import checked_pose
from bopkit.converters.formats.number_rows import first_widths, glance, numbers_of, text_rows
from bopkit.converters.recordings.stored import (
    PathFormat,
    RecordingLayout,
    StoredCamera,
    StoredFootage,
    StoredPath,
)
from bopkit.errors import DataError
from bopkit.model import Survey
from bopkit.storage.files import list_names

_ROW_WIDTHS = [3, 4, 4, 4, 4]


def _intrinsics_files(folder: Path) -> list[Path]:
    files = [folder / name for name in list_names(folder) if name.lower().endswith(".json")]
    return [file for file in files if '"intrinsic_matrix"' in glance(file)]


def _entries(folder: Path) -> list[Path]:
    files = _intrinsics_files(folder) if find_logs(folder) else []
    return [*images, *files] if len(files) == 1 and (images := folders.footage_entries(folder)) else []


def _read_footage(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    return StoredFootage(None, read_camera(*_intrinsics_files(sequence.folder)), depth_mm_per_unit=1.0)


def read_camera(file: Path) -> StoredCamera:
    found = read_intrinsics(file)
    if len(found) != 1:
        raise DataError("it does not hold the intrinsic_matrix of one camera", OWN_CAMERA_HINT, file)
    return StoredCamera(file, *found[0].pinhole, found[0].shape, found[0].distortion)


def find_logs(folder: Path) -> list[Path]:
    """Find the trajectories. Open3D's reconstruction system leaves its result in scene/."""
    files = [folder / name for name in list_names(folder) if name.lower().endswith(".log")]
    files += [folder / "scene/trajectory.log"]
    return [file for file in files if first_widths(file, len(_ROW_WIDTHS)) == _ROW_WIDTHS]


def read_path(file: Path) -> StoredPath:
    rows, step = list(text_rows(file)), len(_ROW_WIDTHS)
    numbers_of(rows[::step], "id id count", file)
    if len(rows) % step:
        raise DataError("the last pose is cut off", "Export the trajectory again.", file, f"line {rows[-1].line}")
    blocks = [rows[start + 1 : start + step] for start in range(0, len(rows), step)]
    matrices = [
        checked_pose(numbers_of(block, "r1 r2 r3 t", file), 1.0, file, f"line {block[0].line}") for block in blocks
    ]
    return StoredPath(np.reshape(matrices, (-1, 4, 4)))


LAYOUT = RecordingLayout("an Open3D RGB-D sequence", _entries, _read_footage)
PATH = PathFormat("supplied as an Open3D trajectory", find_logs, read_path)
