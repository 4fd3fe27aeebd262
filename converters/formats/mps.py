"""The SLAM trajectories of Aria's Machine Perception Services."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np

from bopkit.converters.formats.tables import read_table
from bopkit.converters.formats.text import read_text
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import MM_PER_UNIT, ROTATION_TOLERANCE, rigid, rotation_from_quat_xyzw
from bopkit.geometry.trajectories import Trajectory

STAMP = "tracking_timestamp_us"
POSE = ("tx", "ty", "tz", "qx", "qy", "qz", "qw")
_UIDS = {"world": "graph_uid", "odometry": "session_uid"}  # poses share a frame only while this stays the same
_ORIGINAL_HINT = "Use the file as MPS wrote it."


def read_mps(path: Path) -> Trajectory:
    """The device's poses by its own clock. Of several unconnected maps, only the one with most poses."""
    lines = read_text(path).splitlines()
    frame = "odometry" if any("odometry" in line.lower() for line in lines[:30]) else "world"
    names = [STAMP, *(f"{part}_{frame}_device" for part in POSE)]
    uids, values = _read_untouched(lines, _UIDS[frame], names) or _read_resaved(path, _UIDS[frame], names)
    if not len(values):
        raise DataError("the trajectory has no poses", "Check that MPS succeeded for this recording.", path)
    values = values[np.array(uids) == Counter(uids).most_common(1)[0][0]]
    stamps_us, firsts = np.unique(values[:, 0], return_index=True)
    if len(values) > 10 * len(stamps_us):
        raise DataError(f"{STAMP} hardly changes, as if a spreadsheet had rounded it", _ORIGINAL_HINT, path)
    positions_m, quats_xyzw = values[firsts, 1:4], values[firsts, 4:]
    for row in np.flatnonzero(np.abs(np.linalg.norm(quats_xyzw, axis=1) - 1) > ROTATION_TOLERANCE)[:1]:
        raise DataError("the quaternion's length is not 1", _ORIGINAL_HINT, path, f"{STAMP} {stamps_us[row]:.0f}")
    return Trajectory(stamps_us / 1e6, rigid(rotation_from_quat_xyzw(quats_xyzw), positions_m * MM_PER_UNIT["m"]))


def _read_untouched(lines: list[str], uid: str, names: list[str]) -> tuple[Sequence[str], Floats] | None:
    """Several times quicker than `read_table`, but only for a flawless file."""
    if len(lines) < 2 or not lines[1]:
        return None
    with suppress(ValueError):
        columns = [lines[0].split(",").index(name) for name in (uid, *names)]
        layout = [("uid", object), ("stamp", object), ("pose", float, len(POSE))]
        rows = np.loadtxt(lines[1:], layout, delimiter=",", usecols=columns, comments=None, ndmin=1)
        stamps_us = np.array([int(stamp) for stamp in rows["stamp"]], float)  # older NumPy takes 8.75E+10 for an int
        if np.isfinite(rows["pose"]).all():
            return [each.strip('" ') for each in rows["uid"]], np.column_stack([stamps_us, rows["pose"]])
    return None


def _read_resaved(path: Path, uid: str, names: list[str]) -> tuple[Sequence[str], Floats]:
    table = read_table(path, names)
    values = table.numbers(names)
    for row, cell in enumerate(table.columns[STAMP]):
        if "e" in cell.lower() and int(Decimal(cell.replace(",", ".")).as_tuple().exponent) > 0:
            raise table.error(row, f"{STAMP} is {cell}: a spreadsheet has rounded it", _ORIGINAL_HINT)
    return table.columns.get(uid, [""] * len(values)), values
