"""Making BOP's depth of a sensor's: 16-bit steps of z, at the pixels of the colour image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from bopkit.codecs.images import ComputedImage
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Lens, require_shape
from bopkit.converters.formats import images
from bopkit.converters.formats.images import RescaledDepth
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.model import Image, Survey
from bopkit.storage.files import InputFile


class DepthEncoding(NamedTuple):
    """How one sequence's depth files become 16-bit steps."""

    mm_per_unit: float
    depth_scale: float
    shape: tuple[int, int] | None = None  # of files that have to be converted; PNGs are kept

    def steps(self, file: InputFile) -> tuple[Image, tuple[int, int]]:
        """Return the file's image as the sensor saw it, and its height and width."""
        if self.shape is not None:
            return RescaledDepth(file, self.mm_per_unit, self.depth_scale, self.shape), self.shape
        picture = images.png_depth(file)
        return picture, picture.shape

    def image(self, file: InputFile, shape: tuple[int, int]) -> Image:
        """Return the image of a file that has to be aligned to colour already."""
        image, found = self.steps(file)
        require_shape(file.path, found, shape, "Align depth to the colour camera first.")
        return image


def survey_depth(
    config: Config, paths: Sequence[str], survey: Survey, mm_per_unit: float | None = None
) -> DepthEncoding:
    """Choose one depth scale for the whole sequence, because some trainers read only one frame's.

    Give `mm_per_unit` if the layout fixes it. Otherwise capture.toml has to.
    """
    if not paths:
        return DepthEncoding(1.0, 1.0)
    mm_per_unit = mm_per_unit or config.mm_per_unit("depth")
    if all(map(images.is_stored_as_is, paths)):
        encoding, step_mm = DepthEncoding(mm_per_unit, mm_per_unit), mm_per_unit
    else:
        measures = survey("Depth range", partial(images.measure_depth, mm_per_unit), list(map(InputFile.at, paths)))
        shapes = [(measure["height"], measure["width"]) for measure in measures]
        for path, shape in zip(paths, shapes, strict=True):
            require_shape(path, shape, shapes[0], "Give every depth image one size.")
        encoding = DepthEncoding(mm_per_unit, images.depth_scale_for(measures), shapes[0])
        step_mm = max(measure["step_mm"] for measure in measures)
    if step_mm >= 1000:
        hint = 'Give the size of one step: "mm" for most sensors, or a number of millimetres such as 0.1.'
        raise config.error("[units] depth", f"{paths[0]} holds whole numbers, which cannot be metres", hint)
    return encoding


class DepthCamera(NamedTuple):
    """A depth camera beside the colour camera."""

    lens: Lens
    colour_T_depth: tuple[float, ...]  # 4x4, row by row, in millimetres


@dataclass(frozen=True)
class AlignedDepth(ComputedImage):
    """The depth of a second camera, moved into the colour camera."""

    source: Image
    mm_per_unit: float  # of the source
    camera: DepthCamera
    colour: Lens
    depth_scale: float

    def decode(self) -> Array:
        from bopkit.converters.capture.footage.alignment import align_depth

        depth, pose = self.camera.lens, np.reshape(self.camera.colour_T_depth, (4, 4)).astype(float)
        pose[:3, 3] /= self.depth_scale
        lenses = depth.camera, depth.distortion, self.colour.camera, self.colour.distortion
        return align_depth(self.source.decode(), *lenses, pose, self.mm_per_unit / self.depth_scale)


@dataclass(frozen=True)
class _ResizedDepth(ComputedImage):
    """The same view at another size. Nothing is blended, since a mean of near and far is no surface."""

    source: Image
    shape: tuple[int, int]

    def decode(self) -> Array:
        import cv2

        return cv2.resize(self.source.decode(), self.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


@dataclass(frozen=True)
class _RayDepth(ComputedImage):
    """The z of an image that holds distances along the rays."""

    source: Image
    lens: Lens

    def decode(self) -> Array:
        distances = self.source.decode()
        steps: Array = np.rint(distances * _depth_per_distance(self.lens)).astype(np.uint16)
        return steps


@lru_cache(maxsize=2)
def _depth_per_distance(lens: Lens) -> Floats:
    rays = lens.rays(np.arange(lens.camera.width), np.arange(lens.camera.height))
    ratios: Floats = (1 / np.sqrt(1 + (rays**2).sum(axis=2))).astype(np.float32)
    return ratios


def has_same_aspect(first: tuple[int, int], colour: tuple[int, int]) -> bool:
    """Tell whether an image of the first height and width is the colour image scaled, but for rounding."""
    return abs(first[0] * colour[1] - first[1] * colour[0]) < max(colour)


def registered(
    path: str,
    steps: Image,
    shape: tuple[int, int],
    depth_scale: float,
    colour: Lens,
    camera: DepthCamera | None = None,
    is_along_ray: bool = False,
) -> Image:
    """Return z at the colour image's pixels. `steps` has this `shape`, and without a `camera` shows the same view."""
    if camera:
        if shape != camera.lens.camera.shape:
            size = f"{camera.lens.camera.width}x{camera.lens.camera.height}"
            cause = f"it is {shape[1]}x{shape[0]}, but the depth camera's intrinsics are for {size}"
            raise DataError(cause, "Give the intrinsics for the images' size.", path)
        z = _RayDepth(steps, camera.lens) if is_along_ray else steps
        return AlignedDepth(z, depth_scale, camera, colour, depth_scale)
    height, width = colour.camera.shape
    if not has_same_aspect(shape, (height, width)):
        cause = f"it is {shape[1]}x{shape[0]}, but its sequence is {width}x{height}, which has another aspect ratio"
        hint = "Give the depth camera's intrinsics and place under [camera.depth] in capture.toml (docs/images.md)."
        raise DataError(cause, hint, path)
    z = _RayDepth(steps, colour.resized(shape)) if is_along_ray else steps
    return z if shape == (height, width) else _ResizedDepth(z, (height, width))
