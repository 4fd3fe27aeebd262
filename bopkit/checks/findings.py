"""What validation finds."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from bopkit.checks.codes import CODES, Severity

_MORE_PLACES = 4


@dataclass(frozen=True, slots=True)
class Picture:
    split: str
    scene_id: int
    sensor: str
    im_id: int


@dataclass(frozen=True, slots=True)
class Finding:
    """One cause in one file, or in one folder of images. The message describes its first place."""

    code: str
    severity: Severity
    path: str  # relative to the dataset, with forward slashes
    pointer: str  # a JSON pointer, or ""
    message: str
    hint: str
    count: int = 1
    also: tuple[str, ...] = ()  # the next few places, as pointers or paths
    pictures: tuple[Picture, ...] = ()  # the images that show it best, where a check has looked at them


def finding(code: str, path: str, message: str, pointers: Sequence[str] = ("",)) -> Finding:
    """A finding at one or more places in a file."""
    severity, _, hint = CODES[code]
    also = tuple(pointers[1 : 1 + _MORE_PLACES])
    return Finding(code, severity, path, pointers[0], message, hint, len(pointers), also)


def finding_in_files(code: str, paths: Sequence[str], message: str) -> Finding:
    also = tuple(paths[1 : 1 + _MORE_PLACES])
    return replace(finding(code, paths[0], message), count=len(paths), also=also)


def merged(findings: Iterable[Finding], cause: Callable[[Finding], Hashable]) -> list[Finding]:
    """One finding for each cause, counting them all."""
    firsts: dict[Hashable, Finding] = {}
    counts: dict[Hashable, int] = {}
    for found in findings:
        key = cause(found)
        first = firsts.setdefault(key, found)
        if key in counts and len(first.also) < _MORE_PLACES:
            also = (*first.also, found.pointer or found.path, *found.also)
            firsts[key] = replace(
                first, also=also[:_MORE_PLACES], pictures=(first.pictures + found.pictures)[:_MORE_PLACES]
            )
        counts[key] = counts.get(key, 0) + found.count
    return [replace(first, count=counts[key]) for key, first in firsts.items()]


def by_file(found: Finding) -> Hashable:
    return found.code, found.path


def by_folder(found: Finding) -> Hashable:
    return found.code, found.path.rpartition("/")[0]
