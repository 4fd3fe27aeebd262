"""Finding colour images that are in a training split and also in a test or validation split.

Sizes rule out most files, a few bytes from their middle nearly all the rest, and only what is left is read whole.
"""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bopkit.bop.layout import is_scored
from bopkit.bop.scenes import image_names
from bopkit.checks.findings import Finding, finding, merged
from bopkit.checks.registry import Checks, Findings
from bopkit.checks.subjects import COLOUR, DatasetFiles
from bopkit.codecs.images import decode_image
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.storage.executor import Executor
from bopkit.storage.files import read_bytes

_PROBE_BYTES = 1024
_BLANK_RANGE = 2
_NONE = np.zeros(0, np.uint64)


@dataclass(frozen=True, slots=True)
class ColourFolder:
    """The files of one rgb or gray folder that may still have a twin on the other side."""

    root: str
    path: str
    is_training: bool
    names: Array  # as bytes; empty until the first round lists the folder
    marks: Array  # a number for each file, equal for equal files, and 0 if it cannot be read

    def files(self) -> list[tuple[int, str]]:
        """List the mark and path of each file."""
        paths = (f"{self.path}/{name.decode()}" for name in self.names.tolist())
        return list(zip(self.marks.tolist(), paths, strict=True))


leak_check = Checks[list[ColourFolder]]()  # of the files that are on both sides, marked by their content


def colour_folders(dataset: DatasetFiles) -> list[ColourFolder]:
    """List the folders to compare, which are none unless the dataset has both sides."""
    folders = [
        ColourFolder(str(dataset.root), summary.stream.folder(kind), split.lower().startswith("train"), _NONE, _NONE)
        for split in dataset.splits
        if split.lower().startswith("train") or is_scored(split.lower())
        for summary in dataset.summaries_of(split)
        for kind in COLOUR
        if kind in summary.suffixes
    ]
    return folders if len({folder.is_training for folder in folders}) == 2 else []


def check_leaks(folders: list[ColourFolder], executor: Executor) -> list[Finding]:
    for sieve in (os.path.getsize, _middle, _content):
        folders = _on_both_sides(list(executor.map("comparing splits", partial(_marked, sieve), folders)))
    return leak_check.run(folders, ".")


def _middle(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size << 32 | zlib.crc32(file.read(_PROBE_BYTES))


def _content(path: str) -> int:
    return int.from_bytes(hashlib.sha256(read_bytes(path)).digest(), "big")


def _marked(sieve: Callable[[str], int], folder: ColourFolder) -> ColourFolder:
    base = os.path.join(folder.root, folder.path)
    names = folder.names if len(folder.names) else np.array(list(image_names(Path(base)).values()), "S")
    marks = np.zeros(len(names), np.uint64)
    for index, name in enumerate(names.tolist()):
        with suppress(OSError, DataError):  # the image checks report it
            marks[index] = sieve(f"{base}/{name.decode()}") % (1 << 64)
    return replace(folder, names=names, marks=marks)


def _on_both_sides(folders: list[ColourFolder]) -> list[ColourFolder]:
    """Keep the files whose mark is in training and outside it."""
    training = np.concatenate([_NONE, *(folder.marks for folder in folders if folder.is_training)])
    others = np.concatenate([_NONE, *(folder.marks for folder in folders if not folder.is_training)])
    shared, kept = np.intersect1d(training[training > 0], others), []
    for folder in folders if len(shared) else ():
        if (is_shared := shared.take(np.searchsorted(shared, folder.marks), mode="clip") == folder.marks).any():
            kept.append(replace(folder, names=folder.names[is_shared], marks=folder.marks[is_shared]))
    return kept


@leak_check
def training_images_are_not_scored(folders: list[ColourFolder]) -> Findings:
    originals = dict(file for folder in reversed(folders) if folder.is_training for file in folder.files())
    originals = {mark: path for mark, path in originals.items() if _shows_something(f"{folders[0].root}/{path}")}
    scored = (file for folder in folders if not folder.is_training for file in folder.files() if file[0] in originals)
    leaks = (finding("train-test-leak", path, f"it is the same image as {originals[mark]}") for mark, path in scored)
    yield from merged(leaks, lambda found: found.path.partition("/")[0])  # one for each split


def _shows_something(path: str) -> bool:
    """Frames that are black or white throughout are alike by nature."""
    try:
        pixels = decode_image(read_bytes(path), path)
    except DataError:
        return False
    return bool(np.ptp(pixels[::4, ::4].astype(float), axis=(0, 1)).max() > _BLANK_RANGE)
