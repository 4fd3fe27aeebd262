"""Giving the poses in another tool's file to the frames that they belong to: by name, by time or in order."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bopkit.codecs.text import parse_number
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.footage.pairing import in_capture_order
from bopkit.converters.capture.footage.timing import ns_per_unit_of_date
from bopkit.converters.formats.pose_rows import FARTHEST
from bopkit.converters.listing import number_names
from bopkit.converters.recordings.stored import PathFormat
from bopkit.converters.trajectories.convention import Convention
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.pose_files import unposed_warning
from bopkit.converters.trajectories.timed import Trajectory, interpolated
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import MM_PER_UNIT, invert
from bopkit.model import Survey

_MAX_GAP_MS = 100
_LEAST_TIMESTAMP = 1e9  # a smaller whole number in a name counts frames


def read_tool_file(kind: PathFormat, config: Config, file: Path, footage: Footage, survey: Survey) -> CameraPath:
    declared = config.section("trajectory")
    unit = declared.get("unit", kind.mm_per_unit)
    convention = Convention(
        declared.get("direction", kind.direction),
        declared.get("axes", kind.axes),
        None if unit == "arbitrary" else MM_PER_UNIT.get(unit, unit),
    )
    stored = kind.read(file)
    if not len(stored.matrices) or np.abs(stored.matrices).max() > FARTHEST:
        cause = "a position is out of range" if len(stored.matrices) else "it holds no pose"
        raise DataError(cause, "Export it again, or move it away.", file)
    poses = convention.read(stored.matrices)
    if stored.names is not None:
        cam_T_world = _by_name(file, stored.names, poses, footage)
    elif stored.times_s is not None:
        cam_T_world = _by_time(file, stored.times_s, poses, footage, declared.get("max_gap_ms", _MAX_GAP_MS) / 1000)
    else:
        cam_T_world = _in_order(file, poses, footage)
    stems = [frame.stem for frame in footage.frames]
    cam_T_world = {stem: cam_T_world[stem] for stem in stems if stem in cam_T_world}
    warnings = unposed_warning(file, stems, cam_T_world)
    if absent := [name for name in stored.names or () if name not in cam_T_world and name not in footage.left_out]:
        warnings.append(f"{file}: there is no image for {counted(len(absent), 'pose')} ({some(absent)})")
    return CameraPath(cam_T_world, kind.source, file, warnings=warnings, convention=convention)


def _by_name(file: Path, names: Sequence[str], poses: Floats, footage: Footage) -> dict[str, Floats]:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        hint = "Give each camera's images a sequence and a path of their own."
        raise DataError(f"more than one image is called {some(twice)}", hint, file)
    named = dict(zip(names, poses, strict=True))
    if not any(frame.stem in named for frame in footage.frames):
        cause = f"its images ({some(names, 2)}) are not the sequence's ({some((f.stem for f in footage.frames), 2)})"
        raise DataError(cause, "Keep the names that the images had when it was made.", file)
    return named


def _in_order(file: Path, poses: Floats, footage: Footage) -> dict[str, Floats]:
    stems = number_names(in_capture_order(footage.stems), ())
    if len(stems) != len(poses):
        cause = (
            f"it has {counted(len(poses), 'pose')} for {counted(len(stems), 'frame')}, and only their order pairs them"
        )
        raise DataError(cause, "Name any frame that you have deleted in exclude.txt, and none that never was.", file)
    return dict(zip(stems, poses, strict=True))


def _by_time(file: Path, times_s: Floats, poses: Floats, footage: Footage, max_gap_s: float) -> dict[str, Floats]:
    stems = [frame.stem for frame in footage.frames]
    named = np.array([parse_number(stem, False) for stem in stems])
    if _are_counts(named) and _are_counts(times_s):
        return _by_name(file, [str(int(number)) for number in times_s], poses, footage)
    if all(frame.timestamp_ns is not None for frame in footage.frames):
        wanted_s = np.array([frame.timestamp_ns for frame in footage.frames], float) / 1e9
    elif np.isfinite(named).all() and not _are_counts(named):
        wanted_s = _in_seconds(named)
    else:
        return _in_order(file, poses, footage)
    times_s, first_rows = np.unique(_in_seconds(times_s), return_index=True)
    cam_T_world, is_tracked = interpolated(Trajectory(times_s, invert(poses[first_rows])), wanted_s, max_gap_s)
    if not is_tracked.any():
        cause = (
            f"it runs from {times_s[0]:.3f} to {times_s[-1]:.3f} s, and has no pose near any frame ({some(stems, 2)})"
        )
        raise DataError(cause, "Stamp both by one clock. [trajectory] max_gap_ms bridges longer gaps.", file)
    return {stems[index]: cam_T_world[index] for index in np.flatnonzero(is_tracked)}


def _are_counts(numbers: Floats) -> bool:
    return bool(((numbers == np.floor(numbers)) & (np.abs(numbers) < _LEAST_TIMESTAMP)).all())


def _in_seconds(times: Floats) -> Floats:
    return times / (1e9 / (ns_per_unit_of_date(float(np.abs(times).max())) or 1e9))
