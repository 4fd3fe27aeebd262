"""What workers do with poses: render some of a stream's images and compare, or diagnose a stream that does not fit."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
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
from bopkit.checks.findings import Finding, by_folder, finding, merged
from bopkit.checks.pixels import FEWEST_PIXELS
from bopkit.checks.poses.corrections import Remedy
from bopkit.checks.poses.diagnosis import Cause, diagnose, search_mesh
from bopkit.checks.poses.evidence import (
    COLUMNS,
    Evidence,
    as_mask,
    box_misfit,
    misfits,
    outline_misfit,
    read_evidence,
    visible_misfit,
)
from bopkit.checks.registry import Checks, Findings, guarded
from bopkit.checks.subjects import CameraStream
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.masks import Mask

_MOST_INSTANCES = 40  # that one diagnosis renders
_MISFITS = {"mask": outline_misfit, "mask_visib": visible_misfit, "gt_info": box_misfit}


@dataclass(frozen=True, slots=True)
class RenderTask:
    """Some images of one stream."""

    stream: CameraStream
    im_ids: list[int]
    models: Mapping[int, Path]
    run: UUID  # tells this run's readers from an earlier one's
    suspects: frozenset[int] = frozenset()  # the objects whose meshes a diagnosis may blame


@dataclass(frozen=True, slots=True)
class Comparison:
    """The outcome of a task, with a row for each instance that was rendered."""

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
    """Pick one image from each of `count` even stretches of the scene."""
    draws = np.frombuffer(hashlib.shake_128(f"{stream.path}/{stream.sensor}".encode()).digest(4 * count), "<u4")
    stretches = np.array_split(np.sort(im_ids), min(count, len(im_ids))) if len(im_ids) else []
    return [int(stretch[draw % len(stretch)]) for stretch, draw in zip(stretches, draws.tolist(), strict=False)]


@lru_cache(maxsize=1)
def _reader(scene: SceneFolder, sensor: str, run: UUID) -> SensorReader:
    return SensorReader(scene, sensor)


class RenderedView:
    """An image's evidence beside renders of its poses."""

    def __init__(self, stream: CameraStream, view: Evidence) -> None:
        self.stream, self.view = stream, view
        self.patches = [Remedy().render(view, sighting) for sighting in view.posed]
        rendered = zip(view.posed, self.patches, strict=True)
        self.masks = {sighting.index: as_mask(patch, view.camera) for sighting, patch in rendered}
        # For each kind of label that is in another order than the poses: a label's index, and that of its pose.
        self.misplaced = {kind: pair for kind in _MISFITS if (pair := self._find_misplaced(kind))}

    def _find_misplaced(self, kind: str) -> tuple[int, int] | None:
        misfit, masks = _MISFITS[kind], self.masks
        holders = [seen for seen in self.view.posed if kind in seen.masks or kind == "gt_info"]
        if len(wrong := [seen for seen in holders if misfit(seen, masks[seen.index]) > 0.2]) < 2:
            return None
        # A pose that takes another's label has lost its own, unless its own says nothing.
        takers = [seen.index for seen in holders if not misfit(seen, masks[seen.index]) <= 0.05]
        pairs = [(seen.index, pose) for seen in wrong for pose in takers if misfit(seen, masks[pose]) < 0.1]
        labels, poses = {label for label, _ in pairs}, {pose for _, pose in pairs}
        return pairs[0] if len(labels) >= max(2, len(wrong) / 2) and len(poses) >= 2 else None

    def trusted(self) -> Evidence:
        """Give the evidence without the labels that are in another order than the poses."""
        if not self.misplaced:
            return self.view
        sightings = [
            replace(seen, info=None, masks={kind: seen.masks[kind] for kind in seen.masks.keys() - self.misplaced})
            for seen in self.view.sightings
        ]
        return replace(self.view, sightings=sightings)


render_check = Checks[RenderedView](first_only=True)


@render_check
def labels_are_in_the_order_of_poses(rendered: RenderedView) -> Findings:
    if rendered.misplaced:
        stream, im_id = rendered.stream, rendered.view.im_id
        kind, (label, pose) = next(iter(rendered.misplaced.items()))
        path = stream.file(kind) if kind == "gt_info" else f"{stream.folder(kind)}/{im_id:06d}_{label:06d}.png"
        message = f"{' and '.join(rendered.misplaced)} {label} of image {im_id} fits pose {pose}"
        yield finding("label-order", path, message)


@render_check
def gt_info_describes_the_masks(rendered: RenderedView) -> Findings:
    """Where a pose does not fit its mask either, the diagnosis says why."""
    for sighting in rendered.view.sightings:
        drawn = rendered.masks.get(sighting.index)
        if not (info := sighting.info) or (drawn is not None and not outline_misfit(sighting, drawn) < 0.1):
            continue
        whole, visible, stated = sighting.masks.get("mask"), sighting.masks.get("mask_visib"), info["px_count_visib"]
        path, pointer = rendered.stream.file("gt_info"), f"/{rendered.view.im_id}/{sighting.index}"
        if whole and box_misfit(sighting, whole) > 0.3:
            message = f"the box is {info['bbox_obj']}, but the mask starts at {whole.window[:2]}"
            yield finding("stale-gt-info", path, message, [f"{pointer}/bbox_obj"])
        elif visible and not _has_area(visible, stated):
            # EgoXtreme is published without mask_visib, so its gt_info was not made from the one that is derived.
            counts_hidden = rendered.stream.protocol == "egoxtreme" and whole and _has_area(whole, stated)
            code = "gt-info-without-occlusion" if counts_hidden and visible.area < stated else "stale-gt-info"
            message = f"{stated:,.0f} visible pixels are stated, but mask_visib has {visible.area:,}"
            yield finding(code, path, message, [f"{pointer}/px_count_visib"])


def _has_area(mask: Mask, stated: float) -> bool:
    return abs(mask.area - stated) <= max(FEWEST_PIXELS, 0.1 * stated)


def _render(task: RenderTask) -> Iterator[tuple[RenderedView, list[Finding], SensorReader]]:
    """Skip what cannot be read, since the checks of the files themselves have reported it."""
    stream = task.stream
    try:
        reader = _reader(stream.scene, stream.sensor, task.run)
    except (BopkitError, OSError):
        return
    for im_id in task.im_ids:
        try:
            view, faults = read_evidence(next(reader.read([im_id])), task.models)
        except (BopkitError, OSError):
            continue
        yield RenderedView(stream, view), faults, reader


def compare(task: RenderTask) -> Comparison:
    places: list[tuple[int, int, int]] = []
    tables: list[Floats] = [np.empty((0, len(COLUMNS)))]
    unseen = decoded = 0
    findings: list[Finding] = []
    with guarded("comparing", task.stream.path, findings), np.errstate(all="ignore"):
        for rendered, faults, _ in _render(task):
            view = rendered.trusted()
            faults += render_check.run(rendered, task.stream.path)
            findings += (replace(found, pictures=(task.stream.frame(view.im_id),)) for found in faults)
            tables.append(misfits(view, view.posed, rendered.patches))
            places += ((view.im_id, sighting.index, sighting.obj_id) for sighting in view.posed)
            unseen += sum(mask.window.is_empty for mask in rendered.masks.values())
            decoded += view.decoded
    rows = np.array(places, np.int64).reshape(-1, 3)
    return Comparison(rows, np.concatenate(tables), unseen, decoded, merged(findings, by_folder))


def find_causes(known: Sequence[Remedy] | None, task: RenderTask) -> Diagnosis:
    result = Diagnosis()
    with guarded("diagnosing", task.stream.path, result.failures), np.errstate(all="ignore"):
        result.causes, result.unsearched = diagnose(_diagnosed_views(task), task.suspects, known)
    return result


def find_mesh_cause(task: RenderTask) -> Diagnosis:
    """Search the mistakes of the mesh that is the task's one suspect."""
    result, (obj_id,) = Diagnosis(), task.suspects
    with guarded("diagnosing", task.stream.path, result.failures), np.errstate(all="ignore"):
        result.causes += filter(None, [search_mesh(_diagnosed_views(task), obj_id)])
    return result


@cached(LRUCache(1), key=lambda task: (task.stream, task.run, *task.im_ids), lock=Lock())
def _diagnosed_views(task: RenderTask) -> list[Evidence]:
    views: list[Evidence] = []
    for rendered, _, reader in _render(task):
        views.append(rendered.trusted())
        _add_neighbours(views[-1], reader)
        if sum(len(view.posed) for view in views) >= _MOST_INSTANCES:
            break
    return views


def _add_neighbours(view: Evidence, reader: SensorReader) -> None:
    position = bisect_left(reader.im_ids, view.im_id)
    for step in (-1, 1):
        with suppress(BopkitError):
            for record in reader.read(reader.im_ids[max(0, position + step) : position + step + 1]):
                others = list(map(records.instance_from_entry, record.gt or ()))
                for obj_id in {sighting.obj_id for sighting in view.sightings}:
                    here = (sighting for sighting in view.sightings if sighting.obj_id == obj_id)
                    there = (other.cam_T_model for other in others if other.obj_id == obj_id)
                    for sighting, cam_T_model in zip(here, there, strict=False):
                        sighting.neighbours[step] = cam_T_model
