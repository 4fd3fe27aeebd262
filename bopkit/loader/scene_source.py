"""Samples straight from a BOP dataset's scene folders."""

import uuid
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.bop.description import object_names, scene_entries
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.geometry.arrays import Array
from bopkit.loader.order import Mixing
from bopkit.loader.sample import StoredView
from bopkit.loader.sources import Source
from bopkit.shards import views
from bopkit.shards.index import INSTANCE, instance_rows
from bopkit.storage.files import read_bytes

# A run is of one scene, so many are mixed. Opening a scene costs about as much as decoding two samples.
_MIXING = Mixing(run=16, window=24)


@lru_cache(maxsize=2 * _MIXING.window)
def _reader(scene: SceneFolder, sensor: str, opening: str) -> SensorReader:
    return SensorReader(scene, sensor)


class SceneAddress(NamedTuple):
    scene: SceneFolder
    sensor: str
    im_id: int
    opening: str  # so that a dataset opened after a change does not get an earlier one's readers

    @property
    def scene_id(self) -> int:
        return self.scene.scene_id

    def open(self) -> StoredView:
        (record,) = _reader(self.scene, self.sensor, self.opening).read([self.im_id])
        views.require_whole(record, self.scene)
        images = {modality: (path, partial(read_bytes, path)) for modality, path in record.images.items()}
        masks = {kind: partial(views.read_masks, paths) for kind, paths in views.mask_paths(record).items()}
        identity = views.sample_key(self.scene_id, self.im_id, self.sensor), self.scene_id, self.im_id, self.sensor
        return StoredView(*identity, record.camera, record.gt, record.gt_info, images, masks, str(self.scene.path))


class SceneSource(Source):
    def __init__(self, root: Path, scenes: list[SceneFolder]) -> None:
        views.require_distinct(scenes)
        self.location, self.mixing, self._opening = str(root), _MIXING, uuid.uuid4().hex
        self.scenes, self.object_names = scene_entries(root, scenes[0].split), object_names(root)
        self._cameras = [(scene, sensor) for scene in scenes for sensor in views.scene_sensors(scene)]
        self._folders = {scene.scene_id: scene for scene in scenes}
        self.sensors = sorted({sensor for _, sensor in self._cameras})
        self.fields = views.in_field_order(field for scene in scenes for field in views.scene_fields(scene))
        self.table = np.concatenate([self._rows(scene, sensor) for scene, sensor in self._cameras])

    def _rows(self, scene: SceneFolder, sensor: str) -> Array:
        im_ids = views.image_ids(scene, sensor) or SensorReader(scene, sensor).im_ids  # names a missing file
        rows = np.empty(len(im_ids), [("scene_id", "i8"), ("im_id", "i8"), ("sensor", "u2")])
        rows["scene_id"], rows["im_id"], rows["sensor"] = scene.scene_id, im_ids, self.sensors.index(sensor)
        return rows

    def address(self, row: int) -> SceneAddress:
        scene_id, im_id, sensor = self.table[row].item()
        return SceneAddress(self._folders[scene_id], self.sensors[sensor], im_id, self._opening)

    def instances(self) -> tuple[Array, Array]:
        counts: list[int] = []
        parts = []
        for scene, sensor in self._cameras:
            rows = [instance_rows(each.gt, each.gt_info) for each in SensorReader(scene, sensor, with_files=False)]
            counts += map(len, rows)
            parts.append(np.array([row for own in rows for row in own], INSTANCE))
        return np.array(counts, int), np.concatenate(parts)
