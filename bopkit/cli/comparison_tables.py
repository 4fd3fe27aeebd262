"""The tables of `bopkit compare`, in percent."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bopkit.cards.markdown import condition_text
from bopkit.cli.tables import Percent, Rows
from bopkit.errors import counted
from bopkit.scoring.comparison.intervals import FEWEST_SCENES
from bopkit.scoring.comparison.run import ComparisonRow, MethodComparison, MethodDetails, MethodScores
from bopkit.scoring.metrics import headlines, label

_Tables = Iterator[tuple[str, Rows]]
_COEFFICIENTS = ("pearson", "spearman")


def titled(report: MethodComparison, with_details: bool) -> _Tables:
    """Yield the tables that are printed, each with its title."""
    overall, methods = report["overall"], report["methods"]
    first, *others = methods
    metrics = headlines(overall["methods"][first]["scores"])
    has_intervals = overall["scenes"] >= FEWEST_SCENES
    what = f"{report['split']}: {counted(overall['targets'], 'target')} in {counted(overall['scenes'], 'scene')}"
    note = "± 95% interval" if has_intervals else "too few scenes for intervals"
    gain_note = f"{note}; * where it excludes 0" if has_intervals else "too few scenes to tell it from noise"
    rows: Rows = [
        {"method": name} | {label(metric): _score(overall, name, metric) for metric in metrics} | _time(details)
        for name, details in methods.items()
    ]
    yield f"{what}, in percent ({note})", rows
    if others:
        gains = [{label(metric): _gain(overall["methods"][name], metric) for metric in metrics} for name in others]
        yield (
            f"Gain over {first} ({gain_note})",
            [{"method": name} | row for name, row in zip(others, gains, strict=True)],
        )
    if report["by"]:
        needs = f"{note} from {FEWEST_SCENES} scenes on; * where a gain's excludes 0" if has_intervals else note
        for metric in metrics:
            title = f"{label(metric)} by {', '.join(report['by'][0]['conditions'])}, in percent ({needs})"
            yield title, [_condition_row(report, row, metric) for row in (*report["by"], overall)]
    yield from _regime_tables(methods, with_details)
    if with_details:
        yield from _detail_tables(methods, metrics)


def _percent(share: float, interval: list[float] | None = None, sign: str = "") -> str:
    margin = f" ± {100 * max(share - interval[0], interval[1] - share):.1f}" if interval else ""
    return f"{100 * share:{sign}.1f}{margin}"


def _score(row: ComparisonRow, name: str, metric: str) -> Percent:
    own = row["methods"][name]
    if metric not in own["scores"]:
        return Percent("")
    score, best = own["scores"][metric], max(method["scores"][metric] for method in row["methods"].values())
    is_best = len(row["methods"]) > 1 and _percent(score) == _percent(best)
    return Percent(_percent(score, own["intervals"].get(metric)), is_best)


def _gain(method: MethodScores, metric: str) -> Percent:
    if metric not in method["gains"]:
        return Percent("")
    interval = method["gain_intervals"].get(metric)
    text = _percent(method["gains"][metric], interval, "+")
    return Percent(text.replace(" ", "* ", 1) if interval and not interval[0] <= 0 <= interval[1] else text)


def _time(details: MethodDetails) -> dict[str, Percent]:
    seconds = details["time_per_image_s"]
    return {} if seconds is None else {"s per image": Percent(f"{seconds:.3f}")}


def _conditions(report: MethodComparison, row: ComparisonRow) -> dict[str, Any]:
    names = report["by"][0]["conditions"] if report["by"] else ()
    return {name: row["conditions"].get(name, "all") for name in names}


def _beside(cells: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Add columns. A method or a condition may have the name of one that is there."""
    return {**cells, **{f"{name} (2)" if name in cells else name: cell for name, cell in more.items()}}


def _condition_row(report: MethodComparison, row: ComparisonRow, metric: str) -> dict[str, Any]:
    cells = {name: "" if value is None else condition_text(value) for name, value in _conditions(report, row).items()}
    cells = _beside(cells, {"targets": row["targets"], "scenes": row["scenes"]})
    cells = _beside(cells, {name: _score(row, name, metric) for name in row["methods"]})
    return _beside(cells, {f"gain of {name}": _gain(own, metric) for name, own in list(row["methods"].items())[1:]})


def _regime_tables(methods: Mapping[str, MethodDetails], with_details: bool) -> _Tables:
    columns: dict[str, dict[str, Mapping[str, float]]] = {}  # by title and method, the shares by regime
    for name, details in methods.items():
        rows = details.get("regimes", ())
        for whole in (row for row in rows if not row["conditions"]):
            title = f"{label(whole['metric'])} by regime"
            columns.setdefault(title, {})[name] = whole["scores"]
            if with_details:
                objects = [
                    r["scores"] for r in rows if r["metric"] == whole["metric"] and set(r["conditions"]) == {"object"}
                ]
                gaps = {regime: float(np.ptp([scores[regime] for scores in objects])) for regime in whole["scores"]}
                columns.setdefault(f"Gap between objects in {title}", {})[name] = gaps
                columns.setdefault(f"Spread of {title}", {})[name] = whole["spreads"]
    for title, shares in columns.items():
        cells: dict[str, dict[str, Percent]] = {}  # a method without depth lacks some regimes
        for name, own in shares.items():
            for regime, share in own.items():
                cells.setdefault(regime, {})[name] = Percent(_percent(share))
        yield f"{title}, in percent", [_beside({"regime": regime}, row) for regime, row in cells.items()]


def _detail_tables(methods: Mapping[str, MethodDetails], metrics: list[str]) -> _Tables:
    def percents(shares: Mapping[str, float]) -> dict[str, Percent]:
        return {label(metric): Percent(_percent(shares[metric])) for metric in metrics if metric in shares}

    def coefficients(details: MethodDetails) -> dict[str, Percent]:
        return {name: Percent(f"{value:.3f}") for name, value in _correlations(details).items()}

    tables = {
        "Gap between the best and the worst object, in percent": [percents(own["gaps"]) for own in methods.values()],
        "Spread of single targets, in percent": [percents(own["spreads"]) for own in methods.values()],
        "Correlation with VSD recall": list(map(coefficients, methods.values())),
    }
    for title, rows in tables.items():
        if any(rows):
            yield title, [{"method": name} | row for name, row in zip(methods, rows, strict=True)]


def _correlations(details: MethodDetails) -> dict[str, float]:
    found = details["correlations"].items()
    return {
        f"{kind}_{name}": value
        for kind, own in found
        for name, value in zip(_COEFFICIENTS, (own["pearson"], own["spearman"]), strict=True)
    }


def long_rows(report: MethodComparison, with_details: bool) -> Rows:
    """Make a row for each set of conditions and each method, with a column for every number."""
    rows = []
    for row in (*report["by"], report["overall"]):
        for name, own in row["methods"].items():
            details, cells = (
                report["methods"][name],
                {"method": name, "targets": row["targets"], "scenes": row["scenes"]},
            )
            is_whole = row is report["overall"]
            for metric, score in own["scores"].items():
                (low, high), gains = (
                    own["intervals"].get(metric, (None, None)),
                    own["gain_intervals"].get(metric, (None, None)),
                )
                shares = {"": score, "_low": low, "_high": high}
                shares |= {"_gain": own["gains"].get(metric), "_gain_low": gains[0], "_gain_high": gains[1]}
                if with_details and is_whole:
                    shares |= {"_gap": details["gaps"].get(metric), "_spread": details["spreads"].get(metric)}
                cells |= {label(metric) + end: share and round(100 * share, 6) for end, share in shares.items()}
            if is_whole:
                cells |= {
                    "time_per_image_s": details["time_per_image_s"],
                    **(_correlations(details) if with_details else {}),
                }
            rows.append(_beside(_conditions(report, row), cells))
    return rows
