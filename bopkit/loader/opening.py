"""Telling what kind of source a path is."""

import sys
from pathlib import Path
from typing import Any

from bopkit.bop import layout
from bopkit.errors import BopkitError, require_known, some
from bopkit.loader.foreign_source import ForeignSource
from bopkit.loader.scene_source import SceneSource
from bopkit.loader.shard_source import ShardSource
from bopkit.loader.sources import Source
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import is_shard_folder, read_manifest
from bopkit.shards.scan import find_tars
from bopkit.storage.files import StrPath
from bopkit.storage.output import require_finished


def open_source(
    source: StrPath, split: str | None, cache: StrPath | None = None, cache_gb: float = 50, across_ranks: bool = False
) -> Source:
    """`across_ranks` keeps all ranks of torch.distributed, if it is initialised, to one commit of a Hub repo."""
    if is_remote(source):
        return _open_remote(source, split, None if cache is None else Path(cache).expanduser(), cache_gb, across_ranks)
    root = Path(source).absolute()
    require_finished(root)
    if is_shard_folder(root):
        manifest = read_manifest(root)
        return ShardSource(root, manifest, _chosen(split, list(manifest["splits"]), root), str(root))
    if not layout.find_scenes(root) and (folders := {folder.name: folder for folder in find_tars(root)}):
        return ForeignSource(folders[_chosen(split, list(folders), root)])
    splits = layout.require_dataset(root)
    return SceneSource(root, splits[_chosen(split, list(splits), root)])


def _open_remote(source: StrPath, split: str | None, cache: Path | None, cache_gb: float, across_ranks: bool) -> Source:
    from bopkit.loader.remote_source import RemoteSource
    from bopkit.remote.cache import SpanCache
    from bopkit.remote.folder import RemoteFolder

    folder = RemoteFolder(source, cache)
    if across_ranks and folder.commit and (distributed := running_distributed()):
        # The branch may move between one rank's look and the next. The first to look decides, and none waits:
        # torch's public collectives would hang a job whose ranks load one after another.
        store = distributed.distributed_c10d._get_default_store()
        commit = store.compare_set(
            f"bopkit/{folder.address.repo}@{folder.address.revision}", "", folder.commit
        ).decode()
        folder = folder if commit == folder.commit else RemoteFolder(source, cache, commit)
    split = _chosen(split, list(folder.manifest["splits"]), folder.address.shown)
    return RemoteSource(folder, split, None if cache is None else SpanCache(cache, int(cache_gb * 1e9)))


def running_distributed() -> Any:
    module = sys.modules.get("torch.distributed")  # only a program that has imported it can be using it
    return module if module and module.is_available() and module.is_initialized() else None


def _chosen(split: str | None, splits: list[str], root: Path | str) -> str:
    if split is None and len(splits) > 1:
        raise BopkitError("there are several splits", f"Choose from {some(map(repr, splits), 60)}.", root)
    require_known("split", [split or splits[0]], splits, str(root))
    return split or splits[0]
