"""Walking the headers of a tar, whoever wrote it."""

import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bopkit.errors import DataError
from bopkit.shards.tar import END
from bopkit.storage.files import StrPath, list_folders, list_names

_KEY_AND_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)")
_METADATA = re.compile(r"__[^/]*__($|/)")
_MAX_HEADER_BYTES = 1 << 20
_COPY_AGAIN = "Copy or download the file again."


class Member(NamedTuple):
    key: str
    name: str  # in lower case
    offset: int  # of its data
    size: int


class _Headers(io.BufferedReader):
    """tarfile reads a long name or extended header in one piece, of whatever size is claimed."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_HEADER_BYTES:
            raise ValueError(f"a header is over the limit of {_MAX_HEADER_BYTES >> 20} MiB")
        return super().read(size)


def find_tars(path: Path) -> dict[Path, list[Path]]:
    """By folder: one tar, a folder's tars, or else those of each folder in it."""
    if path.is_file():
        return {path.parent: [path]} if path.suffix == ".tar" else {}
    for folders in ([path], [path / name for name in list_folders(path)]):
        tars = {folder: [folder / name for name in list_names(folder) if name.endswith(".tar")] for folder in folders}
        if any(tars.values()):
            return {folder: files for folder, files in tars.items() if files}
    return {}


def scan_tar(path: StrPath, start: int = 0) -> Iterator[Member]:
    """The members that webdataset would read, split at the first dot of the file name as it does.

    Raises DataError on reaching a place where the tar is cut short or damaged, and OSError if it cannot be read.
    `start` is the offset of a header.
    """
    with _Headers(io.FileIO(path)) as file:
        length = file.seek(0, 2)
        file.seek(start)
        try:
            archive = tarfile.TarFile(fileobj=file)
            while entry := archive.next():
                if entry.size < 0 or entry.offset_data + entry.size > length:
                    raise DataError(f"the tar is cut short inside {entry.name}", _COPY_AGAIN, path)
                parts = _KEY_AND_NAME.fullmatch(entry.name)
                if parts and entry.isreg() and not _METADATA.match(entry.name):
                    yield Member(parts[1], parts[2].lower(), entry.offset_data, entry.size)
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            raise DataError(f"this is not a whole, uncompressed tar: {error}", _COPY_AGAIN, path) from None
        # tarfile takes a bad header, or the end of the file, for the end of the archive.
        file.seek(archive.offset)
        if (end := file.read(len(END))) != END:
            fault = "cut short" if len(end) < len(END) else "damaged"
            raise DataError(f"the tar is {fault} after byte {archive.offset:,}", _COPY_AGAIN, path)
