"""Writing what Aria glasses, their SLAM service and Motive would have written."""

import csv
import io
import struct
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import orjson
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.ego import mps, vrs
from bopkit.converters.trajectories.timed import Trajectory
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.poses import MM_PER_UNIT
from bopkit.storage.files import replacing, write_bytes

SERIAL_NUMBER = "1WM000DEMO0000"
_GRAPH_UID = "00000000-0000-4000-8000-000000000001"
_VERSION = 2  # of every record's format
_C_TYPES = {"I": "uint32_t", "Q": "uint64_t", "q": "int64_t", "d": "double"}
_CONFIGURATION = {"camera_id": "I", "nominal_rate": "d", "image_width": "I", "image_height": "I"}
_FRAME = {"frame_number": "Q", "exposure_duration_s": "d", "gain": "d", "capture_timestamp_ns": "q"}


def _packing(fields: Mapping[str, str]) -> struct.Struct:
    return struct.Struct("<" + "".join(fields.values()))


def _data_layout(fields: Mapping[str, str]) -> str:
    pieces, offset = [], 0
    for name, code in fields.items():
        pieces.append({"name": name, "type": f"DataPieceValue<{_C_TYPES[code]}>", "offset": offset})
        offset += struct.calcsize(f"<{code}")
    return orjson.dumps({"data_layout": pieces}).decode()


def _packed_tags(tags: Mapping[str, str]) -> bytes:
    texts = [text.encode() for pair in tags.items() for text in pair]
    return struct.pack("<I", len(tags)) + b"".join(struct.pack("<I", len(text)) + text for text in texts)


def _calibration(upright_camera: Fisheye, device_T_upright_cam: Floats) -> str:
    """Write the calibration as the factory gives it: for the whole sensor, which lies on its side."""
    camera = upright_camera.turned_clockwise().turned_clockwise().turned_clockwise()
    if camera.fx != camera.fy or camera.width != camera.height or camera.width not in vrs.CROP_AND_BINNING:
        raise ValueError(f"Aria has one focal length, and square frames with a side in {list(vrs.CROP_AND_BINNING)}")
    crop, binning = vrs.CROP_AND_BINNING[camera.width]
    centre = [(centre_px + 0.5) * binning - 0.5 + crop for centre_px in (camera.cx, camera.cy)]
    *position_m, x, y, z, w = _position_and_quat(device_T_upright_cam @ vrs.STORED_T_UPRIGHT.T).tolist()
    entry = {
        "Label": vrs.RGB_LABEL,
        "Calibrated": True,
        "SerialNumber": SERIAL_NUMBER,
        "Projection": {"Name": vrs.LENS_MODEL, "Params": [camera.fx * binning, *centre, *camera.distortion]},
        "T_Device_Camera": {"Translation": position_m, "UnitQuaternion": [w, [x, y, z]]},
    }
    device = {"BuildVersion": "DVT-S", "DeviceClass": "Aria"}
    document = {"CameraCalibrations": [entry], "DeviceClassInfo": device, "Serial": SERIAL_NUMBER}
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _description(calibration: str) -> bytes:
    formats = {
        "VRS_Original_Recordable_Name": "RGB Camera Class",
        "VRS_Recordable_Flavor": "device/aria",
        f"RF:Configuration:{_VERSION}": f"data_layout/size={_packing(_CONFIGURATION).size}",
        f"DL:Configuration:{_VERSION}:0": _data_layout(_CONFIGURATION),
        f"RF:Data:{_VERSION}": f"data_layout/size={_packing(_FRAME).size}+image/jpg",
        f"DL:Data:{_VERSION}:0": _data_layout(_FRAME),
    }
    tags = {"calib_json": calibration, "device_type": "Aria", "device_serial": SERIAL_NUMBER}
    return struct.pack("<IiH", 1, *vrs.RGB_STREAM) + b"".join(map(_packed_tags, ({}, formats, tags)))


class _RecordWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._previous_size = file, 0
        self.index: list[bytes] = []

    def write(self, stream: vrs.StreamId, kind: int, payload: bytes, time_s: float = sys.float_info.max) -> None:
        size, (type_id, instance) = vrs.RECORD_HEADER.size + len(payload), stream
        header = vrs.RECORD_HEADER.pack(size, self._previous_size, type_id, _VERSION, time_s, instance, kind, 0, 0)
        self._file.write(header + payload)
        self._previous_size = size
        if stream == vrs.RGB_STREAM:
            self.index.append(struct.pack("<dIBiH", time_s, size, kind, *stream))


def _stored_jpeg(image: Array | bytes) -> bytes:
    if isinstance(image, bytes):
        return image
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(np.rot90(image)), level=95))


def write_vrs(
    path: Path,
    upright_camera: Fisheye,
    device_T_upright_cam: Floats,
    timestamps_ns: Iterable[int],
    upright_images: Iterable[Array | bytes],  # or JPEGs as the glasses store them
) -> None:
    """Write an Aria recording. It has no place for `valid_radius_px`, which readers take from the frames' size."""
    description, side_px = _description(_calibration(upright_camera, device_T_upright_cam)), upright_camera.width
    with replacing(path) as file:
        start = file.seek(vrs.FILE_HEADER.size)
        records = _RecordWriter(file)
        records.write((vrs.DESCRIPTION_TYPE, 0), vrs.DATA, description)
        first = file.tell()
        records.write(vrs.RGB_STREAM, vrs.CONFIGURATION, _packing(_CONFIGURATION).pack(2, 30, side_px, side_px), 0)
        for number, (stamp_ns, image) in enumerate(zip(timestamps_ns, upright_images, strict=True)):
            payload = _packing(_FRAME).pack(number, 0.002, 1, stamp_ns) + _stored_jpeg(image)
            records.write(vrs.RGB_STREAM, vrs.DATA, payload, stamp_ns / 1e9)
        index_offset, index = file.tell(), struct.pack("<IiHI", 1, *vrs.RGB_STREAM, len(records.index))
        records.write((vrs.INDEX_TYPE, 0), vrs.DATA, index + b"".join(records.index))
        file.seek(0)
        (opening, closing), sizes = vrs.MAGIC, (start, vrs.RECORD_HEADER.size)
        file.write(vrs.FILE_HEADER.pack(opening, 1, *sizes, index_offset, start, first, closing, b"VRS1"))


def _position_and_quat(poses: Floats) -> Floats:
    """Return each pose as its position in metres, then its quaternion's x, y, z and w."""
    quats_xyzw = Rotation.from_matrix(poses[..., :3, :3]).as_quat()
    return np.concatenate([poses[..., :3, 3] / MM_PER_UNIT["m"], quats_xyzw], axis=-1)


def write_mps(path: Path, trajectory: Trajectory) -> None:
    """Write a closed-loop trajectory, without the columns of velocity, gravity and quality."""
    names = ["graph_uid", mps.STAMP, "utc_timestamp_ns", *(f"{part}_world_device" for part in mps.POSE)]
    rows = np.column_stack([trajectory.times_s * 1e6, _position_and_quat(trajectory.world_T_body)])
    with replacing(path) as file:
        np.savetxt(file, rows, f"{_GRAPH_UID},%.0f,-1" + ",%.6f" * 3 + ",%.9f" * 4, header=",".join(names), comments="")


def write_motive(path: Path, rate_hz: float, first_frame: int, bodies: Mapping[str, Floats]) -> None:
    """Write format 1.23, in metres and quaternions. `bodies` holds (N, 4, 4) poses in mm, NaN where one is lost."""
    count, rate = len(next(iter(bodies.values()))), f"{rate_hz:.6f}"
    frames = first_frame + np.arange(count)
    values = np.full((count, len(bodies), 7), np.nan)
    for index, poses in enumerate(bodies.values()):
        if (is_tracked := np.isfinite(poses).all(axis=(1, 2))).any():
            values[is_tracked, index] = np.roll(_position_and_quat(poses[is_tracked]), 4, axis=1)
    settings = {
        "Format Version": "1.23",
        "Take Name": "demo",
        "Capture Frame Rate": rate,
        "Export Frame Rate": rate,
        "Total Exported Frames": count,
        "Rotation Type": "Quaternion",
        "Length Units": "Meters",
        "Coordinate Space": "Global",
    }
    header, body = io.StringIO(), io.StringIO()
    csv.writer(header, lineterminator="\n").writerows(
        [
            [cell for pair in settings.items() for cell in pair],
            [],
            ["", "Type", *["Rigid Body"] * 7 * len(bodies)],
            ["", "Name", *(name for name in bodies for _ in range(7))],
            ["", "ID", *(index + 1 for index in range(len(bodies)) for _ in range(7))],
            ["", "", *(["Rotation"] * 4 + ["Position"] * 3) * len(bodies)],
            ["Frame", "Time (Seconds)", *"XYZWXYZ" * len(bodies)],
        ]
    )
    rows = np.column_stack([frames, frames / rate_hz, values.reshape(count, -1)])
    np.savetxt(body, rows, "%d" + ",%.6f" * (rows.shape[1] - 1))
    write_bytes(path, (header.getvalue() + body.getvalue().replace("nan", "")).encode())
