"""The images in a RealSense recording."""

from dataclasses import dataclass

import imagecodecs
import numpy as np

from bopkit.codecs.images import ComputedImage, as_rgb8, decode_image
from bopkit.converters.rigs.realsense.rosbag import MAX_MESSAGE_BYTES, Fields, Place, read_message, reading_recording
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.storage.files import InputFile

# Bytes for each pixel, under ROS's names and the SDK's.
COLOUR_ENCODINGS = {
    "rgb8": 3,
    "bgr8": 3,
    "rgba8": 4,
    "bgra8": 4,
    "yuyv": 2,
    "uyvy": 2,
    "yuv422": 2,
    "mono8": 1,
    "y8": 1,
}
DEPTH_ENCODINGS = {"z16": 2, "mono16": 2, "16uc1": 2}
_DEPTH_PREFIX_BYTES = 12  # before the PNG in a compressedDepth message


def read_raw_image(fields: Fields) -> Array:
    """The bytes of each row of a sensor_msgs/Image whose header has been read."""
    height, _ = fields.numbers("I", 2)
    fields.text()
    fields.numbers("B")
    (step,) = fields.numbers("I")
    return np.frombuffer(fields.blob(), np.uint8).reshape(height, step)


@dataclass(frozen=True)
class RecordedImage(ComputedImage):
    """RGB, or depth in the recording's unit."""

    file: InputFile
    place: Place
    is_compressed: bool
    encoding: str
    shape: tuple[int, int]

    def decode(self) -> Array:
        with reading_recording(self.file.path):
            fields = read_message(self.file.path, self.place)
            fields.header()
            pixels = self._decompressed(fields) if self.is_compressed else self._unpacked(read_raw_image(fields))
        if pixels.shape[:2] != self.shape:
            raise DataError(
                "an image's size is not that of its intrinsics", "Record at one resolution.", self.file.path
            )
        if self.encoding not in DEPTH_ENCODINGS:
            return as_rgb8(pixels)
        if pixels.ndim != 2 or pixels.dtype != np.uint16:
            raise DataError("a depth image is not one channel of 16 bits", "Record depth as Z16.", self.file.path)
        return pixels

    def _decompressed(self, fields: Fields) -> Array:
        method, data = fields.text(), bytes(fields.blob())
        if "zstd" in method:  # for the formats that PNG cannot hold
            room = min(8 * self.shape[0] * self.shape[1], MAX_MESSAGE_BYTES)  # twice the widest pixel, for padding
            unpacked = np.frombuffer(imagecodecs.zstd_decode(data, out=room), np.uint8)
            return self._unpacked(unpacked.reshape(self.shape[0], -1))
        return decode_image(data[_DEPTH_PREFIX_BYTES:] if "compressedDepth" in method else data, self.file.path)

    def _unpacked(self, rows: Array) -> Array:
        size = (COLOUR_ENCODINGS | DEPTH_ENCODINGS)[self.encoding]
        pixels = rows[:, : self.shape[1] * size].reshape(len(rows), -1, size).copy()
        if self.encoding in DEPTH_ENCODINGS:
            return pixels.view("<u2")[..., 0]
        if size == 2:
            import cv2

            return cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_YUYV if self.encoding == "yuyv" else cv2.COLOR_YUV2RGB_UYVY)
        return pixels[..., 2::-1] if self.encoding.startswith("bgr") else pixels
