"""What the depth shows round a click: a small, smooth copy of it, and how likely each pixel is to be the object's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from bopkit.geometry.arrays import Array, Bools, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.compiled import kernel
from bopkit.geometry.depth_fit import Lens4
from bopkit.geometry.mesh import unit
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage

Placed = Sequence[tuple[PreparedModel, Floats]]  # instances, each with its cam_T_model
# Lengths without a unit are in diameters of the object, so that its size and the image's do not matter.
_PIXELS = 56  # to a diameter
_REACH = 1.3
_SLIP = 0.05  # by how much a click may miss the object
_WIDEST_HOLE, _LEAP = 0.3, 0.25
_PLANES, _PLANE_TRIALS = 2, 48
_BACKDROP_WEIGHT, _STRANGER_WEIGHT = 0.1, 0.4


@dataclass(frozen=True, slots=True)
class Surroundings:
    """The place of a click. Its arrays have the shape of `image`, whose pixels are square."""

    image: RgbdImage
    points_mm: Floats  # (H, W, 3), and zero where nothing was measured
    normals: Floats  # (H, W, 3), towards the camera
    free_mm: Floats  # the depth up to which space is surely empty
    is_taken: Bools  # by another object
    paths: Floats  # how far each pixel is from the click along the surface, with jumps and creases counted dearly
    weights: Floats  # what it is worth to explain each pixel, from 0 to 1
    support: Floats  # the plane (a, b, c, d) that the object stands on or before, or zeros
    clicked: tuple[int, int]  # the row and column
    tolerance_mm: float

    def without(self, is_other: Bools) -> "Surroundings":
        """Treat some pixels as another object's."""
        weights = np.where(is_other, np.minimum(self.weights, _BACKDROP_WEIGHT), self.weights)
        paths = np.where(is_other, np.maximum(self.paths, 1), self.paths)
        return replace(self, weights=weights, paths=paths, is_taken=self.is_taken | is_other)

    def cleared(self, whole: RgbdImage) -> RgbdImage:
        """Remove the depth of other objects from the whole image, so that they do not draw the model to them."""
        assert whole.depth_mm is not None
        image_H_small = whole.camera.matrix @ np.linalg.inv(self.image.camera.matrix)
        is_other = cv2.warpAffine(self.is_taken.astype(np.uint8), image_H_small[:2], whole.camera.shape[::-1])
        return replace(whole, depth_mm=whole.depth_mm * (is_other == 0))

    @property
    def foreground(self) -> RgbdImage:
        """The image without what other things explain, unless the click is on them."""
        is_kept = self.weights >= self.weights[self.clicked] * _STRANGER_WEIGHT
        return RgbdImage(self.image.camera, (self.points_mm[..., 2] * is_kept).astype(np.float32))


def surroundings_of(
    image: RgbdImage, click_px: Floats, diameter_mm: float, placed: Placed, may_move: bool = True
) -> Surroundings | None:
    """Describe the place of a click, or return None if nothing was measured near it."""
    assert image.depth_mm is not None
    if not (z_mm := _depth_near(image.depth_mm, click_px)):
        return None
    camera = _window_camera(image.camera, click_px, z_mm, diameter_mm)
    tolerance_mm = 0.02 * diameter_mm + 0.004 * z_mm
    points_mm, normals = np.zeros((2, *camera.shape, 3))
    _fit_tangents(image.depth_mm, image.camera.intrinsics, camera.intrinsics, 2.5 * tolerance_mm, points_mm, normals)
    depth_mm = points_mm[..., 2].astype(np.float32)
    is_measured, is_taken = depth_mm > 0, _taken(placed, camera, depth_mm, tolerance_mm)
    planes = _wide_planes(points_mm, normals, camera, diameter_mm, tolerance_mm)
    is_backdrop = np.any([np.zeros_like(is_measured), *(on_it for _, on_it in planes)], axis=0)

    x, y = camera.project(np.linalg.solve(image.camera.matrix, (*click_px, 1)))
    rows, columns = np.indices(camera.shape)
    gaps = np.hypot(columns - x, rows - y) * z_mm / (camera.fx * diameter_mm)
    is_hole = not is_measured.flat[gaps.argmin()]
    misses = np.where(is_measured, gaps + (is_backdrop | is_taken) * (_WIDEST_HOLE if is_hole else _SLIP), np.inf)
    row, column = divmod(int(misses.argmin()), camera.width)
    if not is_measured[row, column] or gaps[row, column] > _WIDEST_HOLE:
        return None
    clicked_mm = points_mm[row, column]
    if may_move and abs(clicked_mm[2] - z_mm) > 0.15 * z_mm:  # the window's scale was the background's
        return surroundings_of(image, image.camera.project(clicked_mm), diameter_mm, placed, may_move=False)

    paths = _paths(points_mm / diameter_mm, normals, is_backdrop | is_taken, row * camera.width + column)
    leaps = _LEAP + 2 * np.linalg.norm(points_mm - clicked_mm, axis=2) / diameter_mm  # over a hole or an occluder
    paths = np.minimum(paths, np.where(is_measured & ~is_backdrop & ~is_taken, leaps, np.inf))
    weights = _STRANGER_WEIGHT + (1 - _STRANGER_WEIGHT) * np.exp(-np.square(paths))
    weights *= np.where(is_backdrop, _BACKDROP_WEIGHT, is_measured) * ~is_taken
    supports = (plane for plane, on_it in planes if _is_under(plane, points_mm[on_it], clicked_mm, tolerance_mm))
    free_mm = cv2.erode(np.where(is_measured, depth_mm, np.float32(np.inf)), np.ones((3, 3), np.uint8)) * 1.0
    return Surroundings(
        RgbdImage(camera, depth_mm, _shrunk_rgb(image, camera)),
        points_mm,
        normals,
        np.where(is_measured, free_mm, 0),
        is_taken,
        paths,
        weights,
        next(supports, np.zeros(4)),
        (row, column),
        tolerance_mm,
    )


def _depth_near(depth_mm: Array, click_px: Floats) -> float:
    """Take the median of the least square round a pixel that has a few measurements, or 0 if there is none."""
    x, y = (round(value) for value in click_px)
    for radius in 2 ** np.arange(max(depth_mm.shape).bit_length()):
        square = depth_mm[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
        if len(measured := square[square > 0]) >= 5:
            return float(np.sort(measured)[len(measured) // 2])
    return 0.0


def _window_camera(camera: Pinhole, click_px: Floats, z_mm: float, diameter_mm: float) -> Pinhole:
    """Make the camera that shows all that the object could cover, and nothing outside the image."""
    focal, centre = np.array([camera.fx, camera.fy]), np.array([camera.cx, camera.cy])
    small_focal = min(_PIXELS * z_mm / diameter_mm, focal.min())
    reach_px = _REACH * focal * diameter_mm / z_mm
    low = np.maximum(np.floor(click_px - reach_px), 0)
    high = np.minimum(click_px + reach_px, (camera.width - 1, camera.height - 1))
    width, height = ((high - low) * small_focal / focal).astype(int) + 1
    return Pinhole(int(width), int(height), small_focal, small_focal, *((centre - low) * small_focal / focal))


def _shrunk_rgb(image: RgbdImage, camera: Pinhole) -> Array | None:
    if image.rgb is None:
        return None
    small_H_image = camera.matrix @ np.linalg.inv(image.camera.matrix)
    box_px = 2 * np.rint(0.5 / small_H_image.diagonal()[:2]).astype(int) + 1
    return cv2.warpAffine(cv2.blur(image.rgb, box_px.tolist()), small_H_image[:2], (camera.width, camera.height))


@kernel
def _fit_tangents(depth_mm: Array, lens: Lens4, small: Lens4, jump_mm: float, points: Floats, normals: Floats) -> None:
    """Fit a plane to the depth round each pixel of the small camera, without reaching across jumps."""
    step_x, step_y = max(1.0, 0.7 * lens[0] / small[0]), max(1.0, 0.7 * lens[1] / small[1])
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            ray_x, ray_y = (column - small[2]) / small[0], (row - small[3]) / small[1]
            x, y = ray_x * lens[0] + lens[2], ray_y * lens[1] + lens[3]
            z = depth_mm[int(y + 0.5), int(x + 0.5)]
            if not z > 0:
                continue
            n = su = sv = sw = suu = suv = svv = suw = svw = 0.0
            for j in range(-3, 4):
                at_y = math.floor(y + j * step_y + 0.5)
                for i in range(-3, 4):
                    at_x = math.floor(x + i * step_x + 0.5)
                    if 0 <= at_y < depth_mm.shape[0] and 0 <= at_x < depth_mm.shape[1]:
                        u, v, w = at_x - x, at_y - y, depth_mm[at_y, at_x] - z
                        if abs(w) < min(jump_mm, z):
                            n, su, sv, sw = n + 1, su + u, sv + v, sw + w
                            suu, suv, svv, suw, svw = suu + u * u, suv + u * v, svv + v * v, suw + u * w, svw + v * w
            if n < 5:  # a flying pixel
                continue
            suu, suv, svv = suu - su * su / n + 0.5, suv - su * sv / n, svv - sv * sv / n + 0.5
            suw, svw, determinant = suw - su * sw / n, svw - sv * sw / n, suu * svv - suv * suv
            per_x, per_y = (suw * svv - svw * suv) / determinant, (svw * suu - suw * suv) / determinant
            z += (sw - per_x * su - per_y * sv) / n
            nx, ny = per_x * lens[0], per_y * lens[1]
            nz = -z - nx * ray_x - ny * ray_y
            length = math.sqrt(nx * nx + ny * ny + nz * nz)
            points[row, column, 0], points[row, column, 1], points[row, column, 2] = ray_x * z, ray_y * z, z
            normals[row, column, 0], normals[row, column, 1] = nx / length, ny / length
            normals[row, column, 2] = nz / length


def _taken(placed: Placed, camera: Pinhole, depth_mm: Floats, tolerance_mm: float) -> Bools:
    is_taken = np.zeros(camera.shape, bool)
    for model, cam_T_model in placed:
        drawn_mm = model.rendered(cam_T_model, camera).within(camera.window)
        is_taken |= (drawn_mm > 0) & (np.abs(drawn_mm - depth_mm) < 1.5 * tolerance_mm)
    return is_taken


def _wide_planes(
    points_mm: Floats, normals: Floats, camera: Pinhole, diameter_mm: float, tolerance_mm: float
) -> list[tuple[Floats, Bools]]:
    """Find planes that are too large to be a face of the object, each with its pixels."""

    def lie_on(planes: Floats, points: Floats, their_normals: Floats) -> Bools:
        is_near = np.abs(points @ planes[:, :3].T + planes[:, 3]) < 0.7 * tolerance_mm
        on_them: Bools = is_near & (their_normals @ planes[:, :3].T > 0.7)
        return on_them

    found: list[tuple[Floats, Bools]] = []
    is_left, random = points_mm[..., 2] > 0, np.random.default_rng(0)
    while len(found) < _PLANES and is_left.sum() > _PLANE_TRIALS:
        some = random.choice(np.flatnonzero(is_left), 1000)
        points, directions = points_mm.reshape(-1, 3)[some], normals.reshape(-1, 3)[some]
        trials = np.column_stack([directions, -(points * directions).sum(axis=1)])[:_PLANE_TRIALS]
        plane = trials[lie_on(trials, points, directions).sum(axis=0).argmax()]
        for _ in range(4):
            if len(inliers := points[lie_on(plane[None], points, directions)[:, 0]]) < 3:
                return found
            centre = inliers.mean(axis=0)
            normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
            plane = np.append(normal, -normal @ centre) * -np.sign(normal @ centre)
        on_it = is_left & lie_on(plane[None], points_mm, normals)[..., 0]
        area_mm2 = (points_mm[on_it, 2] ** 3).sum() / (camera.fx**2 * max(plane[3], 0.1 * centre[2]))
        if area_mm2 < diameter_mm**2:
            break
        found.append((plane, on_it))
        is_left &= ~on_it
    return found


def _is_under(plane: Floats, its_points_mm: Floats, clicked_mm: Floats, tolerance_mm: float) -> bool:
    """Tell whether a plane goes round behind the click, so that the object cannot reach past its edge."""
    height_mm = plane[:3] @ clicked_mm + plane[3]
    bearings = unit(its_points_mm - (clicked_mm - height_mm * plane[:3]))
    return bool(height_mm > tolerance_mm and np.linalg.norm(bearings.mean(axis=0)) < 0.7)


def _paths(points: Floats, normals: Floats, is_other: Bools, start: int) -> Floats:
    pixels = np.arange(is_other.size, dtype=np.int32).reshape(is_other.shape)
    pairs = np.hstack([[pixels[:, :-1].ravel(), pixels[:, 1:].ravel()], [pixels[:-1].ravel(), pixels[1:].ravel()]])
    points, normals = points.reshape(-1, 3), normals.reshape(-1, 3)
    first, second = pairs[:, (points[pairs, 2] > 0).all(axis=0)]
    steps = points[second] - points[first]
    lengths = np.linalg.norm(steps, axis=1)
    creases = np.einsum("nk,nk->n", normals[first] - normals[second], steps) / lengths  # above 0 where concave
    costs = lengths * np.where(is_other.flat[first] | (lengths > 0.08), 6, 1) + 0.5 * np.maximum(creases - 0.1, 0)
    graph = coo_array((costs, (first, second)), shape=(is_other.size,) * 2)
    paths: Floats = dijkstra(graph, directed=False, indices=[start], limit=2.5).reshape(is_other.shape)
    return paths
