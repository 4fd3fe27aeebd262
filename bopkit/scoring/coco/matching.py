"""COCO's rules for which detections find which instances, for all images at once."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bopkit.bop.detections import Detections
from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.scoring.coco.truth import TrueRegion
from bopkit.scoring.metrics import IOUS, MOST_DETECTIONS, Metric


class Pairs(NamedTuple):
    """Detections and instances of the same object in the same image, in the order of the detections."""

    detections: Ints
    instances: Ints


def _places(groups: Ints) -> Ints:
    """Count the members of each group from 0, in their order."""
    order, places = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places


class RegionMatcher:
    """Judges the `rows` of a file's detections, which are in the order of their images and then of their scores."""

    def __init__(self, regions: Sequence[TrueRegion], detections: Detections, rows: Ints, task: str) -> None:
        self._regions, self._detections = regions, detections
        numbers: dict[tuple[int, ...], int] = {}
        true_groups, groups = (
            np.array([numbers.setdefault(ids, len(numbers)) for ids in table], np.int64)
            for table in ((region.ids for region in regions), zip(*detections.ids[rows].T.tolist(), strict=True))
        )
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
        """Measure on the run lengths, where the sizes allow a match. Fills in the areas without a box."""
        bare = np.setdiff1d(np.flatnonzero(np.isnan(self._areas_px)), pairs.detections)
        self._areas_px[bare] = [runs.area for runs in self._detections.masks(self._rows[bare].tolist())]
        masks, ious = self._detections.masks(self._rows[np.unique(pairs.detections)].tolist()), []
        true_areas: dict[int, int] = {}
        by_detection = groupby(np.column_stack(pairs).tolist(), lambda pair: pair[0])
        for (detection, candidates), found in zip(by_detection, masks, strict=True):
            area = found.area
            if np.isnan(self._areas_px[detection]):
                self._areas_px[detection] = area
            for _, instance in candidates:
                true = self._regions[instance].mask
                assert true is not None
                if found.shape != true.shape:
                    cause = f"its segmentation has the size {list(found.shape)}, and its image {list(true.shape)}"
                    raise self._detections.error(self._rows[detection], cause, "Give masks at the image's size.")
                true_area = true_areas.get(instance) or true_areas.setdefault(instance, true.area)
                may_match = 0 < max(area, true_area) * IOUS[0] <= min(area, true_area)
                shared = found.overlap(true) if may_match else 0
                ious.append(shared and shared / (area + true_area - shared))
        return np.array(ious, float)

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
