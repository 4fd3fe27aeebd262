from dataclasses import astuple

import cv2
import numpy as np
import pytest

import bopkit
from tests.support import read_json
from tests.support.tabletop import write_tabletop


@pytest.mark.slow
def test_shard_checks_again_after_depth_is_overwritten_in_place(tmp_path):
    write_tabletop(tmp_path / "raw", sequences=1, frames=4)
    assert bopkit.convert(tmp_path / "raw", tmp_path / "out").report.ok
    for path in (tmp_path / "out").glob("*/*/depth/*.png"):
        path.write_bytes(cv2.imencode(".png", cv2.imread(str(path), cv2.IMREAD_UNCHANGED) * 10)[1].tobytes())
    bopkit.shard(tmp_path / "out", tmp_path / "shards")
    assert read_json(tmp_path / "shards/manifest.json")["validation"]["errors"] == ["depth-scale"]


@pytest.mark.slow
def test_a_repeat_takes_the_report_over_until_a_file_changes(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_tabletop(raw, sequences=1, frames=4)

    def convert():
        stages = set()
        return bopkit.convert(raw, out, progress=lambda stage, *_: stages.add(stage)).report, "Rendering" in stages

    (first, first_rendered), (again, rendered_again) = convert(), convert()
    assert first_rendered and not rendered_again
    assert again == first and again.as_json() == first.as_json()
    assert first.misfits
    np.testing.assert_equal(list(map(astuple, again.misfits)), list(map(astuple, first.misfits)))
    (out / "test_targets_bop19.json").write_text("[")
    assert not convert()[0].ok
    (out / "test_targets_bop19.json").unlink()
    assert convert()[0] == first
