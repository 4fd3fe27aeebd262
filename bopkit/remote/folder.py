"""One version of a remote shard folder."""

import hashlib
import os
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from bopkit.errors import DataError
from bopkit.remote.address import parse_address
from bopkit.remote.transfer import PUBLISH_AGAIN, Transfer, Unreachable
from bopkit.shards.manifest import MANIFEST, read_manifest
from bopkit.storage.digest import digest
from bopkit.storage.files import file_hash, replacing, write_bytes

_MOST_MANIFEST_BYTES = 1 << 28  # the Hub's 100,000 files take a tenth


class RemoteFolder:
    """On the Hub, every read is of the commit that the address meant when this was opened.

    `root` is a local folder with the manifest and whatever has been `fetch`ed, for code that reads paths.
    """

    def __init__(self, source: object, cache: Path | None = None, commit: str | None = None) -> None:
        self.address = parse_address(source)
        self._transfer = Transfer(self.address)
        if cache is None:
            cache = Path(tempfile.mkdtemp(prefix="bopkit-"))
            weakref.finalize(self, _remove_temporary, cache, os.getpid())
        revision = commit or self.address.revision
        latest = self._note(cache, revision)
        try:
            data = self._manifest_bytes(revision, patient=not latest.exists())
        except Unreachable:
            if not latest.exists():
                raise
            self.commit, _, version = latest.read_text().partition(" ")
            self.root = cache / "folders" / version
        else:
            self.commit = (self.address.repo and self._transfer.commit) or ""
            self.root = cache / "folders" / hashlib.sha256(data).hexdigest()
            with self._locked():
                write_bytes(self.root / MANIFEST, data)
        try:
            self.manifest = read_manifest(self.root)
        except DataError as error:
            raise DataError(
                error.cause, "Give the address of a bopkit shard folder.", f"{self.address.shown}/{MANIFEST}"
            ) from None
        with self._locked():
            for name in {revision, self.commit or revision}:
                write_bytes(self._note(cache, name), f"{self.commit} {self.root.name}".encode())

    def _note(self, cache: Path, revision: str | None) -> Path:
        """Says what a revision last meant, for working offline."""
        return cache / "versions" / digest(self.address.base, revision)

    def _manifest_bytes(self, revision: str | None, patient: bool) -> bytes:
        data = bytearray()
        for piece in self._transfer.stream(MANIFEST, revision, patient=patient):
            data += piece
            if len(data) > _MOST_MANIFEST_BYTES:
                raise DataError(f"{MANIFEST} is over the limit of 256 MB", "Check the address.", self.address.shown)
        return bytes(data)

    def _locked(self) -> FileLock:
        return FileLock(self.root.parents[1] / "folders.lock")

    def read(self, name: str, offset: int, size: int) -> bytes:
        return b"".join(self.read_pieces(name, offset, [size]))

    def read_pieces(self, name: str, offset: int, sizes: Sequence[int]) -> Iterator[bytes]:
        """Pieces that follow one another, from one request. Each is yielded as soon as it has come."""
        chunks = self._transfer.stream(name, self.commit or self.address.revision, offset, offset + sum(sizes))
        rest = memoryview(b"")
        for size in sizes:
            parts = []
            while size:
                rest = rest or memoryview(next(chunks))
                parts.append(rest[:size])
                rest, size = rest[size:], size - len(parts[-1])
            yield b"".join(parts)
        deque(chunks, 0)  # only an answer that is read to its end leaves the connection for the next

    def stream(self, name: str) -> Iterator[bytes]:
        """A whole file that the manifest lists. It raises at the end if that is not what came."""
        listed, sha256, size = self.manifest.files[name], hashlib.sha256(), 0
        for piece in self._transfer.stream(name, self.commit or self.address.revision):
            sha256.update(piece)
            if (size := size + len(piece)) > listed.size:
                break
            yield piece
        if sha256.hexdigest() != listed.sha256:
            raise DataError(f"{name} does not match its checksum in the manifest", PUBLISH_AGAIN, self.address.shown)

    def download(self, name: str, path: Path) -> None:
        with replacing(path) as file:
            file.writelines(self.stream(name))

    def fetch(self, names: Iterable[str]) -> Path:
        """Bring those of these files that the manifest lists into `root`, and return that."""
        with self._locked(), ThreadPoolExecutor(8) as threads:
            missing = [name for name in names if name in self.manifest.files and not self._has(name)]
            list(threads.map(lambda name: self.download(name, self.root / name), missing))
        return self.root

    def _has(self, name: str) -> bool:
        try:
            return bool(file_hash(self.root / name) == self.manifest.files[name].sha256)
        except FileNotFoundError:
            return False


def _remove_temporary(folder: Path, owner_id: int) -> None:
    if os.getpid() == owner_id:  # and not a forked worker
        shutil.rmtree(folder, ignore_errors=True)
