"""Telling what kind of source a path is."""

from pathlib import Path

from bopkit.bop import layout
from bopkit.errors import BopkitError, some
from bopkit.loader.foreign_source import ForeignSource, tar_folders
from bopkit.loader.scene_source import SceneSource
from bopkit.loader.selection import require_known
from bopkit.loader.shard_source import ShardSource
from bopkit.loader.sources import Source
from bopkit.shards.manifest import is_shard_folder, read_manifest
from bopkit.storage.files import StrPath
from bopkit.storage.output import require_finished


def open_source(source: StrPath, split: str | None) -> Source:
    root = Path(source).absolute()
    require_finished(root)
    if is_shard_folder(root):
        manifest = read_manifest(root)
        return ShardSource(root, manifest, _chosen(split, list(manifest["splits"]), root))
    if not layout.find_scenes(root) and (folders := tar_folders(root)):
        return ForeignSource(folders[_chosen(split, list(folders), root)])
    splits = layout.require_dataset(root)
    return SceneSource(root, splits[_chosen(split, list(splits), root)])


def _chosen(split: str | None, splits: list[str], root: Path) -> str:
    if split is None and len(splits) > 1:
        raise BopkitError("there are several splits", f"Choose from {some(map(repr, splits), 60)}.", root)
    require_known("split", [split or splits[0]], splits, str(root))
    return split or splits[0]
