"""A pinhole camera's xyz image alone, as training needs it for every crop. It is `Rendering`'s, but quicker.

The faces that look towards the camera are drawn first, and of the others only those that are not surely behind them.
So a mesh may be open or inside out. Each pixel's point then follows from its depth.
"""

import numpy as np
from numba import njit

from bopkit.geometry import rasteriser
from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.compiled import kernel
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.rasteriser import edge_normal

_TILE_BITS = 2


def render_xyz(mesh: Mesh, cam_T_model: Floats, camera: Pinhole) -> tuple[Array, Bools]:
    """Return the (H, W, 3) point of the model that each pixel shows, in millimetres or 0, and the (H, W) mask."""
    points, pixels = np.empty((len(mesh.vertices_mm), 3)), np.empty((len(mesh.vertices_mm), 2), np.int32)
    image_P_model = camera.matrix @ cam_T_model[:3]
    rasteriser.project(mesh.vertices_mm, mesh.faces, image_P_model, points, pixels)
    depth_mm, xyz = np.zeros(camera.shape, np.float32), np.zeros((*camera.shape, 3), np.float32)
    front, back = _by_side(points, mesh.faces)
    rasteriser.rasterise(points, pixels, front, 0, 0, depth_mm, None)
    rasteriser.rasterise(points, pixels, _not_hidden(points, pixels, back, depth_mm), 0, 0, depth_mm, None)
    _unproject(depth_mm, np.linalg.inv(np.vstack([image_P_model, (0, 0, 0, 1)])), xyz)
    return xyz, depth_mm > 0


@kernel
def _by_side(points: Floats, faces: Ints) -> tuple[Ints, Ints]:
    """Return the faces that look towards the camera, and the others. Each is written to both, which takes no branch."""
    front, back, fronts = np.empty_like(faces), np.empty_like(faces), 0
    for face in range(len(faces)):
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        x, y, z = edge_normal(points, b, c)
        for corner in range(3):
            front[np.uint32(fronts), corner] = back[np.uint32(face - fronts), corner] = faces[face, corner]
        fronts += x * points[a, 0] + y * points[a, 1] + z * points[a, 2] < 0
    return front[:fronts], back[: len(faces) - fronts]


@kernel
def _not_hidden(points: Floats, pixels: Ints, faces: Ints, depth: Floats) -> Ints:
    """Leave out the small faces that lie behind all that `depth` has in their tiles."""
    height, width = depth.shape
    farthest = np.zeros(((height >> _TILE_BITS) + 1, (width >> _TILE_BITS) + 1), np.float32)
    for y in range(height):
        for x in range(width):
            tile = y >> _TILE_BITS, x >> _TILE_BITS
            farthest[tile] = max(farthest[tile], depth[y, x] if depth[y, x] > 0 else np.float32(np.inf))
    kept, count = np.empty_like(faces), 0
    for face in range(len(faces)):
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        left, right = _tiles(pixels[a, 0], pixels[b, 0], pixels[c, 0], width)
        top, bottom = _tiles(pixels[a, 1], pixels[b, 1], pixels[c, 1], height)
        behind = max(farthest[top, left], farthest[top, right], farthest[bottom, left], farthest[bottom, right])
        is_small = (right <= left + 1) & (bottom <= top + 1)
        kept[np.uint32(count), 0], kept[np.uint32(count), 1], kept[np.uint32(count), 2] = a, b, c
        count += not is_small & (min(points[a, 2], points[b, 2], points[c, 2]) > behind)
    return kept[:count]


@njit(inline="always")
def _tiles(a: int, b: int, c: int, size: int) -> tuple[np.uint32, np.uint32]:
    """Along one axis, return the first and the last tile of the pixels that a face may cover."""
    first, last = min(max(min(a, b, c), 0), size - 1), min(max(max(a, b, c) - 1, 0), size - 1)
    return np.uint32(first >> _TILE_BITS), np.uint32(last >> _TILE_BITS)


@kernel
def _unproject(depth: Floats, model_T_image: Floats, xyz: Floats) -> None:
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            z = depth[y, x]
            if z > 0:
                for axis in range(3):
                    along = model_T_image[axis, 0] * (x + 0.5) + model_T_image[axis, 1] * (y + 0.5)
                    xyz[y, x, axis] = z * (along + model_T_image[axis, 2]) + model_T_image[axis, 3]
