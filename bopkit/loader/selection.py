"""Choosing samples by camera, condition, object and visibility, from the index alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bopkit.bop.conditions import as_list, matching
from bopkit.bop.layout import undistorted_sensor
from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import Array, Bools
from bopkit.loader.items import Items, group_items, instance_items
from bopkit.loader.sources import Source


@dataclass(frozen=True, slots=True)
class Selection:
    camera: str | Iterable[str] | None
    where: Mapping[str, Any]
    objects: int | str | Iterable[int | str] | None = None
    min_visibility: float | None = None

    def items(self, source: Source, of_instances: bool = False, of_groups: bool = False) -> Items:
        chosen = self._by_camera(source) & self._by_conditions(source)
        if of_instances or self.objects is not None or self.min_visibility is not None:
            counts, instances = source.instances()
            owners = np.repeat(np.arange(len(counts)), counts)
            wanted = chosen[owners] & self._by_instance(source, instances, of_instances)
            if of_instances:
                return instance_items(owners, wanted)
            chosen = np.bincount(owners[wanted], minlength=len(chosen)) > 0
        if not of_groups:
            return Items(np.flatnonzero(chosen))
        if not source.scenes or not all("brightness" in scene["conditions"] for scene in source.scenes.values()):
            raise BopkitError("only a sweep has groups", "Leave `groups` out.", source.location)
        return group_items(source.table, np.flatnonzero(chosen), source.scenes)

    def _by_camera(self, source: Source) -> Bools:
        table, sensors = source.table, source.sensors
        if self.camera is not None:
            wanted = as_list(self.camera)
            require_known("camera", wanted, sensors, source.location)
            return np.isin(table["sensor"], [sensors.index(sensor) for sensor in wanted])
        chosen = np.ones(len(table), bool)
        for number, derived in enumerate(map(undistorted_sensor, sensors)):
            if derived in sensors:  # the same moments again, in the scenes that have both
                has_original = np.isin(table["scene_id"], table["scene_id"][table["sensor"] == number])
                chosen &= ~(has_original & (table["sensor"] == sensors.index(derived)))
        return chosen

    def _by_conditions(self, source: Source) -> Bools:
        scenes = {scene_id: scene["conditions"] for scene_id, scene in source.scenes.items()}
        chosen = matching(scenes, self.where, source.location)
        return np.isin(source.table["scene_id"], list(chosen)) if self.where else np.ones(len(source.table), bool)

    def _by_instance(self, source: Source, instances: Array, must_show: bool) -> Bools:
        if not len(instances):
            raise BopkitError(
                "this split has no poses to choose by", "Leave out objects, min_visibility and crop.", source.location
            )
        wanted = np.ones(len(instances), bool)
        if self.objects is not None:
            ids: dict[Any, int] = {obj_id: obj_id for obj_id in np.unique(instances["obj_id"]).tolist()}
            ids |= {name: obj_id for obj_id, name in source.object_names.items() if obj_id in ids}
            require_known("object", as_list(self.objects), ids, source.location)
            wanted &= np.isin(instances["obj_id"], [ids[each] for each in as_list(self.objects)])
        if must_show or self.min_visibility is not None:
            if not 0 <= (self.min_visibility or 0) <= 1:
                raise BopkitError(f"min_visibility is {self.min_visibility}", "Give a share from 0 to 1.")
            if np.isnan(instances["visib_fract"]).any():
                raise BopkitError("visibility and boxes need gt_info", "Run `bopkit annotate` first.", source.location)
            wanted &= instances["visib_fract"] >= np.float32(self.min_visibility or 0)
            wanted &= (instances["visib_fract"] > 0) | (not must_show)
        return wanted
