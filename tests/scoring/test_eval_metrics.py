"""BOP25, the time per image, YCB-Video's AUC, 5 degrees and 5 cm, and bands of visibility."""

import csv

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bopkit
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.mesh import Mesh
from bopkit.scoring.errors import Observation, are_out_of_reach, vsd
from bopkit.scoring.objects import Shape
from tests.support import edit_json, read_json, run_cli
from tests.support.estimates import HALF_TURN, MESHES, at, write_results, write_truth
from tests.support.released import unpack


def case(root, pairs, obj_id=1, visibility=None):
    """An image for each pair of a true and an estimated pose, of which the second may be None."""
    images = {n: [(obj_id, truth, visibility[n] if visibility else 1)] for n, (truth, _) in enumerate(pairs)}
    rows = [(1, n, obj_id, 1, estimate) for n, (_, estimate) in enumerate(pairs) if estimate is not None]
    return write_truth(root, {1: images}), write_results(root / "results.csv", rows)


@pytest.mark.slow
def test_bop25_and_the_time_are_the_toolkits(shared, tmp_path):
    root = shared / "bop/lmo-all-annotations"  # the figures are from eval_bop24_pose.py at cea62d6
    report = bopkit.evaluate(root, root / "megapose_lmo-test.csv", models=shared / "bop/lmo", metrics="bop25")
    assert report["overall"] == pytest.approx({"bop25": 0.44000810549674874, "bop25_mm": 0.10325256804363071}, 1e-12)
    assert report["time_per_image_s"] == pytest.approx(39.737322992401126, 1e-12)
    toolkit, dataset = unpack("toolkit", tmp_path), unpack("format_1/frames", tmp_path) / "dataset"
    theirs = read_json(toolkit / "scores_bop24.json")
    overall = bopkit.evaluate(dataset, toolkit / "noisy_bopkitdemo-test.csv", metrics="bop25")["overall"]
    assert overall == pytest.approx({"bop25": theirs["bop25_mAP"], "bop25_mm": theirs["bop25_mAP_mm"]}, 1e-12)


@pytest.mark.parametrize(
    ("times", "mean", "warns"), [((1, 1, 4), 2.5, False), ((1, 1, -1), None, False), ((1, 1.01, 4), None, True)]
)
def test_each_image_counts_once_in_the_time(tmp_path, times, mean, warns):
    root, _ = case(tmp_path, [(at(), at())] * 2)
    pose = {"scene_id": 1, "obj_id": 1, "score": 1, "cam_R_m2c": np.eye(3), "cam_t_m2c": [0, 0, 500]}
    estimates = [pose | {"im_id": im_id, "time": time} for im_id, time in zip((0, 0, 1), times, strict=True)]
    report = bopkit.evaluate(root, estimates, metrics="add")
    assert report["time_per_image_s"] == mean
    assert ["image 0 state different times" in warning for warning in report["warnings"]] == [True] * warns


def stepwise_area(errors_mm):
    """YCB-Video's definition: each step between distinct errors, at the accuracy of the first at its upper end."""
    found = np.sort([error for error in errors_mm if error <= 100])
    ends, firsts = np.unique(found, return_index=True)
    return (np.diff(ends, prepend=0) @ (firsts + 1) + (100 - ends[-1]) * len(found)) / len(errors_mm) / 100


def test_the_auc_to_10_cm_is_ycb_videos(tmp_path):
    rng, points = np.random.default_rng(0), np.c_[MESHES[2].vertices, np.ones(8)]
    estimates = [at(*rng.normal((0, 0, 500), 35), rng.normal(0, 0.6, 3)) for _ in range(20)]
    estimates += [estimates[0], at(), at(105), at(400)]  # a tie, no error, and more than a diameter away
    gaps = [cdist(points @ at().T, points @ estimate.T) for estimate in estimates]
    add, add_s = (
        stepwise_area([*(pick(gap).mean() for gap in gaps), np.inf]) for pick in (np.diag, lambda g: g.min(1))
    )
    root, results = case(tmp_path, [(at(), estimate) for estimate in (*estimates, None)], obj_id=2)
    overall = bopkit.evaluate(root, results, metrics="auc_add_10cm,auc_add-s_10cm,auc_ad_10cm")["overall"]
    assert overall == pytest.approx({"auc_add_10cm": add, "auc_add-s_10cm": add_s, "auc_ad_10cm": add_s})
    edit_json(root / "dataset_info.json", lambda info: info.update(official="ycbv"))
    report = bopkit.evaluate(root, results, metrics="auc_ad_10cm")
    assert report["overall"] == pytest.approx({"auc_ad_10cm": add})
    assert report["settings"]["symmetric_objects_10cm"] == [13, 16, 19, 20, 21]


@pytest.mark.parametrize(
    ("obj_id", "estimate", "angle_deg", "distance_mm"),
    [
        (1, at(30, 0, 539, (0, np.radians(4.9), 0)), 4.9, np.hypot(30, 39)),
        (1, at(30, 0, 540), 0, 50),
        (1, at(rotvec=(np.radians(5.1), 0, 0)), 5.1, 0),
        (1, at() @ HALF_TURN, 180, 0),
        (2, at(3, rotvec=(np.radians(2), 0, 0)) @ HALF_TURN, 2, 3),
        (3, at(5, 0, 507, (0, 0, 2 * np.pi * 100 / 315)) @ at(-5, 0, 0), 0, 7),
    ],
)
def test_degrees_and_millimetres(tmp_path, obj_id, estimate, angle_deg, distance_mm):
    report = bopkit.evaluate(*case(tmp_path, [(at(), estimate)], obj_id), metrics="5deg5cm,add", errors=True)
    (row,) = report["errors"]
    assert (row["rotation_deg"], row["translation_mm"]) == pytest.approx((angle_deg, distance_mm), abs=1e-5)
    assert row["add_mm"] == pytest.approx(100 * row["add"])
    assert report["overall"]["5deg5cm"] == (angle_deg < 5 and distance_mm < 50)


@pytest.mark.slow
def test_vsd_is_skipped_only_where_rendering_gives_1():
    rng, camera = np.random.default_rng(0), Pinhole(320, 240, 250, 250, 160, 120)
    box = MESHES[1].copy().apply_translation((200, 0, 0))  # far from its origin, so that turning also moves it
    shape = Shape(Mesh(np.array(box.vertices, np.float32), np.array(box.faces, np.int32)), {"diameter": 100})
    observation, skipped = Observation(camera, np.zeros(camera.shape, np.uint16), 1.0, 15.0), 0
    for _ in range(100):
        poses = at(*rng.normal((-200, 0, 600), (20, 20, 130)), rng.normal(0, 0.2, 3)), at(-200, 0, 600)
        if are_out_of_reach(shape, *poses):
            skipped += 1
            assert vsd(*(observation.rendered(shape, pose) for pose in poses), camera, 100).min() == 1
    assert 10 < skipped < 60


def test_a_diverged_estimate_is_a_miss(tmp_path):
    root, results = case(tmp_path, [(at(), at()), (at(), at(1e308, 1e308, 1e308, (1, 2, 3)))])
    overall = bopkit.evaluate(root, results, metrics="auc_add_10cm,auc_add-s_10cm,5deg5cm", errors=True)["overall"]
    assert list(overall.values()) == [0.5] * 3


def test_targets_fall_into_bands_of_visibility(tmp_path):
    root, results = case(tmp_path, [(at(), at(x)) for x in (50, 0, 50, 0, 0)], visibility=[0.1, 0.29, 0.3, 0.9, 1])
    rows = bopkit.evaluate(root, results, metrics="add", by="visibility")["by"]
    found = [(row["conditions"]["visibility"], row["targets"], row["scores"]["add@0.1"]) for row in rows]
    assert found == [("10-30%", 2, 0.5), ("30-50%", 1, 0), ("90-100%", 2, 1)]
    (root / "test/000001/scene_gt_info.json").unlink()
    with pytest.raises(bopkit.BopkitError, match="no scene_gt_info"):
        bopkit.evaluate(root, results, metrics="add", by="visibility")


@pytest.mark.slow
def test_every_table_states_the_range_of_the_auc(tmp_path):
    options = ("eval", *case(tmp_path, [(at(), at())]), "--metrics", "auc_add@[0:0.1d],auc_add_10cm", "--format")
    assert "auc_add@[0:0.1d]   auc_add_10cm" in run_cli(*options, "table").stdout
    (row,) = csv.DictReader(run_cli(*options, "csv").stdout.splitlines())
    assert row == {"targets": "1", "auc_add": "0.99", "auc_add_10cm": "1.0", "auc_to_diameters": "0.1"}
