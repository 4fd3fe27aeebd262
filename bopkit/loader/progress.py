"""The epoch, where its passes start, and how far the training loop has come in it."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from bopkit.errors import BopkitError

Stages = tuple[tuple[int, int], ...]  # a world size, and the items that each rank took before it changed
_MIRROR_NUMBERS = 1024


class Start(NamedTuple):
    """Where the next pass starts. Ranks move in step, so what one has taken tells what all have."""

    epoch: int = 0
    stages: Stages = ()

    def after(self, world_size: int, taken: int) -> "Start":
        """Return the place that each of so many ranks reaches with so many more items. It ends in their stage."""
        if self.stages and self.stages[-1][0] == world_size:
            return Start(self.epoch, (*self.stages[:-1], (world_size, self.stages[-1][1] + taken)))
        return Start(self.epoch, (*(stage for stage in self.stages if stage[1]), (world_size, taken)))


@dataclass(eq=False, slots=True)
class _Pass:
    start: Start
    is_batched: bool
    taken: int = 0
    steps: int = 0
    is_open: bool = True


class Progress:
    """Tells the training loop's pass from the others, such as a look at the first batch or pictures for a log."""

    def __init__(self) -> None:
        self._start, self._changes = Start(), 0
        self._passes: list[_Pass] = []  # the one that moved last is at the end
        self._is_uncounted = False
        # A DataLoader's persistent workers have copies of this object, and read in shared memory what has changed.
        self._mirror: Any = None
        self._mirror_owner = 0
        _ALIVE.add(self)

    @property
    def start(self) -> Start:
        if self._mirror is None or not _is_worker():
            return self._start
        _, _, epoch, count = self._mirror[:4]
        numbers = self._mirror[4 : 4 + 2 * count]
        return Start(epoch, tuple(zip(numbers[::2], numbers[1::2], strict=True)))

    @property
    def changes(self) -> int:
        """How often the program has set the epoch or loaded a state."""
        return self._changes if self._mirror is None or not _is_worker() else int(self._mirror[1])

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._start.epoch:
            self._start, self._passes = Start(epoch), []
        self._changes, self._is_uncounted = self._changes + 1, False
        self._publish(is_afresh=True)

    def go_to(self, start: Start) -> None:
        self._start, self._passes = start, []
        self.set_epoch(start.epoch)

    def note_uncounted(self) -> None:
        """Note that items went to a reader that does not say which of them reached the loop."""
        self._is_uncounted = True
        if self._mirror is not None and _is_worker():
            self._mirror[0] = 1

    @contextmanager
    def one_pass(self, length: int, is_batched: bool) -> Iterator[Callable[[int], None]]:
        """Give a function to call with the number of items, each time that some of the `length` are handed over."""
        this, passes = _Pass(self._start, is_batched), self._passes

        def end(is_whole: bool) -> None:
            if not this.is_open:
                return
            this.is_open = False
            counts = is_whole or this.steps > 1  # one that is dropped after its first step was a look
            others = [other for other in passes if other is not this]
            earlier = [other for other in others if other.is_open or other.is_batched != is_batched]
            passes[:] = [*earlier, this] if counts else others
            if is_whole and passes is self._passes:  # unless the epoch or the state has been set meanwhile
                self._start = self._start._replace(stages=())
                self._publish()

        def advance(count: int) -> None:
            this.taken, this.steps = this.taken + count, this.steps + 1
            passes[:] = [*(other for other in passes if other is not this), this]
            if this.taken >= length and this.steps > 1:  # a loop that counts its steps does not ask for more
                end(is_whole=True)

        try:
            yield advance
            end(is_whole=True)
        finally:
            end(is_whole=False)

    def reached(self, world_size: int) -> Start:
        """Return where the training loop stands. If there is a pass in batches, that is the loop's."""
        passes = list(self._passes)
        if not passes:
            if not _is_worker() and (self._is_uncounted or (self._owns_mirror and self._mirror[0])):
                cause = "cannot count what a plain DataLoader or webdataset has given the loop"
                raise BopkitError(cause, "Use `bopkit.torch.dataloader(data)`, or take the state just after set_epoch.")
            return self.start.after(world_size, 0)
        loop = ([each for each in passes if each.is_batched] or passes)[-1]
        rivals = (each for each in passes if each is not loop and each.is_open and each.steps > 1)
        if any(rival.is_batched == loop.is_batched or loop.steps == 1 for rival in rivals):
            cause = "two passes over this dataset have begun, and either could be the training loop"
            raise BopkitError(cause, "Delete the iterator that you are done with, or `load` a dataset for each.")
        return loop.start.after(world_size, loop.taken)

    def __getstate__(self) -> dict[str, Any]:
        from multiprocessing.context import get_spawning_popen

        if get_spawning_popen() is None:  # an ordinary copy goes its own way
            return self.__dict__ | {"_start": self.start, "_passes": [], "_mirror": None, "_mirror_owner": 0}
        self._share()
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _ALIVE.add(self)

    @property
    def _owns_mirror(self) -> bool:
        return self._mirror_owner == os.getpid()

    def _share(self) -> None:
        """Make this process's mirror before it starts another process, which may be a worker."""
        if "torch.utils.data" in sys.modules and not (self._owns_mirror or _is_worker()):
            from multiprocessing.sharedctypes import RawArray

            self._mirror, self._mirror_owner = RawArray("q", _MIRROR_NUMBERS), os.getpid()
            self._publish()

    def _publish(self, is_afresh: bool = False) -> None:
        """The mirror holds whether a worker has given items, the changes, the epoch, and the stages."""
        if self._owns_mirror:
            epoch, stages = self._start
            numbers = [0 if is_afresh else self._mirror[0], self._changes, epoch, len(stages), *chain(*stages)]
            self._mirror[: len(numbers)] = numbers


def _is_worker() -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and module.get_worker_info() is not None


def _share_all() -> None:
    for progress in list(_ALIVE):
        progress._share()


_ALIVE: "weakref.WeakSet[Progress]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_share_all)


def read_state(state: Mapping[str, Any], settings: Mapping[str, Any]) -> Start:
    """Return the place in a state, which has to be of a dataset with the same `settings`."""
    try:
        # A later commit with the very same samples will do, and so will a local copy.
        saved = {"mixes_crops": False, **state}
        if other := [name for name, value in settings.items() if saved[name] != value and name != "revision"]:
            if other == ["mixes_crops"]:
                cause = "this state was saved by an earlier bopkit, which shuffled crops in another order"
                raise BopkitError(cause, f"Call set_epoch({state['epoch']}) in its place, to start that epoch again.")
            pinned = f" (those of @{state['revision']})" if state["revision"] else ""
            what = {"selection": f"other samples{pinned}"}.get(other[0], f"{other[0]}={state[other[0]]}")
            raise BopkitError(f"this state was saved with {what}", "Give `load` the same data and arguments as then.")
        stages = tuple((int(size), int(count)) for size, count in state["taken"])
        if not 0 < len(stages) < _MIRROR_NUMBERS // 4 or any(size < 1 or count < 0 for size, count in stages):
            raise ValueError("its counts are impossible")
        return Start(int(state["epoch"]), stages)
    except (KeyError, TypeError, ValueError) as error:
        raise BopkitError(f"this is not a loader's state ({error})", "Give what `state_dict()` returned.") from None
