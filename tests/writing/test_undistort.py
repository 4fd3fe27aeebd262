"""`undistort`, EgoXtreme's published layout, and private ground truth."""

import tarfile

import numpy as np
import PIL.Image
import pytest

import bopkit
from tests.support import edit_json, output_files, read_json, run_cli, tree_hashes, tree_times
from tests.support.fisheye_truth import PARAMS, PINHOLE_K, SIZE, fisheye_depth, pinhole_mask, write_published
from tests.support.truth import BOXES, edit_text, pinhole_rays, read_image, write_raw


def assert_undistorted(path, tolerance=1):
    rays = pinhole_rays(PINHOLE_K, np.arange(SIZE) - 0.5, np.arange(SIZE) - 0.5)
    assert np.abs(read_image(path) - (128 + 60 * rays))[12:-12, 12:-12].max() <= tolerance


@pytest.fixture
def published(tmp_path):
    return tmp_path / "EgoXtreme", write_published(tmp_path / "EgoXtreme")


@pytest.mark.slow
def test_undistort_adds_images_scene_files_and_labels_and_changes_nothing(published):
    root, poses = published
    for kind in ("gt", "camera"):
        (root / f"val/000041/scene_{kind}_undist.json").unlink()
    before = tree_times(root)
    run_cli("undistort", root, check=True)
    assert before.items() <= tree_times(root).items()
    assert_undistorted(root / "test/000185/rgb_undist/000007.png")
    assert not (root / "test/000185/scene_gt_undist.json").exists()
    assert read_json(root / "val/000041/scene_camera_undist.json")["7"]["cam_K"] == PINHOLE_K.ravel().tolist()
    for scene, own in (("val/000041", poses), ("train/000003", poses[1:])):
        assert len(read_json(root / scene / "scene_gt_info_undist.json")["7"]) == len(own)
        for index, transform in enumerate(own):
            np.testing.assert_array_equal(
                read_image(root / scene / f"mask_undist/000007_{index:06d}.png") > 0, pinhole_mask(transform)
            )
    whole = tree_hashes(root)
    for name in ("rgb_undist/000000.png", "scene_camera_undist.json", "scene_gt_coco_undist.json"):
        (root / "val/000041" / name).unlink()
    assert bopkit.undistort(root, workers=1).images == 1
    assert tree_hashes(root) == whole


def test_undistort_gives_what_convert_writes(published, tmp_path):
    root, _ = published
    bopkit.convert(root, tmp_path / "both", undistort=True, workers=1)
    bopkit.convert(root, tmp_path / "later", workers=1)
    assert not list((tmp_path / "later").rglob("*undist*"))
    bopkit.undistort(tmp_path / "later", workers=1)
    assert tree_hashes(tmp_path / "later") == tree_hashes(tmp_path / "both")


@pytest.mark.slow
def test_undistort_names_what_it_cannot_do(published, tmp_path):
    root, _ = published
    PIL.Image.new("RGB", (8, 8)).save(root / "val/000041/rgb/000007.png")
    with pytest.raises(bopkit.DataError, match=r"000007\.png: the image is 8x8"):
        bopkit.undistort(root, workers=1)
    write_raw(tmp_path / "raw")
    bopkit.convert(tmp_path / "raw", tmp_path / "pinhole", workers=1)
    assert run_cli("undistort", tmp_path / "pinhole").returncode == 2


def test_annotate_renders_under_the_lens(published):
    root, poses = published
    bopkit.annotate(root, overwrite=True, workers=1)
    near, far = (fisheye_depth(BOXES["brick"], transform) for transform in poses)
    visible = read_image(root / "val/000041/mask_visib/000000_000001.png") > 0
    np.testing.assert_array_equal(visible, (far > 0) & (near == 0))
    assert 0 < visible.sum() < (far > 0).sum()


@pytest.mark.slow
def test_the_published_layout_keeps_its_labels_and_ids(published, tmp_path):
    (root, poses), out = published, tmp_path / "out"
    (root / "sequences.csv").write_text(
        "Sequence,Split,Light,Smoke\n3,train,Head,yes\nval/000041,,normal,\n9,train,low,no\n"
    )
    run_cli("convert", root, out, "--undistort", check=True)
    conditions = {path.stem: read_json(path)["scenes"][0]["conditions"] for path in (out / "splits").iterdir()}
    assert conditions == {
        "train": {"scenario": "maintenance", "light": "head", "light_class": "extreme", "smoke": True},
        "val": {"scenario": "sports", "light": "normal", "light_class": "standard", "smoke": False},
        "test": {"scenario": "emergency"},
    }
    source, scene = root / "val/000041", out / "val/000041"
    left_out, kept = read_json(source / "scene_gt.json")["7"]
    assert read_json(scene / "scene_gt.json")["7"] == [{**left_out, "fisheye_only": True}, kept]
    assert read_json(scene / "scene_gt_undist.json") == read_json(source / "scene_gt_undist.json")
    infos = read_json(source / "scene_gt_info.json")
    for im_id, (twin,) in read_json(scene / "scene_gt_info_undist.json").items():
        infos[im_id][1]["visib_fract_undist"] = twin["visib_fract"]
    assert read_json(scene / "scene_gt_info.json") == infos
    np.testing.assert_array_equal(*(read_image(folder / "mask/000007_000001.png") for folder in (source, scene)))
    assert (scene / "rgb/000007.png").read_bytes() == (source / "rgb/000007.png").read_bytes()
    np.testing.assert_array_equal(read_image(scene / "mask_undist/000007_000000.png") > 0, pinhole_mask(poses[1]))
    assert read_json(scene / "scene_camera.json")["7"]["cam_model"]["projection_params"] == list(PARAMS)
    assert "symmetries_discrete" in read_json(out / "models/models_info.json")["6"]
    assert not any(b"1WM103600M1292" in path.read_bytes() for path in output_files(out).values())
    run_cli("validate", out, check=True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("val/41,flash,no", "light cannot be 'flash' in sports"),
        ("val/41,low,yes", "smoke cannot be 'yes' in sports"),
        ("41,low,no", "line 2: '41' names no scene"),
    ],
)
def test_conditions_outside_the_protocol_are_refused(published, tmp_path, row, message):
    (published[0] / "sequences.csv").write_text(f"sequence,light,smoke\n{row}\n")
    with pytest.raises(bopkit.DataError, match=message):
        bopkit.convert(published[0], tmp_path / "out", workers=1)


@pytest.mark.parametrize("given", [".", "data"])
def test_the_splits_may_lie_under_data(published, tmp_path, given):
    root, _ = published
    (root / "sequences.csv").write_text("sequence,light,smoke\ntrain/3,head,yes\n")
    bopkit.convert(root, tmp_path / "flat", workers=1)
    (root / "data").mkdir()
    for split in ("train", "val", "test"):
        (root / split).rename(root / "data" / split)
    (warning,) = (
        line for line in bopkit.convert(root / given, tmp_path / "out", workers=1).warnings if "smoke" in line
    )
    assert "light or smoke is unknown in 2 scenes" in warning and str(root / "sequences.csv") in warning
    assert tree_hashes(tmp_path / "out") == tree_hashes(tmp_path / "flat")


def test_published_pinhole_poses_that_the_fisheye_lacks_are_stored(published, tmp_path):
    edit_json(
        path := published[0] / "val/000041/scene_gt_undist.json", lambda gt: gt["7"][0].update(cam_t_m2c=[0, 0, 900])
    )
    result = bopkit.convert(published[0], out := tmp_path / "out", workers=1)
    assert any("pinhole version is stored" in line for line in result.warnings)
    assert read_json(out / "val/000041/scene_gt_undist.json") == read_json(path)
    assert not list(out.glob("train/*/*undist*"))


def test_both_versions_are_sharded_and_loaded_also_as_jpeg(published, tmp_path):
    bopkit.convert(published[0], tmp_path / "out", jpeg=True, undistort=True, workers=1)
    assert_undistorted(tmp_path / "out/val/000041/rgb_undist/000007.jpg", tolerance=5)
    bopkit.shard(tmp_path / "out", tmp_path / "shards", workers=1)
    fisheye, pinhole = (list(bopkit.load(tmp_path / "shards", "val", camera=name)) for name in (None, "undist"))
    assert [(sample["mask"].shape, "cam_model" in sample) for sample in fisheye] == [((2, SIZE, SIZE), True)] * 2
    assert [(sample["mask"].shape, "cam_K" in sample) for sample in pinhole] == [((1, SIZE, SIZE), True)] * 2


def test_private_ground_truth_never_reaches_the_shard_folder(tmp_path):
    raw, out, shards = tmp_path / "raw", tmp_path / "out", tmp_path / "shards"
    write_raw(raw, ["a", "b"])
    (raw / "sequences.csv").write_text("sequence,split\na,train\nb,test\n")
    bopkit.convert(raw, out, workers=1)
    bopkit.shard(out, shards, workers=1)  # it was public once
    edit_text(raw / "capture.toml", "[units]", 'private_splits = ["tset"]\n[units]')
    with pytest.raises(bopkit.BopkitError, match="names the split tset"):
        bopkit.convert(raw, out, workers=1)
    edit_text(raw / "capture.toml", "tset", "test")
    bopkit.convert(raw, out, workers=1)
    edit_json(out / "test/000001/scene_camera.json", lambda cameras: cameras["0"].update(cam_t_w2c=[1, 2, 654.321]))
    bopkit.shard(out, shards, workers=1)

    with tarfile.open(shards / "test/shard-000000.tar") as tar:
        assert {name.partition(".")[2] for name in tar.getnames()} == {"camera.json", "depth.png", "rgb.png"}
    secrets = [b"654.321", repr(read_json(out / "test/000001/scene_gt.json")["0"][0]["cam_t_m2c"][2]).encode()]
    assert not any(secret in path.read_bytes() for path in shards.rglob("*") if path.is_file() for secret in secrets)
    (out / "test").rename(out / "test_aria")
    with pytest.raises(bopkit.DataError, match="test_aria has no manifest"):
        bopkit.shard(out, shards, workers=1)
    (out / "test_aria").rename(out / "test")
    assert "obj_id" not in next(iter(bopkit.load(shards, "test")))
    assert "obj_id" in next(iter(bopkit.load(shards, "train"))) and "obj_id" in next(iter(bopkit.load(out, "test")))
