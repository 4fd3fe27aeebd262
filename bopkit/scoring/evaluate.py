"""`bopkit.evaluate`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import NotRequired, TypedDict

from bopkit.errors import BopkitError
from bopkit.scoring import plot as plots
from bopkit.scoring.benchmark import Benchmark, ScoringSettings
from bopkit.scoring.methods import Methods, words
from bopkit.scoring.outcome import Groupings, Outcome, ScoreRow, breakdown
from bopkit.scoring.plan import Rules
from bopkit.scoring.regimes import RegimeRow, has_regimes, regimes
from bopkit.scoring.results import Estimates, Results
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.base import Store


class Evaluation(TypedDict):
    """The scores of a set of results, as plain JSON values.

    Attributes:
        split: The split that was scored.
        camera: The camera's suffix, or several between commas if it differs from scene to scene.
        settings: What the scores depend on, such as the models and the targets.
        estimates: The number of estimates.
        targets: The number of targets.
        overall: The scores of the whole split, by metric.
        time_per_image_s: The mean time over the images, if every result states it.
        by: A row of scores for each value of the conditions in `by`.
        regimes: The rows that compare auto-exposure with manual settings, in a sweep that has both.
        errors: A row for each estimate, if you asked for them.
        warnings: Sentences about anything that deserves a look.
    """

    split: str
    camera: str
    settings: ScoringSettings
    estimates: int
    targets: int
    overall: dict[str, float]
    time_per_image_s: float | None
    by: list[ScoreRow]
    regimes: NotRequired[list[RegimeRow]]
    errors: NotRequired[list[dict[str, Any]]]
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
    """Score pose estimates or 2D detections against a BOP dataset. Scores are shares from 0 to 1.

    Args:
        dataset: Whatever `bopkit.open` takes or returns, such as a BOP dataset's folder, shards, or their address.
        results: One or more CSV files in BOP's results format, the dicts that `write_results` takes, or a JSON
            file of 2D detections.
        split: By default an official dataset's test split, a sweep's test_var, or the only test split.
        metrics: Names such as "bop19", "mssd" or "add@0.1". By default the protocol's, or those of BOP19.
        by: Conditions, or "object", "scene", "sequence" or "visibility", to break the scores down by.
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
    benchmark = Benchmark(dataset, split, camera, warnings, results)
    stored = benchmark.split
    split, groupings = stored.name, Groupings(stored)
    groups = groupings.require(words(by) or benchmark.usual_groups())
    figure = plots.new_figure(Path(plot), groupings.conditions) if plot else None
    if proxy and not has_regimes(groupings):
        raise BopkitError("the proxy chooses among a sweep's settings", "Give a split that has them, or leave it out.")
    methods = Methods(benchmark, [results])
    rules = benchmark.rules(methods.metrics(metrics), models, delta_mm, proxy, errors)
    if errors and rules.is_2d:
        raise BopkitError("errors are listed for poses, not for 2D detections", "Leave out --errors.")
    if proxy and not rules.recalls:
        raise BopkitError("the regimes need a recall", "Add one to --metrics, such as add@0.05, or leave out --proxy.")
    (method,) = methods.score(rules, Executor(workers, progress, scheduler))
    outcome = method.outcome
    warnings += method.warnings
    report: Evaluation = {
        "split": split,
        "camera": benchmark.camera,
        "settings": benchmark.settings(rules),
        "estimates": len(method.results),
        "targets": method.whole["targets"],
        "overall": method.whole["scores"],
        "time_per_image_s": method.time_per_image_s,
        "by": breakdown(outcome, rules, groupings, groups) if groups else [],
        "warnings": warnings,
    }
    if has_regimes(groupings) and (rows := regimes(outcome, rules, groupings, warnings)):
        report["regimes"] = rows
    if errors and isinstance(method.results, Estimates):
        report["errors"] = list(_error_rows(outcome, rules, method.results))
    if plot:
        plots.draw(figure, breakdown(outcome, rules, groupings, plots.AXES), Path(plot))
    report["warnings"] = report.pop("warnings")  # type: ignore[misc]  # so that it is printed last
    return report


def _error_rows(outcome: Outcome, rules: Rules, estimates: Estimates) -> Iterator[dict[str, Any]]:
    """Errors are None where the image has no such object, or where they are infinite."""
    rows, nearest = outcome.estimates.T
    listed, kinds = estimates[rows], rules.listed_errors
    columns = (listed.ids, listed.scores, listed.origins, nearest, outcome.errors, np.isfinite(outcome.errors))
    for ids, score, (file, line), gt_index, values, known in zip(*(column.tolist() for column in columns), strict=True):
        row = dict(zip(("scene_id", "im_id", "obj_id"), ids, strict=True))
        row |= {"score": score, "gt_index": gt_index if gt_index >= 0 else None}
        row |= {kind: value if is_known else None for kind, value, is_known in zip(kinds, values, known, strict=True)}
        yield row | ({"file": estimates.source(file), "line": line} if estimates.files else {"index": line})
