"""Where a crop lies in its image, and the image's pixels, boxes and camera as the crop has them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.masks import Window
from bopkit.storage.documents import Document


class Placement(NamedTuple):
    """The image's pixel (x, y) is the crop's pixel (scale * x + shift_x, scale * y + shift_y)."""

    size_px: int
    scale: float
    shift_x: float
    shift_y: float

    @property
    def window(self) -> Window:
        """The image's pixels that the crop is made from, with the neighbours that blending needs."""
        left, top, side = -self.shift_x / self.scale, -self.shift_y / self.scale, (self.size_px - 1) / self.scale
        return Window(math.floor(left) - 1, math.floor(top) - 1, math.ceil(left + side) + 2, math.ceil(top + side) + 2)

    def blended(self, window: Window, pixels: Array) -> Array:
        """Resample bilinearly the pixels that cover `window`. The crop is 0 elsewhere."""
        import cv2

        if window.is_empty:
            return np.zeros((self.size_px, self.size_px, *pixels.shape[2:]), pixels.dtype)
        x, y = self.scale * window.left + self.shift_x, self.scale * window.top + self.shift_y
        return cv2.warpAffine(pixels, np.array([[self.scale, 0, x], [0, self.scale, y]]), (self.size_px, self.size_px))

    def nearest(self, window: Window, pixels: Array) -> Array:
        """Resample without blending, as masks and depth need it."""
        rows, from_rows = self._sources(self.shift_y, window.top, window.bottom)
        columns, from_columns = self._sources(self.shift_x, window.left, window.right)
        cut = np.zeros((self.size_px, self.size_px, *pixels.shape[2:]), pixels.dtype)
        if self.scale > 1:  # picking columns is the slow step, so it is done on the fewer rows
            cut[rows, columns] = pixels.take(from_columns, axis=1)[from_rows]
        else:
            cut[rows, columns] = pixels[from_rows].take(from_columns, axis=1)
        return cut

    def _sources(self, shift: float, start: int, stop: int) -> tuple[slice, Array]:
        """Along one axis, return the crop's pixels that show any of `start:stop`, and which of them each shows."""
        sources = np.floor((np.arange(self.size_px) - shift) / self.scale + 0.5).astype(np.intp)
        shown = slice(*sources.searchsorted((start, stop)))
        return shown, sources[shown] - start

    def box(self, box_px: Floats) -> Floats:
        return box_px * self.scale + (self.shift_x, self.shift_y, 0, 0)

    def camera(self, labels: Document) -> dict[str, Any]:
        """Return the crop's `cam_K` or `cam_model`, and `crop_T_image`, which maps what the cameras project."""
        # A pinhole camera samples the pixel (x, y) at (x + 0.5, y + 0.5), and that half pixel is not to be enlarged.
        half = (1 - self.scale) / 2 if "cam_K" in labels else 0
        crop_T_image = np.array([[self.scale, 0, self.shift_x + half], [0, self.scale, self.shift_y + half], [0, 0, 1]])
        if "cam_K" in labels:
            return {"cam_K": crop_T_image @ labels["cam_K"], "crop_T_image": crop_T_image}
        return {"cam_model": self._fisheye(labels["cam_model"]), "crop_T_image": crop_T_image}

    def _fisheye(self, model: Document) -> Document:
        """A fisheye's distortion is in focal lengths, so it stays as it is."""
        params, scale = model["projection_params"], self.scale
        *focal_lengths, cx, cy = params[:-12]
        centre = scale * cx + self.shift_x, scale * cy + self.shift_y
        cut = {"image_width": self.size_px, "image_height": self.size_px}
        cut |= {"valid_radius": model["valid_radius"] * scale} if model.get("valid_radius") else {}
        return {**model, **cut, "projection_params": [*(scale * f for f in focal_lengths), *centre, *params[-12:]]}


class Crop(NamedTuple):
    """How a square is laid round a box. A box is BOP's: it covers the pixels from x to x + width, both included."""

    size_px: int
    margin: float  # the square's side over the box's longer side
    jitter: float = 0.0  # the largest shift, as a share of the box's sides, and the largest change of the side

    def place(self, box_px: Sequence[float], draws: Sequence[float] = (0, 0, 0)) -> Placement:
        """Lay the square. `draws`, each from -1 to 1, choose the jitter in x, in y and in size."""
        left, top, width, height = box_px
        across, down, zoom = (self.jitter * draw for draw in draws)
        scale = self.size_px / (self.margin * (max(width, height, 0) + 1) * (1 + zoom))
        x, y = left + width / 2 + across * (width + 1), top + height / 2 + down * (height + 1)
        middle = (self.size_px - 1) / 2
        return Placement(self.size_px, scale, middle - scale * x, middle - scale * y)

    def reach(self, box_px: Sequence[float]) -> Window:
        """Return the image's pixels that the crop may be made from, under any jitter."""
        return self.place(box_px, (-1, -1, 1)).window.hull(self.place(box_px, (1, 1, 1)).window)
