"""The colour and depth streams in a RealSense recording, which is a ROS .bag or .db3. No pixels are decoded here."""

import io
import os
import re
import sqlite3
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from bopkit.codecs.images import require_sane_size
from bopkit.converters.ros.bag import MAX_MESSAGE_BYTES, uncompressed
from bopkit.converters.ros.files import UNFINISHED, open_db3, reading_recording, require_whole_db3
from bopkit.errors import DataError, missing_extra
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import is_rotation, rotation_from_quat_xyzw

MessageLocation = tuple[int, ...]  # .bag: a chunk's position and an offset in it; .db3: a row id
_BAG_SIGNATURE = b"#ROSBAG V2.0\n"


class MessageReader:
    """A reader of a message's fields. Unlike a deserialiser, it allows those that the RealSense SDK appends."""

    def __init__(self, data: bytes, is_ros2: bool) -> None:
        self.is_ros2, self._at = is_ros2, 0
        self._data = memoryview(uncompressed(data))[4:] if is_ros2 else memoryview(data)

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


def _read_messages(path: str) -> Iterator[RosMessage]:
    return _db3_messages(path) if _is_db3(path) else _bag_messages(path)


def read_message(path: str, place: MessageLocation) -> MessageReader:
    """Read the message at a known place. That needs no index, so it costs the same in any recording."""
    if _is_db3(path):
        with open_db3(path) as database:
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
        raise missing_extra("reading a .bag file", "realsense", path) from None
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
        raise DataError("the recording is cut short", UNFINISHED, path)
    return position


def _db3_row(database: sqlite3.Connection, row: int) -> MessageReader:
    _within_limit(database.execute("SELECT length(data) FROM messages WHERE id = ?", (row,)).fetchone()[0])
    return MessageReader(database.execute("SELECT data FROM messages WHERE id = ?", (row,)).fetchone()[0], is_ros2=True)


def _db3_messages(path: str) -> Iterator[RosMessage]:
    require_whole_db3(path)
    with open_db3(path) as database:
        topics = dict(database.execute("SELECT id, name FROM topics"))
        for row, topic, recorded_ns in database.execute("SELECT id, topic_id, timestamp FROM messages ORDER BY id"):
            yield RosMessage(topics[topic], recorded_ns, (row,), True, partial(_db3_row, database, row))


_STREAM_TOPIC = re.compile(r"(/device_\d+/sensor_\d+/(?:Color|Depth)_\d+)/(.+)")
_UNIT_TOPIC = re.compile(r"/device_\d+/sensor_\d+/option/Depth[ _]Units/value")


class Intrinsics(NamedTuple):
    camera: Pinhole
    model: str  # the SDK's name for it
    coefficients: tuple[float, ...]


@dataclass(slots=True)
class RecordedFrame:
    place: MessageLocation
    is_compressed: bool
    recorded_ns: int  # since the recording began; shared with the frame's metadata
    timestamp_ns: int | None = None  # by the device's clock
    number: int | None = None
    exposure: int | None = None
    gain: int | None = None
    metres_per_unit: float = 0.0


@dataclass(slots=True)
class RecordedStream:
    frames: list[RecordedFrame] = field(default_factory=list)
    intrinsics: set[Intrinsics] = field(default_factory=set)
    encoding: str = ""
    fps: int = 0
    reference: str = ""
    stream_T_reference: Floats | None = None


def read_streams(path: str) -> tuple[RecordedStream, RecordedStream | None]:
    """Read the colour stream, and the depth stream if it was recorded."""
    streams: dict[str, RecordedStream] = {}
    metres_per_unit = 0.0
    with reading_recording(path):
        for message in _read_messages(path):
            if match := _STREAM_TOPIC.fullmatch(message.topic):
                _take(streams.setdefault(match[1], RecordedStream()), match[2], message, metres_per_unit)
            elif _UNIT_TOPIC.fullmatch(message.topic):
                fields = message.fields()
                metres_per_unit = float(fields.text()) if fields.is_ros2 else fields.numbers("f")[0]
    colour, depth = (_only_stream(path, streams, kind) for kind in ("Color", "Depth"))
    if colour is None:
        hint = "Record with the RealSense Viewer or SDK, and with the RGB camera on."
        raise DataError("the recording has no RealSense colour frames", hint, path)
    return colour, depth


def _only_stream(path: str, streams: dict[str, RecordedStream], kind: str) -> RecordedStream | None:
    found = [stream for topic, stream in streams.items() if kind in topic and stream.frames]
    if len(found) > 1:
        raise DataError(f"the recording has {len(found)} {kind} streams", "Record one of them.", path)
    if found and len(found[0].intrinsics) != 1:
        cause = f"the {kind} stream {'changes its' if found[0].intrinsics else 'has no'} intrinsics"
        raise DataError(cause, "Record at one resolution, with the RealSense Viewer or SDK.", path)
    return found[0] if found else None


def _take(stream: RecordedStream, subtopic: str, message: RosMessage, metres_per_unit: float) -> None:
    if subtopic.startswith("image/data"):
        frame = RecordedFrame(message.place, "compressed" in subtopic, message.recorded_ns)
        frame.metres_per_unit = metres_per_unit
        if not message.is_ros2:
            _take_image_header(frame, message.fields())
        stream.frames.append(frame)
    elif subtopic == "image/metadata":
        if stream.frames and stream.frames[-1].recorded_ns == message.recorded_ns:
            _take_metadata(stream.frames[-1], _key_values(message.fields()))
    elif subtopic == "info":
        stream.fps, stream.encoding = _profile(message.fields())
    elif subtopic in ("camera_info", "info/camera_info"):
        stream.intrinsics.add(_checked(_intrinsics(message.fields())))
    elif subtopic.startswith("tf/"):
        stream.reference, stream.stream_T_reference = subtopic, _extrinsics(message.fields())


def _take_image_header(frame: RecordedFrame, fields: MessageReader) -> None:
    frame.number, frame.timestamp_ns = fields.header()
    fields.image_rows()
    if fields.remaining == 4:  # later SDKs append the depth unit
        frame.metres_per_unit = fields.numbers("f")[0] or frame.metres_per_unit


def _take_metadata(frame: RecordedFrame, values: dict[str, str]) -> None:
    if "timestamp" in values:
        frame.timestamp_ns = round(_within_int64(Decimal(values["timestamp"]) * 10**6))
    for key, name in (("Frame number", "number"), ("Actual Exposure", "exposure"), ("Gain Level", "gain")):
        if key in values:
            setattr(frame, name, int(_within_int64(Decimal(values[key]))))
    frame.metres_per_unit = float(values.get("depth_units", 0)) or frame.metres_per_unit


def _within_int64(number: Decimal) -> Decimal:
    if abs(number) >= 1 << 63:
        raise ValueError(f"a frame's metadata holds the number {number:.3g}")
    return number


def _key_values(fields: MessageReader) -> dict[str, str]:
    if fields.is_ros2:
        return dict(pair.split("=", 1) for pair in fields.text().split(";") if "=" in pair)
    return {fields.text(): fields.text()}


def _floats(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _profile(fields: MessageReader) -> tuple[int, str]:
    if fields.is_ros2:
        values = _key_values(fields)
        return int(values["fps"]), values["encoding"].lower()
    return fields.numbers("I")[0], fields.text().lower()


def _intrinsics(fields: MessageReader) -> Intrinsics:
    if fields.is_ros2:
        values = _key_values(fields)
        size = int(values["width"]), int(values["height"])
        camera = Pinhole(*size, *(float(values[key]) for key in ("fx", "fy", "ppx", "ppy")))
        return Intrinsics(camera, values["model"], _floats(values["coeffs"]))
    fields.header()
    height, width = fields.numbers("I", 2)
    model = fields.text()
    coefficients = fields.numbers("d", *fields.numbers("I"))
    fx, _, cx, _, fy, cy = fields.numbers("d", 6)
    return Intrinsics(Pinhole(width, height, fx, fy, cx, cy), model, coefficients)


def _checked(intrinsics: Intrinsics) -> Intrinsics:
    camera, _, coefficients = intrinsics
    require_sane_size(camera.width, camera.height)
    if min(camera.shape) < 1 or not np.isfinite([*camera.matrix.flat, *coefficients]).all():
        raise ValueError("its intrinsics are not those of a camera")
    return intrinsics


def _extrinsics(fields: MessageReader) -> Floats:
    pose = np.eye(4)
    if fields.is_ros2:
        values = _key_values(fields)
        pose[:3, :3] = np.reshape(_floats(values["rotation"]), (3, 3), order="F")
        pose[:3, 3] = _floats(values["translation"])
    else:
        pose[:3, 3] = fields.numbers("d", 3)
        pose[:3, :3] = rotation_from_quat_xyzw(np.array(fields.numbers("d", 4)))
    pose[:3, 3] *= 1000
    if not (np.isfinite(pose).all() and is_rotation(pose[:3, :3])):
        raise ValueError("its extrinsics are not a rigid transform")
    return pose
