"""Masks in COCO's files, whose run lengths are a list of numbers or a compressed text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from bopkit.codecs.images import MAX_PIXELS
from bopkit.codecs.run_lengths import expand
from bopkit.geometry.arrays import Ints
from bopkit.geometry.masks import Mask

NO_SIZE = (0, 0)


class Segmentation(msgspec.Struct, gc=False):
    """A mask as it is in the file. Its run lengths are parsed on request, since most are never needed."""

    size: tuple[int, int] = NO_SIZE  # height and width; bop_toolkit writes {} where there is no mask
    counts: msgspec.Raw = msgspec.Raw(b"[]")


class RunLengths(NamedTuple):
    """A mask column by column, in runs that begin with the background."""

    shape: tuple[int, int]
    ends: Ints  # the number of pixels up to the end of each run
    area: int

    def mask(self) -> Mask:
        return expand(np.diff(self.ends, prepend=0).tolist(), *self.shape)


@dataclass(frozen=True, slots=True)
class RunTable:
    """The run lengths of many masks, end to end."""

    shapes: Ints
    starts: Ints  # of each mask's `ends`, and one more
    ends: Ints
    areas: Ints  # -1 for a mask that is damaged, or does not fill an image of its size

    @classmethod
    def parsed(cls, segmentations: Sequence[Segmentation]) -> "RunTable":
        from bopkit.codecs.coco_kernels import parse_counts  # Numba takes half a second to start

        sizes = chain.from_iterable([segmentation.size for segmentation in segmentations])
        shapes = np.fromiter(sizes, float).reshape(-1, 2).clip(0, MAX_PIXELS + 1).astype(np.int64)
        pixels, texts = shapes[:, 0] * shapes[:, 1], [segmentation.counts for segmentation in segmentations]
        data, text_ends = np.frombuffer(b"".join(texts), np.uint8), np.fromiter(map(len, texts), np.int64).cumsum()
        return cls(shapes, *parse_counts(data, text_ends, np.where(pixels <= MAX_PIXELS, pixels, 0)))

    @classmethod
    def joined(cls, masks: Sequence[RunLengths]) -> "RunTable":
        shapes = np.array([mask.shape for mask in masks], np.int64).reshape(-1, 2)
        starts, areas = np.cumsum([0, *(len(mask.ends) for mask in masks)]), np.array([m.area for m in masks], np.int64)
        return cls(shapes, starts, np.concatenate([np.zeros(0, np.int64), *(mask.ends for mask in masks)]), areas)

    def masks(self) -> list[RunLengths]:
        columns = self.shapes.tolist(), self.starts[:-1].tolist(), self.starts[1:].tolist(), self.areas.tolist()
        rows = zip(*columns, strict=True)
        return [RunLengths(tuple(shape), self.ends[start:stop], area) for shape, start, stop, area in rows]

    def overlaps(self, rows: Ints, other: "RunTable", other_rows: Ints) -> Ints:
        """Count the pixels that each of these masks shares with its partner in another table."""
        from bopkit.codecs.coco_kernels import count_overlaps

        return count_overlaps(self.starts, self.ends, rows, other.starts, other.ends, other_rows)
