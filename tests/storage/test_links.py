"""An edit reaches no other file through a hard link."""

import os
import shutil
from collections import Counter
from functools import partial

import numpy as np
import pytest
from PIL import Image

import bopkit
from tests.support import edit_json, output_files, tree_hashes
from tests.support.released import unpack
from tests.support.truth import read_image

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


def edit_in_place(path):
    """Change a file as root or a user of Windows can, and return its other paths."""
    path.chmod(0o644)
    Image.fromarray(np.roll(read_image(path), 2, axis=1)).save(path)
    path.chmod(0o444)
    return [other for other in path.parents[3].glob(f"*/*/*/{path.name}") if other.samefile(path) and other != path]


@pytest.mark.parametrize(("made_by", "kind"), [("convert", "depth"), ("convert", "mask"), ("pull", "depth")])
def test_an_edit_that_has_spread_is_named_kept_and_not_passed_on(made_by, kind, tmp_path):
    root, out = unpack("format_1/sweep", tmp_path), tmp_path / "out"
    make = partial(getattr(bopkit, made_by), root / ("raw" if made_by == "convert" else "shards"), out, workers=1)
    make()
    before, path = tree_hashes(out), max(sorted(out.glob(f"train*/*/{kind}/*.png")), key=lambda p: p.stat().st_nlink)
    others, edited = edit_in_place(path), path.read_bytes()
    commands = [partial(bopkit.shard, out, tmp_path / "shards"), partial(bopkit.convert, out, tmp_path / "copy")]
    commands += [partial(bopkit.export, out, "yolo"), *[make] * (made_by == "convert")]
    for command in commands:
        with pytest.raises(bopkit.DataError, match="edited in place, and is the same file as") as refusal:
            command(workers=1)
        assert min(others).relative_to(out).as_posix() in str(refusal.value) and path.read_bytes() == edited
    for link in (path, *others):  # as the error says
        link.unlink()
    make()
    path.unlink()
    path.write_bytes(edited)
    assert [name for name, now in tree_hashes(out).items() if before[name] != now] == [path.relative_to(out).as_posix()]
    assert commands[0](workers=1).samples


def test_masks_that_annotate_links_again_and_a_linked_backup_are_no_edits(tmp_path):
    bopkit.convert(unpack("format_1/sweep", tmp_path) / "raw", out := tmp_path / "out", workers=1)
    before = tree_hashes(out)
    for path in out.glob("*/*/scene_gt.json"):
        edit_json(path, lambda poses: [image[0]["cam_t_m2c"].__setitem__(0, 25) for image in poses.values()])
    bopkit.annotate(out, workers=1)
    assert any((out / name).stat().st_nlink > 1 for name, now in tree_hashes(out).items() if before[name] != now)
    shutil.copytree(out, tmp_path / "backup", copy_function=os.link)
    assert bopkit.shard(out, tmp_path / "shards", workers=1).samples
