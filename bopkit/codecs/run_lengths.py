"""The mask members: uncompressed COCO run lengths, by instance index."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from bopkit.codecs.images import MAX_PIXELS
from bopkit.geometry.masks import Mask
from bopkit.storage.documents import dumps


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int]


_DECODER = msgspec.json.Decoder(dict[int, _Runs])


def encode_masks(masks: Iterable[Mask]) -> bytes:
    return dumps({i: {"counts": mask.run_lengths(), "size": mask.shape} for i, mask in enumerate(masks)})


def decode_masks(data: bytes | memoryview, count: int) -> Iterator[Mask]:
    """Raises ValueError as `read_runs` does."""
    return (expand(*runs) for runs in read_runs(data, count))


def read_runs(data: bytes | memoryview, count: int) -> Iterator[tuple[list[int], int, int]]:
    """Runs, height and width. Raises ValueError unless there are `count` masks that each fill a sane image."""
    try:
        masks = _DECODER.decode(data)
    except RecursionError:
        raise ValueError("values are nested too deeply") from None
    if masks.keys() != set(range(count)):
        raise ValueError(f"the masks are not those of {count} poses")
    for index in range(count):
        (height, width), counts = masks[index].size, masks[index].counts
        if min(height, width) < 1 or height * width > MAX_PIXELS:
            raise ValueError(f"mask {index} claims {width}x{height} pixels")
        if sum(counts) != height * width or min(counts) < 0:
            raise ValueError(f"the run lengths of mask {index} do not fill {width}x{height} pixels")
        yield counts, height, width


def expand(counts: list[int], height: int, width: int) -> Mask:
    """Expand only the columns from the first run of the object to its last."""
    if len(counts) == 1:
        return Mask.from_crop((height, width), np.zeros((0, 0), bool))
    runs = np.array(counts)
    left, runs[0] = divmod(counts[0], height)
    if len(runs) % 2:
        runs[-1] %= height
    is_set = np.zeros(len(runs), bool)
    is_set[1::2] = True
    return Mask.from_crop((height, width), np.repeat(is_set, runs).reshape(-1, height).T, left=left)


def is_inverted(area: int, pixels: int, stated_area: float) -> bool:
    """Whether it is the complement of a mask that has the area in gt_info.

    bop_toolkit's encoder inverts a mask whose first pixel is set, and published shards have such masks.
    """
    is_cut_off = pixels - area <= stated_area < area / 2  # px_count_all also counts what is outside the image
    return is_cut_off or 10 * abs(pixels - area - stated_area) < abs(area - stated_area)
