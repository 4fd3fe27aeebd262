"""What the readers of recordings give: frames, cameras and paths, as their files state them."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

from natsort import natsorted

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import OWN_CAMERA_HINT, Lens, RawFrame
from bopkit.converters.capture.footage.files import ListedFrame
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.matrices import checked_camera
from bopkit.converters.formats.video import VideoFrame
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.model import Survey

Direction = Literal["camera_to_world", "world_to_camera"]
Axes = Literal["opencv", "opengl"]
_OFF_CENTRE = 0.2  # of the image's size; no lens is mounted this far off


class StoredCamera(NamedTuple):
    """Intrinsics in pixels, whose centres are at whole numbers."""

    file: Path
    fx: float
    fy: float
    cx: float
    cy: float
    shape: tuple[int, int] | None = None  # the height and width that they are for, if the file says so
    distortion: tuple[float, ...] = ()  # OpenCV's

    def lens(self, shape: tuple[int, int]) -> Lens:
        """Return the lens of images of this height and width, which may have been scaled down as a whole."""
        (height, width), (own_height, own_width) = shape, self.shape or shape
        sizes = self.fx, self.fy, own_height, own_width
        if min(sizes) < 1 or not all(abs(number) < 1e9 for number in (*sizes, self.cx, self.cy, *self.distortion)):
            raise DataError("these are not the intrinsics of a camera", OWN_CAMERA_HINT, self.file)
        if abs(own_height * width / own_width - height) > 1.5:
            cause = f"its camera is {own_width}x{own_height}, but the images are {width}x{height}"
            raise DataError(cause, "Use the images that it was made from, unturned and uncropped.", self.file)
        if self.shape is None and max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5)) > _OFF_CENTRE:
            cause = f"its centre ({self.cx:g}, {self.cy:g}) is for images of another size than {width}x{height}"
            raise DataError(cause, OWN_CAMERA_HINT, self.file)
        lens = Lens(Pinhole(own_width, own_height, self.fx, self.fy, self.cx, self.cy), self.distortion)
        return lens if lens.camera.shape == shape else lens.resized(shape)

    @classmethod
    def of(cls, file: Path, matrix: Floats, shape: tuple[int, int] | None = None) -> "StoredCamera":
        """Take the intrinsics from a (3, 3) camera matrix."""
        camera = checked_camera(matrix, (0, 0), file)
        return cls(file, camera.fx, camera.fy, camera.cx, camera.cy, shape)


class StoredFootage(NamedTuple):
    frames: Sequence[ListedFrame] | None  # None if they lie in ordinary folders, and are paired as one's own are
    cameras: StoredCamera | Mapping[str, StoredCamera] | None  # one for all frames, or by folded stem
    depth_mm_per_unit: float | None = None  # None if only the user can know
    is_from_app: bool = False  # which knows its camera and depth, so [camera] and [units] are for other sequences
    unpacked: Sequence[RawFrame] = ()  # in place of `frames`, where the images are no files of their own
    depth_camera: tuple[StoredCamera, Floats] | None = None  # with colour_T_depth, in millimetres
    warnings: Sequence[str] = ()
    left_out: frozenset[str] = frozenset()  # the stems of frames that lack a file


@dataclass(frozen=True, slots=True)
class RecordingLayout:
    """One app's or tool's way to store images and intrinsics."""

    name: str  # completes "this is ..."
    entries: Callable[[Path], Sequence[Path | None]]  # what it reads in a folder; nothing if it is of another kind
    read: Callable[[Config, RawSequence, Survey], StoredFootage]


class StoredPath(NamedTuple):
    """Poses belong to frames by their names, or else by their times, or else by their order."""

    matrices: Floats  # (N, 4, 4), in the file's own direction, axes and unit
    names: Sequence[str] | None = None  # folded stems
    times_s: Floats | None = None


@dataclass(frozen=True, slots=True)
class PathFormat:
    """One tool's way to store a camera's path."""

    source: str  # completes "the poses were ..."
    find: Callable[[Path], Iterable[Path | None]]  # in a sequence's folder, from a quick look
    read: Callable[[Path], StoredPath]
    direction: Direction = "camera_to_world"
    axes: Axes = "opencv"
    mm_per_unit: float | None = 1000.0  # None if the scale is arbitrary


def file_within(folder: Path, name: str) -> str | None:
    """Return the path of a file that a list names, if it is there. A list cannot draw in files from elsewhere."""
    name = posixpath.normpath(name.replace("\\", "/"))
    is_inside = not name.startswith(("/", "../")) and not PureWindowsPath(name).drive
    return f"{folder}/{name}" if is_inside and os.path.isfile(f"{folder}/{name}") else None


def whole_frames(source: Path, colours: Mapping[str, str | VideoFrame], depths: Mapping[str, str]) -> StoredFootage:
    """Pair images by folded stem. Apps drop one now and then, so a frame that lacks either is only left out."""
    footage = without_halves(source, colours, depths)
    stems = (stem for stem in colours if stem not in footage.left_out)
    return footage._replace(frames=[ListedFrame(stem, colours[stem], depths.get(stem)) for stem in stems])


def without_halves(source: Path, colours: Collection[str], depths: Collection[str]) -> StoredFootage:
    lacking = natsorted(set(colours).symmetric_difference(depths)) if depths else []
    warning = f"{source}: left out {counted(len(lacking), 'frame')} without colour or without depth ({some(lacking)})"
    return StoredFootage((), None, warnings=[warning] * bool(lacking), left_out=frozenset(lacking))
