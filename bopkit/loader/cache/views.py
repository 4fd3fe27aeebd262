"""Views whose labels, images and masks each come from the cache, or are put there as they are first decoded."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bopkit.bop.layout import MODALITIES
from bopkit.bop.view import View
from bopkit.codecs.images import JPEG_SIGNATURE, Region, decode_image
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window
from bopkit.loader.cache import entries
from bopkit.loader.cache.entries import CacheEntry
from bopkit.loader.items import Items
from bopkit.loader.pixels import Pixels
from bopkit.loader.training.placement import Crop
from bopkit.storage.cache import DiskCache, checked_cache
from bopkit.storage.digest import digest
from bopkit.storage.files import StrPath
from bopkit.store.refs import ViewRef, stored_ref, with_stored
from bopkit.store.shards import ShardFolder, ShardRef
from bopkit.store.split import StoredSplit

if TYPE_CHECKING:
    from bopkit.store.downloads import SpanReader

_PACK_UNITS = 256
PLAIN_SHARE = 0.5  # of the limit, which images may take without being compressed
_LABELS = ("scene_id", "im_id", "sensor", "camera", "gt", "gt_info", "images", "masks", "origin", "foreign_key")


@dataclass(frozen=True, slots=True)
class ViewCache:
    """The entries of one selection from one version of a split. A unit is an image with its crops, or a group."""

    disk: DiskCache
    shelf: str
    modalities: list[str]
    plain_bytes: float  # the most that an image takes uncompressed
    of_files: bool  # the source is scene folders, whose labels are read anew and whose files may change one by one
    downloads: "SpanReader | None"

    def pixels(self, ref: ViewRef, unit: int) -> Pixels:
        return _CachedPixels(self, ref, unit)

    def spares_download(self, refs: Sequence[ViewRef], unit: int) -> bool:
        """Tell whether a remote view is here. Should a part be lacking after all, the worker fetches the view."""
        parts = ("labels", *self.modalities)
        return bool(self.downloads) and all(
            self.disk.has(*self.place(ref, unit, part)) for ref in refs for part in parts
        )

    def place(self, ref: ViewRef, unit: int, part: str) -> tuple[str, bytes]:
        return f"{self.shelf}/{unit // _PACK_UNITS}", f"{unit} {ref.scene_id} {ref.sensor} {part}".encode()


def open_view_cache(
    cache: StrPath, cache_gb: float, split: StoredSplit, items: Items, fields: list[str], crop: Crop | None
) -> ViewCache:
    """Open the cache for these items. Other data, another selection or other options get another shelf."""
    folder, limit_bytes = checked_cache(cache, cache_gb)
    shelf = digest(
        split.store.location, split.name, split.tar_versions, items.rows, items.starts, items.instances, fields, crop
    )
    downloads = split.store.reader if isinstance(split.store, ShardFolder) else None
    shelves, left_bytes = [shelf], 0
    if downloads:  # what is downloaded serves any options, so it comes first
        splits = split.store.splits.values()
        shelves += (version for other in splits for version in other.tar_versions)
        own_bytes, all_bytes = sum(split.tar_sizes), sum(sum(other.tar_sizes) for other in splits)
        left_bytes = all_bytes if all_bytes < limit_bytes else own_bytes
        if crop and own_bytes > limit_bytes:  # more of the images fit as their regions
            downloads.keeps_spans, left_bytes = False, 0
    modalities = [field for field in fields if field in MODALITIES]
    plain_bytes = (
        PLAIN_SHARE * (limit_bytes - left_bytes) / max(1, len(modalities) * (items.units if crop else len(items.rows)))
    )
    disk = DiskCache(folder, limit_bytes, shelves, left_bytes)
    return ViewCache(disk, shelf, modalities, plain_bytes, not split.tar_versions, downloads)


class _CachedPixels(Pixels):
    def __init__(self, cache: ViewCache, ref: ViewRef, unit: int) -> None:
        self._cache, self._ref, self._unit = cache, ref, unit
        self._source: View | None = None
        if not cache.of_files and (entry := self._get("labels", version := self._version())):
            super().__init__(View(**dict(zip(_LABELS, entry.description, strict=True))))
            return
        super().__init__(view := self._stored())
        if not cache.of_files:
            self._put("labels", version, lambda: CacheEntry([getattr(view, name) for name in _LABELS]))

    def image(self, modality: str) -> Array:
        path = self.view.images[modality]
        if entry := self._get(modality, version := self._image_version(modality)):
            if entry.description is None:
                return decode_image(bytes(entry.buffers[0]), path)
            return entries.decode_regions(entry)[0].pixels
        view = self._stored()
        data = view.read(modality) if view.stored is view else b""  # a view that is made has no file
        pixels = decode_image(data, path) if view.stored is view else view.image(modality)
        if pixels.nbytes > self._cache.plain_bytes and data.startswith(JPEG_SIGNATURE):
            self._put(modality, version, lambda: CacheEntry(None, [data]))  # with zstd it would only grow
        else:
            whole = Window(0, 0, pixels.shape[1], pixels.shape[0])
            self._put(modality, version, lambda: self._encode([Region(whole, whole, pixels)]))
        return pixels

    def _stored(self) -> View:
        if self._source is None:
            ref, downloads = self._ref, self._cache.downloads
            if downloads and isinstance(source := stored_ref(ref), ShardRef):
                ref = with_stored(ref, downloads.filled(source))
            self._source = ref.open()
        return self._source

    def _read_shape(self) -> tuple[int, int]:
        if self._cache.of_files:
            return super()._read_shape()
        if entry := self._get("shape", version := self._version()):
            return entry.description[0], entry.description[1]
        shape = super()._read_shape()
        self._put("shape", version, lambda: CacheEntry(shape))
        return shape

    def _read_regions(self, modality: str) -> list[Region]:
        if entry := self._get(modality, version := self._image_version(modality, self.reaches)):
            return entries.decode_regions(entry)
        (hull,) = super()._read_regions(modality)
        self._put(modality, version, lambda: self._encode(_least(hull, self.reaches)))
        return [hull]

    def _read_masks(self, kind: str) -> Sequence[Mask]:
        if self._cache.of_files and self.view.stored is not self.view:  # they were rendered as it was opened
            return super()._read_masks(kind)
        if entry := self._get(kind, version := self._version(filter(None, self.view.masks[kind]))):
            return entries.PackedMasks(entry)
        masks = super()._read_masks(kind)
        self._put(kind, version, lambda: entries.encode_masks(masks))
        return masks

    def _encode(self, regions: list[Region]) -> CacheEntry:
        return entries.encode_regions(regions, sum(part.pixels.nbytes for part in regions) > self._cache.plain_bytes)

    def _image_version(self, modality: str, reaches: Sequence[Window] = ()) -> bytes:
        stored = self.view.stored
        lens = stored.camera["cam_model"] if self._cache.of_files and stored is not self.view else None
        return self._version([stored.images[modality]], (reaches, lens) if lens else reaches)

    def _version(self, paths: Iterable[str] = (), settings: object = ()) -> bytes:
        """Say what an entry is made from. It is taken before that is read, so that a change in between outdates it."""
        files = list(map(_file_version, paths)) if self._cache.of_files else []
        return hashlib.blake2b(ascii((self._ref.im_id, files, settings)).encode(), digest_size=16).digest()

    def _get(self, part: str, version: bytes) -> CacheEntry | None:
        pack, key = self._cache.place(self._ref, self._unit, part)
        if (data := self._cache.disk.get(pack, key)) is None:
            return None
        stored_version, entry = entries.read_entry(data)
        if stored_version == version:
            return entry
        self._cache.disk.drop(pack)  # or outdated entries would hold their room for as long as their neighbours
        return None

    def _put(self, part: str, version: bytes, entry: Callable[[], CacheEntry]) -> None:
        if not self._cache.disk.is_full:
            self._cache.disk.put(*self._cache.place(self._ref, self._unit, part), entry().parts(version))


def _file_version(path: str) -> tuple[Any, ...]:
    try:
        stat = os.stat(path)
    except OSError:  # reading it gives the proper error
        return ()
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _least(hull: Region, reaches: Sequence[Window]) -> list[Region]:
    """Cut each reach out of their hull, unless they overlap so much that the hull is smaller."""
    windows = [reach.intersection(hull.window) for reach in reaches]
    if not 0 < sum(math.prod(window.shape) for window in windows) < math.prod(hull.window.shape):
        return [hull]
    return [Region(hull.image, window, hull.pixels[window.slices_in(hull.window)]) for window in windows]
