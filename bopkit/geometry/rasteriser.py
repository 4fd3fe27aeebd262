"""The renderer's inner loops. Numba compiles them on first use and keeps the result on disk.

A triangle and the camera centre span three planes, and a pixel's ray hits the triangle if it lies on the
inner side of all three. That needs no clipping at the camera plane, and since neighbours compute exactly
opposite normals for the edge they share, no pixel slips between them. (So no fastmath.)
"""

import math

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.compiled import kernel

NEAR_MM = 0.01
_FAR_PX = 1 << 29
_BEHIND = -(1 << 30)  # in place of the pixel of a vertex behind the near plane
_NARROW_PX = 8  # up to here, testing every pixel is quicker than finding a row's span

Vector = tuple[float, float, float]
_Row = tuple[float, float, float, float]
Box = tuple[int, int, int, int]


@njit(inline="always")
def _first_pixel_from(coordinate: float) -> int:
    """Return the first pixel whose centre is not below the coordinate."""
    return np.int32(np.ceil(min(max(coordinate - 0.5, -_FAR_PX), _FAR_PX)))  # type: ignore[return-value]


@njit(inline="always")
def _row(matrix: Floats, row: int) -> _Row:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2], matrix[row, 3]


@njit(inline="always")
def _times(row: _Row, point: Vector) -> float:
    return row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]


@njit(inline="always")
def edge_normal(points: Floats, a: np.uint32, b: np.uint32) -> Vector:
    return (
        points[a, 1] * points[b, 2] - points[a, 2] * points[b, 1],
        points[a, 2] * points[b, 0] - points[a, 0] * points[b, 2],
        points[a, 0] * points[b, 1] - points[a, 1] * points[b, 0],
    )


@njit(inline="always")
def _corner_weights(x: float, y: float, normals: tuple[Vector, Vector, Vector]) -> Vector:
    """Return the barycentric coordinates, not yet of sum 1, of where the ray (x, y, 1) meets a triangle's plane."""
    n0, n1, n2 = normals
    return n0[0] * x + n0[1] * y + n0[2], n1[0] * x + n1[1] * y + n1[2], n2[0] * x + n2[1] * y + n2[2]


@njit(inline="always")
def hit_depth(x: float, y: float, normals: tuple[Vector, Vector, Vector], corner_z: Vector) -> float:
    """Return the z at which the ray (x, y, 1) meets a triangle, or 0."""
    w0, w1, w2 = _corner_weights(x, y, normals)
    z = (w0 * corner_z[0] + w1 * corner_z[1] + w2 * corner_z[2]) / (w0 + w1 + w2)
    # Without branches: on a fine mesh no processor can foresee them, and they cost more than the arithmetic.
    return z if ((min(w0, w1, w2) >= 0) | (max(w0, w1, w2) <= 0)) & (z >= NEAR_MM) else 0.0


@njit(inline="always")
def is_nearer(z: float, drawn_z: float) -> bool:
    """Tell whether a hit comes before what a pixel shows so far, which is 0 for nothing."""
    return (drawn_z == 0) | (z < drawn_z)


@njit(error_model="numpy")
def _clipped_box(points: Floats, pixels: Ints, faces: Ints, face: int) -> Box:
    """Return the pixel box of the part of a triangle that lies in front of the near plane."""
    left, top, right, bottom = _FAR_PX, _FAR_PX, -_FAR_PX, -_FAR_PX
    for corner in range(3):
        a = faces[face, corner]
        if pixels[a, 0] == _BEHIND:
            continue
        for other in range(3):
            b = faces[face, other]
            x, y = int(pixels[b, 0]), int(pixels[b, 1])
            if x == _BEHIND:
                share = (points[a, 2] - NEAR_MM) / (points[a, 2] - points[b, 2])
                x = _first_pixel_from((points[a, 0] + share * (points[b, 0] - points[a, 0])) / NEAR_MM)
                y = _first_pixel_from((points[a, 1] + share * (points[b, 1] - points[a, 1])) / NEAR_MM)
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
    return left, top, right, bottom


@kernel
def project(vertices: Floats, faces: Ints, image_P_model: Floats, points: Floats, pixels: Ints) -> Box:
    """Fill in each vertex's homogeneous image point and its pixel, and return the box of the mesh."""
    # With known strides, the matrix in registers and no branch, this loop takes several vertices at once.
    assert vertices.shape[1] == points.shape[1] == 3 and pixels.shape[1] == 2
    to_x, to_y, to_z = _row(image_P_model, 0), _row(image_P_model, 1), _row(image_P_model, 2)
    for vertex in range(len(vertices)):
        point = vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2]
        x, y, z = _times(to_x, point), _times(to_y, point), _times(to_z, point)
        points[vertex, 0], points[vertex, 1], points[vertex, 2] = x, y, z
        column, row = _first_pixel_from(x / z), _first_pixel_from(y / z)
        pixels[vertex, 0] = column if z >= NEAR_MM else _BEHIND
        pixels[vertex, 1] = row if z >= NEAR_MM else _BEHIND
    left, top, right, bottom = _FAR_PX, _FAR_PX, -_FAR_PX, -_FAR_PX
    any_behind = False
    for vertex in range(len(pixels)):
        column, row = pixels[vertex, 0], pixels[vertex, 1]
        if column == _BEHIND:
            any_behind = True
        else:
            left, top, right, bottom = min(left, column), min(top, row), max(right, column), max(bottom, row)
    if any_behind:
        for face in range(len(faces)):
            box = _clipped_box(points, pixels, faces, face)
            left, top, right, bottom = (
                min(left, box[0]),
                min(top, box[1]),
                max(right, box[2]),
                max(bottom, box[3]),
            )
    return left, top, right, bottom


@njit(inline="always")
def _row_span(y: float, normals: tuple[Vector, Vector, Vector], side: float, left: int, right: int) -> tuple[int, int]:
    """Narrow a row to where it can be inside the triangle, with a pixel to spare for rounding."""
    for normal in normals:
        if normal[0] != 0:
            crossing = _first_pixel_from(-(normal[1] * y + normal[2]) / normal[0])
            if normal[0] * side > 0:
                left = max(left, crossing - 1)
            else:
                right = min(right, crossing + 1)
    return left, right


@njit(inline="always")
def _rank(z: float) -> np.uint32:
    """Order depths without a branch. Their bits sort as they do, and taking 1 from those puts 0, for nothing, last."""
    return np.uint32(np.float32(z).view(np.uint32) - np.uint32(1))


@njit(inline="always")
def _faces_around_pixels(pixels: Ints, faces: Ints) -> Ints:
    """List the faces whose box holds a pixel's centre, without a branch. On a fine mesh that is about every other."""
    found, count = np.empty(len(faces), np.uint32), np.uint64(0)
    keys = pixels.reshape(-1).view(np.uint64)  # x and y in one number
    for face in range(len(faces)):
        first = keys[np.uint32(faces[face, 0])]
        differing = (first ^ keys[np.uint32(faces[face, 1])]) | (first ^ keys[np.uint32(faces[face, 2])])
        found[count] = face
        count += np.uint64((np.uint32(differing) != 0) & (differing >> np.uint64(32) != 0))
    return found[:count]


@njit(inline="always")
def draw_hit(z: float, face: int, row: int, column: int, depth: Floats, face_map: Ints | None) -> None:
    place = np.uint32(row), np.uint32(column)
    drawn_z = depth[place]
    if face_map is not None and z > 0 and is_nearer(z, drawn_z):  # Numba leaves this out where there is no map
        face_map[place] = face
    nearest = np.uint32(min(_rank(z), _rank(drawn_z)) + np.uint32(1))
    depth[place] = nearest.view(np.float32)


@kernel
def rasterise(
    points: Floats, pixels: Ints, faces: Ints, depth_left: int, depth_top: int, depth: Floats, face_map: Ints | None
) -> None:
    """Draw projected triangles, from either side, into `depth`, whose first pixel is at (left, top).

    `face_map` has the shape of `depth`, and gets the index of the face that each drawn pixel shows.
    """
    assert points.shape[1] == faces.shape[1] == 3 and pixels.shape[1] == 2  # which spares multiplying by strides
    depth_right, depth_bottom = depth_left + depth.shape[1], depth_top + depth.shape[0]
    for face in _faces_around_pixels(pixels, faces):
        # Unsigned, so that Numba does not test each index for being negative.
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        left = int(min(pixels[a, 0], pixels[b, 0], pixels[c, 0]))
        top = int(min(pixels[a, 1], pixels[b, 1], pixels[c, 1]))
        right = int(max(pixels[a, 0], pixels[b, 0], pixels[c, 0]))
        bottom = int(max(pixels[a, 1], pixels[b, 1], pixels[c, 1]))
        if left == _BEHIND:
            left, top, right, bottom = _clipped_box(points, pixels, faces, face)
        left, top = max(left, depth_left), max(top, depth_top)
        right, bottom = min(right, depth_right), min(bottom, depth_bottom)
        if min(right - left, bottom - top) <= 0:
            continue
        normals = edge_normal(points, b, c), edge_normal(points, c, a), edge_normal(points, a, b)
        corner_z = points[a, 2], points[b, 2], points[c, 2]
        if (right - left) * (bottom - top) == 1:  # as most are, and then it costs more to set up a loop
            z = hit_depth(left + 0.5, top + 0.5, normals, corner_z)
            draw_hit(z, face, top - depth_top, left - depth_left, depth, face_map)
            continue
        if right - left <= _NARROW_PX:
            x, y = left, top
            for _ in range((right - left) * (bottom - top)):  # one loop, since the end of each is mispredicted
                z = hit_depth(x + 0.5, y + 0.5, normals, corner_z)
                draw_hit(z, face, y - depth_top, x - depth_left, depth, face_map)
                ends_row = x + 1 == right
                x, y = x + 1 - ends_row * (right - left), y + ends_row
            continue
        side = normals[0][0] * points[a, 0] + normals[0][1] * points[a, 1] + normals[0][2] * points[a, 2]
        for y in range(top, bottom):
            start, stop = _row_span(y + 0.5, normals, side, left, right)
            for x in range(start, stop):
                z = hit_depth(x + 0.5, y + 0.5, normals, corner_z)
                draw_hit(z, face, y - depth_top, x - depth_left, depth, face_map)


@njit(inline="always")
def _texel(texture: Array, u: float, v: float) -> Vector:
    """Blend the four nearest texels of a repeating texture, whose bottom left corner is (0, 0)."""
    height, width = texture.shape[:2]
    x, y = (u - np.floor(u)) * width - 0.5, (np.ceil(v) - v) * height - 0.5
    left, top = math.floor(x), math.floor(y)  # -1 is the last one
    right, bottom = (left + 1) * (left + 1 < width), (top + 1) * (top + 1 < height)
    across, down = x - left, y - top

    def channel(index: int) -> float:
        upper = texture[top, left, index] * (1 - across) + texture[top, right, index] * across
        lower = texture[bottom, left, index] * (1 - across) + texture[bottom, right, index] * across
        blend: float = upper * (1 - down) + lower * down
        return blend

    return channel(0), channel(1), channel(2)


@kernel
def interpolate(
    points: Floats,
    faces: Ints,
    face_map: Ints,
    rays: Floats | None,
    origin: tuple[int, int],
    corners: Ints,
    values: Floats,
    texture: Array | None,
    image: Array,
) -> None:
    """Fill each pixel that shows a face with the blend of `values[corners[face]]` at the point that it shows.

    `face_map` and a fisheye's `rays` begin at the pixel `origin` of `image`. With a `texture`, the values are
    coordinates in it. The weights are those of the point in space, and so are correct in perspective.
    """
    rounding = 0.5 if image.itemsize == 1 else 0.0
    for row in range(face_map.shape[0]):
        for column in range(face_map.shape[1]):
            face, x, y = face_map[row, column], origin[0] + column, origin[1] + row
            if face < 0:
                continue
            a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
            normals = edge_normal(points, b, c), edge_normal(points, c, a), edge_normal(points, a, b)
            if rays is None:
                w0, w1, w2 = _corner_weights(x + 0.5, y + 0.5, normals)
            else:
                w0, w1, w2 = _corner_weights(rays[row, column, 0], rays[row, column, 1], normals)
            a, b, c = np.uint32(corners[face, 0]), np.uint32(corners[face, 1]), np.uint32(corners[face, 2])
            scale = 1 / (w0 + w1 + w2)
            first = (w0 * values[a, 0] + w1 * values[b, 0] + w2 * values[c, 0]) * scale
            second = (w0 * values[a, 1] + w1 * values[b, 1] + w2 * values[c, 1]) * scale
            if texture is None:
                third = (w0 * values[a, 2] + w1 * values[b, 2] + w2 * values[c, 2]) * scale
            else:
                first, second, third = _texel(texture, first, second)
            image[y, x, 0], image[y, x, 1], image[y, x, 2] = first + rounding, second + rounding, third + rounding
