"""Items into a batch of tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from bopkit.bop.layout import MASK_KINDS
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask
from bopkit.loader import handover
from bopkit.loader.mask_stacks import MaskStack
from bopkit.loader.sample import INSTANCE_KEYS


def collate(items: Sequence[Any]) -> Any:
    """Images and cameras are stacked. What each instance has becomes a list with one tensor for each sample.

    Values that differ in shape, or that some samples lack, stay lists too.
    """
    return _batch(items, is_sent=False)


def collate_for_sending(items: Sequence[Any]) -> Any:
    """What arrives in the training process as `collate(items)`. Tensors are made there: sending one is slow."""
    return _batch(items, is_sent=True)


def _batch(items: Sequence[Any], is_sent: bool) -> Any:
    if isinstance(items[0], list):  # a sweep's groups
        return [_batch(group, is_sent) for group in items]
    if not isinstance(items[0], Mapping):
        return default_collate(list(items))
    per_instance = () if "gt_index" in items[0] else INSTANCE_KEYS
    keys = dict.fromkeys(key for item in items for key in item)
    return {key: _column(key, [item.get(key) for item in items], key in per_instance, is_sent) for key in keys}


def _column(key: str, values: list[Any], is_per_instance: bool, is_sent: bool) -> Any:
    def finished(function: Callable[..., Any], *arguments: Any) -> Any:
        return handover.OnArrival(function, *arguments) if is_sent else function(*arguments)

    if is_per_instance and key in MASK_KINDS:
        return [finished(_own_tensor, _packed(value) if is_sent else value) for value in values]
    are_numbers = all(isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" for value in values)
    if are_numbers and len({(value.dtype, value.shape[is_per_instance:]) for value in values}) == 1:
        arrays = values if is_per_instance else [value[None] for value in values]
        shape, dtype = (sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype
        joined, sent = handover.reserve(key, shape, dtype) if is_sent else (np.empty(shape, dtype),) * 2
        np.concatenate(arrays, out=joined)
        return finished(_split, sent, list(map(len, values))) if is_per_instance else finished(torch.from_numpy, sent)
    if all(isinstance(value, int | float) for value in values):
        return finished(default_collate, values)
    if not is_per_instance and all(torch.is_tensor(value) and value.shape == values[0].shape for value in values):
        return default_collate(values)
    return list(map(_own_tensor, values))


def _packed(masks: Any) -> Any:
    """Whole masks would be most of what a worker sends."""
    if isinstance(masks, np.ndarray) and masks.dtype == bool and masks.ndim == 3 and len(masks):
        return MaskStack.of(map(Mask.from_pixels, masks), len(masks))
    return masks


def _own_tensor(value: Any) -> Any:
    value = value.pixels() if isinstance(value, MaskStack) else value
    return torch.from_numpy(np.ascontiguousarray(value)) if isinstance(value, np.ndarray) else value


def _split(joined: Array, lengths: list[int]) -> list[torch.Tensor]:
    return list(torch.split(torch.from_numpy(joined), lengths))
