import re
from pathlib import Path

import numpy as np

import bopkit
from bopkit.demo.frames import write_capture
from tests.support.truth import read_image

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/reading.md").read_text(), re.DOTALL)


def test_the_examples_run_on_the_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_capture(tmp_path / "raw", frames=2)
    bopkit.convert("raw", "dataset", workers=1)
    bopkit.shard("dataset", "shards", workers=1)
    names = {}
    for code in EXAMPLES:
        exec(code, names)
    sample, visible = names["sample"], names["sample"]["mask_visib"][0]
    points_mm = names["xyz_mm"][visible] @ names["cam_R_m2c"].T + names["cam_t_m2c"]
    assert np.median(np.abs(points_mm[:, 2] - sample["depth"][visible])) < 2
    assert names["picture"].shape == read_image("labels.png").shape == sample["rgb"].shape
    assert "train 4 [''] ['rgb', 'depth', 'mask', 'mask_visib']" in capsys.readouterr().out
