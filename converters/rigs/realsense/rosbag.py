"""The messages in ROS's two containers, .bag and .db3: all in turn, or one from a known place."""

import io
import os
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

import imagecodecs
import numpy as np
import zstandard

from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array

MessageLocation = tuple[int, ...]  # .bag: a chunk's position and an offset in it; .db3: a row id
_BAG_SIGNATURE = b"#ROSBAG V2.0\n"
_ZSTD_SIGNATURE = b"\x28\xb5\x2f\xfd"
MAX_MESSAGE_BYTES = 1 << 27  # also of a chunk, which holds about one; a 4K RGBA frame has 33 MB
_UNFINISHED = "Stop the recording before copying it, and copy all of it."


class MessageReader:
    """A reader of a message's fields. Unlike a deserialiser, it allows those that the RealSense SDK appends."""

    def __init__(self, data: bytes, is_ros2: bool) -> None:
        if is_ros2 and data.startswith(_ZSTD_SIGNATURE):
            _within_limit(zstandard.frame_content_size(data))
            data = zstandard.decompress(data, max_output_size=MAX_MESSAGE_BYTES)
        self.is_ros2, self._data, self._at = is_ros2, memoryview(data)[4 * is_ros2 :], 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self._at

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        size = struct.calcsize(code)
        if self.is_ros2:
            self._at += -self._at % size
        values = struct.unpack_from(f"<{count}{code}", self._data, self._at)
        self._at += size * count
        return values

    def blob(self) -> memoryview:
        (size,) = self.numbers("I")
        if size > self.remaining:
            raise ValueError("a message is cut short")
        self._at += size
        return self._data[self._at - size : self._at]

    def text(self) -> str:
        return str(self.blob(), "utf-8", "replace").rstrip("\0")

    def header(self) -> tuple[int | None, int]:
        """Read the sequence number, which ROS 2 lacks, and the time in nanoseconds."""
        number = None if self.is_ros2 else self.numbers("I")[0]
        seconds, nanoseconds = self.numbers("I", 2)
        self.text()
        return number, seconds * 10**9 + nanoseconds

    def image_rows(self) -> Array:
        """Read the bytes of each row of a sensor_msgs/Image whose header has been read."""
        height, _ = self.numbers("I", 2)
        self.text()
        self.numbers("B")
        (step,) = self.numbers("I")
        return np.frombuffer(self.blob(), np.uint8).reshape(height, step)


class RosMessage(NamedTuple):
    topic: str
    recorded_ns: int
    place: MessageLocation
    is_ros2: bool
    fields: Callable[[], MessageReader]  # to be called before the next message is asked for


@contextmanager
def reading_recording(path: str) -> Iterator[None]:
    """Turn whatever a damaged file makes a parser raise into an error that names it."""
    try:
        yield
    except (BopkitError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise DataError(f"the recording is damaged or cut short ({error})", _UNFINISHED, path) from None


def read_messages(path: str) -> Iterator[RosMessage]:
    return _db3_messages(path) if _is_db3(path) else _bag_messages(path)


def read_message(path: str, place: MessageLocation) -> MessageReader:
    """Read the message at a known place. That needs no index, so it costs the same in any recording."""
    if _is_db3(path):
        with _open_db3(path) as database:
            return _db3_row(database, *place)
    position, offset = place
    with open(path, "rb") as file:
        file.seek(position)
        chunk = _unpack(*_bag_record(path, file))
    chunk.seek(offset)
    return MessageReader(_bag_record(path, chunk)[1], is_ros2=False)


def _is_db3(path: str) -> bool:
    return path.lower().endswith(".db3")


def _rosbag1(path: str) -> Any:
    try:
        from rosbags.rosbag1 import reader
    except ImportError:
        raise BopkitError("reading a .bag file needs an extra", 'Run: pip install "bopkit[realsense]"', path) from None
    return reader


def _within_limit(size: int) -> int:
    if size > MAX_MESSAGE_BYTES:
        raise ValueError(f"a chunk or message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    return size


def _bag_record(path: str, file: BinaryIO) -> tuple[Any, bytes]:
    ros = _rosbag1(path)
    _within_limit(ros.read_uint32(file))
    file.seek(-4, os.SEEK_CUR)
    return ros.Header.read(file), ros.read_bytes(file, _within_limit(ros.read_uint32(file)))


def _unpack(header: Any, data: bytes) -> io.BytesIO:
    """Decompress a chunk to no more than its stated size, which rosbags' decompressors do not look at."""
    method, size = header.get_string("compression"), _within_limit(header.get_uint32("size"))
    if method == "none":
        return io.BytesIO(data)
    decoders: dict[str, Callable[..., Any]] = {"lz4": imagecodecs.lz4f_decode, "bz2": imagecodecs.bz2_decode}
    return io.BytesIO(decoders[method](data, out=size))


def _bag_records(path: str, file: BinaryIO, end: int) -> Iterator[tuple[int, str, Any, bytes]]:
    kinds = _rosbag1(path).RecordType
    while (position := file.tell()) < end:
        header, data = _bag_record(path, file)
        yield position, kinds(header.get_uint8("op")).name, header, data


def _bag_messages(path: str) -> Iterator[RosMessage]:
    """Walk the chunks, because rosbags' Reader would hold an entry for each field of each frame's metadata."""
    topics: dict[int, str] = {}
    with open(path, "rb") as file:
        for position, kind, header, data in _bag_records(path, file, _bag_index_position(path, file)):
            if kind != "CHUNK":
                continue
            records = _bag_records(path, _unpack(header, data), header.get_uint32("size"))
            for offset, kind, header, data in records:
                if kind == "CONNECTION":
                    topics[header.get_uint32("conn")] = header.get_string("topic")
                else:
                    fields = partial(MessageReader, data, is_ros2=False)
                    topic = topics[header.get_uint32("conn")]
                    yield RosMessage(topic, header.get_time("time"), (position, offset), False, fields)


def _bag_index_position(path: str, file: BinaryIO) -> int:
    if file.read(len(_BAG_SIGNATURE)) != _BAG_SIGNATURE:
        raise DataError("this is not a ROS bag", "Use the file that the RealSense Viewer or SDK recorded.", path)
    position: int = _bag_record(path, file)[0].get_uint64("index_pos")
    if not position:
        hint = "`rosbag reindex` on a copy recovers what was written."
        raise DataError("the recording has no index, so it was never stopped", hint, path)
    if position >= os.path.getsize(path):
        raise DataError("the recording is cut short", _UNFINISHED, path)
    return position


def _open_db3(path: str) -> closing[sqlite3.Connection]:
    # Even read-only, SQLite would put journal files beside a database that is not marked immutable.
    location = quote(path, safe="")
    database = sqlite3.connect(f"file:{location}?immutable=1", uri=True)
    # A view in the place of a table could make up rows without end.
    database.set_authorizer(lambda *request: sqlite3.SQLITE_DENY if request[-1] else sqlite3.SQLITE_OK)
    return closing(database)


def _db3_row(database: sqlite3.Connection, row: int) -> MessageReader:
    _within_limit(database.execute("SELECT length(data) FROM messages WHERE id = ?", (row,)).fetchone()[0])
    return MessageReader(database.execute("SELECT data FROM messages WHERE id = ?", (row,)).fetchone()[0], is_ros2=True)


def _db3_messages(path: str) -> Iterator[RosMessage]:
    for journal in map(Path, (f"{path}-wal", f"{path}-journal")):
        if journal.exists() and journal.stat().st_size:
            hint = "Stop the recording. If the recorder crashed, run `sqlite3 FILE vacuum` to recover it."
            raise DataError(f"the recording was not closed: part of it is in {journal.name}", hint, path)
    with _open_db3(path) as database:
        for table in ("topics", "messages"):  # a generated column could make up gigabytes that the file does not hold
            if any(is_generated for *_, is_generated in database.execute(f"PRAGMA table_xinfo({table})")):
                raise ValueError(f"the table {table} has a generated column")
        topics = dict(database.execute("SELECT id, name FROM topics"))
        if os.path.getsize(path) % database.execute("PRAGMA page_size").fetchone()[0]:
            raise DataError("the recording is cut short", _UNFINISHED, path)
        for row, topic, recorded_ns in database.execute("SELECT id, topic_id, timestamp FROM messages ORDER BY id"):
            yield RosMessage(topics[topic], recorded_ns, (row,), True, partial(_db3_row, database, row))
