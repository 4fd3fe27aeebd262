"""Walking the headers of a tar, whoever wrote it."""

import io
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from bopkit.errors import DataError
from bopkit.shards.tar import BLOCK, END
from bopkit.storage.documents import read_json
from bopkit.storage.files import StrPath

_KEY_AND_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)")
_METADATA = re.compile(r"__[^/]*__($|/)")
_MAX_HEADER_BYTES = 1 << 20
_MAX_GLOBAL_CHARACTERS = 1 << 12  # tarfile applies a global header to every member
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_PAX_RECORD = re.compile(rb"(\d{1,20}) [^=]+=")
_ENDLESS_NUMBER = re.compile(rb"(?<!\d)\d{256}")  # longer than a file's name can be
_SHARD_NAME = re.compile(r"shard-([0-9]{1,18})\.tar")
_COPY_AGAIN = "Copy or download the file again."


class Member(NamedTuple):
    key: str
    name: str  # in lower case
    offset: int  # of its data
    size: int


class _Headers(io.BufferedReader):
    """Checks what tarfile reads. It takes a long name or extended header in one piece, of whatever size is claimed."""

    _is_pax_next = False

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_HEADER_BYTES:
            raise ValueError(f"a header is over the limit of {_MAX_HEADER_BYTES >> 20} MiB")
        data = super().read(size)
        if self._is_pax_next:
            _require_pax_records(data)
        self._is_pax_next = size == BLOCK and data[156:157] in _PAX_TYPES and _is_header(data)
        return data


def _is_header(block: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


def _require_pax_records(data: bytes) -> None:
    """Before Python 3.11.10 and 3.12.6, tarfile takes quadratic time over long numbers and overlapping records."""
    start = 0
    while record := _PAX_RECORD.match(data, start):
        start += int(record[1])
        if start <= record.end() or data[start - 1 : start] != b"\n":
            raise ValueError("an extended header is damaged")
    if data[start:].strip(b"\0") or _ENDLESS_NUMBER.search(data):
        raise ValueError("an extended header is damaged")


def _require_plain(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> None:
    if archive.offset < entry.offset_data:  # tarfile would go round in a circle
        raise ValueError(f"{entry.name} has a negative size")
    if entry.issparse():
        raise ValueError(f"{entry.name} is stored as a sparse file")
    if sum(len(key) + len(value) for key, value in archive.pax_headers.items()) > _MAX_GLOBAL_CHARACTERS:
        raise ValueError(f"its global header is over the limit of {_MAX_GLOBAL_CHARACTERS:,} characters")


def scan_tar(path: StrPath, *, must_be_closed: bool = False) -> Iterator[Member]:
    """Yield the members that webdataset would read, split at the first dot of the file name as it does.

    Raises DataError on reaching a place where the tar is cut short or damaged, and OSError if it cannot be read.
    """
    with _Headers(io.FileIO(path)) as file:
        length = file.seek(0, 2)
        file.seek(0)
        names: dict[str, set[str]] = {}  # of the members, by key
        try:
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8", errors="replace")
            while archive.offset and (entry := archive.next()):  # Python 3.10 seeks to -1 in an empty tar
                if entry.size < 0 or entry.offset_data + entry.size > length:
                    raise DataError(f"the tar is cut short inside {entry.name}", _COPY_AGAIN, path)
                _require_plain(archive, entry)
                parts = _KEY_AND_NAME.fullmatch(entry.name)
                if parts and entry.isreg() and not _METADATA.match(entry.name):
                    names.setdefault(parts[1], set()).add(parts[2].lower())
                    yield Member(parts[1], parts[2].lower(), entry.offset_data, entry.size)
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise DataError(f"this is not a whole, uncompressed tar: {error}", _COPY_AGAIN, path) from None
        # tarfile takes a bad header, or the end of the file, for the end of the archive.
        file.seek(archive.offset)
        may_be_unclosed = archive.offset == length and not must_be_closed
        if (end := file.read(len(END))) != END and not (may_be_unclosed and _is_only_unclosed(path, names)):
            fault = "cut short" if len(end) < len(END) else "damaged"
            raise DataError(f"the tar is {fault} after byte {archive.offset:,}", _COPY_AGAIN, path)


def _is_only_unclosed(path: StrPath, names: Mapping[str, set[str]]) -> bool:
    """Whether a tar without its closing blocks is whole. bop_toolkit leaves the last one of each split so.

    It has to hold the very keys that key_to_shard.json gives it, and its last sample the members of all the others.
    """
    shard = _SHARD_NAME.fullmatch(os.path.basename(path))
    if not (shard and names):
        return False
    try:
        listed = read_json(Path(path).with_name("key_to_shard.json"), "key_to_shard")
    except DataError:
        return False
    *others, last = names.values()
    is_last_whole = last >= set.intersection(*others) if others else not last.isdisjoint(("rgb.png", "rgb.jpg"))
    return is_last_whole and names.keys() == {key for key, number in listed.items() if number == int(shard[1])}
