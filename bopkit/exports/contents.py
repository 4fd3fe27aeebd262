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
from bopkit.codecs import png
from bopkit.codecs.derived_images import AsJpeg
from bopkit.codecs.images import StoredImage, as_rgb8, decode_image, read_header, without_alpha
from bopkit.codecs.meshes.ply import encode_ply, read_ply
from bopkit.geometry.arrays import Array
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
Files = dict[str, Content]  # by path from the export's root


def colour_image(path: str, suffixes: tuple[str, ...] = (".png", ".jpg")) -> tuple[str, Content]:
    """Return one of the suffixes, and three channels of 8 bits that no reader will rotate."""
    header, file = read_header(path), Original.at(path)
    if (suffix := _SUFFIXES.get(header.format, "")) in suffixes and (header.mode, header.orientation) == ("RGB", 1):
        return suffix, file
    return suffixes[0], partial(_as_png if suffixes[0] == ".png" else _as_jpeg, file)


def _as_jpeg(file: Original) -> Iterator[bytes]:
    yield AsJpeg(StoredImage(InputFile.at(file.path))).encoded()


def _as_png(file: Original) -> Iterator[bytes]:
    yield png.encode(as_rgb8(file.pixels()))


def depth_image(path: str, depth_scale: float, step_mm: float) -> Content:
    """Return a 16-bit PNG in steps of `step_mm`. What is too far for that becomes 0, which means unknown."""
    header, file = read_header(path), Original.at(path)
    if depth_scale == step_mm and (header.format, header.mode) == ("PNG", "I;16"):
        return file
    return partial(_rescaled, file, depth_scale / step_mm)


def _rescaled(file: Original, factor: float) -> Iterator[bytes]:
    yield depth_png(without_alpha(file.pixels()) * float(factor))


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


def as_bytes(content: Content) -> bytes:
    if isinstance(content, Original):
        return read_bytes(content.path)
    return content if isinstance(content, bytes) else b"".join(content())
