"""The quartiles of each object's values, in memory that does not grow with the dataset."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bopkit.geometry.arrays import Array

_QUANTILES = {"min": 0.0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1.0}


@dataclass(slots=True)
class Spreads:
    """For each object, how often each value occurs. Callers round the values, which bounds their number."""

    counts: dict[int, Counter[float]] = field(default_factory=dict)

    def add(self, obj_ids: Array, values: Array) -> None:
        is_known = np.isfinite(values)
        for obj_id in np.unique(obj_ids[is_known]).tolist():
            self.counts.setdefault(obj_id, Counter()).update(count_values(values[is_known & (obj_ids == obj_id)]))

    def merge(self, other: "Spreads") -> None:
        for obj_id, counts in other.counts.items():
            self.counts.setdefault(obj_id, Counter()).update(counts)

    def describe(self, obj_id: int) -> dict[str, float] | None:
        if obj_id not in self.counts:
            return None
        values, counts = zip(*sorted(self.counts[obj_id].items()), strict=True)
        ranks = np.cumsum(counts)
        return {name: values[np.searchsorted(ranks, share * ranks[-1])] for name, share in _QUANTILES.items()}


def count_values(values: Array) -> Counter[Any]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def to_four_digits(values: Array) -> Array:
    scale = 10.0 ** (3 - np.floor(np.log10(values.clip(1e-3, 9999))))
    rounded: Array = np.round(values * scale) / scale
    return rounded
