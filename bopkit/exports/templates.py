"""Pictures of a mesh from all round, at the viewpoints and in the files that CNOS and GigaPose read."""

import io
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.bop.models import cached_mesh
from bopkit.codecs import png
from bopkit.codecs.meshes.ply import texture_names
from bopkit.exports.contents import Original, depth_png
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import tight_window
from bopkit.geometry.mesh import unit
from bopkit.geometry.poses import rigid
from bopkit.geometry.render import Rendering
from bopkit.store.objects import appearance

_DISTANCE_MM = 400.0
_SINE_OF_HALF_VIEW = 0.38  # both cameras see a little more than this above and below their axis
_AMBIENT = 0.3  # the brightness of a surface that is seen edge on


class Template(NamedTuple):
    """One picture, by all that it is made from."""

    files: tuple[Original, ...]  # the mesh, and then its textures
    cam_T_model: tuple[float, ...]  # 4x4, row by row
    camera: Pinhole
    is_lit: bool  # a mesh of one colour is lit in any case, or only its outline would show


@cache
def viewpoints(subdivisions: int) -> Floats:
    """Return the (N, 3) vertices of Blender's icosphere, by elevation and then azimuth. N is 42, 162 or 642."""
    azimuths = np.radians(54 + 72 * np.arange(5))
    ring = unit(np.column_stack([np.sin(azimuths), np.cos(azimuths), np.full(5, -0.5)]))
    points = np.vstack([ring, -ring, [(0, 0, 1), (0, 0, -1)]])
    for _ in range(subdivisions):
        lengths = np.linalg.norm(points[:, None] - points, axis=2)
        first, second = np.nonzero(np.triu(lengths < 1.3 * lengths[lengths > 0].min(), 1))  # the edges
        points = np.vstack([points, unit(points[first] + points[second])])
    x, y, z = (points.round(9) + 0.0).T  # without -0.0, which would turn 180 degrees into -180
    ordered: Floats = points[np.lexsort((np.arctan2(x, y), z.round(6)))]
    return ordered


def template_poses(path: Path, directions: Floats) -> Floats:
    """Return (N, 4, 4) poses that face the middle of a mesh, from 400 mm or from further if it is large."""
    vertices_mm = cached_mesh(path).vertices_mm.astype(np.float64)
    centre_mm = (vertices_mm.min(axis=0) + vertices_mm.max(axis=0)) / 2
    distance_mm = max(_DISTANCE_MM, np.linalg.norm(vertices_mm - centre_mm, axis=1).max() / _SINE_OF_HALF_VIEW)
    is_pole = np.abs(directions[:, 2:]) > 1 - 1e-9
    right = unit(np.cross(np.where(is_pole, (0, -1, 0), (0, 0, -1)), -directions))
    rotations = np.stack([right, np.cross(-directions, right), -directions], axis=1)
    return rigid(rotations, (0, 0, distance_mm) - rotations @ centre_mm)


def templates(path: Path, poses: Floats, camera: Pinhole, *, is_lit: bool) -> list[Template]:
    textures = (path.parent / name for name in texture_names(path))
    files = tuple(map(Original.at, (path, *filter(Path.exists, textures))))
    return [Template(files, tuple(pose.ravel().tolist()), camera, is_lit) for pose in poses]


def as_npy(array: Array) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def colour_file(template: Template) -> Iterator[bytes]:
    """Yield an RGBA PNG whose alpha is the mask."""
    drawn, camera = _render(template), template.camera
    inside = tight_window(drawn.mask).slices
    colours = drawn.rgb[inside]
    if template.is_lit or _is_plain(template.files):
        colours = (colours * _headlight(drawn.depth[inside], camera.fx)[..., None] + 0.5).astype(np.uint8)
    rgba = np.zeros((*camera.shape, 4), np.uint8)
    rgba[inside] = np.dstack([colours, drawn.mask[inside] * np.uint8(255)])
    yield png.encode(rgba)


def depth_file(template: Template, step_mm: float) -> Iterator[bytes]:
    yield depth_png(_render(template).depth / np.float32(step_mm))


@lru_cache(1)  # a template's files are written one after the other
def _render(template: Template) -> Rendering:
    path, cam_T_model = Path(template.files[0].path), np.reshape(template.cam_T_model, (4, 4))
    return Rendering(cached_mesh(path), cam_T_model, template.camera, partial(appearance, path))


@lru_cache(1)
def _is_plain(files: tuple[Original, ...]) -> bool:
    colours = appearance(Path(files[0].path))
    return colours.texture is None and bool((colours.values == colours.values[0]).all())


def _headlight(depth_mm: Array, focal_length_px: float) -> Array:
    """Return each pixel's brightness under a light along the camera's axis."""
    padded = np.pad(depth_mm, 1)
    across, down = np.abs(np.diff(padded[1:-1], axis=1)), np.abs(np.diff(padded[:, 1:-1], axis=0))
    # The smaller step to a neighbour is the one that stays on the same surface.
    steps_mm = np.hypot(np.minimum(across[:, 1:], across[:, :-1]), np.minimum(down[1:], down[:-1]))
    slopes = steps_mm * focal_length_px / np.maximum(depth_mm, 1)
    brightness: Array = _AMBIENT + (1 - _AMBIENT) / np.sqrt(1 + slopes * slopes)
    return brightness
