"""A dataset's passes: which items come next on this rank, and how far the loop has come."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, Protocol

import numpy as np
from typing_extensions import TypeVar

from bopkit.geometry.arrays import Array
from bopkit.loader import order
from bopkit.loader.progress import Progress, Start, read_state
from bopkit.loader.ranks import Ranks
from bopkit.loader.sample import Sample

Item = TypeVar("Item", covariant=True, default=Sample)


class Decodes(Protocol):
    """What a worker process needs to turn references into items."""

    def decode(self, refs: Iterable[Any]) -> Iterator[Any]: ...


class Dataset(ABC, Generic[Item]):
    """One rank's share of the samples that `bopkit.load` or `bopkit.mix` chose. All ranks together yield an epoch."""

    revision = ""  # the commit, on the Hub
    _kind: str  # "samples", "crops" or "groups"
    _mixes_crops: bool  # whether the items of one image lie apart in the order

    def __init__(self, shuffle: bool, seed: int, ranks: Ranks) -> None:
        self.shuffle, self.seed, self._ranks, self._progress = shuffle, seed, ranks, Progress()
        self._dealt: tuple[Start, list[Array]] | None = None

    @property
    def rank(self) -> int:
        """This process's place among those that share the epoch."""
        return self._ranks.now()[0]

    @property
    def world_size(self) -> int:
        """The number of processes that share the epoch."""
        return self._ranks.now()[1]

    @property
    def epoch(self) -> int:
        """The epoch of the next pass, from `set_epoch` or a loaded state."""
        return self._progress.start.epoch

    def __len__(self) -> int:
        """Count the items that the next pass yields on this rank."""
        self._ranks.refuse_second_sharing()
        return len(self._shares()[self.rank])

    def __iter__(self) -> Iterator[Item]:
        self._join_ranks()
        share = self._shares()[self.rank]
        with self._progress.one_pass(len(share), is_batched=False) as advance:
            for item in self._decoded(share, self.epoch, self._decoding()):
                advance(1)
                yield item

    def __getitem__(self, which: int | str) -> Item:
        """Return an item by its place in this rank's pass, or any chosen item by its key."""
        return self._pick([which])[0]

    def __getitems__(self, several: Iterable[int | str]) -> list[Item]:
        """Return a batch, as a plain DataLoader asks for it. Its samples are downloaded side by side."""
        self._progress.note_uncounted()
        return self._pick(several)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the passes that follow. A state that was loaded for this very epoch still holds."""
        self._progress.set_epoch(operator.index(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Return what the training loop has been given so far, as a few JSON values."""
        epoch, stages = self._progress.reached(self.world_size)
        return {**self._settings, "epoch": epoch, "taken": list(map(list, stages))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make passes yield what was still to come, with any number of ranks and workers, until one reaches the end."""
        self._progress.go_to(read_state(state, self._settings))

    def webdataset(self) -> Any:
        """Return a `webdataset.DataPipeline` of the same items, which a `WebLoader`'s workers share evenly."""
        from webdataset import FluidWrapper  # which imports torch, if that is installed

        from bopkit.loader.webdataset import WorkerShare

        return FluidWrapper(WorkerShare(self))

    # Each kind of dataset numbers its items, and says what the numbers stand for.

    @property
    @abstractmethod
    def _count(self) -> int:
        """The number of items in an epoch, over all ranks."""

    @property
    @abstractmethod
    def _selection(self) -> int:
        """A checksum of what decides the items and their order, apart from `shuffle` and `seed`."""

    @abstractmethod
    def _order(self, epoch: int) -> Array:
        """Return the items of an epoch, over all ranks."""

    @abstractmethod
    def _images(self, items: Array) -> Array:
        """Return a number for each item, which is the same for those that one decoding gives."""

    @abstractmethod
    def _find(self, key: str, epoch: int) -> int: ...

    @abstractmethod
    def _refs(self, items: Array, epoch: int) -> Iterator[Any]: ...

    @abstractmethod
    def _decoding(self, has_threads: bool = True, packs_masks: bool = False) -> Decodes: ...

    @abstractmethod
    def _join_ranks(self) -> None:
        """Make sure that all ranks read the same data, though they may have loaded it before they met."""

    def _shares(self, start: Start | None = None) -> list[Array]:
        """Deal out every rank's items, by default for the next pass."""
        start = (start or self._progress.start).after(self.world_size, 0)
        if self._dealt is None or self._dealt[0] != start:
            *earlier, (world_size, taken) = start.stages
            left = order.remainder(self._order(start.epoch), earlier)
            self._dealt = start, [share[taken:] for share in order.shares(left, world_size)]
        return self._dealt[1]

    def _decoded(self, items: Array, epoch: int, decoder: Decodes) -> Iterator[Any]:
        """Yield these items in their order, while decoding those of one image together."""
        if not self._mixes_crops:
            return decoder.decode(self._refs(items, epoch))
        places = order.by_image(self._images(items))
        return order.restored(places, decoder.decode(self._refs(items[places], epoch)))

    def _pick(self, several: Iterable[int | str]) -> list[Item]:
        epoch = self.epoch
        items = [
            self._find(which, epoch) if isinstance(which, str) else self._shares()[self.rank][operator.index(which)]
            for which in several
        ]
        return list(self._decoded(np.array(items, np.int64), epoch, self._decoding(has_threads=False)))

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What has to be the same for a state to mean the same."""
        settings = {"selection": f"{self._selection:08x}", "shuffle": self.shuffle, "seed": self.seed}
        return {"revision": self.revision, **settings} | ({"mixes_crops": True} if self._mixes_crops else {})
