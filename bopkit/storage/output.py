"""An output folder that is whole or absent.

.bopkit/owner      the command that writes this folder
.bopkit/journal/   see journal.py
.bopkit/scratch/   lasts for one run
.bopkit/staging/   holds the output while it changes, so that no tool sees it half done
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bopkit.errors import BopkitError, some
from bopkit.storage.files import list_names, write_bytes
from bopkit.storage.journal import Journal

STATE = ".bopkit"


def require_finished(folder: Path) -> None:
    """Refuse a folder that is not there, or that a run has not finished writing."""
    if not folder.is_dir():
        raise BopkitError("no such folder", "Check the path.", folder)
    if (folder / STATE / "staging").exists():
        raise BopkitError(
            "the command that writes this folder has not finished", "Repeat it, and it continues.", folder
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other bopkit runs from writing to `folder`. The system frees the lock if this one is killed."""
    from filelock import FileLock, Timeout  # readers never need it

    (folder / STATE).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / STATE / "lock").acquire(blocking=False)
    except Timeout:
        raise BopkitError("another bopkit run is writing here", "Wait for it to end.", folder) from None
    try:
        with lock:
            yield
    finally:
        if not (folder / STATE / "owner").exists():  # leave nothing in somebody else's dataset
            shutil.rmtree(folder / STATE, ignore_errors=True)


class Output:
    """Plan against `journal`, `stage()` if anything has to change, write into `journal.root`, `commit()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / STATE / "scratch"
        self._staging = folder / STATE / "staging"
        self.is_staged = False
        if self._staging.exists():
            self.stage()

    @property
    def journal(self) -> Journal:
        return Journal(self.folder / STATE / "journal", self._staging if self.is_staged else self.folder)

    def stage(self) -> None:
        self._staging.mkdir(exist_ok=True)
        _move(list_names(self.folder), self.folder, self._staging)
        self.is_staged = True

    def commit(self, last: str) -> None:
        """Show the output. `last` names the file by which readers recognise it."""
        _move(sorted(os.listdir(self._staging), key=lambda name: name == last), self._staging, self.folder)
        self._staging.rmdir()
        self.is_staged = False


def _move(names: Iterable[str], source: Path, destination: Path) -> None:
    for name in names:
        os.replace(source / name, destination / name)


@contextmanager
def claim_output(folder: Path, command: str, source: Path) -> Iterator[Output]:
    """Take a folder that is new, empty, or left by the same command, and that lies apart from `source`."""
    folder, source = folder.resolve(), source.resolve()
    if folder.is_relative_to(source) or source.is_relative_to(folder):
        raise BopkitError(f"the output overlaps the input, {source}", "Choose a folder outside the input.", folder)
    if folder.exists() and not folder.is_dir():
        raise BopkitError("this is a file", "Choose a new or empty folder.", folder)
    owner = folder / STATE / "owner"
    is_ours = owner.is_file() and owner.read_bytes() == command.encode()
    if not is_ours and (names := list_names(folder) or ([STATE] if owner.exists() else [])):
        raise BopkitError(
            f"this folder holds files that `bopkit {command}` did not write ({some(names, 3)})",
            "Choose a new or empty folder.",
            folder,
        )
    existed = folder.exists()
    with locked(folder):
        if not is_ours:
            write_bytes(owner, command.encode())
        output = Output(folder)
        shutil.rmtree(output.scratch, ignore_errors=True)
        try:
            yield output
        finally:
            shutil.rmtree(output.scratch, ignore_errors=True)
            if not output.is_staged and not list_names(folder):  # refused before anything was written
                shutil.rmtree(folder / STATE if existed else folder, ignore_errors=True)
