"""What is missing from a capture, or misnamed in it, is never taken to be empty."""

import shutil

import numpy as np
import pytest

import bopkit
from tests.support import read_json, tree_times
from tests.support.truth import pose, pose_rows, write_poses, write_raw

pytestmark = pytest.mark.slow


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def convert(raw):
    return bopkit.convert(raw, raw.parent / "out", workers=1)


@pytest.mark.parametrize("linked", ["a/depth", "b", "a/rgb/1.png", "a/exclude.txt", "sequences.csv"])
def test_a_dangling_link_is_an_error_and_removes_nothing(raw, tmp_path, linked):
    write_raw(raw, ["a", "b"])
    (raw / "a/exclude.txt").write_text("2")
    (raw / "sequences.csv").write_text("sequence,split\na,train\nb,test\n")
    (raw / "b/up").symlink_to(raw)
    (raw / linked).symlink_to((raw / linked).rename(tmp_path / "scratch"))
    convert(raw)
    before = tree_times(tmp_path / "out")
    (tmp_path / "scratch").rename(tmp_path / "gone")
    with pytest.raises(bopkit.DataError, match=f"{linked}: this link leads nowhere .*scratch"):
        convert(raw)
    assert tree_times(tmp_path / "out") == before


def test_a_link_to_a_purged_folder_is_an_error(raw, tmp_path):
    write_raw(raw)
    shutil.rmtree(raw / "a/depth")
    (tmp_path / "scratch").mkdir()
    (raw / "a/depth").symlink_to(tmp_path / "scratch")
    with pytest.raises(bopkit.DataError, match="which is empty"):
        convert(raw)


@pytest.mark.parametrize(
    ("rows", "counts"), [("", {"1": 2}), ("2,None\n", {"1": 2, "2": 0}), ("*,none\n", {"0": 0, "1": 2, "2": 0})]
)
def test_only_a_declared_frame_shows_no_object(raw, rows, counts):
    frames = write_raw(raw)["a"]
    write_poses(raw / "a/poses.csv", pose_rows({"1": frames["1"]}))
    (raw / "a/poses.csv").write_text((raw / "a/poses.csv").read_text().rstrip() + "\n" + rows)
    convert(raw)
    scene = raw.parent / "out/train/000000"
    assert {im_id: len(gts) for im_id, gts in read_json(scene / "scene_gt.json").items()} == counts
    assert len(list(scene.glob("rgb/*"))) == len(counts)


def test_a_table_without_rows_or_at_odds_with_itself_is_refused(raw):
    write_raw(raw)
    text = (raw / "a/poses.csv").read_text().rstrip()
    for changed, cause in {text.splitlines()[0]: "no frame has a row", f"{text}\n1,none": "both an object"}.items():
        (raw / "a/poses.csv").write_text(changed)
        with pytest.raises(bopkit.DataError, match=cause):
            convert(raw)


@pytest.mark.parametrize(
    "name",
    [
        "sequences.csv.csv",
        "Sequence.csv",
        "sequences.xlsx",
        "exclude.txt",
        "a/exclude.txt.txt",
        "a/excluded.txt",
        "a/exclude",
        "a/rgb/exclude.txt",
    ],
)
def test_a_list_that_would_not_be_read_is_an_error(raw, name):
    write_raw(raw)
    (raw / name).write_text("1\n")
    with pytest.raises(bopkit.DataError, match=f"{name}: .*read"):
        convert(raw)


def test_a_misnamed_folder_is_named(raw):
    write_raw(raw)
    (raw / "a/depth").rename(raw / "a/deepth")
    (warning,) = convert(raw).warnings
    assert "left out deepth/," in warning


def write_tracks(folder, missing, post_x_mm=lambda frame: 2.0 * frame):
    """Write twelve frames of a resting brick and a sliding post, which has no pose in the `missing` ones."""
    write_raw(folder, stems=list(map(str, range(12))), depth=False)
    rows = [(frame, "brick", pose(np.eye(3), (-90, 0, 400))) for frame in range(12)]
    rows += [
        (frame, "post", pose(np.eye(3), (post_x_mm(frame), 0, 400))) for frame in range(12) if frame not in missing
    ]
    write_poses(folder / "a/poses.csv", rows)
    return rows


def converted_frames(folder):
    warnings = bopkit.convert(folder, folder.with_name("tracked"), workers=1).warnings
    return set(map(int, read_json(folder.with_name("tracked") / "train/000000/scene_gt.json"))), warnings


@pytest.mark.parametrize(
    ("missing", "declared", "lost"),
    [
        ({4, 5}, "", {4, 5}),
        ({11}, "", {11}),
        ({4, 5}, "4,No Post", {5}),
        ({4, 5}, "*,no post", set()),
        ({0, 1, 2, 3}, "", set()),
    ],
)
def test_a_gap_in_one_objects_track_is_unlabelled_unless_declared(tmp_path, missing, declared, lost):
    write_tracks(tmp_path / "raw", missing)
    with open(tmp_path / "raw/a/poses.csv", "a") as file:
        file.write(declared)
    frames, warnings = converted_frames(tmp_path / "raw")
    assert frames == set(range(12)) - lost
    assert ["the track of post has a gap" in warning for warning in warnings] == [True] * bool(lost)


@pytest.mark.parametrize("post_x_mm", [lambda frame: 200, lambda frame: 150 * np.sign(frame - 5)])
def test_an_object_may_leave_the_picture_or_be_put_elsewhere(tmp_path, post_x_mm):
    write_tracks(tmp_path / "raw", {5}, post_x_mm)
    assert converted_frames(tmp_path / "raw") == (set(range(12)), [])


def test_a_gap_among_matrix_files_is_unlabelled_unless_declared(tmp_path):
    folder = tmp_path / "raw/a/poses"
    for frame, name, transform in write_tracks(tmp_path / "raw", {4, 5}):
        (folder / name).mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / name / f"{frame}.txt", transform)
    folder.with_suffix(".csv").unlink()
    (folder / "post/5.none").touch()
    assert converted_frames(tmp_path / "raw")[0] == set(range(12)) - {4}
