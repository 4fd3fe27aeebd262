"""`bopkit.open`, and the decisions that a store makes for every command."""

import json
import pickle
import shutil
import tarfile

import pytest

import bopkit
from tests.support import edit_json, read_json, run_cli, tree_hashes, writable_copy
from tests.support.released import record_of, unpack

TRUTH = record_of("sweep")["samples"]  # by split and key


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = unpack("format_1/sweep", tmp_path_factory.mktemp("open"))
    bopkit.convert(root / "raw", root / "scenes", workers=1)
    bopkit.shard(root / "scenes", root / "tars", grouped=True, workers=1)
    return root


@pytest.fixture(params=["scenes", "tars", "address"])
def source(request, folders, hub):
    return hub.serve_folder(folders / "tars") if request.param == "address" else folders / request.param


def test_splits_have_their_conditions_cameras_and_size(source):
    store = pickle.loads(pickle.dumps(opened := bopkit.open(source)))
    assert store.splits.keys() == opened.splits.keys() == TRUTH.keys()
    for name, samples in TRUTH.items():
        split = store.splits[name]
        assert (split.size, split.cameras, split.fields) == (len(samples), [""], ["rgb", "depth", "mask", "mask_visib"])
        assert split.is_sweep and not split.is_private
        for condition in ("brightness", "rgb", "depth_mode"):
            assert split.conditions[condition] == sorted({true["conditions"][condition] for true in samples.values()})


def test_views_are_the_stored_entries(source, folders):
    split = bopkit.open(source).split("Test-Var")
    level = split.conditions["brightness"][0]
    views = list(split.views(where={"brightness": level}))
    wanted = [key for key, true in TRUTH["test_var"].items() if true["conditions"]["brightness"] == level]
    assert sorted(view.key for view in views) == sorted(wanted) != sorted(TRUTH["test_var"])
    for view in views:
        scene = folders / f"scenes/test_var/{view.scene_id:06d}"
        for kind in ("camera", "gt", "gt_info"):
            assert getattr(view, kind) == read_json(scene / f"scene_{kind}.json")[str(view.im_id)]
        assert view.read("depth") == (scene / f"depth/{view.im_id:06d}.png").read_bytes()
        assert view.shape() == view.image("rgb").shape[:2] == (60, 80)
        assert [mask.area for mask in view.read_masks("mask_visib")] == [view.gt_info[0]["px_count_visib"]]


def test_a_split_that_is_not_there_or_not_named_lists_the_choices(folders):
    store = bopkit.open(folders / "tars")
    for name, cause in (("tset", "there is no split 'tset'"), (None, "several splits")):
        with pytest.raises(bopkit.BopkitError, match=f"{cause}.*'test_def', 'test_var'"):
            store.split(name)


def test_an_exact_name_wins_over_a_like_one(folders, tmp_path):
    root = writable_copy(folders / "scenes", tmp_path / "scenes")
    shutil.copytree(root / "test_def", root / "test-var")
    store = bopkit.open(root)
    assert [store.split(name).name for name in ("test-var", "test_var")] == ["test-var", "test_var"]
    with pytest.raises(bopkit.BopkitError, match="'test-var', 'test_def', 'test_var'"):
        store.split("Test-Var")


def test_a_split_that_is_pulled_alone_keeps_its_targets_in_every_command(folders, tmp_path):
    """Its file is then named after it, though it has become the first test split."""
    root, name = tmp_path / "pulled", "test_targets_bop19_test_var.json"
    bopkit.pull(folders / "tars", root, splits="test_var", workers=1)
    edit_json(root / name, lambda targets: targets.__delitem__(slice(1, None)))
    [target] = read_json(root / name)
    true = TRUTH["test_var"][f"{target['scene_id']:06d}_{target['im_id']:06d}"]
    pose = (" ".join(map(str, true[key])) for key in ("cam_R_m2c", "cam_t_m2c"))
    row = ",".join([str(true["scene_id"]), str(true["im_id"]), "1", "1", *pose, "-1"])
    (results := tmp_path / "results.csv").write_text(f"scene_id,im_id,obj_id,score,R,t,time\n{row}\n")

    report = bopkit.evaluate(root, results, metrics="mssd", workers=1)
    assert (report["targets"], report["overall"]) == (1, {"ar_mssd": 1.0})
    assert "regimes" not in report and "no target has a manual setting" in report["warnings"][0]
    bopkit.export(root, "bop_toolkit", out=tmp_path / "export", workers=1)
    assert read_json(tmp_path / "export/dataset_params.json")["splits"]["test_var"]["targets"]["bop19"] == name
    assert not bopkit.annotate(root, workers=1).root_files
    assert bopkit.validate(root, quick=True, workers=1).ok


def test_the_test_splits_of_an_official_dataset_share_one_list(folders, tmp_path):
    root = writable_copy(folders / "scenes", tmp_path / "tless")
    shutil.rmtree(root / "splits")
    for path in [root / "dataset_info.json", *root.glob("test_targets_*_test_var.json")]:
        path.unlink()
    store = bopkit.open(root)
    assert store.splits_of_targets("test_targets_bop19.json") == ["test_def", "test_var"]
    assert store.splits["test_var"].targets_files["bop19"] == "test_targets_bop19.json"
    assert store.splits["train_var"].targets_files == {}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("splits/test_var.json", lambda manifest: manifest.update(samples=1e308)),
        ("splits/test_var.json", lambda manifest: manifest["grid"].update(brightness=[1e308])),
        ("dataset_info.json", lambda info: info["objects"][0].update(id=1e308)),
    ],
)
def test_a_number_that_the_schema_lets_through_is_a_clear_error(name, change, folders, tmp_path):
    root = writable_copy(folders / "scenes", tmp_path / "scenes")
    edit_json(root / name, change)
    with pytest.raises(bopkit.DataError, match=f"{name}: a number is out of range"):
        bopkit.info(root, workers=1)
    bopkit.validate(root, quick=True, workers=1)  # whose faults are findings


def test_ids_may_be_written_as_floats_and_unknown_keys_survive_a_pull(folders, tmp_path):
    def change(manifest):
        manifest["lab"] = "kept"
        for scene in manifest["scenes"]:
            scene.update(scene_id=float(scene["scene_id"]), operator="kept")

    root = writable_copy(folders / "scenes", tmp_path / "scenes")
    edit_json(root / "splits/test_var.json", change)
    bopkit.shard(root, tmp_path / "tars", workers=1)
    level = bopkit.open(root).split("test_var").conditions["brightness"][0]
    bopkit.pull(tmp_path / "tars", tmp_path / "out", splits="test_var", where={"brightness": level}, workers=1)
    manifest = read_json(tmp_path / "out/splits/test_var.json")
    assert manifest["lab"] == "kept" and manifest["grid"]["brightness"] == [level]
    assert {scene["operator"] for scene in manifest["scenes"]} == {"kept"}


def test_a_capture_with_an_archive_and_a_manifest_of_its_own_is_still_a_capture(folders, tmp_path):
    raw = writable_copy(folders / "raw", tmp_path / "raw")
    with tarfile.open(raw / "backup.tar", "w") as tar:
        tar.add(raw / "capture.toml", "capture.toml")
    counts = {name: len(samples) for name, samples in TRUTH.items()}
    assert bopkit.convert(raw, tmp_path / "out", workers=1).samples == counts
    (raw / "manifest.json").write_text(json.dumps({"takes": 2}))
    assert bopkit.convert(raw, tmp_path / "out", workers=1).samples == counts


def test_export_takes_camera_and_sensor_alike(folders, tmp_path):
    root = writable_copy(folders / "scenes", tmp_path / "scenes")
    for path in list(root.glob("test_def/*/*")):
        for name in ("left", "right"):
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, path.with_stem(f"{path.stem}_{name}"))
        (shutil.rmtree if path.is_dir() else type(path).unlink)(path)
    command = ("export", root, "--for", "bop_toolkit", "--split", "test_def", "--out")
    assert "--camera: 'left', 'right'" in run_cli(*command, tmp_path / "none").stderr
    for option in ("camera", "sensor"):
        run_cli(*command, tmp_path / option, f"--{option}", "right", check=True)
        bopkit.export(root, "bop_toolkit", out=tmp_path / f"py-{option}", splits="test_def", **{option: "right"})
    assert read_json(tmp_path / "camera/dataset_params.json")["camera_file"] == "camera_right.json"
    assert all(
        tree_hashes(tmp_path / name) == tree_hashes(tmp_path / "camera")
        for name in ("sensor", "py-camera", "py-sensor")
    )
