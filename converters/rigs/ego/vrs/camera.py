"""The RGB camera of a Project Aria (Gen 1) recording, turned upright."""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np
import orjson
from numpy.typing import NDArray

from bopkit.codecs.images import ComputedImage, as_rgb8, decode_image, read_header
from bopkit.converters.rigs.ego.vrs.container import DATA, Container, Record, Tags, damaged, read_payload
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.poses import MM_PER_UNIT, rigid, rotation_from_quat_xyzw
from bopkit.storage.files import InputFile

RGB_STREAM, RGB_LABEL, LENS_MODEL = (214, 1), "camera-rgb", "FisheyeRadTanThinPrism"
STORED_T_UPRIGHT = rigid([[0.0, 1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
# By the frames' side: the sensor's pixels that are cropped from each edge, and how many then make one.
CROP_AND_BINNING = {2880: (0, 1), 1408: (32, 2), 704: (32, 4), 352: (32, 8)}
_SENSOR_VALID_RADIUS_PX = 1415  # a constant of the glasses, absent from the calibration
IMU_STREAM = (1202, 1)
_STAMP = "capture_timestamp_ns"
_IMU_STRIDE = 50  # of 1,000 readings a second
_ORIGINAL_HINT = "Use the recording as it comes from Aria Gen 1 glasses."


@dataclass(frozen=True)
class VrsImage(ComputedImage):
    file: InputFile
    record: Record
    jpeg_start: int  # in the payload
    side_px: int

    def decode(self) -> Array:
        import cv2

        with located(self.file.path), open(self.file.path, "rb") as file:
            jpeg = read_payload(file, self.record)[self.jpeg_start :]
            pixels = as_rgb8(decode_image(jpeg, self.file.path))
            if pixels.shape[:2] != (self.side_px, self.side_px):
                raise DataError("the frames change their size during the recording", _ORIGINAL_HINT)
        return cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE)


@dataclass(frozen=True, slots=True)
class Recording:
    camera: Fisheye  # upright, like the images
    device_T_cam: Floats
    timestamps_ns: NDArray[np.int64]  # mid-exposure, strictly rising, by the device's clock
    images: Sequence[VrsImage]
    gyro_times_s: Floats  # of some of the gyroscope's readings; a file that a tool wrote may have none
    gyro_speeds_rad_s: Floats


def read_vrs(path: Path) -> Recording:
    """Lists the frames without decoding any."""
    with located(path), open(path, "rb") as file:
        container = Container(file)
        frame_records, imu_records = _data_records(container)
        frames, gyro = _list_frames(container, frame_records), _read_gyro(container, imu_records)
        timestamps_ns = sorted(frames)
        first, jpeg_start = frames[timestamps_ns[0]]
        header = read_header(path, read_payload(file, first)[jpeg_start:])
        if header.width != header.height or header.width not in CROP_AND_BINNING:
            cause = f"the calibration is unknown for frames of {header.width}x{header.height}"
            raise DataError(cause, "Record at 1408x1408 or 2880x2880.")
        camera, device_T_cam = _calibration(container.tags, header.width)
    source = InputFile.at(path)
    images = [VrsImage(source, *frames[stamp], header.width) for stamp in timestamps_ns]
    upright = camera.turned_clockwise()
    return Recording(upright, device_T_cam @ STORED_T_UPRIGHT, np.array(timestamps_ns, np.int64), images, *gyro)


def _data_records(container: Container) -> tuple[list[Record], list[Record]]:
    """All of the RGB camera's, and an even selection of the IMU's."""
    frames, readings, is_selected = [], [], cycle([True] + [False] * (_IMU_STRIDE - 1))
    for record in container.records():
        if record.kind == DATA and record.stream == RGB_STREAM:
            frames.append(record)
        elif record.kind == DATA and record.stream == IMU_STREAM and next(is_selected):
            readings.append(record)
    return frames, readings


def _field_start(formats: Tags, version: int, name: str) -> int:
    try:
        fields = orjson.loads(formats[f"DL:Data:{version}:0"])["data_layout"]
        (start,) = (int(field["offset"]) for field in fields if field["name"] == name)
    except (KeyError, TypeError, ValueError):
        raise damaged(f"its records have no {name}") from None
    return start


def _read_gyro(container: Container, records: Sequence[Record]) -> tuple[Floats, Floats]:
    """When, and how fast the glasses turned then."""
    starts = {
        version: [_field_start(container.formats[IMU_STREAM], version, name) for name in (_STAMP, "gyroscope")]
        for version in {record.version for record in records}
    }
    times_s, speeds_rad_s = np.empty((2, len(records)))
    for index, record in enumerate(records):
        payload, (stamp_start, gyro_start) = read_payload(container.file, record), starts[record.version]
        try:
            times_s[index] = struct.unpack("<q", payload[stamp_start:][:8])[0] / 1e9
            speeds_rad_s[index] = math.hypot(*struct.unpack("<3f", payload[gyro_start:][:12]))
        except struct.error:
            raise damaged(f"the record at byte {record.offset:,} is incomplete") from None
    return times_s, speeds_rad_s


def _list_frames(container: Container, records: Sequence[Record]) -> dict[int, tuple[Record, int]]:
    """By timestamp, each frame's record and where the JPEG starts in it."""
    frames: dict[int, tuple[Record, int]] = {}
    layouts = {each: _layout(container.formats[RGB_STREAM], each) for each in {record.version for record in records}}
    for record in records:
        stamp_start, jpeg_start = layouts[record.version]
        stamp = read_payload(container.file, record, stamp_start + 8)[stamp_start:]
        frames.setdefault(int.from_bytes(stamp, "little", signed=True), (record, jpeg_start))
    if not frames:
        raise DataError("the recording has no RGB frames", "Record with a profile that turns the RGB camera on.")
    return frames


def _layout(formats: Tags, version: int) -> tuple[int, int]:
    """Where the timestamp and the JPEG start in a frame's record."""
    blocks = formats.get(f"RF:Data:{version}", "")
    if "image/video" in blocks:
        raise DataError("the frames are video (H.265, as from Aria Gen 2), which cannot be read", _ORIGINAL_HINT)
    if not (match := re.fullmatch(r"data_layout/size=(\d+)\+image/jpg(/[^+]*)?", blocks)):
        raise DataError("the RGB frames are not stored as JPEG", "Record with Aria Gen 1 and a JPEG profile.")
    return _field_start(formats, version, _STAMP), int(match[1])


def _calibration(tags: Tags, side_px: int) -> tuple[Fisheye, Floats]:
    """The camera for the frames as stored, and its pose on the device."""
    try:
        cameras = orjson.loads(tags["calib_json"])["CameraCalibrations"]
        (entry,) = (camera for camera in cameras if camera["Label"] == RGB_LABEL)
        model, (focal, cx, cy, *distortion) = entry["Projection"]["Name"], map(float, entry["Projection"]["Params"])
        w, xyz = entry["T_Device_Camera"]["UnitQuaternion"]
        translation_mm = np.array(entry["T_Device_Camera"]["Translation"], float) * MM_PER_UNIT["m"]
        device_T_cam = rigid(rotation_from_quat_xyzw(np.array([*xyz, w], float)), translation_mm)
    except (KeyError, TypeError, ValueError):
        raise DataError("the recording has no readable calibration of the RGB camera", _ORIGINAL_HINT) from None
    if model != LENS_MODEL or len(distortion) != 12 or focal <= 0:
        raise DataError(f"the RGB camera's calibration is not {LENS_MODEL} with 15 parameters", _ORIGINAL_HINT)
    crop, binning = CROP_AND_BINNING[side_px]
    given = Fisheye(side_px, side_px, focal, focal, cx, cy, tuple(distortion), _SENSOR_VALID_RADIUS_PX / binning)
    cx, cy = ((centre - crop + 0.5) / binning - 0.5 for centre in (cx, cy))
    rescaled = replace(given, fx=focal / binning, fy=focal / binning, cx=cx, cy=cy)
    # The factory's describes the whole sensor; one that a tool wrote may describe the frames. Only one is centred.
    for camera in (rescaled, given):
        if max(abs(camera.cx / side_px - 0.5), abs(camera.cy / side_px - 0.5)) < 0.1:
            return camera, device_T_cam
    raise DataError(f"the calibration fits neither the sensor nor frames of {side_px}x{side_px}", _ORIGINAL_HINT)
