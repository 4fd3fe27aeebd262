"""The check of labels by eye, with simulated clicks on pinhole pictures."""

import json
import shutil
from collections import Counter
from functools import partial

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import bopkit
from bopkit.cli.main import app
from tests.support.handmade import write_json
from tests.support.simulated_clicks import box_pixel, box_pose, click_all, true_box_pixel, write_boxes

HALF_TURN = [-1, 0, 0, 100, 0, -1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]  # about the box's centre


def read(path):
    return json.loads(path.read_text())


def frames_of(check):
    return list(dict.fromkeys((each.scene_id, each.im_id) for each in check.questions))


def test_errors_are_distances_to_opencvs_projection(tmp_path):
    check = bopkit.SpotCheck(write_boxes(tmp_path, ("day", "night")))
    figures = click_all(check, lambda each: true_box_pixel(each) + np.array([3, 4]) * each.scene_id)
    assert figures == read(tmp_path / "label_accuracy.json")["spot_check"]
    day, night = figures["conditions"]
    assert (day["value"], day["frames"], day["clicks"]) == ("day", 8, 24) and day["mean_px"] < 0.01
    assert [night["mean_px"], night["median_px"], night["mean_percent"]] == pytest.approx([5, 5, 1.25], abs=0.01)
    assert figures["overall"]["mean_px"] == pytest.approx(2.5, abs=0.01) and figures["clicks_on_page"] == 0


def test_the_sample_is_even_seeded_and_stays_put(tmp_path):
    lights = ("day", "day", "day", "night")
    first, same, other = (
        frames_of(bopkit.SpotCheck(write_boxes(tmp_path / name, lights), frames=12, seed=seed))
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert first == same != other
    assert Counter(scene for scene, _ in first) == {0: 2, 1: 2, 2: 2, 3: 6}
    write_boxes(tmp_path / "a", (*lights, "dusk"))
    assert frames_of(bopkit.SpotCheck(tmp_path / "a", seed=5)) == first
    grown = frames_of(bopkit.SpotCheck(tmp_path / "a", frames=100))
    assert grown[:12] == first and len(set(grown)) == len(grown) == 40


def test_hidden_and_unlabelled_objects_are_not_asked_for(tmp_path):
    scene = write_boxes(tmp_path, frames=3, copies=2) / "val/000000"
    box = {"bbox_obj": [0] * 4, "bbox_visib": [0] * 4, "px_count_all": 9, "px_count_valid": 9, "px_count_visib": 9}
    write_json(
        scene / "scene_gt_info.json", {n: [{**box, "visib_fract": n / 2}, {**box, "visib_fract": 1}] for n in range(3)}
    )
    cameras = read(scene / "scene_camera.json")
    write_json(scene / "scene_camera.json", cameras | {"2": cameras["2"] | {"unlabelled_obj_ids": [1]}})
    assert {(each.im_id, each.copy) for each in bopkit.SpotCheck(tmp_path).questions} == {(0, 0), (1, 0), (1, 1)}


def test_copies_may_be_taken_in_any_order_but_one_label_serves_only_one(tmp_path):
    check = bopkit.SpotCheck(write_boxes(tmp_path, copies=2))
    swapped = click_all(check, lambda each: box_pixel(each.im_id, each.point_mm, (each.copy + each.im_id) % 2))
    assert swapped["overall"]["mean_px"] < 0.01
    assert click_all(check, lambda each: box_pixel(each.im_id, each.point_mm))["overall"]["mean_px"] > 25


@pytest.mark.parametrize("info, is_near", [({"symmetries_discrete": [HALF_TURN]}, True), ({}, False)])
def test_a_place_that_looks_the_same_counts_only_on_a_symmetric_object(tmp_path, info, is_near):
    check = bopkit.SpotCheck(write_boxes(tmp_path, info=info))
    figures = click_all(
        check, lambda each: box_pixel(each.im_id, np.reshape(HALF_TURN, (4, 4))[:3] @ (*each.point_mm, 1))
    )
    assert figures["overall"]["mean_px"] < 0.01 if is_near else figures["overall"]["mean_px"] > 30


def test_a_round_object_gets_the_ends_of_its_axis(tmp_path):
    write_boxes(tmp_path, info={"symmetries_continuous": [{"axis": [0, 0, 2], "offset": [50, 0, 0]}]})
    assert bopkit.SpotCheck(tmp_path).keypoints == {
        1: {"centre of the top": (50, 0, 15), "centre of the bottom": (50, 0, -15)}
    }


@pytest.mark.parametrize("gap_ms, cause", [(33, "too slow or too even"), (500, "at most 110 ms apart")])
def test_a_wrong_pose_is_not_taken_for_a_wrong_time(tmp_path, gap_ms, cause):
    check = bopkit.SpotCheck(write_boxes(tmp_path, frames=24, gap_ms=gap_ms))
    fit = click_all(check, lambda each: box_pixel(each.im_id + 1, each.point_mm), 0.5)["time_offset"]["overall"]
    assert cause in fit["unknown_because"] and "offset_ms" not in fit


def test_work_resumes_and_two_people_lose_no_click(tmp_path):
    one, two = (bopkit.SpotCheck(write_boxes(tmp_path)) for _ in range(2))
    first, second, third, *_ = one.questions
    one.answer({first: (1, 2), third: (5, 5)})
    two.answer({second: None})
    assert one.report()["skipped"] == 1
    one.forget([third])
    assert not (tmp_path / "label_accuracy.json").exists()  # and so not stale
    assert bopkit.SpotCheck(tmp_path).answers == {first: (1, 2), second: None}
    points = one.keypoints[1]
    one.set_keypoints(1, {"other": points["tip 3"]})
    assert not one.answers and one.report() is None
    one.set_keypoints(1, {"renamed": points["tip 1"]})
    assert {each.keypoint: pixel for each, pixel in one.answers.items()} == {"renamed": (1, 2)}


@pytest.mark.parametrize(
    "pixel, cause", [((320, 5), "outside"), ((1, np.nan), "finite numbers"), ("12", "numbers of the shape")]
)
def test_a_bad_click_saves_nothing(tmp_path, pixel, cause):
    check = bopkit.SpotCheck(write_boxes(tmp_path, frames=1))
    with pytest.raises(bopkit.BopkitError, match=cause):
        check.answer(dict(zip(check.questions, [(1, 1), pixel], strict=False)))
    assert not check.answers and not bopkit.SpotCheck(tmp_path).answers


def test_clicks_outlive_a_new_encoding_but_not_a_new_picture_or_mesh(tmp_path):
    check = bopkit.SpotCheck(write_boxes(tmp_path))
    click_all(check, true_box_pixel)
    rgb = tmp_path / "val/000000/rgb"
    Image.open(rgb / "000000.png").save(rgb / "000000.jpg", quality=80)
    (rgb / "000000.png").unlink()
    shutil.copy(rgb / "000007.png", rgb / "000001.png")
    assert check.report()["overall"]["frames"] == 7
    assert "leaves out 3 clicks" in check.warnings[0] and "val/0/1" in check.warnings[0]
    mesh = tmp_path / "models/obj_000001.ply"
    mesh.write_text(mesh.read_text().replace("25.0", "18.0"))
    assert check.report() is None and not (tmp_path / "label_accuracy.json").exists()
    assert "choose its keypoints again" in bopkit.SpotCheck(tmp_path).warnings[0]


@pytest.mark.slow
def test_annotate_still_measures_and_then_follows_edited_poses(tmp_path):
    click_all(check := bopkit.SpotCheck(write_boxes(tmp_path, frames=2)), true_box_pixel)
    bopkit.annotate(tmp_path, workers=1)
    assert read(tmp_path / "label_accuracy.json")["spot_check"]["overall"]["mean_px"] < 0.01
    poses = read(path := tmp_path / "val/000000/scene_gt.json")
    for (entry,) in poses.values():
        entry["cam_t_m2c"][0] += 10
    write_json(path, poses)
    bopkit.annotate(tmp_path, workers=1)
    moved = read(tmp_path / "label_accuracy.json")["spot_check"]["overall"]
    depths_mm = np.array([*check.keypoints[1].values()]) @ box_pose(0)[0][2] + 500
    assert moved["mean_px"] == pytest.approx(np.mean(300 * 10 / depths_mm), abs=0.01)


@pytest.mark.slow
def test_clicks_serve_a_subset_in_another_folder(tmp_path):
    click_all(bopkit.SpotCheck(write_boxes(tmp_path / "data", frames=4)), true_box_pixel)
    convert = partial(bopkit.convert, tmp_path / "data", tmp_path / "out", stride=2, workers=1)
    assert not convert().warnings
    overall = read(tmp_path / "out/label_accuracy.json")["spot_check"]["overall"]
    assert overall["frames"] == 2 and overall["mean_px"] < 0.01
    check = bopkit.SpotCheck(tmp_path / "out", frames=2)
    check.answer({check.questions[0]: None})
    assert not convert().warnings
    figures = read(tmp_path / "out/label_accuracy.json")["spot_check"]
    assert (figures["overall"]["clicks"], figures["skipped"]) == (5, 1)


@pytest.mark.slow
def test_clicks_follow_their_scenes_and_objects_into_a_merged_dataset(tmp_path):
    roots = [write_boxes(tmp_path / name, frames=2) for name in ("first", "second")]
    for root in roots:
        click_all(bopkit.SpotCheck(root), true_box_pixel)
    bopkit.merge(roots, tmp_path / "out", workers=1)
    overall = read(tmp_path / "out/label_accuracy.json")["spot_check"]["overall"]
    assert (overall["frames"], overall["clicks"]) == (4, 12) and overall["mean_px"] < 0.01


@pytest.mark.slow
def test_shards_get_fresh_figures_without_personal_conditions(tmp_path):
    manifest = read(path := write_boxes(tmp_path / "data", ("day", "night"), frames=2) / "splits/val.json")
    for scene in manifest["scenes"]:
        scene["conditions"]["participant"] = f"Person {'AB'[scene['scene_id']]}"
    write_json(path, manifest)
    bopkit.annotate(tmp_path / "data", workers=1)
    check = bopkit.SpotCheck(tmp_path / "data")
    check.answer({each: true_box_pixel(each) for each in check.questions})
    bopkit.shard(tmp_path / "data", tmp_path / "shards", workers=1)
    shipped = (tmp_path / "shards/label_accuracy.json").read_text()
    assert json.loads(shipped)["spot_check"]["overall"]["clicks"] == 12
    assert "night" in shipped and "Person" not in shipped


@pytest.mark.parametrize(
    "rows, cause",
    [
        ("1,a,0.09,0.025,0.015", "'a' is 9.9. mm from the surface"),
        ("mug,a,90,25,15", "line 2: there is no object 'mug'"),
        ("1,a,90,25,15\n1,a,10,25,15", "line 3: obj_000001 has two keypoints"),
        ("1,a,90,25,15\n1,b,90,25,15", "are the same point"),
        ("1,,90,25,15", "cannot name a keypoint"),
    ],
)
def test_wrong_keypoints_are_named(tmp_path, rows, cause):
    (file := tmp_path / "keypoints.csv").write_text(f"object,name,x_mm,y_mm,z_mm\n{rows}\n")
    with pytest.raises(bopkit.DataError, match=f"keypoints.csv.*{cause}"):
        bopkit.SpotCheck(write_boxes(tmp_path / "data", frames=1), keypoints=file)
    assert not (tmp_path / "data/spot_check.json").exists()


def test_the_command_takes_keypoints_and_reports(tmp_path):
    root = write_boxes(tmp_path / "data")
    (file := tmp_path / "keypoints.csv").write_text("Object;Name;X mm;Y mm;Z mm\n1;mark;40,5;25;0\n")
    command = ["spot-check", str(root), "--report"]
    assert "0 of 4 keypoints" in CliRunner().invoke(app, [*command, "--frames", "4", "--keypoints", str(file)]).output
    check = bopkit.SpotCheck(root)
    assert check.keypoints == {1: {"mark": (40.5, 25, 0)}}
    check.answer({each: true_box_pixel(each) + np.array([0, 2]) for each in check.questions})
    output = CliRunner().invoke(app, command).output
    assert "2.00 px" in output and "0.50%" in output and "unknown: " in output
