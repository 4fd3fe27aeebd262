"""The errors of one image's estimates against its true instances, each measured once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.bop.view import View
from bopkit.codecs.images import decode_mask
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.scoring import distances, surfaces
from bopkit.scoring.plan import Rules, ScoringRun
from bopkit.storage.files import read_bytes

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
    _surfaces: dict[bytes, surfaces.Surface] = field(default_factory=dict)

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
    def observation(self) -> surfaces.Observation:
        if "depth" not in self.view.images:
            raise DataError("there is no depth image", "Leave out vsd, with --metrics mssd,mspd.")
        self.view.require_depth_scale()
        depth = self.view.image("depth")
        if depth.shape != self.camera.shape:
            raise DataError("the depth image is not of the camera's size", "Run `bopkit validate`.")
        return surfaces.Observation(self.camera, depth, self.view.camera["depth_scale"], self.rules.delta_mm)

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
        shape, poses = self.rules.models[obj_id], (self.job.estimates.cam_T_model[row], self.true_poses[index])
        if kind == "vsd":
            estimate, truth = (self._surface(obj_id, pose) for pose in poses)
            return surfaces.vsd(estimate, truth, self.camera, shape.diameter_mm)
        if kind == "mspd":
            camera = self.camera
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

    def proxy_costs(self, candidates: list[int], instances: list[int]) -> Array:
        """Return, for each visible mask, the cost of the estimate that fits it best and minus their IoU."""
        return np.array([min(self._costs(candidates, index)) if candidates else (np.inf, 0.0) for index in instances])

    def _costs(self, candidates: list[int], index: int) -> Iterator[tuple[float, float]]:
        path = self.view.masks["mask_visib"][index] if "mask_visib" in self.view.masks else None
        if path is None:
            raise DataError("the proxy needs mask_visib", "Run `bopkit annotate`.")
        obj_id = self.obj_ids[index]
        measured = self.observation.measured(decode_mask(read_bytes(path), path))
        for row in candidates:
            estimate = self._surface(obj_id, self.job.estimates.cam_T_model[row])
            cost, iou = surfaces.proxy_cost(estimate, measured, self.camera, self.rules.models.diameters_mm[obj_id])
            yield cost, -iou
