"""How well labels fit the data: captured minus rendered depth, and supplied against rendered masks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from typing_extensions import Self

from bopkit.bop.description import REFERENCE_BRIGHTNESS
from bopkit.errors import counted, some
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask
from bopkit.geometry.render import DepthPatch
from bopkit.model import Frame
from bopkit.storage.documents import Document

LARGEST_DIFFERENCE_MM = 50.0  # beyond it, the sensor saw an occluder or the background
HIGH_ACCURACY_MODE = "1"
_UNDER_REFERENCE_LIGHT = f"1 at B{REFERENCE_BRIGHTNESS}"  # tallied like a mode, for SenseShift6D's Table 3
POOR_IOU = 0.5
_BINS_PER_MM = 50  # for the median
_WORST_KEPT = 10


@dataclass(slots=True)
class _Differences:
    sums: Array = field(default_factory=lambda: np.zeros(4))  # of d, d squared and |d|, and the pixels left out
    histogram: Array = field(default_factory=lambda: np.zeros(int(LARGEST_DIFFERENCE_MM * _BINS_PER_MM) + 1, np.int64))

    def summary(self) -> Document:
        pixels = int(self.histogram.sum())
        mean, square, absolute = (self.sums[:3] / pixels).tolist()
        median = int(np.searchsorted(self.histogram.cumsum(), pixels / 2)) / _BINS_PER_MM
        deviation = math.sqrt(max(0.0, square - mean * mean))
        figures = {"mean_mm": mean, "std_mm": deviation, "mean_abs_mm": absolute, "median_abs_mm": median}
        if (left_out := float(self.sums[3])) >= 0:
            figures["share_left_out"] = left_out / (left_out + pixels)
        return {"pixels": pixels, **{name: round(value, 3) for name, value in figures.items()}}


class Accuracy:
    """A tally that workers fill and the parent adds up."""

    def __init__(self) -> None:
        self._depth: dict[tuple[str, int], _Differences] = defaultdict(_Differences)  # by depth mode and object
        self._masks: Counter[int] = Counter()
        self._iou_sums: dict[int, float] = defaultdict(float)
        self._poor_masks = 0
        self._contradictions = 0
        self._worst_masks: list[tuple[float, str]] = []

    def add_depth(self, frame: Frame, obj_id: int, patch: DepthPatch, depth: Array) -> None:
        from bopkit.labels.depth_tally import tally_differences  # Numba takes half a second to start

        modes = ["" if frame.depth_mode is None else str(frame.depth_mode)]
        if modes == [HIGH_ACCURACY_MODE] and frame.brightness == REFERENCE_BRIGHTNESS:
            modes.append(_UNDER_REFERENCE_LIGHT)
        measured_mm = np.multiply(depth[patch.window.slices], frame.depth_scale, dtype=np.float32)
        for tally in (self._depth[mode, obj_id] for mode in modes):
            tally_differences(measured_mm, patch.depth_mm, LARGEST_DIFFERENCE_MM, tally.sums, tally.histogram)

    def add_mask(self, obj_id: int, supplied: Mask, rendered: Mask, path: str) -> None:
        shared = supplied.overlap(rendered)
        if union := supplied.area + rendered.area - shared:
            self._add_masks({obj_id: (1, shared / union)}, shared / union < POOR_IOU, [(shared / union, path)])

    def add_derived_mask(self, visible: Mask, kept_info: Document) -> None:
        stated = kept_info["px_count_visib"]
        self._contradictions += abs(visible.area - stated) > max(20, 0.1 * stated)

    def _add_masks(self, sums: Mapping[Any, Any], poor: int, worst: Iterable[Any]) -> None:
        for obj_id, (count, iou_sum) in sums.items():
            self._masks[int(obj_id)] += count
            self._iou_sums[int(obj_id)] += iou_sum
        self._poor_masks += poor
        self._worst_masks = sorted([*self._worst_masks, *map(tuple, worst)])[:_WORST_KEPT]

    def state(self) -> Document:
        """Return the tally as JSON values, for `add_state`."""
        depth = [
            [*key, tally.sums.tolist(), np.trim_zeros(tally.histogram, "b").tolist()]
            for key, tally in self._depth.items()
            if tally.sums.any() or tally.histogram.any()
        ]
        masks = {obj_id: [count, self._iou_sums[obj_id]] for obj_id, count in self._masks.items()}
        return {
            "depth": depth,
            "masks": [masks, self._poor_masks, self._worst_masks],
            "contradictions": self._contradictions,
        }

    def add_state(self, state: Document) -> Self:
        for mode, obj_id, sums, histogram in state["depth"]:
            tally = self._depth[mode, obj_id]
            tally.sums += np.array([*sums, None][:4], float)  # format 1's journals may lack the fourth
            tally.histogram[: len(histogram)] += np.array(histogram, np.int64)
        self._add_masks(*state["masks"])
        self._contradictions += state["contradictions"]
        return self

    def report(self) -> Document:
        """Return the content of label_accuracy.json."""
        report: dict[str, Any] = {}
        by_mode = {
            mode: self._depth_report(mode)
            for mode in sorted({mode for (mode, _), tally in self._depth.items() if tally.histogram.any()})
        }
        if reference := by_mode.pop(_UNDER_REFERENCE_LIGHT, None):
            report["depth"] = {**reference, "brightness": REFERENCE_BRIGHTNESS}
        elif by_mode:
            main = HIGH_ACCURACY_MODE if HIGH_ACCURACY_MODE in by_mode else min(by_mode)
            report["depth"] = by_mode[main]
        if len(by_mode) > 1 or reference:
            report["depth_by_mode"] = list(by_mode.values())
        if self._masks:
            report["supplied_masks"] = {
                "overall": self._mask_summary(self._masks),
                "objects": {str(obj_id): self._mask_summary([obj_id]) for obj_id in sorted(self._masks)},
                "worst": [{"path": path, "iou": round(iou, 4)} for iou, path in self._worst_masks],
            }
        return report

    def warnings(self) -> list[str]:
        worst = some((f"{path} ({iou:.2f})" for iou, path in self._worst_masks[: self._poor_masks]), 3)
        cause = f"{counted(self._poor_masks, 'supplied mask')} with an IoU below {POOR_IOU} against the rendered pose"
        stale = (
            f"{counted(self._contradictions, 'new mask_visib file')} far from the scene_gt_info that was kept, which "
            "came from other depth or poses; `bopkit annotate --overwrite` makes them agree"
        )
        return [f"{cause}, worst first: {worst}"] * bool(self._poor_masks) + [stale] * bool(self._contradictions)

    def _depth_report(self, mode: str) -> Document:
        objects = {key[1]: tally for key, tally in sorted(self._depth.items()) if key[0] == mode}
        overall = _Differences()
        for tally in objects.values():
            overall.sums += tally.sums
            overall.histogram += tally.histogram
        return {
            "depth_mode": int(mode.split()[0]) if mode else None,
            "overall": overall.summary(),
            "objects": {str(obj_id): tally.summary() for obj_id, tally in objects.items() if tally.histogram.any()},
        }

    def _mask_summary(self, obj_ids: Iterable[int]) -> Document:
        count, iou_sum = np.sum([(self._masks[obj_id], self._iou_sums[obj_id]) for obj_id in obj_ids], axis=0)
        return {"masks": int(count), "mean_iou": round(float(iou_sum / count), 4)}
