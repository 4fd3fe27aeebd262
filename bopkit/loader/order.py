"""The order of an epoch. It comes from a hash, so no version of NumPy changes it."""

import hashlib
from collections.abc import Iterator

import numpy as np

from bopkit.geometry.arrays import Array

OPEN_GROUPS = 8


def shuffled(positions: Array, groups: Array, seed: int, epoch: int) -> Iterator[int]:
    """Take the groups (shards or scenes) in a random order, a few at a time, and mix their samples."""
    members = np.split(positions, np.flatnonzero(np.diff(groups[positions])) + 1)
    turns = _permutation(len(members), f"{seed}/{epoch}")
    # Windows of even size: a last one with a single scene would not be mixed at all.
    for number, window in enumerate(np.array_split(turns, -(-len(turns) // OPEN_GROUPS))):
        mixed = np.concatenate([members[turn] for turn in window])
        yield from mixed[_permutation(len(mixed), f"{seed}/{epoch}/{number}")].tolist()


def _permutation(count: int, label: str) -> Array:
    draws = np.frombuffer(hashlib.shake_128(label.encode()).digest(8 * count), "<u8")
    return np.argsort(draws, kind="stable")
