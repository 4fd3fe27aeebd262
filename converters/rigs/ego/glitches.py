"""Finding the samples of a tracked body that no real motion explains."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from bopkit.geometry.arrays import Bools, Floats, Ints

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
        """In multiples of the noise."""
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
    """What lies between a jump and the jump back, and the surroundings of a jump that lasts."""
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
    """The margins of a lasting jump. A body is often misplaced as it is lost or found, so up to there if it is near.

    `ends` are the bounds of the stretches between gaps.
    """
    found, lost = ends[np.searchsorted(ends, [jump.before, jump.after], "right") - (1, 0)]
    before_s, after_s = times_s[jump.before], times_s[jump.after]
    start, stop = np.searchsorted(times_s, [before_s - _MARGIN_S, after_s + _MARGIN_S])
    return slice(
        found if before_s - times_s[found] < _UNSETTLED_S else start,
        lost if times_s[lost - 1] - after_s < _UNSETTLED_S else stop,
    )
