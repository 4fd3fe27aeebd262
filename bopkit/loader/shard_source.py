"""Samples from a shard folder, read by the byte ranges in its index."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from isal import isal_zlib

from bopkit.bop import layout
from bopkit.bop.description import object_names, scene_entries
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.loader.order import Mixing
from bopkit.loader.sample import StoredView
from bopkit.loader.sources import Source
from bopkit.shards import tar, views
from bopkit.shards.index import read_index
from bopkit.shards.manifest import RESTORE, read_verified
from bopkit.shards.runs import decode_masks
from bopkit.storage.documents import Document

RUN_BYTES, _WINDOW_RUNS = 12 << 20, 6


class Span(NamedTuple):
    """Some whole members of a tar."""

    offset: int
    size: int
    crc32: int


class ShardAddress(NamedTuple):
    scene_id: int
    im_id: int
    sensor: str
    path: str
    spans: tuple[Span, ...]  # several in a grouped shard, where the members have the group's key
    data: tuple[bytes, ...] = ()  # the spans' bytes, if they have been fetched

    def open(self) -> StoredView:
        key = views.sample_key(self.scene_id, self.im_id, self.sensor)
        try:
            members: dict[str, memoryview] = {}
            for index, span in enumerate(self.spans):
                data = self.data[index] if self.data else read_span(self.path, span.offset, span.size)
                if isal_zlib.crc32(data) != span.crc32:
                    raise ValueError("its checksum does not match the index")
                members |= tar.unpack(key if len(self.spans) == 1 else None, data)
            return view_of(key, self.scene_id, self.im_id, self.sensor, members, self.path)
        except ValueError as error:
            raise DataError(f"this sample is damaged: {error}", RESTORE, self.path, key) from None


def read_span(path: str, offset: int, size: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if offset + size > file.seek(0, 2):
                raise ValueError("the shard is cut short")
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        raise ValueError("the shard is missing") from None


def view_of(
    key: str, scene_id: int, im_id: int, sensor: str, members: Mapping[str, memoryview], path: str
) -> StoredView:
    by_kind = {name.partition(".")[0]: member for name, member in members.items()}
    camera, gt, gt_info = (orjson.loads(by_kind.get(kind, b"null")) for kind in ("camera", "gt", "gt_info"))
    images, masks = {}, {}
    for name, member in members.items():
        kind = name.partition(".")[0]
        if kind in layout.MODALITIES:
            images[kind] = f"{path}, {key}.{name}", member.tobytes
        elif kind in layout.MASK_KINDS:
            masks[kind] = partial(decode_masks, member, len(gt or ()))
    return StoredView(key, scene_id, im_id, sensor, camera, gt, gt_info, images, masks, path)


def mixing_for(sample_bytes: float) -> Mixing:
    return Mixing(int(np.clip(RUN_BYTES / max(1, sample_bytes), 4, 64)), _WINDOW_RUNS)


class ShardSource(Source):
    def __init__(self, root: Path, manifest: Document, split: str, location: str) -> None:
        for name in (layout.manifest_file(split), layout.DATASET_INFO):
            if name in manifest["files"]:
                read_verified(root, manifest, name)  # without the first, samples would silently have no conditions
        entry = manifest["splits"][split]
        self.location, self.sensors, self.fields = location, entry["sensors"], entry["fields"]
        self.scenes, self.object_names = scene_entries(root, split), object_names(root)
        self._index = partial(read_index, root, manifest, split)
        self._parts = None
        if entry.get("grouped"):
            self.table, _, self._parts = self._index()
            group_size = len(self.table) // len(np.unique(self.table[["shard", "offset"]]))
            self.mixing = Mixing(group_size, _WINDOW_RUNS, keeps_cuts=True)
        else:
            self.table = next(self._index())
            self.mixing = mixing_for(self.table["size"].mean())
        self._tars = [f"{location}/{shard['path']}" for shard in entry["shards"]]

    def address(self, row: int) -> ShardAddress:
        shard, offset, size, crc32, scene_id, im_id, sensor, _ = self.table[row].item()
        parts = [] if self._parts is None else self._parts[row].tolist()
        spans = tuple(Span(*span) for span in [(offset, size, crc32), *parts] if span[1])
        return ShardAddress(scene_id, im_id, self.sensors[sensor], self._tars[shard], spans)

    def instances(self) -> tuple[Array, Array]:
        samples, instances, *_ = self._index()
        return samples["instances"].clip(0), instances
