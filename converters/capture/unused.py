"""Naming what a capture holds that is not read."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from natsort import natsorted

from bopkit.bop.layout import find_license
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.exclusions import EXCLUDE_FILE
from bopkit.converters.capture.identities import IDS_FILE
from bopkit.converters.capture.sequences import SEQUENCES_FILE, find_folders
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.listing import child
from bopkit.errors import some
from bopkit.storage.files import StrPath, list_folders, list_names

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


def overlooked_folders(
    config: Config, is_sequence: Callable[[Path], bool], hint: str = "", read: Collection[Path] = ()
) -> list[str]:
    """Return warnings about what lies beside the sequences, and is neither a model nor describes the capture."""
    sequences = find_folders(config.folder, is_sequence)
    if config.folder.resolve() in sequences:
        return []
    used = [*sequences, *capture_entries(config), *read]
    tops = {os.path.relpath(path, config.folder).partition(os.sep)[0] for path in used}
    names = [name for name in list_folders(config.folder) if name not in tops]
    cause = f"left out {some(names)}, which the {config.values['rig']} rig does not take for a sequence{hint}"
    warnings = [f"{config.folder}: {cause}"] if names else []
    return warnings + unused_entries(config.folder, [*used, *(config.folder / name for name in names)])


def unused_in_sequence(
    config: Config, folder: Path, used: Iterable[StrPath | None], is_sequence: Callable[[Path], bool], hint: str = ""
) -> list[str]:
    """Return a warning about what a sequence holds that is not `used`. At the capture's top, more belongs there."""
    top = config.folder
    others = [*capture_entries(config), *find_folders(top, is_sequence)[1:]] if folder == top.resolve() else []
    known = [*used, child(folder, EXCLUDE_FILE), *(folder / os.path.relpath(path, top) for path in others)]
    return unused_entries(folder, known, hint)


def capture_entries(config: Config) -> list[Path]:
    """List the files that belong to the whole capture: its descriptions, and the meshes with their materials."""
    own = [
        config.path,
        find_license(config.folder),
        *(child(config.folder, name) for name in (SEQUENCES_FILE, IDS_FILE)),
    ]
    meshes = [config.folder / values["model"].replace("\\", "/") for values in config.section("objects").values()]
    for folder in {mesh.parent for mesh in meshes if mesh.suffix.lower() in (".obj", ".ply")}:
        beside = folder.glob("*" if folder == config.folder else "**/*")
        own += (path for path in beside if path.suffix.lower() in (".mtl", *COLOUR_SUFFIXES))
    return [*filter(None, own), *meshes]
