"""Reading a bag's messages through rosbags: in order, or a few at a known time."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any, NamedTuple
from urllib.parse import quote
from weakref import finalize

import yaml
import zstandard

from bopkit.codecs.text import read_text
from bopkit.converters.ros.files import METADATA_FILE, PACKED_SUFFIX, UNFINISHED, reading_recording, require_whole_db3
from bopkit.errors import DataError, missing_extra, some
from bopkit.storage.files import InputFile

MAX_MESSAGE_BYTES = 1 << 27  # a 4K RGBA frame has 33 MB
_ZSTD_SIGNATURE = b"\x28\xb5\x2f\xfd"
_LOCK = RLock()  # an open reader has one position, and `label` reads in several threads


def uncompressed(data: bytes) -> bytes:
    """Undo the compression that a ROS 2 recorder may apply to each message."""
    if not data.startswith(_ZSTD_SIGNATURE):
        return data
    if zstandard.frame_content_size(data) > MAX_MESSAGE_BYTES:
        raise ValueError(f"a message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    return zstandard.decompress(data, max_output_size=MAX_MESSAGE_BYTES)


class BagMessage(NamedTuple):
    topic: str
    kind: str  # such as "sensor_msgs/msg/Image"
    logged_ns: int  # when the recorder got it
    data: bytes

    def fields(self) -> Any:
        return _types().deserialize_cdr(memoryview(uncompressed(self.data)), self.kind)


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec * 10**9 + header.stamp.nanosec)


@dataclass(frozen=True, slots=True)
class BagFile:
    """One of the files that a bag is split into. Its errors do not know the path."""

    file: InputFile
    unpacked: str = field(default="", compare=False)  # of a compressed file, so that workers share one copy

    def kinds(self) -> dict[str, str]:
        """Return the type of each topic that has messages."""
        with _LOCK:
            return {each.topic: each.msgtype for each in _opened(self).reader.connections if each.msgcount}

    def messages(
        self, topics: Collection[str], start_ns: int | None = None, stop_ns: int | None = None
    ) -> Iterator[BagMessage]:
        with _LOCK:
            opened = _opened(self)
            if connections := [each for each in opened.reader.connections if each.topic in topics]:
                for connection, logged_ns, data in opened.reader.messages(connections, start_ns, stop_ns):
                    yield BagMessage(connection.topic, connection.msgtype, logged_ns, data)


Bag = tuple[BagFile, ...]


def open_bag(paths: list[Path]) -> Bag:
    """Check that these files are all of one bag, and unpack those that are compressed as a whole."""
    folder, names = paths[0].parent, [path.name.removesuffix(PACKED_SUFFIX) for path in paths]
    if len({re.sub(r"_[0-9]+(?=\.\w+$)", "", name) for name in names}) > 1:
        raise DataError(f"there are several recordings: {some(names)}", "Give each its own sequence folder.", folder)
    if missing := [name for name in _listed_files(folder / METADATA_FILE) if name not in names]:
        raise DataError(f"the bag lacks {some(missing)}", UNFINISHED, folder / METADATA_FILE)
    files = map(InputFile.at, paths)
    return tuple(BagFile(file, _unpack(file)[1] if file.path.endswith(PACKED_SUFFIX) else "") for file in files)


def _listed_files(metadata: Path) -> list[str]:
    if not metadata.is_file():
        return []
    try:
        listed = yaml.safe_load(read_text(metadata))["rosbag2_bagfile_information"]["relative_file_paths"]
        return [PurePosixPath(name).name.removesuffix(PACKED_SUFFIX) for name in listed]
    except (yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        raise DataError("this does not describe a ROS 2 bag", "Remove it; the bag is read without.", metadata) from None


@cache
def _unpack(file: InputFile) -> tuple[TemporaryDirectory[str], str]:
    """Unpack a file to a temporary folder. zstd cannot be read at random. The copy lasts as long as this process."""
    folder = TemporaryDirectory(prefix="bopkit-bag-", ignore_cleanup_errors=True)
    path = os.path.join(folder.name, Path(file.path).stem)
    try:
        with zstandard.open(file.path) as source, open(path, "wb") as target:
            shutil.copyfileobj(source, target)
    except zstandard.ZstdError as error:
        raise DataError(f"the recording cannot be unpacked ({error})", UNFINISHED, file.path) from None
    return folder, path


class _UriPath(type(Path())):  # type: ignore[misc]
    """rosbags formats a path into SQLite's URI as it is, where a # or a ? would end it."""

    def __format__(self, spec: str) -> str:
        return quote(self.as_posix())


class _OpenStorage:
    """A reader that is closed when it leaves the cache."""

    def __init__(self, path: str) -> None:
        try:
            from rosbags.rosbag2 import Reader
        except ImportError:
            raise missing_extra("reading a ROS 2 bag", "ros", path) from None
        if path.endswith(".db3"):
            require_whole_db3(path)
        self.reader = Reader(_UriPath(path))
        self.reader.open()
        finalize(self, self.reader.close)


@lru_cache(maxsize=4)
def _opened(part: BagFile) -> _OpenStorage:
    if not part.unpacked:
        return _OpenStorage(part.file.path)
    # A worker on another machine does not see the first copy.
    return _OpenStorage(part.unpacked if os.path.exists(part.unpacked) else _unpack(part.file)[1])


@cache
def _types() -> Any:
    """Images, CameraInfo and tf are the same in every release, and the oldest set of types loads fastest."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_DASHING)


@dataclass(frozen=True, slots=True)
class BagSpan:
    """A few megabytes of images that are read together, since rosbags searches all chunks for each request."""

    topics: tuple[str, ...]
    start_ns: int
    stop_ns: int


@dataclass(frozen=True, slots=True)
class BagPlace:
    """Where one message is."""

    part: BagFile
    topic: str
    logged_ns: int
    repeat: int  # how many of its topic were logged before it at the same time
    span: BagSpan = field(compare=False)

    def fields(self) -> Any:
        with reading_recording(self.part.file.path):
            return _read_span(self.part, self.span)[self.topic, self.logged_ns][self.repeat].fields()


@lru_cache(maxsize=3)
def _read_span(part: BagFile, span: BagSpan) -> dict[tuple[str, int], list[BagMessage]]:
    found: dict[tuple[str, int], list[BagMessage]] = {}
    for message in part.messages(span.topics, span.start_ns, span.stop_ns):
        found.setdefault((message.topic, message.logged_ns), []).append(message)
    return found
