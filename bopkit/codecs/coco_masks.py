"""Masks in COCO's files, whose run lengths are a list of numbers or a compressed text."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from bopkit.codecs.images import MAX_PIXELS
from bopkit.codecs.run_lengths import expand
from bopkit.geometry.arrays import Ints
from bopkit.geometry.masks import Mask

_MOST_LETTERS = 7  # of one number, at five bits each


class Segmentation(msgspec.Struct, gc=False):
    """A mask as it is in the file. Its run lengths are parsed on request, since most are never needed."""

    size: tuple[int, int] | None = None  # height and width; bop_toolkit writes {} where there is no mask
    counts: msgspec.Raw = msgspec.Raw(b"[]")


class RunLengths(NamedTuple):
    """A mask column by column, in runs that begin with the background."""

    shape: tuple[int, int]
    ends: Ints  # the number of pixels up to the end of each run

    @property
    def area(self) -> int:
        return int((self.ends[1::2] - self.ends[:-1:2]).sum())

    def overlap(self, other: "RunLengths") -> int:
        """Count the pixels that both masks cover."""
        covered = np.zeros(len(other.ends))
        covered[1::2] = other.ends[1::2] - other.ends[:-1:2]
        covered_before = np.interp(self.ends, other.ends, covered.cumsum())
        return int((covered_before[1::2] - covered_before[:-1:2]).sum())

    def mask(self) -> Mask:
        return expand(np.diff(self.ends, prepend=0).tolist(), *self.shape)


_COUNTS = msgspec.json.Decoder(list[int] | str)
_BATCH = 256


def parse_masks(segmentations: Sequence[Segmentation]) -> Iterator[RunLengths | None]:
    """Yield each mask's runs, or None if they are damaged or do not fill an image of the stated size."""
    for start in range(0, len(segmentations), _BATCH):
        batch = segmentations[start : start + _BATCH]
        parsed = [_parse(segmentation.counts) for segmentation in batch]
        inflated = _inflate([counts for counts in parsed if isinstance(counts, bytes)])
        for segmentation, counts in zip(batch, parsed, strict=True):
            lengths = next(inflated) if isinstance(counts, bytes) else counts
            height, width = segmentation.size or (0, 0)
            is_sane = height > 0 and 0 < height * width <= MAX_PIXELS and len(lengths)
            # Without a sign, a negative length is a huge one.
            is_sane = is_sane and int(lengths.view(np.uint64).max()) <= MAX_PIXELS
            ends = lengths.cumsum()
            yield RunLengths((height, width), ends) if is_sane and ends[-1] == height * width else None


def _parse(counts: msgspec.Raw) -> Ints | bytes:
    try:
        parsed = _COUNTS.decode(counts)
        if isinstance(parsed, list):
            return np.frombuffer(array("q", parsed), np.int64)
        if "0" <= parsed[-1:] < "P":  # any other letter says that its number goes on
            return parsed.encode("ascii")
    except (ValueError, OverflowError):
        pass
    return np.zeros(0, np.int64)


def _inflate(texts: list[bytes]) -> Iterator[Ints]:
    """Undo COCO's compression. A letter has five bits of a signed number, and a sixth that says whether more follow."""
    codes = np.frombuffer(b"".join(texts), np.uint8) - np.uint8(ord("0"))
    lasts = np.flatnonzero(codes & 32 == 0)
    numbers = (codes[lasts] & 31 ^ 16).astype(np.int64) - 16
    letters, longer = np.diff(lasts, prepend=-1), np.arange(len(lasts))
    for back in range(1, _MOST_LETTERS):
        longer = longer[letters[longer] > back]
        numbers[longer] = numbers[longer] << 5 | codes[lasts[longer] - back] & 31
    for start, stop in pairwise([0, *np.searchsorted(lasts, np.cumsum(list(map(len, texts)))).tolist()]):
        lengths = numbers[start:stop]
        for every_other in (lengths[1::2], lengths[2::2]):  # from the fourth on, a number is added to the last but one
            every_other.cumsum(out=every_other)
        yield lengths
