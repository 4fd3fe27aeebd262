"""`bopkit.track`, with estimators whose results have a closed form."""

import json
import re
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.errors import BopkitError
from tests.support import edit_json
from tests.support.estimates import at, write_truth
from tests.support.shard_data import save_image


def pose(angle_deg, x_mm, **more):
    rotation = Rotation.from_euler("z", angle_deg, degrees=True).as_matrix()
    return {"cam_R_m2c": rotation, "cam_t_m2c": np.array([x_mm, 0.0, 500]), **more}


def angle_deg(estimate):
    return round(Rotation.from_matrix(estimate["cam_R_m2c"]).as_rotvec(degrees=True)[2])


def coarse(sample):
    """Ten degrees and 100 mm for each image. It is sure only of image 2."""
    return pose(10 * sample["im_id"], 100 * sample["im_id"], score=0.9 if sample["im_id"] == 2 else 0.2)


def refine(sample, start):
    """One more degree and millimetre, in place."""
    start["cam_t_m2c"][0] += 1
    return start | {"cam_R_m2c": pose(1, 0)["cam_R_m2c"] @ start["cam_R_m2c"]}


def crops(im_ids, **more):
    return [{"scene_id": 1, "im_id": im_id, "obj_id": 1, **more} for im_id in im_ids]


def ages(data, **options):
    """Count for how many images each estimate has been tracked."""
    return list(map(angle_deg, bopkit.track(data, lambda _: pose(0, 0), refine, **options)))


@pytest.mark.parametrize(
    ("strategy", "threshold", "expected"),
    [
        ("per-frame", None, [(1, 1), (11, 101), (21, 201), (31, 301)]),
        ("direct", None, [(1, 1), (2, 2), (3, 3), (4, 4)]),
        ("fusion", None, [(1, 1), (2, 101), (3, 201), (4, 301)]),
        ("hybrid", 0.9, [(1, 1), (2, 101), (21, 201), (22, 301)]),
        ("hybrid", 0, [(1, 1), (11, 101), (21, 201), (31, 301)]),
    ],
)
def test_each_strategy_starts_where_it_should(strategy, threshold, expected):
    estimates = bopkit.track(crops(range(4)), coarse, refine, strategy, threshold=threshold)
    assert [(angle_deg(found), found["cam_t_m2c"][0]) for found in estimates] == expected
    assert [found["score"] for found in estimates] == ([0.2, 1, 1, 1] if strategy == "direct" else [0.2, 0.2, 0.9, 0.2])


def test_a_gap_a_scene_and_a_camera_each_start_afresh():
    data = [*crops([0, 1, 3, 4]), *crops([5, 6], sensor="left"), *crops([7, 8], scene_id=2)]
    assert ages(data) == [1, 2, 1, 2, 1, 2, 1, 2]
    assert ages(data, max_step=2) == [1, 2, 3, 4, 1, 2, 1, 2]
    assert ages([*crops([0]), *crops([1], obj_id=2), *crops([2])]) == [1, 1, 1]
    with pytest.warns(UserWarning, match="max_step"):
        assert ages(crops([0, 5, 10])) == [1, 1, 1]


@pytest.mark.parametrize("failure", [None, pose(0, np.nan)])
def test_a_function_may_give_up(failure):
    def failing(function):
        return lambda sample, *start: failure if sample["im_id"] == 1 else function(sample, *start)

    assert list(map(angle_deg, bopkit.track(crops(range(3)), failing(coarse), refine))) == [1, 2, 3]
    assert list(map(angle_deg, bopkit.track(crops(range(3)), coarse, failing(refine)))) == [1, 21]


def test_an_images_time_has_all_its_instances_and_the_detector(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("bopkit.loader.tracking.perf_counter", lambda: clock[0])

    def slow(sample, start):
        clock[0] += 2
        return start

    data = [*crops([0], time=0.5), *crops([0], obj_id=2, time=0.5), *crops([1], time=np.nan)]
    assert [found["time"] for found in bopkit.track(data, coarse, slow)] == [4.5, 4.5, 2]


def test_instance_ids_count_for_more_than_boxes():
    data = [
        *crops([0], instance_id=0, bbox_visib=[0, 0, 9, 9]),
        *crops([1], instance_id=1, bbox_visib=[0, 0, 9, 9]),
        *crops([1], instance_id=0, bbox_visib=[90, 0, 9, 9]),
    ]
    assert ages(data) == [1, 1, 2]


def test_a_like_object_far_away_is_a_new_one():
    data = [
        crop for im_id, x in [(0, 0), (0, 50), (1, 500), (1, 52)] for crop in crops([im_id], bbox_visib=[x, 0, 9, 9])
    ]
    assert ages(data) == [1, 1, 1, 2]


IM_IDS = (0, 5, 10, 20, 25)  # every fifth frame, with one gap


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two of one object, 60 mm to each side, whose order in the labels changes from image to image."""
    root = tmp_path_factory.mktemp("twins")
    sides = {im_id: (-1, 1) if im_id % 2 else (1, -1) for im_id in IM_IDS}
    images = {im_id: [(1, at(60 * side + im_id)) for side in sides[im_id]] for im_id in IM_IDS}
    boxes = {im_id: [[300 + 60 * side + im_id, 220, 40, 40] for side in sides[im_id]] for im_id in IM_IDS}

    def set_boxes(infos):
        for im_id in IM_IDS:
            for info, box in zip(infos[str(im_id)], boxes[im_id], strict=True):
                info["bbox_visib"] = box

    dataset = write_truth(root / "dataset", {1: images})
    edit_json(dataset / "test/000001/scene_gt_info.json", set_boxes)
    for im_id in IM_IDS:
        save_image(dataset / f"test/000001/rgb/{im_id:06d}.png", np.zeros((480, 640, 3), np.uint8))
    found = [
        {"scene_id": 1, "image_id": im_id, "category_id": 1, "bbox": box, "score": 0.7, "time": 100}
        for im_id in IM_IDS
        for box in boxes[im_id]
    ]
    (root / "boxes.json").write_text(json.dumps(found))
    bopkit.shard(dataset, root / "shards", workers=1)
    edit_json(dataset / "dataset_info.json", lambda about: about.update(private_splits=["test"]))
    bopkit.shard(dataset, root / "private", workers=1)
    return root


def from_box(sample):
    """Find the true translation, and turn the right twin by 90 degrees."""
    x, y, *_ = sample["bbox_visib"]
    x_mm = np.linalg.solve(sample.get("crop_T_image", np.eye(3)), [x, y, 1])[0] - 300
    return pose(90 * (x_mm > 0), x_mm)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "crop"), [("dataset", None), ("dataset", 32), ("shards", None), ("shards", 32), ("private", 32)]
)
def test_like_objects_keep_their_own_pasts(twins, source, crop):
    detections = twins / "boxes.json" if source == "private" else None
    estimates = bopkit.track(bopkit.load(twins / source, "test", crop=crop, detections=detections), from_box, refine)
    assert [angle_deg(found) for found in estimates if found["cam_t_m2c"][0] < 0] == [1, 2, 3, 1, 2]
    assert [angle_deg(found) for found in estimates if found["cam_t_m2c"][0] > 0] == [91, 92, 93, 91, 92]
    assert {(found["score"], found["time"] >= 100) for found in estimates} == {
        (0.7, True) if detections else (1, False)
    }
    report = bopkit.evaluate(twins / "dataset", estimates, metrics="add@0.1", workers=1)
    assert report["overall"] == {"add@0.1": 0.5} and report["time_per_image_s"] > 0


@pytest.mark.slow
def test_ranks_get_whole_scenes(twins):
    shares = (bopkit.load(twins / "shards", "test", fields=[], rank=rank, world_size=2) for rank in (0, 1))
    assert [len(ages(share)) for share in shares] == [10, 0]


@pytest.mark.slow
def test_the_example_in_the_docs_runs(twins, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/tracking.md").read_text(encoding="utf-8")
    monkeypatch.chdir(twins)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["scores"]["overall"] == {"add@0.3": 1}
    assert len((twins / "fusion_mine-test.csv").read_text().splitlines()) == 11


@pytest.mark.slow
def test_data_that_cannot_be_tracked_is_refused(twins):
    plain = bopkit.load(twins / "shards", "test", fields=[])
    for data, words in [
        (bopkit.load(twins / "shards", "test", shuffle=True), "shuffled"),
        (bopkit.mix([plain, plain]), "on its own"),
        (bopkit.load(twins / "private", "test"), "detections"),
        (crops([0, 2, 1]), "image 1 of scene 1 comes after image 2"),
        ([{"scene_id": np.ones(2), "im_id": np.arange(2)}], "not batches"),
        (count(), "no dict"),
    ]:
        with pytest.raises(BopkitError, match=words):
            ages(data)


@pytest.mark.parametrize(
    ("result", "options", "words"),
    [
        (pose(0, 0), {"strategy": "Fused"}, "no strategy"),
        (pose(0, 0), {"strategy": "hybrid"}, "go together"),
        (pose(0, 0), {"threshold": 0.5}, "go together"),
        (pose(0, 0), {"strategy": "hybrid", "threshold": 0.5}, "no score"),
        (pose(0, 0), {"max_step": 0}, "1 or more"),
        (np.eye(4), {}, "scene 1, image 0: coarse gave"),
        (pose(0, 0, cam_t_m2c=[1, 2]), {}, "as cam_t_m2c"),
        (pose(0, 0, cam_R_m2c=2 * np.eye(3)), {}, "not a rotation"),
    ],
)
def test_mistakes_are_named(result, options, words):
    with pytest.raises(BopkitError, match=words):
        bopkit.track(crops([0]), lambda _: result, refine, **options)
