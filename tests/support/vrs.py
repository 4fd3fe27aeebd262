"""What the tests put into a VRS recording."""

import json
import struct

import numpy as np

from bopkit.converters.rigs.ego.vrs import RECORD_HEADER
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.poses import rigid, rotation_from_quat_xyzw

CAMERA = Fisheye(352, 352, 152.5, 152.5, 172.25, 178.5, tuple(np.arange(1, 13) / 1024), 1415 / 8)
POSE = rigid(rotation_from_quat_xyzw(np.array([0.3, 0.1, -0.2, 0.9])), (-4, -12, 5))
STAMPS = [10**14 + 1, 10**14 + 33_333_334]
IMAGE = np.zeros((352, 352, 3), np.uint8)
IMAGE[:96, :160] = 250, 120, 10


def add_gyro(path, times_s, rates_rad_s):
    """Appends an IMU's records, and a description that lists their stream too."""
    data = bytearray(path.read_bytes())
    start, end = struct.unpack_from("<qq", data, 32)
    fields = [{"name": "capture_timestamp_ns", "offset": 0}, {"name": "gyroscope", "offset": 8}]
    texts = b"".join(
        struct.pack("<I", len(text)) + text for text in (b"DL:Data:2:0", json.dumps({"data_layout": fields}).encode())
    )
    records = [(2, 0, struct.pack("<IiHII", 2, 1202, 1, 0, 1) + texts + data[start + 36 : end])]
    records += [
        (1202, 1, struct.pack("<q3f", round(at * 1e9), *rate)) for at, rate in zip(times_s, rates_rad_s, strict=True)
    ]
    struct.pack_into("<q", data, 32, len(data))
    for kind, instance, payload in records:
        data += RECORD_HEADER.pack(32 + len(payload), 0, kind, 2, 0, instance, 3, 0, 0) + payload
    path.write_bytes(data)
