"""Other libraries read a shard folder by what its card and its Croissant file declare."""

import json
import re
import shutil
from itertools import product

import numpy as np
import pytest

import bopkit
from tests.support import edit_json, read_json
from tests.support.shard_data import HEIGHT, WIDTH, save_image, save_json, write_mixed, write_scene

FISHEYE = {
    "projection_model_type": "CameraModelType.FISHEYE624",
    "projection_params": [20.5, 16, 12, *(np.random.default_rng(0).normal(size=12) * 1e-12).tolist()],
    "image_width": WIDTH,
    "image_height": HEIGHT,
}


@pytest.fixture(scope="module", params=[None, "zstd"])
def mixed(tmp_path_factory, request):
    root = tmp_path_factory.mktemp("card")
    truth = write_mixed(root / "bop")
    extras = {"note": "x", "grid": [[1, 2], [3.5]], "more": {"on": True}, "rows": [[{"a": 1}]], "none": []}
    edit_json(root / "bop/train/000001/scene_camera.json", lambda cameras: cameras["7"].update(extras))
    fisheye = {"cam_model": FISHEYE, "depth_scale": 1, "timestamp_ns": 2**60 + 1}
    edit_json(root / "bop/train/000004/scene_camera_wide.json", lambda cameras: cameras.update({"0": fisheye}))
    bopkit.shard(root / "bop", root / "shards", codec=request.param)
    return root, truth


def stored_entry(split, true, kind):
    tail = f"_{true['sensor']}" if true["sensor"] else ""
    return read_json(split / f"{true['scene_id']:06d}/scene_{kind}{tail}.json")[str(true["im_id"])]


def assert_masks(member, masks):
    assert list(member) == [str(index) for index in range(len(masks))]
    for rle, mask in zip(member.values(), masks, strict=True):
        pixels = np.repeat(np.arange(len(rle["counts"])) % 2, rle["counts"])
        np.testing.assert_array_equal(pixels.reshape(rle["size"], order="F"), mask)


def without_none(document):
    return {key: value for key, value in document.items() if value is not None}


@pytest.mark.parametrize("streaming", [True, False])
def test_datasets_returns_exactly_our_values(mixed, tmp_path, streaming):
    import datasets

    root, truth = mixed
    loaded = datasets.load_dataset(str(root / "shards"), streaming=streaming, cache_dir=str(tmp_path))
    assert [row["gt.json"] for row in loaded["Test_Def"]] == [None, None]
    rows = list(loaded["train"])
    assert sorted(row["__key__"] for row in rows) == sorted(truth["train"])
    for row in rows:
        true = truth["train"][row["__key__"]]
        stored = {kind: stored_entry(root / "bop/train", true, kind) for kind in ("camera", "gt", "gt_info")}
        images = {name.partition(".")[0]: value for name, value in without_none(row).items()}
        assert without_none(row["camera.json"]) == stored["camera"]
        assert (row["gt.json"], row["gt_info.json"]) == (stored["gt"], stored["gt_info"])
        picture = images.get("rgb") or images["gray"]
        np.testing.assert_array_equal(picture, true.get("rgb", true.get("gray")))
        if "mask" in true:
            np.testing.assert_array_equal(np.array(images["depth"]) * stored["camera"]["depth_scale"], true["depth"])
            assert_masks(row["mask.json"], true["mask"])
            assert_masks(row["mask_visib.json"], true["mask_visib"])


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("codec", [None, "zstd"])
def test_datasets_returns_each_member_of_a_grouped_sweep(tmp_path, codec, streaming):
    import datasets

    truth = write_sweep(tmp_path / "bop")
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", grouped=True, codec=codec)
    rows = datasets.load_dataset(str(tmp_path / "shards"), split="var", streaming=streaming, cache_dir=str(tmp_path))
    rgb, depth = ("tiff", "tiff") if codec else ("png", "png")
    seen = []
    for row in rows:
        im_id = int(row["__key__"][7:])
        for scene in row["scenes.json"]:
            seen.append(key := f"{scene['scene_id']:06d}_{im_id:06d}")
            true, mode = truth[key], scene["depth_mode"]
            stored = {kind: stored_entry(tmp_path / "bop/var", true, kind) for kind in ("camera", "gt", "gt_info")}
            assert [row["camera.json"], row["gt.json"], row[f"gt_info.{mode}.json"]] == list(stored.values())
            np.testing.assert_array_equal(row[f"rgb.{scene['rgb'].lower()}.{rgb}"], true["rgb"])
            depth_mm = np.array(row[f"depth.{mode}.{depth}"]) * stored["camera"]["depth_scale"]
            np.testing.assert_array_equal(depth_mm, true["depth"])
            assert_masks(row["mask.json"], true["mask"])
            assert_masks(row[f"mask_visib.{mode}.json"], true["mask_visib"])
    assert sorted(seen) == sorted(truth)
    run_snippets(tmp_path / "shards", truth)


def write_sweep(root):
    """Four scenes that share their poses: two colour settings by two depth modes."""
    first = write_scene(root, "var", 0, [0, 12, 1])
    truth, scenes = {}, []
    for scene_id, (rgb, mode) in enumerate(product(("AE", "E9G16"), (0, 1))):
        scene = root / f"var/{scene_id:06d}"
        if scene_id:
            shutil.copytree(root / "var/000000", scene)
        for im_id, true in enumerate(first.values()):
            pixels = save_image(scene / f"rgb/{im_id:06d}.png", true["rgb"] // len(rgb))
            steps = save_image(scene / f"depth/{im_id:06d}.png", np.full((HEIGHT, WIDTH), 60001 + mode, np.uint16))
            own = {"scene_id": scene_id, "rgb": pixels, "depth": steps * (1 if im_id < 2 else 0.25)}
            truth[f"{scene_id:06d}_{im_id:06d}"] = true | own
        conditions = {"brightness": 50, "rgb": rgb, "depth_mode": mode}
        scenes.append({"scene_id": scene_id, "samples": 3, "sequence": "one", "conditions": conditions})
    grid = {"sequences": "test", "brightness": [50], "rgb": ["AE", "E9G16"], "depth_mode": [0, 1]}
    save_json(root / "splits/var.json", {"name": "var", "samples": 12, "grid": grid, "scenes": scenes})
    return truth


def run_snippets(folder, keys):
    snippets = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    assert len(snippets) == 3
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for snippet in snippets:
            exec(snippet, names := {})
            assert names["sample"].get("key", names["sample"].get("__key__")) in keys


def test_the_snippets_run(mixed):
    run_snippets(mixed[0] / "shards", mixed[1]["train"])


def test_a_sweeps_card_has_its_grid(tmp_path):
    write_sweep(tmp_path / "bop")
    bopkit.shard(tmp_path / "bop", tmp_path / "shards")
    assert "| var | 50 | AE, E9G16 | 0, 1 | 4 | 3 |" in (tmp_path / "shards/README.md").read_text(encoding="utf-8")


def test_croissant_records_hold_our_values(mixed, tmp_path, monkeypatch):
    import mlcroissant
    from etils import epath

    monkeypatch.setattr("mlcroissant._src.operation_graph.operations.extract.EXTRACT_PATH", epath.Path(tmp_path))
    root, truth = mixed
    dataset = mlcroissant.Dataset(root / "shards/croissant.json")
    assert dataset.metadata.name == "a: <b>|$c"

    def records(name):
        return {row[f"{name}/key"].decode(): row[f"{name}/content"] for row in dataset.records(name)}

    train = truth["train"]
    assert records("Test_Def-camera.json").keys() == truth["Test-Def"].keys()
    poses = {key: json.loads(text) for key, text in records("train-gt.json").items()}
    assert poses == {key: stored_entry(root / "bop/train", true, "gt") for key, true in train.items()}
    depths = records(next(each.id for each in dataset.metadata.record_sets if each.id.startswith("train-depth")))
    assert depths.keys() == {key for key, true in train.items() if "depth" in true}
    for key, image in depths.items():
        scale = stored_entry(root / "bop/train", train[key], "camera")["depth_scale"]
        np.testing.assert_array_equal(np.array(image) * scale, train[key]["depth"])
