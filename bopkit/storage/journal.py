"""What a run has written so far, so that a repeat does only what is missing or has changed.

Work is cut into named steps. A step declares its files, each with a digest of its inputs (its recipe),
before it writes any. Since files appear whole, one that exists was made from the declared recipe.
`build` drives the steps, in the order that keeps this true.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bopkit.storage.documents import dumps, read_note, write_note
from bopkit.storage.files import list_names, partial_path, remove

MAX_ENTRY_BYTES = 1 << 30  # unpacked; a step has about 100 bytes for each file
_EDITABLE = re.compile(r"\.(json|ply)$|/mask")
_OUTSIDE = re.compile(r"^/|\\|:|\x00|(^|/)\.\.(/|$)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Step:
    """A piece of work, and the files that it writes."""

    name: str  # usable as a file name
    key: str  # a digest of everything that its files and its result depend on
    recipes: Mapping[str, str]  # by path from the root, with forward slashes

    @classmethod
    def of(cls, name: str, key: str, paths: Iterable[str] = ()) -> "Step":
        """Make a step whose files all change with its key."""
        return cls(name, key, dict.fromkeys(paths, key))


@dataclass(frozen=True, slots=True)
class Journal:
    """One note for each step, with its key, its files and its result."""

    folder: Path
    root: Path  # where the steps' files are
    replaced: Path  # where an edited file goes when it has to make way

    def is_current(self, name: str, key: str) -> bool:
        """Whether the step finished with this key, and nobody has touched its files since."""
        entry = self._read(name)
        if entry is None or entry["key"] != key or not entry["finished"]:
            return False
        return len(self._intact(name, entry)) == len(entry["recipes"])

    def begin(self, step: Step) -> None:
        """Remove the step's outdated files, and declare the new ones. What is left needs no writing."""
        entry = self._read(step.name)
        if not (entry or step.recipes):
            return  # a step that declares its files late would pay for a note that says nothing
        declared, intact = (entry["recipes"], self._intact(step.name, entry)) if entry else ({}, {})
        self._rescue(declared.keys() - intact.keys())
        self._remove_files(path for path in declared if path not in step.recipes)
        for path, recipe in step.recipes.items():
            if intact.get(path) != recipe:
                remove(f"{self.root}/{path}")
        self._write(step, finished=False, result=None)

    def finish(self, step: Step, result: Any = None) -> None:
        self._write(step, finished=True, result=result)

    def result(self, name: str) -> Any:
        entry = self._read(name)
        assert entry is not None and entry["finished"], name
        return entry["result"]

    def drop_all_but(self, names: Iterable[str]) -> None:
        """Remove the steps that are no longer wanted, with their files."""
        for name in set(list_names(self.folder)).difference(names):
            if entry := self._read(name):
                self._rescue(entry["recipes"].keys() - self._intact(name, entry).keys())
                self._remove_files(entry["recipes"])
            remove(self.folder / name)

    def _rescue(self, paths: Iterable[str]) -> None:
        # Not pictures or tars: a copy that lost its times looks edited throughout, and would fill the disk.
        for path in paths:
            if _EDITABLE.search(path) and (self.root / path).is_file():
                (self.replaced / path).parent.mkdir(parents=True, exist_ok=True)
                os.replace(self.root / path, self.replaced / path)

    def _intact(self, name: str, entry: dict[str, Any]) -> dict[str, str]:
        finished_ns = os.stat(self.folder / name).st_mtime_ns
        intact = {}
        for path, recipe in entry["recipes"].items():
            with suppress(FileNotFoundError, NotADirectoryError):
                if os.stat(f"{self.root}/{path}").st_mtime_ns <= finished_ns or not entry["finished"]:
                    intact[path] = recipe
        return intact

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

    def _read(self, name: str) -> dict[str, Any] | None:
        entry = read_note(self.folder / name, Any, MAX_ENTRY_BYTES)
        match entry:
            case {"key": _, "finished": _, "result": _, "recipes": dict(paths)}:
                # A journal that came with a download must not reach outside its folder.
                return None if _OUTSIDE.search("\n".join(paths)) else dict(entry)
        return None

    def _write(self, step: Step, finished: bool, result: Any) -> None:
        entry = {"key": step.key, "finished": finished, "recipes": step.recipes, "result": result}
        write_note(self.folder / step.name, dumps(entry))
