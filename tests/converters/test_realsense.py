import bz2
import pickle
import shutil
import sqlite3
import struct
import sys
from contextlib import closing
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import trimesh

import bopkit
from bopkit.converters.capture.footage.alignment import align_depth
from bopkit.converters.capture.footage.timing import pair_times
from bopkit.converters.rigs.realsense.footage import find_recording
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.cameras import Pinhole
from tests.support import read_json, tree_hashes
from tests.support.bags import bag, only_chunk, read, sized

REAL = ["bag/single_depth_color_640x480.bag", "sdk_written/single_depth_color_640x480_converted.db3"]
SYNTHETIC = ["sdk_written/synthetic_sdk2.56.5.bag", "sdk_written/synthetic_sdk2.59.2.db3"]
COLOUR, DEPTH = "/device_0/sensor_1/Color_0/", "/device_0/sensor_0/Depth_0/"


@pytest.fixture
def copy(shared, tmp_path):
    def copied(name=SYNTHETIC[1]):
        folder = tmp_path / "raw" / "take #1 50%"
        folder.mkdir(parents=True)
        return shutil.copyfile(shared / "realsense" / name, folder / Path(name).name.upper())

    return copied


def sql(path, statement, topic, *values):
    """Run a statement that ends in WHERE on one topic's messages."""
    with closing(sqlite3.connect(path)) as database, database:
        rows = database.execute(f"{statement} topic_id IN (SELECT id FROM topics WHERE name LIKE ?)", (*values, topic))
        return rows.fetchall()


def replace_text(path, topic, old, new):
    for row, data in sql(path, "SELECT id, data FROM messages WHERE", topic):
        text = data[8:].replace(old.encode(), new.encode())
        sql(path, "UPDATE messages SET data = ? WHERE id = ? AND", topic, data[:4] + sized(text), row)


def aligned_to_4(data):
    return data + bytes(-len(data) % 4)


@pytest.mark.parametrize("name", REAL + SYNTHETIC)
def test_a_recording_converts_with_no_camera_or_depth_unit(copy, shared, tmp_path, name):
    path, raw, out = copy(name), tmp_path / "raw", tmp_path / "out"
    trimesh.creation.box((60, 60, 60)).export(raw / "box.ply")
    (raw / "capture.toml").write_text('[units]\nmodel = "mm"\npose = "mm"\n[objects.box]\nid = 1\nmodel = "box.ply"\n')
    (path.parent / "poses.csv").write_text("frame,object,tx,ty,tz,qx,qy,qz,qw\n0,box,0,0,730,0,0,0,1\n*,none\n")
    before = tree_hashes(raw)
    result = bopkit.convert(raw, out, workers=2 if name == SYNTHETIC[0] else 1)
    assert tree_hashes(raw) == before
    cameras = read_json(out / "train/000000/scene_camera.json")
    if name in REAL:  # its only colour frame is 102 ms from the nearest depth, at 6 frames a second
        assert result.samples == {"train": 1}
        sdk = imagecodecs.imread(shared / "realsense/bag/expected_aligned_depth_frame170.png")
        assert np.mean((imagecodecs.imread(out / "train/000000/depth/000000.png") > 0) == (sdk > 0)) > 0.9
        expected = {"timestamp_ns": 360_713_523_000, "frame_number": 162, "exposure": 166, "gain": 64}
        assert cameras["0"].items() >= expected.items()
        assert cameras["0"]["cam_K"] == pytest.approx([613.2037, 0, 319.9388, 0, 613.4193, 239.183, 0, 0, 1])
    else:
        assert [camera["exposure"] for camera in cameras.values()] == [156, 157, 158, 159, 160]
        assert cameras["4"]["depth_scale"] == 1
        assert imagecodecs.imread(out / "train/000000/depth/000004.png")[24, 32] == 704
    text = "".join(file.read_text() for file in out.rglob("*.json"))
    assert not any(private in text for private in ("728612070259", "D435", "D455"))


def test_both_containers_give_the_pixels_that_rosbags_reads(shared):
    from rosbags.highlevel import AnyReader

    with AnyReader([shared / "realsense" / REAL[0]]) as reader:
        ((connection, _, data),) = reader.messages([c for c in reader.connections if c.topic == f"{COLOUR}image/data"])
        expected = reader.deserialize(data, connection.msgtype).data.reshape(480, 640, 3)
    for name in REAL:
        (shot,) = read(shared / "realsense" / name).frames
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(shot.colour)).decode(), expected)


@pytest.mark.parametrize(
    ("method", "compress"), [(b"none", bytes), (b"bz2", bz2.compress), (b"lz4", imagecodecs.lz4f_encode)]
)
def test_every_compression_of_a_bag(copy, method, compress):
    path = copy(SYNTHETIC[0])
    chunk = only_chunk(path)
    path.write_bytes(bag(bytes(compress(chunk)), method, len(chunk)))
    assert [shot.depth.decode()[24, 32] for shot in read(path).frames] == [700, 701, 702, 703, 704]


def move_colour_to_depth_frame_170(path):
    replace_text(path, f"{COLOUR}image/metadata", "timestamp=360713.523", "timestamp=360981.765")


def test_aligned_depth_is_the_sdks_with_the_colour_cameras_z(copy, shared):
    path = copy(REAL[1])
    move_colour_to_depth_frame_170(path)
    footage = read(path)
    ours = footage.frames[0].depth.decode()
    sdk = imagecodecs.imread(shared / "realsense/bag/expected_aligned_depth_frame170.png")
    assert np.mean((ours > 0) == (sdk > 0)) > 0.9999
    # A point's z in the depth camera, from the last column of the recorded rotation.
    camera, (rows, columns) = footage.lens.camera, np.indices(sdk.shape)
    points = np.dstack([(columns - camera.cx) / camera.fx * ours, (rows - camera.cy) / camera.fy * ours, ours])
    depth_z = (points - [14.311, 0.602, 0.611]) @ [0.012926, 0.000173, 0.999916]
    both = (ours > 0) & (sdk > 0)
    assert np.mean(np.abs(depth_z - sdk)[both] < 1) > 0.99
    assert np.median(np.abs(ours.astype(int) - sdk)[both]) >= 2


def test_both_containers_give_the_same_extrinsics(shared):
    from bopkit.converters.rigs.realsense.recording import read_streams

    bag, db3 = (read_streams(str(shared / "realsense" / name))[0].stream_T_reference for name in REAL)
    np.testing.assert_allclose(bag, db3, atol=1e-3)
    np.testing.assert_allclose(bag[:3, :3], db3[:3, :3], atol=2e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_plane_is_aligned_to_its_closed_form(seed):
    random = np.random.default_rng(seed)
    source, target = Pinhole(320, 240, 200, 205, 161, 118), Pinhole(300, 200, 290, 280, 148, 103)
    bends = random.uniform(-0.05, 0.05, 5) * [1, 1, 0.1, 0.1, 0.1], random.uniform(-0.02, 0.02, 12)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(random.uniform(-0.05, 0.05, 3))[0], random.uniform(-30, 30, 3)
    normal = np.array([*random.uniform(-0.2, 0.2, 2), 1])

    def plane(camera, distortion, normal, distance):
        pixels = np.indices(camera.shape, float)[::-1].reshape(2, -1).T.copy()
        rays = cv2.undistortPoints(pixels[:, None], camera.matrix, distortion).reshape(*camera.shape, 2)
        return distance / (rays @ normal[:2] + normal[2])

    depth = np.rint(plane(source, bends[0], normal, 600) * 4).astype(np.uint16)
    aligned = align_depth(depth, source, tuple(bends[0]), target, tuple(bends[1]), pose, 0.25)
    turned = pose[:3, :3] @ normal
    errors = aligned - plane(target, bends[1], turned, 600 + turned @ pose[:3, 3])
    assert np.abs(errors).max() < 2


def test_the_nearest_surface_wins_and_its_shadow_stays_empty():
    camera, pose = Pinhole(100, 20, 100, 100, 50, 10), np.eye(4)
    pose[:2, 3] = 51, 1
    depth = np.full(camera.shape, 1000, np.uint16)
    depth[:, 40:50] = 250  # moves by 20.4 pixels, and the wall by 5.1
    row = align_depth(depth, camera, (), camera, (), pose)[10]
    assert row[5:].tolist() == [1000] * 41 + [0] * 9 + [1000] * 5 + [250] * 11 + [1000] * 29


def test_distortion_does_not_fold_the_surroundings_into_view():
    wide, narrow = Pinhole(200, 200, 40, 40, 100, 100), Pinhole(60, 60, 100, 100, 30, 30)
    depth = np.full(wide.shape, 300, np.uint16)
    depth[70:130, 70:130] = 900
    assert set(np.unique(align_depth(depth, wide, (), narrow, (-0.3, 0, 0, 0), np.eye(4)))) <= {0, 900}
    assert align_depth(depth, wide, (), narrow, (-0.3, 0, 0, 0), np.eye(4))[30, 30] == 900


def test_the_users_camera_wins_and_depth_is_aligned_to_it(copy):
    footage = read(copy(), camera={"fx": 62, "fy": 62, "cx": 21.5, "cy": 23.5})
    assert (footage.lens.camera.cx, footage.lens.distortion) == (21.5, ())
    last_column = np.flatnonzero(footage.frames[0].depth.decode()[24])[-1]
    assert last_column == round(21.5 + 62 * (32 / 60 - 59 / 700))


def test_the_depth_unit_comes_from_the_file(copy):
    path = copy()
    replace_text(path, f"{DEPTH}image/metadata", "depth_units=0.001000", "depth_units=0.000250")
    footage = read(path)
    depth = footage.frames[0].depth.decode()
    assert depth[24, 10] * footage.depth_scale == 175
    assert np.flatnonzero(depth[24])[-1] == pytest.approx(31.5 + 62 * (32 / 60 - 59 / 175), abs=1)


def test_ids_survive_dropped_frames(copy):
    path = copy()
    replace_text(path, f"{DEPTH}image/metadata", "timestamp=1033.3", "timestamp=5033.3")
    footage = read(path)
    found = [(shot.stem, shot.im_id, shot.depth.decode()[24, 32]) for shot in footage.frames]
    assert found == [("0", 0, 700), ("2", 2, 702), ("3", 3, 703), ("4", 4, 704)]
    assert "1 colour frame (1)" in footage.warnings[0] and "1 depth frame" in footage.warnings[1]


def test_pairing_recovers_the_partners_despite_jitter_and_gaps():
    random = np.random.default_rng(0)
    first, second = (random.permutation(300)[:250] for _ in range(2))
    pairs = pair_times(*((ticks * 100 + random.integers(-20, 21, 250)).tolist() for ticks in (first, second)), 50)
    assert all(first[a] == second[b] for a, b in pairs.items())
    assert len(pairs) == len(set(first) & set(second))
    assert pair_times([0, 30], [20], 50) == {1: 0}


def test_colour_alone_is_enough(copy):
    path = copy()
    sql(path, "DELETE FROM messages WHERE", f"{DEPTH}%")
    footage = read(path)
    assert [shot.depth for shot in footage.frames] == [None] * 5 and not footage.warnings


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    ("encoding", "stored", "rgb"),
    [
        ("RGB8", [1, 2, 3], [1, 2, 3]),
        ("BGR8", [1, 2, 3], [3, 2, 1]),
        ("RGBA8", [1, 2, 3, 4], [1, 2, 3]),
        ("BGRA8", [1, 2, 3, 4], [3, 2, 1]),
        ("Y8", [7], [7, 7, 7]),
        ("8UC1", [7], [7, 7, 7]),  # as the SDK names Y8 in a .bag
        ("YUYV", [81, 90, 81, 240], [254, 0, 0]),  # BT.601's red
        ("UYVY", [90, 81, 240, 81], [254, 0, 0]),
    ],
)
def test_colour_formats(copy, encoding, stored, rgb, is_compressed):
    path, topic = copy(), f"{COLOUR}image/data/compressed"
    row = bytes(stored) * (32 if "Y" in encoding and len(stored) == 4 else 64) + bytes(8)
    message = b"\0\1\0\0" + bytes(8) + aligned_to_4(sized(b"Color\0"))
    if is_compressed:
        message += aligned_to_4(sized(f"{encoding}; zstd\0".encode())) + sized(imagecodecs.zstd_encode(row * 48))
    else:
        message += struct.pack("<II", 48, 64) + aligned_to_4(sized(f"{encoding}\0".encode()) + b"\0")
        message += struct.pack("<I", len(row)) + sized(row * 48)
    sql(path, "UPDATE messages SET data = ? WHERE", topic, message)
    replace_text(path, f"{COLOUR}info", "RGB8", encoding)
    if not is_compressed:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE topics SET name = ? WHERE name = ?", (f"{COLOUR}image/data", topic))
    np.testing.assert_array_equal(read(path).frames[0].colour.decode(), np.broadcast_to(rgb, (48, 64, 3)))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: sql(path, "DELETE FROM messages WHERE", f"{COLOUR}%"), "no RealSense colour"),
        (lambda path: sql(path, "DELETE FROM messages WHERE", f"{COLOUR}tf/%"), "no extrinsics"),
        (lambda path: sql(path, "DELETE FROM messages WHERE", f"{COLOUR}camera_info"), "no intrinsics"),
        (lambda path: replace_text(path, f"{COLOUR}info", "RGB8", "RAW16"), "pixel format 'raw16'"),
        (lambda path: replace_text(path, f"{COLOUR}camera_info", "Inverse Brown Conrady", "Ftheta"), "Ftheta"),
        (lambda path: replace_text(path, f"{COLOUR}camera_info", "width=", "width=9999999"), "over the limit"),
        (lambda path: replace_text(path, f"{COLOUR}tf/%", "rotation=", "rotation=7"), "not a rigid transform"),
        (
            lambda path: replace_text(path, f"{COLOUR}image/metadata", "timestamp=", "timestamp=1e900;a="),
            "holds the number",
        ),
        (lambda path: replace_text(path, f"{COLOUR}camera_info", ";fy=", ";fy=1e-300;a="), "focal length"),
        (lambda path: Path(f"{path}-wal").write_bytes(b"1"), "not closed"),
    ],
)
def test_unusable_recordings_are_named(copy, damage, cause):
    path = copy()
    damage(path)
    with pytest.raises(DataError, match=cause) as error:
        read(path)
    assert path.name in str(error.value)


@pytest.mark.parametrize("name", SYNTHETIC)
@pytest.mark.parametrize("share", [0, 0.001, 0.3, 4 / 7, 0.7])
def test_a_cut_file_is_an_error(copy, name, share):
    path = copy(name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share * (0.5 if "bag" in name else 1))])
    with pytest.raises(DataError, match=r"cut short|not a ROS bag"):
        read(path)


def test_an_unindexed_bag_is_an_error(copy):
    path = copy(SYNTHETIC[0])
    head, key, tail = path.read_bytes().partition(b"index_pos=")
    path.write_bytes(head + key + bytes(8) + tail[8:])
    with pytest.raises(DataError, match="no index"):
        read(path)


def test_a_missing_extra_names_the_command(copy, monkeypatch):
    monkeypatch.setitem(sys.modules, "rosbags.rosbag1", None)
    with pytest.raises(BopkitError, match=r'pip install "bopkit\[realsense\]"'):
        read(copy(SYNTHETIC[0]))


def test_a_folder_holds_one_recording(tmp_path):
    (tmp_path / "._take.bag").touch()
    assert find_recording(tmp_path) is None
    (tmp_path / "take.BAG").touch()
    assert find_recording(tmp_path) == tmp_path / "take.BAG"
    (tmp_path / "other.db3").touch()
    with pytest.raises(DataError, match="several recordings"):
        find_recording(tmp_path)
