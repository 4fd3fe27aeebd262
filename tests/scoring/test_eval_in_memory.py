"""Estimates as dicts, against scene folders and shards."""

import numpy as np
import pytest

import bopkit
from tests.support.estimates import at, write_truth
from tests.support.handmade import ROTATION, write_dataset
from tests.support.streaming import tar_requests

POSES = np.array([at(4.5 * im_id, rotvec=(0.3, -0.2, 0.5)) for im_id in range(4)])
BATCH = {"scene_id": 1, "im_id": np.arange(4), "obj_id": 1, "score": 0.5}
BATCH |= {"cam_R_m2c": POSES[:, :3, :3], "cam_t_m2c": POSES[:, :3, 3]}
DICTS = [{key: value[row] if np.ndim(value) else value for key, value in BATCH.items()} for row in range(4)]


@pytest.fixture
def root(tmp_path):
    return write_truth(tmp_path / "data", {1: {im_id: [(1, POSES[0])] for im_id in range(5)}})


def as_tensors():
    torch = pytest.importorskip("torch")
    batch = {key: torch.as_tensor(value) for key, value in BATCH.items()}
    return batch | {
        "cam_R_m2c": batch["cam_R_m2c"].bfloat16(),
        "cam_t_m2c": batch["cam_t_m2c"].clone().requires_grad_(),
    }


def in_one_buffer():
    translation_mm = np.zeros(3)
    for estimate in DICTS:
        translation_mm[:] = estimate["cam_t_m2c"]
        yield estimate | {"cam_t_m2c": translation_mm}


FORMS = {
    "dicts": lambda: DICTS,
    "a generator that reuses its array": in_one_buffer,
    "a batch": lambda: BATCH,
    "an empty batch first": lambda: [BATCH | {"im_id": 0, "cam_R_m2c": [], "cam_t_m2c": []}, BATCH],
    "flat lists": lambda: [{key: np.ravel(value).tolist() for key, value in row.items()} for row in DICTS],
    "tensors": as_tensors,
}


@pytest.mark.parametrize("form", [*list(FORMS)[:-1], pytest.param("tensors", marks=pytest.mark.slow)])
def test_dicts_and_their_file_score_alike(root, tmp_path, form):
    report = bopkit.evaluate(root, FORMS[form](), metrics="add")
    assert report["overall"] == {"add@0.1": 3 / 5}
    bopkit.write_results(tmp_path / "results.csv", FORMS[form]())
    assert bopkit.evaluate(root, tmp_path / "results.csv", metrics="add") == report


def test_the_file_is_in_bops_format(tmp_path):
    estimate = {
        "scene_id": 2,
        "im_id": 96.0,
        "obj_id": 6,
        "score": 1,
        "cam_R_m2c": np.eye(3),
        "cam_t_m2c": [1 / 3, 0, 900],
    }
    bopkit.write_results(tmp_path / "results.csv", [estimate, estimate | {"im_id": 97, "time": 0.25}])
    pose = f"1.0 0.0 0.0 0.0 1.0 0.0 0.0 0.0 1.0,{1 / 3} 0.0 900.0"
    rows = ["scene_id,im_id,obj_id,score,R,t,time", f"2,96,6,1.0,{pose},-1", f"2,97,6,1.0,{pose},0.25"]
    assert (tmp_path / "results.csv").read_text().splitlines() == rows


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"scene_id": 1}, "it has no im_id"),
        ((1, 2), r"this is \(1, 2\), and not a dict"),
        (DICTS[0] | {"cam_R_m2c": np.eye(4)}, r"cam_R_m2c has the shape \(4, 4\)"),
        (BATCH | {"score": [1, 2]}, r"score has the shape \(2,\)"),
        (DICTS[0] | {"obj_id": "box"}, "obj_id is 'box'"),
        (DICTS[0] | {"score": np.nan}, "score holds NaN"),
        (DICTS[0] | {"im_id": np.inf}, "scene_id, im_id and obj_id have to be whole"),
        (DICTS[0] | {"cam_R_m2c": np.ones(9)}, "R is not a rotation"),
    ],
)
def test_a_wrong_dict_is_named_and_nothing_is_written(root, tmp_path, last, message):
    for use, target in ((bopkit.evaluate, root), (bopkit.write_results, tmp_path / "results.csv")):
        with pytest.raises(bopkit.DataError, match=f"estimates, index 4: {message}"):
            use(target, [*DICTS, last])
    assert not (tmp_path / "results.csv").exists()


def test_errors_name_the_dict(root):
    rows = bopkit.evaluate(root, DICTS[::-1], metrics="add", errors=True)["errors"]
    assert [(row["im_id"], row["index"]) for row in rows] == [(0, 3), (1, 2), (2, 1), (3, 0)]


@pytest.mark.slow
def test_a_training_loop_downloads_the_labels_once(hub, tmp_path):
    bopkit.shard(write_dataset(tmp_path / "dataset"), tmp_path / "shards", workers=1)
    hub.put_folder("me/loop", tmp_path / "shards")
    store = bopkit.open("hf://datasets/me/loop")
    estimate = {"scene_id": 2, "im_id": 3, "obj_id": 1, "score": 1, "cam_R_m2c": ROTATION, "cam_t_m2c": [0, 0, 500]}
    assert bopkit.evaluate(store, estimate, metrics="mssd,mspd")["overall"] == {"ar_mssd": 1 / 12, "ar_mspd": 1 / 12}
    first = len(tar_requests(hub))
    assert (
        bopkit.evaluate(store, estimate | {"obj_id": [1], "im_id": 7}, metrics="mssd")["overall"]["ar_mssd"] == 1 / 12
    )
    assert len(tar_requests(hub)) == first > 0
