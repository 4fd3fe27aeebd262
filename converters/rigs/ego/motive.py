"""The rigid bodies in a CSV file exported by OptiTrack's Motive, without the samples that no real motion explains."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from bopkit.codecs.text import HEADER_WITHIN_LINES, MAX_TRACK_GB, open_text, parse_number
from bopkit.converters.trajectories.timed import Trajectory
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.geometry.poses import MM_PER_UNIT, ROTATION_TOLERANCE, rigid

_FRAME_ROW = re.compile(r'\W*frame"? *([,;\t|])', re.IGNORECASE)
_UNITS = {"meters": "m", "centimeters": "cm", "millimeters": "mm"}
_EULER_ORDERS = ("XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX")  # about the body's own axes, as capitals mean to SciPy
_EXPORT_HINT = "Export the take from Motive again as CSV, with its header and rigid bodies."


@dataclass(frozen=True, slots=True)
class _MotiveHeader:
    separator: str
    lines: int
    width: int
    settings: dict[str, str]  # by key in lower case
    frame_column: int
    bodies: dict[str, list[int]]  # the columns of position X, Y, Z, then of rotation X, Y, Z and perhaps W


def read_motive(path: Path, fallback_mm_per_unit: float | None) -> dict[str, Trajectory]:
    """Read every rigid body by name, without the samples in which it was lost."""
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


def _read_header(lines: Sequence[str]) -> _MotiveHeader:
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
    return _MotiveHeader(separator, count, len(axes), settings, axes.index("frame"), _body_columns(labels))


def _body_columns(labels: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """Find each body's columns from the first two rows (type, name) and the last two (quantity, axis)."""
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
    return {name: [body[key] for key in (*needed, "Rotation W") if key in body] for name, body in found.items()}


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


def _read_rows(path: Path, lines: Iterable[str], header: _MotiveHeader, columns: Sequence[int]) -> Floats:
    """Read (rows, columns) with NaN for blanks, in the order of the first column, which is Frame."""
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
    """Say which samples are real. Motive shows a lost body as blanks, as zeros, or as its last pose repeated."""
    is_given = np.asarray(np.isfinite(samples).all(axis=1) & samples.any(axis=1))
    given = np.flatnonzero(is_given)
    repeats = (samples[given[1:]] == samples[given[:-1]]).all(axis=1)
    is_given[given[1:][repeats]] = False
    if repeats[:1].any():  # frozen from the start, so measured at some time before the take
        is_given[given[0]] = False
    return is_given


def _trajectory(name: str, times_s: Floats, samples: Floats, settings: dict[str, str]) -> Trajectory:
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


# A step is a jump if it departs from the steps around it by more than noise and this acceleration allow.
_NOISE_MM, _ACCELERATION_MM_S2 = 10.0, 300_000.0
_NOISE_RAD, _ACCELERATION_RAD_S2 = np.radians(10), 1000.0
_BURST_S = 0.05  # jumps this close together are one event
_MARGIN_S = 0.03  # on each side of a lasting jump, so that the gap is too long to be bridged
_UNSETTLED_S = 0.5


@dataclass(frozen=True, slots=True)
class _Jump:
    before: int  # the last sample before it
    after: int  # and the first one after it
    shift_mm: Floats
    turn: Rotation  # in the body's frame, where mistaken markers give a constant error

    @property
    def size(self) -> float:
        """The jump's size, in multiples of the noise."""
        return max(float(np.linalg.norm(self.shift_mm)) / _NOISE_MM, float(self.turn.magnitude() / _NOISE_RAD))

    def then(self, later: "_Jump") -> "_Jump":
        return _Jump(self.before, later.after, self.shift_mm + later.shift_mm, self.turn * later.turn)


def _unexpected(steps: Floats, steps_s: Floats) -> Floats:
    # A median follows a bounce or a hit, where the velocity changes at once and stays changed.
    velocities = median_filter(steps / steps_s[:, None], size=(7, 1), mode="mirror")
    return np.asarray(steps - velocities * steps_s[:, None])


def _bursts(times_s: Floats, positions_mm: Floats, rotations: Rotation) -> list[list[_Jump]]:
    steps_s = np.diff(times_s)
    shifts_mm = _unexpected(np.diff(positions_mm, axis=0), steps_s)
    turns_rad = _unexpected((rotations[:-1].inv() * rotations[1:]).as_rotvec(), steps_s)
    is_jump = np.linalg.norm(shifts_mm, axis=1) > _NOISE_MM + _ACCELERATION_MM_S2 * steps_s**2
    is_jump |= np.linalg.norm(turns_rad, axis=1) > _NOISE_RAD + _ACCELERATION_RAD_S2 * steps_s**2
    bursts: list[list[_Jump]] = []
    for step in np.flatnonzero(is_jump).tolist():
        if not bursts or times_s[step] - times_s[bursts[-1][-1].after] > _BURST_S:
            bursts.append([])
        bursts[-1].append(_Jump(step, step + 1, shifts_mm[step], Rotation.from_rotvec(turns_rad[step])))
    return bursts


def _cancel(jumps: list[_Jump]) -> bool:
    return reduce(_Jump.then, jumps).size < max(jump.size for jump in jumps) / 2


def find_glitches(times_s: Floats, positions_mm: Floats, rotations: Rotation) -> Bools:
    """Mark what lies between a jump and the jump back, and the surroundings of a jump that lasts."""
    is_glitch = np.zeros(len(times_s), bool)
    if len(times_s) < 2:
        return is_glitch
    lasting = []
    for burst in _bursts(times_s, positions_mm, rotations):
        whole = reduce(_Jump.then, burst)
        is_glitch[whole.before + 1 : whole.after] = True
        if not _cancel(burst):
            lasting.append(whole)
    # Shortest first: the good stretch between two excursions also lies between opposite jumps.
    paired: set[int] = set()
    for away, back in sorted(pairwise(lasting), key=lambda pair: pair[1].before - pair[0].after):
        if not paired & {away.before, back.before} and _cancel([away, back]):
            paired |= {away.before, back.before}
            is_glitch[away.after : back.before + 1] = True
    steps_s = np.diff(times_s)
    ends = np.r_[0, np.flatnonzero(steps_s > max(_BURST_S, 2 * float(np.median(steps_s)))) + 1, len(times_s)]
    for jump in lasting:
        if jump.before not in paired:
            is_glitch[_surroundings(times_s, ends, jump)] = True
    return is_glitch


def _surroundings(times_s: Floats, ends: Ints, jump: _Jump) -> slice:
    """Return the margins of a lasting jump. They reach to a gap nearby, beside which a body is often misplaced.

    `ends` are the bounds of the stretches between gaps.
    """
    found, lost = ends[np.searchsorted(ends, [jump.before, jump.after], "right") - (1, 0)]
    before_s, after_s = times_s[jump.before], times_s[jump.after]
    start, stop = np.searchsorted(times_s, [before_s - _MARGIN_S, after_s + _MARGIN_S])
    return slice(
        found if before_s - times_s[found] < _UNSETTLED_S else start,
        lost if times_s[lost - 1] - after_s < _UNSETTLED_S else stop,
    )
