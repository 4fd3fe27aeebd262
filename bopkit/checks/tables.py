"""Scene files as arrays, so that a check is one NumPy expression over a whole scene."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from bopkit.checks.documents import Reader
from bopkit.geometry.arrays import Array, Bools
from bopkit.storage.documents import Document

Columns = dict[str, Array]
_IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)


@dataclass(frozen=True)
class Table:
    """A scene file with one row for each instance, or for each image if it holds cameras."""

    path: str
    keys: list[str]  # the image ids as the file spells them
    counts: Array  # rows for each key
    columns: Columns

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    @cached_property
    def count_of(self) -> dict[int, int]:
        """By image id."""
        return dict(zip(map(int, self.keys), self.counts.tolist(), strict=True))

    @cached_property
    def im_ids(self) -> Array:
        """For each row."""
        return np.repeat(np.fromiter(self.count_of, np.int64), self.counts)

    def rows_of(self, im_ids: set[int]) -> Array:
        """The rows of these images in order of id, so that two tables line up."""
        order = np.argsort(self.im_ids, kind="stable")
        rows: Array = order[np.isin(self.im_ids[order], list(im_ids))]
        return rows

    def image_pointers(self, im_ids: set[int], rest: str = "") -> list[str]:
        return [f"/{key}{rest}" for key in self.keys if int(key) in im_ids]

    def instance_pointers(self, chosen: Bools, name: str) -> list[str]:
        rows, ends = np.flatnonzero(chosen), np.cumsum(self.counts)
        entries = np.searchsorted(ends, rows, side="right")
        indices = rows - (ends - self.counts)[entries]
        return [f"/{self.keys[entry]}/{index}/{name}" for entry, index in zip(entries, indices, strict=True)]


def read_table(reader: Reader, path: str, kind: str) -> Table | None:
    def extract(part: Document) -> tuple[list[str], list[int], Columns]:
        entries = [[camera] for camera in part.values()] if kind == "camera" else part.values()
        return list(part), list(map(len, entries)), _COLUMNS[kind](list(chain.from_iterable(entries)))

    parts = reader.table(path, f"scene_{kind}", extract)
    if parts is None:
        return None
    keys, counts, columns = zip(*parts, strict=True)
    joined = {name: np.concatenate([part[name] for part in columns]) for name in columns[0]}
    return Table(path, list(chain(*keys)), np.fromiter(chain(*counts), np.int64), joined)


def column(rows: list[Any], key: str, dtype: type = np.float64) -> Array:
    return np.fromiter(map(itemgetter(key), rows), dtype, len(rows))


def _stack(vectors: list[Any], *shape: int) -> Array:
    return np.fromiter(chain.from_iterable(vectors), np.float64).reshape(len(vectors), *shape)


def _camera_columns(rows: list[Document]) -> Columns:
    models = [row.get("cam_model") for row in rows]
    return {
        "cam_K": _stack([row.get("cam_K", _IDENTITY) for row in rows], 3, 3),
        "cam_R_w2c": _stack([row.get("cam_R_w2c", _IDENTITY) for row in rows], 3, 3),
        "has_depth_scale": np.array(["depth_scale" in row for row in rows], bool),
        # From cam_model; a size of zero stands for a camera that has cam_K instead.
        "size": _stack([(model["image_width"], model["image_height"]) if model else (0, 0) for model in models], 2),
        "focal": np.array([model["projection_params"][0] if model else 1 for model in models], np.float64),
    }


def _gt_columns(rows: list[Document]) -> Columns:
    return {
        "obj_id": column(rows, "obj_id", np.int64),
        "cam_R_m2c": _stack([row["cam_R_m2c"] for row in rows], 3, 3),
        "cam_t_m2c": _stack([row["cam_t_m2c"] for row in rows], 3),
    }


def _gt_info_columns(rows: list[Document]) -> Columns:
    return {key: column(rows, key) for key in ("px_count_all", "px_count_visib", "visib_fract")}


_COLUMNS: Mapping[str, Callable[[list[Document]], Columns]] = {
    "camera": _camera_columns,
    "gt": _gt_columns,
    "gt_info": _gt_info_columns,
}
