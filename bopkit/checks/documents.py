"""Reading JSON files that may be broken, and scene files as arrays, so that a check is one NumPy expression."""

import codecs
import json
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import orjson

from bopkit import schemas
from bopkit.bop.layout import is_number
from bopkit.checks.findings import Finding, finding, merged
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Bools
from bopkit.storage.documents import Document, count_json_lines, parse_json, parse_json_in_parts, require_sane_length

Extract = TypeVar("Extract")

_MOST_CAUSES = 10
_RUN_LENGTHS = re.compile(rb'"counts": ?(\[[^\]]*\])')
_INTEGERS = msgspec.json.Decoder(list[int])
_INDEX = re.compile(r"/[0-9]+")


@dataclass(frozen=True)
class TolerantReader:
    """A reader of a dataset's files. A broken file adds to `findings` and reads as None."""

    root: Path
    findings: list[Finding] = field(default_factory=list)

    def document(self, path: str, schema: str) -> Any:
        parts = self._read(path, schema, lambda document: document, lambda data, path: [(0, parse_json(data, path))])
        return parts and parts[0]

    def coco(self, path: str) -> Any:
        """Read a COCO file, perhaps with its run lengths left empty."""
        parts = self._read(path, "scene_gt_coco", lambda document: document, _without_run_lengths)
        return parts and parts[0]

    def in_parts(self, path: str, schema: str, extract: Callable[[Any], Extract]) -> list[Extract] | None:
        """Read a list or an object a part at a time, and keep what `extract` makes of each part."""
        return self._read(path, schema, extract, parse_json_in_parts)

    def table(self, path: str, kind: str) -> "LabelTable | None":
        """Read a scene_camera, scene_gt or scene_gt_info file."""

        def extract(part: Document) -> tuple[list[str], list[int], Columns]:
            entries = [[camera] for camera in part.values()] if kind == "camera" else part.values()
            return list(part), list(map(len, entries)), _COLUMNS[kind](list(chain.from_iterable(entries)))

        if (parts := self.in_parts(path, f"scene_{kind}", extract)) is None:
            return None
        keys, counts, columns = zip(*parts, strict=True)
        joined = {name: np.concatenate([part[name] for part in columns]) for name in columns[0]}
        return LabelTable(path, kind, list(chain(*keys)), np.fromiter(chain(*counts), np.int64), joined)

    def _read(
        self,
        path: str,
        schema: str,
        extract: Callable[[Any], Extract],
        parse: Callable[[bytes, str], Iterable[tuple[int, Any]]],
    ) -> list[Extract] | None:
        extracts: list[Extract] = []
        faults: list[Finding] = []
        keys: list[str] = []
        colons, data = 0, b""
        try:
            data = self._bytes(path)
            for start, part in parse(data, path):
                faults = merged([*faults, *_violations(path, schema, part, start)], _schema_cause)
                if not faults:
                    colons += orjson.dumps(part).count(b":")
                    keys += part if isinstance(part, dict) else ()
                    extracts.append(extract(part))
        except OSError as error:
            faults = [finding("unreadable-file", path, error.strerror or str(error))]
        except DataError as error:
            faults = [_syntax_fault(path, data, error)]
        except orjson.JSONEncodeError:
            faults = [finding("invalid-json", path, "values are nested too deeply")]
        # A parser drops the first of two equal keys, and its colon with it.
        if not faults and (pointers := _padded_twins(keys) + (_repeats(data) if data.count(b":") != colons else [])):
            faults = [finding("duplicate-key", path, "this key appears more than once", pointers)]
        self.findings.extend(faults[:_MOST_CAUSES])
        return None if faults else extracts

    def _bytes(self, path: str) -> bytes:
        require_sane_length(self.root / path)
        data = (self.root / path).read_bytes()
        if data.startswith(codecs.BOM_UTF8):
            self.findings.append(finding("byte-order-mark", path, "the file starts with a byte order mark"))
        return data.removeprefix(codecs.BOM_UTF8)


def _syntax_fault(path: str, data: bytes, error: DataError) -> Finding:
    """Name the two ways in which Python's json module leads people to write what is not JSON."""
    with suppress(ValueError, RecursionError):
        if pointers := list(_not_finite(json.loads(data), "")):
            return finding("not-finite", path, "the number is NaN or infinite", pointers)
    if count := count_json_lines(data):
        return finding("json-lines", path, f"its {count:,} lines are separate JSON values")
    return finding("invalid-json", path, ": ".join(filter(None, (error.place, error.cause))))


def _not_finite(value: Any, pointer: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, float) or not math.isfinite(item):
                yield from _not_finite(item, pointer + _step(str(key)))
    elif isinstance(value, float):
        yield pointer


def _step(key: str) -> str:
    return f"/{key.replace('~', '~0').replace('/', '~1')}"


def _without_run_lengths(data: bytes, path: str) -> Iterator[tuple[int, Any]]:
    """Check and drop each list of run lengths in turn, because they are nine tenths of a COCO file."""

    def emptied(match: re.Match[bytes]) -> bytes:
        _INTEGERS.decode(match[1])
        return b'"counts":[]'

    document = None
    with suppress(ValueError):  # parsing it whole words the cause
        document = orjson.loads(_RUN_LENGTHS.sub(emptied, data))
    yield 0, document or parse_json(data, path)


def _violations(path: str, schema: str, part: Any, start: int) -> Iterator[Finding]:
    for pointer, message in schemas.violations(schema, part):
        if start and (index := _INDEX.match(pointer)):
            pointer = f"/{start + int(index[0][1:])}{pointer[index.end() :]}"
        if pointer.endswith("/cam_K") and message.startswith("False schema"):
            message = "cam_K and cam_model exclude each other"
        yield finding("schema-violation", path, message, [pointer])


def _schema_cause(found: Finding) -> Hashable:
    """Count faults in the same field of any entry, or with the same missing key, as one."""
    return _INDEX.sub("/0", found.pointer), found.message.endswith("required property") and found.message


def repeated(values: Iterable[Hashable]) -> list[int]:
    """Find the positions of the values that have appeared before."""
    firsts: dict[Hashable, int] = {}
    return [index for index, value in enumerate(values) if firsts.setdefault(value, index) != index]


def _padded_twins(keys: list[str]) -> list[str]:
    """Point to ids such as "3" and "03", which readers turn into one number."""
    ids = list(filter(is_number, keys))
    return [f"/{ids[index]}" for index in repeated(map(int, ids))]


def _repeats(data: bytes) -> list[str]:
    """Point to the keys that an object has twice."""

    def below(value: Any) -> tuple[str, ...]:
        if isinstance(value, list):
            return tuple(f"/{index}{rest}" for index, item in enumerate(value) for rest in below(item))
        return value if isinstance(value, tuple) else ()

    def summarise(pairs: list[tuple[str, Any]]) -> tuple[str, ...]:
        # Each object shrinks to the pointers within it, so the document is never held whole.
        steps = [_step(key) for key, _ in pairs]
        inner = (step + rest for step, (_, value) in zip(steps, pairs, strict=True) for rest in below(value))
        return (*(steps[index] for index in repeated(steps)), *inner)

    return list(below(json.loads(data, object_pairs_hook=summarise)))


Columns = dict[str, Array]
_IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)
_UNKNOWN = (math.nan,) * 3


@dataclass(frozen=True)
class LabelTable:
    """A scene file with one row for each instance, or for each image if it holds cameras."""

    path: str
    kind: str  # camera, gt or gt_info
    keys: list[str]  # the image ids as the file spells them
    counts: Array  # rows for each key
    columns: Columns

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    @cached_property
    def count_of(self) -> dict[int, int]:
        """The number of rows of each image, by its id."""
        return dict(zip(map(int, self.keys), self.counts.tolist(), strict=True))

    @cached_property
    def im_ids(self) -> Array:
        """The image id of each row."""
        return np.repeat(np.fromiter(self.count_of, np.int64), self.counts)

    def rows_of(self, im_ids: set[int]) -> Array:
        """Find the rows of these images in order of id, so that two tables line up."""
        order = np.argsort(self.im_ids, kind="stable")
        rows: Array = order[np.isin(self.im_ids[order], list(im_ids))]
        return rows

    def pointers(self, chosen: Bools, rest: str = "") -> list[str]:
        """Make a JSON pointer to each chosen row, and append `rest` to it."""
        rows, ends = np.flatnonzero(chosen), np.cumsum(self.counts)
        if self.kind == "camera":
            return [f"/{self.keys[row]}{rest}" for row in rows]
        entries = np.searchsorted(ends, rows, side="right")
        indices = rows - (ends - self.counts)[entries]
        return [f"/{self.keys[entry]}/{index}{rest}" for entry, index in zip(entries, indices, strict=True)]


def column(rows: list[Any], key: str, dtype: type = np.float64) -> Array:
    return np.fromiter(map(itemgetter(key), rows), dtype, len(rows))


def _stack(vectors: list[Any], *shape: int) -> Array:
    return np.fromiter(chain.from_iterable(vectors), np.float64).reshape(len(vectors), *shape)


def _camera_columns(rows: list[Document]) -> Columns:
    models = [row.get("cam_model") for row in rows]
    return {
        "cam_K": _stack([row.get("cam_K", _IDENTITY) for row in rows], 3, 3),
        "cam_R_w2c": _stack([row.get("cam_R_w2c", _IDENTITY) for row in rows], 3, 3),
        "cam_t_w2c": _stack([row.get("cam_t_w2c", _UNKNOWN) if "cam_R_w2c" in row else _UNKNOWN for row in rows], 3),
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
    counts = {key: column(rows, key) for key in ("px_count_all", "px_count_visib", "visib_fract")}
    return counts | {"bbox_visib": _stack([row["bbox_visib"] for row in rows], 4)}


_COLUMNS = {"camera": _camera_columns, "gt": _gt_columns, "gt_info": _gt_info_columns}
