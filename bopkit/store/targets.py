"""The lists of targets: which split each is for, what it names, and whether it is still as bopkit derived it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.errors import DataError
from bopkit.storage.documents import read_json_list
from bopkit.storage.files import read_bytes, write_bytes

if TYPE_CHECKING:
    from bopkit.store.base import Store
    from bopkit.store.split import StoredSplit

Targets = dict[int, dict[int, int]]  # how many instances to find, by image and object
TARGETS_NOTE = (
    ".bopkit-targets"  # in a split's first scene, since tools take whatever a split's folder holds for a scene
)


def read_lists(store: "Store", names: Mapping[str, str]) -> dict[str, dict[int, Targets]]:
    """Read those of the files that exist, by challenge and scene."""
    return {challenge: read_targets(store, name, challenge) for challenge, name in names.items() if store.has(name)}


def read_targets(store: "Store", name: str, challenge: str) -> dict[int, Targets]:
    """Read a list by scene. BOP24's has only images. An id may be written as 2.0, as pandas does."""
    targets: dict[int, Targets] = defaultdict(dict)
    for entry in read_json_list(store.checked_path(name), f"targets_{challenge}"):
        counts = targets[int(entry["scene_id"])].setdefault(int(entry["im_id"]), {})
        if challenge == "bop19":
            counts[int(entry["obj_id"])] = int(entry["inst_count"])
    return dict(targets)


def listed_images(lists: Iterable[Mapping[int, Targets]]) -> dict[int, set[int]]:
    """Collect the images that any of the lists names, by scene."""
    images: dict[int, set[int]] = defaultdict(set)
    for scene_id, targets in (pair for listed in lists for pair in listed.items()):
        images[scene_id].update(targets)
    return dict(images)


def find_suffixes(store: "Store") -> dict[str, str]:
    """Tell what the targets files of each test and validation split add to BOP's names.

    A manifest records it. Without that record, a split has the files that bear its name, and BOP's own names are for
    the test splits that their entries fit.
    """
    recorded = {name: _recorded_suffix(split) for name, split in store.splits.items() if layout.is_scored(name)}
    suffixes = {name: f"_{name}" if suffix is None else suffix for name, suffix in recorded.items()}
    if "" in suffixes.values():
        return suffixes
    present = {match["suffix"] or "" for match in map(layout.TARGETS_FILE.fullmatch, store.names()) if match}
    tests = [name for name, suffix in recorded.items() if suffix is None and name.startswith("test")]
    candidates = [name for name in tests if f"_{name}" not in present]
    official, is_ours = None, False
    with suppress(DataError):  # `validate` names a broken file
        official, is_ours = store.official, store.info.is_ours
    if official and not is_ours:  # it has one list for all its sensors, whatever has been put beside that
        return suffixes | {name: "" for name in tests if name in (*candidates, official.test_split)}
    if "" not in present:
        candidates = sorted(candidates, key=layout.claim_to_targets)[:1]
    elif is_ours:  # the first test split got the names, and its manifest tells that even without its folder
        described = [name.removesuffix(".json") for name in store.names(layout.SPLITS)]
        gone = [name for name in described if name.startswith("test") and name not in store.splits]
        owners = [name for name in gone if f"_{name}" not in present]
        candidates = [name for name in candidates if name not in described or all(name < owner for owner in owners)]
    if len(candidates) > 1:
        candidates = _fitting(store, candidates, only_one=is_ours)
    return suffixes | dict.fromkeys(candidates, "")


def _recorded_suffix(split: "StoredSplit") -> str | None:
    with suppress(DataError):
        return split.manifest.targets.suffix if split.manifest.targets else None
    return None


def _fitting(store: "Store", names: list[str], only_one: bool) -> list[str]:
    """Choose the splits that have scenes of the lists under BOP's names, or the one that fits them best."""
    listed: set[int] = set()
    with suppress(DataError):
        listed.update(*read_lists(store, layout.targets_names("")).values())
    fitting = [name for name in names if listed & store.splits[name].scene_ids] or names
    return [min(fitting, key=lambda name: len(listed ^ store.splits[name].scene_ids))] if only_one else fitting


def _note_lines(root: Path, names: Mapping[str, str]) -> list[bytes]:
    paths = (root / name for name in names.values())
    return [hashlib.sha256(read_bytes(path)).hexdigest().encode() for path in paths if path.exists()]


def note_as_derived(scene: SceneFolder, names: Mapping[str, str]) -> None:
    """Note that bopkit made these lists from all images of the scene's split, so that nobody's choice is in them."""
    write_bytes(scene.path / TARGETS_NOTE, b"\n".join(_note_lines(scene.root, names)))


def are_as_derived(split: "StoredSplit") -> bool | None:
    """Tell whether the lists that a split has are those that were noted. Returns None without a note."""
    root = split.store.root
    if not (
        noted := {line for note in (root / split.name).glob(f"*/{TARGETS_NOTE}") for line in read_bytes(note).split()}
    ):
        return None
    return noted.issuperset(_note_lines(root, split.targets_files))
