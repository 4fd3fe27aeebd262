"""Spelling the lines of capture.toml, whatever a file, a topic or an object is called."""

import json
import re
from collections.abc import Sequence


def quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))  # JSON's strings are TOML's too


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted(name)


def printable(text: str) -> str:
    """Escape what would end a comment, or what TOML does not allow."""
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def comment(text: str) -> str:
    return f"# {printable(text)}\n"


def question(setting: str, asked: str = "") -> str:
    return comment(f"{setting}  # {asked}?")


def choice(key: str, values: Sequence[str]) -> str:
    """`values` are spelt as in TOML."""
    return question(f"{key} = {values[0]}", " ".join(f"or {value}" for value in values[1:]))
