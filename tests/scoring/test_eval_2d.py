"""2D detection and segmentation, against bop_toolkit's figures and against pycocotools.

toolkit_2d.json holds what calc_gt_coco.py and eval_bop22_coco.py of bop_toolkit cea62d6 gave for the seeded files of
the fixture `lmo`, with the `coco` and `cocoeval` modules of the fork that it requires (MartinSmeyer/cocoapi 6237ed6).
"""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import bopkit
from tests.support import edit_json, read_json, run_cli
from tests.support.detections import SCENE, listed_runs, packed_runs, perturbed, write_lmo_with_ovals, write_variants
from tests.support.estimates import at, write_results, write_truth
from tests.support.handmade import write_json
from tests.support.released import unpack

FIGURES = {"": "AP", "_ap50": "AP50", "_ap75": "AP75"}
FIGURES |= {f"_ap_{size}": f"AP_{size}" for size in ("small", "medium", "large")}
FIGURES |= {f"_ar{end}": f"AR{end}" for end in ("1", "10", "100", "_small", "_medium", "_large")}
SHAPE = (120, 160)


@pytest.fixture(scope="module")
def lmo(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ovals")
    root = write_lmo_with_ovals(shared, folder / "lmo", 60)
    return root, write_variants(folder, perturbed(root / SCENE, (1, 5, 6, 8, 9, 10, 11, 12), 2))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "task"), [("boxes", "bbox"), ("lists", "segm"), ("texts", "segm")])
def test_the_figures_are_the_toolkits(lmo, kind, task):
    theirs = read_json(Path(__file__).with_name("toolkit_2d.json"))[kind]
    report = bopkit.evaluate(lmo[0], lmo[1][kind], metrics=task if kind == "texts" else (), workers=1)
    assert report["overall"] == pytest.approx({task + end: theirs[name] for end, name in FIGURES.items()}, abs=1e-12)
    assert report["time_per_image_s"] == pytest.approx(theirs["average_time_per_image"], abs=1e-12)
    assert report["warnings"] == []


def region(box):
    mask = np.zeros(SHAPE, bool)
    mask[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = True
    return {"bbox": list(map(int, box)), "segmentation": listed_runs(mask), "area": int(mask.sum())}


def crowded(root, seed):
    """Instances of all sizes that overlap one another, and detections on a coarse grid, so that IoUs and scores tie."""
    rng, truth, found = np.random.default_rng(seed), [], []
    write_truth(root, {scene_id: {im_id: [] for im_id in range(3)} for scene_id in (1, 2)})
    for scene_id in (1, 2):
        annotations = []
        for im_id in range(3):
            for _ in range(rng.integers(7)):
                box = np.array([*rng.integers(3, size=2) * 4, *[rng.choice([16, 32, 40, 96, 104])] * 2])
                ids = {"image_id": im_id, "category_id": int(rng.integers(1, 3))}
                annotations.append(ids | region(box) | {"ignore": bool(rng.random() < 0.25)})
                for _ in range(120 if rng.random() < 0.05 else rng.integers(4)):
                    guess = ids | region(np.abs(box + rng.integers(-1, 2, 4) * 4)) | {"scene_id": scene_id}
                    guess["category_id"] = 3 if rng.random() < 0.1 else ids["category_id"]
                    found.append(guess | {"score": int(rng.integers(8)) / 8})
        images = [{"id": im_id} for im_id in range(3)]
        write_json(root / f"test/{scene_id:06d}/scene_gt_coco.json", {"images": images, "annotations": annotations})
        truth += [entry | {"scene_id": scene_id} for entry in annotations]
    write_json(root / "found.json", found)
    return truth, found


def pycocotools_figures(truth, found, task):
    """It passes over `ignore`, so those instances get an area that is in no range."""

    def merged(entry):
        image_id = entry["scene_id"] * 10 + entry["image_id"]
        return entry | {"image_id": image_id, "segmentation": packed_runs(entry["segmentation"]), "iscrowd": 0}

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": im_id, "height": SHAPE[0], "width": SHAPE[1]} for im_id in range(30)],
        "categories": [{"id": obj_id} for obj_id in (1, 2, 3)],
        "annotations": [
            merged(entry) | {"id": number, "area": -1 if entry["ignore"] else entry["area"]}
            for number, entry in enumerate(truth, 1)
        ],
    }
    coco.createIndex()
    scoring = COCOeval(coco, coco.loadRes(list(map(merged, found))), task)
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return {task + end: figure for end, figure in zip(FIGURES, scoring.stats, strict=True) if figure >= 0}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_crowded_images_score_as_in_pycocotools(tmp_path, seed):
    truth, found = crowded(tmp_path, seed)
    expected = pycocotools_figures(truth, found, "bbox") | pycocotools_figures(truth, found, "segm")
    assert bopkit.evaluate(tmp_path, tmp_path / "found.json")["overall"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.slow
def test_a_dataset_its_masks_and_its_shards_give_the_same(tmp_path):
    released = unpack("format_1/frames", tmp_path)
    path = write_variants(tmp_path, perturbed(released / "dataset" / SCENE, (1, 2), 3))["texts"]
    report = bopkit.evaluate(released / "dataset", path, by="object", workers=1)
    assert 0 < report["overall"]["segm"] < 1 and 0 < report["overall"]["bbox"] < 1
    assert np.mean([row["scores"]["bbox"] for row in report["by"]]) == pytest.approx(report["overall"]["bbox"])
    (released / "dataset" / SCENE / "scene_gt_coco.json").unlink()
    for source in ("dataset", "shards"):
        assert bopkit.evaluate(released / source, path, by="object", workers=1)["by"] == report["by"]


@pytest.mark.slow
def test_the_command_prints_the_headlines_and_writes_all(tmp_path):
    crowded(tmp_path, 0)
    options = ("eval", tmp_path, tmp_path / "found.json", "--metrics", "bbox")
    assert run_cli(*options).stdout.splitlines()[2].split() == ["targets", "bbox", "bbox_ap50", "bbox_ap75"]
    (row,) = csv.DictReader(run_cli(*options, "--format", "csv").stdout.splitlines())
    assert list(row) == ["targets", *("bbox" + end for end in FIGURES)]


def test_what_cannot_be_scored_is_named(tmp_path):
    _, found = crowded(tmp_path, 0)
    path, poses = tmp_path / "found.json", write_results(tmp_path / "poses.csv", [(1, 0, 1, 1, at())])

    def refused(message, entries=found, results=path, **options):
        path.write_text(json.dumps(entries))
        with pytest.raises(bopkit.BopkitError, match=message):
            bopkit.evaluate(tmp_path, results, **options)

    refused("ar_mssd needs poses", metrics="mssd")
    refused("bbox needs 2D detections", results=poses, metrics="bbox")
    refused("come with other results", results=[path, poses])
    refused("errors are listed for poses", errors=True)
    refused("cannot be divided by visibility", by="visibility")
    refused("no detection is in an image that is scored", [])
    refused("no detection is in an image that is scored", [entry | {"scene_id": 9} for entry in found])
    refused("no detection has a segmentation", [entry | {"segmentation": None} for entry in found], metrics="segm")
    small = {"segmentation": {"counts": [2, 2], "size": [2, 2]}}
    refused(r"detection \d+: its segmentation has the size \[2, 2\]", [entry | small for entry in found])
    edit_json(tmp_path / "test/000001/scene_gt_coco.json", lambda coco: coco["annotations"][0].pop("bbox"))
    refused("scene_gt_coco.json: not a readable COCO file")
    write_truth(tmp_path, {1: {0: [(1, at())]}})
    (tmp_path / "test/000001/scene_gt_coco.json").unlink()
    refused("image 0: 2D detections are scored on the masks.*annotate")


def test_what_is_passed_over_gets_a_warning(tmp_path):
    _, found = crowded(tmp_path, 0)
    strays = [found[0] | {"scene_id": 9}, found[0] | {"category_id": 0}]
    write_json(tmp_path / "found.json", [entry | {"bbox": [150, 110, 5, 5]} for entry in found + strays])
    warnings = bopkit.evaluate(tmp_path, tmp_path / "found.json", metrics="bbox")["warnings"]
    assert warnings[:2] == [f"passed over 1 detection of the unknown {what}" for what in ("scene 9", "object 0")]
    assert warnings[2].startswith("no detection is right")
