"""Finding raw files by name. Letter case and leading zeros never matter."""

import os
import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from natsort import natsorted

from bopkit.bop.layout import is_number
from bopkit.errors import DataError
from bopkit.storage.files import is_clutter, list_names


def fold(name: str) -> str:
    """Return the form in which names are compared. Spreadsheets drop leading zeros, and macOS splits accents off."""
    return str(int(name)) if is_number(name) else unicodedata.normalize("NFC", name).casefold()


def child(folder: Path, name: str) -> Path | None:
    """Return the entry of this name, in any letter case."""
    if (folder / name).exists():
        return folder / name
    return next((folder / found for found in list_names(folder) if found.lower() == name.lower()), None)


def near_misses(folder: Path, name: str) -> list[str]:
    """List the entries that look meant to be `name`: with another or a second ending, a plural or a slip."""
    stem = name.partition(".")[0]
    words = {found: re.split(r"[^a-z]", found.lower()) for found in list_names(folder) if found.lower() != name}
    return [found for found in words if get_close_matches(stem, words[found], 1, 0.82)]


def require_exact_name(folder: Path, name: str, endings: tuple[str, ...]) -> None:
    """Refuse a file with one of these endings that looks meant to be `name`, where there is none of that name."""
    for found in () if child(folder, name) else near_misses(folder, name):
        if (folder / found).is_file() and (found.lower().endswith(endings) or "." not in found):
            hint = f"Save it as {name}, or move it away. File managers may hide a name's last ending."
            raise DataError(f"only a file called {name} is read", hint, folder / found)


def require_live_links(root: Path, passed_over: Collection[str] = ()) -> None:
    """Refuse a link to nothing or to an empty folder, since what it stood for would be taken to be gone."""
    hint = "Restore or mount what it leads to, or remove the link if that is gone for good."
    waiting, followed = [str(root)], set()
    while waiting:
        folder = waiting.pop()
        with suppress(PermissionError), os.scandir(folder) as entries:  # a reader that needs the folder says so
            for entry in entries:
                is_link = entry.is_symlink()
                if not (is_link or entry.is_dir()) or is_clutter(entry.name):
                    continue
                if is_link and not os.path.exists(entry.path):
                    raise DataError(f"this link leads nowhere ({os.readlink(entry)})", hint, entry.path)
                if not entry.is_dir() or (folder == str(root) and entry.name in passed_over):
                    continue
                if is_link:
                    target = Path(entry.path).resolve()
                    if target in followed or Path(folder).resolve().is_relative_to(target):
                        continue
                    if not list_names(target):
                        raise DataError(f"this link leads to {target}, which is empty", hint, entry.path)
                    followed.add(target)
                waiting.append(entry.path)


def files_by_stem(
    folder: Path | None, suffixes: Collection[str], among: Collection[str] | None = None
) -> dict[str, str]:
    """Return the paths of a folder's files of these kinds, or of those `among` some names, by folded stem."""
    paths: dict[str, str] = {}
    for name in among or (list_names(folder) if folder else ()):
        stem, suffix = os.path.splitext(name)
        if suffix.lower() in suffixes:
            path = f"{folder}/{name}"
            if (other := paths.setdefault(fold(stem), path)) != path:
                cause = f"{os.path.basename(other)} and {name} are both frame {stem}"
                raise DataError(cause, "Remove or rename one.", folder)
    return paths


def is_id(name: str) -> bool:
    return is_number(name) and int(name) < 1 << 53  # JSON readers round larger ones


class OrderedNames(tuple[str, ...]):
    """Names whose order is known, and need not be the natural one."""


def number_names(
    names: Collection[str], excluded: Collection[str], recorded: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Give frames their ids: whole numbers keep their value, and other names count from 0 in natural order.

    Excluding a name changes no other's number. Ids that are `recorded` for all of them come first.
    """
    kept = [name for name in names if name not in excluded]
    if recorded and all(name in recorded for name in kept):
        return {name: recorded[name] for name in sorted(kept, key=recorded.__getitem__)}
    if all(map(is_id, kept)):
        return {name: int(name) for name in sorted(kept, key=int)}
    ordered = names if isinstance(names, OrderedNames) else natsorted(sorted(names))
    return {name: index for index, name in enumerate(ordered) if name not in excluded}
