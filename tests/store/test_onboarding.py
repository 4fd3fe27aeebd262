"""The onboarding splits of BOP's model-free tasks, whose scenes are named after objects; and partial downloads."""

import shutil

import pytest

import bopkit
from tests.support import edit_json, read_json, writable_copy
from tests.support.handmade import IM_IDS, write_dataset, write_scene

STATIC = ("obj_000001_down", "obj_000001_up", "obj_000002_up")
DYNAMIC = "onboarding_dynamic/obj_000002"


@pytest.fixture
def root(tmp_path):
    root = write_dataset(tmp_path / "hope")
    (root / "dataset_info.json").unlink()
    shutil.rmtree(root / "splits")
    (root / "test_targets_bop19.json").unlink()
    for name in (*(f"onboarding_static/{name}" for name in STATIC), DYNAMIC):
        write_scene(root / name)
    (root / DYNAMIC / "scene_gt_coco.json").unlink()
    for kind in ("gt", "gt_info"):  # only its first frame has poses
        edit_json(root / DYNAMIC / f"scene_{kind}.json", lambda table: [table.pop(str(n)) for n in IM_IDS[1:]])
    return root


def assert_whole(source):
    static = bopkit.load(source, "onboarding_static")
    assert sorted(sample["scene_id"] for sample in static) == sorted([900011, 900012, 900021] * len(IM_IDS))
    dynamic = {sample["im_id"]: "cam_t_m2c" in sample for sample in bopkit.load(source, "onboarding_dynamic")}
    assert dynamic == {0: True, 3: False, 7: False}


def test_they_are_loaded_and_checked(root):
    assert_whole(root)
    assert not bopkit.validate(root, quick=True, workers=1).findings
    (root / "onboarding_static/obj_000001_up/scene_gt.json").write_text("{broken")
    [found] = bopkit.validate(root, quick=True, workers=1).findings
    assert found.path == "onboarding_static/obj_000001_up/scene_gt.json"


@pytest.mark.slow
def test_they_keep_their_names_by_every_route(root, tmp_path):
    summary = bopkit.shard(root, tmp_path / "shards", workers=1)
    assert "left out 8 masks of onboarding_dynamic whose frames have no pose" in summary.warnings
    assert_whole(tmp_path / "shards")
    assert bopkit.validate(tmp_path / "shards", quick=True, workers=1).ok
    bopkit.pull(tmp_path / "shards", tmp_path / "pulled", workers=1)
    bopkit.convert(root, tmp_path / "converted", workers=1)
    bopkit.merge([write_dataset(tmp_path / "other"), root], tmp_path / "merged", workers=1)
    bopkit.annotate(root, overwrite=True, workers=1)
    for folder in (tmp_path / name for name in ("hope", "pulled", "converted", "merged")):
        assert_whole(folder)
        assert tuple(sorted(path.name for path in (folder / "onboarding_static").iterdir())) == STATIC
        assert [list(read_json(folder / DYNAMIC / f"scene_{kind}.json")) for kind in ("gt", "gt_info")] == [["0"]] * 2
        assert bopkit.validate(folder, quick=True, workers=1).ok


@pytest.mark.slow
def test_frames_without_a_pose_are_no_targets_in_folders_or_shards(root, tmp_path):
    poses = read_json(root / DYNAMIC / "scene_gt.json")["0"]
    estimates = [{**pose, "scene_id": 900020, "im_id": 0, "score": 1} for pose in poses]
    bopkit.shard(root, tmp_path / "shards", workers=1)
    for source in (root, tmp_path / "shards"):
        report = bopkit.evaluate(source, estimates, split="onboarding_dynamic", metrics="mssd", workers=1)
        assert (report["targets"], report["overall"]) == (len(poses), {"ar_mssd": 1})


@pytest.mark.slow
@pytest.mark.parametrize("target", ["bop_toolkit", "gigapose", "yolo"])
def test_an_export_takes_them_or_says_so(root, tmp_path, target):
    summary = bopkit.export(root, target, out=tmp_path / "out", workers=1)
    assert ("onboarding_static" in summary.splits) != any("onboarding_static" in line for line in summary.warnings)
    assert ("onboarding_static" in summary.splits) == (target == "gigapose")


def test_a_download_of_the_models_alone_opens(shared, tmp_path):
    writable_copy(shared / "bop/lmo/models", tmp_path / "models")
    store = bopkit.open(tmp_path)
    assert not store.splits and store.objects[1].diameter_mm == pytest.approx(102.099)
    with pytest.raises(bopkit.BopkitError, match="no scene folders"):
        bopkit.validate(tmp_path)


def test_a_download_of_the_poses_alone_has_a_size(shared):
    scene = shared / "bop/ipd-multicam/train_pbr/000000"
    images = sum(len(read_json(scene / f"scene_gt_cam{number}.json")) for number in (1, 2, 3))
    assert bopkit.open(scene.parents[1]).split().size == images > 0
