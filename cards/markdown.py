"""Markdown in which a dataset's names and descriptions stay text."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template

_LINK = re.compile(r"(https?://[^\s<>|`\\]*[\w/])")


def fill(template: str, **values: str) -> str:
    return Template((files("bopkit.cards") / template).read_text(encoding="utf-8")).substitute(values)


def as_text(text: str) -> str:
    """Escape text as one line. A web address becomes a plain link, since escapes would break it."""
    pieces = _LINK.split(" ".join(text.split()))
    pieces[::2] = [re.sub(r"[\\`*_\[\]<>|#&!~$]", r"\\\g<0>", piece) for piece in pieces[::2]]
    pieces[1::2] = [f"<{link}>" for link in pieces[1::2]]
    return "".join(pieces)


def as_paragraphs(text: str) -> str:
    lines = map(as_text, re.split(r"\n\s*\n", text))
    return joined(*(re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", line) for line in lines))


def as_code(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    lines = (f" {line}" if "bopkit:" in line else line for line in text.strip().splitlines())  # never a block's mark
    return "\n".join([f"{fence}{language}", *lines, fence])


def joined(*paragraphs: str) -> str:
    return "\n\n".join(paragraph.strip() for paragraph in paragraphs if paragraph)


def section(title: str, *paragraphs: str) -> str:
    """Make a section, or nothing if there is nothing to say."""
    return joined(title, *paragraphs) if any(paragraphs) else ""


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """The later columns hold numbers. A column that is None throughout is left out."""
    body = list(rows)
    kept = [column for column in range(len(header)) if any(row[column] is not None for row in body)]
    lines = ["| " + " | ".join(_cell(row[column]) for column in kept) + " |" for row in (header, *body)]
    rule = "|" + "|".join("---" if column < text_columns else "--:" for column in kept) + "|"
    return "\n".join([lines[0], rule, *lines[1:]]) if body else ""


def _cell(value: object) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else as_text(str(value))


def condition_text(value: object) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else "none" if value is None else str(value)
