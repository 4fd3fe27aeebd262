"""How far an epoch has come, in a form that other numbers of ranks and workers can go on from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bopkit.errors import BopkitError


@dataclass(frozen=True, slots=True)
class Position:
    """Ranks move in step, so what one has taken tells what all have."""

    earlier: tuple[tuple[int, int], ...] = ()  # the world size and the items each rank took, before it changed
    taken: int = 0  # by each rank since then

    def as_state(self, world_size: int) -> list[list[int]]:
        return [*map(list, self.earlier), [world_size, self.taken]]

    @classmethod
    def from_state(cls, stages: Any, world_size: int) -> "Position":
        *earlier, (last_size, taken) = ((int(size), int(count)) for size, count in stages)
        if any(size < 1 or count < 0 for size, count in (*earlier, (last_size, taken))):
            raise ValueError("its counts are impossible")
        if last_size == world_size:
            return cls(tuple(earlier), taken)
        return cls((*earlier, (last_size, taken)) if taken else tuple(earlier))


def read_state(state: Mapping[str, Any], own: Mapping[str, Any], world_size: int) -> tuple[int, Position]:
    """The epoch and the position in a state, which has to be of a dataset whose `own` settings are the same."""
    try:
        # A later commit with the very same samples will do, and so will a local copy.
        if other := [name for name, value in own.items() if state[name] != value and name != "revision"]:
            pinned = f" (those of @{state['revision']})" if state["revision"] else ""
            what = {"selection": f"other samples{pinned}"}.get(other[0], f"{other[0]}={state[other[0]]}")
            raise BopkitError(f"this state was saved with {what}", "Give `load` the same data and arguments as then.")
        return int(state["epoch"]), Position.from_state(state["taken"], world_size)
    except (KeyError, TypeError, ValueError) as error:
        raise BopkitError(f"this is not a loader's state ({error})", "Give what `state_dict()` returned.") from None
