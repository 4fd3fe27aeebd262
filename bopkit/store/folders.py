"""A shard folder, here or on a server, for commands that take either."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bopkit.bop import layout
from bopkit.bop.description import read_dataset_info
from bopkit.errors import BopkitError
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import index_file, read_verified, require_shard_folder
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath, write_bytes

if TYPE_CHECKING:
    from bopkit.remote.folder import RemoteFolder


@dataclass(frozen=True, slots=True)
class ShardFolder:
    root: Path  # of a remote folder, it holds only what has been fetched
    manifest: Document
    location: str
    remote: "RemoteFolder | None" = None

    def fetch(self, names: Iterable[str]) -> None:
        if self.remote:
            self.remote.fetch(names)

    def fetch_descriptions(self, splits: Iterable[str]) -> None:
        names = (name(split) for split in splits for name in (index_file, layout.manifest_file))
        self.fetch([layout.DATASET_INFO, *names])

    def read(self, name: str) -> bytes:
        """A listed file that is no tar, with its checksum verified."""
        return b"".join(self.remote.stream(name)) if self.remote else read_verified(self.root, self.manifest, name)

    def copy(self, name: str, path: Path) -> None:
        write_bytes(path, self.read(name))

    def dataset_info(self) -> Document:
        self.fetch([layout.DATASET_INFO])
        about = read_dataset_info(self.root)
        if self.remote and about["name"] == self.root.name:  # it has none, and got that of the local copy
            return {**about, "name": (self.remote.address.repo or self.location).rpartition("/")[2]}
        return about

    def model_ids(self) -> set[int]:
        paths = (name.split("/") for name in self.manifest["files"])
        stems = (parts[1] for parts in paths if len(parts) == 2 and parts[0].partition("_")[0] == "models")
        numbers = (stem.removeprefix("obj_").removesuffix(".ply") for stem in stems)
        return {int(number) for number in numbers if layout.is_number(number)}


@contextmanager
def open_shard_folder(source: StrPath) -> Iterator[ShardFolder]:
    """Errors about the local copy of a remote file come out with its address."""
    if not is_remote(source):
        root = Path(source).absolute()
        yield ShardFolder(root, require_shard_folder(root), str(root))
        return
    from bopkit.remote.folder import RemoteFolder

    remote = RemoteFolder(source)
    try:
        yield ShardFolder(remote.root, remote.manifest, remote.address.shown, remote)
    except BopkitError as error:
        if not (error.path and Path(error.path).is_relative_to(remote.root)):
            raise
        address = f"{remote.address.shown}/{Path(error.path).relative_to(remote.root).as_posix()}"
        raise type(error)(error.cause, error.hint, address, error.place) from None
