"""The frames that are left out: those in a sequence's exclude.txt, and those that a stride steps over."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from pathlib import Path

from bopkit.codecs.text import read_text
from bopkit.converters.capture.footage.pairing import in_capture_order
from bopkit.converters.capture.frame_names import FrameFinder, FrameKey, bare_name, frame_key
from bopkit.converters.listing import child, number_names
from bopkit.errors import DataError, some

EXCLUDE_FILE = "exclude.txt"
_RANGE_MARK = re.compile(r"\s*(?:[-\N{EN DASH}\N{EM DASH}\N{HORIZONTAL ELLIPSIS}]|\.{2,3}|\bto\b)\s*", re.IGNORECASE)
_LONGEST_RANGE = 512  # in characters: two file names


def read_excluded(folder: Path, stems: Iterable[str]) -> frozenset[str]:
    """Read which of the `stems` exclude.txt names. An entry that matches none of them is returned as it is, folded.

    Names and ranges come one on a line or several between commas, with comments after #.
    """
    path = child(folder, EXCLUDE_FILE)
    if path is None:
        return frozenset()
    entries = {entry.strip().strip('"') for entry in re.split(r"[\n,;\t]", re.sub(r"#.*", "", read_text(path)))}
    finder, series = FrameFinder(stems), defaultdict(list)
    for key in finder.by_key:
        series[_pattern(key)].append(key)
    ordered = {pattern: sorted(keys) for pattern, keys in series.items()}
    excluded: set[str] = set()
    for entry in filter(None, entries):
        if stem := finder.find(entry):
            excluded.add(stem)
        else:
            in_range = [stem for key in _keys_in_range(entry, ordered) for stem in finder.by_key[key]]
            excluded.update(in_range or [bare_name(entry)])
    return frozenset(excluded)


def _pattern(key: FrameKey) -> tuple[str, ...]:
    """Return what the names of one series share, which is all but the values of their numbers."""
    return tuple("#" if isinstance(part, Decimal) else part for part in key)


def _keys_in_range(entry: str, ordered: Mapping[tuple[str, ...], list[FrameKey]]) -> list[FrameKey]:
    """Read an entry as a range with both its ends. Names have dashes too, so each is tried as the middle."""
    for mark in _RANGE_MARK.finditer(entry) if len(entry) <= _LONGEST_RANGE else ():
        first, last = (frame_key(bare_name(end)) for end in (entry[: mark.start()], entry[mark.end() :]))
        if _pattern(first) == _pattern(last) and (keys := ordered.get(_pattern(first))):
            return keys[bisect_left(keys, min(first, last)) : bisect_right(keys, max(first, last))]
    return []


def idle_exclusions(folder: Path, excluded: frozenset[str], stems: Collection[str]) -> list[str]:
    """Return a warning about the entries of exclude.txt that match nothing, since a bad frame may then be kept."""
    idle = sorted(excluded.difference(stems))
    cause = f"no frame is called {some(map(repr, idle))}; give each file's name without its ending, one on a line"
    return [f"{folder / EXCLUDE_FILE}: {cause}, or a range such as 10-20"] if idle else []


def stepped_over(stems: Iterable[str], stride: int) -> frozenset[str]:
    """Return the frames that a stride drops. It counts excluded ones too, so that excluding one moves no other."""
    order = number_names(in_capture_order(set(stems)), ()) if stride > 1 else ()
    return frozenset(stem for index, stem in enumerate(order) if index % stride)


def require_strided(frames: Collection[object], folder: Path) -> None:
    if not frames:
        raise DataError("the stride steps over every frame that could be converted", "Choose another one.", folder)
