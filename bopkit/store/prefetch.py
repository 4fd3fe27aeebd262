"""A shard folder on a server as a store. The main process fetches ahead in long ranges, and workers only decode."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.remote.folder import RemoteFolder
from bopkit.shards.manifest import index_file
from bopkit.storage.cache import DiskCache, checked_cache
from bopkit.storage.files import StrPath
from bopkit.store.downloads import SpanReader
from bopkit.store.shards import RUN_BYTES, ShardFolder, ShardRef, ShardSplit, Span

_THREADS = 32
_OFFSET_BITS = 40
_Refs = tuple[Any, ...]  # the `ShardRef`s of one item
_Place = tuple[str, int]  # a tar and an offset


class _RemoteSplit(ShardSplit):
    store: "RemoteShards"

    @cached_property
    def _large_images(self) -> tuple[Array, Array]:
        """The table, and its rows' places as single numbers, which rise."""
        *_, table, _ = self.read_index()
        return table, table["shard"].astype(np.int64) << _OFFSET_BITS | table["offset"].astype(np.int64)

    def ref_for(self, row: int, fields: Collection[str], needs_size: bool) -> ShardRef:
        ref = self.ref(row)
        if all(field in fields for field in self.fields if field in layout.MODALITIES):
            return ref
        (table, places), stored = self._large_images, self.index[row]
        start = int(stored["shard"]) << _OFFSET_BITS
        bounds = [(start + span.offset, start + span.offset + span.size) for span in ref.spans]
        images = [table[first:end].tolist() for first, end in places.searchsorted(bounds)]
        kept = {number for number, modality in enumerate(layout.MODALITIES) if modality in fields}
        if needs_size or stored["instances"] == 0:  # no masks have the picture's size too
            kept.add(min((image[3] for image in chain(*images)), default=0))
        pieces = (_without(span, inside, kept) for span, inside in zip(ref.spans, images, strict=True))
        return ref._replace(spans=tuple(chain(*pieces)))

    def prefetched(self, groups: Iterable[_Refs]) -> Iterator[_Refs]:
        """A view waits a window before it is requested, so that its neighbours are known, and one more after."""
        window = self.mixing.run * self.mixing.window
        queue = _Queue(self.store.reader)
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
    reader: SpanReader

    def __init__(self, source: StrPath, cache: StrPath | None, cache_gb: float, commit: str | None) -> None:
        folder, limit_bytes = (None, 0) if cache is None else checked_cache(cache, cache_gb)
        self.remote = RemoteFolder(source, folder, commit)
        super().__init__(self.remote.root, self.remote.address.shown)
        self.manifest, self.revision = self.remote.manifest, self.remote.commit
        tars = (version for split in self.splits.values() for version in split.tar_versions)
        self.reader = SpanReader(self.remote, DiskCache(folder, limit_bytes, tars) if folder else None)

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


def _without(whole: Span, images: list[tuple[int, ...]], kept: set[int]) -> Iterator[Span]:
    """Yield what is left of a span without those of its large images whose modality is not kept."""
    start, before = whole.offset, 0
    for _, offset, size, modality, crc32_before, crc32_after in images:
        if modality not in kept:
            if offset > start:
                yield Span(start, offset - start, crc32_before, before, whole)
            start, before = offset + size, crc32_after
    if start == whole.offset:
        yield whole
    elif start < whole.offset + whole.size:
        yield Span(start, whole.offset + whole.size - start, whole.crc32, before, whole)


def _delayed(groups: Iterable[_Refs], at_first: int, at_most: int) -> Iterator[_Refs]:
    """Take items some samples ahead of handing them on. An image's instances count as one sample."""
    waiting: deque[tuple[_Refs, int]] = deque()
    held, lead = 0, at_first
    for refs in groups:
        samples = 0 if refs and waiting and waiting[-1][0] == refs else max(1, len(refs))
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
    def __init__(self, reader: SpanReader) -> None:
        self._reader, self._threads, self._is_abandoned = reader, ThreadPoolExecutor(_THREADS), False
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
            for span, data in self._reader.read_spans(path, list(wanted)):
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
