"""Small datasets that are laid out as BOP's official ones, and the settings that bop_toolkit has for those."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import bopkit
from bopkit.bop.official import OFFICIAL
from tests.support import read_json, run_cli
from tests.support.estimates import HALF_TURN, at, write_results, write_truth
from tests.support.handmade import write_dataset, write_json


def foreign(root, scenes, split="test", sensor=""):
    write_truth(root, scenes, split=split)
    (root / "dataset_info.json").unlink()
    for scene_id, kind in ((n, kind) for n in scenes for kind in ("camera", "gt", "gt_info") if sensor):
        path = root / split / f"{scene_id:06d}/scene_{kind}.json"
        path.rename(path.with_stem(f"{path.stem}_{sensor}"))
    shutil.copy(root / "camera.json", root / f"camera_{sensor or 'any'}.json")
    return root


def test_hot3d_is_scored_on_each_headsets_camera(tmp_path):
    root = tmp_path / "hot3d"
    for scene_id, sensors in ((1288, ("gray1", "gray2")), (3365, ("rgb", "gray1", "gray2"))):
        for place, sensor in enumerate(sensors):
            foreign(root, {scene_id: {0: [(1, at(100 * place))]}}, sensor=sensor)
    write_json(root / "test_targets_bop24.json", [{"scene_id": n, "im_id": 0} for n in (1288, 3365)])
    results = write_results(tmp_path / "r.csv", [(n, 0, 1, 1, at()) for n in (1288, 3365)])
    report = bopkit.evaluate(root, results)
    assert (report["overall"]["map"], report["camera"], report["settings"]["dataset"]) == (1, "gray1,rgb", "hot3d")
    assert bopkit.evaluate(root, results, camera="gray1", metrics="mssd")["overall"] == {"ar_mssd": 0.5}


@pytest.mark.parametrize(("name", "kept", "precision"), [("XYZ-IBD", 200, 1 / 121), ("mine", 100, 0)])
def test_xyzibd_keeps_200_estimates(tmp_path, name, kept, precision):
    root = foreign(tmp_path / name, {0: {0: [(1, at())]}}, "val", "xyz")
    rows = [(0, 0, 1, 0.9, at(z_mm=3000))] * 120 + [(0, 0, 1, 0.5, at())]
    report = bopkit.evaluate(root, write_results(tmp_path / "r.csv", rows), metrics="bop24")
    assert (report["overall"]["map_mssd"], report["settings"]["most_estimates"]) == (pytest.approx(precision), kept)


def test_ad_follows_the_toolkits_list_and_not_the_symmetries(tmp_path):
    root = foreign(tmp_path / "icbin", {1: {0: [(1, at()), (2, at(200))]}})
    results = write_results(tmp_path / "r.csv", [(1, 0, 1, 1, at() @ HALF_TURN), (1, 0, 2, 1, at(200) @ HALF_TURN)])
    report = bopkit.evaluate(root, results, metrics="ad", by="object")
    assert [row["scores"]["add(-s)@0.1"] for row in report["by"]] == [1, 0]
    assert "IC-BIN's list of targets is missing" in report["warnings"][0]
    write_json(root / "dataset_info.json", {"official": None})
    assert [
        row["scores"]["add(-s)@0.1"] for row in bopkit.evaluate(root, results, metrics="ad", by="object")["by"]
    ] == [0, 1]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("r", "test_primesense"),
        ("m_hb-test", "test_primesense"),
        ("m_hb-test-kinect", "test_kinect"),
        ("m_hb-val_kinect_7", "val_kinect"),
        ("m_hb-val", "val_primesense"),
        ("m_hb-test_run2", "test_primesense"),
        ("my_model-val_kinect", "test_primesense"),
    ],
)
def test_the_name_of_the_results_tells_the_split(tmp_path, name, split):
    for folder in ("test_kinect", "test_primesense", "val_kinect", "val_primesense"):
        root = foreign(tmp_path / "hb", {1: {0: [(1, at())]}}, folder)
    assert bopkit.evaluate(root, write_results(tmp_path / f"{name}.csv", [(1, 0, 1, 1, at())]))["split"] == split


def test_results_for_a_sensor_that_was_not_downloaded_are_refused(tmp_path):
    root = foreign(tmp_path / "hb", {1: {0: [(1, at())]}}, "test_primesense")
    with pytest.raises(bopkit.BopkitError, match="no split 'test_kinect'"):
        bopkit.evaluate(root, write_results(tmp_path / "m_hb-test-kinect.csv", [(1, 0, 1, 1, at())]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("m_lmo-test", "for LM-O, and this dataset is LM"),
        ("m_lm-train", "no split 'train'"),
        ("m_lm-train-pbr", "no split 'train_pbr'"),
    ],
)
def test_results_that_are_named_for_other_images_need_a_split(tmp_path, name, cause):
    root = foreign(tmp_path / "lm", {2: {0: [(1, at())]}})
    results = write_results(tmp_path / f"{name}.csv", [(2, 0, 1, 1, at())])
    with pytest.raises(bopkit.BopkitError, match=cause):
        bopkit.evaluate(root, results)
    assert bopkit.evaluate(root, results, split="test", metrics="mssd")["overall"] == {"ar_mssd": 1}


def test_no_error_is_measured_against_a_pose_of_minus_one(tmp_path):
    root = foreign(tmp_path / "hot3d", {3365: {0: [(1, -np.ones((4, 4)), 0.0)], 1: [(1, at())]}}, sensor="rgb")
    results = write_results(tmp_path / "r.csv", [(3365, 0, 1, 0.9, at()), (3365, 1, 1, 0.5, at())])
    report = bopkit.evaluate(root, results, metrics="bop24,5deg5cm", errors=True)
    assert (report["overall"]["map"], report["overall"]["5deg5cm"]) == (pytest.approx(0.5), 1)
    assert [(row["gt_index"], row["translation_mm"]) for row in report["errors"]] == [(None, None), (0, 0)]


def test_recalls_keep_to_the_images_of_the_only_list(tmp_path):
    root = foreign(tmp_path / "handal", {1: {0: [(1, at())], 1: [(1, at())]}, 2: {0: [(1, at())]}})
    write_json(root / "test_targets_bop24.json", [{"scene_id": 1, "im_id": 1}])
    report = bopkit.evaluate(root, write_results(tmp_path / "r.csv", [(1, 1, 1, 1, at())]))
    assert (report["targets"], set(report["overall"].values()), report["warnings"]) == (1, {1}, [])


def test_real_downloads_are_known_under_any_name(shared, tmp_path):
    assert bopkit.open(shared / "bop/ipd-multicam").official.name == "ipd"
    assert bopkit.open(shared / "bop/tudl-render").official is None
    for number, parts in enumerate((["dataset_info.md"], ["models"])):
        (root := tmp_path / str(number)).mkdir()
        for part in ("test", *parts):
            (root / part).symlink_to(shared / "bop/lmo" / part)
        assert bopkit.open(root).official.name == "lmo"


@pytest.mark.slow
def test_itodds_delta_is_kept_by_every_route(tmp_path):
    root = write_dataset(tmp_path / "itodd")
    (root / "dataset_info.json").unlink()
    results = write_results(tmp_path / "r.csv", [(1, 0, 1, 1, at())])
    bopkit.convert(root, tmp_path / "converted", workers=1)
    bopkit.shard(root, tmp_path / "shards", workers=1)
    bopkit.pull(tmp_path / "shards", tmp_path / "pulled", workers=1)
    for name in ("itodd", "converted", "shards", "pulled"):
        assert bopkit.evaluate(tmp_path / name, results, workers=1)["settings"]["delta_mm"] == 5
    assert read_json(tmp_path / "converted/dataset_info.json")["labels"]["visibility_delta_mm"] == 5
    assert (
        "dataset itodd, targets test_targets_bop19.json, models models_eval, delta_mm 5"
        in run_cli("eval", root, results).stdout
    )


_ASK = """
import json, sys
from bop_toolkit_lib.dataset_params import *
rows = {}
for name in sys.argv[1:]:
    split = get_split_params("", name, "test")
    keys = ("eval_modality", "eval_sensor")
    views = [[get_scene_sensor_or_modality(split[key], n) for key in keys] for n in (1848, 3365)]
    cameras = [(modality if name == "hot3d" else sensor) or "" for modality, sensor in views]
    shape = None if name == "hot3d" else get_im_size(split, *views[0])[::-1]
    rows[name] = [get_model_params("", name)["symmetric_obj_ids"], split["split_path"].split("/")[-1], cameras, shape]
json.dump(rows, open("rows.json", "w"))
"""


@pytest.mark.slow
@pytest.mark.skipif("BOP_TOOLKIT" not in os.environ, reason="BOP_TOOLKIT names no checkout of bop_toolkit")
def test_the_table_is_bop_toolkits(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.environ["BOP_TOOLKIT"]}
    subprocess.run([os.environ["BOP_TOOLKIT_PYTHON"], "-c", _ASK, *OFFICIAL], cwd=tmp_path, env=environment, check=True)
    assert read_json(tmp_path / "rows.json") == {
        name: [
            [*row.symmetric_ids],
            row.test_split,
            [row.camera_of(1848), row.camera_of(3365)],
            row.shape and [*row.shape],
        ]
        for name, row in OFFICIAL.items()
    }
