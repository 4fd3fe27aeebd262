"""COLMAP's sparse models, as text or binary. Their points are not needed."""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from bopkit.codecs.text import MAX_WHOLE_GB, open_text
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import folders
from bopkit.converters.capture.frame_names import bare_name
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.number_rows import TextRow, numbers_of, text_rows
from bopkit.converters.formats.pose_rows import poses_from_rows
from bopkit.converters.listing import child
from bopkit.converters.recordings.stored import PathFormat, RecordingLayout, StoredCamera, StoredFootage, StoredPath
from bopkit.converters.trajectories.choice import chosen_file
from bopkit.errors import DataError
from bopkit.model import Survey
from bopkit.storage.files import list_folders

# By id: the name, and the parameters. The models that are missing here are fisheyes and other wide lenses.
_MODELS = {
    0: ("SIMPLE_PINHOLE", "f cx cy"),
    1: ("PINHOLE", "fx fy cx cy"),
    2: ("SIMPLE_RADIAL", "f cx cy k1"),
    3: ("RADIAL", "f cx cy k1 k2"),
    4: ("OPENCV", "fx fy cx cy k1 k2 p1 p2"),
    6: ("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
}
_PARAMETERS = dict(_MODELS.values())
_DAMAGED = "Export the model from COLMAP again."
_POINT_BYTES, _LONGEST_NAME = 24, 4096


class _RegisteredImage(NamedTuple):
    name: str
    camera_id: int
    pose: Sequence[float]  # qw qx qy qz tx ty tz


def find_models(folder: Path) -> list[Path]:
    """Find the images file of each model: in the sequence, in sparse/ or its folders, and also within colmap/."""
    # nerfstudio keeps there the model that it made transforms.json from.
    roots = [folder, *filter(None, [None if child(folder, "transforms.json") else child(folder, "colmap")])]
    sparse = [found for root in roots if (found := child(root, "sparse")) and found.is_dir()]
    places = [*roots, *sparse, *(parent / name for parent in sparse for name in list_folders(parent))]
    return [place / f"images{suffix}" for place in places if (suffix := _suffix(place))]


def _suffix(model: Path) -> str | None:
    whole = (
        end for end in (".bin", ".txt") if all((model / f"{name}{end}").is_file() for name in ("cameras", "images"))
    )
    return next(whole, None)


def read_path(file: Path) -> StoredPath:
    images = _read_images(file)
    poses = np.reshape([image.pose for image in images], (-1, 7))
    matrices = poses_from_rows(poses[:, 4:], poses[:, [1, 2, 3, 0]], file)
    return StoredPath(matrices, [bare_name(image.name) for image in images])


def _entries(folder: Path) -> list[Path]:
    models = find_models(folder)
    parts = [file.with_stem(stem) for file in models for stem in ("cameras", "images", "points3D")]
    return [*images, *parts] if models and (images := folders.footage_entries(folder)) else []


def _read_footage(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    file = (
        None
        if config.has_intrinsics(sequence.name)
        else chosen_file(config, sequence.folder, find_models(sequence.folder))
    )
    return StoredFootage(None, read_cameras(file) if file else None)


def read_cameras(images_file: Path) -> dict[str, StoredCamera]:
    """Read the camera of each registered image, by its folded stem."""
    file = images_file.with_stem("cameras")
    cameras = dict(_binary_cameras(file) if file.suffix == ".bin" else _text_cameras(file))
    images = _read_images(images_file)
    for image in images:
        if image.camera_id not in cameras:
            raise DataError(f"there is no camera {image.camera_id}, which {image.name} has", _DAMAGED, file)
    return {bare_name(image.name): cameras[image.camera_id] for image in images}


def _read_images(file: Path) -> list[_RegisteredImage]:
    return list(_binary_images(file) if file.suffix == ".bin" else _text_images(file))


def _parameters(model: str, file: Path) -> str:
    if model not in _PARAMETERS:
        cause = f"the camera model {model[:40]} is none of {', '.join(_PARAMETERS)}"
        raise DataError(cause, "Run `colmap image_undistorter`, and use the folder that it writes.", file)
    return _PARAMETERS[model]


def _camera(file: Path, width: int, height: int, names: str, values: Sequence[float]) -> StoredCamera:
    named = dict(zip(names.split(), map(float, values), strict=True))
    focal = (named["f"], named["f"]) if "f" in named else (named["fx"], named["fy"])
    terms = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")[: 8 if "k6" in named else 4 if "k1" in named else 0]
    distortion = tuple(named.get(term, 0.0) for term in terms)
    # COLMAP has the first pixel's centre at (0.5, 0.5).
    return StoredCamera(file, *focal, named["cx"] - 0.5, named["cy"] - 0.5, (height, width), distortion)


def _text_cameras(file: Path) -> Iterator[tuple[int, StoredCamera]]:
    for line, (camera_id, *cells) in text_rows(file):
        names = _parameters("".join(cells[:1]), file)
        (numbers,) = numbers_of([TextRow(line, [camera_id, *cells[1:]])], f"id width height {names}", file)
        yield int(numbers[0]), _camera(file, int(numbers[1]), int(numbers[2]), names, numbers[3:])


def _text_images(file: Path) -> Iterator[_RegisteredImage]:
    """Yield the images of images.txt.

    Each image has a second line with its points. That may be empty, and scripts often leave it out.
    """
    with open_text(file, MAX_WHOLE_GB) as text:
        may_be_points = False
        for number, line in enumerate(text, 1):
            cells = line.strip().split(maxsplit=9)
            is_points = may_be_points and line.rstrip().rpartition(" ")[2].removeprefix("-").isdigit()
            may_be_points = bool(cells) and not is_points and not cells[0].startswith("#")
            if may_be_points:
                (values,) = numbers_of([TextRow(number, cells[:-1])], "id qw qx qy qz tx ty tz camera", file)
                yield _RegisteredImage(cells[-1], int(values[8]), values[1:8])


def _unpack(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    try:
        return struct.unpack(layout, stream.read(struct.calcsize(layout)))
    except struct.error:
        raise DataError("the file ends too early", _DAMAGED, stream.name) from None


def _binary_cameras(file: Path) -> Iterator[tuple[int, StoredCamera]]:
    with open(file, "rb") as stream:
        for _ in range(*_unpack(stream, "<Q")):
            camera_id, model_id, width, height = _unpack(stream, "<IiQQ")
            names = _parameters(_MODELS[model_id][0] if model_id in _MODELS else f"number {model_id}", file)
            yield camera_id, _camera(file, width, height, names, _unpack(stream, f"<{len(names.split())}d"))


def _binary_images(file: Path) -> Iterator[_RegisteredImage]:
    size = file.stat().st_size
    with open(file, "rb") as stream:
        for _ in range(*_unpack(stream, "<Q")):
            _, *pose, camera_id = _unpack(stream, "<I7dI")
            start, name = stream.tell(), stream.read(_LONGEST_NAME).partition(b"\0")[0]
            stream.seek(start + len(name) + 1)
            points_bytes = _unpack(stream, "<Q")[0] * _POINT_BYTES
            if stream.tell() + points_bytes > size:
                raise DataError("the file ends too early", _DAMAGED, file)
            stream.seek(points_bytes, os.SEEK_CUR)
            yield _RegisteredImage(os.fsdecode(name), camera_id, pose)


LAYOUT = RecordingLayout("a COLMAP reconstruction", _entries, _read_footage)
PATH = PathFormat("reconstructed by COLMAP", find_models, read_path, "world_to_camera", mm_per_unit=None)
