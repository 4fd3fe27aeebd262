"""Turning references into items. This is all that a worker process gets, so it needs no index."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bopkit.bop.layout import FIELDS, MODALITIES
from bopkit.loader.pixels import Pixels
from bopkit.loader.sample import build_sample
from bopkit.loader.training.crops import Subject, build_crop
from bopkit.loader.training.placement import Crop
from bopkit.loader.training.recipe import TrainingRecipe
from bopkit.model import Conditions
from bopkit.storage.ahead import map_ahead
from bopkit.store.refs import ViewRef

if TYPE_CHECKING:
    from bopkit.loader.cache.views import ViewCache

_PLAIN = TrainingRecipe()


class ItemRef(NamedTuple):
    """Where one item is stored."""

    views: tuple[ViewRef, ...]
    conditions: tuple[Conditions, ...]  # for each view
    subject: Subject | None = None  # of a crop
    seed: int = 0
    epoch: int = 0
    unit: int = 0  # the place of its image or group among those chosen
    siblings: tuple[Subject, ...] = ()  # with a cache: what all of the image's crops show

    def generator(self, key: str, purpose: str = "") -> np.random.Generator:
        """Return random numbers that depend on the seed, the epoch, the item's key and the purpose, and no more."""
        digest = hashlib.shake_128(f"{self.seed}/{self.epoch}/{key}/{purpose}".encode()).digest(16)
        return np.random.default_rng(int.from_bytes(digest, "little"))


@dataclass(frozen=True, slots=True)
class Decoder:
    """What to make of each item."""

    fields: list[str]
    crop: Crop | None
    groups: bool
    transform: Callable[[Any], Any] | None
    threads: int = 1
    packs_masks: bool = False  # leaves them as `MaskStack`s, unless a crop or a transform needs their pixels
    recipe: TrainingRecipe = _PLAIN
    cache: "ViewCache | None" = None

    @property
    def fields_read(self) -> list[str]:
        """The stored fields that an item is made from. Backgrounds need masks that may not be given out."""
        return list(dict.fromkeys([*self.fields, "mask_visib"])) if self.recipe.backgrounds else self.fields

    def decode(self, refs: Iterable[ItemRef]) -> Iterator[Any]:
        """The transform runs in the caller's thread and in order, so that its random numbers can be repeated."""
        by_image = (
            (list(run) for _, run in groupby(refs, attrgetter("views"))) if self.crop else ([ref] for ref in refs)
        )
        is_threaded = self._gains_from_threads()
        for items in _in_threads(self._items, by_image, self.threads) if is_threaded else map(self._items, by_image):
            for item in items:
                yield self.transform(item) if self.transform else item

    def _gains_from_threads(self) -> bool:
        """A group can take a gigabyte, and a pool refuses work for a thread that outlives the main one."""
        has_images = not set(self.fields).isdisjoint(MODALITIES)
        return self.threads > 1 and has_images and not self.groups and current_thread() is main_thread()

    def _items(self, refs: list[ItemRef]) -> list[Any]:
        """Decode the items of one image or group."""
        first = refs[0]
        views = [self.cache.pixels(ref, first.unit) if self.cache else Pixels(ref.open()) for ref in first.views]
        if self.crop:
            subjects = first.siblings or [ref.subject for ref in refs if ref.subject]
            views[0].reaches = [self.crop.reach(subject.box_px(views[0].view)) for subject in subjects]
            what = self.fields, first.conditions[0], self.crop, self.recipe
            return [build_crop(views[0], ref.subject, *what, ref.generator) for ref in refs if ref.subject]
        shared: dict[object, Any] | None = {} if self.groups else None
        packs = self.packs_masks and not self.transform
        samples: list[Any] = []
        for pixels, conditions in zip(views, first.conditions, strict=True):
            samples.append(build_sample(pixels, self.fields, conditions, shared, packs))
            self.recipe.complete_frame(samples[-1], pixels, first.generator)
        return [guard_shared(samples)] if self.groups else samples


def guard_shared(group: list[Any]) -> list[Any]:
    """Make a group's images read-only. Its samples share them, so a change in place would be made many times."""
    for sample in group:
        for field in sample.keys() & FIELDS:
            if isinstance(sample[field], np.ndarray):
                sample[field].flags.writeable = False
    return group


def _in_threads(function: Callable[[Any], Any], tasks: Iterator[Any], threads: int) -> Iterator[Any]:
    pool = ThreadPoolExecutor(threads)
    try:
        yield from map_ahead(pool, function, tasks, threads + 1)
    finally:
        pool.shutdown(wait=False)
