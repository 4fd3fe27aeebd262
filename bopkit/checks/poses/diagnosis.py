"""Finding the correction that makes a few views fit, if there is one."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np

from bopkit.checks.poses.corrections import (
    Remedy,
    depth_corrections,
    depth_ratios,
    mesh_corrections,
    scene_corrections,
    shift_corrections,
)
from bopkit.checks.poses.evidence import (
    CHANNELS,
    CONFIRMED,
    DEPTH,
    OUTLINE,
    SEEN_THROUGH,
    VISIBLE,
    Evidence,
    Sighting,
    misfits,
    pooled,
)
from bopkit.geometry.arrays import Floats

# Above the first, causes are tried. A cause has to bring the misfit below the second, and lower it this many times.
SUSPECT = {OUTLINE: 0.1, VISIBLE: 0.12, DEPTH: 0.3}
_GOOD = {OUTLINE: 0.2, VISIBLE: 0.1, DEPTH: 0.35}
_GAIN = 2.5
_FIRST_LOOK = 3  # instances, after which a hopeless correction is dropped
_MOST_OBJECTS = 16

Case = tuple[Evidence, Sighting]


@dataclass(frozen=True, slots=True)
class Cause:
    """A correction that makes these objects fit, and words for the evidence of that."""

    correction: Remedy
    obj_ids: tuple[int, ...]
    evidence: str


def suspect_channels(table: Floats) -> list[int]:
    return [channel for channel in CHANNELS if pooled(table, channel) > SUSPECT[channel]]


def _table(cases: Sequence[Case], correction: Remedy) -> Floats:
    parts = []
    for _, group in groupby(cases, key=lambda case: id(case[0])):
        (view, *_), sightings = zip(*group, strict=True)
        patches = [correction.render(view, sighting) for sighting in sightings]
        parts.append(misfits(view, sightings, patches))
    return np.concatenate(parts)


class _Trial:
    """Some instances that do not fit, and the evidence that they do not fit."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.cases, self.before = cases, _table(cases, Remedy())
        has_depth = np.array([view.depth is not None for view, _ in cases])
        if np.isnan(self.before[:, DEPTH]).mean() > 0.5:  # hardly anything is in view, which does not fit either
            self.before[has_depth & np.isnan(self.before[:, DEPTH]), DEPTH] = 1
        # Labels that were rendered from a wrong pose fit it, so evidence that fits counts for nothing.
        self.channels = suspect_channels(self.before)

    def best(self, corrections: Iterable[Remedy]) -> Cause | None:
        judged = list(filter(None, map(self._judge, corrections))) if self.channels else []
        if not judged:
            return None
        least = min(score for score, _ in judged)
        return next(cause for score, cause in judged if score <= least + 0.03)  # the likelier of those as good

    def _after(self, correction: Remedy, count: int) -> Floats:
        after = _table(self.cases[:count], correction)
        return np.where(np.isnan(after) & ~np.isnan(self.before[:count]), 1.0, after)

    def _judge(self, correction: Remedy) -> tuple[float, Cause] | None:
        if len(self.cases) > _FIRST_LOOK:
            first = self._after(correction, _FIRST_LOOK)[:, self.channels]
            if not np.isnan(first).all(axis=0).any() and not (first < 0.5).any():
                return None
        table = self._after(correction, len(self.cases))
        before, after = ({kind: pooled(rows, kind) for kind in CHANNELS} for rows in (self.before, table))
        mended = [kind for kind in self.channels if after[kind] <= min(_GOOD[kind], before[kind] / _GAIN)]
        if VISIBLE in mended and pooled(table, CONFIRMED) < 0.15:  # a large enough model covers any mask
            return None
        # Depth is measured, so a cause may not spoil it. But labels can be a frame away from poses that are right.
        if not mended or (before[DEPTH] <= SUSPECT[DEPTH] and after[DEPTH] > 0.6 and not correction.frame_step):
            return None
        size_mm, distance_mm = self._scale(correction)
        # Images cannot tell a small, near object from a large, far one. What people capture can.
        oddness = 0.1 * (not 20 < size_mm < 600) + 0.1 * (not 150 < distance_mm < 3000)
        evidence = " and ".join(f"{CHANNELS[kind]} from {before[kind]:.2f} to {after[kind]:.2f}" for kind in mended)
        obj_ids = tuple(sorted({sighting.obj_id for _, sighting in self.cases}))
        cause = Cause(correction, obj_ids, f"correcting that lowers the misfit with {evidence}")
        return sum(after[kind] for kind in self.channels) + oddness, cause

    def _scale(self, correction: Remedy) -> tuple[float, float]:
        """Give the objects' median size and distance in millimetres, once corrected."""
        meshes = [sighting.mesh for _, sighting in self.cases if sighting.mesh is not None]
        sizes_mm = [np.ptp(mesh.vertices_mm[:: 1 + len(mesh.vertices_mm) // 500], axis=0).max() for mesh in meshes]
        distances_mm = [np.linalg.norm(correction.pose(sighting)[:3, 3]) for _, sighting in self.cases]
        return float(np.median(sizes_mm)) * correction.mesh_scale, float(np.median(distances_mm))


def diagnose(
    views: Sequence[Evidence], suspects: Collection[int], known: Sequence[Remedy] | None
) -> tuple[list[Cause], list[int]]:
    """Find one cause for all objects, or one for each of `suspects` whose mesh is at fault.

    `known` limits what is tried. Also returns the objects that are left for `search_mesh`, which takes long.
    """
    if not (cases := [(view, sighting) for view in views for sighting in view.posed]):
        return [], []
    shared = chain(scene_corrections(views), depth_corrections(views)) if known is None else known
    cause = _Trial(cases).best(shared)
    if cause and cause.correction.from_distance:  # a sensor that reads 1% long fits that too, but less well than itself
        rival = Remedy(depth_factor=1 / float(np.median(depth_ratios(views) or [1])))
        if not pooled(_table(cases, cause.correction), DEPTH) < 0.7 * pooled(_table(cases, rival), DEPTH):
            cause = None
    if cause and (not cause.correction.changes_mesh or cause.correction.translation_scale != 1):
        return [cause], []
    obj_ids = sorted({sighting.obj_id for _, sighting in cases}.intersection(suspects))[:_MOST_OBJECTS]
    if cause:
        return [replace(cause, obj_ids=(obj_id,)) for obj_id in obj_ids if _object_trial(views, obj_id).channels], []
    if known is None:
        return [], obj_ids
    of_meshes = [correction for correction in known if correction.changes_mesh]
    return list(filter(None, (_object_trial(views, obj_id).best(of_meshes) for obj_id in obj_ids))), []


def search_mesh(views: Sequence[Evidence], obj_id: int) -> Cause | None:
    trial = _object_trial(views, obj_id)
    return trial.best(chain(shift_corrections(trial.cases), mesh_corrections() if _is_contradicted(trial) else ()))


def _object_trial(views: Sequence[Evidence], obj_id: int) -> _Trial:
    return _Trial([(view, sighting) for view in views for sighting in view.posed if sighting.obj_id == obj_id])


def _is_contradicted(trial: _Trial) -> bool:
    """Among so many corrections one fits a hidden object by chance, so depth alone has to say more."""
    return trial.channels != [DEPTH] or (len(trial.cases) >= 3 and not pooled(trial.before, SEEN_THROUGH) < 0.15)
