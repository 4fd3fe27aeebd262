"""README.md, the dataset card.

bopkit owns some marked blocks, one of them in the front matter. A block's mark holds a hash of
what bopkit wrote there, so a rewrite can tell an author's edit and leave it.
"""

import hashlib
import re
from functools import reduce
from pathlib import Path

from bopkit.bop.description import DatasetInfo
from bopkit.cards import datasheet, sections
from bopkit.cards.facts import Facts
from bopkit.cards.markdown import fill
from bopkit.cards.metadata import metadata
from bopkit.cards.sections import labels
from bopkit.shards.manifest import CARD
from bopkit.storage.files import StrPath, read_bytes, write_bytes
from bopkit.storage.output import require_folder
from bopkit.store.opening import open_shards

_METADATA = "metadata"
FRONT_MATTER = re.compile(r"\ufeff?\s*---\s*?\n(.*?)^---\s*?$", re.DOTALL | re.MULTILINE)
_SNIPPET_SOURCES = {  # the lines of loading.md or of a published card, and what they are on the Hub
    r'source = "[^"]*"  # (or )?the path .*': 'source = "hf://datasets/{}"  # or the path of a downloaded copy',
    r'(?:import os\n)?(import datasets\s+)source = (".*"|.*  # the path .*)': r'\1source = "{}"',
}


def _write_card(folder: Path, facts: Facts) -> list[str]:
    """Write the card, or bring its blocks up to date. Returns a warning for each that it could not."""
    path = folder / CARD
    card = before = read_bytes(path).decode(errors="surrogateescape") if path.exists() else ""
    blocks = {
        _METADATA: metadata(facts, _authors_keys(card)),
        "about": sections.about(facts),
        "contents": sections.contents(facts),
        "labels": labels(facts),
        "loading": sections.loading(facts),
        "terms": sections.terms(facts),
    }
    if not card.strip():
        card = fill("dataset.md", **{name: _marked(name, block) for name, block in blocks.items()})
    warnings = []
    for name, block in blocks.items():
        if (updated := _update(card, name, block)) is None:
            warnings.append(
                f"{path}: the {name} block has been edited or removed, so it was not brought up to date. "
                "Move the file away, repeat the command, and copy your text outside the new marks."
            )
        card = updated or card
    if card != before:
        write_bytes(path, card.encode(errors="surrogateescape"))
    return warnings


def with_repo(card: str, repo: str) -> str:
    """Return the card to publish, whose snippets read from the repo unless the author has edited them."""
    if not (found := _marks("loading").search(card)):
        return card
    block = found[2].replace("\r\n", "\n")
    for pattern, line in _SNIPPET_SOURCES.items():
        block = re.sub(pattern, line.format(repo), block)
    return _update(card, "loading", block) or card


def empty_sections(card: str, about: DatasetInfo) -> list[str]:
    """Name what the authors have yet to say, either by a key or under a heading of their own."""
    untouched = (found[0] for found in _marks(r"\w+").finditer(card) if found[1] == _fingerprint(found[2]))
    return datasheet.unstated(about, reduce(lambda text, block: text.replace(block, ""), untouched, card))


def has_text(card: str) -> bool:
    front = FRONT_MATTER.match(card)
    return bool(card[front.end() if front else 0 :].strip())


def _authors_keys(card: str) -> list[str]:
    front = FRONT_MATTER.match(card)
    return re.findall(r"^(\w+) *:", _marks(_METADATA).sub("", front[1]), re.MULTILINE) if front else []


def _fingerprint(block: str) -> str:
    return hashlib.sha256(" ".join(block.split()).encode(errors="replace")).hexdigest()[:12]


def _comment(name: str, text: str) -> str:
    return f"# {text}" if name == _METADATA else f"<!-- {text} -->"


def _marked(name: str, block: str) -> str:
    begin, end = _comment(name, f"bopkit:begin {name} {_fingerprint(block)}"), _comment(name, f"bopkit:end {name}")
    return f"{begin}\n\n{block.strip()}\n\n{end}"


def _marks(name: str) -> re.Pattern[str]:
    begin, end = _comment(name, rf"bopkit:begin {name} (\w+)"), _comment(name, f"bopkit:end {name}")
    return re.compile(f"^{begin}(.*?)^{end}", re.DOTALL | re.MULTILINE)


def _update(card: str, name: str, block: str) -> str | None:
    """Return the card with this block in it, or None if that would take away an author's text."""
    found = _marks(name).search(card)
    if found and found[1] == _fingerprint(block):
        return card
    if found and found[1] == _fingerprint(found[2]):
        return card[: found.start()] + _marked(name, block) + card[found.end() :]
    return None


def card(folder: StrPath) -> list[str]:
    """Write the README.md of a shard folder, or bring it up to date. The author's own text stays.

    Returns a warning for each block that is out of date but was left, because the author has edited it.
    """
    require_folder(root := Path(folder))
    return _write_card(root, Facts.of(open_shards(root)))
