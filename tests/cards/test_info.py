import json
from collections import Counter

import numpy as np
import pytest

import bopkit
from tests.support import read_json, run_cli
from tests.support.shard_data import write_mixed


@pytest.mark.slow
def test_a_dataset_and_its_shards_are_described_alike(tmp_path):
    truth = write_mixed(tmp_path / "bop")["train"]
    bopkit.shard(tmp_path / "bop", tmp_path / "shards")
    about = bopkit.info(tmp_path / "bop")
    train, test = about["splits"]["train"], about["splits"]["Test-Def"]
    assert (train["scenes"], train["samples"], train["instances"]) == (4, 18, 30)
    assert (test["samples"], test["annotated_samples"], test["fields"]) == (2, 0, ["rgb"])
    assert train["sensors"] == ["", "left", "right", "wide"]
    assert train["conditions"]["light"] == [
        {"value": "high", "scenes": 2, "samples": 8},
        {"value": "low", "scenes": 2, "samples": 10},
    ]
    assert [entry["value"] for entry in train["conditions"]["gain"]] == [5, 10, 15, 20]
    counts = Counter(obj_id for true in truth.values() for obj_id in true["obj_id"].tolist())
    assert {entry["id"]: entry["instances"]["train"] for entry in about["objects"]} == {**counts, 7: 0}

    sharded = json.loads(run_cli("info", tmp_path / "shards", "--json").stdout)
    for name, split in sharded["splits"].items():
        sizes = [path.stat().st_size for path in (tmp_path / "shards" / name).glob("*.tar")]
        assert (split.pop("shards"), split.pop("size_bytes")) == (len(sizes), sum(sizes))
    assert sharded == {**about, "kind": "shards"}


@pytest.mark.slow
def test_the_tables_show_names_as_they_are(tmp_path):
    write_mixed(tmp_path)
    text = run_cli("info", tmp_path).stdout
    assert "[bold]cup[/bold] :smile:" in text and "no labels" in text
    assert ["train", "light", "low", "2", "10"] in [line.split() for line in text.splitlines()]


def test_progress_counts_the_scenes_of_all_splits(tmp_path):
    write_mixed(tmp_path)
    steps = []
    bopkit.info(tmp_path, workers=1, progress=lambda *step: steps.append(step))
    assert steps == [("reading scenes", done, 5) for done in range(6)]


def test_annotations_without_images_are_counted(shared):
    dataset = shared / "bop/ipd-multicam"
    tables = [read_json(path) for path in dataset.glob("train_pbr/*/scene_gt_cam?.json")]
    split = bopkit.info(dataset)["splits"]["train_pbr"]
    assert split["samples"] == sum(map(len, tables)) and split["sensors"] == ["cam1", "cam2", "cam3"]
    assert split["instances"] == sum(len(poses) for table in tables for poses in table.values())


def test_another_kind_of_folder_is_refused(tmp_path):
    result = run_cli("info", tmp_path)
    assert result.returncode == 2 and "not a BOP dataset" in result.stderr


def test_the_spread_is_that_of_the_official_labels(shared):
    scene = shared / "bop/lmo-all-annotations/test/000002"
    gt, gt_info = (read_json(scene / f"scene_{kind}.json") for kind in ("gt", "gt_info"))
    pairs = [pair for im_id in gt for pair in zip(gt[im_id], gt_info[im_id], strict=True)]
    objects = bopkit.info(scene.parents[1])["objects"]
    assert len(objects) == 8
    for entry in objects:
        own = [
            (np.linalg.norm(pose["cam_t_m2c"]), info["visib_fract"])
            for pose, info in pairs
            if pose["obj_id"] == entry["id"]
        ]
        distances, fractions = np.quantile(own, [0, 0.25, 0.5, 0.75, 1], axis=0, method="inverted_cdf").T
        assert np.allclose(list(entry["distance_mm"].values()), distances, rtol=5e-4)
        assert np.allclose(list(entry["visib_fract"].values()), fractions, atol=6e-4)


@pytest.mark.slow
def test_a_sample_of_distances_is_called_one(tmp_path):
    write_mixed(tmp_path / "bop")
    bopkit.shard(tmp_path / "bop", tmp_path / "shards")
    assert "seeded sample" not in run_cli("info", tmp_path / "shards").stdout
    (tmp_path / "shards/train/shard-000000.tar").unlink()
    assert "seeded sample" in run_cli("info", tmp_path / "shards").stdout
