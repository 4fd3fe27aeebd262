"""Reading a zip by ranges, also one with zip64 records or in several volumes. The format is PKWARE's APPNOTE.TXT."""

import stat
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from isal import isal_zlib

from bopkit.errors import DataError, some
from bopkit.writing.pull.archives.sources import DOWNLOAD_AGAIN, SourceFile

SIGNATURE = b"PK\3\4"
MAX_MEMBER_BYTES = 4 << 30
MAX_GROWTH, FREELY_UNPACKED_BYTES = 100, 1 << 30  # past that many bytes, a zip may unpack to this many times its size

_END = struct.Struct("<4s4H2LH")
_LOCATOR = struct.Struct("<4sLQL")
_END64 = struct.Struct("<4sQ2H2L4Q")
_ENTRY = struct.Struct("<4s4x2H4x3L4H2x2L")
_LOCAL_HEADER = struct.Struct("<4s22x2H")
_LONGEST_FIELD = 0xFFFF  # a comment, or a header's extra field
_STORED, _DEFLATED, _ENCRYPTED = 0, 8, 1
_PIECE_BYTES = 1 << 20
_LONGEST_GAP = 1 << 18  # that is read and thrown away, to save a request


class ZipMember(NamedTuple):
    """A file in a zip."""

    raw_name: bytes
    start: int  # of its local header, as if the volumes were joined
    packed_size: int
    size: int
    crc: int
    is_deflated: bool

    @property
    def name(self) -> str:
        try:
            return self.raw_name.decode()  # Info-ZIP writes UTF-8 without saying so
        except UnicodeDecodeError:
            return self.raw_name.decode("cp437")

    @property
    def least_end(self) -> int:
        """Where its data would end if its local header had no extra field."""
        return self.start + _LOCAL_HEADER.size + len(self.raw_name) + self.packed_size


class _Cursor:
    """Cuts a stream into pieces of the lengths asked for."""

    def __init__(self, chunks: Iterator[bytes], position: int) -> None:
        self._chunks, self._rest, self.position = chunks, memoryview(b""), position

    def pieces(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    raise EOFError
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size, self.position = size - len(piece), self.position + len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        if size > len(self._rest):
            return b"".join(self.pieces(size))
        piece, self._rest, self.position = self._rest[:size], self._rest[size:], self.position + size
        return bytes(piece)

    def finish(self) -> None:
        deque(self._chunks, 0)  # only an answer that is read to its end leaves the connection for the next


@dataclass(frozen=True, slots=True)
class Zip:
    """A zip's volumes in order. The one called .zip is the last, and ends with the directory."""

    volumes: Sequence[SourceFile]

    @classmethod
    def of(cls, files: Mapping[str, SourceFile]) -> "Zip":
        """Take the volumes that the .zip counts from `files`, which are by suffix."""
        if "zip" not in files:
            hint = "Download that too: it is the last volume, and lists the files."
            raise DataError("the .zip that belongs to this volume is missing", hint, files[min(files)].location)
        last = cls([files["zip"]])
        suffixes = [f"z{number + 1:02d}" for number in range(last._end_record()[1])]
        if missing := [f".{suffix}" for suffix in suffixes if suffix not in files]:
            cause = f"this is the last of {len(suffixes) + 1} volumes, and there is no {some(missing)}"
            raise DataError(cause, "Download all of them; the pattern *.zip finds only this one.", last.location)
        return cls([*(files[suffix] for suffix in suffixes), files["zip"]])

    @property
    def location(self) -> str:
        return self.volumes[-1].location

    @property
    def size(self) -> int:
        return sum(volume.size for volume in self.volumes)

    def members(self) -> Iterator[ZipMember]:
        """Yield the files in the directory's order, without the folders."""
        starts = [0, *accumulate(volume.size for volume in self.volumes)]
        packed_left, room, previous = starts[-1], max(FREELY_UNPACKED_BYTES, MAX_GROWTH * starts[-1]), None
        try:
            start, stop = self._directory(starts)
            cursor = _Cursor(self._stream(start, stop), start)
            while cursor.position < stop:
                if not (member := self._next_member(cursor, starts)):
                    continue
                packed_left, room = packed_left - (member.least_end - member.start), room - member.size
                if packed_left < 0 or (previous and previous.start <= member.start < previous.least_end):
                    raise self._damaged(f"{member.name!r} overlaps another file")
                if member.size > MAX_MEMBER_BYTES:
                    raise self._refused(f"{member.name!r} is over the limit of {MAX_MEMBER_BYTES >> 30} GiB")
                if room < 0:
                    raise self._refused(f"it would unpack to over the limit of {MAX_GROWTH} times its size")
                yield (previous := member)
            cursor.finish()
        except (EOFError, struct.error):
            raise self._damaged("its directory is damaged") from None

    def unpack(self, members: Iterable[ZipMember], take: Callable[[ZipMember, Iterator[bytes]], object]) -> None:
        """Give `take` each member and its content, which raises at its end if the size or the CRC-32 is wrong."""
        for run in _runs(members):
            cursor = _Cursor(self._stream(run[0].start, run[-1].least_end + _LONGEST_FIELD), run[0].start)
            for member in run:
                take(member, self._content(member, cursor))
            cursor.finish()

    def _content(self, member: ZipMember, cursor: _Cursor) -> Iterator[bytes]:
        size = crc = 0
        try:
            cursor.read(max(0, member.start - cursor.position))
            signature, name_length, extra_length = _LOCAL_HEADER.unpack(cursor.read(_LOCAL_HEADER.size))
            if signature != SIGNATURE or cursor.read(name_length + extra_length)[:name_length] != member.raw_name:
                raise self._damaged(f"{member.name!r} is not where the directory says")
            packed = cursor.pieces(member.packed_size)
            for piece in _inflated(packed) if member.is_deflated else map(bytes, packed):
                if (size := size + len(piece)) > member.size:
                    break
                crc = isal_zlib.crc32(piece, crc)
                yield piece
        except (EOFError, isal_zlib.error):  # type: ignore[misc]
            size = -1
        if (size, crc) != (member.size, member.crc):
            raise self._damaged(f"{member.name!r} does not match its checksum")

    def _stream(self, start: int, stop: int) -> Iterator[bytes]:
        for volume in self.volumes:
            if max(start, 0) < min(stop, volume.size):
                yield from volume.stream(max(start, 0), min(stop, volume.size))
            start, stop = start - volume.size, stop - volume.size

    def _end_record(self) -> tuple[int, int, int, int, int]:
        """Return where it is, the number of the last volume, and the directory's volume, offset and length."""
        for length in (_END.size, _END.size + _LONGEST_FIELD):  # few zips have a comment
            tail = b"".join(self._stream(start := max(0, self.size - length), self.size))
            if (at := tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))) >= 0:
                _, last, first, _, _, size, offset, _ = _END.unpack_from(tail, at)
                return start + at, last, first, offset, size
        if tail.startswith(b"version https://git-lfs"):
            raise DataError("this is a Git LFS pointer, not a zip", "Run `git lfs pull`.", self.location)
        raise DataError("this is not a zip, or only the beginning of one", DOWNLOAD_AGAIN, self.location)

    def _directory(self, starts: list[int]) -> tuple[int, int]:
        at, _, volume, offset, size = self._end_record()
        locator = b"".join(self._stream(at - _LOCATOR.size, at))
        if locator.startswith(b"PK\6\7"):
            start = self._position(starts, *_LOCATOR.unpack(locator)[1:3])
            signature, *_, volume, _, _, size, offset = _END64.unpack(
                b"".join(self._stream(start, start + _END64.size))
            )
            if signature != b"PK\6\6":
                raise self._damaged("its directory is damaged")
        start = self._position(starts, volume, offset)
        return start, start + size

    def _position(self, starts: list[int], volume: int, offset: int) -> int:
        """Offsets count from the start of each volume."""
        if volume >= len(self.volumes):
            raise self._damaged("its directory is damaged")
        if offset > self.volumes[volume].size:
            raise DataError("the file is cut short", DOWNLOAD_AGAIN, self.volumes[volume].location)
        return starts[volume] + offset

    def _next_member(self, cursor: _Cursor, starts: list[int]) -> ZipMember | None:
        signature, flags, method, crc, packed_size, size, *lengths, volume, attributes, offset = _ENTRY.unpack(
            cursor.read(_ENTRY.size)
        )
        if signature != b"PK\1\2":
            raise self._damaged("its directory is damaged")
        fields = cursor.read(sum(lengths))
        name = fields[: lengths[0]]
        if volume == 0xFFFF or 0xFFFFFFFF in (size, packed_size, offset):
            extra = fields[lengths[0] : lengths[0] + lengths[1]]
            size, packed_size, offset, volume = _widened(extra, size, packed_size, offset, volume)
        member = ZipMember(name, self._position(starts, volume, offset), packed_size, size, crc, method == _DEFLATED)
        if stat.S_IFMT(attributes >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise self._refused(f"{member.name!r} is a link or a device")
        if name.endswith((b"/", b"\\")):
            return None
        if flags & _ENCRYPTED or method not in (_STORED, _DEFLATED):
            raise self._refused(f"{member.name!r} is encrypted, or compressed with another method than deflate")
        return member

    def _damaged(self, cause: str) -> DataError:
        several = "Download all its volumes again, from one revision, and repeat."
        return DataError(cause, several if len(self.volumes) > 1 else DOWNLOAD_AGAIN, self.location)

    def _refused(self, cause: str) -> DataError:
        return DataError(cause, "Use the archive as BOP publishes it.", self.location)


def _widened(extra: bytes, *values: int) -> list[int]:
    """Take from the zip64 field those of size, packed size, offset and volume that did not fit their places."""
    at = 0
    while (field := struct.unpack_from("<2H", extra, at))[0] != 1:
        at += 4 + field[1]
    widened, at = list(values), at + 4
    for index, (code, full) in enumerate(zip("QQQL", (*[0xFFFFFFFF] * 3, 0xFFFF), strict=True)):
        if values[index] == full:
            widened[index], at = struct.unpack_from(f"<{code}", extra, at)[0], at + 8
    return widened


def _runs(members: Iterable[ZipMember]) -> list[list[ZipMember]]:
    """Group the members that one request can fetch."""
    runs: list[list[ZipMember]] = []
    for member in sorted(members, key=lambda member: member.start):
        if not runs or member.start - runs[-1][-1].least_end > _LONGEST_GAP:
            runs.append([])
        runs[-1].append(member)
    return runs


def _inflated(packed: Iterable[memoryview]) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-15)
    for piece in packed:
        data = inflater.decompress(piece, _PIECE_BYTES)
        while len(data) == _PIECE_BYTES and not inflater.eof:
            yield data
            data = inflater.decompress(inflater.unconsumed_tail, _PIECE_BYTES)
        yield data
