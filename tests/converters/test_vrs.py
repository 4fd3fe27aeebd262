import io
import json
import pickle
import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import zstandard

from bopkit.converters.rigs.ego.vrs import read_vrs
from bopkit.demo.recordings import SERIAL_NUMBER, write_vrs
from bopkit.errors import DataError
from tests.support.vrs import CAMERA, IMAGE, POSE, STAMPS

REAL = ["adt/video.vrs", "vrs/aria_unit_test_timecode_sequence_calib.vrs"]
WITH_TAGS_RECORDS = "adt/synthetic_video.vrs"


@pytest.fixture
def written(tmp_path):
    write_vrs(tmp_path / "a.vrs", CAMERA, POSE, STAMPS, [IMAGE, 255 - IMAGE])
    return tmp_path / "a.vrs"


@pytest.mark.parametrize("name", REAL)
def test_real_recordings_match_projectaria_tools(shared, name):
    expected = json.loads((shared / "aria/expected_projectaria_tools_2.3.0.json").read_text())[name]
    recording = read_vrs(shared / "aria" / name)
    camera, device_T_cam = recording.camera, np.array(expected["T_device_camera_cw90"])
    device_T_cam[:3, 3] *= 1000
    assert [camera.fx, camera.cx, camera.cy, *camera.distortion] == pytest.approx(expected["params_1408_cw90"], 1e-12)
    assert (camera.shape, camera.valid_radius_px) == ((1408, 1408), expected["valid_radius"])
    np.testing.assert_allclose(recording.device_T_cam, device_T_cam, atol=1e-12)
    assert recording.timestamps_ns.tolist() == expected["capture_timestamp_ns"]


@pytest.mark.parametrize("name", [*REAL, WITH_TAGS_RECORDS, None])
def test_pixels_are_those_that_pyvrs_finds(shared, written, name):
    pyvrs = pytest.importorskip("pyvrs")
    path = shared / "aria" / name if name else written
    reader = pyvrs.SyncVRSReader(str(path), auto_read_configuration_records=True)
    records = reader.filtered_by_fields(stream_ids={"214-1"}, record_types={"data"})
    recording = pickle.loads(pickle.dumps(read_vrs(path)))
    for record, image, stamp in zip(records, recording.images, recording.timestamps_ns, strict=True):
        stored = np.asarray(PIL.Image.open(io.BytesIO(bytes(record.image_blocks[0]))))
        # The decoder rounds a turned JPEG's rows and columns differently.
        assert np.abs(image.decode() - np.rot90(stored, -1).astype(int)).max() <= 4
        assert record.metadata_blocks[0]["capture_timestamp_ns"] == stamp


@pytest.mark.parametrize("name", [*REAL, WITH_TAGS_RECORDS])
def test_gyroscope_readings_are_those_that_pyvrs_finds(shared, name):
    reader = pytest.importorskip("pyvrs").SyncVRSReader(
        str(shared / "aria" / name), auto_read_configuration_records=True
    )
    records = reader.filtered_by_fields(stream_ids={"1202-1"}, record_types={"data"})
    readings, recording = [record.metadata_blocks[0] for record in records][::50], read_vrs(shared / "aria" / name)
    assert len(readings) > 1
    assert recording.gyro_times_s.tolist() == [each["capture_timestamp_ns"] / 1e9 for each in readings]
    assert recording.gyro_speeds_rad_s == pytest.approx([np.linalg.norm(each["gyroscope"]) for each in readings])


def test_round_trip_keeps_all_but_the_serial_number(written):
    recording = read_vrs(written)
    assert recording.camera == CAMERA
    assert recording.timestamps_ns.tolist() == STAMPS
    np.testing.assert_allclose(recording.device_T_cam, POSE, atol=1e-12)
    assert np.abs(recording.images[0].decode() - IMAGE.astype(int)).mean() < 1
    assert SERIAL_NUMBER.encode() in written.read_bytes()
    assert SERIAL_NUMBER.encode() not in pickle.dumps(recording) + recording.images[0].encoded()


@pytest.mark.parametrize(("code", "compress"), [(1, imagecodecs.lz4f_encode), (2, zstandard.compress)])
def test_compressed_frames_in_a_file_without_index(written, code, compress):
    data, expected = written.read_bytes(), read_vrs(written).images[1].decode()
    end, _, offset = struct.unpack_from("<qqq", data, 24)
    packed = data[:24] + bytes(8) + data[32:offset]
    while offset < end:
        (size,) = struct.unpack_from("<I", data, offset)
        payload = bytes(compress(data[offset + 32 : offset + size]))
        packed += struct.pack("<I23sBI", 32 + len(payload), data[offset + 4 : offset + 27], code, size - 32) + payload
        offset += size
    written.write_bytes(packed)
    assert read_vrs(written).timestamps_ns.tolist() == STAMPS
    assert np.array_equal(read_vrs(written).images[1].decode(), expected)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"VisionRe", b"version ", "not a VRS file"),
        (b"size=32+image/jpg", b"sz=32+image/video", "Gen 2"),
        (b"image/jpg", b"image/raw", "not stored as JPEG"),
        (b"\xd6\0\0\0", b"\xd3\0\0\0", "no RGB frames"),
        (b"calib_json", b"other_json", "no readable calibration"),
        (b"ThinPrism", b"Different", "not FisheyeRadTanThinPrism"),
    ],
)
def test_unusable_recordings_are_named(written, old, new, cause):
    written.write_bytes(written.read_bytes().replace(old, new))
    with pytest.raises(DataError, match=f"a.vrs.*{cause}"):
        read_vrs(written)


def test_a_calibration_that_is_off_centre_at_any_scale_is_refused(written):
    write_vrs(written, replace(CAMERA, cx=60), POSE, STAMPS, [IMAGE, IMAGE])
    with pytest.raises(DataError, match="fits neither"):
        read_vrs(written)


@pytest.mark.parametrize("size", [40, 80, 20_000, 574_745, 600_000, 1_593_339])  # the fourth is between records
def test_truncation_is_noticed(shared, tmp_path, size):
    (tmp_path / "a.vrs").write_bytes((shared / "aria" / REAL[0]).read_bytes()[:size])
    with pytest.raises(DataError, match="cut short"):
        read_vrs(tmp_path / "a.vrs")


def test_random_damage_gives_frames_or_a_message(written):
    data, random, refused = np.fromfile(written, np.uint8), np.random.default_rng(0), 0
    for _ in range(300):
        changed = data.copy()
        changed[random.integers(0, random.choice([150, 2000, len(data)]), 2)] = random.integers(0, 256, 2)
        changed.tofile(written)
        try:
            assert read_vrs(written).images[0].decode().shape == IMAGE.shape
        except DataError:
            refused += 1
    assert refused > 50
