"""The VRS container: a description of its streams, then their records one after another."""

import io
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import imagecodecs
import zstandard

from bopkit.errors import DataError

MAGIC = b"VisionRe", b"cord"
# magic, id, size of this header and of a record's, offsets of index, description and first record, magic, version
FILE_HEADER = struct.Struct("<8sQIIqqq24x4s4s")
# size, previous size, stream type, format version, seconds, stream instance, kind, compression, uncompressed size
RECORD_HEADER = struct.Struct("<IIiIdHBBI")
INDEX_TYPE, DESCRIPTION_TYPE = 1, 2
CONFIGURATION, DATA = 2, 3
_LZ4, _ZSTD = 1, 2
_CLASSIC_INDEX = 2
_MAX_PAYLOAD_BYTES = 1 << 27  # a raw frame of the whole sensor has 25 MB

Stream = tuple[int, int]  # type and instance
Tags = dict[str, str]


class Record(NamedTuple):
    offset: int  # of the payload
    size: int  # of the payload, as stored
    full_size: int  # and uncompressed
    stream: Stream
    kind: int
    version: int
    compression: int


def damaged(cause: str) -> DataError:
    return DataError(f"the recording is damaged or cut short: {cause}", "Copy it again, or repair it with `vrs copy`.")


def read_payload(file: BinaryIO, record: Record, most: int = _MAX_PAYLOAD_BYTES) -> bytes:
    """The first `most` bytes, for which no more is read than the compression needs."""
    if record.full_size > _MAX_PAYLOAD_BYTES:
        raise damaged(f"the record at byte {record.offset:,} is over the limit of {_MAX_PAYLOAD_BYTES >> 20} MiB")
    most = min(most, record.full_size)
    file.seek(record.offset)
    try:
        if record.compression == _ZSTD:
            with zstandard.ZstdDecompressor().stream_reader(file, closefd=False) as reader:
                return reader.read(most)
        if record.compression == _LZ4:
            return bytes(imagecodecs.lz4f_decode(file.read(record.size), out=bytearray(record.full_size)))[:most]
    except (zstandard.ZstdError, imagecodecs.Lz4fError):
        raise damaged(f"the record at byte {record.offset:,} cannot be decompressed") from None
    return file.read(most)


def _count(data: BinaryIO) -> int:
    return int(struct.unpack("<I", data.read(4))[0])


def _text(data: BinaryIO) -> str:
    return data.read(_count(data)).decode(errors="replace")


def _tags(data: BinaryIO) -> Tags:
    return {_text(data): _text(data) for _ in range(_count(data))}


class Container:
    """An open VRS file. Its errors do not know the path."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self._size = file, os.fstat(file.fileno()).st_size
        start = file.read(FILE_HEADER.size)
        if not start.startswith(MAGIC[0]):
            raise DataError("this is not a VRS file", "Use the recording as it comes from the glasses.")
        if len(start) < FILE_HEADER.size:
            raise damaged("it ends in its header")
        _, _, header_size, self._record_header_size, self._index, description, first, _, _ = FILE_HEADER.unpack(start)
        self._first = first or header_size
        self.formats: dict[Stream, Tags] = {}
        data = io.BytesIO(read_payload(file, self._record_at(description)))
        try:
            for _ in range(_count(data)):
                stream = struct.unpack("<iH", data.read(6))
                _tags(data)
                self.formats[stream] = _tags(data)
            self.tags = _tags(data)
        except struct.error:
            raise damaged("the description of its streams is incomplete") from None

    def _record_at(self, offset: int) -> Record:
        if not FILE_HEADER.size <= offset <= self._size - RECORD_HEADER.size:
            raise damaged(f"there is no record at byte {offset:,}")
        self.file.seek(offset)
        size, _, type_id, version, _, instance, kind, compression, full_size = RECORD_HEADER.unpack(
            self.file.read(RECORD_HEADER.size)
        )
        header_size = self._record_header_size
        if not RECORD_HEADER.size <= header_size <= size <= self._size - offset or compression > _ZSTD:
            raise damaged(f"the record at byte {offset:,} is incomplete")
        size -= header_size
        full_size = full_size if compression else size
        return Record(offset + header_size, size, full_size, (type_id, instance), kind, version, compression)

    def _indexed_count(self) -> int:
        """How many records the file should have; 0 if it does not say."""
        if not self._index or not (index := self._record_at(self._index)).size or index.version != _CLASSIC_INDEX:
            return 0
        # Only the entries after the counts are compressed.
        index = index._replace(compression=0, full_size=min(index.size, _MAX_PAYLOAD_BYTES))
        streams = int.from_bytes(read_payload(self.file, index, 4), "little")
        if streams > len(self.formats):
            raise damaged("its index does not match its streams")
        return int.from_bytes(read_payload(self.file, index, 8 + 6 * streams)[-4:], "little")

    def records(self) -> Iterator[Record]:
        """Those of the streams, in the file's order. Walking them needs no index, which not every file has."""
        offset, missing = self._first, self._indexed_count()
        while offset < self._size:
            record = self._record_at(offset)
            if record.stream in self.formats:
                missing -= 1
                yield record
            elif record.stream[0] not in (INDEX_TYPE, DESCRIPTION_TYPE):
                raise damaged(f"the record at byte {offset:,} belongs to no stream")
            offset = record.offset + record.size
        if missing > 0:
            raise damaged(f"it lacks {missing:,} of the records in its index")
