"""Which of a job's processes this is."""

import os
import sys
from types import FrameType
from typing import Any

from bopkit.errors import BopkitError
from bopkit.remote.address import parse_address
from bopkit.storage.files import StrPath

_SHARING_MODULES = {"torch.utils.data.distributed": "a DistributedSampler", "accelerate.data_loader": "Accelerate"}


class Ranks:
    """A rank and a world size. Unless they are given they are looked up at each use, since `load` may come first."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self.given = rank, world_size
        self._joined: tuple[int, int] | None = None  # remembered for spawned workers, which are in no process group
        self.now()

    def now(self) -> tuple[int, int]:
        """Return the rank and the world size."""
        rank, world_size = self.given
        if world_size is None:
            if distributed := running_distributed():
                self._joined = distributed.get_rank(), distributed.get_world_size()
            own_rank, world_size = self._joined or _from_launcher()
            rank = own_rank if rank is None else rank
        if not (0 <= (rank or 0) < world_size) or (rank is None and world_size > 1):
            raise BopkitError(f"rank {rank} is not one of {world_size}", "Give both rank and world_size, or neither.")
        return rank or 0, world_size

    def __getstate__(self) -> dict[str, Any]:
        self.now()
        return self.__dict__

    def refuse_second_sharing(self) -> None:
        """Stop a caller that would share out this rank's share again. It shows itself only by asking for the length."""
        frame: FrameType | None = sys._getframe() if self.now()[1] > 1 else None
        while frame:
            if sharer := _SHARING_MODULES.get(frame.f_globals.get("__name__", "")):
                cause = f"this dataset is already one rank's share, and {sharer} would keep only a part of that"
                hint = "Use `bopkit.torch.dataloader(data)` in place of a DataLoader, or give `load` world_size=1."
                raise BopkitError(cause, hint)
            frame = frame.f_back


def _from_launcher() -> tuple[int, int]:
    """Read what torchrun and its like tell a process before it joins the others."""
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(world_size)) if rank.isdecimal() and world_size.isdecimal() else (0, 1)


def running_distributed() -> Any:
    module = sys.modules.get("torch.distributed")  # only a program that has imported it can be using it
    return module if module and module.is_available() and module.is_initialized() else None


def agreed_commit(source: StrPath, commit: str) -> str:
    """Return the commit of a Hub repo that all ranks keep to, which is this one unless another rank came first."""
    if not (commit and (distributed := running_distributed())):
        return commit
    # The branch may move between one rank's look and the next. The first to look decides, and none waits:
    # torch's public collectives would hang a job whose ranks load one after another.
    address, shared = parse_address(source), distributed.distributed_c10d._get_default_store()
    return str(shared.compare_set(f"bopkit/{address.repo}@{address.revision}", "", commit).decode())
