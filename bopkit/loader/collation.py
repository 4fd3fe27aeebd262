"""Items into a batch of tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from bopkit.bop.conditions import as_list
from bopkit.bop.layout import MASK_KINDS
from bopkit.errors import BopkitError, some
from bopkit.geometry.masks import Mask
from bopkit.loader import handover
from bopkit.loader.mask_stacks import MaskStack
from bopkit.loader.sample import INSTANCE_KEYS, Sample
from bopkit.storage import memory


def collate(items: Sequence[Any], lists: str | Iterable[str] = ()) -> Any:
    """Make one batch of samples. Images and cameras are stacked, and per-object values become a list of tensors.

    Images that differ in size, or that some samples lack, stay lists too. What a transform adds is always stacked,
    unless its key is among `lists`.
    """
    return _batch(items, are_crops=False, lists=frozenset(as_list(lists)), is_sent=False)


@dataclass(frozen=True, slots=True)
class LoaderCollate:
    """`collate` for `dataloader`. A worker leaves making the tensors to the training process: sending one is slow."""

    are_crops: bool
    lists: frozenset[str]

    def __call__(self, items: Sequence[Any]) -> Any:
        return _batch(items, self.are_crops, self.lists, is_sent=get_worker_info() is not None)


def _batch(items: Sequence[Any], are_crops: bool, lists: frozenset[str], is_sent: bool) -> Any:
    first = items[0]
    if isinstance(first, list) and all(isinstance(part, Mapping | tuple | list) for part in first):  # a sweep's groups
        return [_batch(group, are_crops, lists, is_sent) for group in items]
    if not isinstance(first, Mapping):
        return default_collate(list(items))
    is_one_instance = are_crops or "gt_index" in first or np.isscalar(first.get("obj_id"))
    per_instance = () if is_one_instance else INSTANCE_KEYS
    batch = {}
    for key in dict.fromkeys(key for item in items for key in item):
        values = [item.get(key) for item in items]
        batch[key] = (
            list(map(_copied_tensor, values)) if key in lists else _column(key, values, key in per_instance, is_sent)
        )
    return batch


def _column(key: str, values: list[Any], is_per_instance: bool, is_sent: bool) -> Any:
    def finished(function: Callable[..., Any], *arguments: Any) -> Any:
        return handover.OnArrival(function, *arguments) if is_sent else function(*arguments)

    if is_per_instance and key in MASK_KINDS:
        return [finished(_copied_tensor, _packed(value) if is_sent else value) for value in values]
    are_numbers = all(isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" for value in values)
    if are_numbers and len({(value.dtype, value.shape[is_per_instance:]) for value in values}) == 1:
        arrays = values if is_per_instance else [value[None] for value in values]
        shape, dtype = (sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype
        if is_sent:
            joined, tensor = handover.reserve(key, shape, dtype)
        else:
            tensor = torch.from_numpy(joined := memory.array(shape, dtype))
        np.concatenate(arrays, out=joined)
        return finished(_split, tensor, list(map(len, values))) if is_per_instance else tensor
    if all(isinstance(value, int | float) for value in values):
        return finished(default_collate, values)
    if not is_per_instance and all(torch.is_tensor(value) and value.shape == values[0].shape for value in values):
        return default_collate(values)
    if key not in Sample.__annotations__ and any(map(_is_numeric, values)):  # or its type would depend on the batch
        found = some(dict.fromkeys(map(_described, values)), 3)
        hint = f"Give `dataloader` or `collate` lists=[{key!r}], to get a list of them in every batch."
        raise BopkitError(f"cannot stack {key!r}, which differs between samples: {found}", hint)
    return list(map(_copied_tensor, values))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float | torch.Tensor)


def _described(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"{value.dtype} {tuple(value.shape)}"
    return "missing" if value is None else type(value).__name__


def _packed(masks: Any) -> Any:
    """Whole masks would be most of what a worker sends."""
    if isinstance(masks, np.ndarray) and masks.dtype == bool and masks.ndim == 3 and len(masks):
        return MaskStack.of(map(Mask.from_pixels, masks), len(masks))
    return masks


def _copied_tensor(value: Any) -> Any:
    if isinstance(value, MaskStack):
        return torch.from_numpy(value.pixels())
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value


def _split(joined: torch.Tensor, lengths: list[int]) -> list[torch.Tensor]:
    return list(joined.split_with_sizes(lengths))
