"""A fisheye camera's rays, worked out tile by tile as they are needed and then kept."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bopkit.geometry import fisheye_kernels
from bopkit.geometry.arrays import Floats
from bopkit.geometry.fisheye_kernels import TILE_PX, WIDEST_RAD
from bopkit.geometry.masks import Window

if TYPE_CHECKING:
    from bopkit.geometry.cameras import Fisheye


class RayTable:
    def __init__(self, camera: "Fisheye") -> None:
        angle, radius, slope = camera.rim
        self.lens = np.array([camera.fx, camera.fy, camera.cx, camera.cy, *camera.distortion, angle, radius, slope])
        reach_px = 1.1 * max(camera.fx, camera.fy) * (radius + slope * (WIDEST_RAD - angle))
        around = (camera.cx - reach_px, camera.cy - reach_px, camera.cx + reach_px, camera.cy + reach_px)
        self.window = Window(*map(round, around)).intersection(camera.canvas).hull(camera.window)
        shape = [-(-length // TILE_PX) for length in self.window.shape]
        # Memory that is never written to costs nothing.
        self.rays = np.empty((shape[0] * TILE_PX, shape[1] * TILE_PX, 2), np.float32)
        self.tiles = np.empty((*shape, 4), np.float32)
        self._is_filled = np.zeros(shape, bool)

    def fill(self, window: Window) -> Floats:
        """The (x, y) of each ray (x, y, 1) in a window inside this table's. NaN where there is none."""
        rows, columns = window.slices_in(self.window)
        first = rows.start // TILE_PX, columns.start // TILE_PX
        is_filled = self._is_filled[first[0] : -(-rows.stop // TILE_PX), first[1] : -(-columns.stop // TILE_PX)]
        if not is_filled.all():
            wanted = np.ascontiguousarray(np.argwhere(~is_filled) + first)
            fisheye_kernels.fill_tiles(self.lens, self.window.left, self.window.top, wanted, self.rays, self.tiles)
            is_filled[:] = True
        return self.rays[rows, columns]


@lru_cache(maxsize=2)
def ray_table(camera: "Fisheye") -> RayTable:
    return RayTable(camera)
