"""What scoring finds for each target and estimate, and the scores of it by condition and by object."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

import numpy as np

from bopkit.errors import require_known
from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.scoring.metrics import SHARES, with_means
from bopkit.scoring.plan import Rules
from bopkit.store.base import StoredSplit

_RECALL_LEVELS = np.linspace(0, 1, 101)


@dataclass(frozen=True, slots=True)
class Outcome:
    targets: Ints  # scene, image, object, and index in scene_gt
    answered: Bools  # whether each target has an estimate
    recalls: Floats  # for each target and recall metric
    proxy_costs: Floats  # for each target, two numbers to sort by
    sought: Ints  # scene and object of each instance that a detector has to find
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

    def scores(self, rules: Rules, targets: Ints, sought: Ints, detections: Ints) -> dict[str, float]:
        """Over these rows. A metric that has nothing to find in them is left out."""
        scores: dict[str, float] = {}
        if len(targets):
            totals = map(math.fsum, self.recalls[targets].T)
            scores |= {metric.name: total / len(targets) for metric, total in zip(rules.recalls, totals, strict=True)}
        if len(sought):
            ranked = detections[np.argsort(-self.confidences[detections], kind="stable")]
            per_object = [
                _average_precision(self.verdicts[ranked[self.detections[ranked, 1] == obj_id]], count).mean(axis=1)
                for obj_id, count in zip(*np.unique(self.sought[sought, 1], return_counts=True), strict=True)
            ]
            scores |= zip(
                (metric.name for metric in rules.precisions), np.mean(per_object, axis=0).tolist(), strict=True
            )
        return {name: float(score) for name, score in with_means(scores).items()}


def _average_precision(verdicts: Ints, sought: int) -> Floats:
    """Compute COCO's AP at 101 recalls, for each metric and threshold."""
    result = np.zeros(verdicts.shape[1:])
    for index in np.ndindex(result.shape):
        counted = verdicts[(..., *index)]
        right = np.cumsum(counted[counted >= 0])
        precisions = np.append(right / np.arange(1, len(right) + 1), 0)
        best_later = np.maximum.accumulate(precisions[::-1])[::-1]
        result[index] = best_later[np.searchsorted(right / sought, _RECALL_LEVELS)].mean()
    return result


class Rows:
    """An `Outcome` while it grows."""

    def __init__(self) -> None:
        self.targets: list[Sequence[int]] = []
        self.answered: list[bool] = []
        self.recalls: list[Sequence[float]] = []
        self.proxy_costs: list[Array] = []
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
            table(self.answered, bool),
            table(self.recalls, float, len(rules.recalls)),
            table(self.proxy_costs, float, 2),
            table(self.sought, np.int64, 2),
            table(self.detections, np.int64, 2),
            table(self.confidences, float),
            table(self.verdicts, np.int8, len(rules.precisions), len(SHARES)),
            table(self.estimates, np.int64, 2),
            table(self.errors, float, len(rules.errors)),
            table(self.strays, np.int64),
        )


class ScoreRow(TypedDict):
    """The scores of the targets that meet some conditions."""

    conditions: dict[str, Any]
    targets: int
    scores: dict[str, float]  # by metric


class Groupings:
    """What the scores can be grouped by: a scene's conditions, the scene, its sequence, and the object."""

    def __init__(self, split: StoredSplit) -> None:
        self.split, self.conditions, self._object_names = split, list(split.conditions), split.store.object_names

    def require(self, names: Sequence[str]) -> list[str]:
        known = {name.lower(): name for name in (*self.conditions, "object", "scene", "sequence")}
        spellings = known | {"obj_id": "object", "scene_id": "scene"}
        chosen = list(dict.fromkeys(spellings.get(name.lower(), name) for name in names))
        require_known("condition", chosen, known.values())
        return chosen

    def value(self, name: str, scene_id: int, obj_id: int) -> Any:
        entry = self.split.scenes.get(scene_id)
        built_in = {"object": obj_id, "scene": scene_id, "sequence": entry and entry.sequence}
        return built_in[name] if name in built_in else self.split.conditions_of(scene_id).get(name)

    def shown(self, name: str, value: Any) -> Any:
        return self._object_names.get(value, value) if name == "object" else value

    def groups(self, names: Sequence[str], scenes_and_objects: Ints) -> dict[tuple[Any, ...], Ints]:
        """Find the rows that have each combination of values."""
        pairs, inverse, counts = np.unique(scenes_and_objects, axis=0, return_inverse=True, return_counts=True)
        runs = np.split(np.argsort(inverse.ravel(), kind="stable"), np.cumsum(counts))
        groups = defaultdict(list)
        for pair, rows in zip(pairs.tolist(), runs, strict=False):
            groups[tuple(self.value(name, *pair) for name in names)].append(rows)
        return {values: np.sort(np.concatenate(rows)) for values, rows in groups.items()}


def in_order(values: Sequence[Any]) -> list[tuple[bool, bool, Any]]:
    """Make a sort key: numbers, then words, then what is not known."""
    return [(value is None, isinstance(value, str), 0 if value is None else value) for value in values]


def breakdown(outcome: Outcome, rules: Rules, groupings: Groupings, names: Sequence[str]) -> list[ScoreRow]:
    tables = (outcome.targets[:, [0, 2]], outcome.sought, outcome.detections)
    targets, sought, detections = (groupings.groups(names, table) for table in tables)
    report: list[ScoreRow] = []
    for values in sorted(targets.keys() | sought.keys(), key=in_order):
        rows = [groups.get(values, np.zeros(0, int)) for groups in (targets, sought, detections)]
        conditions = {name: groupings.shown(name, value) for name, value in zip(names, values, strict=True)}
        count = len(rows[0]) or len(rows[1])
        report.append({"conditions": conditions, "targets": count, "scores": outcome.scores(rules, *rows)})
    return report
