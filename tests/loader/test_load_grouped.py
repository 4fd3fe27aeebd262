import numpy as np
import pytest
import webdataset

import bopkit
from tests.support import output_files, read_json, run_cli, tree_hashes
from tests.support.loading import assert_same_samples
from tests.support.truth import write_raw

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("options", [{}, {"where": {"depth_mode": 2, "gain": 48}, "fields": ["rgb", "mask_visib"]}])
def test_grouped_shards_give_the_very_same_samples(sweep, options):
    grouped, plain = (bopkit.load(sweep / name, "test", shuffle=True, **options) for name in ("grouped", "plain"))
    assert_same_samples(grouped, plain)
    assert all(sample["conditions"] == plain[sample["key"]]["conditions"] for sample in grouped)


def test_each_image_is_stored_once(sweep):
    images = {
        name: path for name, path in output_files(sweep / "out/test").items() if "/rgb/" in name or "/depth/" in name
    }
    hashes = tree_hashes(sweep / "out/test")
    distinct = sum({hashes[name]: path.stat().st_size for name, path in images.items()}.values())
    tars = sorted(map(str, (sweep / "grouped/test").glob("*.tar")))
    samples = list(webdataset.WebDataset(tars, shardshuffle=False))
    assert len(tars) > 1 and len(samples) == 3 * 2
    assert sum(len(data) for sample in samples for name, data in sample.items() if name.endswith(".png")) == distinct
    assert read_json(sweep / "grouped/test/key_to_shard.json").keys() == {sample["__key__"] for sample in samples}
    assert {"rgb.ae.png", "rgb.e39g48.png", "depth.2.png", "mask_visib.2.json", "mask.json"} <= samples[0].keys()
    run_cli("validate", sweep / "grouped", "--strict", check=True)
    assert bopkit.info(sweep / "grouped")["splits"]["test"]["samples"] == 3 * 2 * 7 * 3


@pytest.mark.parametrize("source", ["grouped", "plain", "out"])
def test_a_group_is_one_pose_under_one_light(sweep, source):
    groups, single = (
        bopkit.load(sweep / source, "test", groups=True, shuffle=True),
        bopkit.load(sweep / "plain", "test"),
    )
    assert len(groups) == 6
    for group in groups:
        assert len({(sample["im_id"], sample["conditions"]["brightness"]) for sample in group}) == 1
        assert len({(sample["conditions"]["rgb"], sample["conditions"]["depth_mode"]) for sample in group}) == 21
        np.testing.assert_equal(group[11], single[group[11]["key"]])
    assert groups[group[11]["key"]][0]["key"] == group[0]["key"]


def test_zstd_and_grouping_go_together(sweep, tmp_path):
    bopkit.shard(sweep / "out", tmp_path / "both", codec="zstd", grouped=True, workers=1)
    assert_same_samples(bopkit.load(tmp_path / "both", "train"), bopkit.load(sweep / "plain", "train"))


def test_only_a_sweep_can_be_grouped(tmp_path):
    write_raw(tmp_path / "raw")
    bopkit.convert(tmp_path / "raw", tmp_path / "out", workers=1)
    assert "only a sweep" in run_cli("shard", tmp_path / "out", tmp_path / "shards", "--grouped").stderr
