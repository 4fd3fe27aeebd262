import numpy as np
import pytest

import bopkit
from tests.converters.folders.reading import read
from tests.converters.test_import import LAYOUTS, write
from tests.support import read_json, run_cli, tree_hashes
from tests.support.truth import write_raw

STEMS = ("3", "4", "5", "6", "9", "10", "11")


def test_a_stride_keeps_ids_counts_excluded_frames_and_opens_no_dropped_depth(tmp_path):
    write_raw(tmp_path, stems=STEMS)
    for stem in STEMS:
        (tmp_path / f"a/depth/{stem}.png").unlink()
        np.save(tmp_path / f"a/depth/{stem}.npy", np.full((72, 96), 900.0))
    (tmp_path / "a/depth/4.npy").write_bytes(b"damaged")
    assert [frame.im_id for frame in read(tmp_path, stride=3)[0].frames] == [3, 6, 11]
    (tmp_path / "a/exclude.txt").write_text("5-6")
    scene, warnings = read(tmp_path, stride=3)
    assert ([frame.im_id for frame in scene.frames], warnings) == ([3, 11], [])
    (tmp_path / "a/exclude.txt").write_text("3")
    with pytest.raises(bopkit.BopkitError, match="steps over every frame"):
        read(tmp_path, stride=50)


@pytest.mark.slow
def test_stride_and_jpeg_then_the_whole_and_a_named_merge(tmp_path):
    raw, out, whole = (tmp_path / name for name in ("raw", "out", "whole"))
    write_raw(raw, stems=STEMS)
    assert bopkit.convert(raw, out, stride=3, jpeg=True, workers=1).report.ok
    assert sorted(tree_hashes(out / "train/000000/rgb")) == ["000003.jpg", "000006.jpg", "000011.jpg"]
    bopkit.convert(raw, whole, workers=1)
    bopkit.convert(whole, tmp_path / "later", stride=3, jpeg=True, workers=1)
    assert tree_hashes(tmp_path / "later/train/000000/rgb") == tree_hashes(out / "train/000000/rgb")
    run_cli("merge", out, whole, tmp_path / "both", "--name", "two lots", "--workers", "1", check=True)
    assert read_json(tmp_path / "both/dataset_info.json")["name"] == "two lots"
    bopkit.convert(raw, out, workers=1)
    assert tree_hashes(out / "train") == tree_hashes(whole / "train")


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, tmp_path):
    write(layout, tmp_path / "raw")
    assert bopkit.convert(tmp_path / "raw", tmp_path / "out", stride=2, jpeg=True, workers=1).report.ok
    first, last = sorted({path.name for path in (tmp_path / "out").glob("*/*/rgb/*")})
    assert (first[-4:], last[-4:], int(last[:-4]) - int(first[:-4])) == (".jpg", ".jpg", 2)
