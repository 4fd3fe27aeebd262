"""What scoring finds for each target and estimate, and the scores of it by condition and by object."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypedDict

import numpy as np

from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.scoring.metrics import CURVE_POINTS, SHARES, Metric, with_means
from bopkit.scoring.plan import Rules
from bopkit.scoring.precision import Ranking
from bopkit.store.split import StoredSplit

_BAND_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)  # of visib_fract; each belongs to the band above it
_BANDS = ("0-10%", "10-30%", "30-50%", "50-70%", "70-90%", "90-100%")


class OutcomeRows(NamedTuple):
    """Some rows of an outcome's tables."""

    targets: Ints
    sought: Ints
    detections: Ints

    @property
    def size(self) -> int:
        return len(self.targets) or len(self.sought)


class Draws(NamedTuple):
    """Resamples of some scenes. Scenes that stand or fall together share a row."""

    scene_ids: Ints  # in order
    rows: Ints  # of `counts`, for each of those
    counts: Ints  # how often each row counts in each draw (column)

    def rows_of(self, scene_ids: Ints) -> Ints:
        rows: Ints = self.rows[np.searchsorted(self.scene_ids, scene_ids)]
        return rows


_ONCE = Draws(np.array([2**62]), np.zeros(1, int), np.ones((1, 1), np.int32))  # every scene, as it is


@dataclass(frozen=True, slots=True)
class Outcome:
    targets: Ints  # scene, image, object, and index in scene_gt
    visibility: Floats  # of each target; NaN without scene_gt_info
    answered: Bools  # whether each target has an estimate
    recalls: Floats  # for each target and recall metric
    traces: Floats  # for each target and traced error; infinite without an estimate
    curves: Floats  # for each job, curve and threshold, how many targets were found
    proxy_costs: Floats  # for each target, two numbers to sort by
    sought: Ints  # scene and object of each instance that a detector has to find
    sought_by: Bools  # for each of those and each precision metric, whether it counts
    detections: Ints  # scene and object
    confidences: Floats
    verdicts: Ints  # for each detection, precision metric and threshold: 1 right, 0 wrong, -1 left out
    estimates: Ints  # its row, and the nearest instance's index in scene_gt
    errors: Floats  # for each of those, and each kind
    strays: Ints  # the rows of estimates whose image is not in its scene

    @classmethod
    def joined(cls, parts: Iterable["Outcome"]) -> "Outcome":
        columns = zip(*([getattr(part, column.name) for column in fields(cls)] for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def scores(self, rules: Rules, selection: OutcomeRows) -> dict[str, float]:
        """Score these rows. A metric that has nothing to find in them is left out."""
        return {name: float(scores[0]) for name, scores in self.drawn_scores(rules, selection, _ONCE).items()}

    def drawn_scores(self, rules: Rules, selection: OutcomeRows, draws: Draws) -> dict[str, Floats]:
        """Score these rows under each draw. One that has nothing to find gets NaN."""
        with np.errstate(invalid="ignore"):
            scores = dict(self._recalls(rules, selection.targets, draws)) if len(selection.targets) else {}
            totals: dict[str, Array] = defaultdict(lambda: np.zeros((2, draws.counts.shape[1])))
            for metric, ranking, has_any in self.rankings(rules, selection, draws):
                score = ranking.reach() if metric.summary == "reach" else ranking.average_precision()
                totals[metric.name] += score, has_any
            names = (metric.name for metric in rules.precisions if metric.name in totals)
            return with_means(scores | {name: np.divide(*totals[name]) for name in names})

    def _recalls(self, rules: Rules, targets: Ints, draws: Draws) -> Iterator[tuple[str, Floats]]:
        rows, size = draws.rows_of(self.targets[targets, 0]), len(draws.counts)
        counts = np.bincount(rows, minlength=size) @ draws.counts
        for metric, recalls in zip(rules.recalls, self.recalls[targets].T, strict=True):
            totals = (np.bincount(rows, recalls, size) if size > 1 else np.array([math.fsum(recalls)])) @ draws.counts
            if metric.summary == "area":
                # YCB-Video's toolbox takes each step of the curve at its upper end, which adds the largest error found.
                largest = np.zeros(size)
                np.maximum.at(largest, rows[recalls > 0], 1 - recalls[recalls > 0])
                totals += (largest[:, None] * (draws.counts > 0)).max(axis=0)
            yield metric.name, totals / counts

    def rankings(
        self, rules: Rules, selection: OutcomeRows, draws: Draws = _ONCE
    ) -> Iterator[tuple[Metric, Ranking, Bools]]:
        """Yield, for each object and metric, the ranked detections and which draws have an instance to find."""
        ranked = selection.detections[np.argsort(-self.confidences[selection.detections], kind="stable")]
        ranked_obj_ids, sought_obj_ids = self.detections[ranked, 1], self.sought[selection.sought, 1]
        for obj_id in np.unique(sought_obj_ids):
            detections, sought = ranked[ranked_obj_ids == obj_id], selection.sought[sought_obj_ids == obj_id]
            rows, sought_rows = draws.rows_of(self.detections[detections, 0]), draws.rows_of(self.sought[sought, 0])
            verdicts = self.verdicts[detections]
            for column, metric in enumerate(rules.precisions):
                if len(wanted := sought_rows[self.sought_by[sought, column]]):
                    counts = np.bincount(wanted, minlength=len(draws.counts)) @ draws.counts
                    judged = verdicts[:, column, : len(metric.thresholds)]
                    yield metric, Ranking(judged, rows, draws.counts, np.maximum(counts, 1)), counts > 0


class Rows:
    """An `Outcome` while it grows."""

    def __init__(self) -> None:
        self.targets: list[Sequence[int]] = []
        self.visibility: list[float] = []
        self.answered: list[bool] = []
        self.recalls: list[Sequence[float]] = []
        self.traces: list[Sequence[float]] = []
        self.curves: dict[str, Floats] = defaultdict(lambda: np.zeros(CURVE_POINTS))
        self.proxy_costs: list[Array | Sequence[float]] = []
        self.sought: list[Sequence[int]] = []
        self.detections: list[Sequence[int]] = []
        self.confidences: list[float] = []
        self.verdicts: list[Array] = []
        self.estimates: list[Sequence[int]] = []
        self.errors: list[Sequence[float]] = []
        self.strays: list[int] = []

    def outcome(self, rules: Rules) -> Outcome:
        def table(rows: list[Any], kind: type, *shape: int) -> Array:
            return np.array(rows, kind).reshape(len(rows), *shape)

        return Outcome(
            table(self.targets, np.int64, 4),
            table(self.visibility, float),
            table(self.answered, bool),
            table(self.recalls, float, len(rules.recalls)),
            table(self.traces, float, len(rules.traced)),
            table([[self.curves[curve.name] for curve in rules.curves]], float, len(rules.curves), CURVE_POINTS),
            table(self.proxy_costs, float, 2),
            table(self.sought, np.int64, 2),
            np.ones((len(self.sought), len(rules.precisions)), bool),
            table(self.detections, np.int64, 2),
            table(self.confidences, float),
            table(self.verdicts, np.int8, len(rules.precisions), len(SHARES)),
            table(self.estimates, np.int64, 2),
            table(self.errors, float, len(rules.listed_errors)),
            table(self.strays, np.int64),
        )


class ScoreRow(TypedDict):
    """The scores of the targets that meet some conditions."""

    conditions: dict[str, Any]
    targets: int
    scores: dict[str, float]  # by metric


class Groupings:
    """What the scores can be grouped by: a scene's conditions, the scene, its sequence, object and visibility."""

    def __init__(self, split: StoredSplit) -> None:
        self.split, self.conditions, self._object_names = split, list(split.conditions), split.store.object_names

    def require(self, names: Sequence[str]) -> list[str]:
        known = {name.lower(): name for name in (*self.conditions, "object", "scene", "sequence", "visibility")}
        spellings = known | {"obj_id": "object", "scene_id": "scene"}
        chosen = list(dict.fromkeys(spellings.get(name.lower(), name) for name in names))
        require_known("condition", chosen, known.values())
        return chosen

    def value(self, name: str, scene_id: int, obj_id: int, band: int | None = None) -> Any:
        if name == "visibility" and band is not None:
            return _BANDS[band]
        entry = self.split.scenes.get(scene_id)
        built_in = {"object": obj_id, "scene": scene_id, "sequence": entry and entry.sequence}
        return built_in[name] if name in built_in else self.split.conditions_of(scene_id).get(name)

    def shown(self, name: str, value: Any) -> Any:
        return self._object_names.get(value, value) if name == "object" else value

    def groups(self, names: Sequence[str], scenes_and_objects: Ints) -> dict[tuple[Any, ...], Ints]:
        """Find the rows that have each combination of values. A third column has the band of visibility."""
        if not names:
            return {(): np.arange(len(scenes_and_objects))}
        pairs, inverse, counts = np.unique(scenes_and_objects, axis=0, return_inverse=True, return_counts=True)
        runs = np.split(np.argsort(inverse.ravel(), kind="stable"), np.cumsum(counts))
        groups = defaultdict(list)
        for pair, rows in zip(pairs.tolist(), runs, strict=False):
            groups[tuple(self.value(name, *pair) for name in names)].append(rows)
        return {values: np.sort(np.concatenate(rows)) for values, rows in groups.items()}


def in_order(values: Sequence[Any]) -> list[tuple[bool, bool, Any]]:
    """Make a sort key: numbers, then words, then what is not known."""
    return [(value is None, isinstance(value, str), 0 if value is None else value) for value in values]


def selections(
    outcome: Outcome, groupings: Groupings, names: Sequence[str]
) -> list[tuple[dict[str, Any], OutcomeRows]]:
    """Divide the rows by these conditions, and keep the parts that have something to find."""
    places = outcome.targets[:, [0, 2]]
    if "visibility" in names and "visibility" not in groupings.conditions:
        if len(outcome.sought):
            cause = "a precision cannot be divided by visibility, since a wrong detection has none"
            raise BopkitError(cause, "Give --metrics that are recalls, such as mssd.")
        if np.isnan(outcome.visibility).any():
            raise BopkitError("some scenes have no scene_gt_info, which has the visibility", "Run `bopkit annotate`.")
        places = np.column_stack([places, np.digitize(outcome.visibility, _BAND_EDGES)])
    tables = [groupings.groups(names, table) for table in (places, outcome.sought, outcome.detections)]
    parts = []
    for values in sorted(tables[0].keys() | tables[1].keys(), key=in_order):
        conditions = {name: groupings.shown(name, value) for name, value in zip(names, values, strict=True)}
        parts.append((conditions, OutcomeRows(*(table.get(values, np.zeros(0, int)) for table in tables))))
    return [(conditions, selection) for conditions, selection in parts if selection.size]


def breakdown(outcome: Outcome, rules: Rules, groupings: Groupings, names: Sequence[str]) -> list[ScoreRow]:
    return [
        {"conditions": conditions, "targets": selection.size, "scores": outcome.scores(rules, selection)}
        for conditions, selection in selections(outcome, groupings, names)
    ]
