"""COCO's rules for which detections find which instances, for all images at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bopkit.bop.detections import Detections
from bopkit.codecs.coco_masks import RunTable
from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.scoring.coco.truth import TrueRegion
from bopkit.scoring.metrics import IOUS, MOST_DETECTIONS, Metric

_MASKS_AT_ONCE = 1024


class Pairs(NamedTuple):
    """Detections and instances of the same object in the same image, in the order of the detections."""

    detections: Ints
    instances: Ints


def numbered(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Give the rows of two tables numbers, which are equal where the rows are."""
    rows = np.concatenate([first, second])
    order, numbers = np.lexsort(rows.T[::-1]), np.empty(len(rows), np.int64)
    numbers[order] = np.diff(rows[order], axis=0, prepend=-1).any(axis=1).cumsum()
    return numbers[: len(first)], numbers[len(first) :]


def _places(groups: Ints) -> Ints:
    """Count the members of each group from 0, in their order."""
    order, places = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places


class RegionMatcher:
    """Judges the `rows` of a file's detections, which are in the order of their images and then of their scores."""

    def __init__(self, regions: Sequence[TrueRegion], detections: Detections, rows: Ints, task: str) -> None:
        self._regions, self._detections = regions, detections
        true_ids = np.array([region.ids for region in regions], np.int64).reshape(-1, 3)
        true_groups, groups = numbered(true_ids, detections.ids[rows])
        ranks = _places(groups)
        self.is_kept = ranks < MOST_DETECTIONS
        self._rows, self._groups, self._ranks = rows[self.is_kept], groups[self.is_kept], ranks[self.is_kept]
        self._areas_px = detections.boxes_px[self._rows, 2:].prod(axis=1)  # COCO's choice, also where masks are scored
        order = np.argsort(true_groups, kind="stable")
        firsts, lasts = (np.searchsorted(true_groups[order], self._groups, side) for side in ("left", "right"))
        paired = np.repeat(np.arange(len(self._rows)), lasts - firsts)
        pairs = Pairs(paired, order[firsts[paired] + _places(paired)])
        ious = self._box_ious(pairs) if task == "bbox" else self._mask_ious(pairs)
        close = np.flatnonzero(ious >= IOUS[0])
        close = close[np.lexsort((ious[close], pairs.detections[close]))]  # the last of a detection's is its best
        self._pairs, self._ious = Pairs(pairs.detections[close], pairs.instances[close]), ious[close]
        self._verdicts: dict[tuple[float, float], Ints] = {}

    def _box_ious(self, pairs: Pairs) -> Floats:
        found = self._detections.boxes_px[self._rows[pairs.detections]]
        true = np.array([region.box_px for region in self._regions], float).reshape(-1, 4)[pairs.instances]
        with np.errstate(all="ignore"):  # boxes may be empty or huge
            ends = np.minimum(found[:, :2] + found[:, 2:], true[:, :2] + true[:, 2:])
            shared = np.maximum(ends - np.maximum(found[:, :2], true[:, :2]), 0).prod(axis=1)
            ious: Floats = shared / (found[:, 2:].prod(axis=1) + true[:, 2:].prod(axis=1) - shared)
        return ious

    def _mask_ious(self, pairs: Pairs) -> Floats:
        """Parse only the masks that have a partner, or no box to take the area from. Fills in those areas."""
        true = RunTable.joined([region.mask for region in self._regions if region.mask])
        is_wanted, ious = np.isnan(self._areas_px), np.zeros(len(pairs.detections))
        is_wanted[pairs.detections] = True
        wanted = np.flatnonzero(is_wanted)
        for start in range(0, len(wanted), _MASKS_AT_ONCE):
            batch = wanted[start : start + _MASKS_AT_ONCE]
            found = self._detections.mask_table(self._rows[batch].tolist())
            self._areas_px[batch] = np.where(np.isnan(self._areas_px[batch]), found.areas, self._areas_px[batch])
            now = slice(*np.searchsorted(pairs.detections, (batch[0], batch[-1] + 1)))
            masks, instances = np.searchsorted(batch, pairs.detections[now]), pairs.instances[now]
            for pair in np.flatnonzero(found.shapes[masks] != true.shapes[instances])[:1] // 2:
                size, true_size = found.shapes[masks[pair]].tolist(), true.shapes[instances[pair]].tolist()
                cause = f"its segmentation has the size {size}, and its image {true_size}"
                raise self._detections.error(self._rows[batch[masks[pair]]], cause, "Give masks at the image's size.")
            shared = found.overlaps(masks, true, instances)
            ious[now] = shared / np.maximum(found.areas[masks] + true.areas[instances] - shared, 1)
        return ious

    def verdicts(self, metric: Metric, is_sought: Bools) -> Ints:
        """Return, for each kept detection and each of the metric's thresholds: 1 right, 0 wrong or -1 left out."""
        if metric.area_px not in self._verdicts:
            least, most = metric.area_px
            self._verdicts[metric.area_px] = self._match(is_sought, (self._areas_px < least) | (self._areas_px > most))
        verdicts = self._verdicts[metric.area_px][:, [IOUS.index(iou) for iou in metric.thresholds]]
        verdicts[self._ranks >= metric.most_detections] = -1
        return verdicts

    def _match(self, is_sought: Bools, is_outside: Bools) -> Ints:
        """Each detection in turn takes the best instance that is left, and an ignored one only if it finds no other.

        Images and objects are independent, so all their first detections choose together, then all second ones.
        """
        verdicts = np.repeat(-is_outside.astype(np.int8)[:, None], len(IOUS), axis=1)
        is_free = np.ones((len(is_sought), len(IOUS)), bool)
        choosers, owners = np.unique(self._pairs.detections, return_inverse=True)
        turns = _places(self._groups[choosers])[owners]
        for turn in range(turns.max(initial=-1) + 1):
            now = np.flatnonzero(turns == turn)
            detections, instances = self._pairs.detections[now], self._pairs.instances[now]
            is_open = is_free[instances] & (self._ious[now, None] >= IOUS)
            merits = np.where(is_open, (np.arange(len(now)) + len(now) * is_sought[instances])[:, None], -1)
            best = np.maximum.reduceat(merits, np.flatnonzero(np.diff(detections, prepend=-1)))
            chosen, levels = best[best >= 0] % len(now), np.nonzero(best >= 0)[1]
            is_free[instances[chosen], levels] = False
            verdicts[detections[chosen], levels] = np.where(is_sought[instances[chosen]], 1, -1)
        return verdicts
