"""Files of pose estimates, in BOP's results format."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from bopkit.codecs.text import CsvTable, parse_number, read_table
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.poses import is_rotation, rigid

_IDS = ("scene_id", "im_id", "obj_id")
_COLUMNS = (*_IDS, "score", "r", "t", "time")
_WRAPPING = re.compile(r"[a-z][\w.]*\(|[\[\]()]|\w+=[^,)]+")  # as in tensor([1., 2.], device='cuda:0')
_LISTING_COMMA = re.compile(r",\s")
_MOST_BYTES = 1 << 31  # 100 estimates for each of 80,000 images
_LEAST_DIAMETERS_AWAY = 0.1  # in metres, an object would have to be 100 diameters away to pass
_MOST_SHARED = 0.5


@dataclass(frozen=True, slots=True)
class Estimates:
    ids: Ints  # scene, image, object
    scores: Floats
    cam_T_model: Floats
    origins: Ints  # the file's number and the line

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Ints) -> "Estimates":
        return Estimates(self.ids[rows], self.scores[rows], self.cam_T_model[rows], self.origins[rows])


def read_results(
    paths: Sequence[Path],
    split: str,
    scene_ids: Collection[int],
    diameters_mm: Mapping[int, float],
    warnings: list[str],
) -> Estimates:
    """Read all files as one submission, ordered by scene and image, and then from the highest score."""
    with np.errstate(over="ignore", invalid="ignore"):  # a method that diverges writes huge numbers
        parts = [_read_file(path, number, split, scene_ids, diameters_mm) for number, path in enumerate(paths)]
        for path, part in zip(paths, parts, strict=True):
            _check_millimetres(path, part, diameters_mm, warnings)
    joined = Estimates(
        *(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Estimates))
    )
    if len(paths) > 1:
        _require_one_method(joined, paths)
    return joined[np.lexsort((-joined.scores, joined.ids[:, 1], joined.ids[:, 0]))]


def _read_file(
    path: Path, number: int, split: str, scene_ids: Collection[int], diameters_mm: Mapping[int, float]
) -> Estimates:
    if path.is_dir() or not path.exists():
        raise BopkitError("no such file", "Name the CSV files of the results.", path)
    if path.stat().st_size > _MOST_BYTES:
        raise DataError("this is over the limit of 2 GB", "Split it, and give the parts together.", path)
    table = read_table(path, _COLUMNS[:-1], implied=_COLUMNS)
    numbers = table.numbers(_IDS)
    for row in np.flatnonzero(((numbers != np.rint(numbers)) | (numbers < 0) | (numbers > 2**53)).any(axis=1))[:1]:
        raise table.error(row, "scene_id, im_id and obj_id have to be whole numbers from 0", "Correct the row.")
    ids = numbers.astype(np.int64)
    _require_known(table, ids[:, 0], scene_ids, f"{split} has no scene", "Check --split. Its scenes are")
    _require_known(table, ids[:, 2], diameters_mm, "the dataset has no object", "Its objects are")
    rotations, translations_mm = _vectors(table, "R", 9).reshape(-1, 3, 3), _vectors(table, "t", 3)
    for row in np.flatnonzero(~is_rotation(rotations))[:1]:
        raise table.error(row, "R is not a rotation matrix", "Correct it, or remove the row to count a miss.")
    origins = np.column_stack([np.full(len(ids), number), np.array(table.lines, np.int64)])
    return Estimates(ids, table.numbers(["score"])[:, 0], rigid(rotations, translations_mm), origins)


def _require_known(table: CsvTable, ids: Ints, known: Collection[int], cause: str, hint: str) -> None:
    for row in np.flatnonzero(~np.isin(ids, list(known)))[:1]:
        raise table.error(row, f"{cause} {ids[row]}", f"{hint} {some(sorted(known))}.")


def _vectors(table: CsvTable, name: str, size: int) -> Floats:
    """Cells of numbers between spaces, or as Python and NumPy print them."""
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
    for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1))[:1]:
        cause = f"{name} holds NaN, infinity or text"
        raise table.error(row, cause, "Correct it, or remove the row to count a miss.")
    return vectors


def _check_millimetres(
    path: Path, estimates: Estimates, diameters_mm: Mapping[int, float], warnings: list[str]
) -> None:
    """A file that is mostly in metres is refused. A few such rows may just be failures."""
    distances_mm = np.linalg.norm(estimates.cam_T_model[:, :3, 3], axis=1)
    least_mm = _LEAST_DIAMETERS_AWAY * np.array([diameters_mm[obj_id] for obj_id in estimates.ids[:, 2].tolist()])
    given = distances_mm > 0  # some methods write zeros when they fail
    near = np.flatnonzero(given & (distances_mm < least_mm))
    if len(near) > given.sum() / 2:
        cause = f"the translations look like metres: their median length is {np.median(distances_mm[given]):.3g}"
        raise DataError(cause, "BOP's results are in millimetres, so multiply t by 1000.", path)
    if len(near):
        place = f"{path}, line {estimates.origins[near[0], 1]}"
        warnings.append(f"t looks like metres, not millimetres, in {counted(len(near), 'estimate')} (first: {place})")


def _require_one_method(estimates: Estimates, paths: Sequence[Path]) -> None:
    files = estimates.origins[:, 0]
    _, firsts, groups = np.unique(estimates.ids, axis=0, return_index=True, return_inverse=True)
    first_files = files[firsts][groups.ravel()]
    repeats = np.bincount(files, first_files != files, len(paths))
    for number in np.flatnonzero(repeats > _MOST_SHARED * np.bincount(files, minlength=len(paths)))[:1]:
        other = paths[first_files[(files == number) & (first_files != files)][0]]
        hint = "Files given together are parts of one submission. Score each method on its own."
        raise DataError(f"most of its estimates are of the same images and objects as {other}", hint, paths[number])
