"""The files of a dataset repo on the Hub, all at one commit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import msgspec
from msgspec import Struct

from bopkit.errors import BopkitError
from bopkit.remote.address import Address
from bopkit.remote.transfer import Transfer


class _Lfs(Struct):
    sha256: str


class _Sibling(Struct, rename="camel"):
    rfilename: str
    size: int
    blob_id: str
    lfs: _Lfs | None = None  # small files have none, nor have those of a Xet V2 repo


class _Revision(Struct):
    sha: str
    siblings: list[_Sibling]


@dataclass(frozen=True, slots=True)
class HubFile:
    """A file as one commit has it."""

    address: Address
    commit: str
    name: str
    size: int
    version: str  # changes with the content
    sha256: str | None

    @property
    def location(self) -> str:
        return f"{self.address.shown}/{self.name}"

    def stream(self, start: int, stop: int) -> Iterator[bytes]:
        return _transfer(self.address).stream(self.name, self.commit, start, stop)


@lru_cache(maxsize=4)
def _transfer(address: Address) -> Transfer:
    """The jobs of a process share one, which remembers where the Hub has sent it."""
    return Transfer(address)


def list_repo(address: Address) -> list[HubFile]:
    try:
        revision = msgspec.json.decode(Transfer(address).listing(), type=_Revision)
    except msgspec.DecodeError:
        raise BopkitError("the answer is not a list of files", "Check the connection.", address.shown) from None
    return [
        HubFile(address, revision.sha, file.rfilename, file.size, file.blob_id, file.lfs.sha256 if file.lfs else None)
        for file in revision.siblings
    ]
