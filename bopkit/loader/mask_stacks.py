"""A sample's masks as one array, and the few bytes in which they go from a worker to the training process."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Self

from bopkit.geometry.arrays import Array, Bools
from bopkit.geometry.masks import Mask, Window
from bopkit.storage import memory

_MOST_PIXELS = 1 << 33  # of one sample; 500 objects in a 4K frame have half as many


@dataclass(frozen=True, slots=True)
class MaskStack:
    shape: tuple[int, int, int]
    masks: list[Mask]

    @classmethod
    def of(cls, masks: Iterable[Mask], count: int) -> Self:
        rest = iter(masks)
        first = next(rest)
        if count * first.shape[0] * first.shape[1] > _MOST_PIXELS:
            raise ValueError(f"its masks are over the limit of {_MOST_PIXELS:,} pixels in all")
        every = [first, *rest]
        if any(mask.shape != first.shape for mask in every):
            raise ValueError("its masks differ in size")
        return cls((count, *first.shape), every)

    def pixels(self) -> Bools:
        pixels = memory.array(self.shape, bool, cleared=True)
        for layer, mask in zip(pixels, self.masks, strict=True):
            layer[mask.window.slices] = mask.crop
        return pixels

    def __reduce__(self) -> tuple[Any, ...]:
        bits = np.packbits(np.concatenate([mask.crop for mask in self.masks], axis=None))
        return _from_bits, (self.shape, [tuple(mask.window) for mask in self.masks], bits)


def _from_bits(shape: tuple[int, int, int], corners: list[tuple[int, ...]], bits: Array) -> MaskStack:
    pixels, masks = np.unpackbits(bits).view(bool), []
    for window in map(Window._make, corners):
        height, width = window.shape
        masks.append(Mask(shape[1:], window, pixels[: height * width].reshape(height, width)))
        pixels = pixels[height * width :]
    return MaskStack(shape, masks)
