"""A RealSense recording as a sequence's footage: colour and depth paired by time, and depth aligned to colour."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np

from bopkit.codecs.images import ComputedImage, as_rgb8, decode_image
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage, Lens, RawFrame, read_lens
from bopkit.converters.capture.footage.depth import AlignedDepth, DepthCamera
from bopkit.converters.capture.footage.timing import pair_times, unpaired_warnings
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.listing import child
from bopkit.converters.rigs.realsense.recording import (
    MessageLocation,
    MessageReader,
    RecordedStream,
    read_message,
    read_streams,
)
from bopkit.converters.ros.bag import MAX_MESSAGE_BYTES
from bopkit.converters.ros.files import is_realsense_db3, reading_recording
from bopkit.converters.ros.images import DEPTH_HEADER
from bopkit.converters.ros.pixels import COLOUR, DEPTH, GREY, unpack_rows
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Array
from bopkit.model import Image, Survey
from bopkit.storage.files import InputFile, list_names

COLOUR_ENCODINGS = COLOUR.keys() | GREY.keys() - DEPTH.keys()
DEPTH_ENCODINGS = ("z16", "mono16", "16uc1")


@dataclass(frozen=True)
class RecordedImage(ComputedImage):
    """An image in a recording: RGB, or depth in the recording's unit."""

    file: InputFile
    place: MessageLocation
    is_compressed: bool
    encoding: str
    shape: tuple[int, int]

    def decode(self) -> Array:
        with reading_recording(self.file.path):
            fields = read_message(self.file.path, self.place)
            fields.header()
            pixels = self._decompressed(fields) if self.is_compressed else self._unpacked(fields.image_rows())
        if pixels.shape[:2] != self.shape:
            raise DataError(
                "an image's size is not that of its intrinsics", "Record at one resolution.", self.file.path
            )
        if self.encoding not in DEPTH_ENCODINGS:
            return as_rgb8(pixels)
        if pixels.ndim != 2 or pixels.dtype != np.uint16:
            raise DataError("a depth image is not one channel of 16 bits", "Record depth as Z16.", self.file.path)
        return pixels

    def _decompressed(self, fields: MessageReader) -> Array:
        method, data = fields.text(), bytes(fields.blob())
        if "zstd" in method:  # for the formats that PNG cannot hold
            room = min(8 * self.shape[0] * self.shape[1], MAX_MESSAGE_BYTES)  # twice the widest pixel, for padding
            unpacked = np.frombuffer(imagecodecs.zstd_decode(data, out=room), np.uint8)
            return self._unpacked(unpacked.reshape(self.shape[0], -1))
        return decode_image(data[DEPTH_HEADER.size :] if "compressedDepth" in method else data, self.file.path)

    def _unpacked(self, rows: Array) -> Array:
        return unpack_rows(rows, self.shape[1], self.encoding)


# Whatever the names say, the SDK applies all three forwards, and within 0.03 px of OpenCV's model.
_OPENCV_MODELS = ("Brown Conrady", "Inverse Brown Conrady", "Modified Brown Conrady")


def find_recording(folder: Path) -> Path | None:
    names = [
        name for name in list_names(folder) if name.lower().endswith(".bag") or is_realsense_db3(f"{folder}/{name}")
    ]
    names = [name for name in names if not (folder / name).is_dir()]
    if len(names) > 1:
        raise DataError(f"there are several recordings: {some(names)}", "Give each its own sequence folder.", folder)
    return folder / names[0] if names else None


def footage_entries(folder: Path) -> list[Path]:
    return [recording] if (recording := find_recording(folder)) else []


def footage_reader(config: Config, sequence: RawSequence, survey: Survey) -> Callable[[], Footage]:
    (recording,) = footage_entries(sequence.folder)
    if child(sequence.folder, "rgb"):
        raise DataError(f"there is both rgb/ and {recording.name}", "Keep one of them here.", sequence.folder)
    config.refuse_depth_section(sequence.name, "a recording with a calibration of its own")
    return partial(read_recording, config, sequence, recording)


def read_recording(config: Config, sequence: RawSequence, path: Path) -> Footage:
    """Read a .bag or a .db3. A frame's stem and id are its position among all the colour frames, from 0."""
    file = InputFile.at(path)
    colour, depth = read_streams(file.path)
    colours = _images(file, colour, COLOUR_ENCODINGS)
    if config.camera_section(sequence.name).keys() & {"fx", "fy", "cx", "cy", "distortion"}:
        lens = read_lens(config, sequence.name, colours[0].shape)
    else:
        lens = _lens(path, colour)
    pairs, warnings = _pair_streams(path, colour, depth) if depth else ({}, [])
    if not (depth and pairs):
        return Footage(
            lens, [_raw_frame(index, colour, image) for index, image in enumerate(colours)], warnings=warnings
        )
    depths, units_mm = _images(file, depth, DEPTH_ENCODINGS), _depth_units_mm(path, depth)
    camera, scale = DepthCamera(_lens(path, depth), _colour_T_depth(path, colour, depth)), max(units_mm)
    frames = [
        _raw_frame(index, colour, colours[index], AlignedDepth(depths[partner], units_mm[partner], camera, lens, scale))
        for index, partner in sorted(pairs.items())
    ]
    unpaired = frozenset(str(index) for index in range(len(colours)) if index not in pairs)
    return Footage(lens, frames, scale, warnings, unpaired)


def _pair_streams(path: Path, colour: RecordedStream, depth: RecordedStream) -> tuple[dict[int, int], list[str]]:
    # Streams are not always in phase, but a whole period away is the partner of a dropped frame.
    tolerance_ns = 750_000_000 // max(colour.fps, depth.fps, 1)
    pairs = pair_times(_times_ns(path, colour), _times_ns(path, depth), tolerance_ns)
    if not pairs:
        lost, within = counted(len(depth.frames), "depth frame"), f"within {tolerance_ns / 1e6:.3g} ms"
        return pairs, [f"{path}: left out all {lost}, with no colour frame {within}; the scene has colour only"]
    return pairs, unpaired_warnings(path, range(len(colour.frames)), len(depth.frames), pairs, tolerance_ns)


def _times_ns(path: Path, stream: RecordedStream) -> list[int]:
    times = [frame.timestamp_ns for frame in stream.frames if frame.timestamp_ns is not None]
    if len(times) < len(stream.frames):
        raise DataError("a frame has no timestamp", "Stop the recording before unplugging the camera.", path)
    return times


def _raw_frame(index: int, stream: RecordedStream, colour: Image, depth: Image | None = None) -> RawFrame:
    frame = stream.frames[index]
    stated = {"frame_number": frame.number, "exposure": frame.exposure, "gain": frame.gain}
    extras = {key: value for key, value in stated.items() if value is not None}
    return RawFrame(str(index), index, colour, depth, extras, frame.timestamp_ns)


def _images(file: InputFile, stream: RecordedStream, encodings: Collection[str]) -> list[RecordedImage]:
    if stream.encoding not in encodings:
        cause = f"a stream has the pixel format {stream.encoding!r}, which bopkit cannot read"
        raise DataError(
            cause, "Record colour as RGB8, BGR8, RGBA8, BGRA8, YUYV, UYVY or Y8, and depth as Z16.", file.path
        )
    (intrinsics,) = stream.intrinsics
    shape = intrinsics.camera.shape
    return [RecordedImage(file, frame.place, frame.is_compressed, stream.encoding, shape) for frame in stream.frames]


def _lens(path: Path, stream: RecordedStream) -> Lens:
    ((camera, model, coefficients),) = stream.intrinsics
    hint = "Calibrate the camera. For the colour camera, [camera] in capture.toml replaces the recording's values."
    if not (1 <= camera.fx < 1e6 and 1 <= camera.fy < 1e6):
        raise DataError("a stream has no usable focal length", hint, path)
    if model == "None" or not any(coefficients):
        return Lens(camera)
    if model not in _OPENCV_MODELS:
        raise DataError(f"a stream has the distortion model {model!r}, which bopkit cannot undo", hint, path)
    if len(coefficients) != 5:
        raise DataError(f"a stream has {len(coefficients)} distortion coefficients, not 5", hint, path)
    return Lens(camera, coefficients)


def _depth_units_mm(path: Path, depth: RecordedStream) -> list[float]:
    # Six digits turn the float32 nearest to 0.001 m into exactly 1 mm.
    units = [float(f"{frame.metres_per_unit * 1000:.6g}") for frame in depth.frames]
    if not all(0 < unit < np.inf for unit in units):
        raise DataError("the recording does not state its depth unit", "Record with the RealSense Viewer or SDK.", path)
    return units


def _colour_T_depth(path: Path, colour: RecordedStream, depth: RecordedStream) -> tuple[float, ...]:
    if colour.stream_T_reference is None or depth.stream_T_reference is None or colour.reference != depth.reference:
        cause = "the recording has no extrinsics between its depth and colour cameras"
        raise DataError(cause, "Record both with the RealSense Viewer or SDK.", path)
    return tuple((colour.stream_T_reference @ np.linalg.inv(depth.stream_T_reference)).ravel().tolist())
