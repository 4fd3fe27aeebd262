"""The order of an epoch, and who takes which part. It comes from a hash, so no version of NumPy changes it."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Array


class Mixing(NamedTuple):
    """Stored neighbours stay together in runs, which are quick to read, and a few runs at a time are mixed."""

    run: int  # samples
    window: int  # runs
    keeps_cuts: bool = False  # for runs that are units of the file, and must not be cut elsewhere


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
    """One stretch for each rank. The first may be one longer than the last."""
    return np.array_split(order, world_size)


def remainder(order: Array, history: Iterable[tuple[int, int]]) -> Array:
    """What is left after stages in each of which so many ranks took so many items each."""
    for world_size, taken in history:
        order = np.concatenate([share[taken:] for share in shares(order, world_size)])
    return order
