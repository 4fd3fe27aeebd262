"""Images made from another: without lens distortion, or as JPEG."""

from dataclasses import dataclass
from functools import lru_cache

import imagecodecs
import numpy as np

from bopkit.codecs.images import ComputedImage, as_rgb8
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.geometry.cameras import Camera, Fisheye
from bopkit.geometry.masks import Mask, Window
from bopkit.model import Image, MaskSource

JPEG_QUALITY = 95


@lru_cache(maxsize=8)  # a shuffled epoch mixes the scenes of several devices
def _source_pixels(camera: Camera, distortion: tuple[float, ...], blend: bool) -> tuple[Array, Array]:
    """Return where each pixel of the pinhole image lies in the distorted one, as the two maps of `cv2.remap`."""
    import cv2

    if not isinstance(camera, Fisheye):
        size, matrix = (camera.width, camera.height), camera.matrix
        return cv2.initUndistortRectifyMap(matrix, np.array(distortion), np.eye(3), matrix, size, cv2.CV_32FC1)
    maps = np.empty((2, *camera.shape), np.float32)
    rays = np.ones((camera.width, 3))
    rays[:, 0] = (np.arange(camera.width) - camera.cx) / camera.fx
    for row in range(camera.height):
        rays[:, 1] = (row - camera.cy) / camera.fy
        maps[:, row] = camera.project(rays).T
    # Blending takes half the time in steps of 1/32 pixel, which are those of OpenCV 4 in any case.
    return cv2.convertMaps(maps[0], maps[1], cv2.CV_16SC2) if blend else (maps[0], maps[1])


@dataclass(frozen=True)
class Undistorted(ComputedImage):
    """The pinhole image of the same size and intrinsics."""

    source: Image
    camera: Camera
    distortion: tuple[float, ...] = ()  # OpenCV's, for a `Pinhole`
    blend: bool = True  # not for depth: a mean of near and far is a surface that is not there

    def decode(self) -> Array:
        return undistort(self.source.pixels(), self.camera, self.distortion, self.blend)


def undistort(
    pixels: Array, camera: Camera, distortion: tuple[float, ...], blend: bool, window: Window | None = None
) -> Array:
    """Return the pinhole image, or a `window` inside it."""
    import cv2

    if pixels.shape[:2] != camera.shape:
        cause = f"the image is {pixels.shape[1]}x{pixels.shape[0]}, but its camera is {camera.width}x{camera.height}"
        raise DataError(cause, "Correct the camera, or restore the image.")
    interpolation = cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST
    first, second = (part[(window or camera.window).slices] for part in _source_pixels(camera, distortion, blend))
    if not second.size:
        return np.empty((*second.shape, *pixels.shape[2:]), pixels.dtype)
    return cv2.remap(np.ascontiguousarray(pixels), first, second, interpolation)


@dataclass(frozen=True, slots=True)
class UndistortedMask:
    source: MaskSource
    camera: Camera
    distortion: tuple[float, ...] = ()

    def mask(self) -> Mask:
        pixels = self.source.mask().pixels().view(np.uint8)
        return Mask.from_pixels(undistort(pixels, self.camera, self.distortion, blend=False) != 0)


@dataclass(frozen=True)
class AsJpeg(Image):
    source: Image

    @property
    def suffix(self) -> str:
        return ".jpg"

    def encoded(self) -> bytes:
        return encode_jpeg(self.source.pixels())

    def decode(self) -> Array:
        return imagecodecs.jpeg8_decode(self.encoded())


def encode_jpeg(pixels: Array) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(as_rgb8(pixels), level=JPEG_QUALITY))
