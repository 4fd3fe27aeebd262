"""Reading BOP's detection files, against a real one and against pycocotools' masks."""

import gzip
import json

import numpy as np
import pytest
from pycocotools import mask as coco

from bopkit.bop.detections import read_detections
from bopkit.errors import BopkitError, DataError

ENTRY = {"scene_id": 2, "image_id": 3, "category_id": 5, "score": 0.5, "bbox": [1, 2, 3.5, 4], "time": 0.25}


def written(tmp_path, entries):
    (tmp_path / "found.json").write_text(json.dumps(entries))
    return tmp_path / "found.json"


def test_the_official_default_detections_are_read(shared):
    (path,) = (shared / "recordings/bop-detections").glob("*.json")
    entries, detections = json.loads(path.read_text()), read_detections(path)
    assert detections.ids.tolist() == [[e["scene_id"], e["image_id"], e["category_id"]] for e in entries]
    for name, column in (("bbox", detections.boxes_px), ("score", detections.scores), ("time", detections.times_s)):
        assert column.tolist() == [entry[name] for entry in entries]
    assert not detections.has_mask.any()


def test_both_kinds_of_run_lengths_give_the_pixels(tmp_path):
    rng = np.random.default_rng(0)
    masks = [np.zeros((3, 4), bool), np.ones((3, 4), bool), np.ones((1, 1), bool), np.zeros((1100, 1300), bool)]
    masks[-1][5:900:7, 1200:1204] = masks[-1][3, 2] = True
    masks += [rng.random(rng.integers(1, 40, 2)) < rng.random() ** 3 for _ in range(150)]
    entries = []
    for mask in masks:
        text = coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
        changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
        for counts in (text, np.diff([0, *changes, mask.size]).tolist()):
            entries.append(ENTRY | {"segmentation": {"counts": counts, "size": mask.shape}})
    for row, runs in enumerate(read_detections(written(tmp_path, entries)).masks(range(len(entries)))):
        assert np.array_equal(runs.mask().pixels(), masks[row // 2])
        assert runs.area == masks[row // 2].sum()


def test_counts_may_be_indented_or_escaped(tmp_path):
    mask = np.random.default_rng(0).random((200, 50)) < 0.05
    text = coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    listed = np.diff([0, *np.flatnonzero(np.diff(mask.ravel("F"), prepend=False)), mask.size]).tolist()
    entries = [ENTRY | {"segmentation": {"counts": counts, "size": mask.shape}} for counts in (text, listed)]
    assert "<" in text and "\\" in text
    (tmp_path / "found.json").write_text(json.dumps(entries, indent="\t").replace("<", r"\u003c"))
    for runs in read_detections(tmp_path / "found.json").masks([0, 1]):
        assert np.array_equal(runs.mask().pixels(), mask)


def test_a_file_may_be_compressed_and_loosely_typed(tmp_path):
    entries = [
        ENTRY | {"image_id": 3.0, "segmentation": {}, "time": -1, "note": "kept out"},
        ENTRY | {"bbox": [], "segmentation": {"counts": [1, 1], "size": [1, 2]}, "time": None},
    ]
    (tmp_path / "found.JSON.GZ").write_bytes(gzip.compress(json.dumps(entries).encode("utf-8-sig")))
    detections = read_detections(tmp_path / "found.JSON.GZ")
    assert detections.ids.tolist() == [[2, 3, 5]] * 2
    assert (detections.has_box.tolist(), detections.has_mask.tolist()) == ([True, False], [False, True])
    assert np.isnan(detections.times_s).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "detection 2: bbox is not four numbers"),
        ({"bbox": []}, "detection 2: it has neither"),
        ({"score": "nan"}, "detection 2: its score or bbox is not finite"),
        ({"score": float("nan")}, "not valid JSON"),
        ({"image_id": 1.5}, "detection 2, image_id"),
        ({"category_id": -1}, "detection 2, category_id"),
        ({"segmentation": [[0, 0, 1, 1, 0, 1]]}, "detection 2, segmentation.*not polygons"),
        *(
            ({"segmentation": {"counts": counts, "size": size}}, "detection 2: the counts")
            for counts, size in [([1, 2], [2, 2]), ([5, -1], [2, 2]), ([4], [-2, -2]), ([10**30], [2, 2]), (4, [2, 2])]
            + [(text, [2, 2]) for text in ("", "4P", "é4", "3", "4\n", "o" * 20 + "4")]
        ),
    ],
)
def test_a_bad_detection_is_named(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        list(read_detections(written(tmp_path, [ENTRY, ENTRY | change])).masks([1]))


def test_a_bad_file_is_named(tmp_path):
    with pytest.raises(DataError, match="not a list of detections"):
        read_detections(written(tmp_path, {"annotations": [ENTRY]}))
    with pytest.raises(DataError, match="detection 1: Object missing required field `image_id`"):
        read_detections(written(tmp_path, [{"scene_id": 1, "im_id": 1}]))
    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(b"[]")[:-4])
    with pytest.raises(DataError, match="not a whole gzip file"):
        read_detections(tmp_path / "cut.json.gz")
    with pytest.raises(BopkitError, match="no such file"):
        read_detections(tmp_path / "absent.json")
