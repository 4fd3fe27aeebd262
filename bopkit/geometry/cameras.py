"""Camera models. Points are in OpenCV axes: x right, y down, z forward."""

from dataclasses import dataclass

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.masks import Window


@dataclass(frozen=True, slots=True)
class Pinhole:
    """BOP's `cam_K`. As in bop_toolkit, pixel (x, y) is sampled at (x + 0.5, y + 0.5)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    skew: float = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def matrix(self) -> Floats:
        return np.array([[self.fx, self.skew, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def project(self, points_cam: Floats) -> Floats:
        homogeneous = points_cam @ self.matrix.T
        return homogeneous[..., :2] / homogeneous[..., 2:]

    def distance_per_depth(self, window: Window) -> Floats:
        """The length of each pixel's ray at z = 1, taken at whole pixels as BOP's visibility rule does."""
        x = ((np.arange(window.left, window.right) - self.cx) / self.fx).astype(np.float32)
        y = ((np.arange(window.top, window.bottom) - self.cy) / self.fy).astype(np.float32)
        lengths: Floats = np.sqrt(x * x + (y * y + 1)[:, None])
        return lengths


Camera = Pinhole
