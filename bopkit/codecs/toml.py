"""Spelling TOML's keys and values on one line, for files and hints that have comments between them."""

import json
import re


def printable(text: str) -> str:
    """Escape what would end a comment, or what TOML does not allow."""
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{toml_key(key)} = {toml_value(item)}' for key, item in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return printable(json.dumps(value, ensure_ascii=False))  # TOML spells texts and numbers as JSON does
