"""The order of an epoch, and who takes which part of it.

The order comes from a hash, so no version of NumPy changes it.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bopkit.geometry.arrays import Array, Bools
from bopkit.store.refs import Mixing

CROP_GAP = 32  # between the crops of one image, so that a batch of this size has about one of each
_MOST_WAITING = 1024  # crops that are cut before their turn; an image with more than 32 is decoded again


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


def spread(images: Array) -> Array:
    """Return an order in which the crops of each image, given side by side, lie about `CROP_GAP` places apart.

    Images begin one after another, so that decoding is steady and few are open at a time. What would fall past the end
    comes first, so that the ends are mixed as well as the middle.
    """
    firsts = _run_starts(images[1:] != images[:-1])
    gap = min(CROP_GAP, int(np.count_nonzero(firsts == np.arange(len(firsts)))))
    return np.argsort((firsts + (np.arange(len(firsts)) - firsts) * gap) % len(firsts), kind="stable")


def by_image(images: Array) -> Array:
    """Return the order in which to decode: with each item, those of its image that are needed soon after it."""
    places = np.argsort(images, kind="stable")
    is_new = np.diff(images[places]) != 0
    stretches = (places - places[_run_starts(is_new)[: len(places)]]) // _MOST_WAITING
    due = places[_run_starts(is_new | (np.diff(stretches) != 0))[: len(places)]]
    return places[np.argsort(due, kind="stable")]


def restored(places: Array, items: Iterable[Any]) -> Iterator[Any]:
    """Yield items that arrive for these places in the order of their places."""
    waiting, wanted = {}, 0
    for place, item in zip(map(int, places), items, strict=True):
        waiting[place] = item
        while wanted in waiting:
            yield waiting.pop(wanted)
            wanted += 1


def _run_starts(is_new: Bools) -> Array:
    """Return where each element's run starts. `is_new` tells for all but the first whether they start one."""
    starts: Array = np.maximum.accumulate(np.arange(len(is_new) + 1) * np.append(True, is_new))
    return starts
