"""BOP's rules for which estimates find which instances, over a run of one scene's images."""

import math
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
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask
from bopkit.scoring import errors
from bopkit.scoring.kernels import found_shares, match
from bopkit.scoring.metrics import AUC_MM, SHARES, Metric
from bopkit.scoring.outcome import Outcome, Rows
from bopkit.scoring.plan import Rules, ScoringRun

_REFERENCE_WIDTH_PX = 640
_ERRORS_MM = {"add_mm": errors.add_mm, "add-s_mm": errors.add_s_mm, "mssd_mm": errors.mssd_mm}
_NO_THRESHOLD = np.array([math.inf])


@dataclass
class ScoredImage:
    """In one image, an estimate goes by its `row` in the job, and a true instance by its `index` in scene_gt."""

    rules: Rules
    job: ScoringRun
    view: View
    shape: tuple[int, int]
    estimates: Sequence[int] = ()  # one method's rows of the job's, from the highest score
    _errors: dict[tuple[str, int, int], Any] = field(default_factory=dict)
    _surfaces: dict[bytes, errors.Surface] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.obj_ids = [int(entry["obj_id"]) for entry in self.view.gt or ()]
        self.visibility = [info["visib_fract"] for info in self.view.gt_info or ()] or [1.0] * len(self.obj_ids)
        self.is_visible = [share >= layout.MIN_VISIB_FRACT for share in self.visibility]

    @cached_property
    def true_poses(self) -> list[Floats]:
        return [instance_from_entry(entry).cam_T_model for entry in self.view.gt or ()]

    def has_pose(self, index: int) -> bool:
        """HOT3D fills the pose of an object that a camera does not see with -1."""
        return bool((self.true_poses[index][:3, :3] != -1).any())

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
        """Measure an error in the unit that its name ends in, or else in diameters or pixels of an image 640 wide."""
        if not self.has_pose(index):
            return np.ones(len(SHARES)) if kind == "vsd" else math.inf
        obj_id = self.obj_ids[index]
        models = self.rules.add_models if kind.startswith("add") else self.rules.models
        shape, poses = models[obj_id], (self.job.estimates.cam_T_model[row], self.true_poses[index])
        is_only_scored = not (self.rules.with_errors or self.rules.traced)
        if kind == "add-s_mm" and is_only_scored and errors.are_apart(shape, *poses, max(AUC_MM, shape.diameter_mm)):
            return math.inf  # past every threshold, and the search for neighbours is slowest from afar
        if kind in _ERRORS_MM:
            return _ERRORS_MM[kind](shape, *poses)
        if kind == "vsd":
            observation = self.observation  # which has to be sound, however far off the estimate is
            if errors.are_out_of_reach(shape, *poses):
                return np.ones(len(SHARES))
            estimate, truth = (self._surface(obj_id, pose) for pose in poses)
            return errors.vsd(estimate, truth, observation.camera, shape.diameter_mm)
        if kind == "vsd_recall":
            return float(np.less.outer(self.error("vsd", row, index), SHARES).mean())
        if kind == "mspd":
            return errors.mspd_px(shape, *poses, self.camera) * _REFERENCE_WIDTH_PX / self.camera.width
        if kind in ("rotation_deg", "translation_mm", "5deg5cm"):
            angle_deg, distance_mm = errors.offsets_deg_mm(shape, *poses)
            offsets = {"rotation_deg": angle_deg, "translation_mm": distance_mm}
            return offsets.get(kind, max(angle_deg / 5, distance_mm / 50))
        if kind.startswith("add(-s)"):
            is_symmetric = self.rules.is_symmetric(obj_id, kind.endswith("_mm"))
            return float(self.error(kind.replace("(-s)", "-s" if is_symmetric else ""), row, index))
        if kind == "add-s" and math.dist(poses[0][:3, 3], poses[1][:3, 3]) >= shape.diameter_mm:
            return math.inf  # as in bop_toolkit
        return float(self.error(f"{kind}_mm", row, index)) / shape.diameter_mm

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


def score_job(rules: Rules, methods: int, task: tuple[ScoringRun, Ints]) -> list[Outcome]:
    """Score each method. Beside the job is, for each of its estimates, the method and the row among all of that's."""
    job, owners = task
    scene, found = job.scene, [Rows() for _ in range(methods)]
    for method, row in owners[~np.isin(job.estimates.ids[:, 1], scene.im_ids)].tolist():
        found[method].strays.append(row)
    if job.searched is None:
        im_ids = [im_id for im_id in scene.im_ids if im_id in job.im_ids]
    else:
        im_ids = sorted({*(job.targets or ()), *job.searched})
    estimated, (method_of, own_rows) = np.ascontiguousarray(job.estimates.ids[:, 1]), owners.T.tolist()
    for view, shape in scene.views(im_ids):
        first, last = estimated.searchsorted((view.im_id, view.im_id + 1))
        with located(scene.location, f"image {view.im_id}"):
            image = ScoredImage(rules, job, view, shape)  # the methods share its depth and its true surfaces
            for method, rows in enumerate(found):
                image.estimates = [row for row in range(first, last) if method_of[row] == method]
                if rules.recalls:
                    _locate(image, rows)
                if rules.precisions and (job.searched is None or view.im_id in job.searched):
                    _detect(image, rows)
                if rules.with_errors:
                    _list_errors(image, own_rows, rows)
    return [rows.outcome(rules) for rows in found]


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
        costs = image.proxy_costs(candidates, instances) if image.rules.with_proxy else [(0, 0)] * len(instances)
        traces = [_claimed_errors(image, kind, candidates, instances, _NO_THRESHOLD) for kind in image.rules.traced]
        for column, index in enumerate(instances):
            rows.targets.append((image.view.scene_id, image.view.im_id, obj_id, index))
            rows.visibility.append(image.visibility[index] if image.view.gt_info else math.nan)
            rows.answered.append(column < len(candidates))
            rows.recalls.append([recall[column] for recall in recalls])
            rows.traces.append([trace[column] for trace in traces])
            rows.proxy_costs.append(costs[column])
        for curve in image.rules.curves if candidates and instances else ():
            rows.curves[curve.name] += _found(image, curve, candidates, instances).sum(axis=1)


def _recall(image: ScoredImage, metric: Metric, candidates: list[int], instances: list[int]) -> Array:
    """Return, for each instance, the share of the thresholds at which it is found."""
    if not candidates or not instances:
        return np.zeros(len(instances))
    if metric.summary == "area":
        gaps = _claimed_errors(image, metric.error, candidates, instances, metric.levels)
        shares: Array = np.maximum(1 - gaps / metric.thresholds[0], 0)
    else:
        shares = _found(image, metric, candidates, instances).sum(axis=0) / len(metric.levels)
    return shares


def _found(image: ScoredImage, metric: Metric, candidates: list[int], instances: list[int]) -> Floats:
    """Tell for each threshold and instance whether it is found, or for VSD, at what share of the taus."""
    errors = image.error_table(metric.error, candidates, instances)
    return found_shares(errors.reshape(len(candidates), len(instances), -1), metric.levels)


def _claimed_errors(image: ScoredImage, kind: str, candidates: list[int], instances: list[int], level: Floats) -> Array:
    """Return each instance's error against the estimate that claims it at one threshold, or else infinity."""
    errors = image.error_table(kind, candidates, instances).reshape(len(candidates), len(instances))
    return np.array([errors[row, index] if row >= 0 else math.inf for index, row in enumerate(match(errors, level)[0])])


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


def _list_errors(image: ScoredImage, own_rows: Sequence[int], rows: Rows) -> None:
    """Measure each estimate against the instance of its object that is nearest by the first error."""
    kinds = image.rules.listed_errors
    for row in image.estimates:
        _, instances = image.of_object(int(image.job.estimates.ids[row, 2]), ())
        instances = list(filter(image.has_pose, instances))
        errors = [[np.mean(image.error(kind, row, index)) for kind in kinds] for index in instances]
        nearest = min(zip(errors, instances, strict=True), default=([np.nan] * len(kinds), -1))
        rows.estimates.append((own_rows[row], nearest[1]))
        rows.errors.append(nearest[0])
