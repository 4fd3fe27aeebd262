"""BOP's rules for which estimates find which instances, over a run of one scene's images."""

from collections import Counter
from collections.abc import Mapping
from itertools import compress
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.errors import BopkitError, located
from bopkit.geometry.arrays import Array
from bopkit.scoring.image import ScoredImage
from bopkit.scoring.kernels import match
from bopkit.scoring.metrics import Metric
from bopkit.scoring.outcome import Outcome, Rows
from bopkit.scoring.plan import Rules, ScoringRun

_MOST_DETECTIONS = 100  # in an image, for BOP24


def score_job(rules: Rules, job: ScoringRun) -> Outcome:
    rows = Rows()
    reader, shape = _open_scene(rules, job.scene)
    rows.strays += (job.first_row + np.flatnonzero(~np.isin(job.estimates.ids[:, 1], reader.im_ids))).tolist()
    if job.targets is None:
        im_ids = [im_id for im_id in reader.im_ids if im_id in job.im_ids]
    else:
        im_ids = sorted({*job.targets, *(job.searched or ())})
    for view in reader.read(im_ids):
        first, last = np.searchsorted(job.estimates.ids[:, 1], (view.im_id, view.im_id + 1))
        with located(job.scene.path, f"image {view.im_id}"):
            image = ScoredImage(rules, job, view, shape, range(first, last))
            if rules.recalls:
                _locate(image, rows)
            if rules.precisions and (job.searched is None or view.im_id in job.searched):
                _detect(image, rows)
            if rules.with_errors:
                _list_errors(image, rows)
    return rows.outcome(rules)


@cached(LRUCache(1), key=lambda rules, scene: (rules.run, scene), lock=Lock())  # a scene's parts come in turn
def _open_scene(rules: Rules, scene: SceneFolder) -> tuple[SensorReader, tuple[int, int]]:
    """Open a scene, and find the shape of its images if that matters."""
    reader = SensorReader(scene, rules.sensor, with_files=rules.needs_depth)
    if "gt" not in reader.tables:
        hint = "Only the dataset's owner can score a split whose ground truth is private."
        raise BopkitError(f"there is no {layout.scene_file('gt', rules.sensor)}", hint, scene.path)
    return reader, rules.image_shape(scene) if rules.needs_camera else (0, 0)


def _targets(image: ScoredImage) -> Mapping[int, int]:
    if image.job.targets is not None:
        return image.job.targets.get(image.view.im_id, {})
    return Counter(compress(image.obj_ids, image.is_visible))


def _locate(image: ScoredImage, rows: Rows) -> None:
    """Match as BOP19 does: as many estimates as there are targets, against that many of the most visible instances."""
    for obj_id, count in _targets(image).items():
        candidates, instances = image.of_object(obj_id, image.estimates)
        candidates = candidates[:count]
        instances = sorted(sorted(instances, key=lambda index: -image.visibility[index])[:count])
        recalls = [_recall(image, metric, candidates, instances) for metric in image.rules.recalls]
        costs = image.proxy_costs(candidates, instances) if image.rules.with_proxy else np.zeros((len(instances), 2))
        for column, index in enumerate(instances):
            rows.targets.append((image.view.scene_id, image.view.im_id, obj_id, index))
            rows.answered.append(column < len(candidates))
            rows.recalls.append([recall[column] for recall in recalls])
            rows.proxy_costs.append(costs[column])


def _recall(image: ScoredImage, metric: Metric, candidates: list[int], instances: list[int]) -> Array:
    """Return, for each instance, the share of the thresholds at which it is found."""
    if not candidates or not instances:
        return np.zeros(len(instances))
    errors = image.error_table(metric.error, candidates, instances)
    tables = np.moveaxis(errors, 2, 0).copy() if errors.ndim == 3 else [errors]  # VSD has one for each tau
    found = np.concatenate([match(table, metric.levels) for table in tables]) >= 0
    shares: Array = found.sum(axis=0) / len(found)
    return shares


def _detect(image: ScoredImage, rows: Rows) -> None:
    """Match as BOP24 does: every estimate against every instance. One that finds a hidden instance is left out."""
    for obj_id in dict.fromkeys(image.obj_ids):
        candidates, instances = image.of_object(obj_id, image.estimates[:_MOST_DETECTIONS])
        visible = np.array([image.is_visible[index] for index in instances])
        rows.sought += [(image.view.scene_id, obj_id)] * int(visible.sum())
        if not candidates:
            continue
        tables = [
            match(image.error_table(metric.error, candidates, instances), metric.levels)
            for metric in image.rules.precisions
        ]
        claims = np.array(tables)
        for position, row in enumerate(candidates):
            claimed = claims == position
            rows.detections.append((image.view.scene_id, obj_id))
            rows.confidences.append(image.job.estimates.scores[row])
            rows.verdicts.append((claimed & visible).sum(axis=2) - (claimed & ~visible).sum(axis=2))


def _list_errors(image: ScoredImage, rows: Rows) -> None:
    """Measure each estimate against the instance of its object that is nearest by the first error."""
    kinds = image.rules.errors
    for row in image.estimates:
        _, instances = image.of_object(int(image.job.estimates.ids[row, 2]), ())
        errors = [[np.mean(image.error(kind, row, index)) for kind in kinds] for index in instances]
        nearest = min(zip(errors, instances, strict=True), default=([np.nan] * len(kinds), -1))
        rows.estimates.append((image.job.first_row + row, nearest[1]))
        rows.errors.append(nearest[0])
