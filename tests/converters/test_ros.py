"""ROS 2 bags. tests/converters/test_recordings.py holds them to the contract of every recording."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import Reader
from scipy.spatial.transform import Rotation, Slerp

import bopkit
from bopkit.converters.ros import listing
from bopkit.errors import BopkitError
from tests.support import ros, tree_hashes
from tests.support.recordings import film, orbit, read_take, rows, save, tum_rows, write_capture
from tests.support.ros import OPTICAL, START_NS, STEP_NS, compressed, image, info, tf, walk_records, write_bag

WALK = film(orbit())
K = np.array([[50.0, 0, 15.5], [0, 52, 11.5], [0, 0, 1]])
RGB = np.full((24, 32, 3), (200, 100, 50), np.uint8)
DEPTH = np.arange(500, 500 + 24 * 32, dtype=np.uint16).reshape(24, 32)
ONE = {"/cam/image_raw": image(START_NS, RGB, "rgb8"), "/cam/camera_info": info(START_NS, K, (32, 24))}


@pytest.fixture
def take(tmp_path):
    return tmp_path / "raw/take"


def write_once(take, topics):
    shutil.rmtree(take, ignore_errors=True)
    write_bag(take, [(topic, START_NS, fields) for topic, fields in topics.items() if fields is not None])


def moved(x=0.0, y=0.0, z=0.0, degrees=0.0):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("y", degrees, degrees=True).as_matrix(), (x, y, z)
    return pose


def assert_is_the_walk(footage, path):
    assert [frame.timestamp_ns for frame in footage.frames] == [START_NS + index * STEP_NS for index in range(8)]
    for frame in random.Random(0).sample(footage.frames, 8):
        assert np.array_equal(frame.colour.decode(), WALK.colours[frame.im_id])
        assert np.array_equal(frame.depth.decode(), np.rint(WALK.depths_mm[frame.im_id]))
    np.testing.assert_allclose(list(path.cam_T_world.values()), np.linalg.inv(WALK.world_T_cam), atol=1e-6)


@pytest.mark.parametrize(
    ("storage", "compression"),
    [("MCAP", "STORAGE"), ("MCAP", "FILE"), ("SQLITE3", "NONE"), ("SQLITE3", "MESSAGE"), ("SQLITE3", "FILE")],
)
def test_every_container_with_or_without_its_metadata(tmp_path, storage, compression, monkeypatch):
    monkeypatch.setattr(listing, "_SPAN_BYTES", 200_000)
    ros.write_walk(tmp_path / "plain", WALK, False, storage, compression)
    take = (tmp_path / "plain").rename(tmp_path / "take #1, 50% é?")
    before = tree_hashes(take)
    assert_is_the_walk(*read_take(take))
    assert tree_hashes(take) == before
    (take / "metadata.yaml").unlink()
    assert_is_the_walk(*read_take(take))


def test_a_split_bag_is_one_sequence_and_has_to_be_whole(take, tmp_path):
    records = walk_records(WALK, False)
    take.mkdir(parents=True)
    for number in range(11):  # so that colour and depth are parted, and _10 has to follow _9
        write_bag(tmp_path / "part", records[3 * number : 3 * number + 3])
        (tmp_path / "part/rosbag2_made.mcap").rename(take / f"run_{number}.mcap")
    names = [f"run_{number}.mcap" for number in range(11)]
    save(take / "metadata.yaml", f"rosbag2_bagfile_information:\n  relative_file_paths: {names}")
    assert_is_the_walk(*read_take(take))
    (take / "run_4.mcap").rename(tmp_path / "run_4.mcap")
    with pytest.raises(BopkitError, match=r"lacks run_4\.mcap"):
        read_take(take)
    (tmp_path / "run_4.mcap").rename(take / "other.mcap")
    with pytest.raises(BopkitError, match="several recordings"):
        read_take(take)


def test_frames_that_were_logged_at_one_instant_can_be_read_by_threads(take):
    write_bag(take, [(topic, 0, fields) for topic, _, fields in walk_records(WALK, False)], "SQLITE3")
    footage, path = read_take(take)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: assert_is_the_walk(footage, path), range(4)))


def mosaic(pattern):
    return np.tile(np.reshape([RGB[0, 0, "rgb".index(name)] for name in pattern], (2, 2)), (12, 16))


@pytest.mark.parametrize(
    "fields",
    [
        image(START_NS, RGB[..., ::-1], "bgr8", padding=5),
        image(START_NS, np.dstack([RGB[..., ::-1], RGB[..., 0]]), "bgra8"),
        image(START_NS, np.dstack([RGB, RGB[..., 0]]), "rgba8"),
        image(START_NS, (RGB[..., ::-1] * np.uint16(256)).astype(">u2"), "bgr16", padding=1),
        image(START_NS, np.tile(np.uint8([[91, 122], [175, 122]]), (24, 16, 1)), "yuv422"),
        image(START_NS, np.tile(np.uint8([[122, 91], [122, 175]]), (24, 16, 1)), "yuv422_yuy2"),
        *(image(START_NS, mosaic(name), f"bayer_{name}8") for name in ("rggb", "bggr", "gbrg", "grbg")),
        compressed(START_NS, mosaic("grbg"), "bayer_grbg8; png compressed "),
        compressed(START_NS, RGB[..., ::-1], "png"),
        compressed(START_NS, RGB[..., ::-1], "bgr8; jpeg compressed bgr8"),
    ],
    ids=lambda fields: getattr(fields, "encoding", None) or fields.format,
)
def test_colour_encodings(take, fields):
    write_once(take, ONE | {"/cam/image_raw": fields})
    colour = read_take(take)[0].frames[0].colour
    written = cv2.imdecode(np.frombuffer(colour.encoded(), np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.abs(written - RGB.astype(int)).max() <= 2
    assert (colour.suffix == ".jpg") == ("jpeg" in getattr(fields, "format", ""))


@pytest.mark.parametrize("kind", ["big-endian", "metres", "inverse", "png"])
def test_depth_encodings(take, kind):
    metres = np.float32(DEPTH / 1000)
    metres[0, :3] = np.nan, np.inf, -np.inf
    steps = np.where(np.isfinite(metres), DEPTH, 0).astype(np.uint16)
    scale = 100.0 * 101  # as compressed_depth_image_transport has them by default
    offset = 1 - scale / 10
    inverse = np.where(steps, np.rint(scale / (DEPTH / 1000) + offset), 0).astype(np.uint16)
    fields = {
        "big-endian": image(START_NS, steps.astype(">u2"), "16UC1", padding=3),
        "metres": image(START_NS, metres, "32FC1"),
        "inverse": compressed(START_NS, inverse, "32FC1; compressedDepth png", inverse=(scale, offset)),
        "png": compressed(START_NS, steps, "16UC1; png compressed "),
    }[kind]
    write_once(take, ONE | {"/cam/stereo/image_raw": fields, "/cam/ir/image_raw": image(START_NS, DEPTH, "16UC1")})
    footage, _ = read_take(take)
    written = cv2.imdecode(np.frombuffer(footage.frames[0].depth.encoded(), np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_allclose(written * footage.depth_scale, steps, atol=0.15)
    assert "left out 1 image topic (/cam/ir/image_raw)" in footage.warnings[0]


@pytest.mark.parametrize("topic", ["/tf_static", "/tf"])
def test_depth_of_another_camera_is_registered_through_tf(take, topic):
    colour_T_depth = moved(30, 5, 0, degrees=2)
    other = film(WALK.world_T_cam[:1] @ colour_T_depth, 200)
    links = [
        ("body", OPTICAL, ros.BODY_T_OPTICAL),
        ("body", "d_optical", ros.BODY_T_OPTICAL @ moved(0.03, 0.005, 0, 2)),
    ]
    topics = {
        "/color/image_raw": image(START_NS, WALK.colours[0], "rgb8"),
        "/color/camera_info": info(START_NS, WALK.matrix, WALK.size),
        "/depth/image_rect_raw": image(START_NS, np.float32(other.depths_mm[0] / 1000), "32FC1", "d_optical"),
        "/depth/camera_info": info(START_NS, other.matrix, other.size, "d_optical"),
    }
    records = [(name, START_NS, fields) for name, fields in topics.items()]
    write_bag(take, records + [(topic, START_NS + step, tf(START_NS + step, *links)) for step in (0, STEP_NS)])
    footage, path = read_take(take)
    depth_mm = footage.frames[0].depth.pixels() * footage.depth_scale
    assert path is None and (depth_mm > 0).mean() > 0.8
    assert np.median(np.abs(depth_mm - WALK.depths_mm[0])[depth_mm > 0]) < 3
    write_once(take, topics)
    with pytest.raises(BopkitError, match=r"no fixed transform.*d_optical"):
        read_take(take)
    assert read_take(take, '[ros.depth]\ntopic = "none"')[0].frames[0].depth is None


def test_raw_images_go_with_k_and_rectified_ones_with_p(take):
    p, d = np.array([[45.0, 0, 16, 0], [0, 46, 12, 0], [0, 0, 1, 0]]), (0.1, -0.02, 0.001, 0, 0)
    calibrated = {"/cam/camera_info": info(START_NS, K, (32, 24), d=d, p=p)}

    def lens(topic, settings=""):
        write_once(take, calibrated | {topic: image(START_NS, RGB, "rgb8")})
        found = read_take(take, settings)[0].lens
        return found.camera.matrix.tolist(), found.distortion

    assert lens("/cam/image_raw") == lens("/cam/image", "[ros.rgb]\nrectified = false") == (K.tolist(), d)
    assert lens("/cam/image_rect_color") == (p[:, :3].tolist(), ())
    with pytest.raises(BopkitError, match=r"\[ros.rgb\] rectified.*raw or rectified"):
        lens("/cam/image")
    assert lens("/cam/image", "[camera]\nfx = 7\nfy = 7\ncx = 3\ncy = 2")[0][0] == [7, 0, 3]


def test_binning_and_a_region_move_the_pixels(take):
    sensor = np.array([[400.0, 0, 100.5], [0, 400, 60.5], [0, 0, 1]])
    write_once(take, ONE | {"/cam/camera_info": info(START_NS, sensor, (200, 120), binning=2, roi=(80, 40, 48, 64))})
    # The axis runs between the sensor's columns 100 and 101, which are the region's 20 and 21, and so its bin 10.
    assert read_take(take)[0].lens.camera.matrix.tolist() == [[200, 0, 10], [0, 200, 10], [0, 0, 1]]


def test_each_frame_has_the_lens_of_its_time(take):
    records = []
    for index, focal in enumerate((50, 50, 60)):
        time_ns = START_NS + index * STEP_NS
        records.append(("/cam/image_raw", time_ns, image(time_ns, RGB, "rgb8")))
        records.append(("/cam/camera_info", time_ns + 5, info(time_ns, K * [[focal / 50, 1, 1]], (32, 24))))
    write_bag(take, records)
    assert [frame.lens.camera.fx for frame in read_take(take)[0].frames] == [50, 50, 60]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"/rear/image_raw": ONE["/cam/image_raw"]}, r"\[ros.rgb\] topic: any of /cam/image_raw, /rear/image_raw"),
        (dict.fromkeys(("/a/depth", "/b/depth"), image(START_NS, DEPTH, "16UC1")), r"\[ros.depth\] topic: any of"),
        ({"/cam/image_raw": image(START_NS, RGB, "nv24")}, r"no colour images.*/cam/image_raw \(nv24\)"),
        ({"/cam/camera_info": None}, "no camera_info for /cam/image_raw"),
        ({"/cam/camera_info": info(START_NS, K * 0, (32, 24))}, "no usable intrinsics"),
        ({"/cam/camera_info": info(START_NS, K, (64, 48))}, "is for 64x48, but /cam/image_raw has 32x24"),
        ({"/cam/camera_info": info(START_NS, K, (32, 24), model="equidistant")}, "equidistant"),
        ({"/depth": image(START_NS + 10**9, DEPTH, "16UC1")}, "no image of /depth is within 20 ms"),
        ({"/depth": image(START_NS, DEPTH, "16UC1", "elsewhere")}, "another camera, and has no camera_info"),
        ({"/depth": compressed(START_NS, DEPTH, "16UC1; compressedDepth rvl")}, "RVL"),
        ({"/depth/compressed": compressed(START_NS, RGB[..., 0], "png")}, "lost the measurements"),
    ],
)
def test_what_cannot_be_read_is_named(take, change, cause):
    write_once(take, ONE | change)
    with pytest.raises(BopkitError, match=cause):
        read_take(take)


def test_a_key_chooses_the_topic(take):
    write_once(take, ONE | {"/rear/image_raw": image(START_NS, 255 - RGB, "rgb8")})
    footage, _ = read_take(take, '[ros.rgb]\ntopic = ["/old/image", "rear/image_raw"]')
    assert np.array_equal(footage.frames[0].colour.pixels(), 255 - RGB) and "/cam/image_raw" in footage.warnings[0]
    with pytest.raises(BopkitError, match="It has /cam/image_raw, /rear/image_raw"):
        read_take(take, '[ros.rgb]\ntopic = "/front"')


def real_transforms(source):
    with Reader(source) as reader:
        connections = [each for each in reader.connections if each.topic.startswith("/tf")]
        found = reader.messages(connections)
        return [(each.topic, time, ros.TYPES.deserialize_cdr(data, each.msgtype)) for each, time, data in found]


def chained(records, world, frame, time_s):
    """Look a pose up as tf2 does, with SciPy's interpolation."""
    pose = np.eye(4)
    while frame != world:
        found = [each for *_, fields in records for each in fields.transforms if each.child_frame_id == frame]
        timed = {each.header.stamp.sec + each.header.stamp.nanosec / 1e9: each.transform for each in found[::-1]}
        times, links = zip(*sorted(timed.items()), strict=True)
        turns = Rotation.from_quat([[getattr(link.rotation, axis) for axis in "xyzw"] for link in links])
        step = np.eye(4)
        step[:3, :3] = (Slerp(times, turns)(time_s) if len(links) > 1 else turns[0]).as_matrix()
        step[:3, 3] = [1000 * np.interp(time_s, times, [getattr(link.translation, x) for link in links]) for x in "xyz"]
        pose, frame = step @ pose, found[0].header.frame_id
    return pose


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "world", "frame", "start_s"),
    [
        ("ros2-mcap-tf/nav2_turtlebot.mcap", "map", "oakd_rgb_camera_optical_frame", 931),
        ("ros2-mcap-tf/nav2_turtlebot.mcap", "odom", "oakd_rgb_camera_optical_frame", 931),
        ("ros2-db3-tf", "odom", "base_link", 1714741165),
    ],
)
def test_real_tf_matches_an_independent_chain(shared, take, name, world, frame, start_s):
    records = real_transforms(shared / "recordings" / name)
    times_ns = [start_s * 10**9 + index * 2_517_000_000 for index in range(20)]
    pictures = [("/cam/image_raw", time, image(time, RGB, "rgb8", frame)) for time in times_ns]
    write_bag(take, [*records, *pictures, ("/cam/camera_info", START_NS, info(0, K, (32, 24), frame))])
    with pytest.raises(BopkitError, match=r"fixed_frame: any of map, odom" if "mcap" in name else "optical one"):
        read_take(take)
    _, path = read_take(take, f'[ros]\nfixed_frame = "{world}"\nrgb.frame = "{frame}"')
    lost = {index for index in range(20) if str(index) not in path.cam_T_world}
    assert (16 in lost) == ("mcap" in name)  # that recording stalls for two seconds
    for index in lost - {16}:
        before, after = (chained(records, world, "odom", times_ns[index] / 1e9 + step_s) for step_s in (-0.3, 0.3))
        assert np.linalg.norm((after - before)[:3, 3]) > 15  # the localiser corrected itself just then
    for stem, cam_T_world in path.cam_T_world.items():
        error = cam_T_world @ chained(records, world, frame, times_ns[int(stem)] / 1e9)
        assert np.abs(error[:3, :3] - np.eye(3)).max() < 1e-5 and np.abs(error[:3, 3]).max() < 0.05


def test_frames_where_tf_has_a_gap_have_no_pose(take):
    records = [("/cam/camera_info", 0, info(0, K, (32, 24)))]
    for time_ms in (0, 100, 200, 900, 1000):
        records.append(("/tf", time_ms, tf(time_ms * 10**6, ("world", OPTICAL, moved(x=time_ms / 10_000)))))
    records += [("/cam/image_raw", time, image(time * 10**6, RGB, "rgb8")) for time in (150, 500, 925, 1100)]
    write_bag(take, records)
    _, path = read_take(take)
    assert {stem: round(pose[0, 3], 6) for stem, pose in path.cam_T_world.items()} == {"0": -15, "2": -92.5}
    assert "2 frames without a pose (1, 3)" in path.warnings[0]
    assert list(read_take(take, "[trajectory]\nmax_gap_ms = 800")[1].cam_T_world) == ["0", "1", "2"]


def test_a_camera_that_tf_does_not_move_has_a_path_only_from_a_frame_that_is_named(take):
    tags = [
        ("/tf", START_NS + index * STEP_NS, tf(START_NS + index * STEP_NS, (OPTICAL, "tag", np.linalg.inv(pose))))
        for index, pose in enumerate(WALK.poses())
    ]
    write_bag(take, walk_records(WALK, False, has_path=False) + tags)
    assert read_take(take)[1] is None
    assert_is_the_walk(*read_take(take, '[ros]\nfixed_frame = "tag"'))
    save(take / "slam.txt", tum_rows((START_NS + np.arange(8) * STEP_NS) / 1e9, WALK.poses()))
    assert "left out the bag's tf" in read_take(take)[1].warnings[0]


@pytest.mark.parametrize(
    ("link", "cause"),
    [(("gripper", OPTICAL), "rival transforms.*base_link, gripper"), ((OPTICAL, "odom"), "circle")],
)
def test_a_broken_tree_is_named(take, link, cause):
    write_bag(take, [*walk_records(WALK), ("/tf_static", START_NS, tf(0, (*link, np.eye(4))))])
    with pytest.raises(BopkitError, match=cause):
        read_take(take)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["take/rosbag2_2026", "rosbag2_2026", "."])
def test_a_bag_is_one_sequence_wherever_it_lies(tmp_path, place):
    write_capture(tmp_path / "raw", ros.write_walk(tmp_path / "raw" / place, WALK, compression="FILE"))
    result = bopkit.convert(tmp_path / "raw", tmp_path / "out", workers=2 if place == "." else 1)
    assert result.report.ok and result.frames_written == 8 and not result.warnings


@pytest.mark.slow
def test_a_bag_without_tf_takes_poses_or_points_to_label(take, tmp_path):
    write_bag(take, walk_records(WALK, has_path=False))
    write_capture(take.parent, '[units]\npose = "mm"\n', placed=False)
    with pytest.raises(BopkitError, match="bopkit label"):
        bopkit.convert(take.parent, tmp_path / "out", workers=1)
    for index, pose in enumerate(np.linalg.inv(WALK.world_T_cam)):
        save(take / f"poses/ball/{index}.txt", rows(pose @ moved(z=70)))
    save(take / "exclude.txt", "2-3")
    result = bopkit.convert(take.parent, tmp_path / "out", workers=1)
    assert result.report.ok and result.frames_written == 6


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_random_damage_gives_frames_or_a_message(take, storage):
    ros.write_walk(take, film(orbit(2), 16), storage == "MCAP", storage)
    (file,) = take.glob("rosbag2*")
    data, rng, refused = np.fromfile(file, np.uint8), np.random.default_rng(0), 0
    for _ in range(150):
        changed = data[: rng.choice([len(data)] * 9 + [rng.integers(1, len(data))])].copy()
        changed[rng.choice(np.flatnonzero(changed), 3)] = rng.integers(0, 256, 3)
        file.unlink()
        changed.tofile(file)
        try:
            footage, _ = read_take(take, "[trajectory]\nconfirm = false")
            assert all(
                frame.colour.encoded() and (not frame.depth or frame.depth.encoded()) for frame in footage.frames
            )
        except BopkitError:
            refused += 1
    assert 20 < refused < 150
