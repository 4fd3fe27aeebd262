"""Camera models. Points are in OpenCV axes: x right, y down, z forward."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bopkit.geometry.arrays import Array, Bools, Floats
from bopkit.geometry.masks import Window

_LEAST_SLOPE = 0.2  # of a fisheye's radius over the angle; below it, the polynomial is about to turn back


@dataclass(frozen=True)
class _Sensor:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def canvas(self) -> Window:
        """The window in which BOP counts an object's pixels. It reaches outside the image."""
        return Window(-self.width, -self.height, 2 * self.width, 2 * self.height)

    def _squared_radii(self, window: Window) -> Floats:
        """Return each pixel's distance from the principal point, in focal lengths, squared."""
        x = ((np.arange(window.left, window.right) - self.cx) / self.fx).astype(np.float32)
        y = ((np.arange(window.top, window.bottom) - self.cy) / self.fy).astype(np.float32)
        squares: Floats = x * x + (y * y)[:, None]
        return squares


@dataclass(frozen=True)
class Pinhole(_Sensor):
    """The camera that BOP's `cam_K` describes. As in bop_toolkit, pixel (x, y) is sampled at (x + 0.5, y + 0.5)."""

    skew: float = 0.0

    @property
    def matrix(self) -> Floats:
        return np.array([[self.fx, self.skew, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        """fx, fy, cx and cy, as compiled loops take them."""
        return float(self.fx), float(self.fy), float(self.cx), float(self.cy)

    def resized(self, shape: tuple[int, int]) -> "Pinhole":
        """Return the same view at another height and width, for images whose pixel centres are at whole numbers."""
        height, width = shape
        x, y = width / self.width, height / self.height
        centre = (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5
        return Pinhole(width, height, self.fx * x, self.fy * y, *centre, self.skew * x)

    def project(self, points_cam: Floats) -> Floats:
        homogeneous = points_cam @ self.matrix.T
        return homogeneous[..., :2] / homogeneous[..., 2:]

    def back_project(self, columns: Array, rows: Array, z: Array) -> Floats:
        """Return the (..., 3) points at these depths that `project` takes to these pixels."""
        y = (rows - self.cy) / self.fy
        x = (columns - self.cx - self.skew * y) / self.fx
        return np.stack([x * z, y * z, z], axis=-1)

    def distance_per_depth(self, window: Window) -> Floats:
        """Return the length of each pixel's ray at z = 1, taken at whole pixels as BOP's visibility rule does."""
        return np.sqrt(self._squared_radii(window) + 1)


@dataclass(frozen=True)
class Fisheye(_Sensor):
    """The camera that a `cam_model` of the type FISHEYE624 describes. Pixel (x, y) is sampled at (x, y)."""

    distortion: tuple[float, ...]  # k0..k5, p0, p1, s0..s3
    valid_radius_px: float | None = None  # of the image circle, about the principal point

    def project(self, points_cam: Floats) -> Floats:
        from bopkit.geometry.fisheye import project_points  # Numba takes half a second to start

        lens = np.array([self.fx, self.fy, self.cx, self.cy, *self.distortion, np.inf, 0, 0])
        pixels = np.empty((*points_cam.shape[:-1], 2))
        project_points(lens, np.ascontiguousarray(points_cam, float).reshape(-1, 3), pixels.reshape(-1, 2))
        return pixels

    def distance_per_depth(self, window: Window) -> Floats:
        from bopkit.geometry.fisheye import ray_table

        lengths: Floats = np.sqrt(np.square(ray_table(self).fill(window)).sum(axis=2) + 1)
        return lengths

    @cached_property
    def rim(self) -> tuple[float, float, float]:
        """The angle up to which the radial polynomial is used, with its radius and slope there.

        That is just past the picture's edge, or sooner if the polynomial stops rising.
        """
        coefficients = np.zeros(14)
        coefficients[1::2] = 1, *self.distortion[:6]
        radial, angles = np.polynomial.Polynomial(coefficients), np.linspace(0, math.pi / 2, 1571)
        radii, slopes = radial(angles), radial.deriv()(angles)
        ends = (radii > 1.05 * self._picture_radius) | (slopes < _LEAST_SLOPE)
        index = int(ends.argmax()) if ends.any() else -1
        return float(angles[index]), float(radii[index]), max(float(slopes[index]), _LEAST_SLOPE)

    @property
    def _picture_radius(self) -> float:
        """The distance from the principal point to the picture's farthest edge, in focal lengths."""
        x, y = max(self.cx, self.width - self.cx) / self.fx, max(self.cy, self.height - self.cy) / self.fy
        return min(math.hypot(x, y), (self.valid_radius_px or math.inf) / self.fx)

    def outside_circle(self, window: Window) -> Bools | None:
        """Return the pixels that the lens gives no picture, or None if there are none in the window."""
        limit = min(self.rim[1], (self.valid_radius_px or math.inf) / self.fx)
        x = max(abs(window.left - self.cx), abs(window.right - self.cx)) / self.fx
        y = max(abs(window.top - self.cy), abs(window.bottom - self.cy)) / self.fy
        return None if math.hypot(x, y) <= limit else self._squared_radii(window) > limit**2

    def undistorted(self) -> Pinhole:
        """Return the pinhole camera with the same size, focal length and principal point, as EgoXtreme has it."""
        return Pinhole(self.width, self.height, self.fx, self.fy, self.cx, self.cy)

    def turned_clockwise(self) -> "Fisheye":
        """Return the camera of the image turned a quarter clockwise, in which the point (x, y, z) is (-y, x, z)."""
        *radial, p0, p1, s0, s1, s2, s3 = self.distortion
        distortion = (*radial, -p1, p0, -s2, -s3, s0, s1)
        return Fisheye(
            self.height,
            self.width,
            self.fy,
            self.fx,
            self.height - 1 - self.cy,
            self.cx,
            distortion,
            self.valid_radius_px,
        )


Camera = Pinhole | Fisheye
