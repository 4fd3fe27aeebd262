"""Raw depth images. BOP stores 16-bit steps, and a `depth_scale` that turns them into millimetres."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bopkit.codecs.images import ComputedImage, decode_image, reading_image, require_sane_size
from bopkit.converters.formats.pictures import Picture
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.storage.files import InputFile

DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".npy")
_MOST_STEPS = 65535
_NO_SURFACE_MM = 1e7  # renderers mark the background with a huge number, such as 65504 or 1e10 metres
_NOT_DEPTH = "Depth needs one channel of 16-bit steps or of floats; a preview has lost the measurements."


def is_stored_as_is(path: str) -> bool:
    return path.lower().endswith(".png")


def png_depth(file: InputFile) -> Picture:
    picture = Picture.of(file)
    if picture.header.mode != "I;16":
        raise DataError(f"this is an 8-bit or a colour image ({picture.header.mode})", _NOT_DEPTH, file.path)
    return picture


def _read_values(file: InputFile) -> Array:
    if file.path.lower().endswith(".npy"):
        with reading_image(file.path):
            values: Array = np.lib.format.open_memmap(file.path, mode="r")
    else:
        values = decode_image(file.read(), file.path)
    depth: Array = values.squeeze()
    if depth.ndim != 2 or depth.dtype.kind not in "uif" or depth.itemsize == 1 or not depth.size:
        raise DataError(f"this holds {values.dtype} in the shape {values.shape}", _NOT_DEPTH, file.path)
    with reading_image(file.path):
        require_sane_size(*depth.shape[::-1])
    return depth


def _in_mm(values: Array, mm_per_unit: float) -> Floats:
    depth_mm = values.astype(np.float64) * mm_per_unit
    return np.where((depth_mm > 0) & (depth_mm < _NO_SURFACE_MM), depth_mm, 0.0)


def measure_depth(mm_per_unit: float, file: InputFile) -> dict[str, float]:
    """What `depth_scale_for` needs to know of a file that is not a PNG."""
    values = _read_values(file)
    return {
        "farthest_mm": float(_in_mm(values, mm_per_unit).max()),
        "step_mm": 0.0 if values.dtype.kind == "f" else mm_per_unit,
        "height": values.shape[0],
        "width": values.shape[1],
    }


def depth_scale_for(measures: Iterable[dict[str, float]]) -> float:
    """The finest scale that holds the farthest value: the files' own step, else 0.1, 0.2, 0.5, 1 mm and so on."""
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

    def decode(self) -> Array:
        depth_mm = _in_mm(_read_values(self.file), self.mm_per_unit)
        # A measurement never rounds to 0, which means that there is none.
        steps: Array = np.maximum(np.rint(depth_mm / self.depth_scale), depth_mm > 0).astype(np.uint16)
        return steps
