import shutil

import cv2
import numpy as np
import PIL.Image
import pytest

import bopkit
from bopkit.converters.capture.config import require_config
from bopkit.converters.capture.exclusions import read_excluded
from bopkit.converters.capture.footage.pairing import Pairing
from bopkit.converters.rigs.frames import reference_footage
from tests.converters.folders.reading import add_config, read, rename, survey
from tests.support import writable_copy
from tests.support.truth import HEIGHT, WIDTH, edit_text, pose_rows, write_poses, write_raw

START_S = 1_699_999_999


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def contents(scene):
    return [
        (frame.images["rgb"].encoded(), frame.images["depth"].encoded(), frame.instances[1].cam_T_model.tolist())
        for frame in scene.frames
    ]


def repose(raw, truth, name):
    write_poses(raw / "a/poses.csv", [(name(int(stem)), *rest) for stem, *rest in pose_rows(truth["a"])])


@pytest.mark.parametrize(
    ("colour", "depth", "cell"),
    [
        ("Color/{}.png", "DEPTH/{}.png", "{}"),
        ("images/{:04}.png", "depths/{}.png", "images/{:04}.png"),
        ("JPEGImages/{}.png", "aligned_depth_to_color/{}.png", "{}.0"),
        ("rgb/color_{:03}.png", "depth/depth_{:03}.png", "color_{:03}"),
        ("color_{:03}.png", "depth_{:03}.png", "{}"),
        ("frame-{:06}.color.png", "frame-{:06}.depth.png", "frame-{:06}"),
        ("{}.png", "{}_Depth.PNG", "{}"),
        ("frames/{}-rgb.png", "frames/{}-depth.png", "{}-rgb.png"),
    ],
)
@pytest.mark.parametrize("is_at_top", [False, True])
def test_usual_names_give_the_frames_of_rgb_and_depth(raw, colour, depth, cell, is_at_top):
    truth = write_raw(raw)
    expected = contents(read(raw)[0])
    rename(raw / "a", rgb=colour, depth=depth)
    repose(raw, truth, cell.format)
    if is_at_top:
        shutil.copytree(raw / "a", raw, dirs_exist_ok=True)
        shutil.rmtree(raw / "a")
    scene, warnings = read(raw)
    assert (contents(scene), [frame.im_id for frame in scene.frames], warnings) == (expected, [0, 1, 2], [])


def test_masks_and_matrices_find_their_frames(raw):
    truth = write_raw(raw, stems=("7", "12"))["a"]
    rename(raw / "a", rgb="frame-{:06}.color.png", depth="frame-{:06}.depth.png")
    (raw / "a/poses.csv").unlink()
    (raw / "a/poses/brick").mkdir(parents=True)
    for stem, name in (("7", "frame-000007.mask.png"), ("12", "mask_12_0.png")):
        np.savetxt(raw / f"a/poses/brick/pose_{stem}.txt", truth[stem]["brick"])
        PIL.Image.fromarray(np.arange(WIDTH * HEIGHT).reshape(HEIGHT, WIDTH) < int(stem)).save(raw / "a" / name)
    scene, warnings = read(raw)
    assert ([frame.instances[0].mask_visib.mask().area for frame in scene.frames], warnings) == ([7, 12], [])
    np.testing.assert_allclose(scene.frames[1].instances[0].cam_T_model[:3, :3], truth["12"]["brick"][:3, :3])


@pytest.mark.parametrize("name", ["Color.avi", "IMG_0042.avi"])
def test_a_video_of_another_name(raw, name):
    write_raw(raw)
    shutil.rmtree(raw / "a/rgb")
    video = cv2.VideoWriter(str(raw / "a" / name), cv2.VideoWriter_fourcc(*"MJPG"), 30, (WIDTH, HEIGHT))
    for level in (40, 120, 200):
        video.write(np.full((HEIGHT, WIDTH, 3), level, np.uint8))
    video.release()
    rename(raw / "a", depth="Depth/depth_{:05}.png")
    scene, warnings = read(raw, stride=2)
    assert ([round(frame.images["rgb"].pixels().mean() / 40) for frame in scene.frames], warnings) == ([1, 5], [])


@pytest.mark.parametrize(
    ("spell", "unit"),
    [
        (lambda ms: f"{START_S}_{ms:03d}000000", ""),  # a ROS stamp
        (lambda ms: str(START_S + ms / 1000), ""),  # whose natural order is not that of the times
        (lambda ms: str(START_S * 1000 + ms), ""),
        (lambda ms: str((START_S * 1000 + ms) * 10**6), ""),
        (lambda ms: f"{ms / 1000:.6f}", ""),
        (str, "ms"),
    ],
)
def test_streams_with_their_own_times(raw, spell, unit):
    truth = write_raw(raw, stems=("0", "1", "2", "3"))
    expected, times_ms = contents(read(raw)[0]), [167, 200, 233, 267]
    (raw / "a/depth/2.png").unlink()
    rename(
        raw / "a", rgb=lambda n: f"rgb/{spell(times_ms[n])}.png", depth=lambda n: f"depth/{spell(times_ms[n] - 6)}.png"
    )
    repose(raw, truth, lambda n: spell(times_ms[n]))
    if unit:
        with pytest.raises(bopkit.BopkitError, match='time = "ms"'):
            read(raw)
        edit_text(raw / "capture.toml", "[units]", f'[units]\ntime = "{unit}"')
    scene, (warning,) = read(raw)
    assert contents(scene) == [expected[0], expected[1], expected[3]]
    assert f"1 colour frame ({spell(233)}) with no depth within 20 ms" in warning
    assert np.diff([frame.extras["timestamp_ns"] for frame in scene.frames]).tolist() == [33_000_000, 67_000_000]
    add_config(raw, "[camera.depth]\ntolerance_ms = 5")
    with pytest.raises(bopkit.BopkitError, match="no depth image is within 5 ms"):
        read(raw)


def test_released_ids_stay_in_natural_order(raw):
    write_raw(raw, stems=(f"{START_S}.125", f"{START_S}.5"))
    assert [frame.extras["frame"] for frame in read(raw)[0].frames] == [f"{START_S}.5", f"{START_S}.125"]


@pytest.mark.parametrize(
    ("colour", "depth", "readings", "method"),
    [
        (
            "rgb/{}.png",
            lambda n: f"depth/{n + 1}.png",
            r"by name \(0 with none, 1 with 1\) or in order \(0 with 1",
            "order",
        ),
        (
            lambda n: f"rgb/{n / 50:.3f}.png",
            lambda n: f"depth/{n / 50 + 0.01:.3f}.png",
            "0.020 with 0.010.*0.020 with 0.030",
            "order",
        ),
        (
            lambda n: f"rgb/{n}_{n / 30:.4f}.png",
            lambda n: f"depth/{n}_{n / 30 + 0.03:.4f}.png",
            "by name.*or by time",
            "name",
        ),
    ],
)
def test_an_ambiguous_pairing_shows_both_readings(raw, colour, depth, readings, method):
    truth = write_raw(raw)
    expected = contents(read(raw)[0])
    rename(raw / "a", rgb=colour, depth=depth)
    repose(raw, truth, colour if callable(colour) else str)
    with pytest.raises(bopkit.BopkitError, match=readings):
        read(raw)
    add_config(raw, f'[camera.depth]\npairing = "{method}"')
    assert contents(read(raw)[0]) == expected


@pytest.mark.parametrize("seed", range(10))
def test_jittery_streams_with_dropped_frames_pair_as_they_were_taken(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ticks = [rng.choice(100, 85, replace=False) for _ in range(2)]
    first, second = ({f"{START_S + tick / 30 + rng.uniform(0, 0.01):.6f}": tick for tick in side} for side in ticks)
    partners = Pairing(tmp_path, ("colour", "depth"), "camera.depth").pair(first, second).partners
    assert sorted((first[one], second[other]) for one, other in partners.items()) == [
        (tick, tick) for tick in np.intersect1d(*ticks)
    ]


def test_two_folders_that_could_be_the_colour(raw):
    write_raw(raw)
    for name in ("color", "images"):
        shutil.copytree(raw / "a/rgb", raw / "a" / name)
    assert "left out color/, images/," in read(raw)[1][0]
    shutil.rmtree(raw / "a/rgb")
    with pytest.raises(bopkit.BopkitError, match="both color and images"):
        read(raw)


def test_pictures_beside_the_sequences_are_no_sequence(raw):
    write_raw(raw)
    for name in ("images", "0_calibration/images", "models/images"):
        shutil.copytree(raw / "a/rgb", raw / name)
    for name in ("depth_example.png", "setup.png"):
        shutil.copy(raw / "a/rgb/0.png", raw / name)
    scene, warnings = read(raw)
    assert (scene.sequence, scene.scene_id) == ("a", 0) and "left out 0_calibration, images," in warnings[0]


def test_what_is_not_read_is_named_briefly(raw):
    write_raw(raw)
    for name in (
        "README.md",
        "LICENSE",
        "models/old.stl",
        "a/.DS_Store",
        "a/Thumbs.db",
        "a/rgb/notes.txt",
        "a/imu.csv",
    ):
        (raw / name).touch()
    for number in range(1200):
        (raw / f"a/depth/meta_{number}.json").touch()
    head, *rows = (raw / "a/poses.csv").read_text().splitlines()
    (raw / "a/poses.csv").write_text("\n".join([f"{head},Exposure,camera", *(f"{row},30,d435" for row in rows)]))
    assert [warning.split("left out ")[1].split(", which")[0] for warning in read(raw)[1]] == [
        "models/old.stl, README.md",
        "the columns exposure, camera",
        "depth/meta_0.json and 1,199 like it, rgb/notes.txt, imu.csv",
    ]


@pytest.mark.parametrize("pattern", ["{}", "frame-{:06}.color", f"{START_S}.{{:02}}5"])
@pytest.mark.parametrize("text", ["{0}-{1}", "{0} \N{EN DASH} {1}  # blurred", "{0}..{1}", "{1}.png to {0}.png"])
def test_a_range_takes_both_its_ends(tmp_path, pattern, text):
    stems = [pattern.format(number) for number in (2, 8, 9, 11, 12, 80)]
    (tmp_path / "exclude.txt").write_text(text.format(pattern.format(8), pattern.format(12)))
    assert read_excluded(tmp_path, stems) == set(stems[1:5])


def test_a_name_goes_before_a_range_and_no_range_is_spelled_out(tmp_path):
    (tmp_path / "exclude.txt").write_text("1-3\n5-999999999999999\nx-y")
    assert read_excluded(tmp_path, ["1-3", "2", "7"]) == {"1-3", "7", "x-y"}


@pytest.mark.parametrize(
    ("sample", "frames", "last_depth"),
    [
        ("7scenes-frames", 5, "frame-000080.depth.png"),
        ("open3d-redwood", 5, "depth/00004.png"),
        ("tum-fr1-rpy", 4, "depth/1305031229.926255.png"),
    ],
)
def test_real_folders_without_their_tools_files(shared, raw, sample, frames, last_depth):
    write_raw(raw, sequences=())
    sequence = writable_copy(shared / "recordings" / sample, raw / "a")
    for path in list(sequence.glob("*.*")):
        if path.suffix not in (".png", ".jpg"):
            path.unlink()
    ((_, footage),) = reference_footage(require_config(raw), survey)
    assert len(footage.frames) == frames and not footage.warnings
    np.testing.assert_array_equal(footage.frames[-1].depth.pixels(), PIL.Image.open(sequence / last_depth))


@pytest.mark.parametrize("extra", ["{}.normal.png", "{}_seg.png", "depth_colormap_{}.png", "{}.depth.vis.png"])
def test_by_products_among_the_frames_are_named_and_not_read(raw, extra):
    write_raw(raw)
    before = contents(read(raw)[0])
    rename(raw / "a", rgb="{}.png", depth="{}.depth.png")
    for index in range(3):
        shutil.copy(raw / "a/0.png", raw / "a" / extra.format(index))
    scene, (warning,) = read(raw)
    assert contents(scene) == before and extra.format(2) in warning


def test_a_side_folder_in_another_style_is_a_sequence_only_once_it_is_listed(raw):
    write_raw(raw, sequences=["b"])
    shutil.copytree(raw / "b/rgb", raw / "a_calibration/color")
    shutil.copytree(raw / "b/depth", raw / "a_calibration/depth")
    for table in ("", "sequence,split\nb,test\n"):
        if table:
            (raw / "sequences.csv").write_text(table)
        scene, (warning,) = read(raw)
        assert (scene.sequence, scene.scene_id) == ("b", 0) and "to convert a_calibration too, add a row" in warning
    edit_text(raw / "sequences.csv", "b,test", "b,test\na_calibration,train")
    with pytest.raises(bopkit.BopkitError, match=r"a_calibration.*nothing is labelled"):
        read(raw)


def test_folders_of_undeclared_cameras_are_named(raw):
    write_raw(raw)
    rename(raw / "a", rgb="left/rgb/{}.png", depth="left/depth/{}.png")
    with pytest.raises(bopkit.BopkitError, match=r"further down, in left.*\[sensors.left\]"):
        read(raw)
