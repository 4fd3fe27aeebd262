"""From misfits and causes to findings: one for each cause, however many scenes it touches, with its repair."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bopkit.checks.findings import Finding, FrameId, Misfits, command_line, finding, finding_in_files
from bopkit.checks.poses.comparison import Comparison, RenderTask, seeded_sample
from bopkit.checks.poses.diagnosis import SUSPECT, Cause, suspect_channels
from bopkit.checks.poses.evidence import DEPTH, OUTLINE, SEEN_THROUGH, VISIBLE, pooled
from bopkit.checks.registry import Checks, Findings
from bopkit.checks.subjects import CameraStream
from bopkit.errors import counted
from bopkit.geometry.arrays import Array, Floats

_DIAGNOSED_IMAGES = 6
_WORST_IMAGES = 4
_ASTRAY = 0.5
_ENOUGH_INSTANCES = 8
_MOST_PLACES = 50  # in a repair command


@dataclass(frozen=True, slots=True)
class SuspectStream:
    """A stream whose poses may not fit."""

    task: RenderTask  # with the images to diagnose it by
    pictures: tuple[FrameId, ...]  # the worst
    fallback: list[Finding]  # what to say if no cause is found


@dataclass(frozen=True, slots=True)
class StreamMisfits:
    """The misfits of all the instances that were rendered from one scene_gt file, the worst first."""

    path: str
    pointers: Array
    table: Floats
    is_unseen: bool  # most of them are outside the image


misfit_check = Checks[StreamMisfits](first_only=True)  # its findings stand only if no usual mistake explains them


def stream_misfits(stream: CameraStream, parts: Sequence[Comparison]) -> Misfits:
    places, table = np.concatenate([part.places for part in parts]), np.concatenate([part.misfits for part in parts])
    values = np.fmax.reduce(table[:, list(SUSPECT)], axis=1)
    at_fault = (table[:, [OUTLINE, VISIBLE, SEEN_THROUGH]] > _ASTRAY).any(axis=1)
    im_ids, indices, obj_ids = places.T
    return Misfits(stream.scene.split, stream.scene.scene_id, stream.sensor, im_ids, indices, obj_ids, values, at_fault)


def review(task: RenderTask, parts: Sequence[Comparison]) -> SuspectStream | None:
    """Decide from all that was compared in a stream whether it needs a diagnosis."""
    places, table = np.concatenate([part.places for part in parts]), np.concatenate([part.misfits for part in parts])
    if not len(places):
        return None
    stream, im_ids, obj_ids = task.stream, places[:, 0], places[:, 2]
    is_off = (table[:, list(SUSPECT)] > list(SUSPECT.values())).any(axis=1) | np.isnan(table).all(axis=1)
    suspects = frozenset(obj_id for obj_id in np.unique(obj_ids).tolist() if is_off[obj_ids == obj_id].mean() >= 0.5)
    off_masks = np.fmax(table[:, OUTLINE], table[:, VISIBLE])
    if not (suspects or suspect_channels(table) or (off_masks > _ASTRAY).any()):
        return None
    badness = np.where(np.isnan(off_masks), table[:, DEPTH], off_masks + 0.1 * np.nan_to_num(table[:, DEPTH]))
    order = np.argsort(-np.nan_to_num(badness), kind="stable")
    pictures = tuple(
        stream.frame(im_id, places[is_off & (im_ids == im_id), 1].tolist())
        for im_id in list(dict.fromkeys(im_ids[order][is_off[order]].tolist()))[:_WORST_IMAGES]
    )
    pointers = np.array([f"/{im_id}/{index}" for im_id, index, _ in places[order].tolist()])
    is_unseen = sum(part.unseen for part in parts) > len(places) / 2
    findings = misfit_check.run(StreamMisfits(stream.file("gt"), pointers, table[order], is_unseen), stream.path)
    # Images that miss their masks are no accident of occlusion, so those may be chosen. Otherwise, none in particular.
    candidates = np.unique(im_ids[off_masks > _ASTRAY]).tolist() or np.unique(im_ids).tolist()
    task = replace(task, im_ids=seeded_sample(stream, candidates, _DIAGNOSED_IMAGES), suspects=suspects)
    return SuspectStream(task, pictures, [replace(found, pictures=pictures) for found in findings])


@misfit_check
def poses_meet_their_masks(misfits: StreamMisfits) -> Findings:
    off_masks = np.fmax(misfits.table[:, OUTLINE], misfits.table[:, VISIBLE])
    if astray := misfits.pointers[off_masks > _ASTRAY].tolist():
        compared = int((~np.isnan(off_masks)).sum())
        message = f"{len(astray):,} of {counted(compared, 'rendered pose')} miss their mask or box by over half"
        yield finding("poses-miss-masks" if len(astray) > compared / 4 else "stray-pose", misfits.path, message, astray)


@misfit_check
def poses_meet_the_depth(misfits: StreamMisfits) -> Findings:
    path, table = misfits.path, misfits.table
    measured = int((~np.isnan(table[:, DEPTH])).sum())
    if len(floating := misfits.pointers[table[:, SEEN_THROUGH] > _ASTRAY].tolist()) > measured / 2:
        message = f"the depth lies well behind {len(floating):,} of {counted(measured, 'rendered pose')}"
        yield finding("poses-miss-depth", path, message, floating)
    elif measured >= _ENOUGH_INSTANCES and pooled(table, DEPTH) > 0.8:
        message = f"the depth touches hardly any of {counted(measured, 'rendered pose')}"
        yield finding("poses-miss-depth", path, message, misfits.pointers[table[:, DEPTH] > 0.8].tolist())
    elif np.isnan(table).all() and misfits.is_unseen and len(table) >= _ENOUGH_INSTANCES:
        yield finding("nothing-in-view", path, f"most of {counted(len(table), 'rendered pose')} are outside the image")


Causes = Sequence[tuple[SuspectStream, Cause]]


def name_mistakes(causes: Causes, model_paths: Mapping[int, str], repair: tuple[str, ...]) -> Findings:
    """A mistake in a mesh is found at that mesh, and any other at the scene file that has to change."""
    groups: dict[tuple[str, str], tuple[Finding, dict[str, None]]] = {}
    for suspect, cause in causes:
        for code, what, advice, fix in cause.correction.verdicts():
            paths = [suspect.task.stream.file("camera" if code.startswith(("depth-", "intrinsics-")) else "gt")]
            paths = [model_paths[obj_id] for obj_id in cause.obj_ids] if code.startswith("mesh-") else paths
            first = replace(finding(code, "", f"{what}: {cause.evidence}"), hint=advice, pictures=suspect.pictures)
            if fix and repair:
                hint = f"{advice} For a corrected copy, run: {command_line(repair)}"
                first = replace(first, hint=hint, repair=repair)
            # Each mesh has a shift of its own, and symmetries allow several turns; the mistake is still one.
            key = code, "" if code in ("mesh-origin", "mesh-axes") else advice
            groups.setdefault(key, (first, {}))[1].update(dict.fromkeys(paths))
    for first, files in groups.values():
        found = finding_in_files(first.code, list(files), first.message)
        yield replace(first, path=found.path, count=found.count, also=found.also)


def repair_command(root: Path, causes: Causes, streams: Sequence[CameraStream], object_count: int) -> tuple[str, ...]:
    """Give the words of the `convert` command that undoes the mistakes.

    There are none if a mistake is in only some cameras of a scene, or in too many scenes to list but not in all.
    """
    meshes: dict[str, set[int]] = defaultdict(set)
    scenes: dict[str, set[CameraStream]] = defaultdict(set)
    for suspect, cause in causes:
        for code, _, _, fix in cause.correction.verdicts():
            if fix and code.startswith("mesh-"):
                meshes[fix].update(cause.obj_ids)
            elif fix:
                scenes[fix].add(suspect.task.stream)
    fixes = [_scoped(fix, blamed, object_count) for fix, blamed in meshes.items()]
    scene_count = len({stream.path for stream in streams})
    for fix, blamed in scenes.items():
        paths = {stream.path for stream in blamed}
        is_partial = any(stream.path in paths and stream not in blamed for stream in streams)
        if is_partial or scene_count > len(paths) > _MOST_PLACES:
            return ()
        fixes.append(_scoped(fix, paths, scene_count))
    out = f"{root.resolve()}-fixed"
    return ("bopkit", "convert", str(root), out, *(word for fix in fixes for word in ("--fix", fix)))


def _scoped(fix: str, places: Collection[int] | Collection[str], total: int) -> str:
    return fix if len(places) == total else f"{fix}@{','.join(map(str, sorted(places)))}"
