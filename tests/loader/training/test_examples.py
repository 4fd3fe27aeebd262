"""The example and the page on training, run as they are written."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import bopkit

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]


def test_the_example_trains_and_scores_itself(tmp_path, capsys):
    pytest.importorskip("torch")
    example = runpy.run_path(str(ROOT / "examples/train.py"))
    example["main"](tmp_path, frames=8, epochs=12)
    printed = capsys.readouterr().out
    errors_mm = list(map(float, re.findall(r"off by +([\d.]+) mm", printed)))
    assert len(errors_mm) == 12 and errors_mm[-1] < errors_mm[0]
    assert len(re.findall(r"average recall .*%", printed)) == 2
    assert example["score"](tmp_path / "dataset", lambda crop: crop) == 1


def test_the_pages_snippets_run(folder, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("shards").symlink_to(folder / "shards")
    shutil.copytree(folder / "raw/noon/rgb", "photos")
    frame = bopkit.load("shards", "test")[0]
    found = {"scene_id": frame["scene_id"], "image_id": frame["im_id"], "category_id": 1, "bbox": [9, 9, 50, 50]}
    Path("cnos.json").write_text(json.dumps([found | {"score": 0.5}, found | {"score": 0.1}]))
    names = {"estimate_pose": lambda crop: {"cam_R_m2c": np.eye(3), "cam_t_m2c": (0, 0, 500)}}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)), names)
    np.testing.assert_allclose(names["cam_t_m2c"].ravel(), names["crop"]["cam_t_m2c"], atol=0.05)
    assert len(Path("mine_demo-test.csv").read_text().splitlines()) == 2
