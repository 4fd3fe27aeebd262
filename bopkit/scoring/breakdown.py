"""Scores by condition and by object."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from bopkit.errors import require_known
from bopkit.geometry.arrays import Ints
from bopkit.scoring.outcome import Outcome
from bopkit.scoring.plan import Rules
from bopkit.store.base import StoredSplit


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
