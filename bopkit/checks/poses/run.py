"""Running the checks that render: measure every stream, look for the mistakes behind misfits, and report the rest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from uuid import uuid4

import numpy as np

from bopkit.bop.pose_check import PoseCheck
from bopkit.checks.findings import Finding, Misfits, merged
from bopkit.checks.poses.advice import name_mistakes, repair_command
from bopkit.checks.poses.comparison import RenderTask, compare, in_batches, seeded_sample
from bopkit.checks.poses.diagnosis import diagnose
from bopkit.checks.poses.evidence import KnownObject
from bopkit.checks.poses.limits import Limits, set_edge_limits
from bopkit.checks.poses.measured import MeasuredStream
from bopkit.checks.poses.misfits import blank_table
from bopkit.checks.poses.verdicts import report_misfits, summarise
from bopkit.checks.subjects import CameraStream, DatasetFiles, Extent, StreamSummary
from bopkit.storage.executor import Executor

_SAMPLE_IMAGES = 240  # in all, with from 2 to 16 for each stream
_MANY_FILES = 10_000  # for which the image checks would start workers in any case


@dataclass(frozen=True, slots=True)
class PoseReport:
    """What rendering has found, and what it spares the other checks."""

    findings: list[Finding]
    images: int  # that were read, with or without poses
    check: PoseCheck
    misfits: list[Misfits]
    explained: frozenset[str]  # the scenes and meshes whose mistake has been named
    decoded: Counter[CameraStream]  # how many masks and depth images were decoded without fault

    def explains(self, path: str) -> bool:
        """Tell whether a mistake has been named in this mesh, or in this file's scene."""
        return path in self.explained or "/".join(path.split("/")[:2]) in self.explained


def check_poses(
    dataset: DatasetFiles, summaries: Sequence[StreamSummary], executor: Executor, extent: Extent
) -> PoseReport:
    objects, run = _known_objects(dataset), uuid4()
    im_ids = {
        summary.stream: summary.im_ids for summary in summaries if summary.im_ids is not None and len(summary.im_ids)
    }
    chosen = _choose_images({stream: ids.tolist() for stream, ids in im_ids.items()}, extent)
    tasks = [RenderTask(stream, batch, objects, run) for stream, ids in chosen.items() for batch in in_batches(ids)]
    findings: list[Finding] = []
    decoded: Counter[CameraStream] = Counter()
    compared = []
    is_heavy = extent != "poses" and (len(tasks) > 3 or sum(summary.file_count for summary in summaries) > _MANY_FILES)
    results = executor.map(
        "Rendering", compare, tasks, size=lambda task: len(task.im_ids), heavy=is_heavy, renders=True
    )
    for stream, group in groupby(zip(tasks, results, strict=True), key=lambda pair: pair[0].stream):
        (task, *_), parts = zip(*group, strict=True)
        findings = merged([*findings, *(found for part in parts for found in part.findings)], attrgetter("code"))
        decoded[stream] = sum(part.decoded for part in parts)
        if len(places := np.concatenate([part.places for part in parts])):
            compared.append((task, places, np.concatenate([part.table for part in parts])))

    with np.errstate(all="ignore"):
        if compared:
            set_edge_limits([table for *_, table in compared], [places[:, 2] for _, places, _ in compared])
        limits = Limits.of(
            np.concatenate([blank_table(0), *(table[:: 1 + len(table) // 1000] for *_, table in compared)])
        )
        streams = [
            MeasuredStream(task, places, table, limits, len(chosen[task.stream]) == len(im_ids[task.stream]))
            for task, places, table in compared
        ]
        mistakes = list(diagnose(streams, executor, findings)) if streams else []
        labelled = [stream for stream in im_ids if "gt" in stream.files]
        repair = repair_command(dataset, mistakes, labelled) if set(labelled) <= set(chosen) else ()
        findings = merged([*findings, *report_misfits(streams)], attrgetter("code"))
        findings += name_mistakes(dataset, mistakes, repair)
        counts = (sum(len(ids.get(stream, ())) for stream in labelled) for ids in (chosen, im_ids))
        check = summarise(streams, *counts)
    meshes = (
        f"{dataset.main_models}/{objects[obj_id].path.name}" for mistake in mistakes for obj_id in mistake.obj_ids
    )
    scenes = (part.measured.stream.path for mistake in mistakes for part in mistake.blamed)
    return PoseReport(
        findings,
        sum(map(len, chosen.values())),
        check,
        [measured.misfits() for measured in streams],
        frozenset((*meshes, *scenes)),
        decoded,
    )


def _known_objects(dataset: DatasetFiles) -> dict[int, KnownObject]:
    return {
        obj_id: KnownObject(
            path, dataset.shifts_mm.get(obj_id, (0, 0, 0)), bool(dataset.infos.get(obj_id, {}).get("transparent"))
        )
        for obj_id, path in dataset.models.items()
    }


def _choose_images(im_ids: dict[CameraStream, list[int]], extent: Extent) -> dict[CameraStream, list[int]]:
    if extent == "full":
        return {stream: sorted(ids) for stream, ids in im_ids.items()}
    streams = list(im_ids)
    if extent == "poses" and len(streams) > _SAMPLE_IMAGES // 2:
        # Not every nth, since a sweep's scenes repeat its conditions in order.
        picked = np.random.default_rng(0).choice(len(streams), _SAMPLE_IMAGES // 2, replace=False)
        streams = [streams[place] for place in sorted(picked)]
    count = min(16, max(2, _SAMPLE_IMAGES // max(1, len(streams))))
    return {stream: seeded_sample(stream, im_ids[stream], count) for stream in streams}
