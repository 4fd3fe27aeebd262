"""Reading the text files that people type or export."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from bopkit.errors import DataError

MAX_WHOLE_GB = 2
MAX_TRACK_GB = 16  # these are read line by line; MPS writes 1.1 GB an hour


@contextmanager
def open_text(path: Path, most_gb: int) -> Iterator[TextIO]:
    if path.stat().st_size > most_gb * 10**9:
        raise DataError(f"the file is over the limit of {most_gb} GB", "Split it, or leave out unused columns.", path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise DataError("this is not UTF-8 text", 'Save it as UTF-8 (in Excel, "CSV UTF-8").', path) from None


def read_text(path: Path) -> str:
    with open_text(path, MAX_WHOLE_GB) as file:
        return file.read()
