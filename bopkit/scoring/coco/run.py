"""Scoring files of 2D detections."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bopkit.bop.detections import Detections
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Bools
from bopkit.scoring.benchmark import Benchmark
from bopkit.scoring.coco.matching import RegionMatcher, numbered
from bopkit.scoring.coco.truth import TrueRegion, read_regions
from bopkit.scoring.outcome import Outcome, Rows
from bopkit.scoring.plan import Rules
from bopkit.scoring.results import Estimates
from bopkit.storage.executor import Executor


def usual_tasks(methods: list[Detections]) -> list[str]:
    """Choose the tasks that every file has something for."""
    return [task for task in ("bbox", "segm") if all(_takes_part(found, task).any() for found in methods)] or ["bbox"]


def _takes_part(detections: Detections, task: str) -> Bools:
    return detections.has_box if task == "bbox" else detections.has_mask


class Regions:
    """The ground truth of the 2D tasks, read once for any number of methods."""

    def __init__(self, benchmark: Benchmark, rules: Rules, executor: Executor) -> None:
        self._benchmark, self._rules = benchmark, rules
        self._images: list[tuple[int, int]] = []
        self._regions: list[TrueRegion] = []
        no_ids, no_numbers = np.zeros((0, 3), np.int64), np.zeros(0)
        jobs = benchmark.jobs(rules, Estimates(no_ids, no_numbers, no_numbers, no_numbers, no_ids))
        with executor:
            read, scenes = partial(read_regions, rules), len(benchmark.sensors)
            for images, regions in executor.map(
                "Reading", read, jobs, total=scenes, size=lambda job: job.im_ids.start == 0
            ):
                self._images += images
                self._regions += regions

    def score(self, detections: Detections) -> Outcome:
        metrics, regions = self._rules.precisions, self._regions
        is_scored = np.isin(*numbered(detections.ids[:, :2], np.array(self._images, np.int64).reshape(-1, 2)))
        rows = np.lexsort((-detections.scores, detections.ids[:, 1], detections.ids[:, 0]))
        rows = rows[is_scored[rows]]
        if regions and not len(rows):
            cause = f"no detection is in an image that is scored in {self._benchmark.split.name}"
            raise DataError(cause, "Check --split, and scene_id and image_id.", detections.path)
        areas_px = np.array([region.area_px for region in regions], float)
        counts = ~np.array([region.is_ignored for region in regions], bool)
        is_sought = np.column_stack([counts & (m.area_px[0] <= areas_px) & (areas_px <= m.area_px[1]) for m in metrics])
        empty = Rows().outcome(self._rules)
        verdicts = np.full((len(rows), *empty.verdicts.shape[1:]), -1, np.int8)
        for task in self._rules.errors:
            places = np.flatnonzero(_takes_part(detections, task)[rows])
            if len(rows) and not len(places):
                cause = f"no detection has a {'bbox' if task == 'bbox' else 'segmentation'}"
                raise DataError(cause, f"Leave {task} out of --metrics.", detections.path)
            matcher = RegionMatcher(regions, detections, rows[places], task)
            for column, metric in enumerate(metrics):
                if metric.error == task:
                    judged = matcher.verdicts(metric, is_sought[:, column])
                    verdicts[places[matcher.is_kept], column, : judged.shape[1]] = judged
        true_ids = np.array([region.ids for region in regions], np.int64).reshape(-1, 3)
        return replace(
            empty,
            sought=true_ids[counts][:, [0, 2]],
            sought_by=is_sought[counts],
            detections=detections.ids[rows][:, [0, 2]],
            confidences=detections.scores[rows],
            verdicts=verdicts,
        )


def detection_doubts(outcome: Outcome, benchmark: Benchmark, rules: Rules, detections: Detections) -> Iterator[str]:
    yield from benchmark.doubts(detections.ids)
    for column, noun, known in ((0, "scene", benchmark.sensors), (2, "object", rules.models.diameters_mm)):
        if len(unknown := detections.ids[~np.isin(detections.ids[:, column], list(known)), column]):
            yield f"passed over {counted(len(unknown), 'detection')} of the unknown {noun} {some(np.unique(unknown))}"
    if not (outcome.verdicts > 0).any():
        yield "no detection is right: check that bbox is x, y, width and height, and category_id the object's id"
