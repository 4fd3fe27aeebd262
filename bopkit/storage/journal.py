"""What a run has written so far, so that a repeat does only what is missing or has changed, and undoes no edit.

Work is cut into named steps. A step declares its files, each with a digest of its inputs (its recipe),
before it writes any. Since files appear whole, one that exists was made from the declared recipe.
A finished step notes each file's seal, by which an edit shows. `build` drives the steps, in the order that keeps
this true.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec

from bopkit.errors import BopkitError, counted, some
from bopkit.storage.copies import is_copy
from bopkit.storage.documents import dumps, read_note, write_note
from bopkit.storage.files import list_names, partial_path, remove
from bopkit.storage.seals import Known, checksum, holds, stamp

MAX_ENTRY_BYTES = 1 << 30  # unpacked; a step has about 140 bytes for each file
_OUTSIDE = re.compile(r"^/|\\|:|\x00|(^|/)\.\.(/|$)", re.MULTILINE)
_UNKNOWN = "?"  # the seal of a file that may be an edit or a mere copy, since its step was noted without seals


@dataclass(frozen=True, slots=True)
class Step:
    """A piece of work, and the files that it writes."""

    name: str  # usable as a file name
    key: str  # a digest of everything that its files and its result depend on
    recipes: Mapping[str, str]  # by path from the root, with forward slashes
    expected: Sequence[str] = ()  # paths that it may declare once it runs

    @classmethod
    def of(cls, name: str, key: str, paths: Iterable[str] = ()) -> "Step":
        """Make a step whose files all change with its key."""
        return cls(name, key, dict.fromkeys(paths, key))


class Edit(NamedTuple):
    """What bopkit had written where there is now something else."""

    recipe: str
    seal: str

    @property
    def is_certain(self) -> bool:
        return self.seal != _UNKNOWN


@dataclass(slots=True)
class Obstacles:
    """The user's files among those that some steps would write or remove, by path."""

    kept: dict[str, Edit] = field(default_factory=dict)  # their recipes are as they were
    outdated: dict[str, Edit] = field(default_factory=dict)
    strangers: dict[str, str] = field(default_factory=dict)  # new to their step, with the recipe that it has for them


class _Files(TypedDict, total=False):
    """A step's note with its result left unparsed, which is most of it."""

    key: Any
    finished: Any
    result: msgspec.Raw
    recipes: dict[str, str]
    seals: Any


@dataclass(frozen=True, slots=True)
class Journal:
    """One note for each step, with its key, its files and its result."""

    folder: Path
    root: Path  # where the steps' files are
    replaced: Path  # where a file goes that has to make way and may have been edited

    def is_current(self, name: str, key: str) -> bool:
        return self.status(name, key)[0]

    def status(self, name: str, key: str) -> tuple[bool, list[str]]:
        """Tell whether the step finished with this key and has all its files, and if so, which have been edited."""
        entry = self._read(name)
        if entry is None or entry["key"] != key or not entry["finished"]:
            return False, []
        is_whole, edits = self._inspect(name, entry, is_strict=False)
        if is_whole and all(edit.is_certain for edit in edits.values()):
            return True, list(edits)
        return False, []

    def obstacles(self, step: Step) -> Obstacles:
        """Find what `begin` must not remove. A step without key and files stands for one that is dropped."""
        entry, found = self._read(step.name), Obstacles()
        if entry:
            self._put_back(entry)
            recipes = _with_late_files(step, entry)
            for path, edit in self._inspect(step.name, entry, is_strict=True)[1].items():
                (found.kept if recipes.get(path) == edit.recipe else found.outdated)[path] = edit
        declared, root = entry["recipes"] if entry else (), f"{self.root}/"
        for path in (*step.recipes, *step.expected):
            if path not in declared and os.path.lexists(root + path):
                found.strangers[path] = step.recipes.get(path, "")
        if not entry and found.strangers and (self.folder / step.name).exists():  # its note is damaged
            return Obstacles(outdated=dict.fromkeys(found.strangers, Edit("", _UNKNOWN)))
        return found

    def sealed_files(self) -> Iterator[tuple[str, str, str]]:
        """Yield the path, the recipe and the seal of every file that has one."""
        for name in list_names(self.folder):
            entry = self._read(name, _Files) or {"recipes": {}, "seals": []}
            for (path, recipe), seal in zip(entry["recipes"].items(), entry["seals"], strict=True):
                if seal not in ("", _UNKNOWN):
                    yield path, recipe, seal

    def shared_edits(self) -> list[list[str]]:
        """Find the files that differ from their seals and have several paths here. Each comes as the list of those."""
        root, intact, edited, known = f"{self.root}/", set(), defaultdict(list), Known()
        for path, recipe, seal in self.sealed_files():
            # Links to one file agree in all this, so that one look serves them all.
            if (links := (path.split("/", 2)[-1], recipe, seal)) in intact:
                continue
            with suppress(FileNotFoundError, NotADirectoryError):
                if (stat := os.stat(root + path)).st_nlink < 2 or not stat.st_ino:
                    continue
                if seal.startswith(stamp(stat)) or holds(root + path, stat, seal, known):
                    intact.add(links)
                else:
                    edited[stat.st_dev, stat.st_ino].append(path)
        return sorted(sorted(paths) for paths in edited.values() if len(paths) > 1)

    def declared(self, name: str) -> Iterable[str]:
        entry = self._read(name)
        return entry["recipes"] if entry else ()

    def begin(self, step: Step, kept: Mapping[str, Edit]) -> None:
        """Remove the step's outdated files, but for those in `kept`, and declare the new ones."""
        entry = self._read(step.name)
        if not (entry or step.recipes):
            return  # a step that declares its files late would pay for a note that says nothing
        declared, recipes = (entry["recipes"], _with_late_files(step, entry)) if entry else ({}, step.recipes)
        self._remove_files(path for path in declared if path not in recipes and path not in kept)
        earlier, seals = _seals(entry), {}
        for path, recipe in recipes.items():
            if path in kept:
                seals[path] = kept[path].seal
            elif declared.get(path) != recipe:
                remove(f"{self.root}/{path}")
            elif earlier.get(path) and os.path.exists(f"{self.root}/{path}"):
                seals[path] = earlier[path]
        edited = [path for path in seals if path in kept]
        self._write(Step(step.name, step.key, recipes), finished=False, seals=seals, kept=edited)

    def declare(self, step: Step) -> None:
        """Note the further files of a step that is running."""
        entry = self._read(step.name)
        declared, root = entry["recipes"] if entry else {}, f"{self.root}/"
        if taken := [path for path in step.recipes if path not in declared and os.path.lexists(root + path)]:
            if entry or not (self.folder / step.name).exists():
                raise in_the_way(taken, self.root)
            self.set_aside(taken)  # its note is damaged
        whole = Step(step.name, step.key, {**declared, **step.recipes})
        self._write(whole, finished=False, seals=_seals(entry), kept=entry["kept"] if entry else [])

    def shelter(self, name: str) -> None:
        """Move a step's kept edits away until `finish`, so that it neither writes over them nor links to them."""
        entry = self._read(name)
        for path in entry["kept"] if entry else ():
            if not os.path.lexists(shelter := self._shelter_path(path)):
                os.replace(self.root / path, shelter)

    def finish(self, step: Step, result: Any = None, given: Mapping[str, str] | None = None) -> None:
        """Seal the step's files. Those whose checksum is `given` are not read."""
        entry = self._read(step.name) if step.recipes else None
        earlier, seals, root = _seals(entry), {}, f"{self.root}/"
        checksums: Known = {}
        copies = self._adopt_copies(path for path in entry["kept"] if earlier.get(path) == _UNKNOWN) if entry else ()
        for path in step.recipes:
            try:
                stat = os.stat(root + path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if not (seal := earlier.get(path, "")).startswith(start := stamp(stat)):
                known = given.get(path) if given and path not in copies else None
                seal = start + (known or checksum(root + path, stat, checksums))
            seals[path] = seal
        if entry:
            self._put_back(entry)
        self._write(step, finished=True, seals=seals, result=result)

    def result(self, name: str) -> Any:
        entry = self._read(name)
        assert entry is not None and entry["finished"], name
        return entry["result"]

    def drop(self, name: str, kept: Mapping[str, Edit]) -> None:
        """Remove a step that is no longer wanted, with its files but for those in `kept`."""
        self._remove_files(path for path in self.declared(name) if path not in kept)
        remove(self.folder / name)

    def set_aside(self, paths: Iterable[str]) -> None:
        """Move files to `replaced`, beside any earlier versions."""
        for path in paths:
            names = (self.replaced / (f"{path}.{number}" if number else path) for number in count())
            free = next(name for name in names if not os.path.lexists(name))
            free.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.root / path, free)

    def _inspect(self, name: str, entry: dict[str, Any], is_strict: bool) -> tuple[bool, dict[str, Edit]]:
        """Tell whether all files are there, and which differ. `is_strict` also finds an edit that kept the time."""
        noted_ns, root = os.stat(self.folder / name).st_mtime_ns, f"{self.root}/"
        is_whole, edits, renewed = True, {}, {}
        checksums: Known = {}
        for (path, recipe), seal in zip(entry["recipes"].items(), entry["seals"], strict=True):
            try:
                stat = os.stat(root + path)
            except (FileNotFoundError, NotADirectoryError):
                if os.path.islink(root + path):
                    edits[path] = Edit(recipe, seal)
                else:
                    is_whole = False
                continue
            if seal.startswith(start := stamp(stat)) and not (is_strict and stat.st_ctime_ns >= noted_ns):
                continue
            if not seal:
                if entry["finished"] and stat.st_mtime_ns > noted_ns:
                    edits[path] = Edit(recipe, _UNKNOWN)
            elif not holds(root + path, stat, seal, checksums):
                edits[path] = Edit(recipe, seal)
            elif not is_strict:
                renewed[path] = start + seal.rpartition(":")[2]
        if renewed:  # a copy is read once
            step = Step(name, entry["key"], entry["recipes"])
            self._write(step, finished=True, seals=_seals(entry) | renewed, result=entry["result"])
            os.utime(self.folder / name, ns=(noted_ns, noted_ns))  # which says since when the others are unread
        return is_whole, edits

    def _shelter_path(self, path: str) -> str:
        return f"{partial_path(self.root / path)}.kept"

    def _adopt_copies(self, paths: Iterable[str]) -> set[str]:
        """Put back the sheltered files that turn out to be no edits, so that they are sealed as bopkit's own."""
        adopted = set()
        for path in paths:
            with suppress(FileNotFoundError):
                if is_copy(shelter := Path(self._shelter_path(path)), self.root / path):
                    os.replace(shelter, self.root / path)
                    adopted.add(path)
        return adopted

    def _put_back(self, entry: dict[str, Any]) -> None:
        for path in entry["kept"]:
            with suppress(FileNotFoundError):
                os.replace(self._shelter_path(path), self.root / path)

    def _remove_files(self, paths: Iterable[str]) -> None:
        folders = set()
        for path in paths:
            remove(f"{self.root}/{path}")
            remove(partial_path(f"{self.root}/{path}"))
            folders.add(os.path.dirname(path))
        for folder in folders:
            with suppress(OSError):  # it still holds something
                while folder:
                    os.rmdir(self.root / folder)
                    folder = os.path.dirname(folder)

    def _read(self, name: str, kind: Any = Any) -> dict[str, Any] | None:
        entry = read_note(self.folder / name, kind, MAX_ENTRY_BYTES)
        match entry:
            case {"key": _, "finished": _, "result": _, "recipes": dict(paths)}:
                try:
                    seals = msgspec.convert(entry.get("seals") or [""] * len(paths), list[str])
                    kept = msgspec.convert(entry.get("kept", []), list[str])
                except msgspec.ValidationError:
                    return None
                # A journal that came with a download must not reach outside its folder.
                if len(seals) == len(paths) and not _OUTSIDE.search("\n".join([*paths, *kept])):
                    return {**entry, "seals": seals, "kept": kept}
        return None

    def _write(
        self, step: Step, finished: bool, seals: Mapping[str, str], kept: Sequence[str] = (), result: Any = None
    ) -> None:
        entry = {"key": step.key, "finished": finished, "recipes": step.recipes, "result": result, "kept": kept}
        write_note(self.folder / step.name, dumps({**entry, "seals": [seals.get(path, "") for path in step.recipes]}))


def in_the_way(paths: Sequence[str], folder: Path) -> BopkitError:
    cause = f"bopkit would write over {counted(len(paths), 'file')} that it did not write ({some(sorted(paths), 5)})"
    return BopkitError(cause, "Move your files away and repeat, or choose a new folder.", folder)


def _with_late_files(step: Step, entry: dict[str, Any]) -> Mapping[str, str]:
    """A step with the same key will declare the same files again."""
    return {**entry["recipes"], **step.recipes} if entry["key"] == step.key else step.recipes


def _seals(entry: dict[str, Any] | None) -> dict[str, str]:
    return dict(zip(entry["recipes"], entry["seals"], strict=True)) if entry else {}
