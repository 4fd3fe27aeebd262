"""What a RealSense recording says about its colour and depth streams. No pixels are decoded here."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from bopkit.codecs.images import require_sane_size
from bopkit.converters.rigs.realsense.rosbag import (
    MessageLocation,
    MessageReader,
    RosMessage,
    read_messages,
    reading_recording,
)
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import is_rotation, rotation_from_quat_xyzw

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
        for message in read_messages(path):
            if match := _STREAM_TOPIC.fullmatch(message.topic):
                _take(streams.setdefault(match[1], RecordedStream()), match[2], message, metres_per_unit)
            elif _UNIT_TOPIC.fullmatch(message.topic):
                fields = message.fields()
                metres_per_unit = float(fields.text()) if fields.is_ros2 else fields.numbers("f")[0]
    colour, depth = (_only_stream(path, streams, kind) for kind in ("Color", "Depth"))
    if colour is None:
        hint = "Record with the RealSense Viewer or SDK, not through ROS, and with the RGB camera on."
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
