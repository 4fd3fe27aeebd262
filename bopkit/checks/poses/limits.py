"""Judging misfits. The limits follow the dataset's own noise, up to ceilings that no right pose comes near."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bopkit.checks.poses.misfits import ECHO_BELOW, FITTING_EDGES
from bopkit.geometry.arrays import Array, Bools, Floats

LEAST_EDGES_LIMIT = 0.55
_LEAST_AGREEING, _GLIMPSE = 0.25, 0.08  # shares of an instance


def median(values: Array, default: float = 0.0) -> float:
    known = values[~np.isnan(values)].astype(np.float32)
    return float(np.median(known)) if len(known) else default


@dataclass(frozen=True, slots=True)
class Limits:
    """The misfits above which an instance is at fault. The defaults are what a correction has to bring about."""

    depth: float = 0.45
    outline: float = 0.2
    visible: float = 0.07
    moved: float = 1.0
    usual_bias: float = 0.0  # which is the sensor's, while the rest of an instance's bias is its label's

    @classmethod
    def of(cls, table: Array) -> "Limits":
        """Set the limits by the typical row."""
        seen = table[np.fmax(table["agreeing"], table["snapped_agreeing"]) > _LEAST_AGREEING]
        # What is left after snapping is the sensor's noise, even if every label is wrong.
        typical = min(median(seen["depth"]), median(np.fmin(seen["depth"], seen["snapped_depth"])) + 0.08)
        return cls(
            depth=float(np.clip(typical + 0.23, 0.3, 0.55)),
            outline=min(3 * median(table["outline"]) + 0.04, 0.25),
            visible=min(3 * median(table["astray"]) + 0.03, 0.1),
            moved=float(np.clip(median(np.fmax(seen["moved"], np.abs(seen["bias"]))) + 0.5, 0.7, 1)),
            usual_bias=median(seen["bias"]),
        )

    def faults(self, table: Array) -> dict[str, Bools]:
        """Tell for each kind of evidence which rows it contradicts. An occluder explains none of these."""
        is_off = (table["depth"] > self.depth) | (table["agreeing"] < _GLIMPSE)
        gain = table["gain"] + np.nan_to_num(np.abs(table["bias"] - self.usual_bias) - 0.25).clip(0) / 2
        is_moved = (table["moved"] > self.moved) & (gain > 0.13)
        fits_roughly = (table["snapped_agreeing"] > 0.45) & (table["snapped_depth"] < self.depth - 0.05)
        # A rough fit nearby means little where an occluder would explain the depth just as well.
        is_covered = (table["agreeing"] < _GLIMPSE) & ~(table["seen_through"] > _GLIMPSE / 2)
        is_beside = is_moved & (
            (fits_roughly & is_off & ~is_covered) | (self._fits_once_snapped(table) & (is_off | (gain > 0.19)))
        )
        is_suspect = is_off & ~is_covered & ~self._is_misaligned(table)
        is_seen_through = table["seen_through"] > np.where(is_suspect, self.depth / 8, self.depth / 2)
        return {
            "depth": is_beside | is_seen_through | (table["covered"] > 0.7),
            "masks": (table["outline"] > self.outline) | (table["astray"] > self.visible),
            "edges": table["edges"] > table["edges_limit"],
        }

    def _fits_once_snapped(self, table: Array) -> Bools:
        fits: Bools = (table["snapped_agreeing"] > 0.7) & (table["snapped_depth"] < self.depth - 0.12)
        return fits

    def _is_misaligned(self, table: Array) -> Bools:
        """Tell which rows fit the depth after a move so small that the sensor's calibration may be to blame."""
        is_misaligned: Bools = self._fits_once_snapped(table) & (table["moved"] <= self.moved)
        return is_misaligned

    def at_fault(self, table: Array) -> Bools:
        at_fault: Bools = np.logical_or.reduce([table["is_impossible"], *self.faults(table).values()])
        return at_fault

    def support(self, table: Array) -> dict[str, Bools]:
        """Tell for each kind of evidence which rows it bears out."""
        is_glimpsed = (table["agreeing"] >= _GLIMPSE) & (table["depth"] < 0.35) & (table["rim"] > 0.7)
        is_met = (table["depth"] <= self.depth) & ((table["agreeing"] >= _LEAST_AGREEING) | is_glimpsed)
        return {
            "depth": is_met | self._is_misaligned(table),
            "masks": (table["outline"] <= self.outline) | (table["confirmed"] > 0.15),
            "edges": table["edges"] < FITTING_EDGES,
        }

    def fitting(self, table: Array, is_corrected: bool = False) -> Bools:
        """Tell which rows some evidence bears out and none contradicts."""
        support = self.support(table)
        # A mask that is exactly the render may well have been made from it, so it cannot speak against the depth.
        support["masks"] &= ~is_echo(table) | np.isnan(table["depth"]) | is_corrected
        fitting: Bools = np.logical_or.reduce(list(support.values())) & ~self.at_fault(table)
        return fitting


def set_edge_limits(tables: Sequence[Array], obj_ids: Sequence[Array]) -> None:
    """Give each row of some streams its limit for edges, which in a cluttered scene only many rows together pass."""
    values, objects = np.concatenate([table["edges"] for table in tables]), np.concatenate(obj_ids)
    values, objects = values[~np.isnan(values)], objects[~np.isnan(values)]
    medians = {obj_id: median(of) for obj_id in np.unique(objects) if len(of := values[objects == obj_id]) >= 5}
    typical = min(median(values), *medians.values(), 1) if median(values) > 0.5 else median(values)
    wrong = [obj_id for obj_id, value in medians.items() if value > min(0.7, 0.45 + typical)]
    for table, ids in zip(tables, obj_ids, strict=True):
        is_all_wrong = any(np.count_nonzero(of >= 0) >= 8 and median(of) > 0.6 for of in (table["edges"], values))
        table["edges_limit"] = np.where(np.isin(ids, wrong) | is_all_wrong, LEAST_EDGES_LIMIT, 0.72 + typical)


def is_echo(table: Array) -> Bools:
    """Tell which rows have masks that are just what rendering the pose gives."""
    echoes: Bools = np.fmax(table["outline"], table["visible"]) < ECHO_BELOW
    return echoes


def misfit_values(table: Array) -> Floats:
    """Give each row one figure from 0 to 1, or NaN."""
    depth = np.where(
        (table["agreeing"] < _LEAST_AGREEING) & ~(table["seen_through"] > 0.1), table["gain"], table["depth"]
    )
    figures = [depth, table["covered"], 2 * table["outline"], 3 * table["visible"], table["edges"]]
    values: Floats = np.where(table["is_impossible"], 1, np.fmax.reduce(figures).clip(0, 1)).astype(np.float32)
    return values


def costs(table: Array) -> Floats:
    """Give each row a figure by which to rank corrections. To hide an instance or to move it out of view is no gain."""
    # What a sensor or a segmenter may be to blame for counts just enough to break ties.
    depth = table["depth"] + 0.3 * (1 - table["agreeing"]) + 0.2 * (1 - table["rim"]) + 0.08 * np.abs(table["bias"])
    visible = 3 * table["astray"] + 0.3 * table["visible"] + 0.3 * (1 - table["confirmed"])
    masks = np.fmax(2 * table["outline"], visible).clip(0, 1.4)
    figures = np.array([depth, masks, table["edges"]], np.float32)
    known = np.count_nonzero(~np.isnan(figures), axis=0)
    is_lost = table["is_unseen"] | table["is_impossible"] | (known == 0)
    found: Floats = np.where(is_lost, 1.4, np.nansum(figures, axis=0) / np.maximum(known, 1))
    return found
