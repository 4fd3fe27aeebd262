"""What a worker does with some of a stream's images: read their evidence, render their poses, and measure."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from uuid import UUID

import numpy as np

from bopkit.bop.corrections import Correction
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import LabelOrigin, read_origin
from bopkit.bop.scenes import SensorReader
from bopkit.checks.findings import Finding, by_folder, finding, merged
from bopkit.checks.poses.evidence import Evidence, KnownObject, read_evidence
from bopkit.checks.poses.label_order import RenderedView, render_check
from bopkit.checks.poses.misfits import blank_table, measure
from bopkit.checks.registry import Findings, guarded
from bopkit.checks.subjects import CameraStream
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array


@dataclass(frozen=True, slots=True)
class RenderTask:
    """Some images of one stream."""

    stream: CameraStream
    im_ids: list[int]
    objects: Mapping[int, KnownObject]
    run: UUID  # tells this run's readers from an earlier one's
    chosen: frozenset[tuple[int, int]] = frozenset()  # the image ids and indices of the instances to correct


@dataclass(frozen=True, slots=True)
class Comparison:
    """The outcome of a task, with a row for each instance that was rendered."""

    places: Array  # image id, index and object id
    table: Array
    decoded: int  # files
    findings: list[Finding]


def in_batches(im_ids: list[int], size: int = 16) -> list[list[int]]:
    """Cut a stream's images into those of one task each."""
    return [im_ids[start : start + size] for start in range(0, len(im_ids), size)]


def seeded_sample(stream: CameraStream, im_ids: Sequence[int], count: int) -> list[int]:
    """Pick one image from each of `count` even stretches of the scene."""
    draws = np.frombuffer(hashlib.shake_128(f"{stream.path}/{stream.sensor}".encode()).digest(4 * count), "<u4")
    stretches = np.array_split(np.sort(im_ids), min(count, len(im_ids))) if len(im_ids) else []
    return [int(stretch[draw % len(stretch)]) for stretch, draw in zip(stretches, draws.tolist(), strict=False)]


@lru_cache(maxsize=1)
def _opened(scene: SceneFolder, sensor: str, run: UUID) -> tuple[SensorReader, LabelOrigin | None]:
    return SensorReader(scene, sensor), read_origin(scene, sensor)


def _render(task: RenderTask) -> Iterator[tuple[RenderedView, list[Finding]]]:
    """Skip what cannot be read, since the checks of the files themselves have reported it."""
    stream = task.stream
    try:
        reader, origin = _opened(stream.scene, stream.sensor, task.run)
    except (BopkitError, OSError):
        return
    for im_id in task.im_ids:
        try:
            view, faults = read_evidence(next(reader.read([im_id])), reader, origin, task.objects)
        except (BopkitError, OSError):
            continue
        yield RenderedView(stream, view), faults


def read_views(task: RenderTask) -> Iterator[Evidence]:
    return (rendered.trusted() for rendered, _ in _render(task))


def compare(task: RenderTask) -> Comparison:
    """Check the task's images, and measure every instance in them."""
    places: list[tuple[int, int, int]] = []
    tables, decoded = [blank_table(0)], 0
    findings: list[Finding] = []
    with guarded("comparing", task.stream.path, findings), np.errstate(all="ignore"):
        for rendered, faults in _render(task):
            view, im_id = rendered.trusted(), rendered.view.stored.im_id
            tables.append(measure(view, view.posed))
            faults += (*render_check.run(rendered, task.stream.path), *_empty_masks(task.stream, view, tables[-1]))
            findings += (replace(found, pictures=(task.stream.frame(im_id),)) for found in faults)
            places += ((im_id, sighting.index, sighting.obj_id) for sighting in view.posed)
            decoded += view.decoded
    return Comparison(_rows(places), np.concatenate(tables), decoded, merged(findings, by_folder))


def _empty_masks(stream: CameraStream, view: Evidence, table: Array) -> Findings:
    """Find the supplied masks that call an object hidden which the depth or the picture shows."""
    # A flat face agrees with whatever lies on it, so the outline has to show too.
    are_shown = ((table["agreeing"] > 0.8) & (table["rim"] > 0.55)) | (table["edges"] < 0.05)
    for seen in compress(view.posed, are_shown):
        mask = seen.supplied_mask("mask_visib")
        if mask and mask.window.is_empty and seen.info and not seen.info["px_count_visib"]:
            path = f"{stream.folder('mask_visib')}/{view.stored.im_id:06d}_{seen.index:06d}.png"
            yield finding("empty-mask", path, "no pixel is set, but the object is in plain view")


def compare_corrected(correction: Correction, task: RenderTask) -> Comparison:
    """Measure the task's chosen instances as a correction would have them."""
    places: list[tuple[int, int, int]] = []
    tables = [blank_table(0)]
    failures: list[Finding] = []
    with guarded("trying a correction", task.stream.path, failures), np.errstate(all="ignore"):
        for view in read_views(task):
            chosen = [seen for seen in view.posed if (view.stored.im_id, seen.index) in task.chosen]
            tables.append(measure(view, chosen, correction))
            places += ((view.stored.im_id, seen.index, seen.obj_id) for seen in chosen)
    return Comparison(_rows(places), np.concatenate(tables), 0, failures)


def _rows(places: Sequence[tuple[int, int, int]]) -> Array:
    return np.array(places, np.int64).reshape(-1, 3)
