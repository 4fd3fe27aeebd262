"""An output folder that is whole or absent.

.bopkit/owner      the command that writes this folder
.bopkit/source     a digest of the path that it was written from
.bopkit/entries    the names at the top that the command wrote; the others are the user's
.bopkit/journal/   see journal.py
.bopkit/links      while the output is staged, what its relative links to other places said before
.bopkit/replaced/  files that had to make way, of which a journal without seals could not say whether they were edited
.bopkit/scratch/   lasts for one run
.bopkit/staging/   holds the output while it changes, so that no tool sees it half done
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bopkit.errors import BopkitError, counted, some
from bopkit.storage import locks
from bopkit.storage.files import list_names, partial_path, remove, write_bytes
from bopkit.storage.journal import Journal

STATE = ".bopkit"


def require_folder(folder: Path, hint: str = "Check the path.") -> None:
    if folder.is_dir():
        return
    if {"hf:", "http:", "https:"} & set(folder.parts):  # the address is not shown, since it may hold a password
        raise BopkitError("this command takes a folder, not an address", "`bopkit pull` fetches a dataset into one.")
    raise BopkitError("no such folder", hint, folder)


def require_finished(folder: Path) -> None:
    """Refuse a folder that is not there, or that a run has not finished writing."""
    require_folder(folder)
    if (folder / STATE / "staging").exists():
        raise BopkitError(
            "the command that writes this folder has not finished", "Repeat it, and it continues.", folder
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other bopkit runs from writing `folder`, and from making another folder out of it."""
    with ExitStack() as cleanup, locks.writing(folder / STATE):
        cleanup.callback(_remove_unowned, folder / STATE)
        yield


def _remove_unowned(state: Path) -> None:
    if not (state / "owner").exists():  # leave nothing in somebody else's dataset
        shutil.rmtree(state, ignore_errors=True)


def journal_of(folder: Path, staging: Path | None = None) -> Journal:
    return Journal(folder / STATE / "journal", staging or folder, folder / STATE / "replaced")


class Output:
    """A folder that this run has claimed. `build` stages and commits it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._state = folder, folder / STATE
        self.scratch, self.staging = self._state / "scratch", self._state / "staging"
        self.is_staged = False
        self.edited: list[str] = []  # the files that `build` left as the user had made them
        if self.staging.exists():
            self.stage()

    @property
    def journal(self) -> Journal:
        return journal_of(self.folder, self.staging if self.is_staged else None)

    def stage(self) -> None:
        ours = _read_if_there(self._state / "entries").split(b"/")
        self.staging.mkdir(exist_ok=True)
        names = [name for name in list_names(self.folder) if os.fsencode(name) in ours]
        if links := self._noted_links() | _outward_links(self.folder, names):
            write_bytes(self._state / "links", json.dumps(links).encode())
        self._move(names, self.folder, self.staging)
        self._point({path: _from_staging(path, target) for path, target in links.items()})
        self.is_staged = True

    def commit(self, last: str) -> None:
        """Show the output. `last` names the file by which readers recognise it."""
        names = sorted(os.listdir(self.staging), key=lambda name: (name == last, name))
        self._require_free(names, self.folder)
        write_bytes(self._state / "entries", b"/".join(map(os.fsencode, names)))
        self._point(self._noted_links())
        self._move(names, self.staging, self.folder)
        remove(self._state / "links")
        self.staging.rmdir()
        self.is_staged = False

    def warnings(self) -> list[str]:
        folder = self.journal.replaced
        names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
        cause = f"{counted(len(names), 'file')} had been edited and got written again ({some(names, 3)})"
        replaced = f"{cause}. The edits are in {folder}: make them in the input, then delete that folder"
        kept = (
            f"kept {counted(len(self.edited), 'edited file')} ({some(self.edited, 3)}), which no other file follows. "
            "To have a file written again, delete it and repeat"
        )
        return [text for text, paths in ((replaced, names), (kept, self.edited)) if paths]

    def _noted_links(self) -> dict[str, str]:
        return dict(json.loads(_read_if_there(self._state / "links") or b"{}"))

    def _point(self, links: dict[str, str]) -> None:
        """Give links in the staged output other targets."""
        for name, target in links.items():
            path = self.staging / name
            if path.is_symlink() and path.parent.resolve().is_relative_to(self.staging.resolve()):
                remove(partial_path(path))
                os.symlink(target, partial_path(path), target_is_directory=True)
                os.replace(partial_path(path), path)

    def _move(self, names: Iterable[str], source: Path, destination: Path) -> None:
        names = list(names)
        self._require_free(names, destination)
        for name in names:
            os.replace(source / name, destination / name)

    def _require_free(self, names: Iterable[str], destination: Path) -> None:
        if taken := [name for name in names if os.path.lexists(destination / name)]:
            raise BopkitError(
                f"your {some(taken)} is where bopkit's has to go", "Move it away and repeat.", self.folder
            )


def _outward_links(folder: Path, names: list[str]) -> dict[str, str]:
    """Find the splits and scenes that are relative links to something that does not move with `names`."""
    paths = [
        *names,
        *(f"{top}/{name}" for top in names if not (folder / top).is_symlink() for name in list_names(folder / top)),
    ]
    links = {path: os.readlink(folder / path) for path in paths if os.path.islink(f"{folder}/{path}")}
    return {
        path: target
        for path, target in links.items()
        if not os.path.isabs(target) and _from_root(path, target).split(os.sep)[0] not in names
    }


def _from_root(path: str, target: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(path), target))


def _from_staging(path: str, target: str) -> str:
    return os.path.join(*[os.pardir] * (2 + path.count("/")), _from_root(path, target))


def _read_if_there(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _require_ours(folder: Path, notes: dict[str, bytes]) -> None:
    owner, source = (_read_if_there(folder / STATE / name) for name in ("owner", "source"))
    if owner != notes["owner"] and (names := list_names(folder) or ([STATE] if owner else [])):
        cause = f"this folder holds files that `bopkit {notes['owner'].decode()}` did not write ({some(names, 3)})"
        raise BopkitError(cause, "Choose a new or empty folder.", folder)
    if source and source != notes["source"]:
        hint = f"Choose a new folder. If the input has only moved, delete {folder / STATE / 'source'} and repeat."
        raise BopkitError("this folder was written from another input, and its content would be replaced", hint, folder)


@contextmanager
def claim_output(folder: Path, command: str, *sources: Path) -> Iterator[Output]:
    """Take a folder that is new, empty, or left by the same command and sources, and that lies apart from them."""
    folder, sources = folder.resolve(), tuple(source.resolve() for source in sources)
    for source in sources:
        if folder.is_relative_to(source) or source.is_relative_to(folder):
            raise BopkitError(f"the output overlaps the input, {source}", "Choose a folder outside the input.", folder)
    if folder.exists() and not folder.is_dir():
        raise BopkitError("this is a file", "Choose a new or empty folder.", folder)
    origin = hashlib.sha256(b"\0".join(map(os.fsencode, sources)))
    notes = {"owner": command.encode(), "source": origin.hexdigest().encode()}
    _require_ours(folder, notes)
    existed = folder.exists()
    with ExitStack() as stack:
        for source in sources:
            stack.enter_context(locks.reading(source / STATE))
        stack.enter_context(locked(folder))
        for name, note in notes.items():
            if _read_if_there(folder / STATE / name) != note:
                write_bytes(folder / STATE / name, note)
        output = Output(folder)
        shutil.rmtree(output.scratch, ignore_errors=True)
        try:
            yield output
        except BopkitError as error:
            if output.is_staged:
                error.hint += f" Until a repeat finishes, the output stays in {output.staging}."
            raise
        finally:
            shutil.rmtree(output.scratch, ignore_errors=True)
            if not output.is_staged and not list_names(folder):  # refused before anything was written
                shutil.rmtree(folder / STATE if existed else folder, ignore_errors=True)
