"""Finding a mesh's textures, and joining several materials into the one that a BOP model can have."""

import io
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from bopkit.codecs import png
from bopkit.codecs.images import as_rgb8, reading_image, require_sane_size, without_metadata
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.mesh import GREY, Mesh, distinct_rows, mesh_from_corners
from bopkit.storage.files import list_names

if TYPE_CHECKING:
    import PIL.Image

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "TGA", "PPM")
_ATLAS_SIDE_PX = 8192
_MARGIN_PX = 2  # so that filtering does not reach into the next tile


class MeshFolder:
    """The files that a mesh refers to. Only its own folder is searched, as they get published."""

    def __init__(self, mesh_path: Path) -> None:
        self._mesh_path = mesh_path
        self._textures: dict[str, bytes | None] = {}
        self.warnings: list[str] = []

    def find(self, name: str) -> Path | None:
        """Find the file at that path in any letter case, or with less and less of the path that it once had."""
        parts = PurePosixPath(name.strip('"').replace("\\", "/")).parts
        return next(filter(None, (self._follow(parts[start:]) for start in range(len(parts)))), None)

    def _follow(self, parts: Sequence[str]) -> Path | None:
        path = self._mesh_path.parent
        for part in parts:
            names = [name for name in list_names(path) if name.casefold() == part.casefold()]
            if not names:
                return None
            path /= part if part in names else names[0]
        return path if os.path.isfile(path) else None

    def warn_missing(self, kind: str, name: str) -> None:
        self.warnings.append(
            f"{self._mesh_path}: the {kind} {name!r} is not in the mesh's folder, so the model goes "
            "without it. Put it beside the mesh to keep it."
        )

    def texture(self, name: str) -> bytes | None:
        if name not in self._textures:
            path = self.find(name)
            if path is None:
                self.warn_missing("texture", name)
            self._textures[name] = None if path is None else _read_texture(path)
        return self._textures[name]


def _read_texture(path: Path) -> bytes:
    import PIL.Image

    with reading_image(path), PIL.Image.open(path, formats=_FORMATS) as image:
        return png.encode(texture_pixels(image))


def bare_texture(path: Path) -> bytes:
    """Return a texture in its own format, without metadata."""
    import PIL.Image

    with reading_image(path), PIL.Image.open(path, formats=_FORMATS) as image:
        if image.format in ("PNG", "JPEG", "MPO"):
            return without_metadata(path.read_bytes())
        PIL.Image.fromarray(texture_pixels(image)).save(file := io.BytesIO(), image.format, lossless=True)
        return file.getvalue()


def texture_pixels(image: "PIL.Image.Image") -> Array:
    """Return the RGB pixels alone, so that no metadata is carried over."""
    require_sane_size(*image.size)
    return as_rgb8(np.asarray(image if image.mode == "I;16" else image.convert("RGB")))


def join_parts(parts: Sequence[Mesh]) -> Mesh:
    """Join parts into one mesh with at most one texture. A part has a texture and its coordinates, or neither."""
    if len(parts) == 1:
        return parts[0]
    if len({part.texture_png for part in parts}) > 1:
        parts = _share_atlas(parts)
    starts = accumulate((len(part.vertices_mm) for part in parts), initial=0)
    return Mesh(
        np.concatenate([part.vertices_mm for part in parts]),
        np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=False)]),
        _join([part.normals for part in parts]),
        _join([_colors(part) for part in parts]) if any(part.colors is not None for part in parts) else None,
        _join([part.texture_uv for part in parts]),
        parts[0].texture_png,
    )


def _join(arrays: Sequence[Array | None]) -> Array | None:
    given = [array for array in arrays if array is not None]
    return np.concatenate(given) if len(given) == len(arrays) else None


def _colors(part: Mesh) -> Array:
    return np.full(part.vertices_mm.shape, GREY, np.uint8) if part.colors is None else part.colors


def _share_atlas(parts: Sequence[Mesh]) -> list[Mesh]:
    """Lay the textures side by side in rows, and move each part's coordinates to its own."""
    by_texture: dict[bytes | None, list[Mesh]] = {}
    for part in parts:
        by_texture.setdefault(part.texture_png, []).append(part)
    parts = [join_parts(same) if texture else _painted(join_parts(same)) for texture, same in by_texture.items()]
    columns = math.ceil(math.sqrt(len(parts)))
    tiles = [_tile(part, _ATLAS_SIDE_PX // columns) for part in parts]
    height, width = np.max([pixels.shape[:2] for pixels, _ in tiles], axis=0)
    atlas = np.zeros((math.ceil(len(parts) / columns) * height, columns * width, 3), np.uint8)
    uvs = []
    for number, (pixels, uv_px) in enumerate(tiles):
        bottom, left = number // columns * height, number % columns * width
        atlas[bottom : bottom + len(pixels), left : left + pixels.shape[1]] = pixels
        uvs.append((np.add(uv_px, (left, bottom)) / atlas.shape[1::-1]).astype(np.float32))
    texture = png.encode(atlas[::-1])
    return [replace(part, colors=None, texture_uv=uv, texture_png=texture) for part, uv in zip(parts, uvs, strict=True)]


def _painted(part: Mesh) -> Mesh:
    """Give a part without a texture one that has a patch for each colour of its faces."""
    colors = _colors(part)[part.faces].mean(axis=1).round().astype(np.uint8)
    first, patches = distinct_rows(colors)
    side = math.ceil(math.sqrt(len(first)))
    pixels = np.resize(colors[first], (side, side, 3)).repeat(2, axis=0).repeat(2, axis=1)
    uv = (np.column_stack([patches % side, patches // side]) + 0.5) / side
    normals = None if part.normals is None else part.normals[part.faces]
    return mesh_from_corners(
        part.vertices_mm, part.faces, normals, None, uv.repeat(3, axis=0), png.encode(pixels[::-1])
    )


def _tile(part: Mesh, most_px: int) -> tuple[Array, Floats]:
    """Return the stretch of the repeating texture that a part uses, bottom row first, and its coordinates there."""
    import PIL.Image

    assert part.texture_png is not None and part.texture_uv is not None
    image = PIL.Image.open(io.BytesIO(part.texture_png))
    uv = part.texture_uv.astype(np.float64)
    size_px = np.minimum(image.size, most_px / np.maximum(np.ptp(uv, axis=0), 1)).astype(int)
    if not size_px.all() or np.abs(uv).max() > 1e6:
        raise ValueError("a texture repeats too often to be joined with the others")
    uv_px = uv * size_px
    low, high = np.floor(uv_px.min(axis=0)) - _MARGIN_PX, np.ceil(uv_px.max(axis=0)) + _MARGIN_PX
    columns, rows = (np.arange(int(low[axis]), int(high[axis])) % size_px[axis] for axis in (0, 1))
    return np.asarray(image.resize(size_px.tolist()))[::-1][rows][:, columns], uv_px - low
