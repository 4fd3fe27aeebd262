"""The one place that tells what kind of store a path or an address is."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from bopkit.bop import layout
from bopkit.errors import BopkitError
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import MANIFEST
from bopkit.storage.files import StrPath, list_names
from bopkit.storage.output import require_finished, require_folder
from bopkit.store.base import Store
from bopkit.store.scenes import SceneFolders
from bopkit.store.shards import ShardFolder

if TYPE_CHECKING:
    from bopkit.store.foreign import ForeignTars

_PULL = "`bopkit pull` turns it into a BOP dataset, which this command takes."


def open(source: StrPath, *, cache: StrPath | None = None, cache_gb: float = 50) -> Store:
    """Open a dataset, to read its splits and objects or to render them.

    Args:
        source: A BOP dataset, a shard folder, another tool's BOP-webdataset tars, or the hf://datasets/ or http(s)
            address of a shard folder. A dataset may have only its models.
        cache: A folder that keeps what is downloaded, for later runs.
        cache_gb: The most that samples may take in `cache`, in gigabytes.

    Raises:
        BopkitError: If `source` is none of these, or a command has not finished writing it.
    """
    path = source if is_remote(source) else Path(source).absolute()
    store = open_store(path, cache, cache_gb, needs_scenes=False)
    _ = store.splits  # a damaged manifest is named now, and not on some later use
    return store


def open_store(
    source: StrPath,
    cache: StrPath | None = None,
    cache_gb: float = 50,
    commit: str | None = None,
    needs_scenes: bool = True,
) -> Store:
    """Tell the kind of store, and read no file of a local one yet. A Hub repo is opened at `commit`, if given."""
    if is_remote(source):
        from bopkit.store.prefetch import RemoteShards  # local paths never pay for HTTP

        return RemoteShards(source, cache, cache_gb, commit)
    root = Path(source)
    if not (root.suffix == ".tar" and root.is_file()):
        require_finished(root)
    if scenes := layout.find_scenes(root):  # even if it has a manifest.json of its own, or tars beside its scenes
        return SceneFolders(root, scenes)
    if (root / MANIFEST).is_file():
        return ShardFolder(root, str(root))
    from bopkit.store.foreign import ForeignTars, find_tars  # with tarfile, which the other kinds never need

    if tars := find_tars(root):
        return ForeignTars(root, tars)
    hint = (
        "Give the folder that holds the splits, such as test/000001/scene_gt.json. Other layouts need `bopkit convert`."
    )
    if (root / "capture.toml").exists():
        hint = "It is a raw capture: run `bopkit convert` on it first."
    elif not needs_scenes and ((store := SceneFolders(root)).model_files or store.models_info_file):
        return store  # a download of the models alone
    elif any(name.lower().endswith(".zip") for name in list_names(root)):
        hint = f"If its zips are those of an official dataset, `bopkit pull {root} OUT` unpacks them."
    raise BopkitError("this is not a BOP dataset: it has no scene folders", hint, root)


def open_dataset(source: StrPath) -> SceneFolders:
    """Open a store for a command that needs scene folders."""
    if is_remote(source):
        require_folder(Path(source))
    store = open_store(source)
    if isinstance(store, SceneFolders):
        return store
    if isinstance(store, ShardFolder):
        raise BopkitError("this is a shard folder", _PULL, store.location)
    hint = "This command needs scene folders. `load`, `info`, `view` and `validate` read the tars as they are."
    raise BopkitError("these are another tool's tars", hint, source)


def open_shards(source: StrPath) -> ShardFolder:
    """Open a store for a command that needs what `bopkit shard` wrote."""
    if not is_remote(source):
        require_finished(Path(source))
    store = open_store(source) if is_remote(source) or Path(source, MANIFEST).is_file() else None
    if not isinstance(store, ShardFolder):
        raise BopkitError("this is not a shard folder", "Give a folder that `bopkit shard` wrote.", source)
    return store


def holds_tars(folder: Path) -> bool:
    """Tell shards and other tools' tars from a raw capture, which may well have an archive lying in it."""
    try:
        store = open_store(folder)
        if isinstance(store, ShardFolder):
            return bool(store.manifest)
        return store.kind == "tars" and cast("ForeignTars", store).is_webdataset()
    except BopkitError:
        return False
