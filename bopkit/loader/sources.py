"""Where samples come from: one split of a shard folder, or of a BOP dataset."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Protocol

import numpy as np
import orjson
from isal import isal_zlib

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.loader.order import OPEN_GROUPS
from bopkit.loader.sample import StoredView
from bopkit.loader.selection import require_known
from bopkit.shards import tar, views
from bopkit.shards.index import read_index
from bopkit.shards.manifest import RESTORE, is_shard_folder, read_manifest, read_verified
from bopkit.shards.runs import decode_masks
from bopkit.storage.documents import Document
from bopkit.storage.files import read_bytes


class Source(Protocol):
    """Picklable, and holds no open file between reads."""

    sensors: list[str]
    fields: list[str]
    table: Array  # a row for each sample, with scene_id, im_id and sensor (a place in `sensors`)
    groups: Array  # for each sample, rising; the samples of a group are cheap to read together

    def read(self, positions: Iterable[int]) -> Iterator[StoredView]: ...


def open_source(root: Path, split: str) -> Source:
    if is_shard_folder(root):
        manifest = read_manifest(root)
        require_known("split", [split], manifest["splits"], root)
        if (conditions := layout.manifest_file(split)) in manifest["files"]:
            read_verified(root, manifest, conditions)  # without it, samples would silently have none
        return ShardSource(root, manifest, split)
    splits = layout.require_dataset(root)
    require_known("split", [split], splits, root)
    return SceneSource(splits[split])


class ShardSource:
    def __init__(self, root: Path, manifest: Document, split: str) -> None:
        entry = manifest["splits"][split]
        self.sensors: list[str] = entry["sensors"]
        self.fields: list[str] = entry["fields"]
        self.table = next(read_index(root, manifest, split))
        self.groups = self.table["shard"]
        self._tars = [str(root / shard["path"]) for shard in entry["shards"]]

    def read(self, positions: Iterable[int]) -> Iterator[StoredView]:
        for position in positions:
            shard, offset, size, crc32, scene_id, im_id, sensor, _ = self.table[position].item()
            path, identity = self._tars[shard], (scene_id, im_id, self.sensors[sensor])
            key = views.sample_key(*identity)
            try:
                view = _unpack(identity, key, _read_checked(path, offset, size, crc32), path)
            except ValueError as error:
                raise DataError(f"this sample is damaged: {error}", RESTORE, path, key) from None
            yield view


def _read_checked(path: str, offset: int, size: int, crc32: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if offset + size > file.seek(0, 2):
                raise ValueError("the shard is cut short")
            file.seek(offset)
            data = file.read(size)
    except FileNotFoundError:
        raise ValueError("the shard is missing") from None
    if isal_zlib.crc32(data) != crc32:
        raise ValueError("its checksum does not match the index")
    return data


def _unpack(identity: tuple[int, int, str], key: str, data: bytes, path: str) -> StoredView:
    members = tar.unpack(key, data)
    camera, gt, gt_info = (orjson.loads(members.get(f"{name}.json", b"null")) for name in ("camera", "gt", "gt_info"))
    images, masks = {}, {}
    for name, member in members.items():
        kind = name.partition(".")[0]
        if kind in layout.MODALITIES:
            images[kind] = f"{path}, {key}.{name}", member.tobytes
        elif kind in layout.MASK_KINDS:
            masks[kind] = partial(decode_masks, member, len(gt or ()))
    return StoredView(*identity, camera, gt, gt_info, images, masks, path)


class SceneSource:
    def __init__(self, scenes: list[SceneFolder]) -> None:
        views.require_distinct(scenes)
        self._cameras = [(scene, sensor) for scene in scenes for sensor in views.scene_sensors(scene)]
        self.sensors = sorted({sensor for _, sensor in self._cameras})
        self.fields = views.in_field_order(field for scene in scenes for field in views.scene_fields(scene))
        parts = [self._rows(scene, sensor) for scene, sensor in self._cameras]
        self.table = np.concatenate(parts)
        self.groups = np.repeat(np.arange(len(parts)), list(map(len, parts)))

    def _rows(self, scene: SceneFolder, sensor: str) -> Array:
        im_ids = views.image_ids(scene, sensor) or SensorReader(scene, sensor).im_ids  # names a missing file
        rows = np.empty(len(im_ids), [("scene_id", "i8"), ("im_id", "i8"), ("sensor", "u2")])
        rows["scene_id"], rows["im_id"], rows["sensor"] = scene.scene_id, im_ids, self.sensors.index(sensor)
        return rows

    def read(self, positions: Iterable[int]) -> Iterator[StoredView]:
        open_reader = lru_cache(OPEN_GROUPS)(SensorReader)
        for position in positions:
            scene, sensor = self._cameras[self.groups[position]]
            (record,) = open_reader(scene, sensor).read([int(self.table["im_id"][position])])
            views.require_whole(record, scene)
            images = {modality: (path, partial(read_bytes, path)) for modality, path in record.images.items()}
            masks = {kind: partial(views.read_masks, paths) for kind, paths in views.mask_paths(record).items()}
            labels = record.camera, record.gt, record.gt_info
            yield StoredView(record.scene_id, record.im_id, sensor, *labels, images, masks, str(scene.path))
