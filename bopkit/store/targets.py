"""Reading the lists of targets, and telling which split each is for."""

from collections import defaultdict
from typing import TYPE_CHECKING

from bopkit.storage.documents import read_json_list

if TYPE_CHECKING:
    from bopkit.store.base import Store

Targets = dict[int, dict[int, int]]  # how many instances to find, by image and object


def read_targets(store: "Store", name: str, challenge: str) -> dict[int, Targets]:
    """Read a list by scene. BOP24's has only images. An id may be written as 2.0, as pandas does."""
    targets: dict[int, Targets] = defaultdict(dict)
    for entry in read_json_list(store.checked_path(name), f"targets_{challenge}"):
        counts = targets[int(entry["scene_id"])].setdefault(int(entry["im_id"]), {})
        if challenge == "bop19":
            counts[int(entry["obj_id"])] = int(entry["inst_count"])
    return dict(targets)
