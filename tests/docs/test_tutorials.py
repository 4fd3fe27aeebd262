"""The tutorials and the conventions, followed as they are printed."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import bopkit
from bopkit.demo.frames import write_capture
from tests.docs.pages import ROOT, follow, is_excerpt
from tests.support import read_json
from tests.support.archives import pack_dataset


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    (tmp_path / "reader").mkdir()
    monkeypatch.chdir(tmp_path / "reader")


@pytest.mark.slow
def test_from_a_video_to_a_published_dataset(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    sample = follow("docs/tutorials/label-and-publish.md")["sample"]
    assert hub.repos["you/table"].private and sorted(sample["obj_id"]) == [1, 2, 2, 3, 4]
    assert len(bopkit.load("hf://datasets/you/table", "train")) == 60


@pytest.mark.slow
def test_from_an_official_dataset_to_a_score(hub, tmp_path, monkeypatch):
    pytest.importorskip("torch").manual_seed(0)
    write_capture(tmp_path / "raw", frames=32)  # after fewer steps, the poses are so far off that `eval` refuses them
    bopkit.convert(tmp_path / "raw", dataset := tmp_path / "dataset", workers=1)
    (dataset / "train").rename(dataset / "train_real")
    hub.put_folder("bop-benchmark/tudl", pack_dataset(dataset, tmp_path / "zips", "tudl"))
    shutil.copy(ROOT / "examples/train.py", ".")
    monkeypatch.syspath_prepend(Path.cwd())
    estimates = follow("docs/tutorials/train-and-score.md")["estimates"]
    assert {estimate["obj_id"] for estimate in estimates} == {1}
    assert len(Path("unet_tudl-test.csv").read_text().splitlines()) == 1 + len(estimates)


@pytest.mark.slow
def test_from_a_mistake_to_the_true_poses():
    follow("docs/tutorials/check-and-repair.md")
    true, spoilt, fixed = (
        [entry["cam_R_m2c"] for frame in read_json(f"{name}/train/000001/scene_gt.json").values() for entry in frame]
        for name in ("try/dataset", "theirs", "theirs-fixed")
    )
    assert np.allclose(fixed, true) and not np.allclose(spoilt, true)


@pytest.mark.slow
def test_the_conventions_project_a_mesh_onto_its_box():
    names = follow("docs/conventions.md")
    x, y, width, height = names["sample"]["bbox_obj"][0]
    corners = [names["columns"].min(), names["rows"].min(), names["columns"].max(), names["rows"].max()]
    np.testing.assert_allclose(corners, [x, y, x + width, y + height], atol=1)


def test_shown_output_may_differ_only_in_figures_and_gaps():
    printed = "out: 1,200 frames\nChecked: all\nValid: no findings.\n"
    assert is_excerpt("out: 60 frames\n...\nValid: no findings.", printed)
    assert not is_excerpt("out: 60 frames\nValid: no findings.", printed)
    assert not is_excerpt("...\nNot valid: 1 error.", printed)
