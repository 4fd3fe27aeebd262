"""A sequence's colour and depth images, paired, and the lens that they were taken through."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bopkit.codecs.derived_images import Undistorted, UndistortedMask
from bopkit.converters.capture.config import Config
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.model import Image, MaskSource
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath

OWN_CAMERA_HINT = "Give the intrinsics of these images under [camera] in capture.toml."


@dataclass(frozen=True, slots=True)
class Lens:
    camera: Pinhole
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, and perhaps k3 and more

    def undistorted(self, image: Image, blend: bool = True) -> Image:
        return Undistorted(image, self.camera, self.distortion, blend) if any(self.distortion) else image

    def undistorted_mask(self, mask: MaskSource) -> MaskSource:
        return UndistortedMask(mask, self.camera, self.distortion) if any(self.distortion) else mask

    def resized(self, shape: tuple[int, int]) -> "Lens":
        """Return the lens of the same view at another height and width."""
        return replace(self, camera=self.camera.resized(shape))

    def rays(self, columns: Array, rows: Array) -> Floats:
        """Return x and y at z = 1 for a grid of distorted pixels, as (rows, columns, 2)."""
        pixels, camera = np.stack(np.meshgrid(columns, rows), axis=-1).astype(float), self.camera
        if not any(self.distortion):
            rays: Floats = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
            return rays
        import cv2

        undistorted = cv2.undistortPoints(pixels.reshape(-1, 1, 2), camera.matrix, np.array(self.distortion))
        return np.asarray(undistorted, np.float64).reshape(pixels.shape)


def read_lens(config: Config, sequence: str, shape: tuple[int, int], sensor: str = "") -> Lens:
    """Read from capture.toml the camera of a sequence whose images have this height and width."""
    return lens_from(config, f"[{config.camera_key(sensor)}]", config.camera_section(sequence, sensor), sequence, shape)


def lens_from(config: Config, section: str, values: Document, sequence: str, shape: tuple[int, int]) -> Lens:
    if missing := [key for key in ("fx", "fy", "cx", "cy") if key not in values]:
        raise config.error(section, f"no {', '.join(missing)} for {sequence}", "Give the intrinsics in pixels.")
    height, width = shape
    declared = values.get("width", width), values.get("height", height)
    if declared != (width, height):
        cause = f"the intrinsics are for {declared[0]}x{declared[1]}, but {sequence} has {width}x{height} images"
        raise config.error(section, cause, "Give the intrinsics for the images' size.")
    camera = Pinhole(width, height, *(float(values[key]) for key in ("fx", "fy", "cx", "cy")))
    return Lens(camera, tuple(map(float, values.get("distortion", ()))))


class RawFrame(NamedTuple):
    stem: str  # folded
    im_id: int
    colour: Image  # as the lens saw it
    depth: Image | None = None  # aligned to `colour`
    extras: Mapping[str, Any] = {}  # for scene_camera.json
    timestamp_ns: int | None = None  # of `colour`, on the recording's own clock
    lens: Lens | None = None  # where it is not the footage's; ask `Footage.lens_of`


@dataclass(frozen=True, slots=True)
class Footage:
    lens: Lens
    frames: Sequence[RawFrame]
    depth_scale: float = 1.0
    warnings: Sequence[str] = ()
    left_out: frozenset[str] = frozenset()  # the stems of frames that exist but are not among `frames`
    used: Collection[StrPath] = ()  # the files and folders that it was read from, if not all of its source's entries

    @property
    def stems(self) -> frozenset[str]:
        """The stems of all frames that exist, whether they are left out or not."""
        return self.left_out.union(frame.stem for frame in self.frames)

    @property
    def has_depth(self) -> bool:
        return any(frame.depth is not None for frame in self.frames)

    def lens_of(self, frame: RawFrame) -> Lens:
        return frame.lens or self.lens


def require_shape(path: str, found: tuple[int, int], expected: tuple[int, int], hint: str) -> None:
    if found != expected:
        raise DataError(f"it is {found[1]}x{found[0]}, but its sequence is {expected[1]}x{expected[0]}", hint, path)
