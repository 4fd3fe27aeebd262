"""manifest.json: what a shard folder holds, and the size and SHA-256 of each file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.description import require_known_format
from bopkit.errors import BopkitError, DataError
from bopkit.storage.documents import Document, parse_json, read_json_bytes
from bopkit.storage.files import StrPath, read_bytes
from bopkit.storage.output import require_finished
from bopkit.version import FORMAT_VERSION

MANIFEST = "manifest.json"
CARD = "README.md"  # authors edit it, so the manifest does not list it
PREVIEW = "preview.jpg"
CROISSANT = "croissant.json"
RESTORE = "Copy the shard folder again, or repeat `bopkit shard`."


def shard_file(split: str, number: int) -> str:
    return f"{split}/shard-{number:06d}.tar"


def index_file(split: str) -> str:
    return f"{split}/index.zst"


def key_to_shard_file(split: str) -> str:
    return f"{split}/key_to_shard.json"


def is_shard_folder(path: StrPath) -> bool:
    """Also true if the manifest is damaged. A BOP dataset with a manifest.json of its own is not one."""
    return Path(path, MANIFEST).is_file() and not layout.find_scenes(Path(path))


def require_shard_folder(root: Path) -> Document:
    """`read_manifest`, for a folder that a user has named."""
    require_finished(root)
    if not is_shard_folder(root):
        raise BopkitError("this is not a shard folder", "Give a folder that `bopkit shard` wrote.", root)
    return read_manifest(root)


def read_manifest(path: StrPath) -> Document:
    """The manifest of the shard folder at `path`. No name in it leads outside the folder."""
    require_finished(Path(path))
    file = Path(path, MANIFEST)
    manifest: Document = parse_json(read_json_bytes(file), file)
    require_known_format(manifest, file)
    schemas.require("shard_manifest", manifest, file, RESTORE)
    for name, split in manifest["splits"].items():
        tars = [shard["path"] for shard in split["shards"]]
        for needed in (index_file(name), *tars):
            if needed not in manifest["files"]:
                raise DataError(f"{needed} is not among the files", RESTORE, file)
        if split["samples"] != sum(shard["samples"] for shard in split["shards"]):
            raise DataError(f"the sample counts of {name} do not add up", RESTORE, file)
    return manifest


def read_verified(root: Path, manifest: Document, name: str) -> bytes:
    """A small file that the manifest lists."""
    data = read_bytes(root / name)
    if hashlib.sha256(data).hexdigest() != manifest["files"][name]["sha256"]:
        raise DataError("the file does not match its checksum in the manifest", RESTORE, root / name)
    return data


def new_manifest(
    seed: int, validation: Document, splits: Mapping[str, Document], files: Mapping[str, Document]
) -> Document:
    return {
        "format_version": FORMAT_VERSION,
        "seed": seed,
        "validation": validation,
        "splits": splits,
        "files": dict(sorted(files.items())),
    }
