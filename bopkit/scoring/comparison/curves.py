"""Recall over each error's threshold, and precision over recall."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from bopkit.scoring.metrics import headlines
from bopkit.scoring.outcome import Outcome, OutcomeRows
from bopkit.scoring.plan import Rules
from bopkit.scoring.precision import RECALL_LEVELS

_UNITS = {"mspd": "px at a width of 640", "vsd": "mean over the taus"}
_COLUMNS = 3
_COLOURS = 10  # in matplotlib's cycle


class Curve(TypedDict):
    """One panel of the figure, with a line for each method."""

    name: str  # of the error, or of the average precision
    x_label: str
    y_label: str
    x: list[float]
    y: dict[str, list[float]]  # by method, from 0 to 1


def curves(outcomes: Mapping[str, Outcome], rules: Rules) -> Iterator[Curve]:
    for column, metric in enumerate(rules.curves):
        error, _, unit = metric.error.partition("_")
        x_label = (
            f"threshold on {error if len(error) > 7 else error.upper()} ({unit or _UNITS.get(error, 'diameters')})"
        )
        y = {
            name: (outcome.curves[:, column].sum(axis=0) / len(outcome.targets)).tolist()
            for name, outcome in outcomes.items()
            if len(outcome.targets)
        }
        yield Curve(name=metric.error, x_label=x_label, y_label="recall", x=metric.levels.tolist(), y=y)
    shown = headlines(metric.name for metric in rules.precisions if metric.summary == "precision")
    lines: dict[str, dict[str, list[Any]]] = {name: defaultdict(list) for name in shown}  # one for each object
    for method, outcome in outcomes.items():
        everything = OutcomeRows(
            *(np.arange(len(ids)) for ids in (outcome.targets, outcome.sought, outcome.detections))
        )
        for metric, ranking, _ in outcome.rankings(rules, everything):
            if metric.name in lines:
                lines[metric.name][method].append(ranking.curve())
    for name, by_method in lines.items():
        y = {method: np.mean(objects, axis=0).tolist() for method, objects in by_method.items()}
        yield Curve(name=name, x_label="recall", y_label=f"precision of {name}", x=RECALL_LEVELS.tolist(), y=y)


def draw_curves(figure: Any, panels: Sequence[Curve], methods: Sequence[str]) -> None:
    columns = 2 if len(panels) == 4 else min(len(panels), _COLUMNS)
    rows, lines = math.ceil(len(panels) / columns), {}
    figure.set_size_inches(3.6 * columns, 3 * rows + 0.25 * math.ceil(len(methods) / columns))
    for place, curve in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        for method, shares in curve["y"].items():
            dash, colour = divmod(methods.index(method), _COLOURS)
            style = {"color": f"C{colour}", "linestyle": ("-", "--", ":", "-.")[dash % 4], "clip_on": False}
            (lines[method],) = axes.plot(curve["x"], np.multiply(shares, 100), **style)
        axes.set(xlabel=curve["x_label"], ylabel=f"{curve['y_label']} (%)", xlim=(0, curve["x"][-1]), ylim=(0, 100))
        axes.grid(alpha=0.3)
    legend = figure.legend(
        lines.values(), ["method"] * len(lines), loc="outside lower center", ncols=columns, frameon=False
    )
    for text, method in zip(legend.get_texts(), lines, strict=True):
        text.set(text=method, parse_math=False)  # as a label, a name would be read for "$" and a leading "_"
