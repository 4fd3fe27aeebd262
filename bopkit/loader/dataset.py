"""`bopkit.load`."""

import operator
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import tee
from typing import Any, Generic, Literal, TypedDict, overload

import numpy as np
from typing_extensions import TypeVar, Unpack

from bopkit.bop.conditions import as_list
from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import Array
from bopkit.loader import order
from bopkit.loader.decoder import Decoder, ItemRef
from bopkit.loader.items import Items, choose_items
from bopkit.loader.order import Position, read_state
from bopkit.loader.sample import Crop, Sample
from bopkit.remote.address import parse_address
from bopkit.storage.executor import usable_threads
from bopkit.storage.files import StrPath
from bopkit.store import opening
from bopkit.store.base import Mixing, Store, StoredSplit
from bopkit.store.shards import ShardSplit

Item = TypeVar("Item", covariant=True, default=Sample)
Transformed = TypeVar("Transformed")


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
            yield ItemRef(views, conditions, None if instances is None else int(instances[item]))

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


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size is None and (distributed := running_distributed()):
        return distributed.get_rank() if rank is None else rank, distributed.get_world_size()
    world_size = 1 if world_size is None else world_size
    if not (0 <= (rank or 0) < world_size) or (rank is None and world_size > 1):
        raise BopkitError(f"rank {rank} is not one of {world_size}", "Give both rank and world_size, or neither.")
    return rank or 0, world_size


def _open_on_all_ranks(source: StrPath, cache: StrPath | None, cache_gb: float) -> Store:
    """Keep all ranks of torch.distributed, if it is initialised, to one commit of a Hub repo."""
    store = opening.open(source, cache=cache, cache_gb=cache_gb)
    if store.revision and (distributed := running_distributed()):
        # The branch may move between one rank's look and the next. The first to look decides, and none waits:
        # torch's public collectives would hang a job whose ranks load one after another.
        address, shared = parse_address(source), distributed.distributed_c10d._get_default_store()
        commit = shared.compare_set(f"bopkit/{address.repo}@{address.revision}", "", store.revision).decode()
        if commit != store.revision:
            return opening.open_store(source, cache, cache_gb, commit)
    return store


def running_distributed() -> Any:
    module = sys.modules.get("torch.distributed")  # only a program that has imported it can be using it
    return module if module and module.is_available() and module.is_initialized() else None


class _LoadOptions(TypedDict, total=False):
    fields: str | Iterable[str] | None
    where: Mapping[str, Any] | None
    objects: int | str | Iterable[int | str] | None
    min_visibility: float | None
    camera: str | Iterable[str] | None
    shuffle: bool
    seed: int
    rank: int | None
    world_size: int | None
    crop: int | None
    crop_margin: float
    threads: int | None
    cache: StrPath | None
    cache_gb: float


@overload
def load(
    source: StrPath,
    split: str | None = None,
    *,
    groups: Literal[False] = False,
    transform: None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[Sample]: ...
@overload
def load(
    source: StrPath,
    split: str | None = None,
    *,
    groups: Literal[True],
    transform: None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[list[Sample]]: ...
@overload
def load(
    source: StrPath,
    split: str | None = None,
    *,
    groups: bool = False,
    transform: Callable[[Any], Transformed] | None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[Transformed]: ...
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
) -> Dataset[Any]:
    """Open one split as a dataset of samples, in millimetres and OpenCV's axes.

    Args:
        source: Whatever `bopkit.open` takes.
        split: The split's name, unless there is only one.
        fields: The images to decode, such as ["rgb", "mask_visib"]. By default, all there are.
        where: A value, or a list of them, for each condition that a sample's scene has to meet.
        objects, min_visibility: Keep the samples that show one of these (ids or names) at least this much, from 0 to 1.
        camera: One or more camera suffixes. By default, all but undistorted copies.
        shuffle, seed: Give each epoch another order, which depends on the seed and the epoch alone.
        rank, world_size: This process's share. By default those of torch.distributed, if it is initialised.
        crop, crop_margin: Yield each visible instance instead, as a square of `crop` pixels that shows `crop_margin`
            times its visible box.
        groups: Yield a list of all of a sweep's samples of one pose and brightness instead.
        transform: A function that is applied to each item, in the worker process if there is one.
        threads: How many decode ahead where there are no workers. By default the usable cores, up to 4.
        cache, cache_gb: A folder that keeps what is downloaded, and its limit in gigabytes.
    """
    if crop is not None and not (isinstance(crop, int | np.integer) and 0 < crop <= 1 << 13):
        raise BopkitError(f"crop is {crop!r}", "Give the side of a square in pixels, a whole number from 1 to 8192.")
    if crop is not None and (groups or not crop_margin > 0):
        raise BopkitError("cannot crop so", "Give a crop_margin above 0, and no groups.")
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise BopkitError(f"threads is {threads!r}", "Give 1 or more.")
    stored = _open_on_all_ranks(source, cache, cache_gb).split(split)
    if isinstance(stored, ShardSplit):
        stored.store.fetch_descriptions([stored])
    _ = stored.scenes, stored.store.info  # a damaged description is named now, and not in the middle of a pass
    wanted = stored.fields if fields is None else as_list(fields)
    require_known("field", wanted, stored.fields, stored.store.location)
    items = choose_items(stored, stored.chosen(where, camera), objects, min_visibility, crop is not None, groups)
    cut = None if crop is None else Crop(int(crop), crop_margin)
    decoder = Decoder(wanted, cut, groups, transform, usable_threads() if threads is None else threads)
    return Dataset(stored, items, decoder, bool(shuffle), operator.index(seed), *_rank_and_world_size(rank, world_size))
