"""SenseShift6D's colour augmentation, with the arithmetic of imgaug 0.4 and Pillow, which its trainers use.

Most steps change each value on its own. Those that follow one another are joined into one lookup table.
"""

from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import Any, NamedTuple

import cv2
import numpy as np

from bopkit.geometry.arrays import Array

_SHARE_AUGMENTED = 0.8
_LEVELS = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(256, 1, 3)  # the table that changes nothing
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_NOISE = np.rint([NormalDist(0, 10).inv_cdf((level + 0.5) / 256) for level in range(256)]).astype(np.int16)
_ROUNDING_DOWN = -0.499  # OpenCV rounds to the nearest level


def _levels(values: Array) -> Array:
    return np.minimum(np.maximum(values, 0), 255).astype(np.uint8)


def _grey(rgb: Array) -> Array:
    return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _away_from(base: Array, rgb: Array, factor: float) -> Array:
    return cv2.addWeighted(rgb, factor, base, 1 - factor, _ROUNDING_DOWN)


def blur(rgb: Array, sigma_px: float) -> Array:
    size = max(5, int(3.3 * sigma_px)) | 1
    return cv2.GaussianBlur(rgb, (size, size), sigma_px) if sigma_px > 1e-3 else rgb  # OpenCV takes 0 for "choose"


def sharpness(rgb: Array, factor: float) -> Array:
    smooth = cv2.filter2D(rgb, -1, _SMOOTHING)
    smooth[[0, -1]], smooth[:, [0, -1]] = rgb[[0, -1]], rgb[:, [0, -1]]
    return _away_from(smooth, rgb, factor)


def contrast(rgb: Array, factor: float) -> Array:
    mean = np.float32(int(cv2.mean(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))[0] + 0.5))
    return cv2.LUT(rgb, _levels(mean + np.float32(factor) * (np.arange(256, dtype=np.float32) - mean)))


def saturation(rgb: Array, factor: float) -> Array:
    return _away_from(_grey(rgb), rgb, factor)


def towards_grey(rgb: Array, share: float) -> Array:
    return cv2.addWeighted(rgb, 1 - share, _grey(rgb), share, 0)


def noise(rgb: Array, rng: np.random.Generator) -> Array:
    """Random bytes choose among 256 quantiles of the Gaussian, which is far quicker than drawing from it."""
    draws = rng.bit_generator.random_raw(rgb.size // 8 + 1).view(np.uint8)[: rgb.size].reshape(rgb.shape)
    return cv2.add(rgb, cv2.LUT(draws, _NOISE), dtype=cv2.CV_8U)


def add(levels: Array, amounts: Any) -> Array:
    return _levels(levels.astype(np.int16) + np.rint(amounts))


def invert(levels: Array, channels: Any) -> Array:
    return np.where(channels, 255 - levels, levels)


def multiply(levels: Array, factors: Any) -> Array:
    return _levels(levels.astype(np.float32) * np.float32(factors))


def linear_contrast(levels: Array, factors: Any) -> Array:
    return _levels(127 + np.float32(factors) * (levels.astype(np.float32) - 127))


class ColourStep(NamedTuple):
    probability: float
    apply: Callable[[Array, Any], Array]
    draw: Callable[[np.random.Generator], Any]  # gives the second argument of `apply`


def _uniform(low: float, high: float, share_by_channel: float = 0) -> Callable[[np.random.Generator], Any]:
    return lambda rng: rng.uniform(low, high, 3 if rng.random() < share_by_channel else None)


_ON_EACH_VALUE = (add, invert, multiply, linear_contrast)
_STEPS = (
    ColourStep(0.4, blur, _uniform(0, 3)),
    ColourStep(0.3, sharpness, _uniform(0, 50)),
    ColourStep(0.3, contrast, _uniform(0.2, 50)),
    ColourStep(0.5, multiply, _uniform(0.1, 6)),  # brightness
    ColourStep(0.3, saturation, _uniform(0, 20)),
    ColourStep(0.5, add, _uniform(-25, 25, 0.3)),
    ColourStep(0.3, invert, lambda rng: rng.random(3) < 0.2),
    ColourStep(0.5, multiply, _uniform(0.6, 1.4, 0.5)),
    ColourStep(0.5, multiply, _uniform(0.6, 1.4)),  # in the trainers' code, though not in the paper's table
    ColourStep(0.1, noise, lambda rng: rng),
    ColourStep(0.5, linear_contrast, _uniform(0.5, 2.2, 0.3)),
    ColourStep(0.5, towards_grey, _uniform(0, 1)),
)


def draw_steps(rng: np.random.Generator) -> list[tuple[Callable[[Array, Any], Array], Any]]:
    """Choose one image's steps, their order and their parameters."""
    if rng.random() >= _SHARE_AUGMENTED:
        return []
    steps = (_STEPS[index] for index in rng.permutation(len(_STEPS)))
    return [(step.apply, step.draw(rng)) for step in steps if rng.random() < step.probability]


def apply_steps(rgb: Array, steps: Iterable[tuple[Callable[[Array, Any], Array], Any]]) -> Array:
    """Return what the steps make of an (H, W, 3) uint8 image, which itself is not changed."""
    table = _LEVELS
    for apply, parameter in steps:
        if apply in _ON_EACH_VALUE:
            table = apply(table, parameter)
        else:
            rgb, table = apply(_looked_up(rgb, table), parameter), _LEVELS
    return _looked_up(rgb, table)


def _looked_up(rgb: Array, table: Array) -> Array:
    return rgb if table is _LEVELS else cv2.LUT(rgb, table)
