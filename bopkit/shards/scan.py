"""Walking the headers of a tar, whoever wrote it."""

import re
import tarfile
from collections.abc import Iterator
from typing import NamedTuple

from bopkit.errors import DataError
from bopkit.shards.tar import END
from bopkit.storage.files import StrPath

_KEY_AND_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)")
_METADATA = re.compile(r"__[^/]*__($|/)")
_COPY_AGAIN = "Copy or download the file again."


class Member(NamedTuple):
    key: str
    name: str  # in lower case
    offset: int  # of its data
    size: int


def scan_tar(path: StrPath) -> Iterator[Member]:
    """The members that webdataset would read, split at the first dot of the file name as it does.

    Raises DataError on reaching a place where the tar is cut short or damaged, and OSError if it cannot be read.
    """
    with open(path, "rb") as file:
        length = file.seek(0, 2)
        file.seek(0)
        try:
            archive = tarfile.TarFile(fileobj=file)
            while entry := archive.next():
                if entry.size < 0 or entry.offset_data + entry.size > length:
                    raise DataError(f"the tar is cut short inside {entry.name}", _COPY_AGAIN, path)
                parts = _KEY_AND_NAME.fullmatch(entry.name)
                if parts and entry.isreg() and not _METADATA.match(entry.name):
                    yield Member(parts[1], parts[2].lower(), entry.offset_data, entry.size)
        except (tarfile.TarError, ValueError) as error:
            raise DataError(f"this is not a whole, uncompressed tar: {error}", _COPY_AGAIN, path) from None
        # tarfile takes a bad header, or the end of the file, for the end of the archive.
        file.seek(archive.offset)
        if (end := file.read(len(END))) != END:
            fault = "cut short" if len(end) < len(END) else "damaged"
            raise DataError(f"the tar is {fault} after byte {archive.offset:,}", _COPY_AGAIN, path)
