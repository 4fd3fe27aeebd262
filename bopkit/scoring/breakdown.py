"""Scores by condition and by object."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bopkit.errors import require_known
from bopkit.geometry.arrays import Ints
from bopkit.scoring.outcome import Outcome
from bopkit.scoring.plan import Rules
from bopkit.storage.documents import Document


class Labels:
    """What the scores can be grouped by: a scene's conditions, the scene, its sequence, and the object."""

    def __init__(self, scene_entries: Mapping[int, Document], object_names: Mapping[int, str]) -> None:
        self.scene_entries, self._object_names = scene_entries, object_names
        self.conditions = list(dict.fromkeys(name for each in scene_entries.values() for name in each["conditions"]))

    def require(self, names: Sequence[str]) -> list[str]:
        known = {name.lower(): name for name in (*self.conditions, "object", "scene", "sequence")}
        spellings = known | {"obj_id": "object", "scene_id": "scene"}
        chosen = list(dict.fromkeys(spellings.get(name.lower(), name) for name in names))
        require_known("condition", chosen, known.values())
        return chosen

    def value(self, name: str, scene_id: int, obj_id: int) -> Any:
        entry = self.scene_entries.get(scene_id, {})
        own = {"object": obj_id, "scene": scene_id, "sequence": entry.get("sequence")}
        return own[name] if name in own else entry.get("conditions", {}).get(name)

    def shown(self, name: str, value: Any) -> Any:
        return self._object_names.get(value, value) if name == "object" else value

    def groups(self, names: Sequence[str], scenes_and_objects: Ints) -> dict[tuple[Any, ...], Ints]:
        """The rows that have each combination of values."""
        pairs, inverse, counts = np.unique(scenes_and_objects, axis=0, return_inverse=True, return_counts=True)
        runs = np.split(np.argsort(inverse.ravel(), kind="stable"), np.cumsum(counts))
        groups = defaultdict(list)
        for pair, rows in zip(pairs.tolist(), runs, strict=False):
            groups[tuple(self.value(name, *pair) for name in names)].append(rows)
        return {values: np.sort(np.concatenate(rows)) for values, rows in groups.items()}


def in_order(values: Sequence[Any]) -> list[tuple[bool, bool, Any]]:
    """A sort key: numbers, then words, then what is not known."""
    return [(value is None, isinstance(value, str), 0 if value is None else value) for value in values]


def breakdown(outcome: Outcome, rules: Rules, labels: Labels, names: Sequence[str]) -> list[Document]:
    tables = (outcome.targets[:, [0, 2]], outcome.sought, outcome.detections)
    targets, sought, detections = (labels.groups(names, table) for table in tables)
    report: list[Document] = []
    for values in sorted(targets.keys() | sought.keys(), key=in_order):
        rows = [groups.get(values, np.zeros(0, int)) for groups in (targets, sought, detections)]
        conditions = {name: labels.shown(name, value) for name, value in zip(names, values, strict=True)}
        count = len(rows[0]) or len(rows[1])
        report.append({"conditions": conditions, "targets": count, "scores": outcome.scores(rules, *rows)})
    return report
