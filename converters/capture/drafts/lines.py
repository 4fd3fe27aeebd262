"""Spelling the lines of capture.toml, whatever a file, a topic or an object is called."""

from collections.abc import Sequence

from bopkit.codecs.toml import printable


def comment(text: str) -> str:
    return f"# {printable(text)}\n"


def question(setting: str, asked: str = "") -> str:
    return comment(f"{setting}  # {asked}?")


def choice(key: str, values: Sequence[str]) -> str:
    """`values` are spelt as in TOML."""
    return question(f"{key} = {values[0]}", " ".join(f"or {value}" for value in values[1:]))
