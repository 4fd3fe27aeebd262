"""Batches for PyTorch. Nothing else that users import loads it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from bopkit.bop.conditions import as_list
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array
from bopkit.loader import order
from bopkit.loader.dataset import Dataset, Decodes
from bopkit.loader.progress import Start

try:
    import torch
    from torch.utils.data import DataLoader

    from bopkit.loader.collation import LoaderCollate, collate
    from bopkit.loader.handover import parcel, task
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("bopkit.torch needs PyTorch: pip install torch", name="torch") from error

__all__ = ["Loader", "collate", "dataloader"]

_Lists = Generator[list[Any], None, None]


@dataclass
class _Decoding:
    """To torch, a dataset whose indices are references, or finished items. A worker gets this, and no index."""

    decoder: Decodes | None = None

    def __getitems__(self, refs: list[Any]) -> list[Any]:
        return list(self.decoder.decode(refs)) if self.decoder else refs


@dataclass
class _Tasks:
    """To torch, a batch sampler. It runs in the main process, so workers hold no state."""

    are_sent: bool = False
    lists: Iterable[list[Any]] = ()

    def __iter__(self) -> Iterator[list[Any]]:
        return map(task, self.lists) if self.are_sent else iter(self.lists)


class Loader:
    """The batches that `dataloader` describes.

    It runs torch's DataLoader, but is none itself: Lightning and Accelerate would build one again, with a sampler that
    shares out this rank's share once more.
    """

    def __init__(
        self,
        data: Dataset[Any],
        batch_size: int,
        num_workers: int,
        drop_last: bool,
        collate_fn: Callable[[list[Any]], Any],
        options: Mapping[str, Any],
    ) -> None:
        self.dataset, self.batch_size, self.num_workers, self.drop_last = data, batch_size, num_workers, drop_last
        self.collate_fn, self._options = collate_fn, options
        self.sampler, self.batch_sampler = data, None  # where training frameworks look for `set_epoch`
        self._counts_whole_epochs = False
        self._idle = [self._new_workers()]

    def __len__(self) -> int:
        """Count the batches of the next pass on this rank."""
        data = self.dataset
        return self._count(data._shares(Start(data.epoch) if self._counts_whole_epochs else None))

    def __iter__(self) -> Iterator[Any]:
        data = self.dataset
        data._join_ranks()
        shares, epoch = data._shares(), data.epoch
        count = self._count(shares)
        items = shares[data.rank][: count * self.batch_size]
        if len(items) <= (count - 1) * self.batch_size:  # one sample short of the others' last batch
            items = np.append(items, shares[0][-1:])
        workers = self._idle.pop() if self._idle else self._new_workers()  # persistent ones serve one pass at a time
        try:
            with data._progress.one_pass(count * self.batch_size, is_batched=True) as advance:
                for batch in self._batches(workers, items, epoch):
                    advance(self.batch_size)
                    yield batch
        finally:
            self._idle[:] = self._idle or [workers]

    def set_epoch(self, epoch: int) -> None:
        """Set the dataset's epoch."""
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the dataset's state. Lightning saves it in its checkpoints."""
        return self.dataset.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the dataset's state. `len` then counts a whole epoch, as the frameworks that call this expect."""
        self.dataset.load_state_dict(state)
        self._counts_whole_epochs = True

    def _count(self, shares: list[Array]) -> int:
        sizes = list(map(len, shares))
        if self.drop_last:
            return min(sizes) // self.batch_size
        return -(-(max(sizes) if self.dataset.shuffle else sizes[self.dataset.rank]) // self.batch_size)

    def _new_workers(self) -> Any:
        data, is_regrouped = self.dataset, self.num_workers and self.dataset._mixes_crops
        decoder = data._decoding(not self.num_workers, packs_masks=isinstance(self.collate_fn, LoaderCollate))
        decoding: Any = _Decoding(decoder if self.num_workers else None)
        options = {**self._options, "num_workers": self.num_workers, "collate_fn": self.collate_fn}
        options |= {"collate_fn": parcel, "pin_memory": False} if is_regrouped else {}
        return DataLoader(decoding, batch_sampler=_Tasks(self.num_workers > 0), **options), decoder

    def _batches(self, workers: Any, items: Array, epoch: int) -> Iterator[Any]:
        data, (loader, decoder) = self.dataset, workers
        if not self.num_workers:
            return _run(loader, _lists(data._decoded(items, epoch, decoder), self.batch_size))
        if not data._mixes_crops:
            return _run(loader, _lists(data._refs(items, epoch), self.batch_size))
        # A batch has crops of many images, and each is to be decoded by one worker. So workers are given whole
        # images, and their crops are put into batches here.
        images = data._images(items)
        places = order.by_image(images)
        tasks = _whole_images(data._refs(items[places], epoch), images[places], self.batch_size)
        crops = order.restored(places, chain.from_iterable(_run(loader, tasks)))
        pinning = {name: value for name, value in self._options.items() if name.startswith("pin_memory")}
        finished: Any = _Decoding()
        batcher = DataLoader(
            finished, batch_sampler=_Tasks(), collate_fn=self.collate_fn, generator=torch.Generator(), **pinning
        )
        return _run(batcher, _lists(crops, self.batch_size))


def _run(loader: Any, lists: _Lists) -> Iterator[Any]:
    loader.batch_sampler.lists = lists
    with closing(lists):  # which stops downloads
        yield from loader


def _lists(items: Iterator[Any], size: int) -> _Lists:
    while part := list(islice(items, size)):
        yield part


def _whole_images(refs: Iterator[Any], images: Array, size: int) -> _Lists:
    """Cut references into lists of `size` or a few more, never between two of one image."""
    part: list[Any] = []
    for ref, ends_image in zip(refs, np.diff(images, append=-1) != 0, strict=True):
        part.append(ref)
        if ends_image and len(part) >= size:
            yield part
            part = []
    if part:
        yield part


def dataloader(
    data: Dataset[Any],
    batch_size: int = 1,
    num_workers: int = 0,
    *,
    drop_last: bool = False,
    lists: str | Iterable[str] = (),
    collate_fn: Callable[[list[Any]], Any] | None = None,
    **options: Any,
) -> Loader:
    """Make batches of `data`, which are the same for any number of workers.

    If `data` is shuffled, every rank gets the same number of batches: one that would be a batch short gets a
    last one with a single repeated sample. If it is not shuffled, nothing is repeated.

    Args:
        data: What `bopkit.load` or `bopkit.mix` returned.
        batch_size, num_workers: As for torch's DataLoader.
        drop_last: Give all ranks the same number of full batches instead.
        lists: The keys that a transform adds and that are not to be stacked, since their shape varies.
        collate_fn: Your own function from a list of items to a batch, in place of `collate`.
        options: Further arguments of torch's DataLoader, such as `pin_memory`.
    """
    if refused := sorted(options.keys() & {"shuffle", "sampler", "batch_sampler", "in_order"}):
        raise BopkitError(f"dataloader takes no {refused[0]}", "`bopkit.load` decides the order and the rank's share.")
    if batch_size < 1:
        raise BopkitError(f"batch_size is {batch_size}", "Give 1 or more.")
    if lists and collate_fn:
        raise BopkitError("dataloader takes lists or collate_fn, not both", "Give `lists` to `bopkit.torch.collate`.")
    collate_fn = collate_fn or LoaderCollate(data._kind == "crops", frozenset(as_list(lists)))
    return Loader(data, batch_size, num_workers, drop_last, collate_fn, options)
