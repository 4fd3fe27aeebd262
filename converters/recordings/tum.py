"""The TUM RGB-D benchmark's folders, and its format for trajectories, which most SLAM systems write too."""

import re
from decimal import Decimal
from pathlib import Path

from bopkit.codecs.text import read_text
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage.files import ListedFrame
from bopkit.converters.capture.footage.timing import pair_times, pairing_tolerance_ns, unpaired_warnings
from bopkit.converters.capture.frame_names import bare_name
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.number_rows import first_widths, glance, is_numeric, numbers_of, text_rows
from bopkit.converters.formats.pose_rows import poses_from_rows
from bopkit.converters.listing import child
from bopkit.converters.recordings.stored import (
    PathFormat,
    RecordingLayout,
    StoredCamera,
    StoredFootage,
    StoredPath,
    file_within,
)
from bopkit.errors import DataError, counted, some
from bopkit.model import Survey
from bopkit.storage.files import list_names

_COLUMNS = "timestamp tx ty tz qx qy qz qw"
_TIME = r"[0-9]{1,10}(\.[0-9]{0,30})?"
_LISTED = re.compile(rf"^\s*{_TIME}[ \t,;]+\S+\.[a-zA-Z]+\s*$", re.MULTILINE)
_DEPTH_STEP_MM = 0.2
# fx, fy, cx, cy, size and distortion of the benchmark's cameras, which only its website gives.
_KINECTS = {
    "1": (517.3, 516.5, 318.6, 255.3, (480, 640), (0.2624, -0.9531, -0.0054, 0.0026, 1.1633)),
    "2": (520.9, 521.0, 325.1, 249.7, (480, 640), (0.2312, -0.7849, -0.0033, -0.0001, 0.9172)),
    "3": (535.4, 539.2, 320.1, 247.6, (480, 640), ()),
}
_WORDS = ("groundtruth", "ground_truth", "traj", "pose", "odom", "path", "slam", "tum")


def _entries(folder: Path) -> list[Path | None]:
    lists = child(folder, "rgb.txt"), child(folder, "depth.txt")
    is_tum = all(file and _LISTED.search(glance(file)) for file in lists)
    return [*lists, child(folder, "rgb"), child(folder, "depth")] if is_tum else []


def read_list(file: Path) -> tuple[dict[str, int], list[str]]:
    """Return the time of each listed file in nanoseconds, by its path, and a warning about those that are missing."""
    times_ns, missing = {}, []
    for line, cells in text_rows(file):
        if len(cells) != 2 or not re.fullmatch(_TIME, cells[0]):
            hint = "Such a row holds a time in seconds, with a decimal point, and a file's path without spaces."
            raise DataError("this row is not a time and a path", hint, file, f"line {line}")
        if path := file_within(file.parent, cells[1]):
            times_ns[path] = int(Decimal(cells[0]).scaleb(9))
        else:
            missing.append(cells[1])
    warning = f"{file}: left out {counted(len(missing), 'image')} that the sequence does not hold ({some(missing)})"
    return times_ns, [warning] * bool(missing)


def _read_footage(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    folder = sequence.folder
    colour_list, depth_list = filter(None, _entries(folder)[:2])
    (colours, warnings), (depths, more_warnings) = read_list(colour_list), read_list(depth_list)
    colour_ns, depth_ns, depth_paths = list(colours.values()), list(depths.values()), list(depths)
    tolerance_ns = pairing_tolerance_ns(
        config.camera_section(sequence.name).get("depth", {}).get("tolerance_ms"), colour_ns, depth_ns
    )
    pairs, stems = pair_times(colour_ns, depth_ns, tolerance_ns), list(map(bare_name, colours))
    frames = [
        ListedFrame(stems[index], path, depth_paths[pairs[index]], colour_ns[index])
        for index, path in enumerate(colours)
        if index in pairs
    ]
    warnings += more_warnings + unpaired_warnings(folder, stems, len(depths), pairs, tolerance_ns)
    kinect = re.search(r"rgbd_dataset_freiburg([123])", read_text(colour_list))
    return StoredFootage(
        frames,
        StoredCamera(colour_list, *_KINECTS[kinect[1]]) if kinect else None,
        # Home-made sets often count millimetres, which only a path can show.
        _DEPTH_STEP_MM if kinect or find_trajectories(folder) else None,
        warnings=warnings,
        left_out=frozenset(stems).difference(frame.stem for frame in frames),
    )


def find_trajectories(folder: Path) -> list[Path]:
    """Find the files in TUM's format. Other tables have eight columns too, so the name has to fit as well."""
    names = [name for name in list_names(folder) if name.lower().endswith((".txt", ".tum"))]
    files = [folder / name for name in names if any(word in name.lower() for word in _WORDS)]
    return [file for file in files if first_widths(file, 1) == [len(_COLUMNS.split())]]


def read_path(file: Path) -> StoredPath:
    rows = list(text_rows(file))
    start = next((index for index, row in enumerate(rows) if is_numeric(row.cells)), len(rows))
    for line, cells in rows[:start]:  # a title, or the columns' names
        turns = [cell.lower().replace("_", "") for cell in cells if cell.lower().startswith("q")]
        if len(turns) == 4 and turns[-1] != "qw":
            raise DataError("the quaternion does not end in qw", f"Order the columns {_COLUMNS}.", file, f"line {line}")
    numbers = numbers_of(rows[start:], _COLUMNS, file)
    matrices = poses_from_rows(numbers[:, 1:4], numbers[:, 4:], file, [row.line for row in rows[start:]])
    return StoredPath(matrices, times_s=numbers[:, 0])


LAYOUT = RecordingLayout("a TUM RGB-D sequence", _entries, _read_footage)
PATH = PathFormat("supplied as a TUM trajectory", find_trajectories, read_path)
