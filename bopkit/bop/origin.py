"""What a camera's labels were derived from: its poses, its intrinsics and the meshes.

A hidden note in the scene folder says so, and moves with it. Labels without a note count as supplied, and as current.
"""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.models import cached_mesh
from bopkit.bop.scenes import SceneTable
from bopkit.codecs.images import decode_mask
from bopkit.errors import DataError
from bopkit.geometry.masks import Mask
from bopkit.storage.documents import dumps, read_note, write_note
from bopkit.storage.files import InputFile, StrPath, read_bytes
from bopkit.storage.seals import checksum_if_there

OVERWRITING = ".bopkit-overwriting"  # is at a dataset's top while `annotate --overwrite` has labels left to make
DERIVED_KINDS = ("gt_info", "gt_coco")
_MOST_BYTES = 1 << 30
Note = TypeVar("Note")
# By kind of mask and image id, the indices of some instances.
MaskIndices = dict[str, dict[int, list[int]]]
# By image id, the `mask_fingerprint` of each instance's masks, in the order of `layout.MASK_KINDS`.
MaskFingerprints = dict[int, list[tuple[int, int]]]


class _MeshOrigin(Struct, array_like=True, frozen=True):
    path: Annotated[str, Meta(pattern=r"^models[^/\\]*/[^/\\]+$")]  # a note from a download reads nothing else
    checksum: str | None
    shape: int  # follows the vertices and faces, but not the colours or the file's format


class OriginSummary(Struct):
    """The part of the note that is quick to read. The checksums spare parsing files that have not changed."""

    checksums: dict[str, str | None]  # of the scene files, by kind
    meshes: dict[int, _MeshOrigin]
    delta_mm: float


class LabelOrigin(OriginSummary):
    """What the labels that exist were derived from, and which of them bopkit did not derive."""

    poses: dict[int, list[int]]  # see `fingerprints`
    cameras: dict[int, int]
    supplied_masks: MaskIndices
    has_supplied_info: bool
    masks: MaskFingerprints  # of the images whose masks are all written

    def has_rendered(self, kind: str, im_id: int, index: int, mask: Mask | Path) -> bool:
        """Tell whether bopkit rendered this mask, and nobody has redrawn it since."""
        if im_id not in self.poses or index in self.supplied_masks.get(kind, {}).get(im_id, ()):
            return False
        if im_id not in self.masks:
            return True  # a run was interrupted after writing it
        noted = [pair[layout.MASK_KINDS.index(kind)] for pair in self.masks[im_id][index : index + 1]]
        with suppress(DataError):  # it is no longer an image
            return noted == [mask_fingerprint(mask if isinstance(mask, Mask) else decode_mask(read_bytes(mask), mask))]
        return False


class _PoseValues(Struct):
    obj_id: float
    cam_R_m2c: list[float]
    cam_t_m2c: list[float]


class _LensValues(Struct):
    image_width: float = 0
    image_height: float = 0
    projection_params: list[float] = []
    valid_radius: float | None = None


class _CameraValues(Struct):
    cam_K: list[float] | None = None
    cam_model: _LensValues | None = None
    depth_scale: float = 1.0


_POSES, _CAMERA = msgspec.json.Decoder(list[_PoseValues]), msgspec.json.Decoder(_CameraValues)


def origin_file(sensor: str) -> str:
    return layout.with_sensor(".bopkit-labels", sensor)


def read_scene_note(path: StrPath, kind: type[Note]) -> Note | None:
    note: Note | None = read_note(path, kind, _MOST_BYTES)
    return note


def write_scene_note(path: StrPath, note: Struct) -> None:
    """Write a note, unless it says so already."""
    if read_scene_note(path, type(note)) != note:
        write_note(path, msgspec.json.encode(note))


def read_origin(scene: SceneFolder, sensor: str) -> LabelOrigin | None:
    return read_scene_note(scene.path / origin_file(sensor), LabelOrigin)


def _values(table: SceneTable, im_id: int, decoder: "msgspec.json.Decoder[Any]") -> Any:
    try:
        return decoder.decode(table.entries[im_id])
    except (ValueError, msgspec.DecodeError):  # the strict reader words the cause
        return decoder.decode(dumps(table.parse([im_id])[0]))


def _crc(values: Struct) -> int:
    return zlib.crc32(msgspec.msgpack.encode(values))


def fingerprints(table: SceneTable) -> dict[int, list[int]]:
    """Give each pose a number that follows its values and not their spelling. `object_of` takes the object from it."""
    return {
        im_id: [int(pose.obj_id) % 2**31 << 32 | _crc(pose) for pose in _values(table, im_id, _POSES)]
        for im_id in table.entries
    }


def object_of(fingerprint: int) -> int:
    return fingerprint >> 32


def camera_fingerprints(table: SceneTable) -> dict[int, int]:
    """Give each image a number that follows its intrinsics and its depth scale."""
    return {im_id: _crc(_values(table, im_id, _CAMERA)) for im_id in table.entries}


def mask_fingerprint(mask: Mask) -> int:
    """Give a mask a number that follows its pixels and not their encoding."""
    return zlib.crc32(np.packbits(mask.crop).tobytes(), zlib.crc32(b"%d %d %d %d" % mask.window))


@lru_cache(4096)
def _mesh_checksum(file: InputFile) -> str | None:
    return checksum_if_there(file.path)


@lru_cache(4096)
def _mesh_shape(file: InputFile) -> int:
    mesh = cached_mesh(file.path)
    return zlib.crc32(mesh.faces.tobytes(), zlib.crc32(mesh.vertices_mm.tobytes()))


@lru_cache(4096)
def _mesh_origin(file: InputFile) -> _MeshOrigin:
    return _MeshOrigin("/".join(Path(file.path).parts[-2:]), _mesh_checksum(file), _mesh_shape(file))


def _table_checksums(scene: Path, sensor: str) -> dict[str, str | None]:
    # A sweep has thousands of short scenes, for which pathlib would take longer than reading does.
    return {kind: checksum_if_there(f"{scene}/{layout.scene_file(kind, sensor)}") for kind in ("gt", "camera")}


def _table(scene: Path, kind: str, sensor: str) -> SceneTable:
    return SceneTable(scene / layout.scene_file(kind, sensor), kind)


@dataclass(slots=True)
class OriginWriter:
    """Writes the notes of labels that are made with these meshes and this tolerance."""

    models: Mapping[int, Path]
    delta_mm: float
    _last: LabelOrigin | None = None  # the scenes of a sweep have the very same poses and cameras

    def write(
        self, scene: Path, sensor: str, supplied_masks: MaskIndices, has_supplied_info: bool, masks: MaskFingerprints
    ) -> None:
        """Note that a camera's labels are those of the poses, the intrinsics and the meshes that it has now."""
        checksums, last = _table_checksums(scene, sensor), self._last
        if last and last.checksums == checksums:
            meshes, poses, cameras = last.meshes, last.poses, last.cameras
        else:
            poses = fingerprints(_table(scene, "gt", sensor))
            cameras = camera_fingerprints(_table(scene, "camera", sensor))
            shown = {object_of(pose) for image in poses.values() for pose in image}.intersection(self.models)
            meshes = {obj_id: _mesh_origin(InputFile.at(self.models[obj_id])) for obj_id in sorted(shown)}
        derived_from = checksums, meshes, float(self.delta_mm), poses, cameras
        self._last = LabelOrigin(*derived_from, supplied_masks, has_supplied_info, masks)
        write_scene_note(f"{scene}/{origin_file(sensor)}", self._last)


class StaleImages(NamedTuple):
    """The images whose labels are older than what they were derived from, by what has been edited."""

    poses: list[int]
    cameras: list[int]
    meshes: dict[int, list[int]]  # by object

    @property
    def images(self) -> list[int]:
        return sorted({*self.poses, *self.cameras}.union(*self.meshes.values()))


def find_changes(scene: SceneFolder, sensor: str) -> StaleImages:
    """Compare a camera's scene files and meshes with its note. A file that is missing has not changed."""
    changes = StaleImages([], [], {})
    if not (summary := read_scene_note(f"{scene.path}/{origin_file(sensor)}", OriginSummary)):
        return changes
    checksums, root = _table_checksums(scene.path, sensor), _root(scene)
    edited = [kind for kind, checksum in checksums.items() if checksum not in (None, summary.checksums.get(kind))]
    reshaped = [obj_id for obj_id, mesh in summary.meshes.items() if _is_reshaped(f"{root}/{mesh.path}", mesh)]
    if not (edited or reshaped) or not (origin := read_origin(scene, sensor)):
        return changes
    if "gt" in edited:
        changes.poses.extend(_differing(origin.poses, fingerprints(_table(scene.path, "gt", sensor))))
    if "camera" in edited:
        changes.cameras.extend(_differing(origin.cameras, camera_fingerprints(_table(scene.path, "camera", sensor))))
    for obj_id in reshaped:
        changes.meshes[obj_id] = [im_id for im_id, poses in origin.poses.items() if obj_id in map(object_of, poses)]
    return changes


def _differing(noted: Mapping[int, object], now: Mapping[int, object]) -> list[int]:
    return [im_id for im_id, value in now.items() if noted.get(im_id, value) != value]


def _root(scene: SceneFolder) -> str:
    return os.path.dirname(os.path.dirname(scene.path)) or os.curdir


def _is_reshaped(path: str, noted: _MeshOrigin) -> bool:
    try:
        file = InputFile.at(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return _mesh_checksum(file) not in (None, noted.checksum) and _mesh_shape(file) != noted.shape


class Staleness(NamedTuple):
    """Why the labels of some of a camera's images are not to be used."""

    images: list[int]
    cause: str
    hint: str = "Run `bopkit annotate` first."


UNFINISHED = Staleness([], "`annotate --overwrite` has not finished, so old and new labels are mixed", "Repeat it.")


def staleness(scene: SceneFolder, sensor: str) -> Staleness | None:
    if os.path.exists(f"{_root(scene)}/{OVERWRITING}"):
        return UNFINISHED
    changes = find_changes(scene, sensor)
    if not (images := changes.images):
        return None
    names = [layout.scene_file(kind, sensor) for kind in DERIVED_KINDS]
    names += (layout.with_sensor(kind, sensor) for kind in layout.MASK_KINDS)
    if not any((scene.path / name).exists() for name in names):
        return None
    causes = [
        (changes.poses, "the poses are newer than their labels"),
        (changes.cameras, "the camera is newer than its labels"),
        *((shown, f"the mesh of object {obj_id} is newer than its labels") for obj_id, shown in changes.meshes.items()),
    ]
    return Staleness(images, next(f"image {images[0]}: {cause}" for some, cause in causes if images[0] in some))


def require_current_labels(scene: SceneFolder, sensor: str) -> None:
    if stale := staleness(scene, sensor):
        raise DataError(stale.cause, stale.hint, scene.path / layout.scene_file("gt", sensor))
