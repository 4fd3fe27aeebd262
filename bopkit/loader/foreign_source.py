"""Samples from BOP-webdataset tars that another tool wrote, which have no manifest and no index."""

import io
import itertools
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from platformdirs import user_cache_path

from bopkit.bop.layout import is_number
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask
from bopkit.loader.sample import StoredView
from bopkit.loader.shard_source import mixing_for, read_span, view_of
from bopkit.loader.sources import Source
from bopkit.shards import views
from bopkit.shards.index import INSTANCE, instance_rows
from bopkit.shards.runs import is_inverted
from bopkit.shards.scan import find_tars, scan_tar
from bopkit.shards.tar import BLOCK
from bopkit.storage.digest import digest
from bopkit.storage.files import InputFile
from bopkit.storage.notes import read_note, write_note

_VALIDATE = "Run `bopkit validate` on the folder."
_MAX_LISTING_BYTES = 1 << 28  # unpacked; a sample takes about 40
_Bytes = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_ROW = np.dtype(
    [("shard", "u4"), ("offset", "u8"), ("size", "u8"), ("scene_id", "i8"), ("im_id", "i8"), ("sensor", "u2")]
)


class ForeignAddress(NamedTuple):
    scene_id: int
    im_id: int
    sensor: str
    key: str
    path: str
    offset: int
    size: int

    def open(self) -> StoredView:
        try:
            members = _members(read_span(self.path, self.offset, self.size))
            view = view_of(self.key, self.scene_id, self.im_id, self.sensor, members, self.path)
        except (ValueError, tarfile.TarError) as error:
            raise DataError(f"this sample is damaged: {error}", _VALIDATE, self.path, self.key) from None
        if not view.gt_info:
            return view
        return replace(view, masks={kind: partial(_the_right_way, view, kind) for kind in view.masks})


def _members(data: bytes) -> dict[str, memoryview]:
    files = (entry for entry in tarfile.TarFile(fileobj=io.BytesIO(data)) if entry.isreg())
    return {
        entry.name.rpartition("/")[2].partition(".")[2].lower(): memoryview(data)[entry.offset_data :][: entry.size]
        for entry in files
    }


def _the_right_way(view: StoredView, kind: str) -> Iterator[Mask]:
    """bop_toolkit's encoder inverts a mask whose top-left pixel is set, and published shards have such masks."""
    for mask, info in zip(view.masks[kind](), view.gt_info or (), strict=True):
        stated = info["px_count_all" if kind == "mask" else "px_count_visib"]
        yield (
            Mask.from_pixels(~mask.pixels()) if is_inverted(mask.area, mask.shape[0] * mask.shape[1], stated) else mask
        )


class _Listing(msgspec.Struct):
    samples: list[tuple[str, _Bytes, _Bytes]]  # key, offset and size
    kinds: set[str]  # of member


def _listing(path: Path) -> _Listing:
    """Kept, since reading the headers takes long."""
    kept = user_cache_path("bopkit") / "tars" / digest(InputFile.at(path))
    listing: _Listing | None = read_note(kept, _Listing, _MAX_LISTING_BYTES)
    if listing is None:
        listing = _scan(path)
        with suppress(OSError):  # a read-only home costs only time
            write_note(kept, msgspec.json.encode(listing))
    return listing


def _scan(path: Path) -> _Listing:
    listing, end = _Listing([], set()), 0
    for key, group in itertools.groupby(scan_tar(path), attrgetter("key")):
        members = list(group)
        start, end = end, -(-(members[-1].offset + members[-1].size) // BLOCK) * BLOCK
        listing.samples.append((key, start, end - start))
        listing.kinds.update(member.name.partition(".")[0] for member in members)
    return listing


class ForeignSource(Source):
    def __init__(self, folder: Path) -> None:
        self.location, self.scenes, self.object_names = str(folder), {}, {}
        self._tars = list(map(str, find_tars(folder)[folder]))
        kinds: set[str] = set()
        self.sensors, tables, keys = [], [], []
        for shard, path in enumerate(self._tars):
            listing = _listing(Path(path))
            kinds.update(listing.kinds)
            rows = [(shard, offset, size, *self._identity(key, path)) for key, offset, size in listing.samples]
            tables.append(np.array(rows, _ROW))
            keys.append(np.array([key.encode() for key, _, _ in listing.samples], "S"))
        self.table, self._keys = np.concatenate(tables), np.concatenate(keys)
        distinct, counts = np.unique(self._keys, return_counts=True)
        if not len(counts) or counts.max() > 1:
            cause = (
                f"{distinct[counts.argmax()].decode()} comes more than once" if len(counts) else "there is no sample"
            )
            raise DataError(cause, _VALIDATE, folder)
        self.fields = views.in_field_order(kinds.intersection(views.FIELDS))
        self.mixing = mixing_for(self.table["size"].mean())

    def _identity(self, key: str, path: str) -> tuple[int, int, int]:
        scene, im_id, sensor = (*key.rpartition("/")[2].split("_", 2), "", "")[:3]
        if not (is_number(scene) and is_number(im_id)):
            raise DataError(f"the key {key!r} is not a scene id and an image id", _VALIDATE, path)
        if sensor not in self.sensors:
            self.sensors.append(sensor)
        return int(scene), int(im_id), self.sensors.index(sensor)

    def address(self, row: int) -> ForeignAddress:
        shard, offset, size, scene_id, im_id, sensor = self.table[row].item()
        return ForeignAddress(
            scene_id, im_id, self.sensors[sensor], self._keys[row].decode(), self._tars[shard], offset, size
        )

    def instances(self) -> tuple[Array, Array]:
        """With no index to hold them, this reads every sample."""
        opened = (self.address(row).open() for row in range(len(self.table)))
        rows = [np.array(instance_rows(view.gt, view.gt_info), INSTANCE) for view in opened]
        return np.array(list(map(len, rows))), np.concatenate(rows)

    def rows_with_key(self, key: str) -> Array:
        return np.flatnonzero(self._keys == key.encode())
