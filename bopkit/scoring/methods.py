"""Scoring one or several methods' results, which are poses or 2D detections, in one pass over the ground truth."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop.detections import Detections, is_detection_file, read_detections
from bopkit.errors import BopkitError, DataError, counted
from bopkit.geometry.arrays import Floats, Ints
from bopkit.scoring.benchmark import Benchmark
from bopkit.scoring.coco.run import Regions, detection_doubts, usual_tasks
from bopkit.scoring.metrics import TASKS_2D, Metric, parse_metrics
from bopkit.scoring.outcome import Groupings, Outcome, ScoreRow, breakdown
from bopkit.scoring.plan import Rules
from bopkit.scoring.results import Estimates, Results, read_results
from bopkit.storage.executor import Executor
from bopkit.store.scenes import SceneSplit

_MANY_ESTIMATES = 5_000  # that are sure to outlast the start of the workers
_MANY_RENDERED = 2_500  # fewer are done sooner in threads, since the renderer leaves Python's lock
_SAME_TIME_S = 0.001  # as in bop_toolkit


@dataclass(frozen=True, slots=True)
class ScoredMethod:
    """What one method's results come to."""

    results: Estimates | Detections
    outcome: Outcome
    whole: ScoreRow
    time_per_image_s: float | None
    warnings: list[str]


def words(given: str | Iterable[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def _paths_or_dicts(results: Results) -> Iterable[Any]:
    """List paths. Dicts stay a stream, since their maker may reuse its arrays."""
    parts = iter([results] if isinstance(results, str | PathLike | Mapping) else results)
    first = list(islice(parts, 1))
    return chain(first, parts) if first and isinstance(first[0], Mapping) else [*first, *parts]


class Methods:
    """The results of some methods, before they are scored."""

    def __init__(self, benchmark: Benchmark, results: Iterable[Results]) -> None:
        self._benchmark = benchmark
        self._given = list(map(_paths_or_dicts, results))
        paths = [path for given in self._given if isinstance(given, list) for path in given]
        files = [Path(path) for path in paths if isinstance(path, str | PathLike) and is_detection_file(Path(path))]
        if files and not len(files) == len(paths) == len(self._given):
            hint = "Give one JSON file for each method, and score poses apart from detections."
            raise BopkitError("these 2D detections come with other results", hint, files[0])
        self._detections = list(map(read_detections, files))

    def metrics(self, names: str | Iterable[str]) -> tuple[Metric, ...]:
        """Parse the names, or choose what suits the results and the dataset."""
        usual = partial(usual_tasks, self._detections) if self._detections else self._benchmark.usual_metrics
        metrics = parse_metrics(words(names) or usual())
        for metric in metrics:
            if self._detections and metric.error not in TASKS_2D:
                cause = f"{metric.name} needs poses, and this file has 2D detections"
                raise BopkitError(cause, "Give --metrics bbox or segm.", self._detections[0].path)
            if not self._detections and metric.error in TASKS_2D:
                raise BopkitError(f"{metric.name} needs 2D detections", "Give BOP's JSON file of them.")
        return metrics

    def score(self, rules: Rules, executor: Executor) -> list[ScoredMethod]:
        benchmark, notes = self._benchmark, [list[str]() for _ in self._given]
        results: Sequence[Estimates | Detections] = self._detections
        if self._detections:
            outcomes = list(map(Regions(benchmark, rules, executor).score, self._detections))
        else:
            results = estimates = [
                read_results(given, benchmark.split, rules.models.diameters_mm, warnings)
                for given, warnings in zip(self._given, notes, strict=True)
            ]
            outcomes = _score_poses(benchmark, rules, estimates, executor)
        return [self._summed_up(rules, *method) for method in zip(results, outcomes, notes, strict=True)]

    def _summed_up(
        self, rules: Rules, results: Estimates | Detections, outcome: Outcome, warnings: list[str]
    ) -> ScoredMethod:
        benchmark, split = self._benchmark, self._benchmark.split
        if not (rows := breakdown(outcome, rules, Groupings(split), ())):
            raise DataError(
                f"{split.name} has nothing to score", "No instance in it is a target.", split.store.location
            )
        if isinstance(results, Detections):
            warnings += detection_doubts(outcome, benchmark, rules, results)
        else:
            warnings += _pose_doubts(outcome, rows[0]["scores"], benchmark, results)
        times_s = results.times_s if isinstance(results, Detections) else results.times
        return ScoredMethod(results, outcome, rows[0], _time_per_image_s(results.ids, times_s, warnings), warnings)


def _score_poses(benchmark: Benchmark, rules: Rules, methods: list[Estimates], executor: Executor) -> list[Outcome]:
    from bopkit.scoring.matching import score_job  # the 2D tasks are done before Numba would have started

    ids, scores, poses, times, origins = map(np.concatenate, zip(*(method.columns for method in methods), strict=True))
    sizes, order = list(map(len, methods)), np.lexsort((ids[:, 1], ids[:, 0]))
    owners = np.column_stack([np.repeat(range(len(sizes)), sizes), np.concatenate(list(map(np.arange, sizes)))])[order]
    estimates = Estimates(ids, scores, poses, times, origins)[order]
    tasks = ((job, owners[job.first_row :][: len(job.estimates)]) for job in benchmark.jobs(rules, estimates))
    is_heavy = len(estimates) > (_MANY_RENDERED if rules.needs_depth or benchmark.renders_labels else _MANY_ESTIMATES)
    with executor:
        parts = executor.map(
            "Scoring",
            partial(score_job, rules, len(methods)),
            tasks,
            total=len(estimates),
            size=lambda task: len(task[1]),
            heavy=is_heavy,
            brief=rules.needs_depth and not is_heavy and isinstance(benchmark.split, SceneSplit),
        )
        return list(map(Outcome.joined, zip(*parts, strict=True)))


def _time_per_image_s(ids: Ints, times_s: Floats, warnings: list[str]) -> float | None:
    """Average over the images that have results, as bop_toolkit does. Each result has to state its image's time."""
    if not (np.isfinite(times_s) & (times_s >= 0)).all():
        return None
    order = np.lexsort((ids[:, 1], ids[:, 0]))
    images, times_s = ids[order, :2], times_s[order]
    is_first = np.diff(images, axis=0, prepend=-1).any(axis=1)
    for scene_id, im_id in images[np.abs(times_s - times_s[is_first][is_first.cumsum() - 1]) > _SAME_TIME_S][:1]:
        cause = f"the results of scene {scene_id}, image {im_id} state different times"
        warnings.append(f"{cause}, which BOP's server refuses: give each the time of its whole image")
        return None
    return float(times_s[is_first].mean())


def _pose_doubts(
    outcome: Outcome, scores: Mapping[str, float], benchmark: Benchmark, estimates: Estimates
) -> Iterator[str]:
    answered = int(outcome.answered.sum())
    if not answered and not len(outcome.detections):
        cause = f"no estimate is of a target in {benchmark.split.name}"
        raise DataError(cause, "Check --split, and the image and object ids.", estimates.source())
    yield from benchmark.doubts(estimates.ids)
    if len(strays := estimates[outcome.strays]):
        scene_id, im_id, _ = strays.ids[0]
        first = f"{strays.place(0)}: scene {scene_id} has no image {im_id}"
        yield f"passed over {counted(len(strays), 'estimate')} of unknown images (first: {first})"
    if missing := len(outcome.targets) - answered:
        yield f"{missing:,} of {counted(len(outcome.targets), 'target')} had no estimate, and counted as missed"
    in_space = [score for name, score in scores.items() if name not in ("ar_mspd", "map_mspd", "ar", "map")]
    if in_space and not any(in_space):
        conventions = "t is in millimetres, R is row by row, and both go from model to camera"
        yield f"no estimate is right. Unless the method is that poor, check that {conventions}"
