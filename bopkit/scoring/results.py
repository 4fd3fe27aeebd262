"""Pose estimates, from files in BOP's results format or from dicts, and writing such files."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.codecs.text import CsvTable, parse_number, read_table
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.geometry.arrays import Floats, Ints, as_array
from bopkit.geometry.poses import is_rotation, rigid
from bopkit.scoring.sweep_results import SETTING_COLUMNS, scenes_of_settings
from bopkit.storage.files import StrPath, replacing
from bopkit.store.split import StoredSplit

Results = StrPath | Iterable[StrPath] | Mapping[str, Any] | Iterable[Mapping[str, Any]]
_IDS = ("scene_id", "im_id", "obj_id")
_COLUMNS = (*_IDS, "score", "r", "t", "time")
_KEYS = {**dict.fromkeys((*_IDS, "score"), 1), "cam_R_m2c": 9, "cam_t_m2c": 3, "time": 1}  # with their sizes
_IN_MEMORY = "estimates"  # stands for the file's name
_WRAPPING = re.compile(r"[a-z][\w.]*\(|[\[\]()]|\w+=[^,)]+")  # as in tensor([1., 2.], device='cuda:0')
_LISTING_COMMA = re.compile(r",\s")
_MOST_BYTES = 1 << 31  # 100 estimates for each of 80,000 images
_LEAST_DIAMETERS_AWAY = 0.1  # in metres, an object would have to be 100 diameters away to pass
_MOST_SHARED = 0.5
_OR_REMOVE = "Correct it, or remove the row to count a miss."


@dataclass(frozen=True, slots=True)
class Estimates:
    """A row for each estimate."""

    ids: Ints  # scene, image, object
    scores: Floats
    cam_T_model: Floats
    times: Floats  # in seconds, for the whole image; negative or NaN if unknown
    origins: Ints  # the file's number and the line, or 0 and the dict's index
    files: tuple[Path, ...] = ()  # none for dicts

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Ints) -> "Estimates":
        ids, scores, cam_T_model, times, origins = (column[rows] for column in self.columns)
        return Estimates(ids, scores, cam_T_model, times, origins, self.files)

    @property
    def columns(self) -> tuple[Any, ...]:
        return self.ids, self.scores, self.cam_T_model, self.times, self.origins

    def source(self, number: int = 0) -> str:
        """Name one of the files for a message."""
        return str(self.files[number]) if self.files else _IN_MEMORY

    def place(self, row: int) -> str:
        number, line = self.origins[row]
        return f"{self.source(number)}, {'line' if self.files else 'index'} {line}"


@dataclass(frozen=True, slots=True)
class _UncheckedEstimates:
    """The numbers of a file or of some dicts, before they are checked."""

    numbers: Floats  # the values of `_KEYS`, side by side
    lines: Sequence[int]
    path: Path | None = None
    settings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # SenseShift6D's own columns

    def error(self, row: int, cause: str, hint: str) -> DataError:
        return DataError(cause, hint, self.path or _IN_MEMORY, f"{'line' if self.path else 'index'} {self.lines[row]}")

    def checked(self) -> Estimates:
        ids, scores, rotations, translations_mm, times = np.split(self.numbers, [3, 4, 13, 16], axis=1)
        for row in np.flatnonzero(((ids != np.rint(ids)) | (ids < 0) | (ids > 2**53)).any(axis=1))[:1]:
            raise self.error(row, "scene_id, im_id and obj_id have to be whole numbers from 0", "Correct the row.")
        for name, values in (("score", scores), ("R", rotations), ("t", translations_mm)):
            for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
                raise self.error(row, f"{name} holds NaN, infinity or text", _OR_REMOVE)
        rotations = rotations.reshape(-1, 3, 3)
        with np.errstate(over="ignore", invalid="ignore"):  # a method that diverges writes huge numbers
            for row in np.flatnonzero(~is_rotation(rotations))[:1]:
                raise self.error(row, "R is not a rotation matrix", _OR_REMOVE)
        origins = np.column_stack([np.zeros(len(ids), np.int64), np.array(self.lines, np.int64)])
        poses, files = rigid(rotations, translations_mm), (self.path,) if self.path else ()
        return Estimates(ids.astype(np.int64), scores[:, 0], poses, times[:, 0], origins, files)


def write_results(path: StrPath, estimates: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
    """Write pose estimates as a CSV file that `evaluate`, bop_toolkit and BOP's server read.

    Args:
        path: The file. BOP's server wants a name like `METHOD_DATASET-SPLIT.csv`.
        estimates: Dicts with `scene_id`, `im_id`, `obj_id`, `score`, the (3, 3) `cam_R_m2c`, the (3,) `cam_t_m2c` in
            millimetres, and optionally `time`, the seconds that the whole image took. Values may be numbers, lists,
            arrays or tensors. A dict with (N, 3, 3) rotations is N estimates, which share any single number.
    """
    rows = _dict_rows([estimates] if isinstance(estimates, Mapping) else estimates)
    ids = rows.checked().ids.tolist()
    settings = list(zip(*rows.settings.values(), strict=True)) or [()] * len(ids)
    with replacing(Path(path)) as file:
        file.write(",".join(["scene_id,im_id,obj_id,score,R,t,time", *rows.settings]).encode() + b"\n")
        for head, numbers, tail in zip(ids, rows.numbers, settings, strict=True):
            score, *pose, time = map(str, numbers[3:].tolist())
            known_time = time if 0 <= numbers[-1] < np.inf else "-1"
            cells = [*map(str, head), score, " ".join(pose[:9]), " ".join(pose[9:]), known_time, *tail]
            file.write(",".join(cells).encode() + b"\n")


def read_results(
    results: Results, split: StoredSplit, diameters_mm: Mapping[int, float], warnings: list[str]
) -> Estimates:
    """Read all files, or all dicts, as one submission, ordered by scene and image, and then from the highest score."""
    given: Iterator[Any] = iter([results] if isinstance(results, str | PathLike | Mapping) else results)
    if (first := next(given, None)) is None:
        raise BopkitError("no results are given", "Name one or more CSV files, or give some estimates.")
    given = chain([first], given)
    files = tuple(map(Path, given)) if isinstance(first, str | PathLike) else ()
    parts = []
    for number, rows in enumerate(map(_file_rows, files) if files else [_dict_rows(given)]):
        part = replace(rows.checked(), files=files)
        part.origins[:, 0] = number
        _require_known(rows, part.ids[:, 2], diameters_mm, "the dataset has no object", "Its objects are")
        _check_millimetres(part, diameters_mm, warnings)
        if rows.settings:
            part.ids[:, 0] = scenes_of_settings(split, part.ids[:, 0], rows.settings, part.source(number))
        elif not split.is_sweep:  # which may be a part of the grid that was estimated
            _require_known(
                rows, part.ids[:, 0], split.scene_ids, f"{split.name} has no scene", "Check --split. Its scenes are"
            )
        parts.append(part)
    ids, scores, poses, times, origins = map(np.concatenate, zip(*(part.columns for part in parts), strict=True))
    joined = Estimates(ids, scores, poses, times, origins, files)
    is_known = np.isin(ids[:, 0], list(split.scene_ids))
    if len(others := np.flatnonzero(~is_known)):
        what = f"{counted(len(others), 'estimate')} of scenes or settings that {split.name} lacks"
        warnings.append(f"passed over {what} (first: {joined.place(others[0])})")
    joined = joined[np.flatnonzero(is_known)]
    if len(files) > 1:
        _require_one_method(joined)
    return joined[np.lexsort((-joined.scores, joined.ids[:, 1], joined.ids[:, 0]))]


def _file_rows(path: Path) -> _UncheckedEstimates:
    if path.is_dir() or not path.exists():
        raise BopkitError("no such file", "Name the CSV files of the results.", path)
    if path.stat().st_size > _MOST_BYTES:
        raise DataError("this is over the limit of 2 GB", "Split it, and give the parts together.", path)
    table = read_table(path, _COLUMNS[:-1], implied=_COLUMNS)
    times = np.array([parse_number(cell, "," in cell) for cell in table.columns.get("time", [""] * len(table.lines))])
    columns = [table.numbers(_IDS), table.numbers(["score"]), _vectors(table, "R", 9), _vectors(table, "t", 3), times]
    settings = {name: table.columns[name] for name in SETTING_COLUMNS} if table.has(SETTING_COLUMNS) else {}
    return _UncheckedEstimates(np.column_stack(columns), table.lines, path, settings)


def _vectors(table: CsvTable, name: str, size: int) -> Floats:
    """Read cells of numbers between spaces, or as Python and NumPy print them."""
    vectors = np.empty((len(table.lines), size))
    for row, cell in enumerate(table.columns[name.lower()]):
        try:
            vectors[row] = np.array(cell.split(), float).reshape(size)
        except ValueError:
            words = _LISTING_COMMA.sub(" ", _WRAPPING.sub(" ", cell)).split()
            words = words if len(words) == size else " ".join(words).replace(",", " ").split()
            if len(words) != size:
                hint = f"Give {size} numbers with spaces between them."
                raise table.error(row, f"{name} has {len(words)} numbers", hint) from None
            vectors[row] = [parse_number(word, "," in word) for word in words]
    return vectors


def _dict_rows(estimates: Iterable[Any]) -> _UncheckedEstimates:
    blocks: list[Floats] = [np.empty((0, sum(_KEYS.values())))]
    lines: list[int] = []
    settings: list[list[str]] = []
    for index, estimate in enumerate(estimates):
        blocks.append(block := _dict_numbers(estimate, f"index {index}"))
        lines += [index] * len(block)
        if all(name in estimate for name in SETTING_COLUMNS):
            settings += [[str(as_array(estimate[name])) for name in SETTING_COLUMNS]] * len(block)
    if 0 < len(settings) < len(lines):
        raise DataError(f"only some have {some(SETTING_COLUMNS)}", "Give these for all or for none.", _IN_MEMORY)
    return _UncheckedEstimates(
        np.concatenate(blocks), lines, None, dict(zip(SETTING_COLUMNS, zip(*settings, strict=True), strict=False))
    )


def _dict_numbers(estimate: Any, place: str) -> Floats:
    """Return a row for each of a dict's poses. Its arrays are copied, since a training loop may use them again."""
    if not isinstance(estimate, Mapping) or any(key not in estimate for key in _KEYS if key != "time"):
        lacking = isinstance(estimate, Mapping) and next(key for key in _KEYS if key not in estimate)
        cause = f"it has no {lacking}" if lacking else f"this is {estimate!r:.60}, and not a dict"
        raise DataError(cause, f"Give dicts with {some(list(_KEYS)[:-1], 6)}.", _IN_MEMORY, place)
    arrays = {key: as_array(-1 if key == "time" and estimate.get(key) is None else estimate[key]) for key in _KEYS}
    count, start = arrays["cam_R_m2c"].size // 9, 0
    numbers = np.empty((count, sum(_KEYS.values())))
    for key, size in _KEYS.items():
        array = arrays[key]
        if array.dtype.kind not in "biuf":
            raise DataError(f"{key} is {estimate[key]!r:.60}", "Give numbers.", _IN_MEMORY, place)
        if array.size != count * size and not array.size == size == 1:
            hint = "Give (3, 3) and (3,) for one pose, or (N, 3, 3), (N, 3) and one or N of each other value."
            raise DataError(f"{key} has the shape {array.shape}", hint, _IN_MEMORY, place)
        numbers[:, start : (start := start + size)] = array.reshape(-1, size)
    return numbers


def _require_known(rows: _UncheckedEstimates, ids: Ints, known: Collection[int], cause: str, hint: str) -> None:
    for row in np.flatnonzero(~np.isin(ids, list(known)))[:1]:
        raise rows.error(row, f"{cause} {ids[row]}", f"{hint} {some(sorted(known))}.")


def _check_millimetres(estimates: Estimates, diameters_mm: Mapping[int, float], warnings: list[str]) -> None:
    """A file that is mostly in metres is refused. A few such rows may just be failures."""
    with np.errstate(over="ignore"):
        distances_mm = np.linalg.norm(estimates.cam_T_model[:, :3, 3], axis=1)
    least_mm = _LEAST_DIAMETERS_AWAY * np.array([diameters_mm[obj_id] for obj_id in estimates.ids[:, 2].tolist()])
    given = distances_mm > 0  # some methods write zeros when they fail
    near = np.flatnonzero(given & (distances_mm < least_mm))
    if len(near) > given.sum() / 2:
        cause = f"the translations look like metres: their median length is {np.median(distances_mm[given]):.3g}"
        hint = "BOP's results are in millimetres, so multiply t by 1000."
        raise DataError(cause, hint, estimates.source(estimates.origins[0, 0]))
    if len(near):
        what = f"t looks like metres, not millimetres, in {counted(len(near), 'estimate')}"
        warnings.append(f"{what} (first: {estimates.place(near[0])})")


def _require_one_method(estimates: Estimates) -> None:
    files, paths = estimates.origins[:, 0], estimates.files
    _, firsts, groups = np.unique(estimates.ids, axis=0, return_index=True, return_inverse=True)
    first_files = files[firsts][groups.ravel()]
    repeats = np.bincount(files, first_files != files, len(paths))
    for number in np.flatnonzero(repeats > _MOST_SHARED * np.bincount(files, minlength=len(paths)))[:1]:
        other = paths[first_files[(files == number) & (first_files != files)][0]]
        hint = "Files given together are parts of one submission. Score each method on its own."
        raise DataError(f"most of its estimates are of the same images and objects as {other}", hint, paths[number])
