"""A shard folder on a server as a store. The main process fetches ahead in long ranges, and workers only decode."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from isal import isal_zlib

from bopkit.bop import layout
from bopkit.errors import DataError
from bopkit.remote.cache import SpanCache
from bopkit.remote.folder import RemoteFolder
from bopkit.shards.manifest import index_file
from bopkit.storage.files import StrPath
from bopkit.store.shards import RUN_BYTES, ShardFolder, ShardRef, ShardSplit, Span

_THREADS = 16
_Refs = tuple[Any, ...]  # the `ShardRef`s of one item
_Place = tuple[str, int]  # a tar and an offset


class _RemoteSplit(ShardSplit):
    store: "RemoteShards"

    def prefetched(self, groups: Iterable[_Refs]) -> Iterator[_Refs]:
        """A view waits a window before it is requested, so that its neighbours are known, and one more after."""
        window = self.mixing.run * self.mixing.window
        queue = _Queue(self.store)
        try:
            known = _delayed(map(queue.register, groups), window, window)
            # At first fewer are requested, or the first sample would share the line with all of the next window.
            yield from map(queue.fill, _delayed(map(queue.request, known), window // 4, window))
            queue.finish()
        finally:
            queue.abandon()


class RemoteShards(ShardFolder):
    """A shard folder on the Hub or a web server, with a cache if one is given."""

    remote: RemoteFolder

    def __init__(self, source: StrPath, cache: Path | None, cache_gb: float, commit: str | None) -> None:
        self.remote = RemoteFolder(source, cache, commit)
        super().__init__(self.remote.root, self.remote.address.shown)
        self.manifest, self.revision = self.remote.manifest, self.remote.commit
        self._cache = None if cache is None else SpanCache(cache, int(cache_gb * 1e9))

    @cached_property
    def splits(self) -> Mapping[str, ShardSplit]:
        return {name: _RemoteSplit(self, name) for name in self.manifest.splits}

    @property
    def default_name(self) -> str:
        return (self.remote.address.repo or self.location).rpartition("/")[2]

    def fetch_descriptions(self, splits: Iterable[ShardSplit]) -> None:
        names = (name(split.name) for split in splits for name in (index_file, layout.manifest_file))
        self.remote.fetch([layout.DATASET_INFO, *names])

    def path(self, name: str) -> Path:
        return self.remote.fetch([name]) / name

    def read_spans(self, path: str, spans: list[Span]) -> Iterator[tuple[Span, bytes]]:
        """Yield spans that follow one another, as they arrive. Checksums decide what is cached; readers check again."""
        name = path.removeprefix(f"{self.location}/")
        sha256 = self.manifest.files[name].sha256
        missing, sound = set(), {}
        for span in spans:
            if self._cache and (data := self._cache.get(sha256, span.offset)) and isal_zlib.crc32(data) == span.crc32:
                yield span, data
            else:
                missing.add(span)
        if not missing:
            return
        run = spans[spans.index(min(missing)) : spans.index(max(missing)) + 1]
        pieces = self.remote.read_pieces(name, run[0].offset, [span.size for span in run])
        for span, data in zip(run, pieces, strict=True):
            if span in missing:
                yield span, data
                if self._cache and isal_zlib.crc32(data) == span.crc32:
                    sound[span.offset] = data
        if self._cache:
            self._cache.put(sha256, sound)


def _delayed(groups: Iterable[_Refs], at_first: int, at_most: int) -> Iterator[_Refs]:
    """Take items some samples ahead of handing them on. An image's instances count as one sample."""
    waiting: deque[tuple[_Refs, int]] = deque()
    held, lead = 0, at_first
    for refs in groups:
        samples = 0 if waiting and waiting[-1][0] == refs else len(refs)
        waiting.append((refs, samples))
        held += samples
        while len(waiting) > 2 and held > lead:
            first, samples = waiting.popleft()
            held, lead = held - samples, min(at_most, lead + samples)
            yield first
    yield from (refs for refs, _ in waiting)


@dataclass(slots=True)
class _Slot:
    """A span that items in the queue need."""

    span: Span
    users: int = 0
    is_requested: bool = False
    data: "Future[bytes]" = field(default_factory=Future)


class _Queue:
    def __init__(self, store: RemoteShards) -> None:
        self._store, self._threads, self._is_abandoned = store, ThreadPoolExecutor(_THREADS), False
        self._by_start: dict[_Place, _Slot] = {}
        self._by_end: dict[_Place, _Slot] = {}

    def register(self, refs: _Refs) -> _Refs:
        for path, span in _spans(refs):
            slot = self._by_start.setdefault((path, span.offset), _Slot(span))
            self._by_end[path, span.offset + span.size] = slot
            slot.users += 1
        return refs

    def request(self, refs: _Refs) -> _Refs:
        for path, span in _spans(refs):
            if not self._by_start[path, span.offset].is_requested:
                run = self._run_around(path, span)
                for slot in run:
                    slot.is_requested = True
                self._threads.submit(self._download, path, {slot.span: slot.data for slot in run})
        return refs

    def fill(self, refs: _Refs) -> _Refs:
        return tuple(ref._replace(data=tuple(self._take(ref, span) for span in ref.spans)) for ref in refs)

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
            for span, data in self._store.read_spans(path, list(wanted)):
                wanted.pop(span).set_result(data)
                if self._is_abandoned:
                    return
        except Exception as error:  # raised when the pass comes to a sample that is lost
            for future in wanted.values():
                future.set_exception(error)

    def _take(self, ref: ShardRef, span: Span) -> bytes:
        path = ref.path
        slot = self._by_start[path, span.offset]
        slot.users -= 1
        if not slot.users:
            del self._by_start[path, span.offset], self._by_end[path, span.offset + span.size]
        try:
            return slot.data.result()
        except DataError as error:
            key = layout.sample_key(ref.scene_id, ref.im_id, ref.sensor)
            raise DataError(f"this sample is damaged: {error.cause}", error.hint, path, key) from None


def _spans(refs: _Refs) -> Iterator[tuple[str, Span]]:
    return ((ref.path, span) for ref in refs for span in ref.spans)
