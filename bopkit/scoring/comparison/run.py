"""`bopkit.compare`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from typing_extensions import NotRequired, TypedDict

from bopkit.errors import BopkitError, counted
from bopkit.scoring import plot as plots
from bopkit.scoring.benchmark import Benchmark, ScoringSettings
from bopkit.scoring.comparison import consistency
from bopkit.scoring.comparison.consistency import Correlation
from bopkit.scoring.comparison.curves import Curve, curves, draw_curves
from bopkit.scoring.comparison.intervals import FEWEST_SCENES, resample
from bopkit.scoring.methods import Methods, ScoredMethod, words
from bopkit.scoring.metrics import curve_metrics
from bopkit.scoring.outcome import Groupings, Outcome, selections
from bopkit.scoring.plan import Rules
from bopkit.scoring.regimes import RegimeRow, has_regimes, regimes
from bopkit.scoring.results import Results
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.base import Store


class MethodScores(TypedDict):
    """One method's scores on some targets, by metric. With too few scenes there are no intervals."""

    scores: dict[str, float]
    intervals: dict[str, list[float]]  # the lower and upper end, at 95%
    gains: dict[str, float]  # over the first method, which has none
    gain_intervals: dict[str, list[float]]


class ComparisonRow(TypedDict):
    """All methods on the targets that meet some conditions."""

    conditions: dict[str, Any]
    targets: int
    scenes: int  # those of one sequence count as one
    methods: dict[str, MethodScores]


class MethodDetails(TypedDict):
    """What else is known of one method."""

    estimates: int
    time_per_image_s: float | None
    gaps: dict[str, float]  # by metric: the best object's score minus the worst one's
    spreads: dict[str, float]  # by recall: the standard deviation of single targets, as the mean over objects
    correlations: dict[str, Correlation]  # by kind of ADD, if the metrics have one and VSD
    regimes: NotRequired[list[RegimeRow]]  # of a sweep with auto-exposure and manual settings


class MethodComparison(TypedDict):
    """Several methods' scores on one split, as plain JSON values.

    Attributes:
        split: The split that was scored.
        camera: The camera's suffix.
        settings: What the scores depend on, such as the models and the targets.
        overall: Every method's scores on the whole split.
        by: The same for each value of the conditions in `by`.
        methods: Details of each method, by its name.
        curves: The recall curves.
        warnings: Sentences about anything that deserves a look.
    """

    split: str
    camera: str
    settings: ScoringSettings
    overall: ComparisonRow
    by: list[ComparisonRow]
    methods: dict[str, MethodDetails]
    curves: list[Curve]
    warnings: list[str]


def compare(
    dataset: StrPath | Store,
    results: Iterable[StrPath] | Mapping[str, Results],
    *,
    split: str | None = None,
    metrics: str | Iterable[str] = (),
    by: str | Iterable[str] = (),
    camera: str | None = None,
    models: StrPath | None = None,
    delta_mm: float | None = None,
    seed: int = 0,
    plot: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> MethodComparison:
    """Score several methods on one split, with confidence intervals. Scores are shares from 0 to 1.

    Args:
        dataset: Whatever `bopkit.open` takes or returns.
        results: A file for each method, which is named after it, or a dict from names to whatever `evaluate` takes.
            Gains are over the first method.
        split, metrics, by, camera, models, delta_mm, workers, scheduler, progress: As in `evaluate`.
        seed: Decides the resampling of the scenes.
        plot: A .png, .svg or .pdf file for the recall curves.
    """
    named = dict(results) if isinstance(results, Mapping) else named_after_files(results)
    if not named:
        raise BopkitError("no results are given", "Name a file for each method.")
    if seed < 0:
        raise BopkitError(f"the seed is {seed}", "Give 0 or more.")
    figure, warnings = plots.empty_figure(Path(plot)) if plot else None, list[str]()
    benchmark = Benchmark(dataset, split, camera, warnings, list(named.values()))
    groupings, methods = Groupings(benchmark.split), Methods(benchmark, named.values())
    groups = groupings.require(words(by) or benchmark.usual_groups())
    rules = benchmark.rules(methods.metrics(metrics), models, delta_mm)
    rules = replace(rules, curves=curve_metrics(rules.recalls), traced=consistency.correlated_errors(rules.recalls))
    scored = dict(zip(named, methods.score(rules, Executor(workers, progress, scheduler)), strict=True))
    outcomes = {name: method.outcome for name, method in scored.items()}
    report: MethodComparison = {
        "split": benchmark.split.name,
        "camera": benchmark.camera,
        "settings": benchmark.settings(rules),
        "overall": next(_rows(outcomes, rules, groupings, (), seed)),
        "by": list(_rows(outcomes, rules, groupings, groups, seed)) if groups else [],
        "methods": {name: _details(method, rules, groupings) for name, method in scored.items()},
        "curves": [curve for curve in curves(outcomes, rules) if curve["y"]],
        "warnings": warnings,
    }
    warnings += _warnings(scored)
    if (scenes := report["overall"]["scenes"]) < FEWEST_SCENES:
        have = counted(scenes, "sequence" if benchmark.split.is_sweep else "scene")
        warnings.append(f"the targets are in {have}, too few to tell a gain from noise: intervals need {FEWEST_SCENES}")
    if plot:
        if not report["curves"]:
            raise BopkitError("these metrics have no curve", "Add one that has, such as bbox, or leave out --plot.")
        draw_curves(figure, report["curves"], list(named))
        plots.save(figure, Path(plot))
    return report


def named_after_files(results: Iterable[StrPath]) -> dict[str, Results]:
    """Name each method after its file, with as many of its folders as it takes to tell the files apart."""
    given = [results] if isinstance(results, str | PathLike) else list(results)
    if not all(isinstance(path, str | PathLike) for path in given):
        raise BopkitError("only a file gives a method a name", 'Give a dict of methods, as in {"ours": estimates}.')
    paths = [Path(path).absolute() for path in given]
    stems = [path.with_name(Path(path.name.removesuffix(".gz")).stem) if path.name else path for path in paths]
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        names = ["/".join(stem.parts[-depth:]) for stem in stems]
        if len(set(names)) == len(names):
            return dict(zip(names, given, strict=True))
    for stem, _ in Counter(stems).most_common(1):
        raise BopkitError("two methods would have this name", "Give each file once, or name the methods.", stem)
    return {}


def _warnings(scored: Mapping[str, ScoredMethod]) -> Iterator[str]:
    """Give a warning that holds for several methods once."""
    for warning in dict.fromkeys(warning for method in scored.values() for warning in method.warnings):
        yield f"{', '.join(str(name) for name, method in scored.items() if warning in method.warnings)}: {warning}"


def _rows(
    outcomes: Mapping[str, Outcome], rules: Rules, groupings: Groupings, names: Sequence[str], seed: int
) -> Iterator[ComparisonRow]:
    for parts in zip(*(selections(outcome, groupings, names) for outcome in outcomes.values()), strict=True):
        chosen = [(outcome, rows) for outcome, (_, rows) in zip(outcomes.values(), parts, strict=True)]
        scores = [outcome.scores(rules, rows) for outcome, rows in chosen]
        resampling, methods = resample(chosen, rules, groupings, seed), {}
        for number, (name, own, drawn) in enumerate(zip(outcomes, scores, resampling.scores, strict=True)):
            gains = {metric: own[metric] - scores[0][metric] for metric in own if number}
            differences = {metric: drawn[metric] - resampling.scores[0][metric] for metric in drawn if number}
            methods[name] = MethodScores(
                scores=own,
                intervals={metric: resampling.interval(own[metric], drawn[metric], 0.0) for metric in drawn},
                gains=gains,
                gain_intervals={
                    metric: resampling.interval(gains[metric], differences[metric], -1.0) for metric in differences
                },
            )
        conditions, rows = parts[0]
        yield {"conditions": conditions, "targets": rows.size, "scenes": resampling.scenes, "methods": methods}


def _details(method: ScoredMethod, rules: Rules, groupings: Groupings) -> MethodDetails:
    outcome = method.outcome
    details: MethodDetails = {
        "estimates": len(method.results),
        "time_per_image_s": method.time_per_image_s,
        "gaps": consistency.object_gaps(outcome, rules, groupings),
        "spreads": consistency.spreads(outcome, rules),
        "correlations": dict(consistency.correlations(outcome, rules, groupings)),
    }
    if has_regimes(groupings) and (rows := regimes(outcome, rules, groupings, method.warnings)):
        details["regimes"] = rows
    return details
