"""The figures of a spot check, which are worked out anew from the clicks and the poses whenever they are needed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bopkit.bop.conditions import numbers_first
from bopkit.checks.spot.keypoints import MarkedObject
from bopkit.checks.spot.motion import Neighbours, PixelPath, timestamp_ns
from bopkit.checks.spot.record import KeypointClick, SpotRecord
from bopkit.checks.spot.reprojection import match_clicks
from bopkit.checks.spot.sample import find_frames
from bopkit.checks.spot.time_offset import fit_offsets
from bopkit.errors import counted, some
from bopkit.model import Conditions
from bopkit.storage.documents import Document
from bopkit.store.scenes import SceneFolders

_Scene = tuple[str, int]  # a split and a scene id


class _Miss(NamedTuple):
    frame: int
    split: str
    conditions: Conditions
    click: KeypointClick
    error_px: float
    error_percent: float  # of the picture's diagonal


def measure(store: SceneFolders, record: SpotRecord) -> tuple[Document | None, list[str]]:
    """Return the part `spot_check` of label_accuracy.json, if any click counts, and warnings about the others."""
    objects = {key: MarkedObject(store.objects[key]) for key in record.keypoints if key in store.model_files}
    listed = {(key, each.source_mm) for key, keypoints in record.keypoints.items() for each in keypoints}
    valid = {(key, each.source_mm) for key in objects for each in objects[key].on_surface(record.keypoints[key])}
    frames = [frame for frame in record.frames if frame.clicks]
    misses: list[_Miss] = []
    paths: dict[_Scene, list[PixelPath]] = {}
    skipped = 0
    for place, view, reader in find_frames(store, frames):
        split, shape = reader.scene.split, frames[place].look.shape
        answers = [click for click in frames[place].clicks if (click.obj_id, click.source_mm) in valid]
        skipped += sum(click.pixel is None for click in answers)
        sightings = list(match_clicks(view, shape, [click for click in answers if click.pixel], objects))
        where = place, split, store.splits[split].conditions_of(view.scene_id)
        misses += (
            _Miss(*where, each.click, each.error_px, 100 * each.error_px / math.hypot(*shape)) for each in sightings
        )
        if sightings and timestamp_ns(view) is not None:
            neighbours = Neighbours(reader, view, shape)
            fixed = (each for each in sightings if not objects[each.click.obj_id].slides(each.click.source_mm))
            found = (neighbours.path(place, each) for each in fixed)
            paths.setdefault((split, view.scene_id), []).extend(filter(None, found))
    used = {(miss.frame, miss.click) for miss in misses}
    idle = [
        str(frame)
        for place, frame in enumerate(frames)
        for click in frame.clicks
        if click.pixel and (click.obj_id, click.source_mm) in listed and (place, click) not in used
    ]
    cause = "whose picture, mesh or label is no longer the one that was clicked on"
    warnings = [f"the spot check leaves out {counted(len(idle), 'click')} {cause} ({some(dict.fromkeys(idle), 3)})"]
    if not misses:
        return None, warnings * bool(idle)
    conditions = _grouped(misses, lambda miss: miss.conditions.items())
    figures = {
        "overall": _summary(misses),
        "skipped": skipped,
        "clicks_on_page": sum(miss.click.on_page for miss in misses),
        "objects": {str(key): part for key, part in sorted(_grouped(misses, lambda miss: [miss.click.obj_id]).items())},
        "splits": dict(sorted(_grouped(misses, lambda miss: [miss.split]).items())),
        "conditions": [
            {"name": name, "value": value, **conditions[name, value]}
            for name, value in sorted(conditions, key=lambda pair: (pair[0], numbers_first(pair[1])))
        ],
    }
    return figures | ({"time_offset": _time_offsets(store, paths)} if paths else {}), warnings * bool(idle)


def _grouped(misses: Iterable[_Miss], keys_of: Callable[[_Miss], Iterable[Any]]) -> dict[Any, Document]:
    groups = defaultdict(list)
    for miss in misses:
        for key in keys_of(miss):
            groups[key].append(miss)
    return {key: _summary(group) for key, group in groups.items()}


def _summary(misses: Sequence[_Miss]) -> Document:
    errors = {"px": [miss.error_px for miss in misses], "percent": [miss.error_percent for miss in misses]}
    return {
        "clicks": len(misses),
        "frames": len({miss.frame for miss in misses}),
        **{f"mean_{unit}": round(float(np.mean(values)), 3) for unit, values in errors.items()},
        **{f"median_{unit}": round(float(np.median(values)), 3) for unit, values in errors.items()},
    }


def _time_offsets(store: SceneFolders, paths: Mapping[_Scene, list[PixelPath]]) -> Document:
    scenes = sorted(paths)
    (overall,) = fit_offsets([[path for scene in scenes for path in paths[scene]]])
    fits = zip(scenes, fit_offsets([paths[scene] for scene in scenes]), strict=True)
    return {
        "overall": _advised(overall, store, scenes),
        "scenes": [{"split": scene[0], "scene_id": scene[1], **_advised(fit, store, [scene])} for scene, fit in fits],
    }


def _advised(fit: Document, store: SceneFolders, scenes: Iterable[_Scene]) -> Document:
    """Add the value for sequences.csv, if these are ego scenes that were all converted with the same one."""
    entries = (store.splits[split].scenes.get(scene_id) for split, scene_id in scenes)
    applied_ms, *others = {entry and entry.extras.get("alignment", {}).get("manual_offset_ms") for entry in entries}
    if others or not isinstance(applied_ms, int | float) or "offset_ms" not in fit:
        return fit
    return {**fit, "time_offset_ms": round(applied_ms + fit["offset_ms"], 2)}
