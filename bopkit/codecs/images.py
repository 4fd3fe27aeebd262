"""Decoding image files, dropping their metadata, and the `Image`s that stand for files or are computed."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from threading import current_thread, main_thread
from typing import NamedTuple

import imagecodecs
import numpy as np

from bopkit.codecs import png, tiff
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window
from bopkit.model import Image
from bopkit.storage.files import InputFile, StrPath

MAX_PIXELS = 1 << 27  # 134 million; an 8K frame has 33
JPEG_SIGNATURE = b"\xff\xd8\xff"
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")
_EXIF_ORIENTATION = 0x0112
_START_BYTES = 1024
# What libjpeg writes by default: JFIF, quantisation tables, and a baseline frame's height, width and channels.
_BARE_JPEG = re.compile(
    rb"\xff\xd8\xff\xe0\0\x10JFIF\0.{9}(?:\xff\xdb\0\x43[\0-\3].{64})+"
    rb"\xff\xc0\0(?:\x0b|\x11)\x08(..)(..)(\x01.{3}|\x03.{9})",
    re.DOTALL,
)
logging.getLogger("PIL").addHandler(logging.NullHandler())  # or it prints what the error says anyway


class ImageHeader(NamedTuple):
    format: str  # Pillow's name: "PNG", "JPEG", "TIFF"
    mode: str  # Pillow's name: "RGB", "L", "I;16"
    width: int
    height: int
    orientation: int  # EXIF's; 1 is upright


@contextmanager
def reading_image(path: StrPath) -> Iterator[None]:
    """Turn whatever a codec raises into an error that names the file."""
    try:
        yield
    except (DataError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = "it is not a known image format" if "cannot identify" in str(error) else error
        raise DataError(f"cannot read this image: {cause}", "Replace the file, or leave its frame out.", path) from None


def require_sane_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def read_header(path: StrPath, data: bytes | None = None) -> ImageHeader:
    """Read what an image file says about itself. Give `data` if the file has been read already."""
    with reading_image(path), open(path, "rb", buffering=0) if data is None else io.BytesIO(data) as file:
        start = file.read(_START_BYTES)
        if mode := png.bare_mode(start):  # a sixth of Pillow's time, and a sweep has 200,000 of them
            require_sane_size(*png.declared_size(start))
            return ImageHeader("PNG", mode, *png.declared_size(start), 1)
        if header := _bare_jpeg_header(start):
            require_sane_size(header.width, header.height)
            return header
    import PIL.Image

    with (
        reading_image(path),
        _quiet_pillow(),
        PIL.Image.open(path if data is None else io.BytesIO(data), formats=_FORMATS) as image,
    ):
        require_sane_size(*image.size)
        # Asking a PNG that has shown no EXIF would decode it, in case there is some at the end.
        orientation = image.getexif().get(_EXIF_ORIENTATION, 1) if "exif" in image.info else 1
        image_format = "JPEG" if image.format == "MPO" else str(image.format)
        return ImageHeader(image_format, image.mode, *image.size, orientation)


def _bare_jpeg_header(start: bytes) -> ImageHeader | None:
    """Read the header of a usual JPEG, which has only Huffman tables between that and its pixels, and so no EXIF."""
    if not (match := _BARE_JPEG.match(start)):
        return None
    height, width, position = int.from_bytes(match[1], "big"), int.from_bytes(match[2], "big"), match.end()
    while start.startswith(b"\xff\xc4", position):
        position += 2 + int.from_bytes(start[position + 2 : position + 4], "big")
    is_whole = width and height and start.startswith(b"\xff\xda", position) and len(start) > position + 14
    return ImageHeader("JPEG", "L" if match[3][0] == 1 else "RGB", width, height, 1) if is_whole else None


@contextmanager
def _quiet_pillow() -> Iterator[None]:
    """Silence warnings, but only in the main thread, since their filters belong to the whole process."""
    with ExitStack() as stack:
        if current_thread() is main_thread():
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
        yield


def decode_image(data: bytes, path: StrPath) -> Array:
    """Decode the pixels as they are stored: (H, W) or (H, W, channels), in RGB order, never rotated."""
    with reading_image(path):
        if data.startswith(png.SIGNATURE):
            require_sane_size(*png.declared_size(data))
            return png.decode(data)
        if shape := tiff.zstd_shape(data):
            require_sane_size(shape[1], shape[0])
            return tiff.decode_zstd(data, shape)
        header = read_header(path, data)
        if header.format == "JPEG" and header.mode != "CMYK":
            return imagecodecs.jpeg8_decode(data)
        if header.format == "TIFF" and header.mode not in ("1", "P", "CMYK"):  # Pillow cannot read 16-bit colour
            return imagecodecs.tiff_decode(data)
        import imageio.v3  # for BMP, WebP, PPM and PGM, and for pixels of one bit, a palette or inks

        return imageio.v3.imread(data, plugin="pillow", index=0, mode="RGB" if header.mode == "CMYK" else None)


class Region(NamedTuple):
    """Some of an image's pixels."""

    image: Window  # all of the image
    window: Window
    pixels: Array


def decode_region(data: bytes, path: StrPath, window: Window) -> Region:
    """Decode the part of `window` that lies in the image. A usual PNG or JPEG is read only as far down as that."""
    with reading_image(path):
        if png.plain_mode(data):
            require_sane_size(*(size := png.declared_size(data)))
            if not (inside := window.intersection(image := Window(0, 0, *size))).is_empty:
                return Region(image, inside, png.decode_window(data, inside))
    data, height = _jpeg_down_to(data, window.bottom) or (data, 0)
    pixels = decode_image(data, path)
    inside = window.intersection(image := Window(0, 0, pixels.shape[1], height or len(pixels)))
    return Region(image, inside, pixels[inside.slices])


def _jpeg_down_to(data: bytes, bottom: int) -> tuple[bytes, int] | None:
    """Make a baseline JPEG claim fewer rows, which is how libjpeg can be stopped early. Also give its true height."""
    position = 2
    while data.startswith(JPEG_SIGNATURE) and (match := _JPEG_MARKER.match(data, position)):
        if match[0][1] == _JPEG_BASELINE:
            at, rows = match.end() + 3, max(bottom, 0) + _JPEG_BLOCK_ROWS  # colour is blended with the next block's
            height = int.from_bytes(data[at : at + 2], "big")
            return (b"".join((data[:at], rows.to_bytes(2, "big"), data[at + 2 :])), height) if rows < height else None
        position = match.end() + int.from_bytes(data[match.end() : match.end() + 2], "big")
    return None


def without_alpha(pixels: Array) -> Array:
    if pixels.ndim == 2:
        return pixels
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]


def as_rgb8(pixels: Array) -> Array:
    """Return (H, W, 3) uint8, whatever channels and depth a colour image was stored with."""
    pixels = without_alpha(pixels)
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    return np.repeat(pixels[..., None], 3, axis=2) if pixels.ndim == 2 else np.ascontiguousarray(pixels)


def displayable(pixels: Array) -> Array:
    """Return any image as (H, W, 3) uint8. Wider values are stretched, since 16 bits often hold only 10 or 12."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32)).clip(0)
        pixels = (pixels * (255 / (float(pixels.max()) or 1))).astype(np.uint8)
    return as_rgb8(pixels)


def decode_mask(data: bytes, path: StrPath) -> Mask:
    """Decode a mask, in which every pixel that is not black is set."""
    if png.plain_mode(data) == "L":
        with reading_image(path):
            require_sane_size(*png.declared_size(data))
            return png.decode_mask(data)
    pixels = without_alpha(decode_image(data, path))
    return Mask.from_pixels((pixels if pixels.ndim == 2 else pixels.max(axis=2)) != 0)


@dataclass(frozen=True)
class StoredImage(Image):
    """A file in a BOP dataset, taken as it is."""

    file: InputFile

    @property
    def suffix(self) -> str:
        return PurePath(self.file.path).suffix.lower()

    def encoded(self) -> bytes:
        return self.file.read()

    def decode(self) -> Array:
        return decode_image(self.file.read(), self.file.path)

    def mask(self) -> Mask:
        return decode_mask(self.file.read(), self.file.path)


class ComputedImage(Image):
    """The base of images that have no file of their own yet. They are written as PNG."""

    @property
    def suffix(self) -> str:
        return ".png"

    def encoded(self) -> bytes:
        return png.encode(self.pixels())


_PNG_KEPT = set(b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP sBIT pHYs bKGD".split())
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # all but those inside compressed data
_JPEG_KEPT_APPLICATIONS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_JPEG_BASELINE, _JPEG_END, _JPEG_FIRST_APPLICATION = 0xC0, 0xD9, 0xE0
_JPEG_BLOCK_ROWS = 16


def without_metadata(data: bytes) -> bytes:
    """Keep only what is needed to show a PNG or a JPEG, since a GPS position can sit in any other part of it."""
    if data.startswith(png.SIGNATURE):
        kept = [chunk for kind, chunk in png.chunks(data) if kind in _PNG_KEPT]
        return data if len(png.SIGNATURE) + sum(map(len, kept)) == len(data) else b"".join([png.SIGNATURE, *kept])
    parts: list[bytes] = []
    kept_from, position = 0, 2
    while match := _JPEG_MARKER.search(data, position):
        marker, body = match[0][1], match.end() + 2
        if marker == _JPEG_END:
            return b"".join([*parts, data[kept_from : match.end()]])
        position = match.end() + int.from_bytes(data[match.end() : body], "big")
        if marker >= _JPEG_FIRST_APPLICATION and not data.startswith(_JPEG_KEPT_APPLICATIONS, body):
            parts.append(data[kept_from : match.start()])
            kept_from = position
    raise ValueError("the file is cut short")
