"""The dataset of one split."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import tee
from statistics import median_low

import numpy as np

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array
from bopkit.loader import order
from bopkit.loader.dataset import Dataset, Item
from bopkit.loader.decoder import Decoder, ItemRef
from bopkit.loader.items import Items
from bopkit.loader.ranks import Ranks, agreed_commit
from bopkit.store.refs import Mixing, ViewRef
from bopkit.store.split import StoredSplit


class SplitDataset(Dataset[Item]):
    """The chosen items of one split. An epoch has each of them once."""

    def __init__(
        self, split: StoredSplit, items: Items, decoder: Decoder, shuffle: bool, seed: int, ranks: Ranks
    ) -> None:
        super().__init__(shuffle, seed, ranks)
        self._split, self._items, self._decoder, self.revision = split, items, decoder, split.store.revision
        self._kind = "crops" if decoder.crop else "groups" if items.are_groups else "samples"
        # There is nothing to mix if each image gives one item, or if all fit into one batch.
        self._mixes_crops = shuffle and len(items) > max(items.units, order.CROP_GAP)

    def __repr__(self) -> str:
        return f"<bopkit dataset of {len(self):,} items with {self._decoder.fields}>"

    def in_time_order(self) -> Iterator[Item]:
        """Yield the items by scene, camera and image, however they are stored. Each rank gets whole scenes."""
        if self._items.are_groups:
            raise BopkitError("a sweep's groups have no order in time", "Leave `groups` out.")
        views = self._split.index[self._items.rows]
        items = np.lexsort((views["im_id"], views["sensor"], views["scene_id"]))
        own = np.unique(views["scene_id"])[self.rank :: self.world_size]
        return self._decoded(items[np.isin(views["scene_id"][items], own)], self.epoch, self._decoding())

    def usual_steps(self) -> dict[tuple[int, str], int]:
        """Return the median step between the split's image ids, by scene and camera, where there are several."""
        views, cameras = self._split.index, self._split.cameras
        views = views[np.lexsort((views["im_id"], views["sensor"], views["scene_id"]))]
        streams = np.split(views, 1 + np.flatnonzero(np.diff(views["scene_id"]) | np.diff(views["sensor"])))
        return {
            (int(stream["scene_id"][0]), cameras[stream["sensor"][0]]): median_low(np.diff(stream["im_id"]).tolist())
            for stream in streams
            if len(stream) > 1
        }

    @property
    def _count(self) -> int:
        return len(self._items)

    @property
    def _selection(self) -> int:
        table, items = self._split.index, self._items
        checksum = zlib.crc32(repr((len(items), self._split.mixing)).encode())
        for column in (table["scene_id"][items.rows], table["im_id"][items.rows], table["sensor"][items.rows]):
            checksum = zlib.crc32(column.tobytes(), checksum)
        return checksum

    def _order(self, epoch: int) -> Array:
        count, mixing = self._items.units, Mixing(1, 1) if self._items.are_groups else self._split.mixing
        units = order.shuffled(count, mixing, self.seed, epoch) if self.shuffle else np.arange(count)
        items = self._items.in_order(units)
        return items[order.spread(self._images(items))] if self._mixes_crops else items

    def _images(self, items: Array) -> Array:
        return items if self._items.are_groups else self._items.rows[items]

    def _refs(self, items: Array, epoch: int) -> Iterator[ItemRef]:
        split, cache = self._split, self._decoder.cache
        ahead, behind = tee((item, self._views(item), self._items.unit_of(item)) for item in map(int, items))
        fetched = split.prefetched(
            () if cache and cache.spares_download(views, unit) else views for _, views, unit in ahead
        )
        subjects_in = lru_cache(1)(self._items.subjects_in)
        for filled, (item, views, unit) in zip(fetched, behind, strict=True):
            conditions = tuple(split.conditions_of(view.scene_id) for view in views)
            siblings = subjects_in(unit) if cache else ()
            yield ItemRef(filled or views, conditions, self._items.subject_of(item), self.seed, epoch, unit, siblings)

    def _find(self, key: str, epoch: int) -> int:
        items, (image_key, _, instance) = self._items, key.partition("/")
        found: list[int] = np.flatnonzero(np.isin(items.rows, self._split.rows_with_key(image_key))).tolist()
        found = [item for item in found if instance == ("" if items.instances is None else str(items.instances[item]))]
        if not found:
            raise KeyError(key)
        if items.are_groups and items.starts is not None:
            return int(np.searchsorted(items.starts, found[0], "right")) - 1
        return found[0]

    def _views(self, item: int) -> tuple[ViewRef, ...]:
        fields, needs_size = self._decoder.fields_read, self._decoder.crop is not None
        return tuple(self._split.ref_for(row, fields, needs_size) for row in self._items.rows_of(item))

    def _decoding(self, has_threads: bool = True, packs_masks: bool = False) -> Decoder:
        return replace(self._decoder, threads=self._decoder.threads if has_threads else 1, packs_masks=packs_masks)

    def _join_ranks(self) -> None:
        if (commit := agreed_commit(self._split.store.location, self.revision)) != self.revision:
            cause = f"this rank opened commit {self.revision}, and another one {commit}"
            raise BopkitError(cause, "Start the job again, or put a commit in the address.", self._split.store.location)
