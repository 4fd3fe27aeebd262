"""Batches for PyTorch. Nothing else that users import loads it."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any

from bopkit.errors import BopkitError
from bopkit.loader.dataset import Dataset
from bopkit.loader.decoder import ItemRef

try:
    from torch.utils.data import DataLoader

    from bopkit.loader.collation import LoaderCollate, collate
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("bopkit.torch needs PyTorch: pip install torch", name="torch") from error

__all__ = ["Loader", "collate", "dataloader"]


class _Batches:
    """Runs in the main process, so workers hold no state and their number changes nothing."""

    def __init__(self, data: Dataset[Any], batch_size: int, drop_last: bool) -> None:
        self.data, self.batch_size, self.drop_last = data, batch_size, drop_last

    def __len__(self) -> int:
        sizes = [len(share) for share in self.data._shares()]
        if self.drop_last:
            return min(sizes) // self.batch_size
        return -(-(max(sizes) if self.data.shuffle else sizes[self.data.rank]) // self.batch_size)

    def __iter__(self) -> Iterator[list[ItemRef]]:
        shares, count = self.data._shares(), len(self)
        share = shares[self.data.rank][: count * self.batch_size]
        refs = self.data._refs(share)
        yield from iter(lambda: list(islice(refs, self.batch_size)), [])
        if len(share) <= (count - 1) * self.batch_size:  # one sample short of the others' last batch
            yield list(self.data._refs(shares[0][:1]))


class _Decoding:
    """To torch, a dataset whose indices are references. A spawned worker gets the decoder, and not the index."""

    def __init__(self, data: Dataset[Any]) -> None:
        self._data, self.decoder = data, replace(data._decoder, threads=1)

    def __len__(self) -> int:
        return len(self._data)

    def __getitems__(self, refs: list[ItemRef]) -> list[Any]:
        return self.decoder.__getitems__(refs)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy, (self.decoder,)


class Loader(DataLoader[Any]):
    """A DataLoader that tells its dataset what the training loop has been given."""

    batch_sampler: Any
    dataset: Any

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        data = self.batch_sampler.data
        threads = 1 if self.num_workers else data._decoder.threads
        packs_masks = isinstance(self.collate_fn, LoaderCollate)
        self.dataset.decoder = replace(data._decoder, threads=threads, packs_masks=packs_masks)
        with data._one_pass() as (_, advance):
            for batch in super().__iter__():
                advance(self.batch_sampler.batch_size)
                yield batch


def dataloader(
    data: Dataset[Any],
    batch_size: int = 1,
    num_workers: int = 0,
    *,
    drop_last: bool = False,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    **options: Any,
) -> Loader:
    """Batches of `data`, the same for any number of workers. `options` go to torch's DataLoader.

    If `data` is shuffled, every rank gets the same number of batches: one that would be a batch short gets a
    last one with a single repeated sample. With `drop_last` all get the same number of full batches instead.
    If it is not shuffled, nothing is repeated.
    """
    if refused := sorted(options.keys() & {"shuffle", "sampler", "batch_sampler", "in_order"}):
        raise BopkitError(f"dataloader takes no {refused[0]}", "`bopkit.load` decides the order and the rank's share.")
    if batch_size < 1:
        raise BopkitError(f"batch_size is {batch_size}", "Give 1 or more.")
    batches = _Batches(data, batch_size, drop_last)
    decoding: Any = _Decoding(data)
    collate_fn = collate_fn or LoaderCollate(are_crops=data._decoder.crop is not None)
    return Loader(decoding, batch_sampler=batches, num_workers=num_workers, collate_fn=collate_fn, **options)
