"""What the iPhone app Record3D exports: a .r3d file, or a folder of EXR and JPEG images."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Lens, RawFrame
from bopkit.converters.capture.footage.depth import registered
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES
from bopkit.converters.formats.pose_rows import poses_from_rows
from bopkit.converters.listing import child, files_by_stem, fold
from bopkit.converters.recordings.record3d_images import (
    DEPTH_SCALE,
    MAX_MEMBER_MB,
    PackedDepth,
    PackedFile,
    PackedJpeg,
    depth_shape,
    open_archive,
)
from bopkit.converters.recordings.stored import (
    PathFormat,
    RecordingLayout,
    StoredCamera,
    StoredFootage,
    StoredPath,
    whole_frames,
    without_halves,
)
from bopkit.errors import DataError, some
from bopkit.model import Survey
from bopkit.storage.documents import parse_typed
from bopkit.storage.files import InputFile, list_names

_PACKED = re.compile(r"rgbd/([0-9]{1,9})\.(jpg|depth)")
_UNREAD = {".conf": "confidence maps", ".m4a": "sound"}
_Side = Annotated[int, Meta(ge=1, lt=1 << 16)]


class _Metadata(msgspec.Struct, rename="camel"):
    w: _Side
    h: _Side
    matrix: Annotated[list[float], Meta(min_length=9, max_length=9)] = msgspec.field(name="K")  # column by column
    poses: list[tuple[float, float, float, float, float, float, float]] = []  # qx qy qz qw x y z
    frame_timestamps: list[Annotated[float, Meta(gt=-1e9, lt=1e9)]] = []
    per_frame_intrinsic_coeffs: list[tuple[float, float, float, float]] = []


def _holder(folder: Path) -> Path | None:
    """Find the .r3d file, or the metadata of one that was unzipped or of the other export."""
    if archives := [name for name in list_names(folder) if name.lower().endswith(".r3d") and (folder / name).is_file()]:
        if len(archives) > 1:
            raise DataError(f"there are several recordings ({some(archives)})", "Give each a folder.", folder)
        return folder / archives[0]
    file = child(folder, "metadata.json") or child(folder, "metadata")
    if not (file and file.is_file()):
        return None
    data = PackedFile(InputFile.at(file)).read() if file.stat().st_size < MAX_MEMBER_MB << 20 else b""
    return file if all(f'"{key}"'.encode() in data for key in ("K", "poses", "w", "h")) else None


def _is_archive(holder: Path) -> bool:
    return holder.suffix.lower() == ".r3d"


def _read_metadata(holder: Path) -> _Metadata:
    data = PackedFile(InputFile.at(holder), "metadata" if _is_archive(holder) else "").read()
    hint = "This is not as Record3D writes it. Export it again."
    return parse_typed(data.removeprefix(codecs.BOM_UTF8), _Metadata, holder, hint)


def _find_path(folder: Path) -> list[Path]:
    """Find the file with the path, if there is one.

    The front camera is not tracked, and then every frame has the same pose.
    """
    holder = _holder(folder)
    poses = _read_metadata(holder).poses if holder else []
    return [holder] if holder and (len(poses) == 1 or len(set(poses)) > 1) else []


def read_path(holder: Path) -> StoredPath:
    poses = np.reshape(_read_metadata(holder).poses, (-1, 7))
    return StoredPath(poses_from_rows(poses[:, 4:], poses[:, :4], holder), list(map(str, range(len(poses)))))


def _entries(folder: Path) -> list[Path | None]:
    holder = _holder(folder)
    if holder is None or _is_archive(holder):
        return [holder]
    return (
        [holder, child(folder, "rgbd")]
        if child(folder, "rgbd")
        else [holder, *(child(folder, name) for name in ("rgb", "depth"))]
    )


def _packed_files(holder: Path) -> dict[str, PackedFile]:
    if _is_archive(holder):
        archive = InputFile.at(holder)
        return {name: PackedFile(archive, name) for name in open_archive(archive).namelist()}
    folder = child(holder.parent, "rgbd") or holder.parent
    return {f"rgbd/{name}": PackedFile(InputFile.at(folder / name)) for name in list_names(folder)}


def _packed_frames(holder: Path, lens: Lens, times_ns: Mapping[str, int]) -> StoredFootage:
    files, shape = _packed_files(holder), lens.camera.shape
    matches = list(filter(None, map(_PACKED.fullmatch, files)))
    colours, depths = ({fold(m[1]): files[m[0]] for m in matches if m[2] == kind} for kind in ("jpg", "depth"))
    size = depth_shape(next(iter(depths.values())), shape) if depths else shape
    footage, frames = without_halves(holder, colours, depths), []
    for stem in sorted(colours.keys() - footage.left_out, key=int):
        file = depths.get(stem)
        depth = registered(file.path, PackedDepth(file, size), size, DEPTH_SCALE, lens) if file else None
        frames.append(RawFrame(stem, int(stem), PackedJpeg(colours[stem], shape), depth, {}, times_ns.get(stem)))
    unread = [noun for ending, noun in _UNREAD.items() if any(name.endswith(ending) for name in files)]
    warnings = [f"{holder}: left out its {' and its '.join(unread)}"] * bool(unread)
    return footage._replace(unpacked=frames, warnings=[*footage.warnings, *warnings])


def _read_footage(config: Config, sequence: RawSequence, survey: Survey) -> StoredFootage:
    folder, holder = sequence.folder, _holder(sequence.folder)
    assert holder is not None
    metadata = _read_metadata(holder)
    shape = metadata.h, metadata.w
    camera = StoredCamera.of(holder, np.reshape(metadata.matrix, (3, 3)).T, shape)
    cameras = {
        str(index): StoredCamera(holder, *row, shape) for index, row in enumerate(metadata.per_frame_intrinsic_coeffs)
    }
    times_ns = {str(index): round(time_s * 1e9) for index, time_s in enumerate(metadata.frame_timestamps)}
    if _is_archive(holder) or child(folder, "rgbd"):
        packed = _packed_frames(holder, camera.lens(shape), times_ns)
        return packed._replace(cameras=cameras or camera, is_from_app=True)
    colours, depths = (
        files_by_stem(child(folder, "rgb"), COLOUR_SUFFIXES),
        files_by_stem(child(folder, "depth"), DEPTH_SUFFIXES),
    )
    footage = whole_frames(folder, colours, depths)
    is_as_exported = all(path.lower().endswith(".exr") for path in depths.values())
    return footage._replace(
        frames=[frame._replace(timestamp_ns=times_ns.get(frame.stem)) for frame in footage.frames or ()],
        cameras=cameras or camera,
        depth_mm_per_unit=1000.0 if is_as_exported else None,
        is_from_app=True,
    )


LAYOUT = RecordingLayout("a Record3D recording", _entries, _read_footage)
PATH = PathFormat("tracked by ARKit, in Record3D", _find_path, read_path, axes="opengl")
