"""Checks of the targets files against the scenes that they name."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.checks.documents import repeated
from bopkit.checks.findings import Finding, by_file, finding, merged
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import Dataset, Summary, dataset_check
from bopkit.checks.tables import column
from bopkit.geometry.arrays import Array
from bopkit.storage.files import list_names

_FILE = re.compile(r"test_targets_(bop19|bop24|multiview_bop25)(?:_(.+))?\.json")
_KEYS = {"bop19": ("scene_id", "im_id", "obj_id", "inst_count"), "bop24": ("scene_id", "im_id")}
Scenes = dict[int, list[Summary]]


@dataset_check
def targets_exist(dataset: Dataset) -> Findings:
    for match in filter(None, map(_FILE.fullmatch, list_names(dataset.reader.root))):
        path, challenge = match[0], match[1]
        parts = dataset.reader.table(path, f"targets_{challenge}", partial(_as_rows, challenge))
        if parts is None or not len(targets := np.concatenate(parts)):
            continue
        outcomes = [
            merged(_check_file(path, challenge, targets, dataset.summaries[split], dataset.obj_ids), by_file)
            for split in _candidates(dataset, match[2], set(np.unique(targets[:, 0]).tolist()))
        ]
        no_split = [finding("targets-without-split", path, "no split here has the scenes that it names")]
        yield from min(outcomes, key=lambda findings: sum(found.count for found in findings), default=no_split)


def _as_rows(challenge: str, targets: list[Any]) -> Array:
    """A row for each target, in the order of `_KEYS`. A group of views is its scene id and its pairs."""
    if challenge in _KEYS:
        return np.stack([column(targets, key, np.int64) for key in _KEYS[challenge]], axis=1)
    rows = np.empty((len(targets), 2), object)
    for row, target in zip(rows, targets, strict=True):
        row[0], row[1] = target["scene_id"], tuple(map(tuple, target["im_id"]))
    return rows


def _candidates(dataset: Dataset, named_split: str | None, scene_ids: set[int]) -> list[str]:
    """The splits that a file may be for. BOP's standard name does not say."""
    scored = list(layout.targets_files(dataset.splits))
    if named_split:
        return [named_split] if named_split in scored else []
    tests = [split for split in scored if split.startswith("test")]
    if dataset.is_ours:  # the first, unless it has a file of its own because an earlier one is gone
        return [split for split in tests[:1] if not any(dataset.reader.root.glob(f"test_targets_bop??_{split}.json"))]
    return [split for split in tests if not scene_ids.isdisjoint(dataset.summaries[split])]


def _check_file(
    path: str, challenge: str, targets: Array, scenes: Scenes, obj_ids: frozenset[int] | None
) -> Iterator[Finding]:
    order = np.argsort(targets[:, 0], kind="stable")
    scene_ids, starts = np.unique(targets[order, 0], return_index=True)
    for scene_id, indices in zip(scene_ids.tolist(), np.split(order, starts[1:]), strict=True):
        rows = targets[indices].tolist()
        if scene_id not in scenes:
            pointers = [f"/{index}" for index in indices.tolist()]
            yield finding("target-absent-image", path, f"the split has no scene {scene_id}", pointers)
            continue
        faults = [
            *(
                (row, "duplicate-target", "an earlier entry has the same target")
                for row in repeated(tuple(row[:3]) for row in rows)
            ),
            *_absent_images(challenge, rows, scenes[scene_id]),
            *(_absent_objects(rows, scenes[scene_id], obj_ids) if challenge == "bop19" else ()),
        ]
        yield from (finding(code, path, message, [f"/{indices[row]}"]) for row, code, message in faults)


def _absent_images(challenge: str, rows: list[Any], scene: list[Summary]) -> Iterator[tuple[int, str, str]]:
    im_ids = {summary.stream.sensor: set(summary.im_ids.tolist()) for summary in scene if summary.im_ids is not None}
    if not scene or any(summary.im_ids is None for summary in scene):
        return
    in_any = set().union(*im_ids.values())
    for index, (scene_id, wanted, *_) in enumerate(rows):
        if challenge in _KEYS:
            if wanted not in in_any:
                yield index, "target-absent-image", f"scene {scene_id} has no image {wanted}"
        # The views of a scene with one unnamed camera still carry a camera's name.
        elif absent := [view for view in wanted if view[1] not in im_ids.get(view[0], im_ids.get("", ()))]:
            yield (
                index,
                "target-absent-image",
                f"scene {scene_id} has no image {absent[0][1]} from {absent[0][0]!r}",
            )


def _absent_objects(
    rows: list[Any], scene: list[Summary], obj_ids: frozenset[int] | None
) -> Iterator[tuple[int, str, str]]:
    """A target does not name its camera, so the one that sees the most instances counts."""
    poses: Counter[tuple[int, int]] = Counter()
    trusted: set[int] = set()
    doubtful: set[int] = set()
    for summary in scene:
        if summary.instances and summary.im_ids is not None and summary.trusted_ids is not None:
            poses |= Counter(zip(*(ids.tolist() for ids in summary.instances), strict=True))
            trusted.update(summary.trusted_ids.tolist())
            doubtful.update(np.setdiff1d(summary.im_ids, summary.trusted_ids).tolist())
        elif "gt" in summary.stream.files:  # broken, so any count may be right
            return
    trusted -= doubtful
    for index, (scene_id, im_id, obj_id, wanted) in enumerate(rows):
        if obj_ids is not None and obj_id not in obj_ids:
            if not poses[im_id, obj_id]:  # otherwise its pose has been reported
                yield index, "unknown-object", f"there is no model for object {obj_id}"
        elif im_id in trusted and wanted > (count := poses[im_id, obj_id]):
            message = f"scene {scene_id}, image {im_id} has {count} of object {obj_id}, not {wanted}"
            yield index, "target-absent-object", message
