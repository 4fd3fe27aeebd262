"""Writing a shard folder's card again."""

from pathlib import Path

from bopkit.hub.card import write_card
from bopkit.hub.card_facts import read_facts
from bopkit.pipeline.info import info
from bopkit.shards.manifest import require_shard_folder
from bopkit.storage.files import StrPath


def card(folder: StrPath) -> list[str]:
    """Write the README.md of a shard folder, or bring it up to date. The author's own text stays.

    Returns a warning for each block that is out of date but was left, because the author has edited it.
    """
    root = Path(folder)
    return write_card(root, read_facts(root, require_shard_folder(root), info(root, distances=False)))
