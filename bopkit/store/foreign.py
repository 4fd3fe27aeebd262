"""Another tool's BOP-webdataset tars as a store. They have no manifest and no index."""

import io
import itertools
import os
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from platformdirs import user_cache_path

from bopkit.bop import layout
from bopkit.bop.view import View
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array
from bopkit.shards.index import instance_tables
from bopkit.shards.scan import scan_tar
from bopkit.shards.tar import BLOCK
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, read_note, write_note
from bopkit.storage.files import InputFile, StrPath, list_folders, list_names
from bopkit.store.base import Store
from bopkit.store.refs import Mixing, ViewRef
from bopkit.store.shards import mixing_for, read_span
from bopkit.store.split import StoredSplit

_VALIDATE = "Run `bopkit validate` on the folder."
_MAX_LISTING_BYTES = 1 << 28  # unpacked; a sample takes about 40
_Bytes = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_ROW = np.dtype(
    [("shard", "u4"), ("offset", "u8"), ("size", "u8"), ("scene_id", "i8"), ("im_id", "i8"), ("sensor", "u2")]
)


class _ForeignRef(NamedTuple):
    scene_id: int
    im_id: int
    sensor: str
    key: str
    path: str
    offset: int
    size: int

    def open(self) -> View:
        try:
            members = _members(read_span(self.path, self.offset, self.size))
            return replace(View.of_members(*self[:3], members, self.path), foreign_key=self.key)
        except (ValueError, tarfile.TarError) as error:
            raise DataError(f"this sample is damaged: {error}", _VALIDATE, self.path, self.key) from None


def _members(data: bytes) -> dict[str, memoryview]:
    files = (entry for entry in tarfile.TarFile(fileobj=io.BytesIO(data)) if entry.isreg())
    return {
        entry.name.rpartition("/")[2].partition(".")[2].lower(): memoryview(data)[entry.offset_data :][: entry.size]
        for entry in files
    }


class _KeptSamples(msgspec.Struct):
    samples: list[tuple[str, _Bytes, _Bytes]]  # key, offset and size
    kinds: set[str]  # of member


def _listing(path: Path) -> _KeptSamples:
    """List a tar's samples. The list is kept in the user's cache, since reading the headers takes long."""
    kept = user_cache_path("bopkit") / "tars" / digest(InputFile.at(path))
    listing: _KeptSamples | None = read_note(kept, _KeptSamples, _MAX_LISTING_BYTES)
    if listing is None:
        listing = _scan(path)
        with suppress(OSError):  # a read-only home costs only time
            write_note(kept, msgspec.json.encode(listing))
    return listing


def _scan(path: Path) -> _KeptSamples:
    listing, end = _KeptSamples([], set()), 0
    for key, group in itertools.groupby(scan_tar(path), attrgetter("key")):
        members = list(group)
        start, end = end, -(-(members[-1].offset + members[-1].size) // BLOCK) * BLOCK
        listing.samples.append((key, start, end - start))
        listing.kinds.update(member.name.partition(".")[0] for member in members)
    return listing


class _Contents(NamedTuple):
    rows: Array
    keys: Array
    cameras: list[str]
    fields: list[str]


class ForeignSplit(StoredSplit):
    """The tars in one folder."""

    def __init__(self, store: Store, name: str, tars: list[Path]) -> None:
        super().__init__(store, name)
        self.tars = tars

    @cached_property
    def _contents(self) -> _Contents:
        kinds: set[str] = set()
        cameras: dict[str, int] = {}
        tables, keys = [], []
        for shard, path in enumerate(self.tars):
            listing, rows = _listing(path), []
            kinds.update(listing.kinds)
            for key, offset, size in listing.samples:
                scene_id, im_id, sensor = identify(key, path)
                rows.append((shard, offset, size, scene_id, im_id, cameras.setdefault(sensor, len(cameras))))
            tables.append(np.array(rows, _ROW))
            keys.append(np.array([key.encode() for key, _, _ in listing.samples], "S"))
        distinct, counts = np.unique(all_keys := np.concatenate(keys), return_counts=True)
        if not len(counts):
            raise DataError("there is no sample", _VALIDATE, self.tars[0].parent)
        if counts.max() > 1:
            raise DataError(
                f"{distinct[counts.argmax()].decode()} comes more than once", _VALIDATE, self.tars[0].parent
            )
        fields = layout.in_field_order(kinds.intersection(layout.FIELDS))
        return _Contents(np.concatenate(tables), all_keys, list(cameras), fields)

    @property
    def index(self) -> Array:
        return self._contents.rows

    @property
    def cameras(self) -> list[str]:
        return self._contents.cameras

    @property
    def fields(self) -> list[str]:
        return self._contents.fields

    @property
    def tar_sizes(self) -> list[int]:
        return [path.stat().st_size for path in self.tars]

    @property
    def tar_versions(self) -> list[str]:
        return [digest(InputFile.at(path)) for path in self.tars]

    @cached_property
    def mixing(self) -> Mixing:
        return mixing_for(self.index["size"].mean())

    def ref(self, row: int) -> ViewRef:
        shard, offset, size, scene_id, im_id, sensor = self.index[row].item()
        key = self._contents.keys[row].decode()
        return _ForeignRef(scene_id, im_id, self.cameras[sensor], key, str(self.tars[shard]), offset, size)

    def instances(self) -> tuple[Array, Array]:
        """With no index to hold them, this reads every sample."""
        try:
            return instance_tables(self.ref(row).open() for row in range(self.size))
        except (LookupError, TypeError, ValueError, OverflowError):
            raise DataError(
                "a sample's gt.json or gt_info.json is not as BOP has it", _VALIDATE, self.tars[0].parent
            ) from None

    def rows_with_key(self, key: str) -> Array:
        return np.flatnonzero(self._contents.keys == key.encode())


def identify(key: str, tar: StrPath) -> tuple[int, int, str]:
    """Return the scene id, image id and camera of a sample's key, which may start with a folder."""
    if ids := layout.parse_key(key.rpartition("/")[2]):
        return ids
    raise DataError(f"the key {key!r} is not a scene id and an image id", _VALIDATE, tar)


class ForeignTars(Store[ForeignSplit]):
    """One tar, a folder of tars, or a folder of such folders. Each folder is a split."""

    kind = "tars"

    def __init__(self, path: Path, tars: Mapping[Path, list[Path]]) -> None:
        self.is_one_tar = path.is_file()
        super().__init__(root := path.parent if self.is_one_tar else path, str(root))
        self.tars = tars

    @cached_property
    def splits(self) -> dict[str, ForeignSplit]:
        names = (Path(os.path.abspath(folder)).name for folder in self.tars)
        return {name: ForeignSplit(self, name, tars) for name, tars in zip(names, self.tars.values(), strict=True)}

    def is_webdataset(self) -> bool:
        """Whether its first tar starts with a BOP sample."""
        return any(member.name == "camera.json" for member in islice(scan_tar(min(self.tars.values())[0]), 20))

    def document(self, name: str, schema: str) -> Document | None:
        """Do without a description that is not like bopkit's, since the tool may have its own file of that name."""
        try:
            return super().document(name, schema)
        except BopkitError:
            if schema in ("dataset_info", "split"):
                return None
            raise


def find_tars(path: Path) -> dict[Path, list[Path]]:
    """Find one tar, a folder's tars, or else those of each folder in it, by folder."""
    if path.is_file():
        return {path.parent: [path]} if path.suffix == ".tar" else {}
    for folders in ([path], [path / name for name in list_folders(path)]):
        tars = {folder: [folder / name for name in list_names(folder) if name.endswith(".tar")] for folder in folders}
        if any(tars.values()):
            return {folder: files for folder, files in tars.items() if files}
    return {}
