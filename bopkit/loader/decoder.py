"""Turning tickets into items. This is all that a worker process gets, so it needs no index."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from threading import current_thread, main_thread
from typing import Any

from bopkit.bop.layout import MODALITIES
from bopkit.loader.crops import Crop, cut_instance
from bopkit.loader.sample import build_sample
from bopkit.loader.sources import Ticket


@dataclass(frozen=True, slots=True)
class Decoder:
    fields: list[str]
    crop: Crop | None
    groups: bool
    transform: Callable[[Any], Any] | None
    threads: int = 1
    packs_masks: bool = False  # leaves them as `MaskStack`s, unless a crop or a transform needs their pixels

    def decode(self, tickets: Iterable[Ticket]) -> Iterator[Any]:
        """The transform runs in the caller's thread and in order, so that its random numbers can be repeated."""
        by_image = (list(own) for _, own in groupby(tickets, _image_of)) if self.crop else ([each] for each in tickets)
        is_threaded = self._gains_from_threads()
        for items in _in_threads(self._items, by_image, self.threads) if is_threaded else map(self._items, by_image):
            for item in items:
                yield self.transform(item) if self.transform else item

    def __getitems__(self, tickets: list[Ticket]) -> list[Any]:
        """How torch asks for a batch."""
        return list(self.decode(tickets))

    def _gains_from_threads(self) -> bool:
        """A group can take a gigabyte, and a pool refuses work for a thread that outlives the main one."""
        has_images = not set(self.fields).isdisjoint(MODALITIES)
        return self.threads > 1 and has_images and not self.groups and current_thread() is main_thread()

    def _items(self, tickets: list[Ticket]) -> list[Any]:
        """Of tickets that share their addresses."""
        shared: dict[object, Any] | None = {} if self.groups else None
        packs = self.packs_masks and not (self.crop or self.transform)
        pairs = zip(tickets[0].addresses, tickets[0].conditions, strict=True)
        samples: list[Any] = [build_sample(address.open(), self.fields, own, shared, packs) for address, own in pairs]
        if self.crop:
            return [cut_instance(samples[0], each.instance or 0, self.crop) for each in tickets]
        return [samples] if self.groups else samples


def _image_of(ticket: Ticket) -> object:
    return ticket.addresses


def _in_threads(function: Callable[[Any], Any], tasks: Iterator[Any], threads: int) -> Iterator[Any]:
    """Like `map`, a few results ahead. If the tasks end in an error, the results before it still come."""
    running: deque[Future[Any]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while True:
            try:
                running.append(pool.submit(function, next(tasks)))
            except Exception as end:
                yield from (future.result() for future in running)
                if isinstance(end, StopIteration):
                    return
                raise
            if len(running) > threads + 1:
                yield running.popleft().result()
    finally:
        pool.shutdown(wait=False)
