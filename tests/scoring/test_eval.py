import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import bopkit
from tests.support import edit_json, fisheye_truth, read_json, run_cli, writable_copy
from tests.support.estimates import CAM_K, DIAMETER_MM, HALF_TURN, INFOS, MESHES, at, write_results, write_truth
from tests.support.handmade import write_json
from tests.support.truth import pose


@pytest.fixture
def official(shared):
    root = shared / "bop/lmo-all-annotations"
    return root, root / "megapose_lmo-test.csv", shared / "bop/lmo"


@pytest.mark.slow
def test_the_official_scores_need_no_images(official):
    root, results, models = official
    result = run_cli("eval", root, results, "--models", models, "--json")
    scores = {"ar_mssd": 0.49411764705882344, "ar_mspd": 0.6067128027681661}
    assert json.loads(result.stdout)["overall"] == pytest.approx(scores, abs=1e-15)
    assert "240 of 1,445 targets had no estimate" in result.stderr
    overall = bopkit.evaluate(root, results, models=models, metrics="bop24")["overall"]
    assert overall == pytest.approx({"map_mssd": 0.440008, "map_mspd": 0.568526, "map": 0.5042672}, abs=5e-7)


@pytest.mark.slow
def test_vsd_is_the_toolkits(official, tmp_path):
    source, results, models = official
    root = writable_copy(source, tmp_path / "lmo")
    writable_copy(models / "models_eval", root / "models_eval")
    (root / "test/000002/depth").mkdir()
    for im_id in read_json(root / "test/000002/scene_gt.json"):
        shutil.copyfile(models / "test/000002/depth/000003.png", root / f"test/000002/depth/{int(im_id):06d}.png")
    overall = bopkit.evaluate(root, results)["overall"]
    assert overall["ar_vsd"] == pytest.approx(0.38429, abs=0.001)
    assert overall["ar"] == pytest.approx((overall["ar_vsd"] + 0.49411765 + 0.6067128) / 3)
    (root / "test/000002/depth/000003.png").unlink()
    report = bopkit.evaluate(root, results)
    assert list(report["overall"]) == ["ar_mssd", "ar_mspd"] and "VSD was left out" in report["warnings"][0]
    with pytest.raises(bopkit.DataError, match="image 3: there is no depth image"):
        bopkit.evaluate(root, results, metrics="vsd")


def twins(obj_id):
    discrete = [np.eye(4), *(np.reshape(each, (4, 4)) for each in INFOS[obj_id].get("symmetries_discrete", ()))]
    if obj_id != 3:
        return discrete
    turns = [at(5, 0, 0, (0, 0, angle)) @ at(-5, 0, 0) for angle in np.arange(315) * 2 * np.pi / 315]
    return [turn @ each for turn in turns for each in discrete]


def project_pinhole(points):
    return (points / points[:, 2:] @ np.reshape(CAM_K, (3, 3)).T)[:, :2]


def project_fisheye(points):
    radii = np.linalg.norm(points[:, :2], axis=1, keepdims=True)
    return fisheye_truth.from_angles(points[:, :2] / radii * np.arctan2(radii, points[:, 2:]))


@pytest.mark.parametrize("lens", ["pinhole", "fisheye"])
def test_errors_follow_their_definitions(tmp_path, lens):
    rng, truth, rows = np.random.default_rng(1), {}, []
    for im_id in range(18):
        obj_id, true = (
            im_id % 3 + 1,
            pose(Rotation.random(None, rng).as_matrix(), rng.uniform((-90, -90, 300), (90, 90, 600))),
        )
        noise = at(*rng.normal(0, 6, 3), rng.normal(0, rng.choice([0.05, 1]), 3))
        truth[im_id] = [(obj_id, true)]
        rows.append((1, im_id, obj_id, 1, true @ twins(obj_id)[rng.integers(len(twins(obj_id)))] @ noise))
    camera = {"cam_model": fisheye_truth.CAM_MODEL} if lens == "fisheye" else None
    project, width = (project_fisheye, fisheye_truth.SIZE) if camera else (project_pinhole, 640)
    root, results = write_truth(tmp_path, {1: truth}, camera=camera), write_results(tmp_path / "r.csv", rows)
    listed = bopkit.evaluate(root, results, metrics="add,adds,ad,mssd,mspd", errors=True)["errors"]
    for (_, im_id, obj_id, _, estimate), found in zip(rows, listed, strict=True):

        def placed(cam_T_model, obj_id=obj_id):
            return MESHES[obj_id].vertices @ cam_T_model[:3, :3].T + cam_T_model[:3, 3]

        ours, theirs = placed(estimate), [placed(truth[im_id][0][1] @ twin) for twin in twins(obj_id)]
        expected = {
            "add": np.linalg.norm(ours - theirs[0], axis=1).mean() / DIAMETER_MM,
            "add-s": cdist(theirs[0], ours).min(axis=1).mean() / DIAMETER_MM,
            "mssd": min(np.linalg.norm(ours - each, axis=1).max() for each in theirs) / DIAMETER_MM,
            "mspd": min(np.linalg.norm(project(ours) - project(each), axis=1).max() for each in theirs) * 640 / width,
        }
        expected["add(-s)"] = expected["add" if obj_id == 1 else "add-s"]
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
        assert (found["im_id"], found["gt_index"], found["line"]) == (im_id, 0, im_id + 2)


def score(tmp_path, instances, estimates, metrics):
    root = write_truth(tmp_path, {1: {0: instances}})
    results = write_results(tmp_path / "r.csv", [(1, 0, *each) for each in estimates])
    return bopkit.evaluate(root, results, metrics=metrics)["overall"]


def test_a_perfect_pose_has_an_auc_of_99_and_thresholds_are_strict(tmp_path):
    assert score(tmp_path, [(1, at())], [(1, 1, at())], "auc,mssd") == {"auc_add": 0.99, "ar_mssd": 1}
    shifted = score(tmp_path, [(1, at())], [(1, 1, at(6.25))], "ADD@0.0625,add@0.07,auc,mssd")
    assert shifted == {"add@0.0625": 0, "add@0.07": 1, "auc_add": 0.38, "ar_mssd": 0.9}


def test_only_a_declared_symmetry_is_forgiven(tmp_path):
    for obj_id, expected in ((1, 0), (2, 1)):
        scores = score(tmp_path, [(obj_id, at())], [(obj_id, 1, at() @ HALF_TURN)], "add,adds,ad,mssd")
        assert scores == {"add@0.1": 0, "add-s@0.1": 1, "add(-s)@0.1": expected, "ar_mssd": expected}


def test_estimates_claim_instances_in_order_of_score(tmp_path):
    instances = [(1, at(0)), (1, at(8)), (1, at(300), 0.05)]
    # The best-scored one takes the nearer instance, which leaves the other 12 mm from the second.
    estimates = [(1, 0.5, at(12)), (1, 0.9, at(5)), (1, 0.1, at(0))]
    assert score(tmp_path, instances, estimates, "add@0.1,add@0.15") == {"add@0.1": 0.5, "add@0.15": 1}


def test_the_targets_file_counts_the_most_visible_instances(tmp_path):
    write_json(tmp_path / "test_targets_bop19.json", [{"scene_id": 1, "im_id": 0, "obj_id": 1, "inst_count": 1}])
    instances = [(1, at(0), 0.4), (1, at(200), 0.8), (2, at(-200))]
    assert score(tmp_path, instances, [(1, 1, at(200))], "add") == {"add@0.1": 1}
    assert score(tmp_path, instances, [(1, 1, at(0))], "add") == {"add@0.1": 0}


def test_average_precision_leaves_out_what_finds_a_hidden_instance(tmp_path):
    instances = [(1, at(0)), (1, at(200)), (1, at(-200), 0.05)]
    estimates = [(1, 0.9, at(-200)), (1, 0.8, at(0)), (1, 0.7, at(0, 200)), (1, 0.6, at(200))]
    expected = (51 * 1 + 50 * 2 / 3) / 101
    assert score(tmp_path, instances, estimates, "map_mssd") == {"map_mssd": pytest.approx(expected)}


def test_vsd_of_a_face_on_box_moved_sideways(tmp_path):
    root = write_truth(tmp_path, {1: {0: [(1, at(z_mm=518))]}})  # its face, at 500 mm, is 80 by 48 pixels
    depth = np.full((480, 640), 900, np.uint16)
    depth[:, :300] = 400  # hides a quarter of it
    (root / "test/000001/depth").mkdir()
    Image.fromarray(depth).save(root / "test/000001/depth/000000.png")
    results = write_results(tmp_path / "r.csv", [(1, 0, 1, 1, at(17, z_mm=518))])
    report = bopkit.evaluate(root, results, errors=True)
    assert report["errors"][0]["vsd"] == pytest.approx(17 / 77)
    assert report["overall"]["ar_vsd"] == pytest.approx(0.6)
    write_json(root / "test/000001/scene_camera.json", {0: {"cam_K": CAM_K}})
    with pytest.raises(bopkit.DataError, match=r"scene_camera\.json, image 0: there is depth but no depth_scale"):
        bopkit.evaluate(root, results)


def test_a_symmetry_axis_without_direction_is_refused(tmp_path):
    root = write_truth(tmp_path, {1: {0: [(3, at())]}})
    edit_json(
        root / "models/models_info.json", lambda infos: infos["3"]["symmetries_continuous"][0].update(axis=[0] * 3)
    )
    with pytest.raises(bopkit.DataError, match=r"models_info\.json, object 3: .*axis"):
        bopkit.evaluate(root, write_results(tmp_path / "r.csv", [(1, 0, 3, 1, at())]))


@pytest.mark.slow
def test_workers_change_nothing(official):
    root, results, models = official
    options = {"models": models, "metrics": "mssd,bop24,auc", "by": "object", "errors": True}
    assert bopkit.evaluate(root, results, workers=1, **options) == bopkit.evaluate(root, results, workers=2, **options)
