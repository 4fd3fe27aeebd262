"""Scoring a run of one scene's images."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.images import StoredImage
from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.bop.scenes import ImageRecord, SensorReader
from bopkit.errors import BopkitError, DataError, located
from bopkit.geometry.arrays import Array, Floats
from bopkit.model import Frame
from bopkit.scoring import distances, surfaces
from bopkit.scoring.kernels import match
from bopkit.scoring.metrics import Metric
from bopkit.scoring.outcome import Outcome, Rows
from bopkit.scoring.plan import Job, Rules
from bopkit.storage.files import InputFile

_MOST_DETECTIONS = 100  # in an image, for BOP24
_REFERENCE_WIDTH_PX = 640


def score_job(rules: Rules, job: Job) -> Outcome:
    rows = Rows()
    reader = SensorReader(job.scene, rules.sensor, with_files=rules.needs_depth)
    if "gt" not in reader.tables:
        hint = "Only the dataset's owner can score a split whose ground truth is private."
        raise BopkitError(f"there is no {layout.scene_file('gt', rules.sensor)}", hint, job.scene.path)
    listed = {*(job.targets or ()), *(job.searched or ())}
    has_own_targets = job.targets is None
    im_ids = [each for each in reader.im_ids if each in job.im_ids] if has_own_targets else sorted(listed)
    records = reader.read(im_ids)
    shape = rules.image_shape(job.scene) if rules.needs_camera else (0, 0)
    for record in records:
        first, last = np.searchsorted(job.estimates.ids[:, 1], (record.im_id, record.im_id + 1))
        with located(job.scene.path, f"image {record.im_id}"):
            image = _Image(rules, job, record, shape, range(first, last))
            if rules.recalls:
                image.locate(rows)
            if rules.precisions and (job.searched is None or record.im_id in job.searched):
                image.detect(rows)
            if rules.with_errors:
                image.list_errors(rows)
    return rows.outcome(rules)


@dataclass
class _Image:
    rules: Rules
    job: Job
    record: ImageRecord
    shape: tuple[int, int]
    estimates: range  # rows of the job's, from the highest score
    _errors: dict[tuple[str, int, int], Any] = field(default_factory=dict)
    _surfaces: dict[bytes, surfaces.Surface] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.truth = [instance_from_entry(entry) for entry in self.record.gt or ()]
        self.visibility = [info["visib_fract"] for info in self.record.gt_info or ()] or [1.0] * len(self.truth)
        self.is_visible = [share >= layout.MIN_VISIB_FRACT for share in self.visibility]

    @cached_property
    def frame(self) -> Frame:
        camera = camera_from_entry(self.record.camera, self.shape)
        return Frame(self.record.im_id, camera, {}, None, self.record.camera.get("depth_scale", 1.0))

    @cached_property
    def observation(self) -> surfaces.Observation:
        if "depth" not in self.record.images:
            raise DataError("there is no depth image", "Leave out vsd, with --metrics mssd,mspd.")
        depth = StoredImage(InputFile.at(self.record.images["depth"])).decode()
        if depth.shape != self.frame.camera.shape:
            raise DataError("the depth image is not of the camera's size", "Run `bopkit validate`.")
        return surfaces.Observation(self.frame, depth, self.rules.delta_mm)

    def _of_object(self, obj_id: int, rows: Sequence[int]) -> tuple[list[int], list[int]]:
        """Its estimates among `rows`, and its true instances."""
        own = [row for row in rows if self.job.estimates.ids[row, 2] == obj_id]
        return own, [index for index, instance in enumerate(self.truth) if instance.obj_id == obj_id]

    def _targets(self) -> Mapping[int, int]:
        if self.job.targets is not None:
            return self.job.targets.get(self.record.im_id, {})
        return Counter(each.obj_id for each, visible in zip(self.truth, self.is_visible, strict=True) if visible)

    def locate(self, rows: Rows) -> None:
        """BOP19: as many estimates as there are targets, against that many of the most visible instances."""
        for obj_id, count in self._targets().items():
            own, instances = self._of_object(obj_id, self.estimates)
            own = own[:count]
            instances = sorted(sorted(instances, key=lambda index: -self.visibility[index])[:count])
            recalls = [self._recall(metric, own, instances) for metric in self.rules.recalls]
            costs = self._proxy_costs(own, instances) if self.rules.with_proxy else np.zeros((len(instances), 2))
            for column, index in enumerate(instances):
                rows.targets.append((self.record.scene_id, self.record.im_id, obj_id, index, column < len(own)))
                rows.recalls.append([each[column] for each in recalls])
                rows.proxy_costs.append(costs[column])

    def _recall(self, metric: Metric, own: list[int], instances: list[int]) -> Array:
        """For each instance, the share of the thresholds at which it is found."""
        if not own or not instances:
            return np.zeros(len(instances))
        errors = self._error_table(metric.error, own, instances)
        tables = np.moveaxis(errors, 2, 0).copy() if errors.ndim == 3 else [errors]
        found = np.concatenate([match(table, metric.levels) for table in tables]) >= 0
        shares: Array = found.sum(axis=0) / len(found)
        return shares

    def detect(self, rows: Rows) -> None:
        """BOP24: every estimate against every instance. One that finds a hidden instance is left out."""
        for obj_id in dict.fromkeys(instance.obj_id for instance in self.truth):
            own, instances = self._of_object(obj_id, self.estimates[:_MOST_DETECTIONS])
            visible = np.array([self.is_visible[index] for index in instances])
            rows.sought += [(self.record.scene_id, obj_id)] * int(visible.sum())
            if not own:
                continue
            tables = [
                match(self._error_table(each.error, own, instances), each.levels) for each in self.rules.precisions
            ]
            claims = np.array(tables)
            for position, row in enumerate(own):
                claimed = claims == position
                rows.detections.append((self.record.scene_id, obj_id))
                rows.confidences.append(self.job.estimates.scores[row])
                rows.verdicts.append((claimed & visible).sum(axis=2) - (claimed & ~visible).sum(axis=2))

    def list_errors(self, rows: Rows) -> None:
        """Each estimate against the instance of its object that is nearest by the first error."""
        kinds = self.rules.errors
        for row in self.estimates:
            _, instances = self._of_object(int(self.job.estimates.ids[row, 2]), ())
            errors = [[np.mean(self._error(kind, row, index)) for kind in kinds] for index in instances]
            nearest = min(zip(errors, instances, strict=True), default=([np.nan] * len(kinds), -1))
            rows.estimates.append((self.job.first_row + row, nearest[1]))
            rows.errors.append(nearest[0])

    def _error_table(self, kind: str, own: list[int], instances: list[int]) -> Floats:
        return np.array([[self._error(kind, row, index) for index in instances] for row in own])

    def _error(self, kind: str, row: int, index: int) -> Any:
        if (kind, row, index) not in self._errors:
            self._errors[kind, row, index] = self._measure(kind, row, index)
        return self._errors[kind, row, index]

    def _measure(self, kind: str, row: int, index: int) -> float | Floats:
        """In the unit of the thresholds: diameters, or pixels of an image 640 wide."""
        obj_id = self.truth[index].obj_id
        shape, poses = self.rules.models[obj_id], (self.job.estimates.cam_T_model[row], self.truth[index].cam_T_model)
        if kind == "vsd":
            estimate, truth = (self._surface(obj_id, pose) for pose in poses)
            return surfaces.vsd(estimate, truth, self.frame.camera, shape.diameter_mm)
        if kind == "mspd":
            camera = self.frame.camera
            return distances.mspd_px(shape, *poses, camera) * _REFERENCE_WIDTH_PX / camera.width
        if kind == "add(-s)":
            kind = "add-s" if len(shape.symmetries) > 1 else "add"
        error_mm = {"add": distances.add_mm, "add-s": distances.add_s_mm, "mssd": distances.mssd_mm}[kind]
        return error_mm(shape, *poses) / shape.diameter_mm

    def _surface(self, obj_id: int, cam_T_model: Floats) -> surfaces.Surface:
        key = b"%d %b" % (obj_id, cam_T_model.tobytes())
        if key not in self._surfaces:
            self._surfaces[key] = self.observation.rendered(self.rules.models[obj_id], cam_T_model)
        return self._surfaces[key]

    def _proxy_costs(self, own: list[int], instances: list[int]) -> Array:
        """For each instance's visible mask, the cost of the estimate that fits it best, and minus their IoU."""
        return np.array([min(self._costs(own, index), default=(np.inf, 0.0)) for index in instances])

    def _costs(self, own: list[int], index: int) -> Iterator[tuple[float, float]]:
        path = self.record.masks["mask_visib"][index] if "mask_visib" in self.record.masks else None
        if path is None:
            raise DataError("the proxy needs mask_visib", "Run `bopkit annotate`.")
        obj_id = self.truth[index].obj_id
        for row in own:
            measured = self.observation.measured(StoredImage(InputFile.at(path)).mask())
            estimate = self._surface(obj_id, self.job.estimates.cam_T_model[row])
            cost, iou = surfaces.proxy_cost(
                estimate, measured, self.frame.camera, self.rules.models.diameters_mm[obj_id]
            )
            yield cost, -iou
