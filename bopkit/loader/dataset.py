"""`bopkit.load`."""

import operator
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bopkit.bop.conditions import as_list
from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import Array
from bopkit.loader import order
from bopkit.loader.crops import Crop
from bopkit.loader.decoder import Decoder
from bopkit.loader.items import Items
from bopkit.loader.opening import open_source, running_distributed
from bopkit.loader.progress import Position, read_state
from bopkit.loader.selection import Selection
from bopkit.loader.sources import Source, Ticket
from bopkit.storage.files import StrPath
from bopkit.storage.threads import usable_threads


class Dataset:
    """One rank's share of the chosen samples of a split. Over all ranks, a pass yields each of them once."""

    def __init__(
        self, source: Source, items: Items, decoder: Decoder, shuffle: bool, seed: int, rank: int, world_size: int
    ) -> None:
        self._source, self._items, self.decoder = source, items, decoder
        self.shuffle, self.seed, self.rank, self.world_size = shuffle, seed, rank, world_size
        self.epoch, self.revision = 0, source.revision
        self._start = self._reached = Position()  # of the next pass, and of the latest
        self._shares: tuple[tuple[int, Position], list[Array]] | None = None

    def __repr__(self) -> str:
        return f"<bopkit dataset of {len(self):,} items with {self.decoder.fields}>"

    def __len__(self) -> int:
        """How many items the next pass yields on this rank."""
        return len(self.shares()[self.rank])

    def __iter__(self) -> Iterator[Any]:
        with self.one_pass() as (share, advance):
            for item in self.decoder.decode(self.tickets(share)):
                advance(1)
                yield item

    def __getitem__(self, which: int | str) -> Any:
        """An item by its place in this rank's pass, or any chosen item by its key."""
        return self.__getitems__([which])[0]

    def __getitems__(self, several: Iterable[int | str]) -> list[Any]:
        """How a plain DataLoader asks for a batch, whose samples are then downloaded side by side."""
        items = (
            self._find(which) if isinstance(which, str) else int(self.shares()[self.rank][operator.index(which)])
            for which in several
        )
        return list(replace(self.decoder, threads=1).decode(self.tickets(items)))

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the passes that follow. A state that was loaded for this very epoch still holds."""
        if epoch != self.epoch:
            self.epoch, self._start, self._reached = operator.index(epoch), Position(), Position()

    def state_dict(self) -> dict[str, Any]:
        """What the training loop has been given so far, as a few JSON values."""
        return {**self._settings, "epoch": self.epoch, "taken": self._reached.as_state(self.world_size)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield what was still to come, with any number of ranks and workers."""
        self.epoch, self._start = read_state(state, self._settings, self.world_size)
        self._reached = self._start

    def shares(self) -> list[Array]:
        """Every rank's items for the next pass."""
        if self._shares is None or self._shares[0] != (self.epoch, self._start):
            count, mixing = self._items.units, self._source.mixing
            if self._items.are_groups:
                mixing = order.Mixing(1, 1)
            units = order.shuffled(count, mixing, self.seed, self.epoch) if self.shuffle else np.arange(count)
            left = order.remainder(self._items.in_order(units), self._start.earlier)
            own = [share[self._start.taken :] for share in order.shares(left, self.world_size)]
            self._shares = (self.epoch, self._start), own
        return self._shares[1]

    @contextmanager
    def one_pass(self) -> Iterator[tuple[Array, Callable[[int], None]]]:
        """This rank's items, and a function to call as they are handed over. The next pass is whole again."""
        start = self._reached = self._start
        whole = Position()  # made now, since an unfinished pass may end while Python shuts down

        def advance(count: int) -> None:
            self._reached = replace(self._reached, taken=self._reached.taken + count)

        try:
            yield self.shares()[self.rank], advance
        finally:
            if self._start is start:  # unless a state has been loaded meanwhile
                self._start = whole

    def tickets(self, items: Iterable[int]) -> Iterator[Ticket]:
        return self._source.fetched(map(self._ticket, items))

    def _ticket(self, item: int) -> Ticket:
        addresses = tuple(map(self._source.address, self._items.rows_of(item)))
        conditions = tuple(self._source.scenes.get(each.scene_id, {}).get("conditions", {}) for each in addresses)
        return Ticket(
            addresses, conditions, None if self._items.instances is None else int(self._items.instances[item])
        )

    def _find(self, key: str) -> int:
        items, (image_key, _, instance) = self._items, key.partition("/")
        found: list[int] = np.flatnonzero(np.isin(items.rows, self._source.rows_with_key(image_key))).tolist()
        found = [each for each in found if instance == ("" if items.instances is None else str(items.instances[each]))]
        if not found:
            raise KeyError(key)
        if items.are_groups and items.starts is not None:
            return int(np.searchsorted(items.starts, found[0], "right")) - 1
        return found[0]

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What has to be the same for a state to mean the same."""
        table, items = self._source.table, self._items
        checksum = zlib.crc32(repr((len(items), self._source.mixing)).encode())
        for column in (table["scene_id"][items.rows], table["im_id"][items.rows], table["sensor"][items.rows]):
            checksum = zlib.crc32(column.tobytes(), checksum)
        return {"revision": self.revision, "selection": f"{checksum:08x}", "shuffle": self.shuffle, "seed": self.seed}


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size is None and (distributed := running_distributed()):
        return distributed.get_rank() if rank is None else rank, distributed.get_world_size()
    world_size = 1 if world_size is None else world_size
    if not (0 <= (rank or 0) < world_size) or (rank is None and world_size > 1):
        raise BopkitError(f"rank {rank} is not one of {world_size}", "Give both rank and world_size, or neither.")
    return rank or 0, world_size


def load(
    source: StrPath,
    split: str | None = None,
    *,
    fields: str | Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
    objects: int | str | Iterable[int | str] | None = None,
    min_visibility: float | None = None,
    camera: str | Iterable[str] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    crop: int | None = None,
    crop_margin: float = 1.5,
    groups: bool = False,
    transform: Callable[[Any], Any] | None = None,
    threads: int | None = None,
    cache: StrPath | None = None,
    cache_gb: float = 50,
) -> Dataset:
    """Open one split of a shard folder (a path, hf:// or http(s)://), of other BOP tars, or of a BOP dataset.

    fields: the images to decode, such as ["rgb", "mask_visib"]. By default, all there are.
    where: a value, or a list of them, for each condition that a sample's scene has to meet.
    objects, min_visibility: keep the samples that show one of these (ids or names) at least this much.
    camera: one or more camera suffixes. By default, all but undistorted copies.
    rank, world_size: by default those of torch.distributed, if it is initialised.
    crop: yield each visible instance instead, cut out at this size in pixels.
    groups: yield a list of all of a sweep's samples of one pose and brightness instead.
    transform: applied to each item, in the worker process if there is one.
    threads: how many decode ahead where there are no workers. By default the usable cores, up to 4.
    cache, cache_gb: a folder that keeps what is downloaded, and its limit.
    """
    if crop is not None and not (isinstance(crop, int | np.integer) and 0 < crop <= 1 << 13):
        raise BopkitError(f"crop is {crop!r}", "Give the side of a square in pixels, a whole number from 1 to 8192.")
    if crop is not None and (groups or not crop_margin > 0):
        raise BopkitError("cannot crop so", "Give a crop_margin above 0, and no groups.")
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise BopkitError(f"threads is {threads!r}", "Give 1 or more.")
    if not isinstance(where or {}, Mapping):
        raise BopkitError(f"where is {where!r}", 'Give a dict, such as {"brightness": [5, 25]}.')
    opened = open_source(source, split, cache, cache_gb, across_ranks=True)
    wanted = opened.fields if fields is None else as_list(fields)
    require_known("field", wanted, opened.fields, opened.location)
    items = Selection(camera, where or {}, objects, min_visibility).items(opened, crop is not None, groups)
    cut = None if crop is None else Crop(int(crop), crop_margin)
    decoder = Decoder(wanted, cut, groups, transform, usable_threads() if threads is None else threads)
    return Dataset(opened, items, decoder, bool(shuffle), operator.index(seed), *_rank_and_world_size(rank, world_size))
