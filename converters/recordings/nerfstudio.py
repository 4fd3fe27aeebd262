"""transforms.json, as nerfstudio and instant-ngp read it."""

import math
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, structs

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import folders
from bopkit.converters.capture.frame_names import bare_name
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import RawImage
from bopkit.converters.formats.matrices import checked_pose
from bopkit.converters.formats.number_rows import glance
from bopkit.converters.recordings.stored import (
    PathFormat,
    RecordingLayout,
    StoredCamera,
    StoredFootage,
    StoredPath,
    file_within,
    whole_frames,
)
from bopkit.converters.trajectories.choice import chosen_file
from bopkit.errors import DataError
from bopkit.model import Survey
from bopkit.storage.documents import read_typed
from bopkit.storage.files import InputFile, list_names

_PINHOLES = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_Angle = Annotated[float, Meta(gt=1e-6, lt=math.pi)]
_Side = Annotated[float, Meta(ge=1, lt=1e9)]
_Row = tuple[float, float, float, float]


class _Optics(msgspec.Struct, kw_only=True):
    """The keys that may stand at the top or in each frame."""

    fl_x: float | None = None
    fl_y: float | None = None
    camera_angle_x: _Angle | None = None
    cx: float | None = None
    cy: float | None = None
    w: _Side | None = None
    h: _Side | None = None
    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    distortion_params: tuple[float, float, float, float, float, float] | None = None  # k1 to k4, p1, p2
    camera_model: str | None = None
    is_fisheye: bool = False


class _NerfFrame(_Optics):
    file_path: str
    transform_matrix: Annotated[list[_Row], Meta(min_length=3, max_length=4)]
    depth_file_path: str | None = None
    depth_path: str | None = None  # instant-ngp's


class _Transforms(_Optics):
    frames: list[_NerfFrame]


def find_transforms(folder: Path) -> list[Path]:
    names = [name for name in list_names(folder) if name.lower().startswith("transforms")]
    return [
        folder / name
        for name in names
        if name.lower().endswith(".json") and "transform_matrix" in glance(folder / name)
    ]


def _read(file: Path) -> _Transforms:
    return read_typed(file, _Transforms, "This is not as nerfstudio writes it. Export it again.")


def read_path(file: Path) -> StoredPath:
    frames = _read(file).frames
    matrices = [checked_pose(np.array(frame.transform_matrix), 1.0, file, frame.file_path) for frame in frames]
    return StoredPath(np.reshape(matrices, (-1, 4, 4)), [bare_name(frame.file_path) for frame in frames])


def _entries(folder: Path) -> list[Path]:
    files = find_transforms(folder)
    return [*files, *folders.footage_entries(folder)] if files else []


def _read_footage(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    folder = sequence.folder
    file = chosen_file(config, folder, find_transforms(folder))
    assert file is not None
    transforms = _read(file)
    frames = {bare_name(frame.file_path): frame for frame in transforms.frames}
    colours = {
        stem: path
        for stem, frame in frames.items()
        # NeRF's synthetic scenes leave the ending out.
        if (path := file_within(folder, frame.file_path) or file_within(folder, f"{frame.file_path}.png"))
    }
    depths = {
        stem: path
        for stem in colours
        if (path := file_within(folder, frames[stem].depth_file_path or frames[stem].depth_path or ""))
    }
    shape = RawImage.of(InputFile.at(min(colours.values()))).shape if colours else None
    cameras = {stem: camera for stem, frame in frames.items() if (camera := _camera(file, transforms, frame, shape))}
    if not depths and folders.footage_entries(folder):
        return StoredFootage(None, cameras)
    mm_per_unit = None if any(frames[stem].depth_path for stem in depths) else 1.0  # instant-ngp's has no usual unit
    return whole_frames(file, colours, depths)._replace(cameras=cameras, depth_mm_per_unit=mm_per_unit)


def _camera(file: Path, top: _Optics, frame: _NerfFrame, shape: tuple[int, int] | None) -> StoredCamera | None:
    """Return a frame's camera. `shape` is that of the images, for the files that give only an angle of view."""
    own = {name: getattr(frame, name) for name in _Optics.__struct_fields__}
    optics = structs.replace(top, **{name: value for name, value in own.items() if value})
    k1, k2, k3, k4, p1, p2 = optics.distortion_params or (
        optics.k1,
        optics.k2,
        optics.k3,
        optics.k4,
        optics.p1,
        optics.p2,
    )
    if (optics.camera_model or "OPENCV").upper() not in _PINHOLES or optics.is_fisheye or k4:
        hint = "Undistort the images to a pinhole camera first."
        raise DataError("this is a fisheye or another lens that OpenCV's pinhole model does not fit", hint, file)
    height, width = (optics.h, optics.w) if optics.h and optics.w else shape or (0, 0)
    fx = optics.fl_x or (optics.camera_angle_x and width / 2 / math.tan(optics.camera_angle_x / 2))
    if not (fx and width):
        return None
    # As in COLMAP, the first pixel's centre is at (0.5, 0.5).
    centre = (optics.cx or width / 2) - 0.5, (optics.cy or height / 2) - 0.5
    return StoredCamera(file, fx, optics.fl_y or fx, *centre, (round(height), round(width)), (k1, k2, p1, p2, k3))


LAYOUT = RecordingLayout("a nerfstudio or instant-ngp scene", _entries, _read_footage)
PATH = PathFormat("supplied in nerfstudio's format", find_transforms, read_path, axes="opengl", mm_per_unit=None)
