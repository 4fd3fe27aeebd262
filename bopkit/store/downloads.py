"""Spans of a remote folder's tars, from the cache if they are there and else from the server."""

from collections.abc import Iterator
from dataclasses import dataclass

from bopkit.remote.folder import RemoteFolder
from bopkit.storage.cache import DiskCache
from bopkit.store.shards import ShardRef, Span

_PACK_BYTES = 1 << 27  # of a tar


@dataclass(slots=True)
class SpanReader:
    """It holds no index, so a worker process can have one."""

    remote: RemoteFolder
    cache: DiskCache | None
    keeps_spans: bool = True

    def filled(self, ref: ShardRef) -> ShardRef:
        """Fetch one view's bytes, unless the reference has them."""
        pieces = (data for span in ref.spans for _, data in self.read_spans(ref.path, [span]))
        return ref if ref.data else ref._replace(data=tuple(pieces))

    def read_spans(self, path: str, spans: list[Span]) -> Iterator[tuple[Span, bytes]]:
        """Yield spans that follow one another, as they arrive. Checksums decide what is cached; readers check again."""
        name = path.removeprefix(f"{self.remote.address.shown}/")
        missing: dict[Span, None] = {}
        for span in spans:
            if data := self._cached(name, span):
                yield span, data
            else:
                missing[span] = None
        if not missing:
            return
        run = spans[spans.index(next(iter(missing))) : spans.index(next(reversed(missing))) + 1]
        pieces = self.remote.read_pieces(name, run[0].offset, [span.size for span in run])
        for span, data in zip(run, pieces, strict=True):
            if span in missing:
                yield span, data
                if self.cache and self.keeps_spans and span.is_sound(data):
                    self.cache.put(*self._place(name, span), [data])

    def _cached(self, name: str, span: Span) -> bytes | None:
        for kept in filter(None, (span, span.whole)):
            if self.cache and (entry := self.cache.get(*self._place(name, kept))) is not None:
                data = entry[span.offset - kept.offset :][: span.size].tobytes()
                return data if span.is_sound(data) else None
        return None

    def _place(self, name: str, span: Span) -> tuple[str, bytes]:
        pack = f"{self.remote.manifest.files[name].sha256}/from-{span.offset // _PACK_BYTES}"
        return pack, b"%d %d" % (span.offset, span.size)
