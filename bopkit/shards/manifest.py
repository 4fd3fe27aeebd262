"""manifest.json: what a shard folder holds, and the size and SHA-256 of each file."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from bopkit import schemas
from bopkit.bop.description import require_known_format
from bopkit.errors import DataError, located
from bopkit.shards.json_types import JsonType
from bopkit.storage.documents import as_struct, parse_json, read_json_bytes

MANIFEST = "manifest.json"
CARD = "README.md"  # authors edit it, so the manifest does not list it
PREVIEW = "preview.jpg"
CROISSANT = "croissant.json"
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


class QuickCheck(Struct, frozen=True):
    """The codes that `validate --quick` gave the dataset when it was sharded."""

    errors: list[str]
    warnings: list[str]


class ShardManifest(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The content of manifest.json. `files` has every file but that one and the card, by its path."""

    format_version: int
    seed: int | None = None
    validation: QuickCheck | None = None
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
