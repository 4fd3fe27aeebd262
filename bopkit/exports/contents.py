"""What an exported file holds, stated before it is written so that a repeat can skip it."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

from bopkit.bop import layout
from bopkit.bop.pinhole_view import PinholeView
from bopkit.bop.view import View
from bopkit.codecs import png
from bopkit.codecs.derived_images import AsJpeg, encode_jpeg, undistort
from bopkit.codecs.images import StoredImage, as_rgb8, decode_image, decode_mask, read_header, without_alpha
from bopkit.codecs.meshes.ply import encode_ply, read_ply
from bopkit.errors import located
from bopkit.geometry.arrays import Array
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.masks import Mask
from bopkit.storage.files import InputFile, StrPath, read_bytes

_SUFFIXES = {"PNG": ".png", "JPEG": ".jpg"}


class Original(NamedTuple):  # a dataclass takes several times as long to pickle and to digest
    """A file of the dataset. Unlike an `InputFile`, it stays equal when it gains a hard link."""

    path: str
    inode: str  # may exceed what JSON holds
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: StrPath) -> Self:
        stat = os.stat(path)
        return cls(os.fspath(path), str(stat.st_ino), stat.st_size, stat.st_mtime_ns)

    def pixels(self) -> Array:
        return decode_image(read_bytes(self.path), self.path)


# The bytes, a file to copy, or a call that yields the bytes and whose arguments determine them.
Content = bytes | Original | Callable[[], Iterable[bytes]]
MaskFile = Original | bytes  # a stored one, or the PNG of one that was rendered
Files = dict[str, Content]  # by path from the export's root


def colour_image(view: View, suffixes: tuple[str, ...] = (".png", ".jpg")) -> tuple[str, Content]:
    """Return one of the suffixes, and three channels of 8 bits that no reader will rotate."""
    if isinstance(view, PinholeView):
        return suffixes[0], partial(_undistorted_colour, Original.at(view.stored.picture_path), view.lens, suffixes[0])
    header, file = read_header(view.picture_path), Original.at(view.picture_path)
    if (suffix := _SUFFIXES.get(header.format, "")) in suffixes and (header.mode, header.orientation) == ("RGB", 1):
        return suffix, file
    return suffixes[0], partial(_as_png if suffixes[0] == ".png" else _as_jpeg, file)


def _undistorted_colour(file: Original, lens: Fisheye, suffix: str) -> Iterator[bytes]:
    with located(file.path):
        pixels = as_rgb8(undistort(file.pixels(), lens, (), blend=True))
    yield png.encode(pixels) if suffix == ".png" else encode_jpeg(pixels)


def _as_jpeg(file: Original) -> Iterator[bytes]:
    yield AsJpeg(StoredImage(InputFile.at(file.path))).encoded()


def _as_png(file: Original) -> Iterator[bytes]:
    yield png.encode(as_rgb8(file.pixels()))


def depth_image(view: View, step_mm: float) -> Content:
    """Return a 16-bit PNG in steps of `step_mm`. What is too far for that becomes 0, which means unknown."""
    path, depth_scale = view.stored.images["depth"], view.camera["depth_scale"]
    header, file, lens = read_header(path), Original.at(path), view.lens if isinstance(view, PinholeView) else None
    if not lens and depth_scale == step_mm and (header.format, header.mode) == ("PNG", "I;16"):
        return file
    return partial(_rescaled, file, depth_scale / step_mm, lens)


def _rescaled(file: Original, factor: float, lens: Fisheye | None) -> Iterator[bytes]:
    with located(file.path):
        steps = undistort(file.pixels(), lens, (), blend=False) if lens else file.pixels()
    yield depth_png(without_alpha(steps) * float(factor))


def depth_png(steps: Array) -> bytes:
    steps = np.rint(steps)
    return png.encode(np.where((steps > 0) & (steps <= np.iinfo(np.uint16).max), steps, 0).astype(np.uint16))


def model_files(folder: str, obj_id: int, path: Path, *, binary: bool = True, unit_mm: float = 1.0) -> Files:
    """Return a mesh with BOP's property names, and its texture, under the id's file names."""
    mesh, texture = read_ply(path, appearance=True), layout.model_file(obj_id, ".png")
    scaled = replace(mesh, vertices_mm=mesh.vertices_mm / np.float32(unit_mm))
    ply = encode_ply(scaled, binary=binary, texture_name=texture if mesh.texture_png else None)
    files: Files = {f"{folder}/{layout.model_file(obj_id)}": ply}
    if mesh.texture_png:
        files[f"{folder}/{texture}"] = mesh.texture_png
    return files


def as_mask(file: MaskFile) -> Mask:
    return decode_mask(as_bytes(file), file.path) if isinstance(file, Original) else png.decode_mask(file)


def as_bytes(content: Content) -> bytes:
    if isinstance(content, Original):
        return read_bytes(content.path)
    return content if isinstance(content, bytes) else b"".join(content())
