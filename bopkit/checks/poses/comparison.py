"""The tasks: render some of a stream's images and compare, and diagnose a stream that does not fit."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from uuid import UUID

import numpy as np
from cachetools import LRUCache, cached

from bopkit.bop import records
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.checks.findings import Finding, FrameId, by_folder, finding, merged
from bopkit.checks.poses.corrections import Correction
from bopkit.checks.poses.diagnosis import Cause, diagnose, search_mesh
from bopkit.checks.poses.evidence import (
    COLUMNS,
    FEWEST_PIXELS,
    Evidence,
    Sighting,
    as_mask,
    box_misfit,
    misfits,
    outline_misfit,
    read_view,
    visible_misfit,
)
from bopkit.checks.registry import guarded
from bopkit.checks.subjects import CameraStream
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.masks import Mask

_MOST_INSTANCES = 40  # that one diagnosis renders


@dataclass(frozen=True, slots=True)
class RenderTask:
    stream: CameraStream
    im_ids: list[int]
    models: Mapping[int, Path]
    run: UUID  # tells this run's readers from an earlier one's
    suspects: frozenset[int] = frozenset()  # the objects whose meshes a diagnosis may blame

    def picture(self, im_id: int) -> FrameId:
        return FrameId(self.stream.scene.split, self.stream.scene.scene_id, self.stream.sensor, im_id)


@dataclass(frozen=True, slots=True)
class Comparison:
    """A row for each instance that was rendered."""

    places: Array  # image id, index and object id
    misfits: Floats
    unseen: int  # the instances of which nothing is in the image
    decoded: int  # files
    findings: list[Finding]


@dataclass(slots=True)
class Diagnosis:
    causes: list[Cause] = field(default_factory=list)
    unsearched: list[int] = field(default_factory=list)  # objects, each for `find_mesh_cause`
    failures: list[Finding] = field(default_factory=list)


def seeded_sample(stream: CameraStream, im_ids: Sequence[int], count: int) -> list[int]:
    """One image from each of `count` even stretches of the scene."""
    draws = hashlib.shake_128(f"{stream.path}/{stream.sensor}".encode()).digest(4 * count)
    stretches = np.array_split(np.sort(im_ids), min(count, len(im_ids))) if len(im_ids) else []
    return [
        int(each[draw % len(each)]) for each, draw in zip(stretches, np.frombuffer(draws, "<u4").tolist(), strict=False)
    ]


@lru_cache(maxsize=1)
def _reader(scene: SceneFolder, sensor: str, run: UUID) -> SensorReader:
    return SensorReader(scene, sensor)


def _views(task: RenderTask, findings: list[Finding]) -> Iterator[tuple[Evidence, SensorReader]]:
    """What cannot be read has been reported by the checks of the files themselves."""
    stream = task.stream
    with suppress(BopkitError, OSError):
        reader = _reader(stream.scene, stream.sensor, task.run)
        for im_id in task.im_ids:
            try:
                own: list[Finding] = []
                view = read_view(stream.root, next(reader.read([im_id])), task.models, own)
            except (BopkitError, OSError):
                continue
            findings += (replace(found, pictures=(task.picture(im_id),)) for found in own)
            yield view, reader


def compare(task: RenderTask) -> Comparison:
    places: list[tuple[int, int, int]] = []
    tables: list[Floats] = [np.empty((0, len(COLUMNS)))]
    unseen = decoded = 0
    findings: list[Finding] = []
    with guarded("comparing", task.stream.path, findings), np.errstate(all="ignore"):
        for view, _ in _views(task, findings):
            patches = [Correction().render(view, sighting) for sighting in view.posed]
            rendered = [as_mask(patch, view.camera) for patch in patches]
            own = _out_of_order(task.stream, view, rendered) or _stale_info(task.stream, view, rendered)
            findings += (replace(found, pictures=(task.picture(view.im_id),)) for found in own)
            tables.append(misfits(view, view.posed, patches))
            places += ((view.im_id, sighting.index, sighting.obj_id) for sighting in view.posed)
            unseen += sum(mask.window.is_empty for mask in rendered)
            decoded += view.decoded
    rows = np.array(places, np.int64).reshape(-1, 3)
    return Comparison(rows, np.concatenate(tables), unseen, decoded, merged(findings, by_folder))


def _out_of_order(stream: CameraStream, view: Evidence, rendered: Sequence[Mask]) -> list[Finding]:
    """Find labels that belong to another of the image's poses, and set them aside."""
    measures: dict[str, Callable[[Sighting, Mask], float]] = {
        "mask": outline_misfit,
        "mask_visib": visible_misfit,
        "gt_info": box_misfit,
    }
    own = {each.index: mask for each, mask in zip(view.posed, rendered, strict=True)}
    moved = {}
    for kind, misfit in measures.items():
        holders = [each for each in view.posed if kind in each.masks or kind == "gt_info"]
        if len(wrong := [each for each in holders if misfit(each, own[each.index]) > 0.2]) < 2:
            continue
        # A pose that takes another's label has lost its own, unless its own says nothing.
        takers = [each for each in holders if not misfit(each, own[each.index]) <= 0.05]
        pairs = [(each, other) for each in wrong for other in takers if misfit(each, own[other.index]) < 0.1]
        if (
            len({each.index for each, _ in pairs}) >= max(2, len(wrong) / 2)
            and len({other.index for _, other in pairs}) >= 2
        ):
            moved[kind] = pairs[0]
    for kind in moved:
        for sighting in view.posed:
            sighting.masks.pop(kind, None)
            sighting.info = None
    if not moved:
        return []
    kind, (label, pose) = next(iter(moved.items()))
    path = stream.file(kind) if kind == "gt_info" else f"{stream.folder(kind)}/{view.im_id:06d}_{label.index:06d}.png"
    message = f"{' and '.join(moved)} {label.index} of image {view.im_id} fits pose {pose.index}"
    return [finding("label-order", path, message)]


def _stale_info(stream: CameraStream, view: Evidence, rendered: Sequence[Mask]) -> Iterator[Finding]:
    """gt_info against the masks. Where the poses fit neither, the diagnosis says why."""
    fits = {each.index: outline_misfit(each, mask) < 0.1 for each, mask in zip(view.posed, rendered, strict=True)}
    for sighting in view.sightings:
        if not (info := sighting.info) or not fits.get(sighting.index, True):
            continue
        whole, visible, stated = sighting.masks.get("mask"), sighting.masks.get("mask_visib"), info["px_count_visib"]
        path, pointer = stream.file("gt_info"), f"/{view.im_id}/{sighting.index}"
        if whole and box_misfit(sighting, whole) > 0.3:
            message = f"the box is {info['bbox_obj']}, but the mask starts at {whole.window[:2]}"
            yield finding("stale-gt-info", path, message, [f"{pointer}/bbox_obj"])
        elif visible and not _has_area(visible, stated):
            # EgoXtreme is published without mask_visib, so its gt_info was not made from the one that is derived.
            counts_hidden = stream.protocol == "egoxtreme" and whole and _has_area(whole, stated)
            code = "gt-info-without-occlusion" if counts_hidden and visible.area < stated else "stale-gt-info"
            message = f"{stated:,.0f} visible pixels are stated, but mask_visib has {visible.area:,}"
            yield finding(code, path, message, [f"{pointer}/px_count_visib"])


def _has_area(mask: Mask, stated: float) -> bool:
    return abs(mask.area - stated) <= max(FEWEST_PIXELS, 0.1 * stated)


def find_causes(known: Sequence[Correction] | None, task: RenderTask) -> Diagnosis:
    result = Diagnosis()
    with guarded("diagnosing", task.stream.path, result.failures), np.errstate(all="ignore"):
        result.causes, result.unsearched = diagnose(_diagnosed_views(task), task.suspects, known)
    return result


def find_mesh_cause(task: RenderTask) -> Diagnosis:
    """For a task with one suspect."""
    result, (obj_id,) = Diagnosis(), task.suspects
    with guarded("diagnosing", task.stream.path, result.failures), np.errstate(all="ignore"):
        result.causes += filter(None, [search_mesh(_diagnosed_views(task), obj_id)])
    return result


@cached(LRUCache(1), key=lambda task: (task.stream, task.run, *task.im_ids), lock=Lock())
def _diagnosed_views(task: RenderTask) -> list[Evidence]:
    views: list[Evidence] = []
    for view, reader in _views(task, []):
        rendered = [as_mask(Correction().render(view, each), view.camera) for each in view.posed]
        _out_of_order(task.stream, view, rendered)
        _add_neighbours(view, reader)
        views.append(view)
        if sum(len(each.posed) for each in views) >= _MOST_INSTANCES:
            break
    return views


def _add_neighbours(view: Evidence, reader: SensorReader) -> None:
    position = bisect_left(reader.im_ids, view.im_id)
    for step in (-1, 1):
        with suppress(BopkitError):
            for record in reader.read(reader.im_ids[max(0, position + step) : position + step + 1]):
                others = list(map(records.instance_from_entry, record.gt or ()))
                for obj_id in {sighting.obj_id for sighting in view.sightings}:
                    own = (sighting for sighting in view.sightings if sighting.obj_id == obj_id)
                    for sighting, other in zip(own, (each for each in others if each.obj_id == obj_id), strict=False):
                        sighting.neighbours[step] = other.cam_T_model
