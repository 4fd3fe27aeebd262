"""Samples from a remote shard folder. The main process fetches ahead in long ranges, and workers only decode."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import cast

from isal import isal_zlib

from bopkit.bop import layout
from bopkit.errors import DataError
from bopkit.loader.shard_source import RUN_BYTES, ShardAddress, ShardSource, Span
from bopkit.loader.sources import Ticket
from bopkit.remote.cache import SpanCache
from bopkit.remote.folder import RemoteFolder
from bopkit.shards.manifest import index_file
from bopkit.shards.views import sample_key

_THREADS = 16
_Place = tuple[str, int]  # a tar and an offset


class RemoteSource(ShardSource):
    def __init__(self, folder: RemoteFolder, split: str, cache: SpanCache | None) -> None:
        root = folder.fetch([index_file(split), layout.manifest_file(split), layout.DATASET_INFO])
        super().__init__(root, folder.manifest, split, folder.address.shown)
        self.revision, self._folder, self._cache = folder.commit, folder, cache

    def fetched(self, tickets: Iterable[Ticket]) -> Iterator[Ticket]:
        """A ticket waits a window before it is requested, so that its neighbours are known, and one more after."""
        window = self.mixing.run * self.mixing.window
        queue = _Queue(self)
        try:
            known = _delayed(map(queue.register, tickets), window, window)
            # At first fewer are requested, or the first sample would share the line with all of the next window.
            yield from map(queue.fill, _delayed(map(queue.request, known), window // 4, window))
            queue.finish()
        finally:
            queue.abandon()

    def read_spans(self, path: str, spans: list[Span]) -> Iterator[tuple[Span, bytes]]:
        """Spans that follow one another, as they arrive. Checksums decide what is cached; readers check them again."""
        name = path.removeprefix(f"{self.location}/")
        sha256 = self._folder.manifest["files"][name]["sha256"]
        missing, sound = set(), {}
        for span in spans:
            if self._cache and (data := self._cache.get(sha256, span.offset)) and isal_zlib.crc32(data) == span.crc32:
                yield span, data
            else:
                missing.add(span)
        if not missing:
            return
        run = spans[spans.index(min(missing)) : spans.index(max(missing)) + 1]
        pieces = self._folder.read_pieces(name, run[0].offset, [span.size for span in run])
        for span, data in zip(run, pieces, strict=True):
            if span in missing:
                yield span, data
                if self._cache and isal_zlib.crc32(data) == span.crc32:
                    sound[span.offset] = data
        if self._cache:
            self._cache.put(sha256, sound)


def _delayed(tickets: Iterable[Ticket], at_first: int, at_most: int) -> Iterator[Ticket]:
    """Take tickets some samples ahead of handing them on. An image's instances count as one sample."""
    waiting: deque[tuple[Ticket, int]] = deque()
    held, lead = 0, at_first
    for ticket in tickets:
        samples = 0 if waiting and waiting[-1][0].addresses == ticket.addresses else len(ticket.addresses)
        waiting.append((ticket, samples))
        held += samples
        while len(waiting) > 2 and held > lead:
            first, samples = waiting.popleft()
            held, lead = held - samples, min(at_most, lead + samples)
            yield first
    yield from (ticket for ticket, _ in waiting)


@dataclass(slots=True)
class _Slot:
    """A span that tickets in the queue need."""

    span: Span
    users: int = 0
    is_requested: bool = False
    data: "Future[bytes]" = field(default_factory=Future)


class _Queue:
    def __init__(self, source: RemoteSource) -> None:
        self._source, self._threads, self._is_abandoned = source, ThreadPoolExecutor(_THREADS), False
        self._by_start: dict[_Place, _Slot] = {}
        self._by_end: dict[_Place, _Slot] = {}

    def register(self, ticket: Ticket) -> Ticket:
        for path, span in _spans(ticket):
            slot = self._by_start.setdefault((path, span.offset), _Slot(span))
            self._by_end[path, span.offset + span.size] = slot
            slot.users += 1
        return ticket

    def request(self, ticket: Ticket) -> Ticket:
        for path, span in _spans(ticket):
            if not self._by_start[path, span.offset].is_requested:
                run = self._run_around(path, span)
                for slot in run:
                    slot.is_requested = True
                self._threads.submit(self._download, path, {slot.span: slot.data for slot in run})
        return ticket

    def fill(self, ticket: Ticket) -> Ticket:
        addresses = cast(tuple[ShardAddress, ...], ticket.addresses)
        filled = (each._replace(data=tuple(self._take(each, span) for span in each.spans)) for each in addresses)
        return ticket._replace(addresses=tuple(filled))

    def finish(self) -> None:
        """Wait until the last pieces are in the cache."""
        self._threads.shutdown()

    def abandon(self) -> None:
        self._is_abandoned = True
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run_around(self, path: str, span: Span) -> deque[_Slot]:
        run = deque([self._by_start[path, span.offset]])
        start, end = span.offset, span.offset + span.size
        while end - start < 3 * RUN_BYTES // 2:
            if (slot := self._by_end.get((path, start))) and not slot.is_requested:
                run.appendleft(slot)
                start = slot.span.offset
            elif (slot := self._by_start.get((path, end))) and not slot.is_requested:
                run.append(slot)
                end += slot.span.size
            else:
                break
        return run

    def _download(self, path: str, wanted: "dict[Span, Future[bytes]]") -> None:
        try:
            for span, data in self._source.read_spans(path, list(wanted)):
                wanted.pop(span).set_result(data)
                if self._is_abandoned:
                    return
        except Exception as error:  # raised when the pass comes to a sample that is lost
            for future in wanted.values():
                future.set_exception(error)

    def _take(self, address: ShardAddress, span: Span) -> bytes:
        path = address.path
        slot = self._by_start[path, span.offset]
        slot.users -= 1
        if not slot.users:
            del self._by_start[path, span.offset], self._by_end[path, span.offset + span.size]
        try:
            return slot.data.result()
        except DataError as error:
            key = sample_key(address.scene_id, address.im_id, address.sensor)
            raise DataError(f"this sample is damaged: {error.cause}", error.hint, path, key) from None


def _spans(ticket: Ticket) -> Iterator[tuple[str, Span]]:
    return ((each.path, span) for each in cast(tuple[ShardAddress, ...], ticket.addresses) for span in each.spans)
