"""Listing, reading and writing files. A file that bopkit writes is whole or absent."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from typing_extensions import Self

from bopkit.errors import DataError

StrPath = str | os.PathLike[str]
_WRITABLE = 0o222
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found"}


def is_clutter(name: str) -> bool:
    """Hidden files, and what file managers and office programs leave behind."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def list_names(folder: StrPath) -> list[str]:
    """List a folder's names in order, without clutter. A missing folder has none."""
    try:
        return sorted(name for name in os.listdir(folder) if not is_clutter(name))
    except (FileNotFoundError, NotADirectoryError):
        return []


def list_folders(folder: StrPath) -> list[str]:
    try:
        with os.scandir(folder) as entries:  # which tell a folder from a file without asking the disk again
            names = [
                entry.name for entry in entries if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            ]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(name for name in names if not is_clutter(name))


def read_bytes(path: StrPath) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        raise DataError("the file is missing", "Restore it, or correct what refers to it.", path) from None


def file_hash(path: StrPath, algorithm: str = "sha256", prefix: bytes = b"") -> str:
    """Return the hexadecimal hash of `prefix` followed by the file's content."""
    state = hashlib.new(algorithm, prefix)
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            state.update(block)
    return state.hexdigest()


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file as it was when it was listed. Two are equal if they are the same, unchanged file."""

    path: str = field(compare=False)
    identity: str
    size: int
    modified_ns: int
    changed_ns: int  # catches a replacement that kept the size and the modification time

    @classmethod
    def at(cls, path: StrPath) -> Self:
        stat, path = os.stat(path), os.path.abspath(path)
        identity = f"{stat.st_dev}:{stat.st_ino}" if stat.st_nlink > 1 and stat.st_ino else path
        return cls(path, identity, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def read(self) -> bytes:
        return read_bytes(self.path)


def partial_path(path: StrPath) -> str:
    """Return where a file is built. The name is fixed, so the next run reuses what a killed one left."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.part")


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` when it is complete. Hard links to the old one stay."""
    partial = partial_path(path)
    try:
        with _create(partial) as file:
            yield file
        os.replace(partial, path)
    except BaseException:
        remove(partial)
        raise


def _create(path: str) -> BinaryIO:
    try:
        return open(path, "wb")
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "wb")


def write_bytes(path: StrPath, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


class GrowingFile:
    """Like `replacing`, for text, but holding no file open: a sweep writes thousands side by side."""

    _BUFFER_CHARACTERS = 1 << 15

    def __init__(self, path: StrPath, opening: str) -> None:
        self._path, self._partial = path, partial_path(path)
        self._pending, self._length, self._is_started = [opening], 0, False

    def write(self, text: str) -> None:
        self._pending.append(text)
        self._length += len(text)
        if self._length > self._BUFFER_CHARACTERS:
            self._flush()

    def close(self, closing: str) -> None:
        self._pending.append(closing)
        self._flush()
        os.replace(self._partial, self._path)

    def _flush(self) -> None:
        with open(self._partial, "ab") if self._is_started else _create(self._partial) as file:
            file.write("".join(self._pending).encode())
        self._pending, self._length, self._is_started = [], 0, True


def link_or_copy(source: StrPath, path: StrPath) -> None:
    """Make `path` a hard link to `source`, or a copy where the file system cannot link.

    A linked file becomes read-only, since writing into it would change the others.
    """
    try:
        _link(source, path)
    except FileExistsError:
        os.unlink(path)
        link_or_copy(source, path)
    except OSError:
        copy_file(source, path)
    else:
        if os.name == "posix" and (mode := os.stat(path).st_mode) & _WRITABLE:  # Windows could not remove it again
            with suppress(OSError):  # the file system has no modes
                os.chmod(path, mode & ~_WRITABLE)


def _link(source: StrPath, path: StrPath) -> None:
    try:
        os.link(source, path)
    except FileNotFoundError:
        Path(os.path.dirname(path)).mkdir(parents=True, exist_ok=True)
        os.link(source, path)


def copy_file(source: StrPath, path: StrPath) -> None:
    """Copy a file's content. Btrfs, XFS and ZFS share its blocks until one of the two changes."""
    with open(source, "rb", buffering=0) as original, replacing(path) as copy:
        if hasattr(os, "copy_file_range"):
            with suppress(OSError):  # the rest is copied below
                while os.copy_file_range(original.fileno(), copy.fileno(), 1 << 30):
                    pass
        shutil.copyfileobj(original, copy)


def write_shared(path: StrPath, twin: Path, write: Callable[[StrPath], None]) -> None:
    """Link `path` to `twin`, which is made with `write` if this is its first use."""
    if not twin.exists():
        write(path)
        with suppress(OSError):  # another worker was first, or the file system has no hard links
            os.link(path, twin)
            return
    if twin.exists():
        link_or_copy(twin, path)


def can_link(folder: StrPath) -> bool:
    probe = os.path.join(folder, "link-probe")
    write_bytes(probe, b"")
    try:
        os.link(probe, f"{probe}-2")
    except OSError:
        return False
    return True


def remove(path: StrPath) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def inside(root: Path, path: StrPath, scene: StrPath | None = None) -> Path:
    """Return `path`, unless it is a link out of `root`: a download may hold links to this machine's own files.

    The file's `scene` folder counts as inside wherever a link puts it, except around the dataset.
    """
    real, real_root, real_scene = (Path(os.path.realpath(place)) for place in (path, root, scene or root))
    if not (
        real.is_relative_to(real_root) or (real.is_relative_to(real_scene) and real_scene not in real_root.parents)
    ):
        raise DataError("a link leads out of the dataset", "Put the file itself there to see it.", path)
    return Path(path)
