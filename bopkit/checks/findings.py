"""What validation finds, and the report that holds it."""

import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from bopkit.bop.pose_check import PoseCheck
from bopkit.checks.codes import CODES, Severity
from bopkit.errors import BopkitError, counted
from bopkit.geometry.arrays import Array

_MORE_PLACES = 4


@dataclass(frozen=True, slots=True)
class FrameId:
    """The address of one camera's image in a dataset. A camera without a suffix has the sensor "".

    In a finding, `instances` has the indices of the frame's labels that are at fault, where that is known.
    """

    split: str
    scene_id: int
    sensor: str
    im_id: int
    instances: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Misfits:
    """How well the instances that were measured in one camera of one scene fit its images. Each array is (N,).

    Attributes:
        im_ids: The image of each instance.
        indices: Its place among that image's labels.
        obj_ids: Its object.
        values: Its misfit, from 0 for a perfect fit to 1 for none, or NaN if the image cannot tell.
        at_fault: Whether that is more than the dataset's noise explains.
    """

    split: str
    scene_id: int
    sensor: str
    im_ids: Array
    indices: Array
    obj_ids: Array
    values: Array
    at_fault: Array


@dataclass(frozen=True, slots=True)
class Finding:
    """One cause of trouble in one file, or in one folder of images.

    Attributes:
        code: The stable name of the fault, such as "missing-mask". docs/validate.md lists them all.
        severity: "error", "warning" or "note".
        path: The first file or folder at fault, relative to the dataset and with forward slashes, or its address.
        pointer: A JSON pointer to the first place in that file, or "".
        message: What is wrong at the first place.
        hint: What to do about it.
        count: The number of places with this cause.
        also: Up to four more of them, as pointers or paths.
        pictures: The frames that show the fault best, if the check has looked at images.
        repair: The words of a command that writes a corrected copy, if there is one. The hint ends with it too.
    """

    code: str
    severity: Severity
    path: str
    pointer: str
    message: str
    hint: str
    count: int = 1
    also: tuple[str, ...] = ()
    pictures: tuple[FrameId, ...] = ()
    repair: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        """The path and the pointer, as reports print them."""
        return f"{self.path} at {self.pointer}" if self.pointer else self.path

    def as_json(self) -> dict[str, Any]:
        """Return the finding as `--json` lists it."""
        items = ((key, value) for key, value in asdict(self).items() if value or key != "repair")
        document = {key: list(value) if isinstance(value, tuple) else value for key, value in items}
        return document | {
            "pictures": [frame | {"instances": list(frame["instances"])} for frame in document["pictures"]]
        }


def command_line(words: Sequence[str]) -> str:
    """Quote a command for this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)  # cmd.exe has no '...'


def finding(code: str, path: str, message: str, pointers: Sequence[str] = ("",)) -> Finding:
    """Make a finding at one or more places in a file."""
    severity, _, hint = CODES[code]
    also = tuple(pointers[1 : 1 + _MORE_PLACES])
    return Finding(code, severity, path, pointers[0], message, hint, len(pointers), also)


def finding_in_files(code: str, paths: Sequence[str], message: str) -> Finding:
    also = tuple(paths[1 : 1 + _MORE_PLACES])
    return replace(finding(code, paths[0], message), count=len(paths), also=also)


def merged(findings: Iterable[Finding], cause: Callable[[Finding], Hashable]) -> list[Finding]:
    """Merge the findings of each cause into one that counts them all."""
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
    """The outcome of `bopkit.validate`.

    Attributes:
        findings: The faults, the most severe first and then by code and path.
        checked: Phrases that say what was looked at.
        not_checked: Phrases that say what was not, and how to have it checked.
        strict: Whether warnings fail too.
        left_out: For each code that `select` or `ignore` has hidden, the number of places at which it was found.
        poses: How far the poses were held against the images, or None if they were not.
        misfits: The misfit of every instance that was rendered, for each camera of each scene.
    """

    findings: Sequence[Finding]
    checked: Sequence[str]
    not_checked: Sequence[str]
    strict: bool = False
    left_out: Mapping[str, int] = field(default_factory=dict)
    poses: PoseCheck | None = None
    misfits: Sequence[Misfits] = field(default=(), repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether there is no error and, if the report is strict, no warning."""
        failing = ("error", "warning") if self.strict else ("error",)
        return not any(found.severity in failing for found in self.findings)

    @property
    def verdict(self) -> str:
        """The line that a report ends with, which also says how far the poses were held against the images."""
        totals: Counter[str] = Counter()
        for found in self.findings:
            totals[found.severity] += found.count
        tally = ", ".join(counted(count, severity) for severity, count in totals.items()) or "no findings"
        poses = self.poses or "The poses were not held against the images."
        return f"{'Valid' if self.ok else 'Not valid'}: {tally}. {poses}"

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints, as schemas/validation_report.json describes it."""
        return {
            "ok": self.ok,
            "findings": [found.as_json() for found in self.findings],
            "checked": list(self.checked),
            "not_checked": list(self.not_checked),
            "left_out": dict(self.left_out),
            "poses": self.poses and asdict(self.poses) | {"evidence": list(self.poses.evidence)},
        }

    def narrowed(self, select: Sequence[str], ignore: Sequence[str]) -> "Report":
        """Keep the selected codes and drop the ignored. A crash counts as selected, as its check may have been."""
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
    """Split names at commas and spaces, and refuse any that is not a code."""
    text = names if isinstance(names, str) else ",".join(names)
    codes = list(dict.fromkeys(text.replace(",", " ").lower().split()))
    if unknown := [code for code in codes if code not in CODES]:
        raise BopkitError(f"there is no code {unknown[0]!r}", f"Choose from {', '.join(sorted(CODES))}.")
    return codes


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Sort by severity, then by code and path."""
    rank = {"error": 0, "warning": 1, "note": 2}
    return sorted(findings, key=lambda found: (rank[found.severity], found.code, found.path))
