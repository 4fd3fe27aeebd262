"""Reading the text files that people type."""

from pathlib import Path

from bopkit.errors import DataError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError("this is not UTF-8 text", 'Save it as UTF-8 (in Excel, "CSV UTF-8").', path) from None
