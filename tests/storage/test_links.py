"""An edit reaches no other file through a hard link."""

import os
from collections import Counter

import pytest

import bopkit
from tests.support import output_files, tree_hashes
from tests.support.released import unpack

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rig", ["frames", "sweep"])
def test_editing_an_export_leaves_the_dataset(rig, tmp_path):
    dataset = unpack(f"format_1/{rig}", tmp_path) / "dataset"
    before = tree_hashes(dataset)
    for path in output_files(bopkit.export(dataset, "yolo", out=tmp_path / "out", workers=1).folder).values():
        path.chmod(0o644)
        path.write_bytes(b"edited")
    assert tree_hashes(dataset) == before


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot remove a read-only file")
def test_what_a_sweep_shares_stays_shared_and_is_read_only(tmp_path):
    root = unpack("format_1/sweep", tmp_path)
    bopkit.convert(root / "raw", tmp_path / "converted", workers=1)
    bopkit.pull(root / "shards", tmp_path / "pulled", workers=1)
    bopkit.export(tmp_path / "converted", "yolo", out=tmp_path / "exported", workers=1)
    for name in ("converted", "pulled", "exported"):
        stats = [path.stat() for path in output_files(tmp_path / name).values()]
        links = Counter(stat.st_ino for stat in stats)
        assert max(links.values()) > 2, name
        assert all(bool(stat.st_mode & 0o222) == (links[stat.st_ino] == 1) for stat in stats), name
