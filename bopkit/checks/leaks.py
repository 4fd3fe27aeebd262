"""Finding colour images that are in a training split and also in a test or validation split.

Sizes rule out most files, a few bytes from their middle nearly all the rest, and only what is left is read whole.
"""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bopkit.bop.scenes import image_names
from bopkit.checks.findings import Finding, finding, merged
from bopkit.checks.subjects import COLOUR, DatasetFiles
from bopkit.codecs.images import decode_image
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.storage.files import read_bytes

_PROBE_BYTES = 1024
_BLANK_RANGE = 2


@dataclass(frozen=True, slots=True)
class ColourFolder:
    root: str
    path: str
    is_training: bool
    names: Array | None = None  # of the files that may still have a twin; None before it is listed
    marks: Array | None = None  # a number for each, equal for equal files, and 0 if it cannot be read


def colour_folders(dataset: DatasetFiles) -> list[ColourFolder]:
    """None at all unless the dataset has both sides."""
    folders = [
        ColourFolder(str(dataset.reader.root), summary.stream.folder(kind), split.lower().startswith("train"))
        for split in dataset.splits
        if split.lower().startswith(("train", "test", "val"))
        for summary in dataset.streams(split)
        for kind in COLOUR
        if kind in summary.suffixes
    ]
    return folders if len({folder.is_training for folder in folders}) == 2 else []


def _middle(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size << 32 | zlib.crc32(file.read(_PROBE_BYTES))


def _content(path: str) -> int:
    return int.from_bytes(hashlib.sha256(read_bytes(path)).digest(), "big")


SIEVES = (os.path.getsize, _middle, _content)


def marked(sieve: Callable[[str], int], folder: ColourFolder) -> ColourFolder:
    base, names = os.path.join(folder.root, folder.path), folder.names
    if names is None:
        names = np.array(list(image_names(Path(base)).values()), "S")
    marks = np.zeros(len(names), np.uint64)
    for index, name in enumerate(names.tolist()):
        with suppress(OSError, DataError):  # the image checks report it
            marks[index] = sieve(f"{base}/{name.decode()}") % (1 << 64)
    return replace(folder, names=names, marks=marks)


def _files(folder: ColourFolder) -> tuple[Array, Array]:
    assert folder.names is not None and folder.marks is not None
    return folder.names, folder.marks


def on_both_sides(folders: list[ColourFolder]) -> list[ColourFolder]:
    """Keep the files whose mark is in training and outside it."""
    none = np.zeros(0, np.uint64)
    training, others = (
        np.concatenate([none, *(_files(each)[1] for each in folders if each.is_training == side)])
        for side in (True, False)
    )
    shared = np.intersect1d(training[training > 0], others)
    if not len(shared):
        return []
    kept = []
    for folder in folders:
        names, marks = _files(folder)
        if (is_shared := shared.take(np.searchsorted(shared, marks), mode="clip") == marks).any():
            kept.append(replace(folder, names=names[is_shared], marks=marks[is_shared]))
    return kept


def leaks(folders: list[ColourFolder]) -> list[Finding]:
    """One finding for each split, from the files that have passed every sieve."""
    originals = {mark: path for each in reversed(folders) if each.is_training for mark, path in _paths(each)}
    originals = {mark: path for mark, path in originals.items() if _shows_something(f"{folders[0].root}/{path}")}
    findings = (
        finding("train-test-leak", path, f"it is the same image as {originals[mark]}")
        for each in folders
        if not each.is_training
        for mark, path in _paths(each)
        if mark in originals
    )
    return merged(findings, lambda found: found.path.partition("/")[0])


def _paths(folder: ColourFolder) -> Iterator[tuple[int, str]]:
    for name, mark in zip(*(column.tolist() for column in _files(folder)), strict=True):
        yield mark, f"{folder.path}/{name.decode()}"


def _shows_something(path: str) -> bool:
    """Frames that are black or white throughout are alike by nature."""
    try:
        pixels = decode_image(read_bytes(path), path)
    except DataError:
        return False
    return bool(np.ptp(pixels[::4, ::4].astype(float), axis=(0, 1)).max() > _BLANK_RANGE)
