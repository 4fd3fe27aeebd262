"""What validation finds."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from bopkit.checks.codes import CODES, Severity
from bopkit.errors import BopkitError

_MORE_PLACES = 4


@dataclass(frozen=True, slots=True)
class FrameId:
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
    pictures: tuple[FrameId, ...] = ()  # the images that show it best, where a check has looked at them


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


@dataclass(frozen=True, slots=True)
class Report:
    findings: Sequence[Finding]
    checked: Sequence[str]
    not_checked: Sequence[str]
    strict: bool = False  # warnings fail too
    left_out: Mapping[str, int] = field(default_factory=dict)  # places by code, for codes not selected or ignored

    @property
    def ok(self) -> bool:
        failing = ("error", "warning") if self.strict else ("error",)
        return not any(found.severity in failing for found in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "findings": [
                {**asdict(found), "also": list(found.also), "pictures": list(map(asdict, found.pictures))}
                for found in self.findings
            ],
            "checked": list(self.checked),
            "not_checked": list(self.not_checked),
            "left_out": dict(self.left_out),
        }

    def narrowed(self, select: Sequence[str], ignore: Sequence[str]) -> "Report":
        """A crashed check stays unless it is ignored, since it may have been a selected one."""
        wanted = ({*select, "check-crashed"} if select else set(CODES)).difference(ignore)
        left_out: Counter[str] = Counter()
        for found in self.findings:
            if found.code not in wanted:
                left_out[found.code] += found.count
        not_checked = list(self.not_checked)
        if select:
            not_checked.append(f"any code but {', '.join(select)} (--select)")
        if ignore:
            not_checked.append(f"{', '.join(ignore)} (--ignore)")
        findings = [found for found in self.findings if found.code in wanted]
        return replace(self, findings=findings, not_checked=not_checked, left_out=dict(left_out))


def parse_codes(names: str | Iterable[str]) -> list[str]:
    """Each name may be several, separated by commas."""
    text = names if isinstance(names, str) else ",".join(names)
    codes = list(dict.fromkeys(text.replace(",", " ").lower().split()))
    if unknown := [code for code in codes if code not in CODES]:
        raise BopkitError(f"there is no code {unknown[0]!r}", f"Choose from {', '.join(sorted(CODES))}.")
    return codes


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The most severe first, then by code and path."""
    rank = {"error": 0, "warning": 1, "note": 2}
    return sorted(findings, key=lambda found: (rank[found.severity], found.code, found.path))
