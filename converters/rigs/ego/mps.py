"""The SLAM trajectories of Aria's Machine Perception Services."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from bopkit.codecs.text import HEADER_WITHIN_LINES, MAX_TRACK_GB, open_text, read_table
from bopkit.converters.trajectories.timed import Trajectory
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import MM_PER_UNIT, ROTATION_TOLERANCE, rigid, rotation_from_quat_xyzw

STAMP = "tracking_timestamp_us"
POSE = ("tx", "ty", "tz", "qx", "qy", "qz", "qw")
_UIDS = {"world": "graph_uid", "odometry": "session_uid"}  # poses share a frame only while this stays the same
_ORIGINAL_HINT = "Use the file as MPS wrote it."


def read_mps(path: Path) -> Trajectory:
    """Read the device's poses by its own clock. Of several unconnected maps, only the one with most poses."""
    with open_text(path, MAX_TRACK_GB) as file:
        top = list(islice(file, HEADER_WITHIN_LINES))
        frame = "odometry" if any("odometry" in line.lower() for line in top) else "world"
        names = [STAMP, *(f"{part}_{frame}_device" for part in POSE)]
        untouched = _read_untouched(top, file, _UIDS[frame], names)
    uids, values = untouched or _read_resaved(path, _UIDS[frame], names)
    if not len(values):
        raise DataError("the trajectory has no poses", "Check that MPS succeeded for this recording.", path)
    values = values[np.array(uids, object) == Counter(uids).most_common(1)[0][0]]
    stamps_us, firsts = np.unique(values[:, 0], return_index=True)
    if len(values) > 10 * len(stamps_us):
        raise DataError(f"{STAMP} hardly changes, as if a spreadsheet had rounded it", _ORIGINAL_HINT, path)
    positions_m, quats_xyzw = values[firsts, 1:4], values[firsts, 4:]
    for row in np.flatnonzero(np.abs(np.linalg.norm(quats_xyzw, axis=1) - 1) > ROTATION_TOLERANCE)[:1]:
        raise DataError("the quaternion's length is not 1", _ORIGINAL_HINT, path, f"{STAMP} {stamps_us[row]:.0f}")
    return Trajectory(stamps_us / 1e6, rigid(rotation_from_quat_xyzw(quats_xyzw), positions_m * MM_PER_UNIT["m"]))


def _read_untouched(
    top: list[str], rest: Iterator[str], uid: str, names: list[str]
) -> tuple[Sequence[str], Floats] | None:
    """Read a flawless file, several times as fast as `read_table` does. Any other gives None."""
    if len(top) < 2 or not top[1].strip():
        return None
    with suppress(ValueError):
        columns = [top[0].rstrip("\n").split(",").index(name) for name in (uid, *names)]
        layout = [("uid", object), ("numbers", float, len(names))]
        # A stamp such as 8.75E+10 is no int, and is left to `_read_resaved` to refuse.
        converters: Any = {columns[0]: lambda cell: sys.intern(cell.strip('" ')), columns[1]: int}
        lines = chain(top[1:], rest)
        rows = np.loadtxt(lines, layout, delimiter=",", usecols=columns, converters=converters, comments=None, ndmin=1)
        if np.isfinite(rows["numbers"]).all():
            return rows["uid"].tolist(), rows["numbers"]
    return None


def _read_resaved(path: Path, uid: str, names: list[str]) -> tuple[Sequence[str], Floats]:
    table = read_table(path, names)
    values = table.numbers(names)
    for row, cell in enumerate(table.columns[STAMP]):
        if "e" in cell.lower() and int(Decimal(cell.replace(",", ".")).as_tuple().exponent) > 0:
            raise table.error(row, f"{STAMP} is {cell}: a spreadsheet has rounded it", _ORIGINAL_HINT)
    return table.columns.get(uid, [""] * len(values)), values


_HALF_SPAN_S, _LONGEST_SPAN_S = 0.005, 0.05  # over which the trajectory's speed is taken
_FEWEST_READINGS = 40
_GYRO_ERROR_RAD_S, _MOST_MISFIT = 0.05, 0.2  # an uncalibrated gyroscope's bias, and a share of the speed
_HINT = "Use the trajectory that MPS computed from this recording."


def require_one_take(slam: Trajectory, frame_times_s: Floats, gyro_times_s: Floats, gyro_speeds_rad_s: Floats) -> None:
    """Refuse a trajectory of another take. The files share no id, so their times and turns have to agree."""
    if frame_times_s[-1] < slam.times_s[0] or slam.times_s[-1] < frame_times_s[0]:
        frames, poses = (f"{times_s[0]:,.1f} to {times_s[-1]:,.1f} s" for times_s in (frame_times_s, slam.times_s))
        raise DataError(f"the trajectory is of another take: it covers {poses}, and the recording {frames}", _HINT)
    speeds = np.array([gyro_speeds_rad_s, _speeds_rad_s(slam, gyro_times_s)])
    speeds = speeds[:, np.isfinite(speeds).all(axis=0)]
    if speeds.shape[1] < _FEWEST_READINGS:
        return
    # Standing still fits any take, so only the livelier moments count.
    faster, apart = speeds.max(axis=0), np.ptp(speeds, axis=0)
    is_lively = faster >= np.quantile(faster, 0.75)
    if np.median((apart - _MOST_MISFIT * faster)[is_lively]) > _GYRO_ERROR_RAD_S:
        raise DataError("the trajectory is of another take: it does not turn as the recording's gyroscope does", _HINT)


def _speeds_rad_s(track: Trajectory, times_s: Floats) -> Floats:
    """Return how fast the body turns, which is the same in any frame. It is NaN where samples are too few."""
    before = np.searchsorted(track.times_s, times_s - _HALF_SPAN_S) - 1
    after = np.searchsorted(track.times_s, times_s + _HALF_SPAN_S)
    inside = np.flatnonzero((before >= 0) & (after < len(track.times_s)))
    speeds = np.full(len(times_s), np.nan)
    if len(inside):
        before, after = before[inside], after[inside]
        first, last = (Rotation.from_matrix(track.world_T_body[samples, :3, :3]) for samples in (before, after))
        spans_s = track.times_s[after] - track.times_s[before]
        speeds[inside] = np.where(spans_s <= _LONGEST_SPAN_S, (first.inv() * last).magnitude() / spans_s, np.nan)
    return speeds
