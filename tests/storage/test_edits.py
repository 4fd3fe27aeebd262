"""No command undoes what the user did to its output."""

import os
import shutil

import pytest
from PIL import Image

import bopkit
from bopkit import BopkitError
from bopkit.storage import journal, seals
from tests.storage.test_build import content, run
from tests.support import edit_json, tree_hashes
from tests.support.released import unpack

STEPS = {"a": {"x/1": "one", "x/2": "two"}, "b": {"y/3": "three"}}


@pytest.fixture
def out(tmp_path):
    run(tmp_path / "out", STEPS)
    return tmp_path / "out"


@pytest.mark.parametrize(
    "steps",
    [STEPS, {"a": {"x/1": "one", "x/2": "new"}}, {"c": {"x/1": "one"}}, {"a": {}, "b": {"x/1": "one"}}],
    ids=["repeat", "neighbour changes", "step renamed", "passed on"],
)
def test_an_edit_stays_while_its_recipe_does(out, steps):
    (out / "x/1").write_text("mine")
    for _ in range(2):
        run(out, steps)
        assert content(out) == {path: text for files in steps.values() for path, text in files.items()} | {
            "x/1": "mine"
        }
    with pytest.raises(BopkitError, match="x/1"):
        run(out, {})


def test_an_edit_outlasts_a_failed_run(out):
    (out / "x/1").write_text("mine")
    steps = {"a": {"x/1": "one", "x/2": "new"}}
    with pytest.raises(BopkitError, match="disk is full"):
        run(out, steps, failing="a")
    run(out, steps)
    assert content(out) == {"x/1": "mine", "x/2": "new"}


@pytest.mark.parametrize("steps", [{"a": {"x/1": "new"}}, {"a": {"x/2": "two"}}, {"b": {"x/1": "new"}}, {}])
@pytest.mark.parametrize("age_ns", [0, 10**12], ids=["same time", "older"])
def test_an_edit_that_would_be_lost_stops_the_run_whatever_its_time(out, steps, age_ns):
    time_ns = (out / "x/1").stat().st_mtime_ns - age_ns
    (out / "x/1").write_text("ONE")
    os.utime(out / "x/1", ns=(time_ns, time_ns))
    with pytest.raises(BopkitError, match=r"undo the edits to 1 file \(x/1\)"):
        run(out, steps)
    assert content(out) == {"x/1": "ONE", "x/2": "two", "y/3": "three"}
    (out / "x/1").unlink()
    run(out, steps)


def test_an_added_file_is_not_written_over(out):
    (out / "y/4").write_text("mine")
    with pytest.raises(BopkitError, match=r"did not write \(y/4\)"):
        run(out, {"c": {"y/4": "four"}})
    assert content(out) == {"x/1": "one", "x/2": "two", "y/3": "three", "y/4": "mine"}


def test_a_copy_is_no_edit_and_is_read_once(out, tmp_path, monkeypatch):
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copyfile)
    assert run(copy, STEPS) == set()
    with monkeypatch.context() as unread:
        unread.delattr(seals, "checksum")
        unread.delattr(journal, "checksum")
        assert run(copy, STEPS) == set()
    assert run(copy, {"a": {"x/1": "new"}}) == {"x/1"}


def test_a_damaged_note_loses_no_edit(out):
    for edit in ("first", "second"):
        (out / "x/1").write_text(edit)
        (out / ".bopkit/journal/a").write_bytes(b"damaged")
        run(out, STEPS)
    assert content(out / ".bopkit/replaced") == {"x/1": "first", "x/1.1": "second"}


@pytest.fixture
def frames(tmp_path):
    return unpack("format_1/frames", tmp_path)


COMMANDS = {
    "convert": lambda root: bopkit.convert(root / "raw", root / "out", workers=1),
    "pull": lambda root: bopkit.pull(root / "shards", root / "out", workers=1),
    "export": lambda root: bopkit.export(root / "dataset", "yolo", out=root / "out", workers=1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_changed_image_stays_when_its_neighbours_are_written_again(frames, name):
    COMMANDS[name](frames)
    edited, other, *rest = sorted(
        path for path in (frames / "out").rglob("*.png") if {"rgb", "images"} & {*path.parts[-3:]}
    )
    edited.unlink()
    shutil.copyfile(other, edited)
    expected = tree_hashes(frames / "out")
    for path in rest:
        path.unlink()
    for _ in range(2):
        assert any("kept 1 edited file" in text and edited.name in text for text in COMMANDS[name](frames).warnings)
        assert tree_hashes(frames / "out") == expected


@pytest.mark.slow
def test_pull_does_not_write_into_a_scene_added_by_hand(frames):
    bopkit.pull(frames / "shards", frames / "out", splits="test", workers=1)
    shutil.copytree(frames / "out/test/000002", frames / "out/train/000000")
    before = tree_hashes(frames / "out")
    with pytest.raises(BopkitError, match=r"train/000000/scene_gt\.json"):
        bopkit.pull(frames / "shards", frames / "out", workers=1)
    assert tree_hashes(frames / "out") == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dataset_info.json", "train/shard-000000.tar"])
def test_shard_stops_at_an_edit_that_its_manifest_would_belie(frames, name):
    bopkit.shard(frames / "dataset", out := frames / "out", workers=1)
    whole = tree_hashes(out)
    (out / name).write_bytes((out / name).read_bytes() + b" ")
    with pytest.raises(BopkitError, match=name):
        bopkit.shard(frames / "dataset", out, workers=1)
    (out / name).unlink()
    bopkit.shard(frames / "dataset", out, workers=1)
    assert tree_hashes(out) == whole


@pytest.mark.slow
def test_no_mask_is_rendered_from_an_edited_mesh(frames):
    COMMANDS["convert"](frames)
    mesh = frames / "out/models/obj_000001.ply"
    shutil.copyfile(mesh.with_name("obj_000002.ply"), mesh)
    next((frames / "out").glob("train/*/mask/*.png")).unlink()
    with pytest.raises(BopkitError, match=r"obj_000001\.ply"):
        COMMANDS["convert"](frames)


@pytest.mark.slow
def test_targets_that_an_edit_has_outdated_are_reported(frames):
    COMMANDS["convert"](frames)
    for name in ("scene_gt.json", "scene_gt_info.json"):
        edit_json(next((frames / "out").glob(f"test/*/{name}")), lambda entries: entries["0"].clear())
    assert "target-absent-object" in {found.code for found in COMMANDS["convert"](frames).report.findings}


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["painted", "resized", "cut"])
def test_a_mask_of_format_1_is_an_edit_only_if_its_pixels_differ(frames, damage):
    out = frames / "pulled"
    (out / ".bopkit/source").unlink()
    mask = out / "test/000002/mask/000000_000000.png"
    with Image.open(mask) as image:
        changed = image.resize((8, 8)) if damage == "resized" else image.copy()
    changed.putpixel((0, 0), 7)
    changed.save(mask)
    if damage == "cut":
        os.truncate(mask, 50)
    expected = tree_hashes(out)
    for name in expected:
        os.utime(out / name)
    for _ in range(2):
        [warning] = bopkit.pull(frames / "shards", out, splits="test", workers=1).warnings
        assert "kept 1 edited file (test/000002/mask/000000_000000.png)" in warning
        assert tree_hashes(out).items() >= {name: value for name, value in expected.items() if "/0" in name}.items()


@pytest.mark.slow
def test_a_copy_of_an_output_of_format_1_keeps_its_one_edit(frames):
    out = frames / "pulled"
    (out / ".bopkit/source").unlink()
    edit_json(out / "test/000002/scene_gt.json", lambda poses: poses.pop("0"))
    expected = tree_hashes(out)
    for name in expected:
        os.utime(out / name)
    [warning] = bopkit.pull(frames / "shards", out, splits="test", workers=1).warnings
    assert "kept 1 edited file (test/000002/scene_gt.json)" in warning
    assert tree_hashes(out).items() >= {name: value for name, value in expected.items() if "/0" in name}.items()
