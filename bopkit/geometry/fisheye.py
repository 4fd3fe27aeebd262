"""FISHEYE624 in Numba: its projection, each pixel's ray, and the rasteriser's loops under that lens.

A straight edge is a curve in the image, so the projected corners say only where to look. Whether a pixel
is inside is decided by its own ray, exactly as for a pinhole.

`lens` is fx, fy, cx, cy, k0..k5, p0, p1, s0..s3 and then the angle, radius and slope at which the radial
polynomial gives way to a straight line. Outside the picture it is not calibrated and soon runs wild.
"""

import math
from functools import lru_cache

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.compiled import kernel
from bopkit.geometry.masks import Window
from bopkit.geometry.rasteriser import NEAR_MM, Box, Vector, draw_hit, edge_normal, hit_depth

TILE_PX = 16
WIDEST_RAD = math.radians(89)  # rays are stored as (x, y, 1)
_STRAIGHT_PX = 12.0  # an edge up to this long is bounded by its ends and a margin
_TIGHTEST_BEND_PX = 8.0  # a radius of curvature far below any real lens's
_EVERYWHERE = 1 << 20


@njit(inline="always")
def _radial(lens: Floats, angle: float) -> tuple[float, float]:
    """Return the radius at an angle to the axis, and its derivative."""
    if angle > lens[16]:
        return lens[17] + lens[18] * (angle - lens[16]), lens[18]
    square, radius, slope = angle * angle, 0.0, 0.0
    for index in range(5, -1, -1):
        radius = (radius + lens[4 + index]) * square
        slope = (slope + (2 * index + 3) * lens[4 + index]) * square
    return angle * (1 + radius), 1 + slope


@njit(inline="always")
def _decentring(lens: Floats, x: float, y: float) -> tuple[float, float]:
    """Return what the tangential and thin-prism terms add."""
    square, along = x * x + y * y, 2 * (x * lens[10] + y * lens[11])
    return (
        along * x + square * (lens[10] + lens[12] + lens[13] * square),
        along * y + square * (lens[11] + lens[14] + lens[15] * square),
    )


@njit(error_model="numpy")
def _pixel(lens: Floats, x: float, y: float, z: float) -> tuple[float, float]:
    off_axis = math.sqrt(x * x + y * y)
    scale = _radial(lens, math.atan2(off_axis, z))[0] / off_axis if off_axis > 0 else 0.0
    dx, dy = _decentring(lens, x * scale, y * scale)
    return lens[0] * (x * scale + dx) + lens[2], lens[1] * (y * scale + dy) + lens[3]


@kernel
def project_points(lens: Floats, points: Floats, pixels: Floats) -> None:
    for index in range(len(points)):
        pixels[index, 0], pixels[index, 1] = _pixel(lens, points[index, 0], points[index, 1], points[index, 2])


@njit(error_model="numpy")
def _ray(lens: Floats, u: float, v: float, angle: float) -> tuple[float, float, float]:
    """Return the (x, y) of a pixel's ray, or NaN, and its angle. `angle` is a first guess."""
    seen_x, seen_y = (u - lens[2]) / lens[0], (v - lens[3]) / lens[1]
    x, y = seen_x, seen_y
    for _ in range(20):
        dx, dy = _decentring(lens, x, y)
        step = abs(seen_x - dx - x) + abs(seen_y - dy - y)
        x, y = seen_x - dx, seen_y - dy
        if step < 1e-9:
            break
    wanted = math.sqrt(x * x + y * y)
    for _ in range(30):
        radius, slope = _radial(lens, angle)
        step = min(max((wanted - radius) / slope, -0.2), 0.2)
        angle += step
        if abs(step) < 1e-6:  # Newton's next step would be its square
            break
    if not angle < WIDEST_RAD:
        return math.nan, math.nan, WIDEST_RAD
    scale = math.tan(angle) / wanted if wanted > 0 else 0.0
    return x * scale, y * scale, angle


@kernel
def fill_tiles(lens: Floats, left: int, top: int, wanted: Ints, rays: Floats, tiles: Floats) -> None:
    """Work out the rays of the (row, column) tiles that are `wanted`, and the least and greatest x and y of each."""
    angle = 0.5
    for index in range(len(wanted)):
        tile_row, tile_column = wanted[index, 0], wanted[index, 1]
        low_x, low_y, high_x, high_y = np.inf, np.inf, -np.inf, -np.inf
        for row in range(tile_row * TILE_PX, (tile_row + 1) * TILE_PX):
            for column in range(tile_column * TILE_PX, (tile_column + 1) * TILE_PX):
                # The guess starts afresh in each tile, so that no ray depends on the order of the tiles.
                if row % TILE_PX == 0 and column % TILE_PX == 0:
                    angle = 0.5
                x, y, angle = _ray(lens, left + column, top + row, angle)
                rays[row, column, 0], rays[row, column, 1] = x, y
                if not math.isnan(x):
                    x, y = rays[row, column, 0], rays[row, column, 1]
                    low_x, low_y, high_x, high_y = min(low_x, x), min(low_y, y), max(high_x, x), max(high_y, y)
        tile = tiles[tile_row, tile_column]
        tile[0], tile[1], tile[2], tile[3] = low_x, low_y, high_x, high_y


@njit(error_model="numpy")
def _edge_bounds(
    lens: Floats, points: Floats, pixels: Floats, a: int, b: int
) -> tuple[float, float, float, float, float]:
    """Return the box of points along a long edge, and the longest step between them, squared."""
    u, v = pixels[a, 0], pixels[a, 1]
    steps = int(math.hypot(pixels[b, 0] - u, pixels[b, 1] - v) / _STRAIGHT_PX) + 1
    norm_a = math.sqrt(points[a, 0] ** 2 + points[a, 1] ** 2 + points[a, 2] ** 2)
    norm_b = math.sqrt(points[b, 0] ** 2 + points[b, 1] ** 2 + points[b, 2] ** 2)
    left, top, right, bottom, longest = u, v, u, v, 0.0
    for step in range(1, steps + 1):
        of_a, of_b = (steps - step) / norm_a, step / norm_b
        next_u, next_v = _pixel(
            lens,
            of_a * points[a, 0] + of_b * points[b, 0],
            of_a * points[a, 1] + of_b * points[b, 1],
            of_a * points[a, 2] + of_b * points[b, 2],
        )
        longest = max(longest, (next_u - u) ** 2 + (next_v - v) ** 2)
        u, v = next_u, next_v
        left, top, right, bottom = min(left, u), min(top, v), max(right, u), max(bottom, v)
    return left, top, right, bottom, longest


@kernel
def bound_faces(lens: Floats, points: Floats, pixels: Floats, faces: Ints, boxes: Ints) -> Box:
    """Fill in a box that surely holds each triangle, and return the box of them all."""
    whole = _EVERYWHERE, _EVERYWHERE, -_EVERYWHERE, -_EVERYWHERE
    for face in range(len(faces)):
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        if not max(points[a, 2], points[b, 2], points[c, 2]) >= NEAR_MM:
            box = 0, 0, 0, 0
        elif min(points[a, 2], points[b, 2], points[c, 2]) < NEAR_MM:
            box = -_EVERYWHERE, -_EVERYWHERE, _EVERYWHERE, _EVERYWHERE
        else:
            left, right = min(pixels[a, 0], pixels[b, 0], pixels[c, 0]), max(pixels[a, 0], pixels[b, 0], pixels[c, 0])
            top, bottom = min(pixels[a, 1], pixels[b, 1], pixels[c, 1]), max(pixels[a, 1], pixels[b, 1], pixels[c, 1])
            longest = (right - left) ** 2 + (bottom - top) ** 2
            if longest > _STRAIGHT_PX**2:
                longest = 0.0
                for corner in range(3):
                    edge = _edge_bounds(lens, points, pixels, faces[face, corner], faces[face, (corner + 1) % 3])
                    left, top, right = min(left, edge[0]), min(top, edge[1]), max(right, edge[2])
                    bottom, longest = max(bottom, edge[3]), max(longest, edge[4])
            margin = min(longest / (8 * _TIGHTEST_BEND_PX) + 0.01, _EVERYWHERE)  # how far an arc leaves its chord
            box = (
                math.ceil(left - margin),
                math.ceil(top - margin),
                math.ceil(right + margin),
                math.ceil(bottom + margin),
            )
        boxes[face, 0], boxes[face, 1], boxes[face, 2], boxes[face, 3] = box
        if box[2] > box[0] and box[3] > box[1]:
            whole = min(whole[0], box[0]), min(whole[1], box[1]), max(whole[2], box[2]), max(whole[3], box[3])
    return whole


@njit(inline="always")
def _hit(rays: Floats, row: int, column: int, normals: tuple[Vector, Vector, Vector], corner_z: Vector) -> float:
    y, x = np.uint32(row), np.uint32(column)  # unsigned, so that Numba does not test them for being negative
    return hit_depth(rays[y, x, 0], rays[y, x, 1], normals, corner_z)


@njit(inline="always")
def _misses_tile(normals: tuple[Vector, Vector, Vector], side: float, tile: Floats) -> bool:
    for normal in normals:
        x, y, z = normal[0] * side, normal[1] * side, normal[2] * side
        if not x * tile[2 if x > 0 else 0] + y * tile[3 if y > 0 else 1] + z >= 0:
            return True
    return False


@kernel
def rasterise(
    points: Floats,
    faces: Ints,
    boxes: Ints,
    rays: Floats,
    tiles: Floats,
    origins: Box,
    depth: Floats,
    face_map: Ints | None,
) -> None:
    """Draw the triangles into `depth`. `origins` is the pixel at which `rays` starts, then that of `depth`."""
    assert points.shape[1] == faces.shape[1] == 3 and rays.shape[2] == 2  # which spares multiplying by strides
    depth_left, depth_top = origins[2] - origins[0], origins[3] - origins[1]
    for face in range(len(faces)):
        left, top = max(boxes[face, 0] - origins[0], depth_left), max(boxes[face, 1] - origins[1], depth_top)
        right = min(boxes[face, 2] - origins[0], depth_left + depth.shape[1])
        bottom = min(boxes[face, 3] - origins[1], depth_top + depth.shape[0])
        if min(right - left, bottom - top) <= 0:
            continue
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        normals = edge_normal(points, b, c), edge_normal(points, c, a), edge_normal(points, a, b)
        corner_z = points[a, 2], points[b, 2], points[c, 2]
        if max(right - left, bottom - top) <= TILE_PX:
            x, y = left, top
            for _ in range((right - left) * (bottom - top)):  # one loop, since the end of each is mispredicted
                draw_hit(_hit(rays, y, x, normals, corner_z), face, y - depth_top, x - depth_left, depth, face_map)
                ends_row = x + 1 == right
                x, y = x + 1 - ends_row * (right - left), y + ends_row
            continue
        side = math.copysign(
            1.0, normals[0][0] * points[a, 0] + normals[0][1] * points[a, 1] + normals[0][2] * points[a, 2]
        )
        for tile_row in range(top // TILE_PX, (bottom - 1) // TILE_PX + 1):
            for tile_column in range(left // TILE_PX, (right - 1) // TILE_PX + 1):
                if _misses_tile(normals, side, tiles[tile_row, tile_column]):
                    continue
                for y in range(max(top, tile_row * TILE_PX), min(bottom, (tile_row + 1) * TILE_PX)):
                    for x in range(max(left, tile_column * TILE_PX), min(right, (tile_column + 1) * TILE_PX)):
                        z = _hit(rays, y, x, normals, corner_z)
                        draw_hit(z, face, y - depth_top, x - depth_left, depth, face_map)


class RayTable:
    """A fisheye camera's rays, which are worked out tile by tile as they are needed and then kept."""

    def __init__(self, camera: Fisheye) -> None:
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
        """Return the (x, y) of each ray (x, y, 1) in a window inside this table's. NaN where there is none."""
        rows, columns = window.slices_in(self.window)
        first = rows.start // TILE_PX, columns.start // TILE_PX
        is_filled = self._is_filled[first[0] : -(-rows.stop // TILE_PX), first[1] : -(-columns.stop // TILE_PX)]
        if not is_filled.all():
            wanted = np.ascontiguousarray(np.argwhere(~is_filled) + first)
            fill_tiles(self.lens, self.window.left, self.window.top, wanted, self.rays, self.tiles)
            is_filled[:] = True
        return self.rays[rows, columns]


@lru_cache(maxsize=2)
def ray_table(camera: Fisheye) -> RayTable:
    return RayTable(camera)
