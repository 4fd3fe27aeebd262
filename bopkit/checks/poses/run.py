"""Running the checks that render: compare every stream, then diagnose those that do not fit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from uuid import uuid4

from bopkit.bop import layout
from bopkit.checks.findings import Finding, merged
from bopkit.checks.poses.comparison import RenderTask, compare, find_causes, find_mesh_cause, seeded_sample
from bopkit.checks.poses.corrections import Correction
from bopkit.checks.poses.diagnosis import Cause
from bopkit.checks.poses.verdicts import REPAIRED_CODES, SuspectStream, named, repair_command, review
from bopkit.checks.subjects import CameraStream, DatasetFiles, StreamSummary
from bopkit.storage.executor import Executor

_SAMPLE_IMAGES = 240  # in all, with from 2 to 16 for each stream
_BATCH_IMAGES = 16
_MANY_FILES = 10_000  # for which the image checks would start workers in any case
_SEARCHES = 8  # streams in a round that are tried against every cause; the others only against those found


@dataclass(frozen=True, slots=True)
class PoseReport:
    findings: list[Finding]
    images: int
    explained: frozenset[str]  # the scenes and meshes whose mistake has been named
    decoded: Counter[CameraStream]  # how many masks and depth images were decoded without fault

    def explains(self, path: str) -> bool:
        """Tell whether a mistake has been named in this mesh, or in this file's scene."""
        return path in self.explained or "/".join(path.split("/")[:2]) in self.explained


def check_poses(
    dataset: DatasetFiles, summaries: Sequence[StreamSummary], executor: Executor, full: bool
) -> PoseReport:
    root = dataset.root
    models, run = layout.main_models(root), uuid4()
    readable = [
        (each.stream, each.im_ids.tolist()) for each in summaries if each.im_ids is not None and len(each.im_ids)
    ]
    count = min(16, max(2, _SAMPLE_IMAGES // max(1, len(readable))))
    chosen = [(stream, sorted(ids) if full else seeded_sample(stream, ids, count)) for stream, ids in readable]
    tasks = [
        RenderTask(stream, im_ids[start : start + _BATCH_IMAGES], models, run)
        for stream, im_ids in chosen
        for start in range(0, len(im_ids), _BATCH_IMAGES)
    ]
    findings: list[Finding] = []
    misfits: list[SuspectStream] = []
    decoded: Counter[CameraStream] = Counter()
    is_heavy = len(tasks) > 3 or sum(each.file_count for each in summaries) > _MANY_FILES
    results = executor.map("Rendering", compare, tasks, size=lambda task: len(task.im_ids), heavy=is_heavy)
    for stream, group in groupby(zip(tasks, results, strict=True), key=lambda pair: pair[0].stream):
        (task, *_), parts = zip(*group, strict=True)
        findings = merged([*findings, *(found for part in parts for found in part.findings)], attrgetter("code"))
        decoded[stream] = sum(part.decoded for part in parts)
        misfits += filter(None, [review(task, parts)])

    causes = list(_diagnose(misfits, executor, findings))
    paths = {obj_id: path.relative_to(root).as_posix() for obj_id, path in models.items()}
    blamed = {obj_id for _, cause in causes if cause.correction.changes_mesh for obj_id in cause.obj_ids}
    solved = {id(misfit) for misfit, _ in causes}
    is_solved = [id(each) in solved or bool(each.task.suspects and each.task.suspects <= blamed) for each in misfits]
    findings += (found for each, done in zip(misfits, is_solved, strict=True) if not done for found in each.fallback)
    command = repair_command(root, causes, [stream for stream, _ in readable], models) if causes else None
    findings = merged(findings, attrgetter("code")) + [
        replace(found, hint=f"{found.hint} For a corrected copy, run: {command}")
        if command and found.code in REPAIRED_CODES
        else found
        for found in named(causes, paths)
    ]
    scenes = (each.task.stream.path for each, done in zip(misfits, is_solved, strict=True) if done)
    explained = frozenset((*scenes, *(paths[obj_id] for obj_id in blamed)))
    return PoseReport(findings, sum(len(task.im_ids) for task in tasks), explained, decoded)


def _diagnose(
    misfits: list[SuspectStream], executor: Executor, failures: list[Finding]
) -> Iterator[tuple[SuspectStream, Cause]]:
    """Search a few streams, try what that finds on the rest, and go on for as long as it finds something."""
    waiting = sorted(misfits, key=lambda misfit: not misfit.fallback)
    while waiting:
        searched, rest = waiting[:_SEARCHES], waiting[_SEARCHES:]
        found = list(_round(searched, None, executor, failures))
        if not found:
            return
        known = list(dict.fromkeys(cause.correction for _, cause in found))
        confirmed = list(_round(rest, known, executor, failures))
        yield from found + confirmed
        solved = {id(misfit) for misfit, _ in confirmed}
        waiting = [misfit for misfit in rest if id(misfit) not in solved]


def _round(
    misfits: list[SuspectStream], known: list[Correction] | None, executor: Executor, failures: list[Finding]
) -> Iterator[tuple[SuspectStream, Cause]]:
    results = executor.map("Diagnosing", partial(find_causes, known), [misfit.task for misfit in misfits])
    diagnosed = list(zip(misfits, results, strict=True))
    left = [(misfit, obj_id) for misfit, result in diagnosed for obj_id in result.unsearched]
    tasks = [replace(misfit.task, suspects=frozenset([obj_id])) for misfit, obj_id in left]
    results = executor.map("Diagnosing meshes", find_mesh_cause, tasks)
    diagnosed += zip((misfit for misfit, _ in left), results, strict=True)
    for misfit, result in diagnosed:
        failures += result.failures
        yield from ((misfit, cause) for cause in result.causes)
