"""Running the checks that render: compare every stream, then diagnose those that do not fit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from uuid import uuid4

from bopkit.checks.findings import Finding, Misfits, merged
from bopkit.checks.poses.comparison import RenderTask, compare, find_causes, find_mesh_cause, seeded_sample
from bopkit.checks.poses.corrections import Remedy
from bopkit.checks.poses.diagnosis import Cause
from bopkit.checks.poses.verdicts import SuspectStream, name_mistakes, repair_command, review, stream_misfits
from bopkit.checks.subjects import CameraStream, DatasetFiles, StreamSummary
from bopkit.storage.executor import Executor

_SAMPLE_IMAGES = 240  # in all, with from 2 to 16 for each stream
_BATCH_IMAGES = 16
_MANY_FILES = 10_000  # for which the image checks would start workers in any case
_SEARCHES = 8  # streams in a round that are tried against every cause; the others only against those found


@dataclass(frozen=True, slots=True)
class PoseReport:
    """What rendering has found, and what it spares the other checks."""

    findings: list[Finding]
    images: int
    explained: frozenset[str]  # the scenes and meshes whose mistake has been named
    decoded: Counter[CameraStream]  # how many masks and depth images were decoded without fault
    misfits: list[Misfits]

    def explains(self, path: str) -> bool:
        """Tell whether a mistake has been named in this mesh, or in this file's scene."""
        return path in self.explained or "/".join(path.split("/")[:2]) in self.explained


def check_poses(
    dataset: DatasetFiles, summaries: Sequence[StreamSummary], executor: Executor, full: bool
) -> PoseReport:
    models, run = dataset.models, uuid4()
    named = {summary.stream: summary.im_ids.tolist() for summary in summaries if summary.im_ids is not None}
    readable = {stream: im_ids for stream, im_ids in named.items() if im_ids}
    count = min(16, max(2, _SAMPLE_IMAGES // max(1, len(readable))))
    chosen = [(stream, sorted(ids) if full else seeded_sample(stream, ids, count)) for stream, ids in readable.items()]
    tasks = [
        RenderTask(stream, im_ids[start : start + _BATCH_IMAGES], models, run)
        for stream, im_ids in chosen
        for start in range(0, len(im_ids), _BATCH_IMAGES)
    ]
    findings: list[Finding] = []
    suspects: list[SuspectStream] = []
    misfits = []
    decoded: Counter[CameraStream] = Counter()
    is_heavy = len(tasks) > 3 or sum(summary.file_count for summary in summaries) > _MANY_FILES
    results = executor.map("Rendering", compare, tasks, size=lambda task: len(task.im_ids), heavy=is_heavy)
    for stream, group in groupby(zip(tasks, results, strict=True), key=lambda pair: pair[0].stream):
        (task, *_), parts = zip(*group, strict=True)
        findings = merged([*findings, *(found for part in parts for found in part.findings)], attrgetter("code"))
        decoded[stream] = sum(part.decoded for part in parts)
        misfits.append(stream_misfits(stream, parts))
        suspects += filter(None, [review(task, parts)])

    causes = list(_diagnose(suspects, executor, findings))
    paths = {obj_id: f"{dataset.main_models}/{path.name}" for obj_id, path in models.items()}
    blamed = {obj_id for _, cause in causes if cause.correction.changes_mesh for obj_id in cause.obj_ids}
    solved = {suspect.task.stream for suspect, _ in causes}
    solved |= {suspect.task.stream for suspect in suspects if (ids := suspect.task.suspects) and ids <= blamed}
    findings += (found for suspect in suspects if suspect.task.stream not in solved for found in suspect.fallback)
    repair = repair_command(dataset.root, causes, list(readable), len(models))
    findings = [*merged(findings, attrgetter("code")), *name_mistakes(causes, paths, repair)]
    explained = frozenset((*(stream.path for stream in solved), *(paths[obj_id] for obj_id in blamed)))
    return PoseReport(findings, sum(len(task.im_ids) for task in tasks), explained, decoded, misfits)


def _diagnose(
    suspects: list[SuspectStream], executor: Executor, failures: list[Finding]
) -> Iterator[tuple[SuspectStream, Cause]]:
    """Search a few streams, try what that finds on the rest, and go on for as long as it finds something."""
    waiting = sorted(suspects, key=lambda suspect: not suspect.fallback)
    while waiting:
        searched, rest = waiting[:_SEARCHES], waiting[_SEARCHES:]
        found = list(_round(searched, None, executor, failures))
        if not found:
            return
        known = list(dict.fromkeys(cause.correction for _, cause in found))
        confirmed = list(_round(rest, known, executor, failures))
        yield from found + confirmed
        solved = {suspect.task.stream for suspect, _ in confirmed}
        waiting = [suspect for suspect in rest if suspect.task.stream not in solved]


def _round(
    suspects: list[SuspectStream], known: list[Remedy] | None, executor: Executor, failures: list[Finding]
) -> Iterator[tuple[SuspectStream, Cause]]:
    results = executor.map("Diagnosing", partial(find_causes, known), [suspect.task for suspect in suspects])
    diagnosed = list(zip(suspects, results, strict=True))
    left = [(suspect, obj_id) for suspect, result in diagnosed for obj_id in result.unsearched]
    tasks = [replace(suspect.task, suspects=frozenset([obj_id])) for suspect, obj_id in left]
    results = executor.map("Diagnosing meshes", find_mesh_cause, tasks)
    diagnosed += zip((suspect for suspect, _ in left), results, strict=True)
    for suspect, result in diagnosed:
        failures += result.failures
        yield from ((suspect, cause) for cause in result.causes)
