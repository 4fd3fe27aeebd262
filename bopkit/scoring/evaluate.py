"""`bopkit.evaluate`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import NotRequired, TypedDict

from bopkit.errors import BopkitError, DataError, counted
from bopkit.scoring import plot as plots
from bopkit.scoring.benchmark import Benchmark, ScoringSettings
from bopkit.scoring.matching import score_job
from bopkit.scoring.metrics import parse_metrics
from bopkit.scoring.outcome import Groupings, Outcome, ScoreRow, breakdown
from bopkit.scoring.plan import Rules
from bopkit.scoring.regimes import RegimeRow, has_regimes, regimes
from bopkit.scoring.results import Estimates, Results, read_results
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.base import Store

_MANY_ESTIMATES = 5_000  # that are sure to outlast the start of the workers; fewer if they are rendered


class Evaluation(TypedDict):
    """The scores of a set of results, as plain JSON values."""

    split: str
    camera: str  # between commas, if it differs from scene to scene
    settings: ScoringSettings
    estimates: int
    targets: int
    overall: dict[str, float]  # by metric
    by: list[ScoreRow]
    regimes: NotRequired[list[RegimeRow]]  # of a sweep with auto-exposure and manual settings
    errors: NotRequired[list[dict[str, Any]]]  # a row for each estimate, if asked for
    warnings: list[str]


def evaluate(
    dataset: StrPath | Store,
    results: Results,
    *,
    split: str | None = None,
    metrics: str | Iterable[str] = (),
    by: str | Iterable[str] = (),
    camera: str | None = None,
    models: StrPath | None = None,
    delta_mm: float | None = None,
    proxy: bool = False,
    errors: bool = False,
    plot: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score pose estimates against a BOP dataset. Scores are shares from 0 to 1.

    Args:
        dataset: Whatever `bopkit.open` takes or returns, such as a BOP dataset's folder, shards, or their address.
        results: One or more CSV files in BOP's results format, or the dicts that `write_results` takes.
        split: By default an official dataset's test split, a sweep's test_var, or the only test split.
        metrics: Names such as "bop19", "mssd" or "add@0.1". By default the protocol's, or those of BOP19.
        by: Conditions, or "object", "scene" or "sequence", to break the scores down by.
        camera: The suffix of the camera that the results are of, where there are several.
        models: A folder of models to score on, in place of the dataset's.
        delta_mm: How far behind the measured depth a surface still counts as visible, for VSD. By default 15,
            or 5 for ITODD.
        proxy: Also score SenseShift6D's choice of a sensor setting without ground truth.
        errors: Also list each estimate's errors.
        plot: A file for a figure of a sweep's score over exposure and gain.
        workers, scheduler: The number of processes, or the address of a Dask cluster.
        progress: Called with a stage's name, how much of it is done, and its total.
    """
    warnings: list[str] = []
    benchmark = Benchmark(dataset, split, camera, warnings)
    stored = benchmark.split
    split, groupings = stored.name, Groupings(stored)
    groups = groupings.require(_words(by) or benchmark.usual_groups())
    figure = plots.new_figure(Path(plot), groupings.conditions) if plot else None
    if proxy and not has_regimes(groupings):
        raise BopkitError("the proxy chooses among a sweep's settings", "Give a split that has them, or leave it out.")
    chosen = parse_metrics(_words(metrics) or benchmark.usual_metrics())
    rules = benchmark.rules(chosen, models, delta_mm, proxy, errors)
    if proxy and not rules.recalls:
        raise BopkitError("the regimes need a recall", "Add one to --metrics, such as add@0.05, or leave out --proxy.")
    estimates = read_results(results, stored, rules.models.diameters_mm, warnings)
    outcome = score_estimates(benchmark, rules, estimates, Executor(workers, progress, scheduler))
    if not (whole := breakdown(outcome, rules, groupings, ())):
        raise DataError(f"{split} has nothing to score", "No instance in it is a target.", stored.store.location)
    report: Evaluation = {
        "split": split,
        "camera": benchmark.camera,
        "settings": benchmark.settings(rules),
        "estimates": len(estimates),
        "targets": whole[0]["targets"],
        "overall": whole[0]["scores"],
        "by": breakdown(outcome, rules, groupings, groups) if groups else [],
        "warnings": warnings,
    }
    warnings += doubts(outcome, report["overall"], benchmark, estimates)
    if has_regimes(groupings) and len(outcome.targets):
        if any(stored.conditions_of(scene_id).get("exposure") is not None for scene_id in set(outcome.targets[:, 0])):
            report["regimes"] = regimes(outcome, rules, groupings)
        else:
            warnings.append("the regimes were left out, because no target has a manual setting")
    if errors:
        report["errors"] = list(_error_rows(outcome, rules, estimates))
    if plot:
        plots.draw(figure, breakdown(outcome, rules, groupings, plots.AXES), Path(plot))
    report["warnings"] = report.pop("warnings")  # type: ignore[misc]  # so that it is printed last
    return report


def score_estimates(benchmark: Benchmark, rules: Rules, estimates: Estimates, executor: Executor) -> Outcome:
    is_heavy = len(estimates) * (10 if rules.needs_depth else 1) > _MANY_ESTIMATES
    jobs, score = benchmark.jobs(rules, estimates), partial(score_job, rules)
    with executor:
        return Outcome.joined(
            executor.map(
                "Scoring", score, jobs, total=len(estimates), size=lambda job: len(job.estimates), heavy=is_heavy
            )
        )


def _words(given: str | Iterable[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def _error_rows(outcome: Outcome, rules: Rules, estimates: Estimates) -> Iterator[dict[str, Any]]:
    """Errors are None where the image has no such object, or where they are infinite."""
    rows, nearest = outcome.estimates.T
    listed = estimates[rows]
    columns = (listed.ids, listed.scores, listed.origins, nearest, outcome.errors, np.isfinite(outcome.errors))
    for ids, score, (file, line), gt_index, values, known in zip(*(column.tolist() for column in columns), strict=True):
        row = dict(zip(("scene_id", "im_id", "obj_id"), ids, strict=True))
        row |= {"score": score, "gt_index": gt_index if gt_index >= 0 else None}
        row |= {
            kind: value if is_known else None for kind, value, is_known in zip(rules.errors, values, known, strict=True)
        }
        yield row | ({"file": estimates.source(file), "line": line} if estimates.files else {"index": line})


def doubts(outcome: Outcome, scores: Mapping[str, float], benchmark: Benchmark, estimates: Estimates) -> Iterator[str]:
    answered = int(outcome.answered.sum())
    if not answered and not len(outcome.detections):
        cause = f"no estimate is of a target in {benchmark.split.name}"
        raise DataError(cause, "Check --split, and the image and object ids.", estimates.source())
    yield from benchmark.doubts(estimates)
    if len(strays := estimates[outcome.strays]):
        scene_id, im_id, _ = strays.ids[0]
        first = f"{strays.place(0)}: scene {scene_id} has no image {im_id}"
        yield f"passed over {counted(len(strays), 'estimate')} of unknown images (first: {first})"
    if missing := len(outcome.targets) - answered:
        yield f"{missing:,} of {counted(len(outcome.targets), 'target')} had no estimate, and counted as missed"
    in_space = [score for name, score in scores.items() if name not in ("ar_mspd", "map_mspd", "ar", "map")]
    if in_space and not any(in_space):
        yield "no estimate is right: check that t is in millimetres, R is row by row, and both go from model to camera"
