"""Confidence intervals from resampling scenes. Frames of one scene are alike, so resampling those would flatter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.scoring.outcome import Draws, Groupings, Outcome, OutcomeRows
from bopkit.scoring.plan import Rules

FEWEST_SCENES = 5
_DRAWS = 1000
_CONFIDENCE = 0.95
_MOST_CELLS = 1 << 24  # of detections by draws


class Resampling(NamedTuple):
    """Each method's scores under the same draws of the scenes, so that their differences are paired."""

    scenes: int  # that are independent, and have something to find
    scores: list[dict[str, Floats]]  # for each method and metric; none with too few scenes
    widening: float  # from the draws' standard deviation to half the interval

    def interval(self, value: float, drawn: Floats, least: float) -> list[float]:
        margin = self.widening * float(drawn.std(ddof=1))
        return [max(value - margin, least), min(value + margin, 1.0)]


def resample(
    methods: Sequence[tuple[Outcome, OutcomeRows]], rules: Rules, groupings: Groupings, seed: int
) -> Resampling:
    outcome, rows = methods[0]  # all have the same truth
    wanted = outcome.targets[rows.targets, 0] if len(rows.targets) else outcome.sought[rows.sought, 0]
    others = (
        ids for outcome, rows in methods for ids in (outcome.sought[rows.sought], outcome.detections[rows.detections])
    )
    scene_ids = np.unique(np.concatenate([wanted, *(ids[:, 0] for ids in others)]))
    numbers: dict[object, int] = {}  # a sweep's scenes of one sequence show the same poses, and count as one
    units = [groupings.value("sequence", scene_id, 0) or scene_id for scene_id in scene_ids.tolist()]
    unit_rows = np.array([numbers.setdefault(unit, len(numbers)) for unit in units])
    sizes = np.bincount(unit_rows[np.searchsorted(scene_ids, wanted)]).astype(float)
    if (scenes := int(np.count_nonzero(sizes))) < FEWEST_SCENES:
        return Resampling(scenes, [{} for _ in methods], 0.0)
    counts = np.random.default_rng(seed).multinomial(len(numbers), [1 / len(numbers)] * len(numbers), _DRAWS)
    draws = Draws(scene_ids, unit_rows, np.ascontiguousarray(counts.T, np.int32))
    return Resampling(scenes, [_drawn_scores(*method, rules, draws) for method in methods], _widening(sizes))


def _drawn_scores(outcome: Outcome, rows: OutcomeRows, rules: Rules, draws: Draws) -> dict[str, Floats]:
    """Leave out a metric that some draw has nothing to find for, since too few scenes bear on it."""
    batches = np.array_split(draws.counts, min(_DRAWS, 1 + len(rows.detections) * _DRAWS // _MOST_CELLS), axis=1)
    parts = [outcome.drawn_scores(rules, rows, draws._replace(counts=batch)) for batch in batches]
    scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: drawn for name, drawn in scores.items() if not np.isnan(drawn).any()}


def _widening(sizes: Floats) -> float:
    """Take Student's t, since percentiles of the draws are too narrow for the dozen scenes that datasets have.

    With scenes of one size, a recall's interval is then the t interval of their means. Unequal ones count for fewer.
    """
    from scipy.special import stdtrit

    effective = max(2.0, sizes.sum() ** 2 / np.square(sizes).sum())
    return float(stdtrit(effective - 1, (1 + _CONFIDENCE) / 2) * np.sqrt(effective / (effective - 1)))
