"""BOP's rules for which estimates find which instances, over a run of one scene's images."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.bop.view import View
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask
from bopkit.scoring import errors
from bopkit.scoring.kernels import match
from bopkit.scoring.metrics import Metric
from bopkit.scoring.outcome import Outcome, Rows
from bopkit.scoring.plan import Rules, ScoringRun

_REFERENCE_WIDTH_PX = 640


@dataclass
class ScoredImage:
    """In one image, an estimate goes by its `row` in the job, and a true instance by its `index` in scene_gt."""

    rules: Rules
    job: ScoringRun
    view: View
    shape: tuple[int, int]
    estimates: range  # rows of the job's, from the highest score
    _errors: dict[tuple[str, int, int], Any] = field(default_factory=dict)
    _surfaces: dict[bytes, errors.Surface] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.obj_ids = [int(entry["obj_id"]) for entry in self.view.gt or ()]
        self.visibility = [info["visib_fract"] for info in self.view.gt_info or ()] or [1.0] * len(self.obj_ids)
        self.is_visible = [share >= layout.MIN_VISIB_FRACT for share in self.visibility]

    @cached_property
    def true_poses(self) -> list[Floats]:
        return [instance_from_entry(entry).cam_T_model for entry in self.view.gt or ()]

    @cached_property
    def camera(self) -> Camera:
        return camera_from_entry(self.view.camera, self.shape)

    @cached_property
    def observation(self) -> errors.Observation:
        if "depth" not in self.view.images:
            raise DataError("there is no depth image", "Leave out vsd, with --metrics mssd,mspd.")
        self.view.require_depth_scale()
        depth = self.view.image("depth")
        if depth.shape != self.camera.shape:
            raise DataError("the depth image is not of the camera's size", "Run `bopkit validate`.")
        return errors.Observation(self.camera, depth, self.view.camera["depth_scale"], self.rules.delta_mm)

    @cached_property
    def visible_masks(self) -> list[Mask]:
        if "mask_visib" not in self.view.mask_paths:
            raise DataError("the proxy needs mask_visib", "Run `bopkit annotate`.")
        return list(self.view.read_masks("mask_visib"))

    def of_object(self, obj_id: int, rows: Sequence[int]) -> tuple[list[int], list[int]]:
        """Return an object's estimates among `rows`, and its true instances."""
        candidates = [row for row in rows if self.job.estimates.ids[row, 2] == obj_id]
        return candidates, [index for index, true_id in enumerate(self.obj_ids) if true_id == obj_id]

    def error_table(self, kind: str, candidates: list[int], instances: list[int]) -> Floats:
        return np.array([[self.error(kind, row, index) for index in instances] for row in candidates])

    def error(self, kind: str, row: int, index: int) -> Any:
        if (kind, row, index) not in self._errors:
            self._errors[kind, row, index] = self._measure(kind, row, index)
        return self._errors[kind, row, index]

    def _measure(self, kind: str, row: int, index: int) -> float | Floats:
        """Measure an error in the unit of the thresholds: diameters, or pixels of an image 640 wide."""
        obj_id = self.obj_ids[index]
        models = self.rules.add_models if kind.startswith("add") else self.rules.models
        shape, poses = models[obj_id], (self.job.estimates.cam_T_model[row], self.true_poses[index])
        if kind == "vsd":
            estimate, truth = (self._surface(obj_id, pose) for pose in poses)
            return errors.vsd(estimate, truth, self.camera, shape.diameter_mm)
        if kind == "mspd":
            camera = self.camera
            return errors.mspd_px(shape, *poses, camera) * _REFERENCE_WIDTH_PX / camera.width
        if kind == "add(-s)":
            kind = "add-s" if self.rules.is_symmetric(obj_id) else "add"
        error_mm = {"add": errors.add_mm, "add-s": errors.add_s_mm, "mssd": errors.mssd_mm}[kind]
        return error_mm(shape, *poses) / shape.diameter_mm

    def _surface(self, obj_id: int, cam_T_model: Floats) -> errors.Surface:
        key = b"%d %b" % (obj_id, cam_T_model.tobytes())
        if key not in self._surfaces:
            self._surfaces[key] = self.observation.rendered(self.rules.models[obj_id], cam_T_model)
        return self._surfaces[key]

    def proxy_costs(self, candidates: list[int], instances: list[int]) -> Array:
        """Return, for each visible mask, the cost of the estimate that fits it best and minus their IoU."""
        return np.array([min(self._costs(candidates, index)) if candidates else (np.inf, 0.0) for index in instances])

    def _costs(self, candidates: list[int], index: int) -> Iterator[tuple[float, float]]:
        obj_id = self.obj_ids[index]
        measured = self.observation.measured(self.visible_masks[index])
        for row in candidates:
            estimate = self._surface(obj_id, self.job.estimates.cam_T_model[row])
            cost, iou = errors.proxy_cost(estimate, measured, self.camera, self.rules.models.diameters_mm[obj_id])
            yield cost, -iou


def score_job(rules: Rules, job: ScoringRun) -> Outcome:
    rows, scene = Rows(), job.scene
    rows.strays += (job.first_row + np.flatnonzero(~np.isin(job.estimates.ids[:, 1], scene.im_ids))).tolist()
    if job.targets is None:
        im_ids = [im_id for im_id in scene.im_ids if im_id in job.im_ids]
    else:
        im_ids = sorted({*job.targets, *(job.searched or ())})
    for view, shape in scene.views(im_ids):
        first, last = np.searchsorted(job.estimates.ids[:, 1], (view.im_id, view.im_id + 1))
        with located(scene.location, f"image {view.im_id}"):
            image = ScoredImage(rules, job, view, shape, range(first, last))
            if rules.recalls:
                _locate(image, rows)
            if rules.precisions and (job.searched is None or view.im_id in job.searched):
                _detect(image, rows)
            if rules.with_errors:
                _list_errors(image, rows)
    return rows.outcome(rules)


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
        candidates, instances = image.of_object(obj_id, image.estimates[: image.rules.most_estimates])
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
