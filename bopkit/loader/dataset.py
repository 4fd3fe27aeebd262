"""A dataset's passes: which items come next on this rank, and how far the loop has come."""

import operator
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import tee
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from bopkit.geometry.arrays import Array
from bopkit.loader import order
from bopkit.loader.decoder import Decoder, ItemRef
from bopkit.loader.items import Items
from bopkit.loader.order import Position, read_state
from bopkit.loader.sample import Sample
from bopkit.store.base import StoredSplit
from bopkit.store.refs import Mixing

Item = TypeVar("Item", covariant=True, default=Sample)


class Dataset(Generic[Item]):
    """One rank's share of the chosen samples of a split. Over all ranks, a pass yields each of them once."""

    def __init__(
        self, split: StoredSplit, items: Items, decoder: Decoder, shuffle: bool, seed: int, rank: int, world_size: int
    ) -> None:
        self._split, self._items, self._decoder = split, items, decoder
        self.shuffle, self.seed, self.rank, self.world_size = shuffle, seed, rank, world_size
        self.epoch, self.revision = 0, split.store.revision
        self._start = self._reached = Position()  # of the next pass, and of the latest
        self._dealt: tuple[tuple[int, Position], list[Array]] | None = None

    def __repr__(self) -> str:
        return f"<bopkit dataset of {len(self):,} items with {self._decoder.fields}>"

    def __len__(self) -> int:
        """Count the items that the next pass yields on this rank."""
        return len(self._shares()[self.rank])

    def __iter__(self) -> Iterator[Item]:
        with self._one_pass() as (share, advance):
            for item in self._decoder.decode(self._refs(share)):
                advance(1)
                yield item

    def __getitem__(self, which: int | str) -> Item:
        """Return an item by its place in this rank's pass, or any chosen item by its key."""
        return self.__getitems__([which])[0]

    def __getitems__(self, several: Iterable[int | str]) -> list[Item]:
        """Return a batch, as a plain DataLoader asks for it. Its samples are downloaded side by side."""
        items = (
            self._find(which) if isinstance(which, str) else int(self._shares()[self.rank][operator.index(which)])
            for which in several
        )
        return list(replace(self._decoder, threads=1).decode(self._refs(items)))

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the passes that follow. A state that was loaded for this very epoch still holds."""
        if epoch != self.epoch:
            self.epoch, self._start, self._reached = operator.index(epoch), Position(), Position()

    def state_dict(self) -> dict[str, Any]:
        """Return what the training loop has been given so far, as a few JSON values."""
        return {**self._settings, "epoch": self.epoch, "taken": self._reached.as_state(self.world_size)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield what was still to come, with any number of ranks and workers."""
        self.epoch, self._start = read_state(state, self._settings, self.world_size)
        self._reached = self._start

    def webdataset(self) -> Any:
        """Return a `webdataset.DataPipeline` of the same items, which a `WebLoader`'s workers share evenly.

        It follows `set_epoch`, but `state_dict` does not count what it yields.
        """
        from webdataset import FluidWrapper  # which imports torch, if that is installed

        from bopkit.loader.webdataset import WorkerShare

        return FluidWrapper(WorkerShare(self))

    def _shares(self) -> list[Array]:
        """Deal out every rank's items for the next pass."""
        if self._dealt is None or self._dealt[0] != (self.epoch, self._start):
            count, mixing = self._items.units, self._split.mixing
            if self._items.are_groups:
                mixing = Mixing(1, 1)
            units = order.shuffled(count, mixing, self.seed, self.epoch) if self.shuffle else np.arange(count)
            left = order.remainder(self._items.in_order(units), self._start.earlier)
            dealt = [share[self._start.taken :] for share in order.shares(left, self.world_size)]
            self._dealt = (self.epoch, self._start), dealt
        return self._dealt[1]

    @contextmanager
    def _one_pass(self) -> Iterator[tuple[Array, Callable[[int], None]]]:
        """Give this rank's items, and a function to call as they are handed over. The next pass is whole again."""
        start = self._reached = self._start
        whole = Position()  # made now, since an unfinished pass may end while Python shuts down

        def advance(count: int) -> None:
            self._reached = replace(self._reached, taken=self._reached.taken + count)

        try:
            yield self._shares()[self.rank], advance
        finally:
            if self._start is start:  # unless a state has been loaded meanwhile
                self._start = whole

    def _refs(self, items: Iterable[int]) -> Iterator[ItemRef]:
        split, instances = self._split, self._items.instances
        ahead, behind = tee(items)
        stored = split.prefetched(tuple(map(split.ref, self._items.rows_of(item))) for item in ahead)
        for views, item in zip(stored, behind, strict=True):
            conditions = tuple(split.conditions_of(view.scene_id) for view in views)
            instance = None if instances is None else int(instances[item])
            yield ItemRef(views, conditions, instance, self.seed, self.epoch)

    def _find(self, key: str) -> int:
        items, (image_key, _, instance) = self._items, key.partition("/")
        found: list[int] = np.flatnonzero(np.isin(items.rows, self._split.rows_with_key(image_key))).tolist()
        found = [item for item in found if instance == ("" if items.instances is None else str(items.instances[item]))]
        if not found:
            raise KeyError(key)
        if items.are_groups and items.starts is not None:
            return int(np.searchsorted(items.starts, found[0], "right")) - 1
        return found[0]

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What has to be the same for a state to mean the same."""
        table, items = self._split.index, self._items
        checksum = zlib.crc32(repr((len(items), self._split.mixing)).encode())
        for column in (table["scene_id"][items.rows], table["im_id"][items.rows], table["sensor"][items.rows]):
            checksum = zlib.crc32(column.tobytes(), checksum)
        return {"revision": self.revision, "selection": f"{checksum:08x}", "shuffle": self.shuffle, "seed": self.seed}
