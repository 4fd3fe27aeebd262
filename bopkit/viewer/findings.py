"""Findings as both pages show them: grouped by code, each with the frames that show it."""

import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from bopkit.checks.findings import Finding, FrameId, Report, command_line
from bopkit.storage.documents import Document
from bopkit.viewer.frames import relative

_MOST_LISTED = 20  # findings of one code
_MOST_FRAMES = 12
_LONGEST_TEXT = 2000
_SCENE = r"(?P<split>[^/]+)/(?P<scene>[0-9]{1,18})/"
_SENSOR = r"(?:_(?P<sensor>[\w-]+))?"
_IMAGE = r"/(?P<image>[0-9]{1,18})"
_INSTANCE = r"(?P<instance>[0-9]{1,18})"
_PLACES = (
    re.compile(rf"{_SCENE}scene_(?!gt_coco)(?:camera|gt_info|gt){_SENSOR}\.json{_IMAGE}(?:/{_INSTANCE})?(?:/.*)?"),
    re.compile(rf"{_SCENE}(?P<sensor>(?:rgb|gray)[0-9]+){_IMAGE}\.\w+"),
    re.compile(rf"{_SCENE}(?:mask_visib|mask|rgb|gray|depth|aolp|dolp){_SENSOR}{_IMAGE}(?:_{_INSTANCE})?\.\w+"),
)


def frames_of(found: Finding) -> list[FrameId]:
    """List the frames that a finding's check chose, or else those that its places name."""
    instances: dict[FrameId, set[int]] = {}
    for frame in found.pictures or _named_frames(found):
        instances.setdefault(frame, set()).update(frame.instances)
    return [replace(frame, instances=tuple(sorted(indices))) for frame, indices in instances.items()][:_MOST_FRAMES]


def _named_frames(found: Finding) -> Iterator[FrameId]:
    others = (found.path + place if place.startswith("/") else place for place in found.also)
    for place in (found.path + found.pointer, *others):
        if match := next(filter(None, (pattern.fullmatch(place) for pattern in _PLACES)), None):
            instances = (int(index),) if (index := match.groupdict().get("instance")) else ()
            yield FrameId(match["split"], int(match["scene"]), match["sensor"] or "", int(match["image"]), instances)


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
    return {"ok": report.ok, "verdict": report.verdict, "groups": groups} | {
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
        "command": command_line(words),
        "count": found.count,
        "frames": list(map(asdict, frames_of(found))),
    }
