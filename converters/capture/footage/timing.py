"""Pairing the frames of two streams by their times."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from os import PathLike

import numpy as np

from bopkit.errors import counted, some

_USUAL_TOLERANCE_NS = 20_000_000  # as in the tools of TUM's benchmark
NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DATES_NS = 10**18, 42 * 10**17  # the years 2001 to 2103


def ns_per_unit_of_date(time: float) -> int | None:
    """Tell the unit of a time since 1970 by its size. Any other number gives None."""
    return next((size for size in NS_PER_UNIT.values() if _DATES_NS[0] <= time * size < _DATES_NS[1]), None)


def pair_times(first_ns: Sequence[int], second_ns: Sequence[int], tolerance_ns: int) -> dict[int, int]:
    """Map positions in `first_ns` to positions in `second_ns`. The closest are paired first, and none twice."""
    order = sorted(range(len(second_ns)), key=second_ns.__getitem__)
    times = [second_ns[index] for index in order]
    candidates = []
    for first, time in enumerate(first_ns):
        start, end = bisect_left(times, time - tolerance_ns), bisect_right(times, time + tolerance_ns)
        middle = bisect_left(times, time)
        # Only near neighbours, so that a clock that stands still cannot make this quadratic.
        for near in range(max(start, middle - 2), min(end, middle + 2)):
            candidates.append((abs(times[near] - time), first, order[near]))
    pairs: dict[int, int] = {}
    taken = set()
    for _, first, second in sorted(candidates):
        if first not in pairs and second not in taken:
            pairs[first] = second
            taken.add(second)
    return pairs


def pairing_tolerance_ns(stated_ms: float | None, *streams_ns: Sequence[int]) -> int:
    """Return how far apart the two images of a frame may be: as capture.toml states it, or else by the frame rates."""
    if stated_ms is not None:
        return round(stated_ms * 1e6)
    periods = [float(np.median(np.diff(sorted(times)))) for times in streams_ns if len(times) > 1]
    # Streams are not always in phase, but a whole period away is the partner of a dropped frame.
    return int(min([_USUAL_TOLERANCE_NS, *(0.75 * period for period in periods)]))


def unpaired_warnings(
    path: str | PathLike[str], colours: Sequence[object], depths: int, pairs: Collection[int], tolerance_ns: int
) -> list[str]:
    """Say what `pair_times` left over of the `colours`, which are names, and of this many depth frames."""
    within, warnings = f"within {tolerance_ns / 1e6:.3g} ms", []
    if alone := [name for index, name in enumerate(colours) if index not in pairs]:
        warnings.append(
            f"{path}: left out {counted(len(alone), 'colour frame')} ({some(alone)}) with no depth {within}"
        )
    if spare := depths - len(pairs):
        warnings.append(f"{path}: left out {counted(spare, 'depth frame')} with no colour {within}")
    return warnings
