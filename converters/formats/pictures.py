"""Raw colour images."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import Self

from bopkit.codecs import png
from bopkit.codecs.images import ImageHeader, decode_image, read_header, reading_image, without_alpha
from bopkit.codecs.metadata import without_metadata
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array
from bopkit.model import Image
from bopkit.storage.files import InputFile

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
# By EXIF orientation: whether to mirror first, and the quarter turns to the left that follow.
_UPRIGHTING = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}


@dataclass(frozen=True)
class Picture(Image):
    """An image file. A plain PNG or JPEG keeps its compressed data, and any other becomes a PNG."""

    file: InputFile
    header: ImageHeader

    @classmethod
    def of(cls, file: InputFile, exif_orientation: str | None = "ignore") -> Self:
        """`exif_orientation` is "apply", "ignore", or None if the user has not said."""
        path = file.path
        header = read_header(path)
        if header.orientation in _UPRIGHTING and exif_orientation is None:
            raise BopkitError(
                "its EXIF data turns the image, and programs differ in whether they follow that",
                'Under [camera] in capture.toml, set exif_orientation = "apply" if your intrinsics and poses '
                'are for the image as viewers show it, or "ignore" if they are for the stored pixels.',
                path,
            )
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
