"""The image that poses are fitted to."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bopkit.geometry.cameras import Pinhole


@dataclass(frozen=True, slots=True)
class RgbdImage:
    """One undistorted frame. As in OpenCV's calibration, the centres of its pixels are at whole numbers."""

    camera: Pinhole
    depth_mm: NDArray[np.float32] | None  # (H, W), z, and 0 where nothing was measured
    rgb: NDArray[np.uint8] | None = None  # (H, W, 3)
