"""Items into a batch of tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from bopkit.bop.layout import MASK_KINDS
from bopkit.geometry.masks import Mask
from bopkit.loader import handover
from bopkit.loader.mask_stacks import MaskStack
from bopkit.loader.sample import INSTANCE_KEYS


def collate(items: Sequence[Any]) -> Any:
    """Images and cameras are stacked. What each instance has becomes a list with one tensor for each sample.

    Values that differ in shape, or that some samples lack, stay lists too.
    """
    return _batch(items, are_crops=False, is_sent=False)


@dataclass(frozen=True, slots=True)
class LoaderCollate:
    """`collate` for `dataloader`. A worker leaves making the tensors to the training process: sending one is slow."""

    are_crops: bool

    def __call__(self, items: Sequence[Any]) -> Any:
        return _batch(items, self.are_crops, is_sent=get_worker_info() is not None)


def _batch(items: Sequence[Any], are_crops: bool, is_sent: bool) -> Any:
    first = items[0]
    if isinstance(first, list) and all(isinstance(part, Mapping | tuple | list) for part in first):  # a sweep's groups
        return [_batch(group, are_crops, is_sent) for group in items]
    if not isinstance(first, Mapping):
        return default_collate(list(items))
    is_one_instance = are_crops or "gt_index" in first or np.isscalar(first.get("obj_id"))
    per_instance = () if is_one_instance else INSTANCE_KEYS
    keys = dict.fromkeys(key for item in items for key in item)
    return {key: _column(key, [item.get(key) for item in items], key in per_instance, is_sent) for key in keys}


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
            tensor = torch.from_numpy(joined := np.empty(shape, dtype))
        np.concatenate(arrays, out=joined)
        return finished(_split, tensor, list(map(len, values))) if is_per_instance else tensor
    if all(isinstance(value, int | float) for value in values):
        return finished(default_collate, values)
    if not is_per_instance and all(torch.is_tensor(value) and value.shape == values[0].shape for value in values):
        return default_collate(values)
    return list(map(_copied_tensor, values))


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
