import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import bopkit
from tests.support import edit_json, read_json
from tests.support.loading import keys
from tests.support.shard_data import HEIGHT, WIDTH, assert_same, save_image, write_mixed, write_scene


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("load")
    truth = write_mixed(root / "bop")
    bopkit.shard(root / "bop", root / "shards")
    return root, truth


@pytest.fixture(params=["bop", "shards"])
def source(request, mixed):
    return mixed[0] / request.param


def both(root):
    bopkit.shard(root / "bop", root / "shards")
    return root / "bop", root / "shards"


@pytest.mark.parametrize("split", ["train", "Test-Def"])
def test_samples_hold_exactly_what_was_written(source, mixed, split):
    data, truth = bopkit.load(source, split), mixed[1][split]
    assert len(data) == len(truth) and sorted(keys(data)) == sorted(truth)
    for sample in data:
        assert_same(sample, truth[sample["key"]])
        assert sample["conditions"].get("gain") == (5 * sample["scene_id"] if split == "train" else None)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "split", "count"), [("lmo", "test", 10), ("tudl-render", "train_render", 12)])
def test_real_datasets_load_alike_from_shards_and_folders(shared, tmp_path, name, split, count):
    dataset = shared / "bop" / name
    bopkit.shard(dataset, tmp_path / "shards")
    plain = {sample["key"]: sample for sample in bopkit.load(dataset, split)}
    samples = list(bopkit.load(tmp_path / "shards", split))
    assert len(samples) == len(plain) == count
    for sample in samples:
        assert_same(sample, plain[sample["key"]])
        scene, stem = dataset / split / f"{sample['scene_id']:06d}", f"{sample['im_id']:06d}"
        np.testing.assert_array_equal(sample["rgb"], Image.open(scene / f"rgb/{stem}.png"))
        assert ("depth" in sample) == (scene / f"depth/{stem}.png").exists()
        masks = [np.array(Image.open(path)) > 0 for path in sorted(scene.glob(f"mask_visib/{stem}_*"))]
        np.testing.assert_array_equal(sample.get("mask_visib", []), masks)


def test_fields_choose_the_images(source):
    samples = {s["key"]: s for s in bopkit.load(source, "train", fields=["mask"])}
    assert not any(s.keys() & {"rgb", "gray", "depth", "mask_visib"} for s in samples.values())
    assert samples["000001_000000"]["mask"].shape == (0, HEIGHT, WIDTH)
    assert samples["000001_000006"]["mask"].shape == (12, HEIGHT, WIDTH)


def test_where_and_camera_select(source):
    def scenes(**choice):
        data = bopkit.load(source, "train", fields=[], **choice)
        assert len(data) == len(keys(data))
        return {(sample["scene_id"], sample["sensor"]) for sample in data}

    assert scenes(where={"light": "low"}) == {(1, ""), (2, "")}
    assert scenes(where={"light": "low", "gain": [10, 15]}) == {(2, "")}
    assert scenes(where={"light": "low", "gain": 15}, shuffle=True) == set()
    assert scenes(camera="left") == {(4, "left")}
    assert scenes(camera=["", "wide"], where={"light": "high"}) == {(3, ""), (4, "wide")}


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"split": "val"}, "no split 'val'. Choose from 'Test-Def', 'train'"),
        ({"fields": ["masks"]}, "'rgb', 'gray', 'depth', 'mask', 'mask_visib'"),
        ({"camera": "top"}, "'', 'left', 'right', 'wide'"),
        ({"where": {"smoke": 1}}, "no condition 'smoke'. Choose from 'gain', 'light'"),
        ({"where": {"gain": 7}}, "Choose from 5, 10, 15, 20"),
    ],
)
def test_unknown_names_list_the_valid_ones(source, choice, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        bopkit.load(source, **{"split": "train", **choice})


def test_undistorted_copies_are_left_out_where_the_original_is_there(tmp_path):
    for scene_id, sensor in ((1, ""), (1, "undist"), (2, "undist")):
        write_scene(tmp_path / "bop", "train", scene_id, [1], sensor=sensor)
    lens = {"image_width": 32, "image_height": 24, "projection_model_type": "x", "projection_params": [1, 2, 3]}
    cameras = {"0": {"cam_model": lens, "depth_scale": 1}}
    edit_json(tmp_path / "bop/train/000001/scene_camera.json", lambda table: table.update(cameras))
    save_image(tmp_path / "bop/train/000001/rgb/000000.png", np.full((HEIGHT, WIDTH), 7, "u1"))
    for source in both(tmp_path):
        first, second = bopkit.load(source, "train")
        assert (first["key"], second["key"]) == ("000001_000000", "000002_000000_undist")
        assert first["cam_model"] == lens and "cam_K" not in first
        np.testing.assert_array_equal(first["rgb"], np.full((HEIGHT, WIDTH, 3), 7, "u1"), strict=True)
        assert len(bopkit.load(source, "train", camera="undist")) == 2


def test_shuffled_epochs_are_exact_and_depend_on_seed_and_epoch(tmp_path):
    truth = {}
    for scene_id in range(10):
        truth |= write_scene(tmp_path / "bop", "train", scene_id, [0] * 4, images=["rgb.png"], gt=False)
    for source in both(tmp_path):
        data = bopkit.load(source, "train", shuffle=True)
        first = keys(data)
        assert first == keys(data) == keys(pickle.loads(pickle.dumps(data)))
        data.set_epoch(1)
        orders = [first, keys(data), keys(bopkit.load(source, "train", shuffle=True, seed=1))]
        assert len(set(map(tuple, orders))) == 3 and all(sorted(order) == list(truth) for order in orders)
        assert len({key[:6] for key in first[:8]}) > 2


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(flip_a_byte, "checksum"), (lambda path: os.truncate(path, 1024), "cut short"), (os.remove, "missing")],
)
def test_a_damaged_sample_names_its_shard_and_key(mixed, tmp_path, damage, cause):
    shards = shutil.copytree(mixed[0] / "shards", tmp_path / "shards")
    damage(shards / "train/shard-000001.tar")
    with pytest.raises(bopkit.DataError, match=cause) as caught:
        list(bopkit.load(shards, "train"))
    assert "shard-000001.tar" in str(caught.value)
    assert read_json(shards / "train/key_to_shard.json")[caught.value.place] == 1


def test_a_damaged_index_is_an_error(mixed, tmp_path):
    shards = shutil.copytree(mixed[0] / "shards", tmp_path / "shards")
    flip_a_byte(shards / "train/index.zst")
    with pytest.raises(bopkit.DataError, match=r"index\.zst"):
        bopkit.load(shards, "train")


def test_lost_conditions_are_an_error(mixed, tmp_path):
    shards = shutil.copytree(mixed[0] / "shards", tmp_path / "shards")
    (shards / "splits/train.json").unlink()
    with pytest.raises(bopkit.DataError, match=r"train\.json: the file is missing"):
        bopkit.load(shards, "train")


@pytest.mark.slow
def test_sharding_loading_and_streaming_import_nothing_heavy(mixed, tmp_path, hub):
    def imported(call, *arguments):
        command = [sys.executable, "-c", f"import sys, bopkit; {call}; print(*sys.modules)", *arguments]
        modules = set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())
        assert "numpy" in modules
        return modules & {"numba", "scipy", "cv2", "trimesh", "webdataset", "torch", "bopkit.labels", "httpx2"}

    for_the_cards_preview = {"cv2", "bopkit.labels"}
    assert imported("bopkit.shard(*sys.argv[1:])", mixed[0] / "bop", tmp_path / "shards") <= for_the_cards_preview
    hub.put_folder("lab/mixed", tmp_path / "shards")
    assert imported("list(bopkit.load(sys.argv[1], 'train'))", tmp_path / "shards") == set()
    assert imported("list(bopkit.load(sys.argv[1], 'train'))", "hf://datasets/lab/mixed") == {"httpx2"}
