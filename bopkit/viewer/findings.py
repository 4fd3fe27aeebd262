"""Findings as both pages show them: grouped by code, each with the frames that show it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from threading import Lock, Thread

import msgspec

from bopkit.checks.findings import Finding, FrameId, Report, command_line
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath
from bopkit.viewer.frames import relative

_MOST_LISTED = 20  # findings of one code
_MOST_FRAMES = 4
_LONGEST_TEXT = 2000
_SCENE = r"(?P<split>[^/]+)/(?P<scene>[0-9]{1,18})/"
_SENSOR = r"(?:_(?P<sensor>[\w-]+))?"
_IMAGE = r"/(?P<image>[0-9]{1,18})"
_PLACES = (
    re.compile(rf"{_SCENE}scene_(?!gt_coco)(?:camera|gt_info|gt){_SENSOR}\.json{_IMAGE}(?:/.*)?"),
    re.compile(rf"{_SCENE}(?P<sensor>(?:rgb|gray)[0-9]+){_IMAGE}\.\w+"),
    re.compile(rf"{_SCENE}(?:mask_visib|mask|rgb|gray|depth|aolp|dolp){_SENSOR}{_IMAGE}(?:_[0-9]+)?\.\w+"),
)
# `python -m bopkit` would import from the working folder, which may be a stranger's dataset. 3.10 has no `-P`.
_RUN_BOPKIT = "import sys; sys.path[:] = filter(None, sys.path); import bopkit.__main__"


def frames_of(found: Finding) -> list[FrameId]:
    """List the frames that a finding's check chose, or else those that its places name."""
    return list(dict.fromkeys(found.pictures or _named_frames(found)))[:_MOST_FRAMES]


def _named_frames(found: Finding) -> Iterator[FrameId]:
    others = (found.path + place if place.startswith("/") else place for place in found.also)
    for place in (found.path + found.pointer, *others):
        if match := next(filter(None, (pattern.fullmatch(place) for pattern in _PLACES)), None):
            yield FrameId(match["split"], int(match["scene"]), match["sensor"] or "", int(match["image"]))


def _layers(code: str) -> list[str]:
    if "depth" in code:
        return ["outlines", "residual" if code.startswith(("depth-", "poses-")) else "depth"]
    return ["outlines", "axes", "masks", "boxes"]


def describe_report(report: Report, root: Path, *, is_local: bool) -> Document:
    """Describe a report for a page. Only a repair command on a page that `is_local` tells where the dataset is."""
    by_code: dict[str, list[Finding]] = {}
    for found in report.findings:
        by_code.setdefault(found.code, []).append(found)
    groups = [
        {
            "code": code,
            "severity": findings[0].severity,
            "count": sum(found.count for found in findings),
            "unlisted": len(findings[_MOST_LISTED:]),
            "layers": _layers(code),
            "findings": [_describe(found, root, is_local) for found in findings[:_MOST_LISTED]],
        }
        for code, findings in by_code.items()
    ]
    scope = {"checked": report.checked, "not_checked": report.not_checked}
    return {"ok": report.ok, "groups": groups} | {
        name: [relative(line, root) for line in lines] for name, lines in scope.items()
    }


def _describe(found: Finding, root: Path, is_local: bool) -> Document:
    advice, words = found.hint.removesuffix(command_line(found.repair)), found.repair
    if words and not is_local:
        words = (*words[:2], "DATASET", "NEW_FOLDER", *words[4:])
    return {
        "place": relative(found.place, root)[:_LONGEST_TEXT],
        "message": relative(found.message, root)[:_LONGEST_TEXT],
        "hint": relative(advice, root)[:_LONGEST_TEXT] + command_line(words),
        "count": found.count,
        "frames": list(map(asdict, frames_of(found))),
    }


class Validation:
    """A run of `validate` in a process of its own, so that it holds up no picture and can be ended."""

    def __init__(self, source: StrPath, root: Path) -> None:
        self.status: Document = {"state": "idle"}
        self._source, self._root, self._lock = source, root, Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._lock:
            if self.status["state"] != "running":
                command = [sys.executable, "-c", _RUN_BOPKIT, "validate", "--json", str(self._source)]
                self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
                self.status = {"state": "running"}
                Thread(target=self._collect, args=(self._process,), daemon=True).start()

    def _collect(self, process: subprocess.Popen[bytes]) -> None:
        output, errors = process.communicate()
        try:
            report = msgspec.json.decode(output, type=Report)
            self.status = {"state": "done", **describe_report(report, self._root, is_local=True)}
        except ValueError:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            self.status = {"state": "failed", "message": relative(last_line, self._root) or "validate was stopped."}

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.wait()
