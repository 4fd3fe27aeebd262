"""The errors that users are meant to read."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike


class BopkitError(Exception):
    """bopkit could not do what was asked. The message says where, why, and what to do about it.

    Attributes:
        cause: What is wrong.
        hint: What to do about it, or "".
        path: The file or folder at fault, if there is one.
        place: The line, key or frame in it, or "".
    """

    exit_code = 2

    def __init__(self, cause: str, hint: str = "", path: str | PathLike[str] | None = None, place: str = "") -> None:
        super().__init__(cause, hint, path, place)
        self.cause, self.hint, self.path, self.place = cause, hint, path, place

    def __str__(self) -> str:
        where = ", ".join(str(part) for part in (self.path, self.place) if part)
        what = f"{self.cause.rstrip('.')}. {self.hint}".rstrip()
        return f"{where}: {what}" if where else what


class DataError(BopkitError):
    """The content of an input file is wrong."""

    exit_code = 1


def missing_extra(doing: str, extra: str, path: str | PathLike[str] | None = None) -> BopkitError:
    return BopkitError(f"{doing} needs an extra", f'Run: pip install "bopkit[{extra}]"', path)


@contextmanager
def located(path: str | PathLike[str], place: str = "") -> Iterator[None]:
    """Give errors that do not know which file they are about this one."""
    try:
        yield
    except BopkitError as error:
        if error.path:
            raise
        raise type(error)(error.cause, error.hint, path, place or error.place) from None


def some(items: Iterable[object], most: int = 5) -> str:
    """List the first few items for a message, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require_known(
    noun: str, wanted: Iterable[object], valid: Collection[object], path: str | PathLike[str] | None = None
) -> None:
    for name in wanted:
        if name not in list(valid):
            hint = f"Choose from {some(map(repr, valid), 60)}." if valid else "It has none."
            raise BopkitError(f"there is no {noun} {name!r}", hint, path)


@contextmanager
def noting(problems: list[str] | None) -> Iterator[None]:
    """Add what is wrong with one file to `problems`, so that the others are still read. With None, raise it."""
    try:
        yield
    except (BopkitError, OSError) as error:
        if problems is None:
            raise
        if str(error) not in problems:
            problems.append(str(error))
