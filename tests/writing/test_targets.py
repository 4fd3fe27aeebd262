"""Which targets a split has, and what becomes of them, by every route."""

import shutil

import pytest

import bopkit
from tests.support import edit_json, read_json
from tests.support.handmade import IM_IDS, ROTATION, write_dataset, write_json, write_scene
from tests.support.sweeps import write_sweep

BOP19, BOP24 = "test_targets_bop19.json", "test_targets_bop24.json"
OFFICIAL = [{"im_id": 3, "inst_count": 1, "obj_id": 2, "scene_id": n} for n in (1, 2)]  # gt_info would give 12
RIGHT = [{**target, "score": 1, "cam_R_m2c": ROTATION, "cam_t_m2c": [0, 0, 500]} for target in OFFICIAL]
QUICK = {"workers": 1}

pytestmark = pytest.mark.slow


def foreign(root, splits=("test",)):
    write_dataset(root)
    for name in ("train", "splits", "test/000001/depth", "test/000002/depth"):
        shutil.rmtree(root / name)
    for name in ("dataset_info.json", BOP24):
        (root / name).unlink()
    for name in set(splits) - {"test"}:
        shutil.copytree(root / "test", root / name)
    if "test" not in splits:
        shutil.rmtree(root / "test")
    write_json(root / BOP19, [{key: float(value) for key, value in target.items()} for target in OFFICIAL])
    return root


def score(root, split=None, estimates=RIGHT):
    report = bopkit.evaluate(root, estimates, split=split, metrics="mssd", **QUICK)
    return report["targets"], report["overall"]["ar_mssd"]


def annotate(root, **options):
    return bopkit.annotate(root, **options, **QUICK).warnings


@pytest.mark.parametrize("name", ["tless", "unknown"])
def test_two_test_splits_keep_the_official_list_by_every_route(tmp_path, name):
    splits = ("test_kinect", "test_primesense")
    root = foreign(tmp_path / name, splits)
    before = (root / BOP19).read_bytes()
    annotate(root)
    assert any("another author's" in warning for warning in annotate(root, overwrite=True))
    assert (root / BOP19).read_bytes() == before and len(list(root.glob("test_targets*"))) == 2
    bopkit.convert(root, converted := tmp_path / "converted", **QUICK)
    annotate(converted, overwrite=True)
    bopkit.shard(root, tmp_path / "shards", **QUICK)
    bopkit.shard(converted, tmp_path / "converted-shards", **QUICK)
    bopkit.convert(converted, tmp_path / "twice", **QUICK)
    for folder in (name, "converted", "shards", "converted-shards", "twice"):
        assert [score(tmp_path / folder, split) for split in splits] == [(2, 1), (2, 1)]
    for number, folder in enumerate(("shards", "converted-shards")):
        bopkit.pull(tmp_path / folder, tmp_path / str(number), splits=splits[1], **QUICK)
        assert score(tmp_path / str(number)) == (2, 1)
    assert "target-count" not in {found.code for found in bopkit.validate(converted, quick=True, **QUICK).findings}
    if name == "tless":
        assert bopkit.open(converted).splits_of_targets(BOP19) == ["test_primesense"]


def test_tless_is_scored_on_its_list_though_an_earlier_annotate_added_another(tmp_path):
    root = foreign(tmp_path / "tless", ("test_kinect", "test_primesense"))
    shutil.copy(write_dataset(tmp_path / "all") / BOP19, root / "test_targets_bop19_test_primesense.json")
    assert score(root) == (2, 1)


def test_a_list_is_for_the_split_that_has_its_scenes(tmp_path):
    root = foreign(tmp_path / "data", ["test_b"])
    write_scene(root / "test_a/000009")
    for _ in range(2):
        assert score(root, "test_b") == (2, 1)
        assert score(root, "test_a", RIGHT[0] | {"scene_id": 9}) == (6, 1 / 6)
        annotate(root)


def test_merge_and_drop_carry_the_entries_that_are_left(tmp_path):
    root = foreign(tmp_path / "data")
    bopkit.convert(root, tmp_path / "fewer", drop="test/2/3/1", **QUICK)
    assert read_json(tmp_path / "fewer" / BOP19) == OFFICIAL[:1]
    bopkit.merge([root, tmp_path / "fewer"], tmp_path / "merged", **QUICK)
    assert read_json(tmp_path / "merged" / BOP19) == [*OFFICIAL, OFFICIAL[0] | {"scene_id": 4}]


@pytest.fixture(params=["converted", "of an earlier release", "annotated"])
def derived(request, tmp_path):
    root = foreign(tmp_path / "data")
    (root / BOP19).unlink()
    if request.param == "annotated":
        annotate(root)
        return root
    bopkit.convert(root, out := tmp_path / "out", **QUICK)
    if request.param == "of an earlier release":
        (out / "test/000001/.bopkit-targets").unlink()
        edit_json(out / "splits/test.json", lambda manifest: manifest.pop("targets"))
    return out


def images(root):
    return {(target["scene_id"], target["im_id"]) for target in read_json(root / BOP24)}


def test_overwrite_follows_scenes_that_come_and_go(derived):
    (derived / "test/000001").rename(derived / "test/000007")
    if (manifest := derived / "splits/test.json").exists():
        edit_json(manifest, lambda document: document["scenes"][0].update(scene_id=7))
    assert any("added scene 7" in warning for warning in annotate(derived, overwrite=True))
    assert images(derived) == {(scene_id, im_id) for scene_id in (2, 7) for im_id in IM_IDS}
    assert 1 not in {target["scene_id"] for target in read_json(derived / BOP19)}


def test_overwrite_keeps_a_choice_of_images(derived):
    write_json(derived / BOP19, OFFICIAL)
    write_json(derived / BOP24, [{"scene_id": n, "im_id": 3} for n in (1, 2)])
    assert any("targets" in warning for warning in annotate(derived, overwrite=True))
    assert images(derived) == {(1, 3), (2, 3)}


def test_an_official_camera_gives_the_targets(tmp_path):
    root = foreign(tmp_path / "ipd")
    write_scene(root / "val/000001", "cam1", im_ids=[0])
    write_scene(root / "val/000001", "photoneo")
    annotate(root)
    assert score(root, "val", RIGHT[0]) == (6, 1 / 6)


def test_bops_names_stay_with_their_split(tmp_path):
    root = foreign(tmp_path / "data", ["test_b"])
    (root / BOP19).unlink()
    bopkit.convert(root, out := tmp_path / "out", **QUICK)
    write_scene(root / "test_a/000009")
    bopkit.convert(root, out, **QUICK)
    assert {scene_id for scene_id, _ in images(out)} == {1, 2}
    for path in (*out.glob("*_test_a.json"), out / "splits/test_b.json"):
        path.unlink()
    shutil.rmtree(out / "test_b")
    assert bopkit.open(out).splits_of_targets(BOP19) == []


def test_a_new_grid_does_not_take_bops_names(tmp_path):
    write_sweep(tmp_path / "raw")
    grid = '[grids.test_dark]\nsequences = "test"\nbrightness = [25]\nrgb = ["AE"]\ndepth_mode = [0]\n'
    grid += 'within = "test_var"\n'
    (config := tmp_path / "raw/capture.toml").write_text(f"{config.read_text()}\n{grid}")
    bopkit.convert(tmp_path / "raw", tmp_path / "out", settling_check=False, **QUICK)
    assert bopkit.open(tmp_path / "out").splits_of_targets(BOP19) == ["test_def"]
