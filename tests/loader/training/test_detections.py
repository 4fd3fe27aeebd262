"""Crops from a detector's file."""

import csv
import json
import pickle
import shutil

import numpy as np
import PIL.Image
import pytest

import bopkit
from tests.support import fisheye_truth
from tests.support.detections import listed_runs

pytestmark = pytest.mark.slow


def perfect(dataset):
    """Detect each visible instance exactly, in the reverse of the stored order."""
    entries = []
    for sample in bopkit.load(dataset):
        for obj_id, mask in zip(sample["obj_id"].tolist(), sample["mask_visib"], strict=True):
            if mask.any():
                left, top, right, bottom = PIL.Image.fromarray(mask).getbbox()
                entry = {"scene_id": sample["scene_id"], "image_id": sample["im_id"], "category_id": obj_id}
                entry |= {"bbox": [left, top, right - left, bottom - top], "score": obj_id / 10, "time": 0.25}
                entries.append(entry | {"segmentation": listed_runs(mask)})
    return entries[::-1]


def load(source, folder, entries, **options):
    (folder / "found.json").write_text(json.dumps(entries))
    return bopkit.load(source, crop=32, detections=folder / "found.json", **options)


@pytest.mark.parametrize("lacking", ["", "bbox"])
def test_perfect_detections_give_the_instances_crops_without_any_ground_truth(boxes, tmp_path, lacking):
    blind = shutil.copytree(boxes / "out", tmp_path / "blind", ignore=shutil.ignore_patterns("scene_gt*", "mask*"))
    entries = [{key: value for key, value in entry.items() if key != lacking} for entry in perfect(boxes / "out")]
    truth = {(crop["im_id"], crop["obj_id"]): crop for crop in bopkit.load(boxes / "out", crop=32, keypoints=4)}
    for source in (blind, boxes / "shards"):
        data = pickle.loads(pickle.dumps(load(source, tmp_path, entries, keypoints=4)))
        assert len(data) == len(truth)
        for crop in data:
            assert not crop.keys() & {"cam_R_m2c", "cam_t_m2c", "keypoints", "gt_index", "visib_fract", "mask"}
            assert crop["score"] == entries[crop["detection_index"]]["score"]
            np.testing.assert_equal(data[crop["key"]], crop)
            for key in ("rgb", "depth", "mask_visib", "cam_K", "bbox_visib", "keypoints_mm"):
                np.testing.assert_array_equal(crop[key], truth[crop["im_id"], crop["obj_id"]][key])


def test_a_batchs_scores_and_times_reach_the_results(boxes, tmp_path):
    pytest.importorskip("torch")
    from bopkit.torch import dataloader

    entries, whole = perfect(boxes / "out"), bopkit.load(boxes / "out", fields=[])
    batch = next(iter(dataloader(load(boxes / "shards", tmp_path, entries), batch_size=99, num_workers=1)))
    frames = [whole[key.partition("/")[0]] for key in batch["key"]]
    for name in ("cam_R_m2c", "cam_t_m2c"):
        batch[name] = [f[name][f["obj_id"] == int(i)][0] for f, i in zip(frames, batch["obj_id"], strict=True)]
    bopkit.write_results(tmp_path / "results.csv", batch)
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert {(row["obj_id"], row["score"], row["time"]) for row in rows} == {("2", "0.2", "0.25"), ("7", "0.7", "0.25")}
    report = bopkit.evaluate(boxes / "out", tmp_path / "results.csv", split="train", metrics="mssd", workers=1)
    assert report["overall"]["ar_mssd"] == 1 and report["time_per_image_s"] == 0.25


def test_objects_and_min_score_choose_among_detections(boxes, tmp_path):
    entries = perfect(boxes / "out")
    assert {crop["obj_id"] for crop in load(boxes / "out", tmp_path, entries, objects="brick")} == {2}
    assert {crop["obj_id"] for crop in load(boxes / "out", tmp_path, entries, min_score=0.7)} == {7}
    assert list(load(boxes / "out", tmp_path, [])) == []


def test_a_box_outside_the_image_or_without_area_still_gives_a_crop(boxes, tmp_path):
    entry = {key: perfect(boxes / "out")[0][key] for key in ("scene_id", "image_id", "category_id", "score")}
    entries = [entry | {"bbox": box} for box in ([-500, 900, 20, 20], [10, 10, 0, 0])]
    outside, point = load(boxes / "shards", tmp_path, entries, augment="senseshift6d")
    assert not outside["rgb"].any() and not outside["depth"].any() and np.isnan(outside["time"])
    assert point["depth"].all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"category_id": 0}, {}, "detection 1.*has no object 0"),
        ({"scene_id": 48}, {}, "no detection is of an image of train"),
        ({"bbox": [9, 9, -5, 5]}, {}, "negative size"),
        ({"bbox": [9, 9, 1e300, 5]}, {}, "far outside"),
        ({"segmentation": {"size": [2, 2], "counts": [1, 3]}}, {}, r"detection 1 has a mask of \(2, 2\)"),
        ({"segmentation": None}, {"fields": "mask_visib"}, "have no mask_visib"),
        ({"segmentation": None}, {"backgrounds": "."}, "no segmentation"),
        ({}, {"fields": "xyz"}, "have no xyz"),
        ({}, {"min_visibility": 0.1}, "min_score"),
    ],
)
def test_detections_that_do_not_fit_are_refused(boxes, tmp_path, change, options, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        list(load(boxes / "out", tmp_path, [perfect(boxes / "out")[0] | change], **options))


def test_a_real_detectors_file_on_a_part_of_its_split(shared, tmp_path):
    (path,) = (shared / "recordings/bop-detections").glob("*.json")
    entries, scene = json.loads(path.read_text()), tmp_path / "ycbv/test/000048"
    (scene / "rgb").mkdir(parents=True)
    x, y = np.meshgrid(np.arange(640), np.arange(480))
    PIL.Image.fromarray(np.dstack([x // 3, y // 2, 0 * x]).astype(np.uint8)).save(scene / "rgb/000001.png")
    (scene / "scene_camera.json").write_text(json.dumps({"1": {"cam_K": [1066.8, 0, 313, 0, 1067.5, 241.3, 0, 0, 1]}}))
    wanted = [entry for entry in entries if (entry["scene_id"], entry["image_id"]) == (48, 1)]
    with pytest.warns(match=f"passed over {len(entries) - len(wanted)} detections"):
        crops = list(bopkit.load(tmp_path / "ycbv", "test", crop=65, detections=path))
    for crop, entry in zip(crops, wanted, strict=True):
        left, top, width, height = entry["bbox"]
        assert (crop["obj_id"], crop["score"], crop["time"]) == (entry["category_id"], entry["score"], entry["time"])
        np.testing.assert_allclose(crop["rgb"][32, 32, :2], ((left + width / 2) / 3, (top + height / 2) / 2), atol=1.2)
        assert crop["crop_T_image"][0, 0] == pytest.approx(65 / 1.5 / max(width, height))


def test_detections_are_of_one_camera(tmp_path):
    fisheye_truth.write_published(tmp_path / "raw", [("val", 41)])
    bopkit.convert(tmp_path / "raw", tmp_path / "out", workers=1)
    bopkit.undistort(tmp_path / "out", workers=1)
    entries = [{"scene_id": 41, "image_id": 7, "category_id": 6, "score": 1, "bbox": [50, 60, 40, 30]}]
    (recorded,), (copy,) = (load(tmp_path / "out", tmp_path, entries, camera=camera) for camera in (None, "undist"))
    assert "cam_model" in recorded and "cam_K" in copy and recorded["im_id"] == copy["im_id"] == 7
    with pytest.raises(bopkit.BopkitError, match="of one camera"):
        load(tmp_path / "out", tmp_path, entries, camera=["", "undist"])
