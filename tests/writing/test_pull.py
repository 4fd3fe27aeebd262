import hashlib
import shutil

import pytest
from PIL import Image

import bopkit
from bopkit.writing.pull import plan
from tests.support import edit_json, output_files, read_json, run_cli, tree_hashes, tree_times, writable_copy
from tests.support.shard_data import assert_same, assert_same_dataset, write_mixed, write_scene
from tests.support.streaming import HF, REPO
from tests.support.versions import write_version

pytestmark = pytest.mark.slow


def assert_valid(folder):
    assert not bopkit.validate(folder, quick=True, workers=1).findings


@pytest.mark.parametrize("form", ["plain", "grouped", "zstd"])
def test_a_sweep_comes_back_whole_with_its_hard_links(sweep_forms, tmp_path, form):
    bopkit.pull(sweep_forms / form, tmp_path, workers=1)
    assert_same_dataset(tmp_path, sweep_forms / "dataset")
    ours, true = (
        {path.stat().st_ino for name, path in output_files(root).items() if "/rgb/" in name or "/depth/" in name}
        for root in (tmp_path, sweep_forms / "dataset")
    )
    assert len(ours) <= len(true)


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_every_kind_of_sample_comes_back(tmp_path, codec):
    truth = write_mixed(tmp_path / "dataset")
    bopkit.shard(tmp_path / "dataset", tmp_path / "shards", codec=codec, workers=1)
    bopkit.pull(tmp_path / "shards", tmp_path / "out", workers=1)
    for split, samples in truth.items():
        loaded = {sample["key"]: sample for sample in bopkit.load(tmp_path / "out", split)}
        assert loaded.keys() == samples.keys()
        for key, true in samples.items():
            assert_same(loaded[key], true)
    assert sorted(path.name for path in (tmp_path / "out/Test-Def/000001").iterdir()) == ["rgb", "scene_camera.json"]
    with Image.open(tmp_path / "out/train/000004/gray_left/000000.tif") as image:
        assert "deflate" in image.info["compression"]


def test_official_files_come_back_as_they_were(shared, tmp_path):
    writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    bopkit.shard(tmp_path / "lmo", tmp_path / "shards", workers=1)
    bopkit.pull(tmp_path / "shards", tmp_path / "out", workers=1)
    for name in ("test_targets_bop19.json", *(f"test/000002/scene_{kind}.json" for kind in ("camera", "gt"))):
        assert read_json(tmp_path / "out" / name) == read_json(shared / "bop/lmo" / name)


def test_selections_add_up_and_each_is_valid(sweep_forms, tmp_path):
    run_cli("pull", sweep_forms / "grouped", tmp_path, "--split", "test_var", "--where", "brightness=25", check=True)
    scenes = read_json(sweep_forms / "dataset/splits/test_var.json")["scenes"]
    wanted = {scene["scene_id"] for scene in scenes if scene["conditions"]["brightness"] == 25}
    assert {int(path.name) for path in (tmp_path / "test_var").iterdir()} == wanted
    assert [path.name for path in (tmp_path / "splits").iterdir()] == ["test_var.json"]
    name = "test_targets_bop19_test_var.json"
    assert read_json(tmp_path / name) == [
        t for t in read_json(sweep_forms / "dataset" / name) if t["scene_id"] in wanted
    ]
    assert_valid(tmp_path)
    for where in ({"rgb": "AE"}, {"brightness": 50, "depth_mode": 0}):
        bopkit.pull(sweep_forms / "grouped", tmp_path, where=where, workers=1)
        assert wanted <= {int(path.name) for path in (tmp_path / "test_var").iterdir()}
        assert_valid(tmp_path)
    bopkit.pull(sweep_forms / "grouped", tmp_path, workers=1)
    assert_same_dataset(tmp_path, sweep_forms / "dataset")
    assert bopkit.validate(tmp_path, workers=1).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": "tset"}, "no split 'tset'.*test_var"),
        ({"where": {"light": 1}}, "no condition 'light'.*brightness"),
        ({"where": {"brightness": "26"}}, "no brightness 26.*25"),
        ({"where": {"rgb": "AE", "gain": 16}}, "no scene meets"),
    ],
)
def test_a_wrong_selection_writes_nothing(sweep_forms, tmp_path, options, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        bopkit.pull(sweep_forms / "plain", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_damaged_tar_stops_it_and_a_repeat_continues(small_shards, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_BATCH_SAMPLES", 7)
    tar, out = small_shards / "test/shard-000001.tar", tmp_path / "out"
    sound = tar.read_bytes()
    tar.write_bytes(sound[:2000] + bytes([sound[2000] ^ 1]) + sound[2001:])
    with pytest.raises(bopkit.DataError, match=r"shard-000001\.tar.*checksum"):
        bopkit.pull(small_shards, out, workers=1)
    assert not (out / "test").exists()
    tar.write_bytes(sound)
    assert bopkit.pull(small_shards, out, workers=1).written == 20
    times, hashes = tree_times(out), tree_hashes(out)
    assert bopkit.pull(small_shards, out, workers=1).written == 0
    assert tree_times(out) == times
    (out / "test/000001/rgb/000003.png").unlink()
    (out / "test/000001/scene_gt.json").unlink()
    assert 0 < bopkit.pull(small_shards, out, workers=1).written <= 7
    assert tree_hashes(out) == hashes


def test_workers_write_the_same_and_a_new_release_replaces_the_old(small_shards, tmp_path, monkeypatch):
    monkeypatch.setattr("bopkit.writing.pull.run._WORTH_WORKERS", 1)
    bopkit.pull(small_shards, tmp_path / "out", workers=2)
    bopkit.pull(small_shards, tmp_path / "serial", workers=1)
    assert tree_hashes(tmp_path / "out") == tree_hashes(tmp_path / "serial")
    shutil.rmtree(tmp_path / "dataset/test")
    write_scene(tmp_path / "dataset", "test", 1, [2, 0])
    bopkit.shard(tmp_path / "dataset", small_shards, workers=1)
    bopkit.pull(small_shards, tmp_path / "out", workers=1)
    (tmp_path / "out/test/000001/scene_gt_coco.json").unlink()
    assert_same_dataset(tmp_path / "out", tmp_path / "dataset")


@pytest.mark.parametrize("name", ["../escape", "/../../../../escape", "..\\escape", "a/../../escape", ".bopkit/owner"])
@pytest.mark.parametrize("place", ["file", "sensor", "split"])
def test_no_name_leads_outside(small_shards, tmp_path, name, place):
    def change(manifest):
        if place == "file":
            manifest["files"][name] = {"size": 0, "sha256": hashlib.sha256().hexdigest()}
        elif place == "sensor":
            manifest["splits"]["test"]["sensors"] = [name]
        else:
            manifest["splits"] = {name: manifest["splits"]["test"]}

    edit_json(small_shards / "manifest.json", change)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(bopkit.DataError, match=r"manifest\.json"):
        bopkit.pull(small_shards, tmp_path / "out")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.slow
@pytest.mark.parametrize("has_versions", [True, False])
def test_an_older_revision_does_not_roll_back_other_splits(hub, tmp_path, has_versions):
    places, out = {"noon": "train/1", "night": "val/2"}, tmp_path / "out"
    oldest = hub.put_folder(REPO, write_version(tmp_path / "0", {"noon": "train/1"}))
    older = hub.put_folder(REPO, write_version(tmp_path / "1", places))
    same_val = hub.put_folder(REPO, write_version(tmp_path / "2", places, frames={"night": 3}))
    hub.put_folder(REPO, write_version(tmp_path / "3", places, frames={"noon": 4, "night": 3}))
    bopkit.pull(HF, out, workers=1)
    if not has_versions:
        (out / ".bopkit/versions.json").unlink()
    before = tree_hashes(out)
    for revision, splits in ((older, "train"), (oldest, ())):
        with pytest.raises(bopkit.BopkitError, match="would also change or remove val"):
            bopkit.pull(f"{HF}@{revision}", out, splits=splits, workers=1)
    assert tree_hashes(out) == before
    assert bopkit.pull(f"{HF}@{same_val}", out, splits="train", workers=1).samples == {"train": 2, "val": 3}
    assert bopkit.pull(f"{HF}@{older}", out, workers=1).samples == {"train": 2, "val": 2}
    latest = bopkit.pull(HF, out, splits="train", workers=1)
    assert latest.samples == {"train": 4, "val": 3} and "also changed or removed val" in latest.warnings[0]


def test_other_folders_are_refused(small_shards, tmp_path):
    with pytest.raises(bopkit.BopkitError, match="did not write"):
        bopkit.pull(small_shards, tmp_path / "dataset")
    with pytest.raises(bopkit.BopkitError, match="not a shard folder"):
        bopkit.pull(tmp_path / "dataset", tmp_path / "out")
    assert "--where brightness=25,50" in run_cli("pull", small_shards, tmp_path / "out", "--where", "gain").stderr


def test_convert_shard_publish_and_pull_give_the_dataset_back(hub, sweep_forms, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    bopkit.publish(sweep_forms / "zstd", "lab/poses", workers=1)
    bopkit.pull("hf://datasets/lab/poses", tmp_path, workers=1)
    assert_same_dataset(tmp_path, sweep_forms / "dataset")
    assert bopkit.validate(tmp_path, workers=1).ok
