"""SenseShift6D's tables: what a sweep scores under each way of choosing the sensor's setting."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, TypedDict

import numpy as np

from bopkit.bop.description import AUTO_EXPOSURE
from bopkit.errors import some
from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.scoring.metrics import with_means
from bopkit.scoring.outcome import Groupings, Outcome, in_order
from bopkit.scoring.plan import Rules

BASELINE = "Baseline"
_OVER_MODES = ("Depth-Only", "Rand-All-Modes", "Rand-With-AE")


class RegimeRow(TypedDict):
    """What one metric gives under each way of choosing the setting, for an object, a brightness, both or neither."""

    metric: str
    conditions: dict[str, Any]
    scores: dict[str, float]  # by regime
    gains: dict[str, float]  # over the baseline
    spreads: dict[str, float]  # the standard deviation of the single views' scores, as the mean over objects
    settings: dict[str, dict[str, Any]]  # a fixed regime's choice, where all these views share it


@dataclass(frozen=True, slots=True)
class _Sweep:
    """A row for each view (an instance in one pose and brightness), and a column for each setting."""

    cells: tuple[Ints, Ints]  # of each target
    obj_ids: Ints
    brightness: Ints
    settings: list[tuple[Any, ...]]  # rgb, exposure, depth mode

    @classmethod
    def of(cls, outcome: Outcome, groupings: Groupings) -> "_Sweep":
        scenes_and_objects = outcome.targets[:, [0, 2]]
        columns, sequences, brightness = np.zeros((3, len(outcome.targets)), int)
        by_setting = groupings.groups(("rgb", "exposure", "depth_mode"), scenes_and_objects)
        settings = sorted(by_setting, key=lambda setting: in_order(setting[::-1]))
        for column, setting in enumerate(settings):
            columns[by_setting[setting]] = column
        by_light = groupings.groups(("sequence", "brightness"), scenes_and_objects)
        for number, ((_, level), rows) in enumerate(by_light.items()):
            sequences[rows], brightness[rows] = number, level
        _, im_ids, obj_ids, gt_indices = outcome.targets.T
        keys = np.column_stack([sequences, im_ids, obj_ids, gt_indices])
        _, firsts, views = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return cls((views.ravel(), columns), obj_ids[firsts], brightness[firsts], settings)

    def table(self, values: Floats, absent: float) -> Floats:
        table = np.full((len(self.obj_ids), len(self.settings)), absent)
        table[self.cells] = values
        return table

    def mean_over(self, table: Floats, columns: Bools) -> Floats:
        """Average each view over those of these settings that it has: one that was not captured is no miss."""
        counts = self.table(np.ones(len(self.cells[0])), 0.0)[:, columns].sum(axis=1)
        means: Floats = table[:, columns].sum(axis=1) / np.maximum(counts, 1)
        return means

    def columns(self) -> tuple[Bools, Bools, Bools]:
        """Mark the settings that are auto-exposure, that are manual, and that have the default depth mode."""
        names, exposures, modes = zip(*self.settings, strict=True)
        is_default = [mode == modes[0] for mode in modes]
        return (
            np.equal(names, AUTO_EXPOSURE),
            np.array([exposure is not None for exposure in exposures]),
            np.array(is_default),
        )

    def mean(self, values: Floats, views: Bools) -> Floats:
        """Average these views, with every object counting the same."""
        mean: Floats = np.mean(
            [values[views & (self.obj_ids == obj_id)].mean(axis=0) for obj_id in np.unique(self.obj_ids[views])], axis=0
        )
        return mean

    def spread(self, values: Floats, views: Bools) -> float:
        obj_ids = self.obj_ids[views]
        return float(np.mean([values[views][obj_ids == obj_id].std() for obj_id in np.unique(obj_ids)]))


def has_regimes(groupings: Groupings) -> bool:
    """Whether the split is a sweep with both auto-exposure and manual settings."""
    conditions = groupings.split.conditions
    is_manual = any(exposure is not None for exposure in conditions.get("exposure", ()))
    return groupings.split.is_sweep and AUTO_EXPOSURE in conditions["rgb"] and is_manual


def regimes(outcome: Outcome, rules: Rules, groupings: Groupings, warnings: list[str]) -> list[RegimeRow]:
    """Make a row for each metric and each brightness and object, each object, each brightness, and everything."""
    if not len(outcome.targets):
        return []
    if all(groupings.value("exposure", scene_id, 0) is None for scene_id in set(outcome.targets[:, 0].tolist())):
        warnings.append("the regimes were left out, because no target has a manual setting")
        return []
    sweep = _Sweep.of(outcome, groupings)
    costs = [sweep.table(column, np.inf) for column in outcome.proxy_costs.T] if rules.with_proxy else None
    by_metric: dict[str, Floats] = dict(zip((metric.name for metric in rules.recalls), outcome.recalls.T, strict=True))
    is_of_other_mode = ~sweep.columns()[2][sweep.cells[1]]
    left_out = _OVER_MODES if is_of_other_mode.any() and not outcome.answered[is_of_other_mode].any() else ()
    if left_out:  # as for the methods that use no depth
        warnings.append(f"only the lowest depth mode has estimates, so {some(left_out)} were left out")
    report: list[RegimeRow] = []
    for metric, recalls in with_means(by_metric).items():
        table = sweep.table(recalls, 0.0)
        # The paper's tables by brightness choose the fixed setting again at each. Its main table chooses once.
        choices = [
            _fixed_choices(sweep, table, levels) for levels in (np.zeros_like(sweep.brightness), sweep.brightness)
        ]
        chosen = [dict(_chosen_scores(sweep, table, fixed, costs)) for fixed in choices]
        for conditions, views in _parts(sweep, groupings):
            fixed, by_regime = choices["brightness" in conditions], chosen["brightness" in conditions]
            scores = {
                name: float(sweep.mean(values, views)) for name, values in by_regime.items() if name not in left_out
            }
            gains = {name: score - scores[BASELINE] for name, score in scores.items() if name != BASELINE}
            shared = {
                name: sweep.settings[picks[views][0]] for name, picks in fixed.items() if not np.ptp(picks[views])
            }
            settings = {name: {"rgb": rgb, "depth_mode": mode} for name, (rgb, _, mode) in shared.items()}
            spreads = {name: sweep.spread(by_regime[name], views) for name in scores}
            report.append(
                RegimeRow(
                    metric=metric, conditions=conditions, scores=scores, gains=gains, spreads=spreads, settings=settings
                )
            )
    return report


def _parts(sweep: _Sweep, groupings: Groupings) -> Iterator[tuple[dict[str, Any], Bools]]:
    objects = [(groupings.shown("object", n), sweep.obj_ids == n) for n in np.unique(sweep.obj_ids).tolist()]
    levels = [(level, sweep.brightness == level) for level in np.unique(sweep.brightness).tolist()]
    for (level, at_level), (name, of_object) in product(levels, objects):
        if (views := at_level & of_object).any():
            yield {"brightness": level, "object": name}, views
    yield from (({"object": name}, views) for name, views in objects)
    yield from (({"brightness": level}, views) for level, views in levels)
    yield {}, np.ones(len(sweep.obj_ids), bool)


def _fixed_choices(sweep: _Sweep, table: Floats, levels: Ints) -> dict[str, Ints]:
    """Choose, among the views of each level, the column that is best for each object, and the best for all."""
    manual = np.flatnonzero(sweep.columns()[1])
    best, common = np.zeros((2, len(table)), int)
    for level in np.unique(levels):
        common[levels == level] = manual[sweep.mean(table, levels == level)[manual].argmax()]
        for obj_id in np.unique(sweep.obj_ids[levels == level]):
            views = (levels == level) & (sweep.obj_ids == obj_id)
            best[views] = manual[sweep.mean(table, views)[manual].argmax()]
    return {"Oracle-Fixed": best, "Oracle-Fixed-All": common}


def _chosen_scores(
    sweep: _Sweep, table: Floats, fixed: dict[str, Ints], costs: list[Floats] | None
) -> Iterator[tuple[str, Floats]]:
    """Yield each regime's score for each view."""
    is_auto, is_manual, is_default = sweep.columns()
    views = np.arange(len(table))
    yield BASELINE, table[:, is_auto & is_default].max(axis=1, initial=0)
    yield "Depth-Only", table[:, is_auto].max(axis=1, initial=0)
    yield "RGB-Only", table[:, is_manual & is_default].max(axis=1, initial=0)
    yield "Rand", sweep.mean_over(table, is_manual & is_default)
    yield "Rand-All-Modes", sweep.mean_over(table, is_manual)
    yield "Rand-With-AE", sweep.mean_over(table, is_manual | is_auto)
    for name, columns in fixed.items():
        yield name, table[views, columns]
    yield "Oracle-Dynamic", table[:, is_manual].max(axis=1)
    if costs:
        picks = np.lexsort((costs[1][:, is_manual], costs[0][:, is_manual]))[:, 0]
        yield "Proxy", table[:, is_manual][views, picks]
