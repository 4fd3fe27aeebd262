"""Removing OpenCV's lens distortion. The result keeps the size and the intrinsics."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bopkit.bop.images import ComputedImage
from bopkit.geometry.arrays import Array
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Mask
from bopkit.model import Image, MaskSource


@dataclass(frozen=True, slots=True)
class Lens:
    camera: Pinhole
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, and perhaps k3 and more

    def undistorted(self, image: Image, blend: bool = True) -> Image:
        """Depth must not `blend`: a mean of near and far is a surface that is not there."""
        return _UndistortedImage(image, self, blend) if any(self.distortion) else image

    def undistorted_mask(self, mask: MaskSource) -> MaskSource:
        return _UndistortedMask(mask, self) if any(self.distortion) else mask


@lru_cache(maxsize=2)
def _source_pixels(lens: Lens) -> tuple[Array, Array]:
    import cv2

    camera = lens.camera
    size = camera.width, camera.height
    return cv2.initUndistortRectifyMap(
        camera.matrix, np.array(lens.distortion), np.eye(3), camera.matrix, size, cv2.CV_32FC1
    )


def _undistort(pixels: Array, lens: Lens, blend: bool) -> Array:
    import cv2

    return cv2.remap(
        np.ascontiguousarray(pixels), *_source_pixels(lens), cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST
    )


@dataclass(frozen=True)
class _UndistortedImage(ComputedImage):
    source: Image
    lens: Lens
    blend: bool

    def decode(self) -> Array:
        return _undistort(self.source.pixels(), self.lens, self.blend)


@dataclass(frozen=True, slots=True)
class _UndistortedMask:
    source: MaskSource
    lens: Lens

    def mask(self) -> Mask:
        return Mask.from_pixels(_undistort(self.source.mask().pixels().view(np.uint8), self.lens, False) != 0)
