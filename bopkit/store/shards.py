"""A shard folder as a store. Its samples are read by the byte ranges in its index."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from isal import isal_zlib

from bopkit.bop import layout
from bopkit.bop.view import View
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.shards import tar
from bopkit.shards.index import read_index
from bopkit.shards.manifest import RESTORE, ShardManifest, SplitEntry, index_file, read_manifest
from bopkit.store.base import Store
from bopkit.store.refs import Mixing
from bopkit.store.split import StoredSplit

if TYPE_CHECKING:
    from bopkit.remote.folder import RemoteFolder
    from bopkit.store.downloads import SpanReader

RUN_BYTES, _WINDOW_RUNS = 12 << 20, 6


class Span(NamedTuple):
    """Some whole members of a tar."""

    offset: int
    size: int
    crc32: int
    crc32_before: int = 0  # what the checksum starts from
    whole: "Span | None" = None  # the sample or part, if this is less

    def is_sound(self, data: bytes) -> bool:
        return isal_zlib.crc32(data, self.crc32_before) == self.crc32


class ShardRef(NamedTuple):
    """Where a view is in a tar."""

    scene_id: int
    im_id: int
    sensor: str
    path: str
    spans: tuple[Span, ...]  # several in a grouped shard, or where images are left out
    is_grouped: bool = False  # then the members have the group's key
    data: tuple[bytes, ...] = ()  # the spans' bytes, if they have been fetched

    def open(self) -> View:
        key = layout.sample_key(self.scene_id, self.im_id, self.sensor)
        try:
            members: dict[str, memoryview] = {}
            for index, span in enumerate(self.spans):
                data = self.data[index] if self.data else read_span(self.path, span.offset, span.size)
                if not span.is_sound(data):
                    raise ValueError("its checksum does not match the index")
                members |= tar.unpack(None if self.is_grouped else key, data)
            return View.of_members(self.scene_id, self.im_id, self.sensor, members, self.path)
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


def mixing_for(sample_bytes: float) -> Mixing:
    return Mixing(int(np.clip(RUN_BYTES / max(1, sample_bytes), 4, 64)), _WINDOW_RUNS)


class ShardSplit(StoredSplit):
    """A split's tars and their index."""

    store: "ShardFolder"

    @property
    def entry(self) -> SplitEntry:
        return self.store.manifest.splits[self.name]

    @property
    def cameras(self) -> list[str]:
        return self.entry.sensors

    @property
    def fields(self) -> list[str]:
        return self.entry.fields

    @property
    def size(self) -> int:
        return self.entry.samples

    @property
    def tar_sizes(self) -> list[int]:
        return [self.store.manifest.files[shard.path].size for shard in self.entry.shards]

    @property
    def tar_versions(self) -> list[str]:
        return [self.store.manifest.files[shard.path].sha256 for shard in self.entry.shards]

    def read_index(self) -> Iterator[Array]:
        name = index_file(self.name)
        return read_index(self.store.read(name), self.entry, f"{self.store.location}/{name}")

    @cached_property
    def index(self) -> Array:
        return next(self.read_index())

    @cached_property
    def _parts(self) -> Array | None:
        return next(islice(self.read_index(), 2, None)) if self.entry.grouped else None

    @cached_property
    def mixing(self) -> Mixing:
        if not self.entry.grouped:
            return mixing_for(self.index["size"].mean())
        group_size = len(self.index) // len(np.unique(self.index[["shard", "offset"]]))
        return Mixing(group_size, _WINDOW_RUNS, keeps_cuts=True)

    def ref(self, row: int) -> ShardRef:
        shard, offset, size, crc32, scene_id, im_id, sensor, _ = self.index[row].item()
        entry, parts = self.entry, [] if self._parts is None else self._parts[row].tolist()
        spans = tuple(Span(*span) for span in [(offset, size, crc32), *parts] if span[1])
        path = f"{self.store.location}/{entry.shards[shard].path}"
        return ShardRef(scene_id, im_id, entry.sensors[sensor], path, spans, entry.grouped)

    def _is_fisheye(self, scene_id: int, sensor: str) -> bool:
        """The manifest tells, unless the split has both kinds of camera."""
        keys = self.entry.members.get("camera.json", ())
        return "cam_model" in keys and ("cam_K" not in keys or super()._is_fisheye(scene_id, sensor))

    def instances(self) -> tuple[Array, Array]:
        self.index, instances = islice(self.read_index(), 2)  # so that the file is unpacked once for both
        return self.index["instances"], instances

    def pinhole_instances(self) -> tuple[Array, Array]:
        samples, *_, pinholes = self.read_index()
        return (samples["instances"], pinholes) if len(pinholes) else super().pinhole_instances()


class ShardFolder(Store[ShardSplit]):
    """What `bopkit shard` wrote. It has only the files that its manifest lists, and checks each as it is read."""

    kind = "shards"
    remote: "RemoteFolder | None" = None
    reader: "SpanReader | None" = None

    @cached_property
    def manifest(self) -> ShardManifest:
        return read_manifest(self.root)

    @cached_property
    def splits(self) -> Mapping[str, ShardSplit]:
        return {name: ShardSplit(self, name) for name in self.manifest.splits}

    def fetch_descriptions(self, splits: Iterable[ShardSplit]) -> None:
        """Prepare to read these splits' indexes and manifests. A remote folder downloads them side by side."""

    def names(self, folder: str = "") -> list[str]:
        prefix = folder and f"{folder}/"
        return sorted(
            {path[len(prefix) :].partition("/")[0] for path in self.manifest.files if path.startswith(prefix)}
        )

    def has(self, name: str) -> bool:
        return name in self.manifest.files

    def checked_path(self, name: str) -> Path:
        self.read(name)
        return self.path(name)

    def read(self, name: str) -> bytes:
        data = super().read(name)
        if hashlib.sha256(data).hexdigest() != self.manifest.files[name].sha256:
            raise DataError("the file does not match its checksum in the manifest", RESTORE, self.root / name)
        return data
