"""How even a method is: between objects, between single views, and between ADD and VSD."""

from collections.abc import Iterator, Sequence

import numpy as np
from typing_extensions import TypedDict

from bopkit.geometry.arrays import Floats, Ints
from bopkit.scoring.metrics import Metric, with_means
from bopkit.scoring.outcome import Groupings, Outcome, breakdown
from bopkit.scoring.plan import Rules

_FEWEST_POINTS = 3
_NEARLY_ONE = 1 - 1e-7  # Fisher's z is infinite at 1


class Correlation(TypedDict):
    """The magnitude of the mean correlation between an error and the VSD recall of the same estimate."""

    pearson: float
    spearman: float
    groups: int  # over which it is the mean


def object_gaps(outcome: Outcome, rules: Rules, groupings: Groupings) -> dict[str, float]:
    """Subtract the worst object's score from the best one's."""
    rows = [row["scores"] for row in breakdown(outcome, rules, groupings, ["object"])]
    names = dict.fromkeys(name for scores in rows for name in scores)
    return {name: float(np.ptp([scores[name] for scores in rows if name in scores])) for name in names}


def spreads(outcome: Outcome, rules: Rules) -> dict[str, float]:
    """Find the standard deviation of the single targets' scores within each object, and average it."""
    objects = _groups(outcome.targets[:, [2]])
    recalls = with_means({metric.name: outcome.recalls[:, column] for column, metric in enumerate(rules.recalls)})
    return {
        name: float(np.mean([scores[rows].std() for rows in objects])) for name, scores in recalls.items() if objects
    }


def correlated_errors(recalls: Sequence[Metric]) -> tuple[str, ...]:
    """Name the kinds of ADD among the metrics, if VSD is there too."""
    kinds = [metric.error.removesuffix("_mm") for metric in recalls]
    return tuple(dict.fromkeys(f"{kind}_mm" for kind in kinds if kind.startswith("add") and "vsd" in kinds))


def correlations(outcome: Outcome, rules: Rules, groupings: Groupings) -> Iterator[tuple[str, Correlation]]:
    """Correlate over the settings of each view of a sweep, or else over the images of each scene and object."""
    if not rules.traced:
        return
    keys = outcome.targets[:, [0, 2]]
    if groupings.split.is_sweep:
        by_light, keys = groupings.groups(("sequence", "brightness"), keys), outcome.targets.copy()
        for number, rows in enumerate(by_light.values()):
            keys[rows, 0] = number
    groups, recalls = _groups(keys), outcome.recalls[:, [metric.error for metric in rules.recalls].index("vsd")]
    for kind, errors_mm in zip(rules.traced, outcome.traces.T, strict=True):
        answered = (rows[np.isfinite(errors_mm[rows])] for rows in groups)
        pairs = (np.stack([errors_mm[rows], recalls[rows]]) for rows in answered if len(rows) >= _FEWEST_POINTS)
        if coefficients := [_coefficients(pair) for pair in pairs if np.ptp(pair, axis=1).all()]:
            mean_z = np.arctanh(np.clip(coefficients, -_NEARLY_ONE, _NEARLY_ONE)).mean(axis=0)
            pearson, spearman = np.abs(np.tanh(mean_z)).tolist()
            yield kind.removesuffix("_mm"), {"pearson": pearson, "spearman": spearman, "groups": len(coefficients)}


def _coefficients(pair: Floats) -> tuple[float, float]:
    from scipy.stats import rankdata

    scaled = pair / pair.max(axis=1, keepdims=True)  # the square of a diverged estimate's error would overflow
    pearson, spearman = (np.asarray(np.corrcoef(values))[0, 1] for values in (scaled, rankdata(pair, axis=1)))
    return pearson, spearman


def _groups(keys: Ints) -> Sequence[Ints]:
    """Find the rows that have each distinct key."""
    order = np.lexsort(keys.T)
    return np.split(order, np.flatnonzero(np.diff(keys[order], axis=0, prepend=-1).any(axis=1)))[1:]
