import re

import numpy as np
import pytest
import yaml

import bopkit
from tests.shard_data import write_mixed, write_scene
from tests.support import edit_json, read_json


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("card")
    truth = write_mixed(root / "bop")
    extras = {"note": "x", "grid": [[1, 2], [3.5]], "more": {"on": True}, "rows": [[{"a": 1}]], "none": []}
    edit_json(root / "bop/train/000001/scene_camera.json", lambda cameras: cameras["7"].update(extras))
    bopkit.shard(root / "bop", root / "shards")
    return root, truth


def without_none(document):
    return {key: value for key, value in document.items() if value is not None}


@pytest.mark.parametrize("streaming", [True, False])
def test_datasets_returns_exactly_our_values(mixed, tmp_path, streaming):
    import datasets

    root, truth = mixed
    loaded = datasets.load_dataset(str(root / "shards"), streaming=streaming, cache_dir=str(tmp_path))
    assert [row["gt.json"] for row in loaded["Test_Def"]] == [None, None]
    rows = list(loaded["train"])
    assert sorted(row["__key__"] for row in rows) == sorted(truth["train"])
    for row in rows:
        true = truth["train"][row["__key__"]]
        scene, tail = root / f"bop/train/{true['scene_id']:06d}", row["__key__"][13:]
        stored = {
            k: read_json(scene / f"scene_{k}{tail}.json")[str(true["im_id"])] for k in ("camera", "gt", "gt_info")
        }
        assert without_none(row["camera.json"]) == stored["camera"]
        assert (row["gt.json"], row["gt_info.json"]) == (stored["gt"], stored["gt_info"])
        picture = row["rgb.png"] or row["rgb.jpg"] or row["gray.tiff"]
        np.testing.assert_array_equal(picture, true.get("rgb", true.get("gray")))
        if "mask" in true:
            np.testing.assert_array_equal(np.array(row["depth.png"]) * stored["camera"]["depth_scale"], true["depth"])
            areas = [sum(rle["counts"][1::2]) for rle in row["mask.json"].values()]
            assert areas == true["mask"].sum(axis=(1, 2)).tolist()


def test_names_stay_text_and_the_snippets_run(mixed, monkeypatch):
    monkeypatch.chdir(mixed[0] / "shards")
    card = (mixed[0] / "shards/README.md").read_text(encoding="utf-8")
    metadata = yaml.safe_load(card.split("---\n")[1])
    assert (metadata["pretty_name"], metadata["license"]) == ("a: <b>|$c", "cc-by-4.0")
    assert "# a: \\<b\\>\\|\\$c\n" in card and "| train | 18 | 4 |" in card
    snippets = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    assert len(snippets) == 3
    for snippet in snippets:
        exec(snippet, names := {})
        assert names["sample"].get("key", names["sample"].get("__key__")) in mixed[1]["Test-Def"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_authors_text_survives(tmp_path, newline):
    dataset, card = tmp_path / "bop", tmp_path / "shards/README.md"
    write_scene(dataset, "train", 1, [1])
    bopkit.shard(dataset, card.parent)
    card.write_text(card.read_text().replace("---\n", "---\ntags: [mine]\n", 1) + "Thanks.\n", newline=newline)
    write_scene(dataset, "val", 1, [1])
    assert bopkit.shard(dataset, card.parent).warnings == []
    text = card.read_text()
    assert "tags: [mine]" in text and text.endswith("Thanks.\n") and "| val |" in text and "split: val" in text

    card.write_text(text.replace("## Splits", "## My splits"))
    assert bopkit.shard(dataset, card.parent).warnings == []
    write_scene(dataset, "extra", 1, [1])
    (warning,) = bopkit.shard(dataset, card.parent).warnings
    assert "contents block has been edited" in warning
    assert "## My splits" in card.read_text() and "split: extra" in card.read_text()
    assert len(bopkit.load(card.parent, "extra")) == 1
