"""Samples from a remote shard folder. The main process fetches ahead in long ranges, and workers only decode."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

from isal import isal_zlib

from bopkit.bop import layout
from bopkit.loader.shard_source import RUN_BYTES, ShardAddress, ShardSource, Span
from bopkit.loader.sources import Ticket
from bopkit.remote.cache import SpanCache
from bopkit.remote.folder import RemoteFolder
from bopkit.shards.manifest import index_file

_THREADS = 16
_Place = tuple[str, int]  # a tar and an offset


@dataclass(slots=True)
class _Slot:
    """A span that tickets in the queue need."""

    span: Span
    users: int = 0
    future: "Future[dict[int, bytes]] | None" = None


class RemoteSource(ShardSource):
    def __init__(self, folder: RemoteFolder, split: str, cache: SpanCache | None) -> None:
        root = folder.fetch([index_file(split), layout.manifest_file(split), layout.DATASET_INFO])
        super().__init__(root, folder.manifest, split, folder.address.shown)
        self.revision, self._folder, self._cache = folder.commit, folder, cache

    def fetched(self, tickets: Iterable[Ticket]) -> Iterator[Ticket]:
        """A ticket waits a window before it is requested, so that its neighbours are known, and one more after."""
        window = self.mixing.run * self.mixing.window
        known: deque[Ticket] = deque()
        requested: deque[Ticket] = deque()
        threads = ThreadPoolExecutor(_THREADS)
        queue = _Queue(self, threads)
        try:
            for ticket in tickets:
                known.append(queue.register(ticket))
                if len(known) > window // len(ticket.addresses):
                    requested.append(queue.request(known.popleft()))
                if len(requested) > max(1, window // len(ticket.addresses)):
                    yield queue.fill(requested.popleft())
            requested += map(queue.request, known)
            yield from map(queue.fill, requested)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def read_run(self, path: str, spans: list[Span]) -> dict[int, bytes]:
        """Spans that follow one another, by offset. Checksums decide what is cached; readers check them again."""
        name = path.removeprefix(f"{self.location}/")
        sha256 = self._folder.manifest["files"][name]["sha256"]
        found = {span: self._cache.get(sha256, span.offset) for span in spans} if self._cache else {}
        pieces = {span.offset: data for span, data in found.items() if data and isal_zlib.crc32(data) == span.crc32}
        if missing := [span for span in spans if span.offset not in pieces]:
            start = missing[0].offset
            run = self._folder.read(name, start, missing[-1].offset + missing[-1].size - start)
            pieces |= {span.offset: run[span.offset - start : span.offset - start + span.size] for span in missing}
            if self._cache:
                sound = (span for span in missing if isal_zlib.crc32(pieces[span.offset]) == span.crc32)
                self._cache.put(sha256, {span.offset: pieces[span.offset] for span in sound})
        return pieces


class _Queue:
    def __init__(self, source: RemoteSource, threads: ThreadPoolExecutor) -> None:
        self._source, self._threads = source, threads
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
            run = deque([self._by_start[path, span.offset]])
            if run[0].future:
                continue
            start, end = span.offset, span.offset + span.size
            while end - start < 3 * RUN_BYTES // 2:
                if (slot := self._by_end.get((path, start))) and not slot.future:
                    run.appendleft(slot)
                    start = slot.span.offset
                elif (slot := self._by_start.get((path, end))) and not slot.future:
                    run.append(slot)
                    end += slot.span.size
                else:
                    break
            future = self._threads.submit(self._source.read_run, path, [slot.span for slot in run])
            for slot in run:
                slot.future = future
        return ticket

    def fill(self, ticket: Ticket) -> Ticket:
        addresses = cast(tuple[ShardAddress, ...], ticket.addresses)
        filled = (each._replace(data=tuple(self._take(each.path, span) for span in each.spans)) for each in addresses)
        return ticket._replace(addresses=tuple(filled))

    def _take(self, path: str, span: Span) -> bytes:
        slot = self._by_start[path, span.offset]
        assert slot.future is not None
        slot.users -= 1
        if slot.users:
            return slot.future.result()[span.offset]
        del self._by_start[path, span.offset], self._by_end[path, span.offset + span.size]
        return slot.future.result().pop(span.offset)


def _spans(ticket: Ticket) -> Iterator[tuple[str, Span]]:
    return ((each.path, span) for each in cast(tuple[ShardAddress, ...], ticket.addresses) for span in each.spans)
