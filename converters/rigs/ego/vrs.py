"""The RGB camera of a Project Aria (Gen 1) recording. A VRS file describes its streams, then lists their records."""

import io
import math
import os
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import orjson
import zstandard
from numpy.typing import NDArray

from bopkit.codecs.images import ComputedImage, as_rgb8, decode_image, read_header
from bopkit.codecs.jpeg_turns import turned_clockwise, why_not_turnable
from bopkit.errors import DataError, located
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.poses import MM_PER_UNIT, rigid, rotation_from_quat_xyzw
from bopkit.storage.files import InputFile

MAGIC = b"VisionRe", b"cord"
# magic, id, size of this header and of a record's, offsets of index, description and first record, magic, version
FILE_HEADER = struct.Struct("<8sQIIqqq24x4s4s")
# size, previous size, stream type, format version, seconds, stream instance, kind, compression, uncompressed size
RECORD_HEADER = struct.Struct("<IIiIdHBBI")
INDEX_TYPE, DESCRIPTION_TYPE = 1, 2
CONFIGURATION, DATA, TAGS = 2, 3, 4
_LZ4, _ZSTD = 1, 2
_CLASSIC_INDEX = 2
_MAX_PAYLOAD_BYTES = 1 << 27  # a raw frame of the whole sensor has 25 MB

StreamId = tuple[int, int]  # type and instance
Tags = dict[str, str]


class VrsRecord(NamedTuple):
    offset: int  # of the payload
    size: int  # of the payload, as stored
    full_size: int  # and uncompressed
    stream: StreamId
    kind: int
    version: int
    compression: int


def damaged(cause: str) -> DataError:
    return DataError(f"the recording is damaged or cut short: {cause}", "Copy it again, or repair it with `vrs copy`.")


def read_payload(file: BinaryIO, record: VrsRecord, most: int = _MAX_PAYLOAD_BYTES) -> bytes:
    """Read the first `most` bytes, for which no more is read than the compression needs."""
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


def _format_tags(payload: bytes) -> Tags:
    """Read a TagsRecord. It starts with the place and size of two maps, of which the first has the formats."""
    tags = {}
    try:
        start, size, _, _ = struct.unpack_from("<4I", payload)
        data = io.BytesIO(payload[16 + start :][:size])
        while data.tell() < size:
            name = _text(data)
            tags[name] = _text(data)
    except struct.error:
        raise damaged("the description of a stream is incomplete") from None
    return tags


class VrsFile:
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
        self.formats: dict[StreamId, Tags] = {}
        data = io.BytesIO(read_payload(file, self._record_at(description)))
        try:
            for _ in range(_count(data)):
                stream = struct.unpack("<iH", data.read(6))
                _tags(data)
                self.formats[stream] = _tags(data)
            self.tags = _tags(data)
        except struct.error:
            raise damaged("the description of its streams is incomplete") from None

    def _record_at(self, offset: int) -> VrsRecord:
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
        return VrsRecord(offset + header_size, size, full_size, (type_id, instance), kind, version, compression)

    def _indexed_count(self) -> int:
        """Read how many records the file should have, which is 0 if it does not say."""
        if not self._index or not (index := self._record_at(self._index)).size or index.version != _CLASSIC_INDEX:
            return 0
        # Only the entries after the counts are compressed.
        index = index._replace(compression=0, full_size=min(index.size, _MAX_PAYLOAD_BYTES))
        streams = int.from_bytes(read_payload(self.file, index, 4), "little")
        if 8 + 6 * streams > index.full_size:
            raise damaged("its index does not match its streams")
        return int.from_bytes(read_payload(self.file, index, 8 + 6 * streams)[-4:], "little")

    def records(self) -> Iterator[VrsRecord]:
        """Yield the streams' records in the file's order. This needs no index, which not every file has.

        A stream that was added while the file was written describes itself in a record, which completes `formats`.
        """
        offset, missing = self._first, self._indexed_count()
        while offset < self._size:
            record = self._record_at(offset)
            if record.kind == TAGS:
                missing -= 1
                self.formats[record.stream] = _format_tags(read_payload(self.file, record))
            elif record.stream in self.formats:
                missing -= 1
                yield record
            elif record.stream[0] not in (INDEX_TYPE, DESCRIPTION_TYPE):
                raise damaged(f"the record at byte {offset:,} belongs to no stream")
            offset = record.offset + record.size
        if missing > 0:
            raise damaged(f"it lacks {missing:,} of the records in its index")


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
    """A frame, turned upright."""

    file: InputFile
    record: VrsRecord
    jpeg_start: int  # in the payload
    side_px: int

    def recorded(self) -> bytes:
        """Return the JPEG as it is in the recording, lying on its side."""
        with located(self.file.path), open(self.file.path, "rb") as file:
            jpeg = read_payload(file, self.record)[self.jpeg_start :]
            header = read_header(self.file.path, jpeg)
            if (header.width, header.height) != (self.side_px, self.side_px):
                raise DataError("the frames change their size during the recording", _ORIGINAL_HINT)
        return jpeg

    def decode(self) -> Array:
        import cv2

        return cv2.rotate(as_rgb8(decode_image(self.recorded(), self.file.path)), cv2.ROTATE_90_CLOCKWISE)


@dataclass(frozen=True)
class VrsJpeg(VrsImage):
    """A frame that stays the recording's own JPEG."""

    @property
    def suffix(self) -> str:
        return ".jpg"

    @property
    def copied_bytes(self) -> int:
        return self.record.full_size

    def encoded(self) -> bytes:
        with located(self.file.path, f"the frame at byte {self.record.offset:,}"):
            return turned_clockwise(self.recorded())

    def decode(self) -> Array:
        return decode_image(self.encoded(), self.file.path)


@dataclass(frozen=True, slots=True)
class AriaRecording:
    camera: Fisheye  # upright, like the images
    device_T_cam: Floats
    timestamps_ns: NDArray[np.int64]  # mid-exposure, strictly rising, by the device's clock
    images: Sequence[VrsImage]
    gyro_times_s: Floats  # of some of the gyroscope's readings; a file that a tool wrote may have none
    gyro_speeds_rad_s: Floats
    why_not_jpeg: str  # empty if the images are the recording's own JPEGs


def read_vrs(path: Path) -> AriaRecording:
    """Read the calibration, and list the frames without decoding any."""
    with located(path), open(path, "rb") as file:
        container = VrsFile(file)
        frame_records, imu_records = _data_records(container)
        frames, gyro = _list_frames(container, frame_records), _read_gyro(container, imu_records)
        timestamps_ns = sorted(frames)
        first, jpeg_start = frames[timestamps_ns[0]]
        header = read_header(path, jpeg := read_payload(file, first)[jpeg_start:])
        if header.width != header.height or header.width not in CROP_AND_BINNING:
            cause = f"the calibration is unknown for frames of {header.width}x{header.height}"
            raise DataError(cause, "Record at 1408x1408 or 2880x2880.")
        camera, device_T_cam = _calibration(container.tags, header.width)
    source = InputFile.at(path)
    reason = why_not_turnable(jpeg) if header.mode == "RGB" else "they are not in colour"
    images = [(VrsImage if reason else VrsJpeg)(source, *frames[stamp], header.width) for stamp in timestamps_ns]
    upright = camera.turned_clockwise()
    return AriaRecording(
        upright, device_T_cam @ STORED_T_UPRIGHT, np.array(timestamps_ns, np.int64), images, *gyro, reason
    )


def _data_records(container: VrsFile) -> tuple[list[VrsRecord], list[VrsRecord]]:
    """List all of the RGB camera's records, and an even selection of the IMU's."""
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


def _read_gyro(container: VrsFile, records: Sequence[VrsRecord]) -> tuple[Floats, Floats]:
    """Read the times of the gyroscope's readings, and how fast the glasses turned then."""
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


def _list_frames(container: VrsFile, records: Sequence[VrsRecord]) -> dict[int, tuple[VrsRecord, int]]:
    """List each frame's record and where the JPEG starts in it, by timestamp."""
    frames: dict[int, tuple[VrsRecord, int]] = {}
    layouts = {
        version: _layout(container.formats[RGB_STREAM], version) for version in {record.version for record in records}
    }
    for record in records:
        stamp_start, jpeg_start = layouts[record.version]
        stamp = read_payload(container.file, record, stamp_start + 8)[stamp_start:]
        frames.setdefault(int.from_bytes(stamp, "little", signed=True), (record, jpeg_start))
    if not frames:
        raise DataError("the recording has no RGB frames", "Record with a profile that turns the RGB camera on.")
    return frames


def _layout(formats: Tags, version: int) -> tuple[int, int]:
    """Find where the timestamp and the JPEG start in a frame's record."""
    blocks = formats.get(f"RF:Data:{version}", "")
    if "image/video" in blocks:
        raise DataError("the frames are video (H.265, as from Aria Gen 2), which cannot be read", _ORIGINAL_HINT)
    if not (match := re.fullmatch(r"data_layout/size=(\d+)\+image/jpg(/[^+]*)?", blocks)):
        raise DataError("the RGB frames are not stored as JPEG", "Record with Aria Gen 1 and a JPEG profile.")
    return _field_start(formats, version, _STAMP), int(match[1])


def _calibration(tags: Tags, side_px: int) -> tuple[Fisheye, Floats]:
    """Return the camera for the frames as stored, and its pose on the device."""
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
