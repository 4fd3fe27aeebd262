"""Naming what a capture holds that is not read."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from natsort import natsorted

from bopkit.errors import some
from bopkit.storage.files import StrPath, list_names

_MOST_NAMED = 12


def unused_entries(folder: Path, used: Iterable[StrPath | None], hint: str = "") -> list[str]:
    """Return a warning about what lies in `folder` and is not `used`. A folder that is used counts with all in it."""
    whole = {os.path.abspath(path) for path in used if path}
    partly = {str(above) for parent in set(map(os.path.dirname, whole)) for above in (parent, *Path(parent).parents)}
    names = list(_unused(os.path.abspath(folder), "", whole, partly))
    return [f"{folder}: left out {some(names, _MOST_NAMED)}, which bopkit does not read{hint}"] if names else []


def _unused(folder: str, prefix: str, whole: Collection[str], partly: Collection[str]) -> Iterator[str]:
    """Name the entries, and many files of one kind together, so that they hide no other."""
    kinds: dict[str, list[str]] = {}
    for name in list_names(folder):
        if (path := os.path.join(folder, name)) in whole:
            continue
        if path in partly:
            yield from _unused(path, f"{prefix}{name}/", whole, partly)
        elif os.path.isdir(path):
            kinds.setdefault(f"{_without_digits(name)}/", []).append(f"{prefix}{name}/")
        else:
            kinds.setdefault(_without_digits(name), []).append(prefix + name)
    for names in map(natsorted, kinds.values()):
        yield from names if len(names) <= 3 else [f"{names[0]} and {len(names) - 1:,} like it"]


def _without_digits(name: str) -> str:
    return "".join(character for character in name if not character.isdigit())
