import numpy as np
import pytest

import bopkit
from bopkit.converters.capture.config import require_config
from bopkit.converters.capture.footage.sources import footage_reader
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.layouts.bop.capture import Subset
from bopkit.converters.registry import read_capture
from bopkit.converters.survey import ImageCache
from bopkit.labels.pinhole_version import with_jpeg
from bopkit.model import Options
from bopkit.storage.digest import digest
from bopkit.writing.stride_and_jpeg import with_stride_and_jpeg
from tests.converters.folders.reading import read
from tests.converters.test_import import LAYOUTS, write
from tests.support import read_json, run_cli, tree_hashes
from tests.support.recordings import PlainSurvey, film, orbit, write_capture, write_record3d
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


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, tmp_path):
    write(layout, tmp_path)
    options = Options(jpeg=True, stride=2, settling_check=False)
    capture = with_stride_and_jpeg(read_capture(tmp_path, PlainSurvey(), options, Subset(stride=2), ()), options)
    frames = [frame for take in capture.takes for scene in take() for frame in scene.frames]
    first, last = sorted({frame.im_id for frame in frames})
    assert last - first == 2 and {frame.images["rgb"].suffix for frame in frames} == {".jpg"}


def test_a_survey_keeps_colour_in_the_form_in_which_it_is_written(tmp_path):
    write_raw(tmp_path / "raw", stems=["0"])
    (frame,) = read(tmp_path / "raw")[0].frames
    keep = ImageCache.within(tmp_path, jpeg=True)
    keep(frame.images["rgb"])
    assert [path.name for path in keep.folder.iterdir()] == [digest(with_jpeg(frame).images["rgb"])]


def test_a_stride_measures_no_dropped_depth_of_a_recording(tmp_path):
    write_capture(tmp_path, write_record3d(tmp_path / "take", film(orbit(count=3))), placed=False)
    (tmp_path / "take/depth/1.exr").write_bytes(b"damaged")
    config, sequence = require_config(tmp_path), RawSequence("take", tmp_path / "take", stride=2)
    first, dropped, _ = footage_reader(config, sequence, PlainSurvey())().frames
    assert first.depth.pixels().any()
    with pytest.raises(bopkit.BopkitError, match=r"1\.exr"):
        dropped.depth.pixels()
