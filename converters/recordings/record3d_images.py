"""The images inside Record3D's .r3d, which is a zip of JPEGs and LZFSE-compressed depth. It may also be unzipped."""

import os
from dataclasses import dataclass
from functools import lru_cache
from zipfile import ZipFile

import imagecodecs
import numpy as np

from bopkit.codecs.images import ComputedImage, decode_image, read_header, reading_image, without_metadata
from bopkit.converters.capture.footage import require_shape
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.model import Image
from bopkit.storage.files import InputFile

DEPTH_SCALE = 0.5  # which reaches 32 m; the phone measures 5 m, and guesses the rest
MAX_MEMBER_MB = 64
_MAX_DEPTH_BYTES = 4 << 20  # the largest, from the front camera, have 1.2 MB
_HINT = "Export it from the app again."


@lru_cache(maxsize=2)
def open_archive(file: InputFile) -> ZipFile:
    try:
        return ZipFile(file.path)
    except PermissionError:
        raise
    except Exception as error:  # zipfile raises errors of many kinds
        raise DataError(f"this is not a whole .r3d file ({error})", _HINT, file.path) from None


@dataclass(frozen=True, slots=True)
class PackedFile:
    file: InputFile
    member: str = ""  # if the file is the zip

    @property
    def path(self) -> str:
        return os.path.join(self.file.path, self.member) if self.member else self.file.path

    def read(self) -> bytes:
        try:
            with open_archive(self.file).open(self.member) if self.member else open(self.file.path, "rb") as stream:
                data = stream.read((MAX_MEMBER_MB << 20) + 1)
        except (DataError, PermissionError):
            raise
        except Exception as error:
            raise DataError(f"it cannot be unpacked ({error})", _HINT, self.path) from None
        if len(data) > MAX_MEMBER_MB << 20:
            raise DataError(f"it is over the limit of {MAX_MEMBER_MB} MB", _HINT, self.path)
        return data


@dataclass(frozen=True)
class PackedJpeg(Image):
    source: PackedFile
    shape: tuple[int, int]

    @property
    def suffix(self) -> str:
        return ".jpg"

    @property
    def copied_bytes(self) -> int:
        file, member = self.source.file, self.source.member
        return open_archive(file).getinfo(member).file_size if member else file.size

    def _data(self) -> bytes:
        data, path = self.source.read(), self.source.path
        header = read_header(path, data)
        require_shape(path, (header.height, header.width), self.shape, _HINT)
        return data

    def encoded(self) -> bytes:
        with reading_image(self.source.path):
            return without_metadata(self._data())

    def decode(self) -> Array:
        return decode_image(self._data(), self.source.path)


def _metres(source: PackedFile) -> Array:
    with reading_image(source.path):
        return np.frombuffer(imagecodecs.lzfse_decode(source.read(), out=_MAX_DEPTH_BYTES), "<f4")


def depth_shape(source: PackedFile, colour_shape: tuple[int, int]) -> tuple[int, int]:
    """Work out a depth image's height and width.

    A depth file does not state its size, but has the aspect ratio of its colour image.
    """
    shrink = (len(_metres(source)) / (colour_shape[0] * colour_shape[1])) ** 0.5
    return max(1, round(colour_shape[0] * shrink)), max(1, round(colour_shape[1] * shrink))


@dataclass(frozen=True)
class PackedDepth(ComputedImage):
    source: PackedFile
    shape: tuple[int, int]

    def decode(self) -> Array:
        metres, (height, width) = _metres(self.source), self.shape
        if len(metres) != height * width:
            raise DataError(f"it holds {len(metres):,} distances, not {width}x{height}", _HINT, self.source.path)
        is_measured = (metres > 0) & (metres < 0xFFFF * DEPTH_SCALE / 1000)
        steps: Array = np.rint(np.where(is_measured, metres, 0) * (1000 / DEPTH_SCALE)).astype(np.uint16)
        return steps.reshape(self.shape)
