import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zlib

import numpy as np
import pytest
import zstandard
from PIL import Image

import bopkit
from bopkit import schemas
from bopkit.codecs.run_lengths import decode_masks, encode_masks
from bopkit.geometry.masks import Mask
from bopkit.shards.manifest import read_manifest
from tests.support import edit_json, read_json, run_cli, tree_hashes, tree_times
from tests.support.shard_data import save_image, save_json, write_mixed, write_scene


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    truth = write_mixed(root / "bop")
    save_json(root / "bop/camera_left.json", dict.fromkeys(("width", "height", "fx", "fy", "cx", "cy"), 1))
    save_json(root / "bop/test_targets_bop19.json", [])
    save_image(root / "bop/models/t/x.png", np.ones((2, 2, 3), "u1"))
    (root / "bop/models/obj_000001.ply").write_text("ply\ncomment TextureFile t/x.png\nend_header\n")
    for name in ("notes.txt", "models/.DS_Store"):
        save_json(root / "bop" / name, "private")
    bopkit.shard(root / "bop", root / "shards")
    return root, truth


@pytest.fixture
def small(tmp_path):
    for scene_id in (1, 2, 3, 4):
        write_scene(tmp_path / "bop", "train", scene_id, [2] + [0] * 15, images=["rgb.png"])
    return tmp_path / "bop"


def tars(folder, split="train"):
    return sorted(map(str, (folder / split).glob("*.tar")))


def test_webdataset_pillow_and_pycocotools_read_every_sample(mixed):
    import webdataset
    from pycocotools import mask as coco

    root, truth = mixed
    samples = list(webdataset.WebDataset(tars(root / "shards"), shardshuffle=False))
    assert sorted(sample["__key__"] for sample in samples) == sorted(truth["train"])
    for sample in samples:
        true = truth["train"][sample["__key__"]]
        picture = "gray.tiff" if true["sensor"] else "rgb.jpg" if true["scene_id"] == 2 else "rgb.png"
        image = Image.open(io.BytesIO(sample[picture]))
        assert Image.registered_extensions()[os.path.splitext(picture)[1]] == image.format
        np.testing.assert_array_equal(image, true[picture.split(".")[0]])
        if "depth" in true:
            depth = np.array(Image.open(io.BytesIO(sample["depth.png"]), formats=["PNG"]))
            np.testing.assert_array_equal(depth * json.loads(sample["camera.json"])["depth_scale"], true["depth"])
        assert [pose["cam_t_m2c"] for pose in json.loads(sample["gt.json"])] == true["cam_t_m2c"].tolist()
        for kind in {"mask", "mask_visib"} & true.keys():
            runs = json.loads(sample[f"{kind}.json"])
            assert list(runs) == [str(index) for index in range(len(true[kind]))]
            for rle, mask in zip(runs.values(), true[kind], strict=True):
                np.testing.assert_array_equal(coco.decode(coco.frPyObjects(rle, *rle["size"])), mask)


DECODE_WITH_TOOLKIT = """
import sys, tarfile, numpy as np
from bop_toolkit_lib.dataset.bop_webdataset import decode_sample
samples, arrays = {}, {}
for path in sys.argv[2:]:
    with tarfile.open(path) as tar:
        for member in tar:
            key, name = member.name.split(".", 1)
            samples.setdefault(key, {"__key__": key, "__url__": path})[name] = tar.extractfile(member).read()
for key, s in samples.items():
    masks = s.get("mask.json", b"{}") != b"{}"  # it cannot stack no masks
    gray, suffix = "gray.tiff" in s, ".jpg" if "rgb.jpg" in s else ".png"
    d = decode_sample(s, True, not gray, gray, "depth.png" in s, True, True, masks, masks, rgb_suffix=suffix)
    for name in ("im_rgb", "im_gray", "im_depth", "mask", "mask_visib"):
        if d.get(name) is not None:
            arrays[key + "." + name.replace("im_", "")] = d[name]
    arrays[key + ".cam_R_m2c"] = np.reshape([pose["cam_R_m2c"] for pose in d["gt"]], (-1, 3, 3))
np.savez(sys.argv[1], **arrays)
"""


@pytest.mark.skipif("BOP_TOOLKIT" not in os.environ, reason="BOP_TOOLKIT does not name a bop_toolkit checkout")
def test_bop_toolkit_decodes_every_sample(mixed, tmp_path):
    root, truth = mixed
    python = os.environ.get("BOP_TOOLKIT_PYTHON", sys.executable)
    command = [python, "-c", DECODE_WITH_TOOLKIT, tmp_path / "out.npz", *tars(root / "shards")]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": os.environ["BOP_TOOLKIT"]})
    with np.load(tmp_path / "out.npz") as decoded:
        for key, true in truth["train"].items():
            for name in {"rgb", "gray", "depth", "mask", "mask_visib", "cam_R_m2c"} & true.keys():
                if len(true[name]):
                    np.testing.assert_array_equal(decoded[f"{key}.{name}"], true[name])


def test_the_manifest_lists_every_file_but_the_card(mixed):
    root, _ = mixed
    listed, found = read_json(root / "shards/manifest.json")["files"], tree_hashes(root / "shards")
    assert found.keys() - listed.keys() == {"README.md", "manifest.json"}
    for name, entry in listed.items():
        assert entry == {"size": (root / "shards" / name).stat().st_size, "sha256": found[name]}
    made = ("train/", "Test-Def/", "preview.jpg", "croissant.json", "statistics.json", "figures/")
    copies = {name for name in listed if not name.startswith(made)}
    assert copies == {
        *("camera_left.json", "dataset_info.json", "models/obj_000001.ply", "models/t/x.png"),
        *("splits/train.json", "test_targets_bop19.json"),
    }
    assert {name: found[name] for name in copies}.items() <= tree_hashes(root / "bop").items()
    assert [bopkit.open(root / name).kind for name in ("shards", "bop")] == ["shards", "dataset"]


def test_the_index_reads_as_documented_and_agrees_with_the_tars(mixed):
    root, truth = mixed
    split = read_json(root / "shards/manifest.json")["splits"]["train"]
    key_to_shard = read_json(root / "shards/train/key_to_shard.json")
    schemas.require("key_to_shard", key_to_shard, "key_to_shard.json")
    with zstandard.open(root / "shards/train/index.zst") as file:
        stream = io.BytesIO(file.read())
    samples, instances = np.load(stream), np.load(stream)
    keys = []
    for row in samples:
        shard = split["shards"][row["shard"]]
        data = (root / "shards" / shard["path"]).read_bytes()[row["offset"] :][: row["size"]]
        assert zlib.crc32(data) == row["crc32"]
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            (key,) = {name.split(".")[0] for name in tar.getnames()}
        true = truth["train"][key]
        assert key_to_shard[key] == row["shard"]
        assert shard["sensor"] == split["sensors"][row["sensor"]] == true["sensor"]
        assert (row["scene_id"], row["im_id"]) == (true["scene_id"], true["im_id"])
        own, instances = np.split(instances, [row["instances"]])
        np.testing.assert_array_equal(own["obj_id"], true["obj_id"])
        np.testing.assert_array_equal(own["visib_fract"], true["visib_fract"].astype("f4"))
        keys.append(key)
    assert keys == list(key_to_shard) and set(keys) == set(truth["train"]) and not len(instances)


def test_run_lengths_come_back_as_they_went_in():
    rng = np.random.default_rng(0)
    for _ in range(400):
        pixels = rng.random(rng.integers(1, 7, 2)) < rng.choice([0, 0.1, 0.5, 0.9, 1])
        (mask,) = decode_masks(encode_masks([Mask.from_pixels(pixels)]), 1)
        np.testing.assert_array_equal(mask.pixels(), pixels)


@pytest.mark.parametrize(
    ("size", "counts"),
    [([2, 2], [1, 2]), ([2, 2], [5, -1]), ([2, 2], []), ([10**6] * 2, [10**12]), ([-2, -2], [4]), ([2, 2], "4")],
)
def test_bad_run_lengths_are_refused(size, counts):
    with pytest.raises(ValueError, match=r"mask 0|counts"):
        list(decode_masks(json.dumps({"0": {"size": size, "counts": counts}}).encode(), 1))


@pytest.mark.slow
def test_the_bytes_depend_on_neither_workers_nor_paths_nor_times(small, tmp_path):
    write_scene(small, "val", 9, [0] * 100, images=["gray.png"], gt=False)
    bopkit.shard(small, tmp_path / "first", workers=1)
    shutil.copytree(small, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    dirty_memory = os.environ | {"MALLOC_PERTURB_": "77"}
    result = run_cli("shard", tmp_path / "elsewhere", tmp_path / "second", "--workers", 2, env=dirty_memory)
    assert "164 samples in 10 shards" in result.stdout
    assert tree_hashes(tmp_path / "first") == tree_hashes(tmp_path / "second")


@pytest.mark.parametrize("seed", [0, 5])
def test_the_order_is_by_the_hash_of_seed_and_key(small, tmp_path, seed):
    bopkit.shard(small, tmp_path / "shards", seed=seed)
    keys = list(read_json(tmp_path / "shards/train/key_to_shard.json"))
    assert keys == sorted(keys, key=lambda key: hashlib.sha256(f"{seed}/{key}".encode()).digest())
    assert len(keys) == 64 and len({key[:6] for key in keys[:16]}) > 2


def test_shards_are_even_in_bytes(small, tmp_path):
    rng = np.random.default_rng(1)
    for path in sorted(small.glob("train/000001/rgb/*")):
        save_image(path, rng.integers(0, 255, (100, 100, 3), np.uint8))
    bopkit.shard(small, tmp_path / "shards", shard_size_mb=0.15)
    sizes = [os.path.getsize(path) for path in tars(tmp_path / "shards")]
    assert len(sizes) == 6 and max(abs(size - np.mean(sizes)) for size in sizes) < 35_000  # one sample


def test_a_repeat_writes_only_what_changed_and_drops_what_is_stale(small, tmp_path):
    shards = tmp_path / "shards"
    save_json(small / "camera.json", {})
    write_scene(small, "val", 1, [1])
    assert bopkit.shard(small, shards).written == 5
    before = tree_times(shards)
    assert bopkit.shard(small, shards).written == 0 and tree_times(shards) == before

    edit_json(small / "train/000002/scene_gt.json", lambda gt: gt["0"][0].update(obj_id=9))
    assert bopkit.shard(small, shards).written == 1
    os.remove(tars(shards)[0])
    assert bopkit.shard(small, shards).written == 1

    for folder in ("val", "train/000003", "train/000004"):
        shutil.rmtree(small / folder)
    (small / "camera.json").unlink()
    bopkit.shard(small, shards)
    bopkit.shard(small, tmp_path / "fresh")
    assert tree_hashes(shards) == tree_hashes(tmp_path / "fresh")


DIE_HALF_WAY = """
import os, sys, bopkit
def progress(stage, done, total):
    if stage == "sharding" and done > total / 3:
        os._exit(9)
bopkit.shard(*sys.argv[1:], workers=1, progress=progress)
"""


@pytest.mark.slow
def test_a_killed_run_shows_nothing_and_continues(small, tmp_path):
    shards = tmp_path / "shards"
    assert subprocess.run([sys.executable, "-c", DIE_HALF_WAY, small, shards]).returncode == 9
    assert tree_hashes(shards) == {}
    with pytest.raises(bopkit.BopkitError, match="has not finished"):
        bopkit.load(shards, "train")
    assert bopkit.shard(small, shards).written == 2
    bopkit.shard(small, tmp_path / "fresh")
    assert tree_hashes(shards) == tree_hashes(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: [next(s.glob(f"{k}/000001.*")).unlink() for k in ("rgb", "depth")], "image 1 has no picture"),
        (lambda s: (s / "mask/000000_000001.png").unlink(), "000000_000001.png: this mask is missing"),
        (lambda s: save_image(s / "mask/000000_000001.png", np.ones((3, 3), "u1")), "differs in size"),
        (lambda s: os.truncate(s / "rgb/000000.png", 200), "000000.png: cannot read this image"),
        (lambda s: (s / "scene_camera.json").unlink(), "scene_camera.json: the file is missing"),
        (lambda s: edit_json(s / "scene_camera.json", lambda c: c["0"].pop("depth_scale")), "no depth_scale"),
        (lambda s: shutil.copytree(s, s.with_name("1")), "same scene id"),
    ],
)
def test_broken_frames_are_errors_for_shard_and_load(tmp_path, damage, message):
    write_scene(tmp_path / "bop", "train", 1, [2, 1])
    damage(tmp_path / "bop/train/000001")
    with pytest.raises(bopkit.DataError, match=message):
        bopkit.shard(tmp_path / "bop", tmp_path / "shards")
    assert not (tmp_path / "shards/manifest.json").exists()
    with pytest.raises(bopkit.DataError, match=message):
        list(bopkit.load(tmp_path / "bop", "train"))


def test_depth_that_png_cannot_hold_is_refused(tmp_path):
    write_scene(tmp_path / "bop", "train", 1, [1], images=["depth.tif"])
    save_image(tmp_path / "bop/train/000001/depth/000000.tif", np.full((4, 4), 0.5, "f4"))
    with pytest.raises(bopkit.DataError, match="without loss"):
        bopkit.shard(tmp_path / "bop", tmp_path / "shards")


def test_images_that_no_scene_file_lists_are_reported(small, tmp_path):
    save_image(small / "train/000001/rgb/000099.png", np.ones((3, 3), "u1"))
    (warning,) = bopkit.shard(small, tmp_path / "shards").warnings
    assert "left out 1 image with no entry in scene_camera.json" in warning


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["splits"]["train"]["shards"][0].update(path="../x.tar"), "does not match"),
        (lambda m: m["splits"]["train"].update(samples=1), "do not add up"),
        (lambda m: m["files"].pop("train/index.zst"), "not among the files"),
        (lambda m: m.update(format_version=99), "Upgrade"),
    ],
)
def test_a_wrong_manifest_is_refused(mixed, tmp_path, change, message):
    shutil.copy(mixed[0] / "shards/manifest.json", tmp_path)
    edit_json(tmp_path / "manifest.json", change)
    with pytest.raises(bopkit.BopkitError, match=message):
        read_manifest(tmp_path)
