"""Markdown in which a dataset's names and descriptions stay text."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template

_IN_ADDRESS = r"[^\s<>|`\\()\x00-\x1f]"
_BRACKETED = rf"\({_IN_ADDRESS}*\)"  # as Wikipedia's addresses have
_ADDRESS = rf"https?://(?:{_IN_ADDRESS}|{_BRACKETED})*"
_LINK = re.compile(rf"({_ADDRESS}(?:[\w/=]|{_BRACKETED}))")
_NAMED_LINK = re.compile(rf"(?<![!\\])\[([^\[\]]+)\]\(({_ADDRESS})\)|<({_ADDRESS})>")


def fill(template: str, **values: str) -> str:
    return Template((files("bopkit.cards") / template).read_text(encoding="utf-8")).substitute(values)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#&!~$]", r"\\\g<0>", text)


def _with_addresses(line: str) -> str:
    """A web address becomes a plain link, since escapes would break it."""
    pieces = _LINK.split(line)
    pieces[::2], pieces[1::2] = map(_escaped, pieces[::2]), [f"<{link}>" for link in pieces[1::2]]
    return "".join(pieces)


def as_text(text: str) -> str:
    """Escape text as one line."""
    return _with_addresses(" ".join(text.split()))


def _with_links(text: str) -> str:
    """Escape text as one line, but for Markdown's links to the web."""
    pieces = _NAMED_LINK.split(" ".join(text.split()))
    links = [
        f"[{_escaped(name)}](<{address}>)" if name else f"<{bare}>"
        for name, address, bare in zip(pieces[1::4], pieces[2::4], pieces[3::4], strict=True)
    ]
    return "".join(_with_addresses(plain) + link for plain, link in zip(pieces[::4], [*links, ""], strict=True))


def as_paragraphs(text: str) -> str:
    lines = map(_with_links, re.split(r"\n\s*\n", text))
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
