"""Checks of the targets files against the scenes that they name."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bopkit.bop.layout import CHALLENGES, TARGETS_FILE
from bopkit.checks.documents import TolerantReader, column, repeated
from bopkit.checks.findings import Finding, by_file, finding, merged
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import DatasetFiles, StreamSummary, dataset_check
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array

_KEYS = {"bop19": ("scene_id", "im_id", "obj_id", "inst_count"), "bop24": ("scene_id", "im_id")}
_SYSTEMATIC = 8  # the fewest wrong counts that make a pattern


@dataset_check
def targets_exist(dataset: DatasetFiles) -> Findings:
    reader = TolerantReader(dataset.root)
    for match in filter(None, map(TARGETS_FILE.fullmatch, dataset.store.names())):
        path, challenge = match[0], match["challenge"]
        if challenge not in CHALLENGES:
            continue
        parts = reader.in_parts(path, f"targets_{challenge}", partial(_as_rows, challenge))
        if parts is None or not len(targets := np.concatenate(parts)):
            continue
        splits, scene_ids = dataset.store.splits_of_targets(path), set(np.unique(targets[:, 0]).tolist())
        if not (match["suffix"] or dataset.is_ours):  # an official download may lack the split that it is for
            splits = [split for split in splits if not scene_ids.isdisjoint(dataset.summaries[split])]
        outcomes = [_against_split(dataset, path, challenge, targets, split) for split in splits]
        no_split = [finding("targets-without-split", path, "no split here has the scenes that it names")]
        yield from min(outcomes, key=lambda findings: sum(found.count for found in findings), default=no_split)
    yield from reader.findings


def _as_rows(challenge: str, targets: list[Any]) -> Array:
    """Make a row for each target, in the order of `_KEYS`. A group of views is its scene id and its pairs."""
    if challenge in _KEYS:
        return np.stack([column(targets, key, np.int64) for key in _KEYS[challenge]], axis=1)
    rows = np.empty((len(targets), 2), object)
    for row, target in zip(rows, targets, strict=True):
        row[0], row[1] = target["scene_id"], tuple(map(tuple, target["im_id"]))
    return rows


def _by_scene(targets: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(targets[:, 0], kind="stable")
    scene_ids, starts = np.unique(targets[order, 0], return_index=True)
    return zip(scene_ids.tolist(), np.split(order, starts[1:]), strict=True)


def _against_split(dataset: DatasetFiles, path: str, challenge: str, targets: Array, split: str) -> list[Finding]:
    scenes, findings = dataset.summaries[split], []
    for scene_id, indices in _by_scene(targets):
        if scene_id not in scenes:
            pointers = [f"/{index}" for index in indices.tolist()]
            findings.append(finding("target-absent-image", path, f"the split has no scene {scene_id}", pointers))
            continue
        rows = targets[indices].tolist()
        twice = repeated(tuple(row[:3]) for row in rows)
        faults = [(row, "duplicate-target", "an earlier entry has the same target") for row in twice]
        faults += _absent_images(challenge, rows, scenes[scene_id])
        faults += _absent_objects(rows, scenes[scene_id], dataset.obj_ids) if challenge == "bop19" else ()
        findings += (finding(code, path, message, [f"/{indices[row]}"]) for row, code, message in faults)
    if findings or challenge != "bop19":
        return merged(findings, by_file)
    is_exact = False
    with suppress(DataError):  # a broken description has been reported
        is_exact = dataset.is_ours and dataset.store.splits[split].has_own_targets and not dataset.store.official
    return list(_wrong_counts(path, targets, scenes, is_exact))


def _absent_images(challenge: str, rows: list[Any], scene: list[StreamSummary]) -> Iterator[tuple[int, str, str]]:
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
            yield index, "target-absent-image", f"scene {scene_id} has no image {absent[0][1]} from {absent[0][0]!r}"


def _absent_objects(
    rows: list[Any], scene: list[StreamSummary], obj_ids: frozenset[int] | None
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


def _wrong_counts(
    path: str, targets: Array, scenes: dict[int, list[StreamSummary]], is_ours: bool
) -> Iterator[Finding]:
    """Official targets stray from gt_info here and there (LM-O's do in 4%), so for others only a pattern counts."""
    first = None
    pairs = wrong = crowded = undercounted = 0
    for scene_id, indices in _by_scene(targets):
        scene = scenes[scene_id]
        if not scene or (len(scene) > 1 and not is_ours):  # bopkit counts in the first camera; others do not say
            continue
        im_ids, obj_ids, stated, visible = _counts(targets[indices], scene[0])
        differs = np.flatnonzero(stated != visible)
        pairs, wrong = pairs + len(stated), wrong + len(differs)
        crowded += int((visible > 1).sum())
        undercounted += int(((visible > 1) & (stated < visible)).sum())
        if first is None and len(differs):
            im_id, obj_id, count, seen = (values[differs[0]] for values in (im_ids, obj_ids, stated, visible))
            rows = indices[(targets[indices, 1] == im_id) & (targets[indices, 2] == obj_id)]
            message = f"scene {scene_id}, image {im_id} shows {seen} of object {obj_id}, but the targets count {count}"
            first = finding("target-count", path, message, [f"/{row}/inst_count" for row in rows] or [""])
    is_systematic = wrong >= max(_SYSTEMATIC, pairs / 4) or undercounted >= max(_SYSTEMATIC, crowded / 2)
    if first and (is_ours or is_systematic):
        yield replace(first, count=wrong)


def _counts(rows: Array, summary: StreamSummary) -> tuple[Array, ...]:
    """Give the image, object, stated count and visible count of each such pair in the targets' images."""
    if summary.instances is None or summary.is_target is None or summary.trusted_ids is None:
        return (np.zeros(0, np.int64),) * 4
    rows = rows[np.isin(rows[:, 1], summary.trusted_ids)]
    chosen = summary.is_target & np.isin(summary.instances[0], rows[:, 1])
    (im_ids, images), (obj_ids, objects) = (
        np.unique(np.concatenate([rows[:, place], ids[chosen]]), return_inverse=True)
        for place, ids in enumerate(summary.instances, 1)
    )
    pairs, pair_of = np.unique(images * len(obj_ids) + objects, return_inverse=True)
    stated = np.bincount(pair_of[: len(rows)], rows[:, 3], len(pairs)).astype(np.int64)
    visible = np.bincount(pair_of[len(rows) :], minlength=len(pairs))
    image, item = np.divmod(pairs, max(1, len(obj_ids)))
    return im_ids[image], obj_ids[item], stated, visible
