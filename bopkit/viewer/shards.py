"""A shard folder for the viewer: lists come from the index, and samples from the loader."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.records import instance_from_entry
from bopkit.checks.findings import FrameId
from bopkit.errors import BopkitError, require_known
from bopkit.geometry.masks import Mask
from bopkit.loader.dataset import load
from bopkit.model import Instance
from bopkit.shards.index import read_index
from bopkit.shards.manifest import read_manifest
from bopkit.shards.views import sample_key
from bopkit.viewer.shot import Shot, noting


class _Split:
    def __init__(self, root: Path, manifest: Any, split: str) -> None:
        self.sensors: list[str] = manifest["splits"][split]["sensors"]
        self.samples, instances = read_index(root, manifest, split)
        self.obj_ids = instances["obj_id"]
        self.owners = np.repeat(np.arange(len(self.samples), dtype=np.uint32), self.samples["instances"].clip(0))
        self.data = lru_cache(2)(lambda sensor: load(root, split, camera=sensor))


class ShardFolder:
    kind = "shards"

    def __init__(self, root: Path) -> None:
        manifest = read_manifest(root)
        self.root, self._models = root, layout.main_models(root)
        self.splits: list[str] = list(manifest["splits"])
        self._split = lru_cache(1)(lambda split: _Split(root, manifest, split))

    def _open(self, split: str) -> _Split:
        require_known("split", [split], self.splits)
        return self._split(split)

    def scenes(self, split: str) -> dict[int, list[str]]:
        opened = self._open(split)
        scenes: dict[int, list[str]] = {}
        for number, sensor in enumerate(opened.sensors):
            for scene_id in np.unique(opened.samples["scene_id"][opened.samples["sensor"] == number]).tolist():
                scenes.setdefault(scene_id, []).append(sensor)
        return dict(sorted(scenes.items()))

    def im_ids(self, split: str, scene_id: int, sensor: str, obj_id: int | None) -> list[int]:
        opened = self._open(split)
        number = opened.sensors.index(sensor) if sensor in opened.sensors else -1
        rows = np.flatnonzero((opened.samples["scene_id"] == scene_id) & (opened.samples["sensor"] == number))
        if obj_id is not None:
            rows = rows[np.isin(rows, opened.owners[opened.obj_ids == obj_id])]
        return sorted(opened.samples["im_id"][rows].tolist())

    def shot(self, place: FrameId) -> Shot:
        shot = Shot(self.root)
        with noting(shot.problems):
            if place.im_id not in self.im_ids(place.split, place.scene_id, place.sensor, None):
                raise BopkitError(f"scene {place.scene_id} has no image {place.im_id}")
            data = self._open(place.split).data(place.sensor)
            self._fill(shot, data[sample_key(place.scene_id, place.im_id, place.sensor)])
        return shot

    def _fill(self, shot: Shot, sample: Any) -> None:
        shot.set_picture(sample[layout.picture_modality(kind for kind in layout.MODALITIES if kind in sample)])
        shot.set_camera(sample if "cam_model" in sample else {"cam_K": sample["cam_K"].ravel()})
        if "depth" in sample:
            shot.set_depth(sample["depth"])
        masks = sample.get("mask_visib", sample.get("mask"))
        for index in range(len(sample.get("obj_id", ()))):
            pose = instance_from_entry({name: sample[name][index] for name in ("obj_id", "cam_R_m2c", "cam_t_m2c")})
            info = {name: sample[name][index].tolist() for name in ("bbox_visib", "visib_fract") if name in sample}
            mask = None if masks is None else Mask.from_pixels(masks[index])
            shot.add(Instance(pose.obj_id, pose.cam_T_model, info=info), mask, self._models)
