"""Finding the images of one pose that do not belong with the others: unsettled frames, and a scene that moved."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bopkit.errors import some
from bopkit.geometry.arrays import Array, Bools, Floats

_THUMBNAIL_WIDTH_PX = 320
_BLOCK_PX = 10
# Levels are out of 255.
_BLACK, _CLIPPED = 12, 245
_TEXTURED = 10  # a block's standard deviation
_AXES = ("brightness", "exposure", "gain")


class ColourCondition(NamedTuple):
    brightness: int
    name: str
    exposure: int | None
    gain: int | None

    def __str__(self) -> str:
        return f"B{self.brightness} {self.name}"


class ColourSummary(NamedTuple):
    level: float
    blocks: Floats  # (blocks, pixels) of a thumbnail, each less its mean
    usable: Bools  # for each block: neither black nor clipped


def summarise_colour(pixels: Array) -> ColourSummary:
    import cv2

    scale = 255 / np.iinfo(pixels.dtype).max
    # One channel, because a grey made of three bends wherever one of them clips.
    green = np.ascontiguousarray(pixels if pixels.ndim == 2 else pixels[..., 1])
    factor = math.ceil(green.shape[1] / _THUMBNAIL_WIDTH_PX)
    size = max(1, green.shape[1] // factor), max(1, green.shape[0] // factor)
    thumbnail = cv2.resize(green, size, interpolation=cv2.INTER_AREA).astype(np.float32) * scale
    blocks = _blocks(cv2.blur(thumbnail, (2, 2)))
    means = blocks.mean(axis=1, keepdims=True)
    usable = (means[:, 0] > _BLACK) & (_blocks(thumbnail).max(axis=1) < _CLIPPED)
    return ColourSummary(_level(pixels), (blocks - means).astype(np.float16), usable)


def _level(pixels: Array) -> float:
    import cv2

    means = cv2.mean(np.ascontiguousarray(pixels))[: 1 if pixels.ndim == 2 else 3]
    return float(np.mean(means) * 255 / np.iinfo(pixels.dtype).max)


def stray_shots(shots: Mapping[str, Array]) -> list[str]:
    """Name the auto-exposure shots that are off. All should end at about one level, whatever gain they start at."""
    levels = {name: _level(pixels) for name, pixels in shots.items()}
    typical = float(np.median(list(levels.values())))
    strays = [name for name, level in levels.items() if abs(level - typical) > 5 + 0.3 * typical]
    return [f"not settled: {some(strays)} far from the other auto-exposure shots"] if strays else []


def _blocks(image: Array) -> Array:
    rows, columns = (length // _BLOCK_PX for length in image.shape)
    tiled = image[: rows * _BLOCK_PX, : columns * _BLOCK_PX].reshape(rows, _BLOCK_PX, columns, _BLOCK_PX)
    return tiled.swapaxes(1, 2).reshape(rows * columns, _BLOCK_PX**2)


def summarise_depth(steps: Array, depth_scale: float) -> Floats:
    stride = math.ceil(steps.shape[1] / _THUMBNAIL_WIDTH_PX)
    depth_mm: Floats = steps[::stride, ::stride] * np.float32(depth_scale)
    return depth_mm


def find_problems(
    colours: Mapping[ColourCondition, ColourSummary], depths: Mapping[tuple[int, int], Floats]
) -> list[str]:
    """Say which images of one pose had not settled or show motion. `depths` is by brightness and mode."""
    problems = []
    if unsettled := list(_unsettled({shot: summary.level for shot, summary in colours.items()})):
        problems.append(f"not settled: {some(unsettled, 3)}")
    if moved := [*_moved_in_colour(colours), *_moved_in_depth(depths)]:
        problems.append(f"the scene moved: {some(moved, 2)}")
    return problems


def _unsettled(levels: Mapping[ColourCondition, float]) -> Iterator[str]:
    """Blame the frames that explain the most, since one bad frame upsets up to three axes."""
    upset = dict(_out_of_order(levels))
    while upset:
        ((culprit, _),) = Counter(shot for pair in upset for shot in pair).most_common(1)
        yield next(text for pair, text in upset.items() if culprit in pair)
        upset = {pair: text for pair, text in upset.items() if culprit not in pair}


def _out_of_order(
    levels: Mapping[ColourCondition, float],
) -> Iterator[tuple[tuple[ColourCondition, ColourCondition], str]]:
    for axis in _AXES:
        lines = defaultdict(list)
        for shot in sorted(levels, key=lambda shot: getattr(shot, axis) or 0):
            if shot.exposure is not None:  # auto-exposure evens the light out
                lines[tuple(getattr(shot, other) for other in _AXES if other != axis)].append(shot)
        rises = {
            key: [levels[more] / max(levels[less], 1) - 1 for less, more in pairwise(line)]
            for key, line in lines.items()
        }
        for key, line in lines.items():
            for index, (less, more) in enumerate(pairwise(line)):
                level, line_rises = levels[less], rises[key]
                if levels[more] < 0.97 * level - 2:
                    yield (more, less), f"{more} is darker than {less}"
                elif (
                    abs(line_rises[index]) < 0.005 and 2 * _BLACK < level < 200
                ):  # near black and white, that is natural
                    # The frame still has the setting before it, if the steps around it or beside it do rise.
                    beside = [rise for other, steps in rises.items() if other != key for rise in steps]
                    around = line_rises[max(0, index - 1) : index] + line_rises[index + 1 : index + 2]
                    if min(around or [np.median(beside or [0])]) > 0.15:
                        yield (more, less), f"{more} is no brighter than {less}"


def _moved_in_colour(colours: Mapping[ColourCondition, ColourSummary]) -> Iterator[str]:
    """Hold each image against the best exposed one of its light, and those against each other."""
    references = []
    for brightness in sorted({shot.brightness for shot in colours}):
        shots = [shot for shot in colours if shot.brightness == brightness]
        references.append(max(shots, key=lambda shot: _contrast(colours[shot])))
        for shot in shots:
            if _differs(colours[shot], colours[references[-1]]):
                yield f"{shot} differs from {references[-1]}"
    for dimmer, brighter in pairwise(references):
        if _differs(*sorted((colours[dimmer], colours[brighter]), key=_contrast)):
            yield f"{brighter} differs from {dimmer}"


def _contrast(summary: ColourSummary) -> float:
    return float(summary.blocks[summary.usable].astype(np.float32).std(axis=1).sum())


def _differs(image: ColourSummary, reference: ColourSummary) -> bool:
    """Say whether a block has changed by more than the factor and the offset that light and exposure explain."""
    both = image.usable & reference.usable
    if both.sum() < 4:
        return False
    first, second = image.blocks[both].astype(np.float32), reference.blocks[both].astype(np.float32)
    first_variance, second_variance = np.square(first).mean(axis=1), np.square(second).mean(axis=1)
    explained = np.square((first * second).mean(axis=1).clip(0)) / (first_variance * second_variance + 1e-6)
    residual = np.sqrt(first_variance * (1 - explained).clip(0))
    stands_out = (residual > max(4, 4 * np.median(residual))) & (explained < 0.75)
    textured = np.minimum(first_variance, second_variance) > _TEXTURED**2
    return bool(stands_out.sum() >= 2 or (textured.sum() >= 8 and np.median(explained[textured]) < 0.6))


def _moved_in_depth(depths: Mapping[tuple[int, int], Floats]) -> Iterator[str]:
    """Name the depth images with a solid patch of change. Sensors flicker along edges and in single pixels."""
    import cv2

    if len(depths) < 2:
        return
    stack = np.sort(np.stack(list(depths.values())), axis=0)
    measured = (stack > 0).sum(axis=0)
    typical_mm = np.take_along_axis(stack, (len(stack) - 1 - measured // 2).clip(0)[None], axis=0)[0]
    for (brightness, mode), depth_mm in depths.items():
        changed = (depth_mm > 0) & (np.abs(depth_mm - typical_mm) > np.maximum(15, 0.03 * typical_mm))
        changed &= (typical_mm > 0) & (typical_mm < 2000)  # stereo depth is unsteady farther away
        if cv2.erode(changed.view(np.uint8), np.ones((4, 4), np.uint8), borderValue=[0]).sum() >= 8:
            yield f"depth of B{brightness} mode {mode} differs from the others"
