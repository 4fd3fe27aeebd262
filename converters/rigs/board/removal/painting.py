"""Filling part of an image from what surrounds it, so that neither an edge nor a lack of grain gives it away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bopkit.codecs import png
from bopkit.codecs.images import ComputedImage
from bopkit.geometry.arrays import Array, Bools, Floats
from bopkit.geometry.masks import NO_PIXELS, Window
from bopkit.model import Image

_SURROUNDINGS_PX = 32
_SHRINK = 4  # the fill is smooth, so it is worked out on fewer pixels
_MAD_TO_DEVIATION = 1.4826


def covered_by(quads: Sequence[Floats], image: Window) -> Bools:
    """Return the pixels inside any of these convex (4, 3) outlines, whose corners are homogeneous pixels."""
    covered = np.zeros(image.shape, bool)
    for quad in quads:
        window = _window_of(quad, image)
        x, y = np.arange(window.left, window.right, dtype=np.float32), np.arange(window.top, window.bottom)[:, None]
        edges = np.cross(quad, np.roll(quad, -1, axis=0))
        inside = np.ones(window.shape, bool)
        for a, b, c in edges * np.sign(edges[0] @ quad[2]):
            inside &= a * x >= -(b * y + c)
        covered[window.slices] |= inside
    return covered


def _window_of(quad: Floats, image: Window) -> Window:
    if (quad[:, 2] <= 0).any():
        return image if (quad[:, 2] > 0).any() else NO_PIXELS
    corners_px = quad[:, :2] / quad[:, 2:]
    return Window(*map(int, corners_px.min(axis=0)), *map(int, corners_px.max(axis=0) + 1)).intersection(image)


@dataclass(frozen=True)
class PaintedOver(ComputedImage):
    """An image with one region filled. Masks are held as PNG, which is small and can be compared."""

    source: Image
    region: bytes
    objects: bytes  # whose colours stay out of the fill

    def decode(self) -> Array:
        pixels, region = self.source.pixels().copy(), png.decode_mask(self.region)
        left, top, right, bottom = region.window
        reach = _SURROUNDINGS_PX
        window = Window(left - reach, top - reach, right + reach, bottom + reach)
        window = window.intersection(Window(0, 0, *region.shape[::-1]))
        is_filled, is_object = (mask.pixels()[window.slices] for mask in (region, png.decode_mask(self.objects)))
        if is_filled.any():
            part = np.atleast_3d(pixels[window.slices])
            np.copyto(part, _fill(part, ~(is_filled | is_object), is_filled), where=is_filled[..., None])
        return pixels


def _fill(pixels: Array, is_known: Bools, is_filled: Bools) -> Array:
    """Return (H, W, channels) pixels that go on smoothly from the known ones, with as much grain as those have."""
    import cv2

    if not is_known.any():  # the board is all that there is
        return np.full_like(pixels, pixels[is_filled].mean(axis=0))
    height, width = is_known.shape
    weights, size = is_known.view(np.uint8), (-(-width // _SHRINK), -(-height // _SHRINK))
    weighted = cv2.bitwise_and(pixels, pixels, mask=weights)
    small = _spread(*(_resized(layer.astype(np.float32), size) for layer in (weighted, weights)))
    fill = _resized(small, (width, height))
    steps = np.abs(np.diff(pixels[::8, :, 0].astype(np.float32)))[is_known[::8, 1:] & is_known[::8, :-1]]
    grain = _MAD_TO_DEVIATION * float(np.median(steps)) / 2**0.5 if len(steps) else 0.0
    if grain:
        random = np.random.default_rng(int(small.sum()))  # the same for the same image, and another for the next
        fill += grain * random.standard_normal((height, width, 1), np.float32)
    return np.rint(fill, out=fill).clip(0, np.iinfo(pixels.dtype).max, out=fill).astype(pixels.dtype)


def _spread(weighted: Floats, weights: Floats) -> Floats:
    """Complete an image where its weights are under 1, from ever coarser versions of it."""
    import cv2

    height, width = weights.shape[:2]
    if max(height, width) == 1:
        return weighted / weights
    coarse = _spread(*(np.atleast_3d(np.asarray(cv2.pyrDown(layer), np.float32)) for layer in (weighted, weights)))
    trust = np.minimum(2 * weights, 1)
    whole: Floats = trust * weighted / np.maximum(weights, 1e-12) + (1 - trust) * _resized(coarse, (width, height))
    return whole


def _resized(layer: Floats, size: tuple[int, int]) -> Floats:
    import cv2

    blending = cv2.INTER_AREA if size[0] < layer.shape[1] else cv2.INTER_LINEAR
    return np.reshape(cv2.resize(layer, size, interpolation=blending), (*size[::-1], -1))
