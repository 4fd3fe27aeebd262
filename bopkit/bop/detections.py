"""Files of 2D detections in BOP's format, which is a JSON list of COCO's results with a scene_id and a time."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from bopkit.codecs.coco_masks import NO_SIZE, RunLengths, RunTable, Segmentation
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.storage.documents import MAX_GB, parse_json, read_json_bytes

_Id = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_IDS = ("scene_id", "image_id", "category_id")
_NO_BOX = (np.nan,) * 4
_FAULT = re.compile(r"(?P<cause>.*) - at `\$\[(?P<index>\d+)\]\.?(?P<key>.*)`")
_LAYOUT = (
    "The file has to be a list whose entries have scene_id, image_id, category_id, score, and bbox or segmentation "
    "(as run lengths, not polygons)."
)


class _Entry(msgspec.Struct, gc=False):
    scene_id: _Id
    image_id: _Id
    category_id: _Id
    score: float
    bbox: tuple[float, ...] | None = None
    segmentation: Segmentation | tuple[()] | None = None
    time: float | None = None


_DECODER = msgspec.json.Decoder(list[_Entry], strict=False)  # by which 2.0 is a whole number too


@dataclass(frozen=True, slots=True)
class Detections:
    """A file's detections, with a row for each in the file's order."""

    path: Path
    ids: Ints  # (N, 3): scene, image, object
    scores: Floats
    boxes_px: Floats  # (N, 4): x, y, width, height; NaN where there is none
    times_s: Floats  # for the whole image; NaN where it is not given
    has_mask: Bools
    _segmentations: Sequence[Segmentation]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_box(self) -> Bools:
        has_box: Bools = ~np.isnan(self.boxes_px[:, 0])
        return has_box

    def error(self, row: int, cause: str, hint: str) -> DataError:
        return DataError(cause, hint, self.path, f"detection {row + 1}")

    def masks(self, rows: Sequence[int]) -> Iterator[RunLengths]:
        """Parse the masks of these rows. `RunLengths.mask` gives the pixels."""
        yield from self.mask_table(rows).masks()

    def mask_table(self, rows: Sequence[int]) -> RunTable:
        table = RunTable.parsed([self._segmentations[row] for row in rows])
        for row in (rows[place] for place in np.flatnonzero(table.areas < 0).tolist()):
            cause = "the counts of its segmentation are not run lengths that fill its size"
            hint = "Give COCO's counts, as a list or a text, and the size as height and width."
            raise self.error(row, cause if self.has_mask[row] else "it has no segmentation", hint)
        return table


def is_detection_file(path: Path) -> bool:
    return path.name.lower().endswith((".json", ".json.gz"))


def read_detections(path: Path) -> Detections:
    """Read a .json or .json.gz file."""
    if not path.is_file():
        raise BopkitError("no such file", "Name the JSON file of the detections.", path)
    entries, no_mask = _read_entries(path), Segmentation()
    for row in (row for row, entry in enumerate(entries) if entry.bbox and len(entry.bbox) != 4):
        raise DataError("bbox is not four numbers", "Give x, y, width and height.", path, f"detection {row + 1}")
    segmentations = [entry.segmentation or no_mask for entry in entries]
    times_s = np.array([entry.time for entry in entries], float)
    detections = Detections(
        path,
        np.column_stack([np.fromiter(map(attrgetter(key), entries), np.int64, len(entries)) for key in _IDS]),
        np.array([entry.score for entry in entries], float),
        np.fromiter(chain.from_iterable([entry.bbox or _NO_BOX for entry in entries]), float).reshape(-1, 4),
        np.where(times_s >= 0, times_s, np.nan),  # BOP writes -1
        np.array([segmentation.size != NO_SIZE for segmentation in segmentations], bool),
        segmentations,
    )
    is_finite = np.isfinite(detections.scores) & (np.isfinite(detections.boxes_px).all(axis=1) | ~detections.has_box)
    for row in np.flatnonzero(~is_finite)[:1]:
        raise detections.error(row, "its score or bbox is not finite", "Correct it, or remove the detection.")
    for row in np.flatnonzero(~(detections.has_box | detections.has_mask))[:1]:
        raise detections.error(row, "it has neither a bbox nor a segmentation", _LAYOUT)
    return detections


def _read_entries(path: Path) -> list[_Entry]:
    data = _read_compressed(path) if path.suffix.lower() == ".gz" else read_json_bytes(path)
    try:
        return _DECODER.decode(data)
    except msgspec.ValidationError as error:
        if fault := _FAULT.fullmatch(str(error)):
            place = ", ".join(filter(None, (f"detection {int(fault['index']) + 1}", fault["key"])))
            raise DataError(fault["cause"], _LAYOUT, path, place) from None
    except (ValueError, RecursionError):
        parse_json(data, path)  # words the cause
    raise DataError("this is not a list of detections", _LAYOUT, path)


def _read_compressed(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            data = file.read(MAX_GB * 10**9 + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"not a whole gzip file ({error})", "Copy or compress it again.", path) from None
    if len(data) > MAX_GB * 10**9:
        raise DataError(f"unpacked, the file is over the limit of {MAX_GB} GB", "Keep fewer detections.", path)
    return data.removeprefix(codecs.BOM_UTF8)
