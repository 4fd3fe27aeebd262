"""Today's output beside what bop_toolkit read and made from the same capture. README.md says how it was run."""

import io
import json
import tarfile

import numpy as np
import pytest
import trimesh
from PIL import Image

import bopkit
from tests.support import read_json, writable_copy
from tests.support.released import assert_samples, unpack

SPLITS = ("train", "test")
SCENES = ("train/000000", "train/000001", "test/000002")
# One edge of this instance runs exactly through the centres of 12 pixels of column 48, so either answer is right there.
TIED_INSTANCE, TIED_COLUMN = ("train/000000", "000000_000000"), 48


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    return unpack("toolkit", tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("today")
    bopkit.convert(unpack("format_1/frames", root) / "raw", root / "dataset", workers=1)
    return root / "dataset"


@pytest.fixture(scope="module")
def shards(dataset):
    bopkit.shard(dataset, dataset.with_name("shards"), workers=1)
    return dataset.with_name("shards")


def members(folder):
    """What the tars of a folder hold, by member name: JSON values, and the pixels of images."""
    found = {}
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                file = io.BytesIO(tar.extractfile(member).read())
                found[member.name] = json.load(file) if member.name.endswith(".json") else np.array(Image.open(file))
    return found


def differing_pixels(toolkit, dataset, scene, kind, stem):
    theirs, ours = (np.array(Image.open(root / scene / kind / f"{stem}.png")) for root in (toolkit / "labels", dataset))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    return theirs != ours


@pytest.mark.parametrize("split", SPLITS)
def test_scene_folders_hold_what_its_readers_found(toolkit, dataset, split):
    assert_samples(bopkit.load(dataset, split), read_json(toolkit / "read_scenes.json")[split])


@pytest.mark.parametrize("split", SPLITS)
def test_shards_hold_what_its_decoder_found(toolkit, shards, split):
    assert_samples(bopkit.load(shards, split), read_json(toolkit / "decoded_shards.json")[split])


@pytest.mark.parametrize("split", SPLITS)
def test_shards_have_the_members_of_its_own_conversion(toolkit, shards, split):
    theirs, ours = members(toolkit / "tars" / split), members(shards / split)
    assert len(theirs) == 7 * {"train": 8, "test": 4}[split]
    np.testing.assert_equal(ours, theirs)
    keys = [read_json(root / split / "key_to_shard.json").keys() for root in (shards, toolkit / "tars")]
    assert keys[0] == keys[1]


def test_its_own_tars_load_and_are_valid(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for split, samples in read_json(toolkit / "read_scenes.json").items():
        assert_samples(bopkit.load(toolkit / "tars", split), samples)
    assert bopkit.validate(toolkit / "tars", workers=1).ok


def test_its_unclosed_tar_is_refused_if_it_lacks_any_member(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = writable_copy(toolkit / "tars/test", tmp_path / "test")
    path = max(folder.glob("*.tar"))
    whole = path.read_bytes()
    with tarfile.open(path) as tar:
        starts = [member.offset for member in tar]
    assert any(whole[-1024:]) and len(starts) >= 7
    for start in starts:
        path.write_bytes(whole[:start])
        with pytest.raises(bopkit.DataError, match=r"cut short|not a whole"):
            bopkit.load(folder)
    path.write_bytes(whole)
    (folder / "key_to_shard.json").unlink()  # nothing else tells that no sample is missing
    assert [found.code for found in bopkit.validate(folder, workers=1).findings] == ["broken-tar"]


def test_meshes_hold_what_its_reader_found(toolkit, dataset):
    meshes = read_json(toolkit / "read_meshes.json")
    assert meshes.keys() == {path.relative_to(dataset).as_posix() for path in dataset.glob("models*/*.ply")}
    for name, theirs in meshes.items():
        ours = trimesh.load(dataset / name, process=False)
        np.testing.assert_allclose(ours.vertices, theirs["pts"], atol=1e-4)
        np.testing.assert_array_equal(ours.faces, theirs["faces"])


def test_models_info_and_targets_are_what_it_derives(toolkit, dataset):
    theirs, ours = (read_json(root / "models/models_info.json") for root in (toolkit / "labels", dataset))
    assert ours.keys() == theirs.keys()
    for obj_id, info in theirs.items():
        assert {name: ours[obj_id][name] for name in info} == pytest.approx(info, abs=1e-4)
    assert read_json(dataset / "test_targets_bop19.json") == read_json(toolkit / "labels/test_targets_bop19.json")


@pytest.mark.parametrize("kind", ["mask", "mask_visib"])
@pytest.mark.parametrize("scene", SCENES)
def test_masks_are_what_it_renders(toolkit, dataset, scene, kind):
    theirs, ours = ({path.stem for path in (root / scene / kind).iterdir()} for root in (toolkit / "labels", dataset))
    assert ours == theirs and len(theirs) == 12
    total = 0
    for stem in theirs:
        differing = differing_pixels(toolkit, dataset, scene, kind, stem)
        if (scene, stem) == TIED_INSTANCE:
            differing[:, TIED_COLUMN] = False
        total += differing.sum()
    assert total <= 2  # OpenGL rounds vertices to a fraction of a pixel


@pytest.mark.parametrize("scene", SCENES)
def test_gt_info_is_what_it_derives(toolkit, dataset, scene):
    theirs, ours = (read_json(root / scene / "scene_gt_info.json") for root in (toolkit / "labels", dataset))
    assert ours.keys() == theirs.keys()
    for im_id, infos in theirs.items():
        for index, (true, found) in enumerate(zip(infos, ours[im_id], strict=True)):
            slack_px = differing_pixels(toolkit, dataset, scene, "mask", f"{int(im_id):06d}_{index:06d}").sum()
            assert found.keys() == true.keys()
            assert (found["bbox_obj"], found["bbox_visib"]) == (true["bbox_obj"], true["bbox_visib"])
            for name in ("px_count_all", "px_count_valid", "px_count_visib"):
                assert abs(found[name] - true[name]) <= slack_px
            assert found["visib_fract"] == pytest.approx(true["visib_fract"], abs=slack_px / true["px_count_all"])


@pytest.mark.parametrize("scene", SCENES)
def test_the_coco_file_is_what_it_derives(toolkit, dataset, scene):
    theirs, ours = (read_json(root / scene / "scene_gt_coco.json") for root in (toolkit / "labels", dataset))
    for table, names in {"images": ("id", "file_name", "width", "height"), "categories": ("id", "name")}.items():
        for true, found in zip(theirs[table], ours[table], strict=True):
            assert [found[name] for name in names] == [true[name] for name in names]
    for true, found in zip(theirs["annotations"], ours["annotations"], strict=True):
        stem = f"{true['image_id']:06d}_{true['category_id'] - 1:06d}"  # each image has objects 1, 2 and 3, in order
        if slack_px := int(differing_pixels(toolkit, dataset, scene, "mask_visib", stem).sum()):
            true |= {"area": pytest.approx(true["area"], abs=slack_px), "segmentation": found["segmentation"]}
        assert found == true


def test_the_export_gives_the_parameters_that_its_scripts_ran_with(toolkit, dataset, tmp_path):
    bopkit.export(dataset, "bop_toolkit", out=tmp_path / "out", workers=1)
    parameters = read_json(toolkit / "dataset_params.json") | {"base_path": str(dataset.resolve())}
    assert read_json(tmp_path / "out/dataset_params.json") == parameters


def test_scores_are_its_scores(toolkit, dataset):
    theirs = read_json(toolkit / "scores_bop19.json") | read_json(toolkit / "scores_bop24.json")
    names = {f"ar{error}": f"bop19_average_recall{error}" for error in ("", "_vsd", "_mssd", "_mspd")}
    names |= {f"map{error}": f"bop24_mAP{error}" for error in ("", "_mssd", "_mspd")}
    report = bopkit.evaluate(dataset, toolkit / "noisy_bopkitdemo-test.csv", metrics=["bop19", "bop24"], workers=1)
    assert report["overall"] == pytest.approx({ours: theirs[name] for ours, name in names.items()}, abs=1e-9)
