"""What bopkit adds to a BOP dataset: dataset_info.json and the split manifests."""

from pathlib import Path

from bopkit import schemas
from bopkit.bop import layout
from bopkit.errors import BopkitError
from bopkit.model import Split
from bopkit.storage.documents import Document, parse_json, read_json, read_json_bytes
from bopkit.version import FORMAT_VERSION


def require_known_format(document: object, path: Path) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BopkitError(f"format version {version} is newer than this bopkit", "Upgrade bopkit.", path)


def read_dataset_info(root: Path) -> Document:
    """dataset_info.json. A dataset that bopkit did not write gets its folder's name and nothing else."""
    path = root / layout.DATASET_INFO
    info = parse_json(read_json_bytes(path), path) if path.exists() else {}
    require_known_format(info, path)
    schemas.require("dataset_info", info, path)
    return {"name": root.resolve().name, **info}


def object_names(root: Path) -> dict[int, str]:
    info = read_dataset_info(root)
    return {each["id"]: each["name"] for each in info["objects"]} if "format_version" in info else {}


def read_manifest(root: Path, split: str) -> Document | None:
    path = root / layout.manifest_file(split)
    return read_json(path, "split") if path.exists() else None


def is_private(root: Path, split: str) -> bool:
    """Whether the split's ground truth has to stay on this machine."""
    is_marked = bool((read_manifest(root, split) or {}).get("private_ground_truth"))
    return is_marked or split in read_dataset_info(root).get("private_splits", ())


def scene_entries(root: Path, split: str) -> dict[int, Document]:
    """What the split's manifest, if there is one, says of each scene."""
    manifest = read_manifest(root, split)
    return {scene["scene_id"]: scene for scene in manifest["scenes"]} if manifest else {}


def split_manifest(name: str, split: Split, scenes: list[Document]) -> Document:
    """Each of `scenes` has `scene_id`, `samples` (its number of image ids) and `conditions`."""
    return {
        "name": name,
        "title": split.title or name,
        **({"grid": split.grid} if split.grid else {}),
        **({"private_ground_truth": True} if split.is_private else {}),
        "samples": sum(scene["samples"] for scene in scenes),
        "scenes": sorted(scenes, key=lambda scene: scene["scene_id"]),
    }
