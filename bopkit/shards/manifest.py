"""manifest.json: what a shard folder holds, the types of its tar members, and the size and SHA-256 of each file."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct

from bopkit import schemas
from bopkit.bop.description import require_known_format
from bopkit.bop.pose_check import PoseCheck
from bopkit.errors import DataError, located
from bopkit.storage.documents import as_struct, parse_json, read_json_bytes

# A name such as "float64", a list of one type, or a dict of types. A card has to declare them in full.
JsonType = Any
_NAMES = {bool: "bool", int: "int64", float: "float64", str: "string"}


def common_type(values: list[Any]) -> JsonType:
    """Find the narrowest type that holds all the values."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        return common_type([value for value in values if value is not None])
    if kinds == {list}:
        return [common_type(list(chain.from_iterable(values)))]
    if kinds == {dict}:
        keys = sorted(set(chain.from_iterable(values)))
        return {key: common_type([value[key] for value in values if key in value]) for key in keys}
    result = "null"
    for kind in kinds:
        result = merge_types(result, _NAMES.get(kind, "json"))
    return result


def merge_types(first: JsonType, second: JsonType) -> JsonType:
    if first == second or second == "null":
        return first
    if first == "null":
        return second
    if isinstance(first, list) and isinstance(second, list):
        return [merge_types(first[0], second[0])]
    if isinstance(first, dict) and isinstance(second, dict):
        keys = sorted(first.keys() | second.keys())
        return {key: merge_types(first.get(key, "null"), second.get(key, "null")) for key in keys}
    return "float64" if first in ("int64", "float64") and second in ("int64", "float64") else "json"


MANIFEST = "manifest.json"
CARD = "README.md"  # authors edit it, so the manifest does not list it
PREVIEW = "preview.jpg"
CROISSANT = "croissant.json"
STATISTICS = "statistics.json"
FIGURES_FOLDER = "figures"
RESTORE = "Copy the shard folder again, or repeat `bopkit shard`."


class FileEntry(Struct, frozen=True):
    size: int
    sha256: str


class TarEntry(Struct, frozen=True, omit_defaults=True):
    path: str
    samples: int
    sensor: str
    groups: int | None = None  # its WebDataset samples, if the split is grouped


class SplitEntry(Struct, frozen=True, omit_defaults=True, kw_only=True):
    samples: int
    grouped: bool = False
    sensors: list[str]
    fields: list[str]
    members: dict[str, JsonType]  # the type of every tar member that some sample has
    shards: list[TarEntry]


class CheckResult(Struct, frozen=True):
    """The codes that the dataset got when it was sharded. Without `poses`, only the quick checks were run."""

    errors: list[str]
    warnings: list[str]
    poses: PoseCheck | None = None


class ShardManifest(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The content of manifest.json. `files` has every file but that one and the card, by its path."""

    format_version: int
    seed: int | None = None
    validation: CheckResult | None = None
    splits: dict[str, SplitEntry]
    files: dict[str, FileEntry]


def shard_file(split: str, number: int) -> str:
    return f"{split}/shard-{number:06d}.tar"


def index_file(split: str) -> str:
    return f"{split}/index.zst"


def key_to_shard_file(split: str) -> str:
    return f"{split}/key_to_shard.json"


def read_manifest(root: Path) -> ShardManifest:
    """Read the manifest of a shard folder. No name in it leads outside the folder."""
    file = root / MANIFEST
    document = parse_json(read_json_bytes(file), file)
    require_known_format(document, file)
    schemas.require("shard_manifest", document, file, RESTORE)
    with located(file):
        manifest = as_struct(document, ShardManifest)
    for name, split in manifest.splits.items():
        for needed in (index_file(name), *(shard.path for shard in split.shards)):
            if needed not in manifest.files:
                raise DataError(f"{needed} is not among the files", RESTORE, file)
        if split.samples != sum(shard.samples for shard in split.shards):
            raise DataError(f"the sample counts of {name} do not add up", RESTORE, file)
    return manifest


def require_portable(root: Path, paths: Iterable[str]) -> None:
    """Refuse names that a manifest cannot hold, since some systems cannot."""
    draft = {"format_version": 1, "splits": {}, "files": {path: {"size": 0, "sha256": "0" * 64} for path in paths}}
    schemas.require("shard_manifest", draft, root, "Rename it without a colon or a backslash.")
