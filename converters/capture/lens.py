"""A camera with OpenCV's lens distortion."""

from dataclasses import dataclass

import numpy as np

from bopkit.codecs.derived_images import Undistorted, undistort
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Mask
from bopkit.model import Image, MaskSource


@dataclass(frozen=True, slots=True)
class Lens:
    camera: Pinhole
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, and perhaps k3 and more

    def undistorted(self, image: Image, blend: bool = True) -> Image:
        return Undistorted(image, self.camera, self.distortion, blend) if any(self.distortion) else image

    def undistorted_mask(self, mask: MaskSource) -> MaskSource:
        return _UndistortedMask(mask, self) if any(self.distortion) else mask


@dataclass(frozen=True, slots=True)
class _UndistortedMask:
    source: MaskSource
    lens: Lens

    def mask(self) -> Mask:
        pixels = self.source.mask().pixels().view(np.uint8)
        return Mask.from_pixels(undistort(pixels, self.lens.camera, self.lens.distortion, blend=False) != 0)
