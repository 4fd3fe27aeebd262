"""Writing a shard folder's card again."""

from pathlib import Path

from bopkit.errors import BopkitError
from bopkit.hub.card import write_card
from bopkit.hub.card_facts import read_facts
from bopkit.pipeline.info import info
from bopkit.shards.manifest import is_shard_folder, read_manifest
from bopkit.storage.files import StrPath
from bopkit.storage.output import require_finished


def card(folder: StrPath) -> list[str]:
    """Write the README.md of a shard folder, or bring it up to date. The author's own text stays.

    Returns a warning for each block that is out of date but was left, because the author has edited it.
    """
    root = Path(folder)
    require_finished(root)
    if not is_shard_folder(root):
        raise BopkitError("this is not a shard folder", "Give the folder that `bopkit shard` wrote.", root)
    return write_card(root, read_facts(root, read_manifest(root), info(root, distances=False)))
