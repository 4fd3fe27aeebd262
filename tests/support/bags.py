"""ROS containers around given bytes, and reading all that a recording holds."""

import sqlite3
import struct
from contextlib import closing
from pathlib import Path

from rosbags.rosbag1 import Reader

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.rigs.realsense.footage import read_recording

SIGNATURE = b"#ROSBAG V2.0\n"


def sized(data):
    return struct.pack("<I", len(data)) + data


def record(data, **fields):
    return sized(b"".join(sized(name.encode() + b"=" + value) for name, value in fields.items())) + sized(data)


def bag(data, compression=b"none", size=None):
    """With one chunk, and a byte in place of the index."""
    chunk = record(data, op=b"\5", compression=compression, size=struct.pack("<I", size or len(data)))
    end = len(SIGNATURE + record(b"", op=b"\3", index_pos=bytes(8)) + chunk)
    return SIGNATURE + record(b"", op=b"\3", index_pos=struct.pack("<Q", end)) + chunk + b"\0"


def only_chunk(path):
    """Unpacked by rosbags."""
    with Reader(path) as reader:
        ((size, start, decompress),) = reader.chunks.values()
    return decompress(path.read_bytes()[start:][:size])


def db3(path, messages, *values):
    """`messages` makes that table, whose rows all belong to the colour stream's info."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE topics AS SELECT 1 id, '/device_0/sensor_1/Color_0/info' name")
        database.execute(messages, values)
    return path


def read(path, **values):
    return read_recording(Config(Path("capture.toml"), values), RawSequence("take", path.parent), path)
