"""Which poses a camera's labels were derived from. A hidden note in the scene folder says so, and moves with it."""

import os
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from bopkit.bop import layout
from bopkit.bop.scenes import SceneTable
from bopkit.errors import DataError
from bopkit.storage.documents import dumps, read_json_bytes, read_note, write_note

_MOST_BYTES = 1 << 30
Note = TypeVar("Note")
# By kind of mask and image id, the indices of some instances.
MaskIndices = dict[str, dict[int, list[int]]]


class OriginSummary(Struct):
    """The part of the note that is quick to read."""

    gt_crc: int  # of the whole file, which spares parsing one that has not changed
    delta_mm: float


class LabelOrigin(OriginSummary):
    """What the labels that exist were derived from, and which of them bopkit did not derive."""

    poses: dict[int, list[int]]  # see `fingerprints`
    supplied_masks: MaskIndices
    has_supplied_info: bool


class _PoseValues(Struct):
    obj_id: float
    cam_R_m2c: list[float]
    cam_t_m2c: list[float]


_POSES = msgspec.json.Decoder(list[_PoseValues])


def origin_file(sensor: str) -> str:
    return layout.with_sensor(".bopkit-labels", sensor)


def read_scene_note(path: Path, kind: type[Note]) -> Note | None:
    note: Note | None = read_note(path, kind, _MOST_BYTES)
    return note


def write_scene_note(path: Path, note: Struct) -> None:
    """Write a note, unless it says so already."""
    if read_scene_note(path, type(note)) != note:
        write_note(path, msgspec.json.encode(note))


def file_crc(path: Path) -> int | None:
    return zlib.crc32(read_json_bytes(path)) if os.path.exists(path) else None


def fingerprints(table: SceneTable) -> dict[int, list[int]]:
    """Give each pose a number that follows its values and not their spelling. `object_of` takes the object from it."""
    found = {}
    for im_id, entry in table.entries.items():
        try:
            poses = _POSES.decode(entry)
        except (ValueError, msgspec.DecodeError):  # the strict reader words the cause
            poses = _POSES.decode(dumps(table.parse([im_id])[0]))
        found[im_id] = [int(pose.obj_id) % 2**31 << 32 | zlib.crc32(msgspec.msgpack.encode(pose)) for pose in poses]
    return found


def object_of(fingerprint: int) -> int:
    return fingerprint >> 32


def write_origin(scene: Path, sensor: str, delta_mm: float, masks: MaskIndices, has_supplied_info: bool) -> None:
    """Note that a camera's labels are those of the poses that it has now. `masks` are the supplied ones."""
    path = scene / layout.scene_file("gt", sensor)
    poses = fingerprints(SceneTable(path, "gt"))
    origin = LabelOrigin(file_crc(path) or 0, float(delta_mm), poses, masks, has_supplied_info)
    write_scene_note(scene / origin_file(sensor), origin)


def changed_images(scene: Path, sensor: str) -> list[int]:
    """List the images whose poses differ from those that the labels were derived from. Without a note, none do."""
    path, note = scene / layout.scene_file("gt", sensor), scene / origin_file(sensor)
    summary = read_scene_note(note, OriginSummary)
    if not summary or file_crc(path) in (None, summary.gt_crc) or not (origin := read_scene_note(note, LabelOrigin)):
        return []
    poses = fingerprints(SceneTable(path, "gt"))
    return [im_id for im_id in poses if origin.poses.get(im_id, poses[im_id]) != poses[im_id]]


def require_current_labels(scene: Path, sensor: str) -> None:
    if changed := changed_images(scene, sensor):
        cause, path = "the poses are newer than their labels", scene / layout.scene_file("gt", sensor)
        raise DataError(cause, "Run `bopkit annotate` first.", path, f"image {changed[0]}")
