"""Batches for PyTorch. This is the only module that imports it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from itertools import islice
from typing import Any

import numpy as np

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array
from bopkit.loader.dataset import Dataset
from bopkit.loader.sample import INSTANCE_KEYS
from bopkit.loader.sources import Ticket

try:
    import torch
    from torch.utils.data import DataLoader, default_collate, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("bopkit.torch needs PyTorch: pip install torch", name="torch") from error


class _Ragged:
    """Arrays of several lengths in one tensor: sending each on its own to the main process is slow."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.lengths = [len(array) for array in arrays]
        self.joined = _empty((sum(self.lengths), *arrays[0].shape[1:]), arrays[0].dtype)
        np.concatenate(arrays, out=self.joined.numpy())

    def pin_memory(self) -> "_Ragged":
        self.joined = self.joined.pin_memory()
        return self

    def tensors(self) -> list[torch.Tensor]:
        return list(torch.split(self.joined, self.lengths))


class _SparseMasks:
    """Only the rows of pixels that have any set. Whole masks would be most of what a worker sends."""

    def __init__(self, stacks: Sequence[Array]) -> None:
        self._shapes = [stack.shape for stack in stacks]
        self._used = [stack.any(axis=2) for stack in stacks]
        self._rows = _Ragged([stack[own] for stack, own in zip(stacks, self._used, strict=True)])

    def pin_memory(self) -> list[torch.Tensor]:
        return [each.pin_memory() for each in self.tensors()]

    def tensors(self) -> list[torch.Tensor]:
        stacks = [np.zeros(shape, bool) for shape in self._shapes]
        for stack, used, rows in zip(stacks, self._used, self._rows.tensors(), strict=True):
            stack[used] = rows.numpy()
        return list(map(torch.from_numpy, stacks))


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> torch.Tensor:
    """In a worker it is made in shared memory, where it would otherwise be copied to."""
    like = torch.from_numpy(np.empty(0, dtype))
    if get_worker_info() is None or not all(shape):
        return like.new_empty(shape)
    storage = torch.UntypedStorage._new_shared(int(np.prod(shape)) * dtype.itemsize)  # type: ignore[no-untyped-call]
    return like.set_(storage).view(shape)


def _column(values: list[Any], is_per_instance: bool, sparse: bool) -> Any:
    if all(isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" for value in values):
        forms = {(value.dtype, value.shape[is_per_instance:]) for value in values}
        if len(forms) == 1 and is_per_instance:
            are_masks = values[0].dtype == bool and values[0].ndim == 3
            return _SparseMasks(values) if are_masks and sparse else _Ragged(values)
        if len(forms) == 1:
            stacked = _empty((len(values), *values[0].shape), values[0].dtype)
            np.stack(values, out=stacked.numpy())
            return stacked
    if all(isinstance(value, int | float) for value in values):
        return default_collate(values)
    if not is_per_instance and all(torch.is_tensor(value) and value.shape == values[0].shape for value in values):
        return default_collate(values)
    return [
        torch.from_numpy(np.ascontiguousarray(value)) if isinstance(value, np.ndarray) else value for value in values
    ]


def _pack(items: Sequence[Any], sparse: bool = True) -> Any:
    """`sparse` pays only if another process unpacks it."""
    if isinstance(items[0], list):  # a sweep's groups
        return [_pack(group, sparse) for group in items]
    if not isinstance(items[0], Mapping):
        return default_collate(list(items))
    has_instances = "gt_index" not in items[0]
    keys = dict.fromkeys(key for item in items for key in item)
    return {
        key: _column([item.get(key) for item in items], has_instances and key in INSTANCE_KEYS, sparse) for key in keys
    }


def _unpack(batch: Any) -> Any:
    if isinstance(batch, list):
        return list(map(_unpack, batch))
    if not isinstance(batch, dict):
        return batch
    return {key: each.tensors() if isinstance(each, _Ragged | _SparseMasks) else each for key, each in batch.items()}


def collate(items: Sequence[Any]) -> Any:
    """Images and cameras are stacked. What each instance has becomes a list with one tensor for each sample.

    Values that differ in shape, or that some samples lack, stay lists too.
    """
    return _unpack(_pack(items, sparse=False))


class _Batches:
    """Runs in the main process, so workers hold no state and their number changes nothing."""

    def __init__(self, data: Dataset, batch_size: int, drop_last: bool) -> None:
        self.data, self.batch_size, self.drop_last = data, batch_size, drop_last

    def __len__(self) -> int:
        sizes = [len(share) for share in self.data.shares()]
        if self.drop_last:
            return min(sizes) // self.batch_size
        return -(-(max(sizes) if self.data.shuffle else sizes[self.data.rank]) // self.batch_size)

    def __iter__(self) -> Iterator[list[Ticket]]:
        shares, count = self.data.shares(), len(self)
        own = shares[self.data.rank][: count * self.batch_size]
        tickets = self.data.tickets(own)
        yield from iter(lambda: list(islice(tickets, self.batch_size)), [])
        if len(own) <= (count - 1) * self.batch_size:  # one sample short of the others' last batch
            yield list(self.data.tickets(shares[0][:1]))


class _Decoding:
    """To torch, a dataset whose indices are tickets. A spawned worker gets the decoder, and not the index."""

    def __init__(self, data: Dataset) -> None:
        self._data, self.__getitems__ = data, data.decoder.__getitems__

    def __len__(self) -> int:
        return len(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy, (self._data.decoder,)


class Loader(DataLoader[Any]):
    """A DataLoader that tells its dataset what the training loop has been given."""

    batch_sampler: Any

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        with self.batch_sampler.data.one_pass() as (_, advance):
            for batch in super().__iter__():
                advance(self.batch_sampler.batch_size)
                yield _unpack(batch) if self.collate_fn is _pack else batch


def dataloader(
    data: Dataset,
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
    return Loader(decoding, batch_sampler=batches, num_workers=num_workers, collate_fn=collate_fn or _pack, **options)
