"""Trying a correction on the rest of a dataset, to see where it is needed and that it spoils nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bopkit.bop.corrections import Correction
from bopkit.bop.places import Place
from bopkit.bop.pose_check import EVIDENCE
from bopkit.checks.findings import Finding
from bopkit.checks.poses.comparison import compare_corrected, in_batches
from bopkit.checks.poses.limits import Limits, costs
from bopkit.checks.poses.measured import MeasuredStream
from bopkit.checks.poses.misfits import blank_table
from bopkit.checks.poses.trial import mended_rows, without_echoes
from bopkit.geometry.arrays import Array, Bools
from bopkit.storage.executor import Executor

_IMAGES = 8  # of a stream that are in doubt, and as many that fit
_SHORTEST_RUN = 3  # of frames, for a mistake whose numbers would explain any single one


class Blamed(NamedTuple):
    """The instances of one stream that have a mistake."""

    measured: MeasuredStream
    rows: Bools
    places: list[Place] | None  # None if it is the whole stream; empty if a sample cannot tell where it begins and ends


@dataclass(frozen=True, slots=True)
class Mistake:
    """A correction that makes labels fit, and where."""

    correction: Correction
    obj_ids: tuple[int, ...]  # whose meshes it changes
    blamed: list[Blamed]
    evidence: str


class _Effect:
    """What a correction does to the instances of a stream on which it was tried."""

    def __init__(self, measured: MeasuredStream, tried: Bools, after: Array) -> None:
        own = measured.limits  # which are eased, since fitted numbers are not exact
        limits = Limits(max(own.depth, 0.45), max(own.outline, 0.08), max(own.visible, 0.05))
        self.measured, self.tried, before = measured, tried, measured.table
        self.after = after = without_echoes(before, after)
        self.mended = tried & measured.is_doubtful & mended_rows(before, after, limits)
        self.unmended = tried & measured.at_fault & ~measured.explained & limits.at_fault(after)
        self.spoiled = tried & measured.fits & (limits.at_fault(after) | after["is_unseen"] | (after["agreeing"] < 0.1))
        kept = tried & measured.fits & limits.fitting(after)
        self.loss = float(np.mean(costs(after[kept]) - costs(before[kept]))) if kept.any() else 0.0

    @property
    def is_of_whole_stream(self) -> bool:
        """Whether it mends most of what was in doubt, and costs the rest nothing."""
        return bool(self.mended.sum() > self.unmended.sum() and not self.spoiled.any() and self.loss < 0.01)


def confirm(
    correction: Correction,
    obj_id: int | None,
    streams: Sequence[MeasuredStream],
    executor: Executor,
    failures: list[Finding],
) -> Mistake | None:
    """Find where a correction is needed, and mark those instances. With `obj_id`, only that mesh is in question."""
    only = correction.swap or (() if obj_id is None else (obj_id,))
    chosen = {measured: np.isin(measured.obj_ids, only) | (not only) for measured in streams}
    # A mesh is the same everywhere, so that also the scenes that fit have a say.
    samples = {
        measured: sorted(
            {
                *measured.images_of(rows & measured.is_doubtful, _IMAGES),
                *measured.images_of(rows & measured.at_fault, _IMAGES),
                *measured.images_of(rows & measured.fits & ~measured.is_mild, _IMAGES),
            }
        )
        for measured, rows in chosen.items()
        if (rows if correction.changes_mesh else rows & measured.is_doubtful).any()
    }
    attempt = partial(_attempt, correction, chosen, executor, failures)
    effects = attempt(samples)
    obj_ids = _faulty_meshes(effects) if correction.changes_mesh else ()
    effects = [effect for effect in effects if effect.mended.any()]
    if correction.changes_mesh:
        blamed = [
            Blamed(measured, rows, None)
            for measured in samples
            if (rows := np.isin(measured.obj_ids, obj_ids) & ~measured.explained).any()
        ]
    else:
        blamed = list(_blame(correction, effects, chosen, attempt))
    if not blamed:
        return None
    for measured, rows, _ in blamed:
        measured.explained |= rows
    after = np.concatenate([effect.after[effect.mended] for effect in effects])
    kinds = " and ".join(EVIDENCE[kind] for kind, rows in Limits().support(after).items() if rows.any()) or "the images"
    tried = len(after) + sum(int(effect.unmended.sum()) for effect in effects)
    return Mistake(correction, obj_ids, blamed, f"with that undone, {len(after):,} of {tried:,} tried fit {kinds}")


def _attempt(
    correction: Correction,
    chosen: dict[MeasuredStream, Bools],
    executor: Executor,
    failures: list[Finding],
    images: dict[MeasuredStream, list[int]],
) -> list[_Effect]:
    batches = [
        (measured, measured.task_for(chosen[measured], batch))
        for measured, im_ids in images.items()
        for batch in in_batches(im_ids)
    ]
    results = executor.map(
        "Trying a correction", partial(compare_corrected, correction), [task for _, task in batches], renders=True
    )
    tables = {measured: (np.zeros(len(measured.table), bool), blank_table(len(measured.table))) for measured in images}
    for (measured, _), result in zip(batches, results, strict=True):
        failures += result.findings
        # The rows are in order, and no image has a million instances.
        rows = np.searchsorted(
            measured.im_ids * 1e6 + measured.indices, result.places[:, 0] * 1e6 + result.places[:, 1]
        )
        tried, after = tables[measured]
        tried[rows], after[rows] = True, result.table
    return [_Effect(measured, tried, after) for measured, (tried, after) in tables.items()]


def _faulty_meshes(effects: Sequence[_Effect]) -> tuple[int, ...]:
    """A few frames do not convict a mesh that fits elsewhere."""
    mended, unmended, spoiled, fitted = (Counter[int]() for _ in range(4))
    for effect in effects:
        measured = effect.measured
        mended.update(measured.obj_ids[effect.mended].tolist())
        unmended.update(measured.obj_ids[effect.unmended].tolist())
        spoiled.update(measured.obj_ids[effect.spoiled].tolist())
        fitted.update(measured.obj_ids[effect.tried & measured.fits & ~measured.is_mild].tolist())
    obj_ids = {obj_id for effect in effects for obj_id in effect.measured.obj_ids.tolist()}
    unspoiled = obj_ids.difference(spoiled)
    convicted = {obj_id for obj_id in unspoiled if mended[obj_id] > max(unmended[obj_id], fitted[obj_id])}
    if len(convicted) > len(obj_ids) / 2:  # what most meshes have, one that is hidden or fits only roughly has too
        convicted |= {obj_id for obj_id in unspoiled if not fitted[obj_id] and unmended[obj_id] < 2}
    return tuple(sorted(convicted))


def _blame(
    correction: Correction,
    effects: Sequence[_Effect],
    chosen: dict[MeasuredStream, Bools],
    attempt: "partial[list[_Effect]]",
) -> Iterator[Blamed]:
    partly = {}
    for effect in effects:
        measured, rows = effect.measured, chosen[effect.measured]
        # A delay does not show where nothing moves, nor ray distance in the middle of the image.
        is_patchy = (correction.delay and effect.mended.sum() >= _SHORTEST_RUN) or correction.changes_depth
        is_usual = is_patchy or (measured.is_doubtful & rows).sum() >= rows.sum() / 2
        if effect.is_of_whole_stream and is_usual:
            # The frames at one end have no pose to take, and are lost unless they fit as they are.
            ends = measured.images_of(rows)[:: -1 if correction.delay > 0 else 1][: abs(correction.delay)]
            kept = np.isin(measured.im_ids, ends) & measured.fits & measured.is_whole
            rows = rows & ~measured.explained & ~kept
            yield Blamed(measured, rows, list(_places(measured, rows)) if kept.any() else None)
        elif (effect.mended & measured.at_fault).any():
            partly[measured] = measured.images_of(rows & measured.is_doubtful)
    for effect in attempt(partly) if partly else ():
        measured = effect.measured
        if (rows := _needing(correction, effect)).any():
            yield Blamed(measured, rows, list(_places(measured, rows)) if measured.is_whole else [])


def _needing(correction: Correction, effect: _Effect) -> Bools:
    """Choose the instances that a correction mends, and with them their frames where it suits all that is in them."""
    measured, im_ids = effect.measured, effect.measured.im_ids
    mended = effect.mended & measured.at_fault
    if correction.swap:  # of two objects in one frame, one alone does not take the other's id
        mended &= ~np.isin(im_ids, im_ids[effect.tried & ~mended])
    is_kept = effect.spoiled | (measured.fits & ~effect.mended) | ~effect.tried
    frames = np.isin(im_ids, im_ids[mended]) & ~np.isin(im_ids, im_ids[is_kept])
    of_cameras = correction.changes_depth or correction.depth != 1 or correction.intrinsics
    rows: Bools = frames if of_cameras or correction.offset else frames | mended
    if correction.offset and np.count_nonzero(np.diff(rows[measured.fits | measured.at_fault], prepend=False)) > 2:
        return np.zeros_like(rows)  # a camera is knocked once, so misfits that come and go have another cause
    is_fitted = correction.delay or correction.offset or correction.z_buffer or 0 < abs(correction.depth - 1) < 0.2
    return rows & (not is_fitted or len(np.unique(im_ids[rows])) >= _SHORTEST_RUN)


def _places(measured: MeasuredStream, rows: Bools) -> Iterator[Place]:
    """Name the instances, joining the frames that follow one another and have the same of them."""
    scene = measured.stream.scene
    im_ids, starts = np.unique(measured.im_ids, return_index=True)
    parts = zip(im_ids.tolist(), np.split(rows, starts[1:]), np.split(measured.indices, starts[1:]), strict=True)
    frames = ((im_id, [None] if chosen.all() else indices[chosen].tolist()) for im_id, chosen, indices in parts)
    for indices, run in groupby(frames, key=lambda frame: frame[1]):
        run_ids = [im_id for im_id, _ in run]
        for index in indices:
            yield Place(scene.split, scene.scene_id, range(run_ids[0], run_ids[-1] + 1), index)
