"""masks/segment.jsonl, which says what each mask of `bopkit segment` was made for.

It has a line for each frame, which is added before that frame's files are written. The last line of a frame counts.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from bopkit.codecs.text import read_text
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.storage.files import read_bytes, write_bytes

RECORD_FILE = "segment.jsonl"
_SAME_PLACE_PX = 1.0


class MaskEntry(Struct, frozen=True, omit_defaults=True):
    """What became of one instance. Without a file or a problem, it was out of sight or had the user's own mask."""

    obj_id: int
    corners_px: Annotated[list[float], Meta(min_length=16, max_length=16)]  # of its mesh's box, in the image
    file: Annotated[str, Meta(pattern=r"^[^/\\]+\.png$")] | None = None
    checksum: int = 0  # of the file as the model made it
    problem: str = ""  # why the model's mask was not kept
    had_own_mask: bool = False

    def is_edited(self, folder: Path) -> bool:
        path = self.path_in(folder)
        return path is not None and zlib.crc32(read_bytes(path)) != self.checksum

    def path_in(self, folder: Path) -> Path | None:
        """Return its file, if that is there."""
        return folder / self.file if self.file and (folder / self.file).exists() else None


class SegmentedFrame(Struct, frozen=True):
    frame: str  # the folded stem
    model: str
    image_check: int | None  # tells another image from this one, and survives a copy of the capture
    instances: list[MaskEntry]


class MaskMatch(NamedTuple):
    entries: list[MaskEntry | None]  # for each instance that the frame has now
    is_current: bool  # the frame has the same instances as it had, and in the same places


def read_records(folder: Path) -> dict[str, SegmentedFrame]:
    """Return the records of a folder of masks, by stem."""
    path, decoder = folder / RECORD_FILE, msgspec.json.Decoder(SegmentedFrame)
    lines = read_text(path).split("\n") if path.exists() else []
    records = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                record = decoder.decode(line)
                records[record.frame] = record
        except (msgspec.DecodeError, RecursionError) as error:
            if number < len(lines):  # a kill may have cut the last line short
                hint = "Restore it, or remove it with the masks that it lists and run `bopkit segment` again."
                raise DataError(f"it is damaged ({error})", hint, path, f"line {number}") from None
    return records


def write_records(folder: Path, records: Iterable[SegmentedFrame]) -> None:
    write_bytes(folder / RECORD_FILE, msgspec.json.Encoder().encode_lines(records))


def append_record(folder: Path, record: SegmentedFrame) -> None:
    with open(folder / RECORD_FILE, "ab") as file:
        file.write(msgspec.json.encode(record) + b"\n")


def recorded_files(records: Mapping[str, SegmentedFrame]) -> set[str]:
    return {entry.file for record in records.values() for entry in record.instances if entry.file}


def match_masks(
    folder: Path, record: SegmentedFrame, instances: Sequence[tuple[int, Floats]], image_check: int | None
) -> MaskMatch:
    """Give each entry to the nearest instance of its object. Instances are their object's id and their corners."""
    pairs = sorted(
        (float(np.abs(corners_px - entry.corners_px).max()), row, number)
        for row, (obj_id, corners_px) in enumerate(instances)
        for number, entry in enumerate(record.instances)
        if entry.obj_id == obj_id
    )
    entries: list[MaskEntry | None] = [None] * len(instances)
    waiting, moved_px = dict(enumerate(record.instances)), 0.0
    for distance_px, row, number in pairs:
        if entries[row] is None and number in waiting:
            entries[row], moved_px = waiting.pop(number), distance_px
    for entry in waiting.values():
        if entry.is_edited(folder):
            cause = f"you have edited this mask of object {entry.obj_id}, but the frame no longer has that instance"
            raise DataError(cause, "Restore the pose, or remove the mask.", entry.path_in(folder))
    is_same = all(entries) and not waiting and moved_px <= _SAME_PLACE_PX
    return MaskMatch(entries, is_same and image_check == record.image_check)
