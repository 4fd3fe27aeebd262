"""The files that archives come from: those of a repo on the Hub, or of a folder."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bopkit.errors import BopkitError, DataError
from bopkit.remote.address import is_remote, parse_address
from bopkit.shards.manifest import MANIFEST
from bopkit.storage.files import StrPath, list_names

DOWNLOAD_AGAIN = "Download it again, and repeat."
# LM-O has no PBR images of its own, and uses LM's.
BORROWED, LENDER, BORROWER = "lm_train_pbr", "lm", "lmo"
_CLIP_FOLDER = re.compile(r"(train|test)_(aria|quest3)(_bop_format)?")
_PIECE_BYTES = 1 << 20


class SourceFile(Protocol):
    """A file that can be read by range, in any process."""

    @property
    def name(self) -> str:
        """Its path from the top of the repo or the folder."""

    @property
    def location(self) -> str:
        """Its path or address, for messages."""

    @property
    def size(self) -> int:
        """Its length in bytes."""

    @property
    def version(self) -> str:
        """A text that changes with its content."""

    @property
    def sha256(self) -> str | None:
        """Its checksum, if the source tells that."""

    def stream(self, start: int, stop: int, /) -> Iterator[bytes]:
        """Yield the bytes from `start` to `stop`, in pieces."""


@dataclass(frozen=True, slots=True)
class DownloadedFile:
    """A file in the user's folder of archives."""

    name: str
    location: str
    size: int
    version: str
    sha256: None = None

    def stream(self, start: int, stop: int) -> Iterator[bytes]:
        with open(self.location, "rb", buffering=0) as file:
            file.seek(start)
            while start < stop:
                if not (piece := file.read(min(stop - start, _PIECE_BYTES))):
                    raise DataError("the file got shorter while it was read", DOWNLOAD_AGAIN, self.location)
                start += len(piece)
                yield piece


@dataclass(frozen=True, slots=True)
class Offer:
    """What a repo or a folder holds."""

    location: str
    files: list[SourceFile]
    commit: str | None = None  # of a repo


def offer_of(source: StrPath) -> Offer:
    """List a source that may hold archives. Shards and the folders of web servers offer none."""
    offer = _of_repo(source) if is_remote(source) else _of_folder(Path(source))
    return Offer(offer.location, []) if any(file.name == MANIFEST for file in offer.files) else offer


def _of_repo(source: StrPath) -> Offer:
    from bopkit.remote.listing import list_repo  # local paths never pay for HTTP
    from bopkit.remote.transfer import Unreachable

    address = parse_address(source)
    files = list_repo(address) if address.repo else []
    if address.repo and any(file.name == f"{BORROWER}_base.zip" for file in files):
        lender = parse_address(f"hf://datasets/{address.repo.partition('/')[0]}/{LENDER}")
        try:
            files += [file for file in list_repo(lender) if file.name.startswith(f"{BORROWED}.")]
        except Unreachable:
            raise
        except BopkitError:
            pass  # this owner has a copy of LM-O alone
    return Offer(address.shown, list(files), files[0].commit if files else None)


def _of_folder(folder: Path) -> Offer:
    if folder.suffix.lower() == ".zip" and folder.is_file():
        raise BopkitError("this is one archive", "Give its folder, and choose among the archives with --split.", folder)
    names = list_names(folder)
    names += [f"{top}/{name}" for top in names if _CLIP_FOLDER.fullmatch(top) for name in list_names(folder / top)]
    paths = {name: os.path.abspath(folder / name) for name in names}
    stats = {name: os.stat(path) for name, path in paths.items() if os.path.isfile(path)}
    files: list[SourceFile] = [
        DownloadedFile(name, paths[name], stat.st_size, f"{stat.st_size}:{stat.st_mtime_ns}")
        for name, stat in stats.items()
    ]
    return Offer(str(folder), files)
