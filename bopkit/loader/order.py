"""The order of an epoch, who takes which part, and how far they have come.

The order comes from a hash, so no version of NumPy changes it.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array
from bopkit.store.refs import Mixing


def shuffled(count: int, mixing: Mixing, seed: int, epoch: int) -> Array:
    runs = count // mixing.run + 2
    draws = np.frombuffer(hashlib.shake_128(f"{seed}/{epoch}".encode()).digest(4 * (1 + runs + count)), "<u4")
    run_of = (np.arange(count) + (0 if mixing.keeps_cuts else int(draws[0]) % mixing.run)) // mixing.run
    turns = np.argsort(np.argsort(draws[1 : 1 + runs], kind="stable"))
    # Windows of even size: a last one with a single run would not be mixed at all.
    window_of = (turns * -(-runs // mixing.window) // runs).astype(np.uint64)
    # Window, draw and place in one number: it sorts quickly, and has no ties for a library to break.
    place_bits = count.bit_length()
    draw_bits = min(32, 64 - place_bits - runs.bit_length())
    keys = (window_of[run_of] << draw_bits | draws[1 + runs :] >> (32 - draw_bits)) << place_bits
    keys |= np.arange(count, dtype=np.uint64)
    keys.sort()
    places: Array = (keys & (2**place_bits - 1)).astype(np.int64)
    return places


def shares(order: Array, world_size: int) -> list[Array]:
    """Cut one stretch for each rank. The first may be one longer than the last."""
    return np.array_split(order, world_size)


def remainder(order: Array, history: Iterable[tuple[int, int]]) -> Array:
    """Return what is left after stages in each of which so many ranks took so many items each."""
    for world_size, taken in history:
        order = np.concatenate([share[taken:] for share in shares(order, world_size)])
    return order


@dataclass(frozen=True, slots=True)
class Position:
    """How far an epoch has come. Ranks move in step, so what one has taken tells what all have."""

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


def read_state(state: Mapping[str, Any], settings: Mapping[str, Any], world_size: int) -> tuple[int, Position]:
    """Return the epoch and the position in a state, which has to be of a dataset with the same `settings`."""
    try:
        # A later commit with the very same samples will do, and so will a local copy.
        if other := [name for name, value in settings.items() if state[name] != value and name != "revision"]:
            pinned = f" (those of @{state['revision']})" if state["revision"] else ""
            what = {"selection": f"other samples{pinned}"}.get(other[0], f"{other[0]}={state[other[0]]}")
            raise BopkitError(f"this state was saved with {what}", "Give `load` the same data and arguments as then.")
        return int(state["epoch"]), Position.from_state(state["taken"], world_size)
    except (KeyError, TypeError, ValueError) as error:
        raise BopkitError(f"this is not a loader's state ({error})", "Give what `state_dict()` returned.") from None
