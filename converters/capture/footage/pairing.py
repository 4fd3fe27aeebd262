"""Finding which files of two streams belong together: by their names, the times in their names, or their order."""

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from bopkit.converters.capture.footage.timing import NS_PER_UNIT, ns_per_unit_of_date, pair_times, pairing_tolerance_ns
from bopkit.converters.capture.frame_names import FrameKey, frame_key
from bopkit.converters.listing import OrderedNames
from bopkit.errors import DataError, some

_SEC_NSEC = re.compile(r"(?<![0-9.])([1-4][0-9]{9})[_-]([0-9]{9})(?![0-9])")  # a ROS stamp, whose seconds are a date
_TIED = 0.1  # two gaps that differ by less than this share of their sum


class NamedTimes(NamedTuple):
    times_ns: dict[str, int]  # by stem
    rests: dict[str, FrameKey]  # what else each name holds, such as a counter


def read_times(stems: Collection[str], unit: str | None = None) -> NamedTimes | None:
    """Read the time in each name, if all have one: a date in s, ms, us or ns, seconds with decimals, or in `unit`."""
    are_stamps = all(map(_SEC_NSEC.search, stems))  # not if any lacks the zeros before its nanoseconds
    names = {stem: _SEC_NSEC.sub(r"\1.\2", stem) if are_stamps else stem for stem in stems}
    longest = max(names.values(), key=lambda name: (len(name), name), default="")  # others may have lost last zeros
    numbers = [(part, place) for place, part in enumerate(frame_key(longest)) if isinstance(part, Decimal)]
    if not numbers:
        return None
    number, place = max(numbers, key=lambda item: len(f"{item[0]:f}"))
    ns_per_unit = NS_PER_UNIT[unit] if unit else _evident_unit(number)
    if ns_per_unit is None:
        return None
    found = NamedTimes({}, {})
    for stem, name in names.items():
        key = frame_key(name)
        if len(key) <= place or not isinstance(time := key[place], Decimal) or time * ns_per_unit >= 1 << 63:
            return None
        found.times_ns[stem], found.rests[stem] = int(time * ns_per_unit), key[:place] + key[place + 1 :]
    return found if len(set(found.times_ns.values())) == len(stems) else None


def _evident_unit(number: Decimal) -> int | None:
    decimals = len(f"{number:f}".partition(".")[2])
    size = ns_per_unit_of_date(float(number)) or (NS_PER_UNIT["s"] if decimals >= 3 else None)
    return None if size == NS_PER_UNIT["s"] and not decimals else size  # whole seconds are too coarse for frames


def in_capture_order(stems: Collection[str]) -> Collection[str]:
    """Put names that are times in their order, which is not the natural one: 1.25 comes before 1.5."""
    times = read_times(stems)
    return OrderedNames(sorted(stems, key=times.times_ns.__getitem__)) if times else stems


class StreamPairs(NamedTuple):
    partners: dict[str, str]  # stems of the second stream, by those of the first
    tolerance_ns: int | None = None  # if they were paired by time


@dataclass(frozen=True, slots=True)
class Pairing:
    """The rules for two streams, as capture.toml has them, and the words for their errors."""

    folder: Path
    nouns: tuple[str, str]
    section: str  # of capture.toml
    method: str | None = None  # "name", "time" or "order"
    tolerance_ms: float | None = None
    time_unit: str | None = None

    def pair(self, first: Collection[str], second: Collection[str], excluded: Collection[str] = ()) -> StreamPairs:
        """Pair the folded stems. Some may be left over, but no pair is a guess."""
        if self.method == "order":
            return StreamPairs(self._in_order(first, second))
        if self.method is None and not (set(first) ^ set(second)).difference(excluded):
            return StreamPairs({stem: stem for stem in first if stem in second})
        times = read_times(first, self.time_unit), read_times(second, self.time_unit)
        if times[0] and times[1]:
            return self._by_time_or_counter(times[0], times[1])
        if self.method == "time":
            hint = 'Set time = "s", "ms", "us" or "ns" under [units] in capture.toml.'
            raise DataError("not every name has a time of its own in a known unit", hint, self.folder)
        keys = [{stem: frame_key(stem) for stem in stems} for stems in (first, second)]
        return StreamPairs(self._by_key(*keys))

    def require_whole(
        self, first: Collection[str], second: Collection[str], partners: Mapping[str, str], excluded: Collection[str]
    ) -> None:
        """Refuse a file without a partner by name, because it may mean that the two streams count differently."""
        gone, taken = set(map(frame_key, excluded)), set(partners.values())
        lacking = [(stem, self.nouns[1]) for stem in first if stem not in partners and stem not in excluded]
        lacking += [(stem, self.nouns[0]) for stem in second if stem not in taken and frame_key(stem) not in gone]
        if not lacking:
            return
        cause = f"frame {some(f'{stem} has no {noun}' for stem, noun in natsorted(lacking))}"
        hint = "Files are paired by their names. exclude.txt leaves frames out. "
        if len(first) == len(second):
            readings = _described({"by name": partners, "in order": self._in_order(first, second)})
            cause, hint = f"{cause}; {readings}", f'{hint}To pair them in order, set pairing = "order" {self._where}. '
        hint += 'If the numbers are times, give their unit, as in time = "ms" under [units].'
        raise DataError(cause, hint, self.folder)

    @property
    def _where(self) -> str:
        return f"under [{self.section}] in capture.toml"

    def _in_order(self, first: Collection[str], second: Collection[str]) -> dict[str, str]:
        if len(first) != len(second):
            cause = f"{len(first):,} {self.nouns[0]} and {len(second):,} {self.nouns[1]} images do not pair in order"
            raise DataError(cause, f"Supply what is missing, or remove pairing {self._where}.", self.folder)
        ordered = (in_capture_order(natsorted(stems)) for stems in (first, second))
        return dict(zip(*ordered, strict=True))

    def _by_key(self, first: Mapping[str, FrameKey], second: Mapping[str, FrameKey]) -> dict[str, str]:
        groups: dict[FrameKey, tuple[list[str], list[str]]] = {}
        for side, keys in enumerate((first, second)):
            for stem, key in keys.items():
                groups.setdefault(key, ([], []))[side].append(stem)
        partners = {}
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1:
                partners[ours[0]] = theirs[0]
            elif ours and theirs:
                readings = some(f"{one} with {other}" for one in ours for other in theirs)
                raise DataError(f"the files pair in several ways: {readings}", "Keep one of them here.", self.folder)
        return partners

    def _by_time_or_counter(self, first: NamedTimes, second: NamedTimes) -> StreamPairs:
        has_counters = all(len(set(side.rests.values())) == len(side.rests) > 1 for side in (first, second))
        counted = self._by_key(first.rests, second.rests) if has_counters else {}
        if self.method == "name":
            return StreamPairs(counted or {stem: stem for stem in first.times_ns if stem in second.times_ns})
        timed = self._by_time(first.times_ns, second.times_ns)
        if self.method is None and any(counted.get(stem, other) != other for stem, other in timed.partners.items()):
            cause = _described({"by name": counted, "by time": timed.partners})
            raise DataError(cause, f'Set pairing = "name" or "time" {self._where}.', self.folder)
        return timed

    def _by_time(self, first: Mapping[str, int], second: Mapping[str, int]) -> StreamPairs:
        ours, theirs = (sorted(times, key=times.__getitem__) for times in (first, second))
        our_ns, their_ns = sorted(first.values()), sorted(second.values())
        tolerance_ns = pairing_tolerance_ns(self.tolerance_ms, our_ns, their_ns)
        pairs = pair_times(our_ns, their_ns, tolerance_ns)
        if not pairs:
            within = f"within {tolerance_ns / 1e6:.3g} ms"
            cause = f"no {self.nouns[1]} image is {within} of a {self.nouns[0]} image ({ours[0]}, {theirs[0]}, ...)"
            hint = f'Set tolerance_ms {self._where}, or pairing = "order" if the two have different clocks.'
            raise DataError(cause, hint, self.folder)
        sides = (ours, our_ns, theirs, their_ns), (theirs, their_ns, ours, our_ns)
        for names, times_ns, others, others_ns in sides if self.method is None else ():
            ties = _ties(times_ns, others_ns, tolerance_ns)
            if 2 * len(ties) >= len(pairs):  # a few are usual where two clocks drift past each other
                before, after = ({names[index]: others[later + step] for index, later in ties} for step in (-1, 0))
                cause = _described({"with the image before": before, "with the image after": after})
                raise DataError(cause, f'Set pairing = "order", or "time" for the nearer, {self._where}.', self.folder)
        return StreamPairs({ours[index]: theirs[other] for index, other in sorted(pairs.items())}, tolerance_ns)


def _ties(times_ns: Sequence[int], others_ns: Sequence[int], tolerance_ns: int) -> list[tuple[int, int]]:
    """Find the times that lie midway between two of the others, and give the position of the later one with each."""
    ties = []
    for index, time in enumerate(times_ns):
        if 0 < (later := bisect_left(others_ns, time)) < len(others_ns):
            before, after = time - others_ns[later - 1], others_ns[later] - time
            if max(before, after) <= tolerance_ns and abs(before - after) < _TIED * (before + after):
                ties.append((index, later))
    return ties


def _described(readings: Mapping[str, Mapping[str, str]]) -> str:
    """Show two readings, at the frames in which they differ."""
    one, other = readings.values()
    stems = natsorted(stem for stem in {*one, *other} if one.get(stem) != other.get(stem))[:2]
    shown = (
        way + " (" + some(f"{stem} with {pairs.get(stem, 'none')}" for stem in stems) + ")"
        for way, pairs in readings.items()
    )
    return f"the files could be paired {' or '.join(shown)}"
