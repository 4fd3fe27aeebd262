"""A pinhole version that is made on request gives what a stored one gives, by every route."""

import shutil
import tarfile

import numpy as np
import PIL.Image
import pytest

import bopkit
from bopkit.checks.findings import FrameId
from bopkit.store.pinhole import PinholeMaker
from bopkit.viewer.frames import ShownFrame
from bopkit.viewer.snapshot import Snapshot
from tests.support import edit_json, output_files, read_json, tree_hashes
from tests.support.fisheye_truth import SIZE, pinhole_mask, write_published
from tests.support.streaming import HF, REPO

SOURCES = ["made", "made-shards"]


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """EgoXtreme's layout, whose pinhole version leaves out an instance, converted with and without that version."""
    folder = tmp_path_factory.mktemp("pinhole")
    np.save(folder / "poses.npy", write_published(folder / "raw"))
    for name in ("made", "stored"):
        bopkit.convert(folder / "raw", folder / name, undistort=name == "stored", workers=1)
    bopkit.shard(folder / "made", folder / "made-shards", workers=1)
    return folder


def samples(source, split="val", camera="undist", **options):
    return {sample["key"]: sample for sample in bopkit.load(source, split, camera=camera, **options)}


def assert_same(found, expected):
    assert expected
    np.testing.assert_equal(found, expected)


def test_nothing_of_it_is_stored_and_its_masks_are_the_true_ones(forms):
    assert not list((forms / "made").rglob("*undist*")) and bopkit.open(forms / "made-shards").split("val").size == 2
    sample = samples(forms / "made")["000041_000007_undist"]
    np.testing.assert_array_equal(sample["mask"], [pinhole_mask(np.load(forms / "poses.npy")[1])])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "options",
    [{}, {"camera": ["", "undist"]}, {"min_visibility": 0.9}, {"crop": 32, "jitter": 0.2, "keypoints": 4}],
    ids=str,
)
def test_samples_are_those_of_the_stored_version(forms, tmp_path, source, options):
    expected = samples(forms / "stored", **options)
    for cache in (None, tmp_path, tmp_path):
        assert_same(samples(forms / source, cache=cache, **options), expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"fields": ["mask"]}, {"crop": 32}], ids=str)
def test_it_is_made_from_a_stream(forms, hub, tmp_path, options):
    hub.put_folder(REPO, forms / "made-shards")
    for cache in (None, tmp_path, tmp_path):
        assert_same(samples(HF, cache=cache, **options), samples(forms / "stored", **options))


def refuse(*arguments):
    raise AssertionError("a view was rendered")


@pytest.mark.parametrize("source", SOURCES)
def test_choosing_renders_nothing(forms, monkeypatch, source):
    monkeypatch.setattr(PinholeMaker, "__call__", refuse)
    split, stored = (bopkit.open(forms / name).split("val").with_cameras(["undist"]) for name in (source, "stored"))
    assert sorted(split.instances()[1].tolist()) == sorted(stored.instances()[1].tolist())
    assert len(bopkit.load(forms / source, "val", camera="undist", crop=32)) == len(samples(forms / "stored", crop=32))


@pytest.mark.parametrize("im_id", ["0", "7"])
def test_a_view_without_the_noted_visibility_is_rendered(forms, tmp_path, im_id):
    made = shutil.copytree(forms / "made", tmp_path / "made")
    edit_json(made / "val/000041/scene_gt_info.json", lambda table: table[im_id][-1].pop("visib_fract_undist"))
    bopkit.shard(made, tmp_path / "shards", shard_size_mb=1e-6, workers=1)
    for source in (made, tmp_path / "shards"):
        assert_same(samples(source, crop=32), samples(forms / "stored", crop=32))


@pytest.mark.slow
def test_the_noted_visibility_is_the_rendered_one_wherever_objects_are(forms, tmp_path):
    made, rng = shutil.copytree(forms / "made", tmp_path / "made"), np.random.default_rng(0)
    scene, fractions = made / "val/000041", []
    pose = read_json(scene / "scene_gt.json")["7"][1]
    for _ in range(8):
        places = rng.uniform([-1.2, -1.2, 1], [1.2, 1.2, 1], (2, 6, 3)) * rng.choice([-500, 500, 900, 9000], (2, 6, 1))
        gt = {im_id: [pose | {"cam_t_m2c": t} for t in own] for im_id, own in zip("07", places.tolist(), strict=True)}
        edit_json(scene / "scene_gt.json", lambda table, gt=gt: table.update(gt))
        bopkit.annotate(made, overwrite=True, workers=1)
        for view in bopkit.open(made).split("val").views(camera="undist"):
            fractions += (rendered := [info["visib_fract"] for info in view.gt_info])
            assert [info["visib_fract_undist"] for info in view.stored.gt_info] == rendered
    assert {0, 1} < set(fractions)


def test_the_noted_visibility_follows_an_edited_pose(forms, tmp_path):
    made = shutil.copytree(forms / "made", tmp_path / "made")
    edit_json(made / "val/000041/scene_gt.json", lambda gt: gt["7"][1].update(cam_t_m2c=[900, 0, 300]))
    bopkit.annotate(made, overwrite=True, workers=1)
    assert list(samples(made, crop=32)) == ["000041_000000_undist/0"]


def test_a_split_without_labels_has_its_pictures(forms):
    assert_same(samples(forms / "made-shards", "test"), samples(forms / "stored", "test"))


def test_depth_is_undistorted_and_hides_objects(forms, tmp_path):
    made = shutil.copytree(forms / "made", tmp_path / "made")
    (made / "val/000041/depth").mkdir()
    depth = np.where(np.arange(SIZE) < SIZE // 2, 20, 5000).astype(np.uint16) * np.ones((SIZE, 1), np.uint16)
    for name in ("000000.png", "000007.png"):
        PIL.Image.fromarray(depth).save(made / "val/000041/depth" / name)
    bopkit.undistort(stored := shutil.copytree(made, tmp_path / "stored"), workers=1)
    assert_same(found := samples(made), samples(stored))
    assert all(sample["visib_fract"][0] < 1 for sample in found.values())


def test_a_cache_follows_an_edited_lens_and_pose(forms, tmp_path):
    made = shutil.copytree(forms / "made", tmp_path / "made")
    samples(made, cache=tmp_path / "cache")
    edit_json(made / "val/000041/scene_gt.json", lambda gt: gt["7"][1].update(cam_t_m2c=[0, 0, 900]))
    edit_json(
        made / "val/000041/scene_camera.json",
        lambda table: table["7"]["cam_model"]["projection_params"].__setitem__(3, 0),
    )
    assert_same(samples(made, cache=tmp_path / "cache"), samples(made))


@pytest.mark.parametrize("source", SOURCES)
def test_views_and_the_viewer_have_it(forms, source):
    (store, view), (other, expected) = (
        (
            store := bopkit.open(forms / name),
            max(store.split("val").views(camera="undist"), key=lambda view: view.im_id),
        )
        for name in (source, "stored")
    )
    assert (view.key, view.camera, view.gt, view.gt_info) == (
        expected.key,
        expected.camera,
        expected.gt,
        expected.gt_info,
    )
    assert view.read("rgb") == expected.read("rgb")
    shown, truth = (ShownFrame.read(each, FrameId("val", 41, "undist", 7)) for each in (store, other))
    assert shown.describe() == truth.describe() and shown.jpeg(["masks"], 200) == truth.jpeg(["masks"], 200)
    split = (snapshot := Snapshot(forms / source, "")).store.split("val")
    assert snapshot.describe_split(split)["scenes"][0]["cameras"] == ["", "undist"]
    assert split.image_ids(41, "undist") == [0, 7] and snapshot.counts(split, "undist").scenes[41].images == 2
    assert len(snapshot.sample(split, "undist", frozenset([41]), None).labels) == 2


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_scores_are_those_of_the_stored_version(forms, tmp_path, source):
    first, second = samples(forms / "stored").values()
    estimates = [
        {key: sample[key] for key in ("scene_id", "im_id")}
        | {"obj_id": sample["obj_id"][0], "score": 1, "cam_R_m2c": sample["cam_R_m2c"][0]}
        | {"cam_t_m2c": sample["cam_t_m2c"][0] + error_mm}
        for sample, error_mm in ((first, 0), (second, 12))
    ]
    box = (first["bbox_obj"][0] + [0, 0, 1, 1]).tolist()
    (detections := tmp_path / "found.json").write_text(
        f'[{{"scene_id": 41, "image_id": 0, "category_id": {first["obj_id"][0]}, "score": 1, "bbox": {box}}}]'
    )
    for results, metrics in ((estimates, ["mssd", "mspd"]), (detections, ["bbox"])):
        found, expected = (
            bopkit.evaluate(forms / name, results, split="val", camera="undist", metrics=metrics)
            for name in (source, "stored")
        )
        assert found == expected
        assert any("light or smoke is unknown in 1 scene" in warning for warning in found["warnings"])
    assert_same(*(samples(forms / name, crop=32, detections=detections) for name in (source, "stored")))


def exported(folder):
    """Hash an export's files, and the members of its tars."""
    hashes = tree_hashes(folder)
    for name, path in output_files(folder).items():
        if name.endswith(".tar"):
            with tarfile.open(path) as tar:
                hashes[name] = {member.name: tar.extractfile(member).read() for member in tar}
    return hashes


@pytest.mark.slow
@pytest.mark.parametrize("target", ["yolo", "detections", "gdrnpp", "gigapose"])
def test_exports_are_those_of_the_stored_version(forms, tmp_path, target):
    results = []
    for name in ("stored", "made"):
        shutil.rmtree(out := tmp_path / "out", ignore_errors=True)
        bopkit.export(forms / name, target, out=out, camera="undist", workers=1)
        results.append({path: content for path, content in exported(out).items() if "key_to_shard" not in path})
    assert results[0] == results[1]
    assert bopkit.export(forms / "made", target, out=out, camera="undist", workers=1).written == 0


def test_a_repeat_removes_the_stored_version_but_no_edit(forms, tmp_path):
    bopkit.convert(forms / "raw", out := tmp_path / "out", undistort=True, workers=1)
    (out / "train/000003/rgb_undist/000000.png").unlink()
    bopkit.undistort(out, workers=1)
    PIL.Image.new("RGB", (SIZE, SIZE)).save(edited := out / "val/000041/rgb_undist/000007.png")
    with pytest.raises(bopkit.BopkitError, match="would undo the edits"):
        bopkit.convert(forms / "raw", out, workers=1)
    edited.unlink()
    assert "`bopkit undistort`" in bopkit.convert(forms / "raw", out, workers=1).warnings[-1]
    assert tree_hashes(out) == tree_hashes(forms / "made") and not list(out.glob("*/*/*undist*"))
    bopkit.undistort(out, workers=1)
    assert not bopkit.convert(forms / "raw", out, workers=1).frames_written
    assert read_json(out / "camera_undist.json") and tree_hashes(out) == tree_hashes(forms / "stored")
