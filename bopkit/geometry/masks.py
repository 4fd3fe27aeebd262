"""Pixel windows, and masks that store only the window they cover."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

from bopkit.geometry.arrays import Array, Bools, Ints

_MASKS_AT_ONCE = 64  # whose boxes are held against all the others


class Window(NamedTuple):
    """The pixels with left <= x < right and top <= y < bottom. It may reach outside the image."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def is_empty(self) -> bool:
        return self.right <= self.left or self.bottom <= self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def shifted(self, x: int, y: int) -> "Window":
        return Window(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def slices_in(self, outer: "Window") -> tuple[slice, slice]:
        """Return where this window lies in an array that covers `outer`."""
        (left, top, right, bottom), (x, y, _, _) = self, outer
        if right <= left or bottom <= top:
            return NO_PIXELS.slices
        return slice(top - y, bottom - y), slice(left - x, right - x)

    def intersection(self, other: "Window") -> "Window":
        left, right = max(self.left, other.left), min(self.right, other.right)
        top, bottom = max(self.top, other.top), min(self.bottom, other.bottom)
        return Window(left, top, right, bottom) if left < right and top < bottom else NO_PIXELS

    def holds(self, other: "Window") -> bool:
        return other.is_empty or self.intersection(other) == other

    def hull(self, other: "Window") -> "Window":
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        return Window(
            min(self.left, other.left),
            min(self.top, other.top),
            max(self.right, other.right),
            max(self.bottom, other.bottom),
        )


NO_PIXELS = Window(0, 0, 0, 0)


def tight_window(pixels: Bools) -> Window:
    """Return the smallest window that holds every set pixel."""
    (rows,) = np.logical_or.reduce(pixels, axis=1).nonzero()
    if not len(rows):
        return NO_PIXELS
    top, bottom = int(rows[0]), int(rows[-1]) + 1
    (columns,) = np.logical_or.reduce(pixels[top:bottom], axis=0).nonzero()
    return Window(int(columns[0]), top, int(columns[-1]) + 1, bottom)


@dataclass(frozen=True, slots=True)
class Mask:
    """A binary image of `shape` (height, width) that is `crop` inside `window` and unset elsewhere."""

    shape: tuple[int, int]
    window: Window
    crop: Bools

    @classmethod
    def from_crop(cls, shape: tuple[int, int], pixels: Bools, left: int = 0, top: int = 0) -> Self:
        """Make the mask that has `pixels` at (left, top), with its window drawn tight."""
        tight = tight_window(pixels)
        return cls(shape, NO_PIXELS if tight.is_empty else tight.shifted(left, top), pixels[tight.slices])

    @classmethod
    def from_pixels(cls, pixels: Bools) -> Self:
        return cls.from_crop((pixels.shape[0], pixels.shape[1]), pixels)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.crop))

    def pixels(self) -> Bools:
        pixels = np.zeros(self.shape, bool)
        pixels[self.window.slices] = self.crop
        return pixels

    def overlap(self, other: "Mask") -> int:
        shared = self.window.intersection(other.window)
        both = self.crop[shared.slices_in(self.window)] & other.crop[shared.slices_in(other.window)]
        return int(np.count_nonzero(both))

    def without(self, window: Window, pixels: Bools) -> "Mask":
        """Return this mask less the set ones of `pixels`, which cover `window`."""
        shared, crop = self.window.intersection(window), self.crop.copy()
        crop[shared.slices_in(self.window)] &= ~pixels[shared.slices_in(window)]
        return Mask.from_crop(self.shape, crop, self.window.left, self.window.top)

    def run_lengths(self) -> Ints:
        """Return COCO's uncompressed counts: column by column, beginning with the background."""
        height, width = self.shape
        rows, columns = self.crop.shape
        padded = np.zeros((columns, rows + 2), bool)
        padded[:, 1:-1] = self.crop.T
        x, y = np.divmod((padded[:, 1:] != padded[:, :-1]).ravel().nonzero()[0], rows + 1)
        edges = (x + self.window.left) * height + y + self.window.top
        if rows == height:  # a run that leaves at the bottom and comes back at the top is one run
            joined = np.flatnonzero(edges[1:] == edges[:-1])
            edges = np.delete(edges, np.concatenate([joined, joined + 1]))
        bounds = np.concatenate(([0], edges[edges < height * width], [height * width]))
        return bounds[1:] - bounds[:-1]


def large_overlaps(
    masks: Sequence[Mask], areas: Sequence[float], share: float, depth: Array | None
) -> Iterator[tuple[int, int, Window, Bools]]:
    """Yield the pairs of masks that share more than this of the smaller of their `areas`, and the pixels they share.

    With a depth image, only pixels that have a measurement count.
    """
    boxes, limits = np.array([mask.window for mask in masks], np.int64).reshape(-1, 4), share * np.asarray(areas)
    for start in range(0, len(masks), _MASKS_AT_ONCE):
        some = np.s_[start : start + _MASKS_AT_ONCE, None]
        sides = np.minimum(boxes[:, 2:], boxes[some][..., 2:]) - np.maximum(boxes[:, :2], boxes[some][..., :2])
        may_overlap = np.maximum(sides, 0).prod(axis=2) > np.minimum(limits, limits[some])
        for first, second in (np.argwhere(np.triu(may_overlap, start + 1)) + np.array([start, 0])).tolist():
            one, other = masks[first], masks[second]
            window = one.window.intersection(other.window)
            shared = one.crop[window.slices_in(one.window)] & other.crop[window.slices_in(other.window)]
            if depth is not None:
                shared &= depth[window.slices] > 0
            if np.count_nonzero(shared) > min(limits[first], limits[second]):
                yield first, second, window, shared
