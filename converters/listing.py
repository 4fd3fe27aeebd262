"""Finding raw files by name. Letter case and leading zeros never matter."""

import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from natsort import natsorted

from bopkit.bop.layout import is_number
from bopkit.errors import DataError
from bopkit.storage.files import list_names


def fold(name: str) -> str:
    """Return the form in which names are compared. Spreadsheets drop leading zeros, and macOS splits accents off."""
    return str(int(name)) if is_number(name) else unicodedata.normalize("NFC", name).casefold()


def child(folder: Path, name: str) -> Path | None:
    """Return the entry of this name, in any letter case."""
    if (folder / name).exists():
        return folder / name
    return next((folder / found for found in list_names(folder) if found.lower() == name.lower()), None)


def files_by_stem(folder: Path | None, suffixes: Collection[str]) -> dict[str, str]:
    """Return the paths of a folder's files of these kinds, by folded stem."""
    paths: dict[str, str] = {}
    for name in list_names(folder) if folder else ():
        stem, suffix = os.path.splitext(name)
        if suffix.lower() in suffixes:
            path = f"{folder}/{name}"
            if (other := paths.setdefault(fold(stem), path)) != path:
                cause = f"{os.path.basename(other)} and {name} are both frame {stem}"
                raise DataError(cause, "Remove or rename one.", folder)
    return paths


def number_names(names: Collection[str], excluded: Collection[str]) -> dict[str, int]:
    """Give frames their ids: whole numbers keep their value, and other names count from 0 in natural order.

    Excluding a name changes no other's number.
    """
    kept = [name for name in names if name not in excluded]
    if all(is_number(name) and int(name) < 1 << 53 for name in kept):  # JSON readers round larger ones
        return {name: int(name) for name in sorted(kept, key=int)}
    return {name: index for index, name in enumerate(natsorted(sorted(names))) if name not in excluded}
