"""Raw colour and depth images. BOP stores depth as 16-bit steps, with a `depth_scale` in millimetres a step."""

import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass

import numpy as np
from typing_extensions import Self

from bopkit.codecs import png
from bopkit.codecs.images import (
    ComputedImage,
    ImageHeader,
    decode_image,
    read_header,
    reading_image,
    require_sane_size,
    without_alpha,
    without_metadata,
)
from bopkit.converters.formats.exr import read_exr_depth
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.model import Image
from bopkit.storage.files import InputFile

COLOUR_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
_UNCOMPRESSED_SUFFIXES = (".bmp", ".exr", ".npy", ".pgm", ".ppm", ".tif", ".tiff")  # or they may be
# By EXIF orientation: whether to mirror first, and the quarter turns to the left that follow.
_UPRIGHTING = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


def undecided_orientation(cause: str, path: str) -> BopkitError:
    return BopkitError(
        f"{cause}, and programs differ in whether they follow that",
        'Under [camera] in capture.toml, set exif_orientation = "apply" if your intrinsics and poses '
        'are for the image as viewers show it, or "ignore" if they are for the stored pixels.',
        path,
    )


@dataclass(frozen=True)
class RawImage(Image):
    """An image file. A plain PNG or JPEG keeps its compressed data, and any other becomes a PNG."""

    file: InputFile
    header: ImageHeader

    @classmethod
    def of(cls, file: InputFile, exif_orientation: str | None = "ignore") -> Self:
        """Read the file's header. `exif_orientation` is "apply", "ignore", or None if the user has not said."""
        path = file.path
        header = read_header(path)
        if header.orientation in _UPRIGHTING and exif_orientation is None:
            raise undecided_orientation("its EXIF data turns the image", path)
        if header.mode in ("F", "I"):
            raise DataError("this holds 32-bit numbers, not colours", "Save it with 8 bits a channel.", path)
        return cls(file, header if exif_orientation == "apply" else header._replace(orientation=1))

    @property
    def shape(self) -> tuple[int, int]:
        stored = self.header.height, self.header.width
        return stored[::-1] if _UPRIGHTING.get(self.header.orientation, (False, 0))[1] % 2 else stored

    @property
    def _needs_no_change(self) -> bool:
        header = self.header
        is_plain = header.format in ("PNG", "JPEG") and header.mode in ("RGB", "L", "I;16")
        return is_plain and header.orientation not in _UPRIGHTING

    @property
    def suffix(self) -> str:
        return ".jpg" if self._needs_no_change and self.header.format == "JPEG" else ".png"

    @property
    def copied_bytes(self) -> int | None:
        return self.file.size if self._needs_no_change else None

    def encoded(self) -> bytes:
        if not self._needs_no_change:
            return png.encode(self.pixels())
        data = self.file.read()
        with reading_image(self.file.path):
            return without_metadata(data)

    def decode(self) -> Array:
        pixels = without_alpha(decode_image(self.file.read(), self.file.path))
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        mirror, turns = _UPRIGHTING.get(self.header.orientation, (False, 0))
        return np.rot90(pixels[:, ::-1] if mirror else pixels, turns)


DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".npy", ".exr")
NOT_MEASURED = _MOST_STEPS = 65535  # sensors write the last step where they saturate or see nothing
_NO_SURFACE_MM = 1e7  # renderers mark the background with a huge number, such as 65504 or 1e10 metres
_NOT_DEPTH = "Depth needs one channel of 16-bit steps or of floats; a preview has lost the measurements."


def is_stored_as_is(path: str) -> bool:
    return path.lower().endswith(".png")


def png_depth(file: InputFile) -> RawImage:
    picture = RawImage.of(file)
    if picture.header.mode != "I;16":
        raise DataError(f"this is an 8-bit or a colour image ({picture.header.mode})", _NOT_DEPTH, file.path)
    return picture


@dataclass(frozen=True)
class SensorDepth(ComputedImage):
    """A 16-bit PNG with 0 in place of `NOT_MEASURED`. One without that value keeps its compressed data."""

    source: RawImage

    @property
    def copied_bytes(self) -> int | None:
        return self.source.copied_bytes

    @property
    def has_marks(self) -> bool:
        return bool(self.source.pixels().max() == NOT_MEASURED)

    def decode(self) -> Array:
        return _unmarked(self.source.pixels())

    def encoded(self) -> bytes:
        return super().encoded() if self.has_marks else self.source.encoded()


def _unmarked(steps: Array) -> Array:
    return steps * (steps != NOT_MEASURED) if steps.max() == NOT_MEASURED else steps


def _read_values(file: InputFile) -> Array:
    if file.path.lower().endswith(".npy"):
        with reading_image(file.path):
            values: Array = np.lib.format.open_memmap(file.path, mode="r")
    elif file.path.lower().endswith(".exr"):
        values = read_exr_depth(file.path)
    else:
        values = decode_image(file.read(), file.path)
    depth: Array = values.squeeze()
    if depth.ndim != 2 or depth.dtype.kind not in "uif" or depth.itemsize == 1 or not depth.size:
        raise DataError(f"this holds {values.dtype} in the shape {values.shape}", _NOT_DEPTH, file.path)
    with reading_image(file.path):
        require_sane_size(*depth.shape[::-1])
    return _unmarked(depth) if depth.dtype.kind == "u" and depth.itemsize == 2 else depth


def depth_in_mm(values: Array, mm_per_unit: float) -> Floats:
    depth_mm = values.astype(np.float64) * mm_per_unit
    return np.where((depth_mm > 0) & (depth_mm < _NO_SURFACE_MM), depth_mm, 0.0)


def measure_depth(mm_per_unit: float, file: InputFile) -> dict[str, float]:
    """Measure what `depth_scale_for` needs to know of a file that is not a PNG."""
    values = _read_values(file)
    return {
        "farthest_mm": float(depth_in_mm(values, mm_per_unit).max()),
        "step_mm": 0.0 if values.dtype.kind == "f" else mm_per_unit,
        "height": values.shape[0],
        "width": values.shape[1],
    }


def depth_scale_for(measures: Iterable[dict[str, float]]) -> float:
    """Choose the finest scale that holds the farthest value: the files' step, else 0.1, 0.2, 0.5, 1 mm and so on."""
    farthest_mm, step_mm = 0.0, np.inf
    for measure in measures:
        farthest_mm, step_mm = max(farthest_mm, measure["farthest_mm"]), min(step_mm, measure["step_mm"])
    ladder = (digit * 10**power / 10 for power in itertools.count() for digit in (1, 2, 5))
    return next(scale for scale in itertools.chain([step_mm], ladder) if scale and farthest_mm <= scale * _MOST_STEPS)


@dataclass(frozen=True)
class RescaledDepth(ComputedImage):
    file: InputFile
    mm_per_unit: float
    depth_scale: float
    shape: tuple[int, int]

    def decode(self) -> Array:
        """A file that a stride drops was not measured, so it may have another size, or lie beyond the last step."""
        depth_mm = depth_in_mm(_read_values(self.file), self.mm_per_unit)
        if depth_mm.shape != self.shape:
            raise DataError("its size is not that of the others", "Give every depth image one size.", self.file.path)
        depth_mm[depth_mm > self.depth_scale * _MOST_STEPS] = 0
        return depth_steps(depth_mm, self.depth_scale)


def depth_steps(depth_mm: Floats, depth_scale: float) -> Array:
    """Round depth to steps. A measurement never rounds to 0, which means that there is none."""
    steps: Array = np.maximum(np.rint(depth_mm / depth_scale), depth_mm > 0).astype(np.uint16)
    return steps


def file_checks(source: object) -> Iterator[int]:
    """Yield a number for each file that an image is made from, which survives a copy and changes with the picture.

    That is its size if it is compressed, and otherwise a checksum of its middle.
    """
    if isinstance(source, InputFile) and source.path.lower().endswith(_UNCOMPRESSED_SUFFIXES):
        with open(source.path, "rb") as file:
            file.seek(source.size // 2)
            yield zlib.crc32(file.read(1 << 16))
    elif isinstance(source, InputFile):
        yield source.size
    elif is_dataclass(source):
        for field in fields(source):
            yield from file_checks(getattr(source, field.name))
