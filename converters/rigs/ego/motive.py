"""The rigid bodies in a CSV file exported by OptiTrack's Motive."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path

import numpy as np

from bopkit.codecs.tables import HEADER_WITHIN_LINES, parse_number
from bopkit.codecs.text import MAX_TRACK_GB, open_text
from bopkit.converters.rigs.ego.tracking.trajectories import Trajectory
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import MM_PER_UNIT, ROTATION_TOLERANCE, rigid

_FRAME_ROW = re.compile(r'\W*frame"? *([,;\t|])', re.IGNORECASE)
_UNITS = {"meters": "m", "centimeters": "cm", "millimeters": "mm"}
_EULER_ORDERS = ("XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX")  # about the body's own axes, as capitals mean to SciPy
_EXPORT_HINT = "Export the take from Motive again as CSV, with its header and rigid bodies."


@dataclass(frozen=True, slots=True)
class _Header:
    separator: str
    lines: int
    width: int
    settings: dict[str, str]  # by key in lower case
    frame_column: int
    bodies: dict[str, list[int]]  # the columns of position X, Y, Z, then of rotation X, Y, Z and perhaps W


def read_motive(path: Path, fallback_mm_per_unit: float | None) -> dict[str, Trajectory]:
    """Every rigid body by name, without the samples in which it was lost."""
    with located(path), open_text(path, MAX_TRACK_GB) as file:
        top = list(islice(file, HEADER_WITHIN_LINES))
        header = _read_header(top)
        if not header.bodies:
            return {}
        mm_per_unit, rate_hz = _mm_per_unit(header.settings, fallback_mm_per_unit), _rate_hz(header.settings)
        columns = [header.frame_column, *(column for body in header.bodies.values() for column in body)]
        values = _read_rows(path, chain(top[header.lines :], file), header, columns)
        tracks = {}
        for name, body in header.bodies.items():
            samples = values[:, [columns.index(column) for column in body]]
            samples[:, :3] *= mm_per_unit
            tracks[name] = _trajectory(name, values[:, 0] / rate_hz, samples, header.settings)
        return tracks


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise DataError(f"not a readable table ({error})", _EXPORT_HINT) from None


def _read_header(lines: Sequence[str]) -> _Header:
    matches = [_FRAME_ROW.match(line) for line in lines]
    count, separator = next(((number, match[1]) for number, match in enumerate(matches, 1) if match), (0, ""))
    if not count:
        raise DataError("this is not a Motive export: no row starts with Frame", _EXPORT_HINT)
    rows = [cells for line in lines[:count] if any(cells := _cells(line, separator))]
    start = next((index for index, row in enumerate(rows) if "format version" in map(str.lower, row)), None)
    if start is None:
        raise DataError("the row that starts with Format Version is missing", _EXPORT_HINT)
    first, *labels = rows[start:]
    # By neighbour, not in pairs: a comma in the take's name or notes shifts all that follows.
    settings = {key.lower(): value for key, value in pairwise(first)}
    axes = [cell.lower() for cell in rows[-1]]
    if "frame" not in axes:
        raise DataError("there is no column Frame", _EXPORT_HINT)
    return _Header(separator, count, len(axes), settings, axes.index("frame"), _body_columns(labels))


def _body_columns(labels: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """From the rows of types and names, which come first, and of quantities and axes, which come last."""
    start = next((index for index, row in enumerate(labels) if "rigid body" in map(str.lower, row)), len(labels))
    if len(labels) - start < 4:
        return {}
    found: dict[str, dict[str, int]] = {}
    rows = (*labels[start : start + 2], *labels[-2:])
    for column, (kind, name, quantity, axis) in enumerate(zip_longest(*rows, fillvalue="")):
        if kind.lower() != "rigid body" or not axis:
            continue
        if found.setdefault(name, {}).setdefault(f"{quantity} {axis}".title(), column) != column:
            raise DataError(f"more than one rigid body is called {name}", "Rename one in Motive.")
    needed = [f"{quantity} {axis}" for quantity in ("Position", "Rotation") for axis in "XYZ"]
    for name, columns in found.items():
        if missing := [key for key in needed if key not in columns]:
            raise DataError(f"the rigid body {name} has no column {missing[0]}", _EXPORT_HINT)
    return {name: [each[key] for key in (*needed, "Rotation W") if key in each] for name, each in found.items()}


def _mm_per_unit(settings: dict[str, str], fallback: float | None) -> float:
    if given := settings.get("length units"):
        if given.lower() not in _UNITS:
            raise DataError(f"Length Units is {given!r}", "Export in Meters, Centimeters or Millimeters.")
        return MM_PER_UNIT[_UNITS[given.lower()]]
    if fallback is None:
        raise DataError("the header gives no Length Units", 'Set [mocap] unit in capture.toml to "m", "cm" or "mm".')
    return fallback


def _rate_hz(settings: dict[str, str]) -> float:
    cell = settings.get("export frame rate", "")
    rate_hz = parse_number(cell, "," in cell)
    if not 1 <= rate_hz <= 10_000:
        raise DataError(f"Export Frame Rate is {cell!r}, not a rate from 1 to 10,000 Hz", _EXPORT_HINT)
    return rate_hz


def _read_rows(path: Path, lines: Iterable[str], header: _Header, columns: Sequence[int]) -> Floats:
    """(rows, columns) with NaN for blanks, in the order of the first column, which is Frame."""
    separator, needed, rows = header.separator, max(columns) + 1, []
    for number, ended in enumerate(lines, header.lines + 1):
        line = ended.removesuffix("\n")
        # The markers' columns, which are most of the file, stay unsplit.
        cells = _cells(line, separator) if '"' in line else line.split(separator, needed)
        is_cut_short = line == ended and len(cells) <= needed and len(cells) < header.width
        cells += [""] * (needed - len(cells))
        picked = [cells[column] for column in columns]
        if not is_cut_short and "".join(picked).strip():
            rows.append(_numbers(picked, path, number))
    values = np.array(rows).reshape(-1, len(columns))
    frames, firsts, inverse = np.unique(values[:, 0], return_index=True, return_inverse=True)
    for row in np.flatnonzero((np.nan_to_num(values[firsts][inverse]) != np.nan_to_num(values)).any(axis=1))[:1]:
        raise DataError(f"frame {frames[inverse[row]]:.0f} is there twice", "Keep one take in a file.")
    return values[firsts]


def _numbers(cells: Sequence[str], path: Path, line: int) -> Floats:
    with suppress(ValueError):
        if cells[0].isdecimal():
            return np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    values = np.array([parse_number(cell, "," in cell) for cell in cells])
    if not values[0].is_integer():
        raise DataError(f"Frame is {cells[0]!r}, not a whole number", "Remove the row.", path, f"line {line}")
    for cell, value in zip(cells, values, strict=True):
        if np.isnan(value) and cell.strip().lower() not in ("", "nan"):
            raise DataError(f"{cell!r} is not a number", "Correct it or empty the cell.", path, f"line {line}")
    return values


def _is_measured(samples: Floats) -> Bools:
    """Motive shows a lost body as blanks, as zeros, or as its last pose over and over."""
    is_given = np.asarray(np.isfinite(samples).all(axis=1) & samples.any(axis=1))
    given = np.flatnonzero(is_given)
    repeats = (samples[given[1:]] == samples[given[:-1]]).all(axis=1)
    is_given[given[1:][repeats]] = False
    if repeats[:1].any():  # frozen from the start, so measured at some time before the take
        is_given[given[0]] = False
    return is_given


def _trajectory(name: str, times_s: Floats, samples: Floats, settings: dict[str, str]) -> Trajectory:
    from scipy.spatial.transform import Rotation

    from bopkit.converters.rigs.ego.glitches import find_glitches

    is_measured = _is_measured(samples)
    times_s, positions_mm, angles = times_s[is_measured], samples[is_measured, :3], samples[is_measured, 3:]
    if not len(times_s):
        return Trajectory(times_s, np.empty((0, 4, 4)))
    if angles.shape[1] == 4:
        for row in np.flatnonzero(np.abs(np.linalg.norm(angles, axis=1) - 1) > ROTATION_TOLERANCE)[:1]:
            cause = f"the quaternion of {name} at {times_s[row]:.3f} s does not have the length 1"
            raise DataError(cause, "A spreadsheet may have misread the decimal marks; use the file as exported.")
        rotations = Rotation.from_quat(angles)
    elif (order := settings.get("rotation type", "").upper()) in _EULER_ORDERS:
        rotations = Rotation.from_euler(order, angles, degrees=True)
    else:
        hint = (
            'Export with quaternions, or add the cells "Rotation Type" and the order, such as "XYZ", to the first row.'
        )
        raise DataError("the header does not give the order of the Euler angles", hint)
    is_good = ~find_glitches(times_s, positions_mm, rotations)
    return Trajectory(times_s[is_good], rigid(rotations.as_matrix(), positions_mm)[is_good])
