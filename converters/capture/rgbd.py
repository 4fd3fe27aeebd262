"""A raw frame as the image that poses are fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bopkit.converters.capture.footage import Footage, RawFrame
from bopkit.registration.rgbd import RgbdImage


def read_rgbd(footage: Footage, frame: RawFrame, with_colour: bool = True) -> RgbdImage:
    lens, depth_mm, rgb = footage.lens_of(frame), None, None
    if frame.depth is not None:
        depth_mm = lens.undistorted(frame.depth, blend=False).pixels() * np.float32(footage.depth_scale)
    if with_colour:
        pixels = np.atleast_3d(lens.undistorted(frame.colour).pixels())
        if pixels.dtype != np.uint8:  # by the brightest pixel, because 12-bit sensors fill only the low end of 16 bits
            pixels = pixels * np.float32(255 / max(int(pixels.max()), 1))
        rgb = np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), np.uint8)
    return RgbdImage(lens.camera, depth_mm, rgb)


@dataclass(frozen=True)
class LazyImages(Sequence[RgbdImage]):
    """A footage's frames, each of which is decoded when it is asked for."""

    footage: Footage

    def __len__(self) -> int:
        return len(self.footage.frames)

    def __getitem__(self, index: Any) -> Any:
        return read_rgbd(self.footage, self.footage.frames[index])
