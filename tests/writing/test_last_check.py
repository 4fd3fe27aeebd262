import cv2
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
