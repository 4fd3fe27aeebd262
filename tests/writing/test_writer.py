"""`bopkit.Writer`, against closed-form boxes, `convert`, and the datasets that it copies."""

import gc
import multiprocessing
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import trimesh

import bopkit
from bopkit import BopkitError
from tests.support import fisheye_truth, read_json, tree_hashes
from tests.support.sweeps import write_sweep
from tests.support.truth import BOXES, HEIGHT, IDS, WIDTH, K, box_depth, random_poses, write_raw

ROOT = Path(__file__).parents[2]
SNIPPETS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/writer.md").read_text(), re.DOTALL)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_sample(seed):
    rng = np.random.default_rng(seed)
    poses = random_poses(rng)
    depths = np.array([box_depth(BOXES[name], pose) for name, pose in poses.items()])
    return {
        "rgb": rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8),
        "depth": np.where(depths > 0, depths, 900.0).min(axis=0),
        "cam_K": K.copy(),
        "obj_id": np.array(list(IDS.values())),
        "cam_R_m2c": np.array([pose[:3, :3] for pose in poses.values()]),
        "cam_t_m2c": np.array([pose[:3, 3] for pose in poses.values()]),
    }


SAMPLES = [make_sample(seed) for seed in range(3)]
POSE_KEYS = ("obj_id", "cam_R_m2c", "cam_t_m2c")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes")
    for name, bounds in BOXES.items():
        trimesh.creation.box(bounds=bounds).apply_scale(0.001).export(folder / f"{name}.obj")
    return {obj_id: folder / f"{name}.obj" for name, obj_id in IDS.items()}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def new_writer(out, models, **options):
    return bopkit.Writer(out, **{"models": models, "model_unit": "m", "name": "sim", "workers": 1, **options})


def write(out, models, samples=SAMPLES, split="train", **options):
    with new_writer(out, models, **options) as writer:
        for im_id, sample in enumerate(samples):
            writer.add(split, 4, im_id, **sample)
    return writer.result


def every_sample(root, split):
    stored = bopkit.open(root).splits[split]
    return sorted(
        bopkit.load(root, split, fields=stored.fields, camera=stored.cameras), key=lambda sample: sample["key"]
    )


def copy(source, out, change=lambda split, sample: (split, sample), **options):
    store = bopkit.open(source)
    with bopkit.Writer(out, **{"models": store.objects, "workers": 1, **options}) as writer:
        for name in store.splits:
            for split, sample in filter(None, (change(name, sample) for sample in every_sample(source, name))):
                writer.add(split, **sample)
    return writer.result


def assert_same_samples(source, out):
    for split in bopkit.open(source).splits:
        for old, new in zip(every_sample(source, split), every_sample(out, split), strict=True):
            np.testing.assert_equal(dict(new), dict(old))


def test_what_was_added_is_what_loads(out, models):
    result = write(out, models, license="mit")
    assert result.samples == {"train": 3} and result.report.ok and bopkit.validate(out, full=True, workers=1).ok
    assert (bopkit.open(out).info.license, bopkit.open(out).objects[7].name) == ("mit", "post")
    for given, loaded in zip(SAMPLES, every_sample(out, "train"), strict=True):
        for key in ("rgb", "cam_K", *POSE_KEYS):
            np.testing.assert_array_equal(loaded[key], given[key])
        np.testing.assert_allclose(loaded["depth"], given["depth"], atol=0.051)
        assert np.array_equal(loaded["mask_visib"].any(axis=0), given["depth"] < 900)


def test_order_reused_buffers_lists_and_alpha_change_no_byte(out, models, tmp_path):
    write(tmp_path / "plain", models)
    buffers = {key: np.empty_like(value) for key, value in SAMPLES[0].items()}
    with new_writer(out, models) as writer:
        for key, buffer in buffers.items():
            buffer[...] = SAMPLES[2][key]
        writer.add("train", np.int64(4), 2, **buffers)
        for buffer in buffers.values():
            buffer.fill(1)
        writer.add(split="train", scene_id=4, im_id=0, **{key: value.tolist() for key, value in SAMPLES[0].items()})
        odd = {
            "rgb": np.dstack([SAMPLES[1]["rgb"], SAMPLES[0]["rgb"][..., 0]]),
            "depth": SAMPLES[1]["depth"][..., None],
        }
        writer.add("train", 4, 1, **SAMPLES[1] | odd | {"im_id": 9, "mask": None})
    assert tree_hashes(out) == tree_hashes(tmp_path / "plain")


@pytest.mark.slow
def test_tensors_give_the_same_bytes(out, models, tmp_path):
    torch = pytest.importorskip("torch")
    write(tmp_path / "plain", models)
    tensors = [{key: torch.tensor(value) for key, value in sample.items()} for sample in SAMPLES]
    tensors[0]["cam_R_m2c"] = list(tensors[0]["cam_R_m2c"].requires_grad_())
    write(out, models, tensors)
    assert tree_hashes(out) == tree_hashes(tmp_path / "plain")


def test_a_scene_has_one_depth_scale_and_no_background(out, models):
    depths = [sample["depth"].copy() for sample in SAMPLES]
    depths[0][0, :5] = np.nan, np.inf, -np.inf, 1e6, -1
    depths[1][0, 0] = 9000
    result = write(out, models, [sample | {"depth": depth} for sample, depth in zip(SAMPLES, depths, strict=True)])
    assert {entry["depth_scale"] for entry in read_json(out / "train/000004/scene_camera.json").values()} == {0.2}
    depths[0][0, :5] = 0
    np.testing.assert_allclose([sample["depth"] for sample in every_sample(out, "train")], depths, atol=0.151)
    assert ["in 1 frame, depth from 65.5 m" in line for line in result.warnings] == [True]


GOOD = SAMPLES[0]
MISTAKES = [
    ({"rgb": GOOD["rgb"] / 255}, "holds floats"),
    ({"rgb": GOOD["rgb"].transpose(2, 0, 1)}, r"shape \(3, 72, 96\)"),
    ({"rgb": GOOD["rgb"].astype(int) * 2}, "Give 0 to 255"),
    ({"rgb": "0.png"}, "array of pixels"),
    ({"rgb": None, "depth": None}, "no image"),
    ({"depth": GOOD["depth"] / 1000}, "cannot be millimetres"),
    ({"depth": np.where(GOOD["depth"] < 900, GOOD["depth"] / 1000, 1000)}, "cannot be millimetres"),
    ({"depth": GOOD["depth"] / 1000, **dict.fromkeys(POSE_KEYS)}, "cannot be millimetres"),
    ({"depth": -GOOD["depth"]}, "negative"),
    ({"depth": GOOD["depth"][::2]}, "differ in size"),
    ({"cam_t_m2c": GOOD["cam_t_m2c"] / 1000}, "cam_t_m2c in millimetres"),
    ({"cam_t_m2c": GOOD["cam_t_m2c"] * np.nan}, "finite"),
    ({"cam_t_m2c": GOOD["cam_t_m2c"].T}, "one for each"),
    ({"cam_R_m2c": GOOD["cam_R_m2c"] * 2}, "not a rotation"),
    ({"cam_R_m2c": None}, "no cam_R_m2c"),
    ({"obj_id": [2, 3]}, "no model for the object 3"),
    ({"obj_id": [2, 7.5]}, "whole number"),
    ({"cam_K": K.T}, "skew"),
    ({"cam_K": None}, "one camera"),
    ({"cam_k": K}, "Did you mean cam_K"),
    ({"crop_T_image": np.eye(3)}, "crop"),
    ({"mask_visib": np.stack([GOOD["depth"]] * 2)}, "several values"),
    ({"mask_visib": GOOD["depth"] < 900}, "one for each"),
    ({"sensor": "../x"}, "cannot be called"),
    ({"split": "../x"}, "cannot be called"),
    ({"im_id": -1}, "whole number"),
    ({"im_id": 0}, "train/000004, image 0: this frame has been added already"),
    ({"conditions": {"light": [1, 2]}}, "the condition 'light'"),
    ({"conditions": {"light": "dim"}}, "earlier frame"),
    (dict.fromkeys(POSE_KEYS), "only some frames"),
]


def test_a_bad_frame_is_refused_at_once_and_leaves_no_trace(out, models):
    with new_writer(out, models) as writer:
        writer.add("train", 4, 0, **GOOD, conditions={"light": np.str_("bright")})
        for change, message in MISTAKES:
            with pytest.raises(BopkitError, match=message):
                writer.add(**{"split": "train", "scene_id": 4, "im_id": 1, **GOOD, **change})
    assert writer.result.samples == {"train": 1} and bopkit.open(out).splits["train"].conditions == {
        "light": ["bright"]
    }
    with pytest.raises(BopkitError, match="closed"):
        writer.add("train", 4, 1, **GOOD)


def test_any_value_for_any_key_is_taken_or_refused_in_words(out, models):
    values = ["", "x", b"x", -1, 1.5, np.nan, 10**30, True, [], [[]], [1, [2]], {}, {1: 2}, object(), np.zeros((0, 3))]
    keys = [*GOOD, "split", "scene_id", "im_id", "sensor", "conditions", "mask", "instance_id", "timestamp_ns", "gray"]
    refused = 0
    with pytest.raises(KeyboardInterrupt), new_writer(out, models) as writer:
        for im_id, key in enumerate([*keys, "cam_R_w2c", "unlabelled_obj_ids", "cam_model"]):
            for value in values:
                camera = {"cam_K": None} if key == "cam_model" else {}
                try:
                    writer.add(**{"split": "train", "scene_id": 0, "im_id": im_id, **GOOD, **camera, key: value})
                except BopkitError:
                    refused += 1
        raise KeyboardInterrupt
    assert refused > 250 and not out.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_unit": None}, "does not guess units"),
        ({"model_unit": "mm"}, "too small to be seen. Check model_unit"),
        ({"licence": "mit"}, "no argument 'licence'"),
        ({"license": 4}, "license"),
        ({"private_splits": "tset"}, "private_splits names tset"),
        ({"samples": []}, "no frame was added"),
    ],
)
def test_wrong_arguments_are_named(out, models, options, message):
    with pytest.raises(BopkitError, match=message):
        write(out, models, **options)
    assert not out.exists()


def test_poses_that_miss_their_depth_fail_the_closing_check(out, models):
    with pytest.raises(bopkit.DataError, match=r"written, but is not valid.*bopkit validate"):
        write(out, models, [sample | {"cam_t_m2c": sample["cam_t_m2c"] * (1, -1, -1)} for sample in SAMPLES])


def test_cameras_masks_and_scenes_without_ground_truth(out, models):
    half = (box_depth(BOXES["brick"], random_poses(np.random.default_rng(0))["brick"]) > 0) & (np.arange(WIDTH) > 45)
    one = {key: GOOD[key][0] for key in POSE_KEYS}
    described = {**models, 2: {"model": models[2], "name": "tin", "symmetries_continuous": [{"axis": np.eye(3)[2]}]}}
    with new_writer(out, described, jpeg=True, private_splits="val") as writer:
        writer.add("val", 0, 5, rgb=GOOD["rgb"], cam_K=K, **one, mask_visib=half * 255, sensor="left", timestamp_ns=7)
        writer.add("val", 0, 5, gray=np.uint16(GOOD["depth"]), cam_K=K, **dict.fromkeys(POSE_KEYS, ()), sensor="right")
        writer.add("test", 0, 0, rgb=GOOD["rgb"], cam_K=K)
    (left, right), (bare,), store = every_sample(out, "val"), every_sample(out, "test"), bopkit.open(out)
    assert np.array_equal(left["mask_visib"], [half]) and left["timestamp_ns"] == 7
    assert np.array_equal(right["gray"], np.uint16(GOOD["depth"])) and len(right["obj_id"]) == 0
    assert "obj_id" not in bare and (out / "test/000000/rgb/000000.jpg").exists()
    assert len(store.objects["tin"].symmetries) == 315 and store.splits["val"].is_private


def test_a_repeat_writes_nothing_and_a_failure_changes_nothing(out, models):
    write(out, models)
    before = tree_hashes(out)
    assert write(out, models).frames_written == 0
    with pytest.raises(TypeError):
        write(out, models, [SAMPLES[1], None])
    with pytest.raises(BopkitError, match=r"without test/000004.*merge"):
        write(out, models, split="test")
    forgotten = new_writer(out, models)
    forgotten.add("train", 4, 0, **SAMPLES[1])
    with pytest.warns(UserWarning, match="never closed"):
        del forgotten
        gc.collect()
    assert tree_hashes(out) == before
    assert (
        write(out, models, SAMPLES[:2]).samples == {"train": 2} and not (out / "train/000004/rgb/000002.png").exists()
    )


@pytest.mark.slow
def test_workers_start_during_a_long_loop_and_end_with_a_failure(out, models):
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyError), new_writer(out, models, workers=2) as writer:
        for im_id in range(70):
            writer.add("train", 0, im_id, **SAMPLES[0])
        workers = set(multiprocessing.active_children()) - before
        raise KeyError
    assert len(workers) == 2 and not any(worker.is_alive() for worker in workers)


def test_no_dataset_is_completed_without_a_frame_that_could_not_be_stored(out, models, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("bopkit.writing.writer.spool.write_bytes", full)
    with pytest.raises(OSError, match="No space"):
        write(out, models)
    assert not out.exists()


@pytest.mark.slow
def test_added_frames_do_not_stay_in_memory(out, models):
    with pytest.raises(KeyboardInterrupt), new_writer(out, models) as writer:
        tracemalloc.start()
        for im_id in range(300):
            writer.add("train", 0, im_id, **GOOD)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        raise KeyboardInterrupt
    assert peak < 60 * (GOOD["rgb"].nbytes + GOOD["depth"].nbytes)


@pytest.mark.slow
def test_the_first_example_needs_no_main_guard_and_survives_a_kill(tmp_path):
    trimesh.creation.box(bounds=BOXES["brick"]).apply_scale(0.001).export(tmp_path / "mug.obj")
    setup = f"""
import os, sys
sys.path.insert(0, {str(ROOT)!r})
from tests.support.truth import *
def simulate():
    pose = random_poses(np.random.default_rng(0))["brick"]
    for index in range(100):
        if index == int(sys.argv[1]):
            os._exit(9)
        yield np.full((HEIGHT, WIDTH, 3), index, np.uint8), box_depth(BOXES["brick"], pose), pose[:3, :3], pose[:3, 3]
"""
    (tmp_path / "script.py").write_text(setup + SNIPPETS[0])
    assert subprocess.run([sys.executable, "script.py", "50"], cwd=tmp_path).returncode == 9
    with pytest.raises(BopkitError):
        bopkit.open(tmp_path / "sim")
    assert subprocess.check_output([sys.executable, "script.py", "-1"], cwd=tmp_path).strip() == b"{'train': 100}"
    assert [sample["rgb"][0, 0, 0] for sample in bopkit.load(tmp_path / "sim", "train")] == list(range(100))


@pytest.mark.slow
def test_the_documented_copy_of_real_data_scores_the_same(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bopkit.convert(shared / "bop/lmo", "blurry", workers=1)
    exec(SNIPPETS[-1], {"deblur": lambda rgb: 255 - rgb})
    rng, samples = np.random.default_rng(0), every_sample("blurry", "test")
    estimates = [
        {**{key: sample[key] for key in ("scene_id", "im_id")}, "score": 1.0}
        | dict(zip(POSE_KEYS, (obj_id, rotation, t_mm + rng.normal(0, 10, 3)), strict=True))
        for sample in samples
        for obj_id, rotation, t_mm in zip(*(sample[key] for key in POSE_KEYS), strict=True)
    ]
    bopkit.write_results("mine_lmo-test.csv", estimates)
    old, new = (
        bopkit.evaluate(name, "mine_lmo-test.csv", metrics=["mssd", "mspd", "ad"], workers=1)["overall"]
        for name in ("blurry", "deblurred")
    )
    assert old == new and 0.1 < old["ar_mssd"] < 0.9
    assert np.array_equal(every_sample("deblurred", "test")[0]["rgb"], 255 - samples[0]["rgb"])
    old, new = (tree_hashes(tmp_path / name) for name in ("blurry", "deblurred"))
    assert old.keys() == new.keys()
    assert all(old[name] == new[name] for name in old if re.search("targets|models|gt.json|gt_info|dataset_info", name))


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    write_raw(folder / "raw", sequences=("a", "b"))
    (folder / "raw/sequences.csv").write_text("sequence,split,light\na,train,dim\nb,test,bright\n")
    (folder / "raw/capture.toml").write_text('private_splits = ["test"]\n' + (folder / "raw/capture.toml").read_text())
    (folder / "raw/LICENSE").write_text("Terms")
    bopkit.convert(folder / "raw", folder / "dataset", workers=1)
    return folder / "dataset"


def test_an_unchanged_copy_equals_its_source(private, out):
    copy(private, out, name="boxes")
    assert_same_samples(private, out)
    old, new = tree_hashes(private), tree_hashes(out)
    assert old.keys() == new.keys() and bopkit.open(out).splits["test"].is_private
    assert [name for name in old if old[name] != new[name] and not re.search("/rgb/|/depth/|accuracy", name)] == []


@pytest.mark.parametrize("from_paths", [False, True])
def test_private_poses_stay_private_under_other_names_and_ids(private, out, from_paths):
    def disguise(split, sample):
        return f"other_{split}", sample | {"scene_id": 50, "im_id": 10 + sample["im_id"], "key": None}

    options = {"models": bopkit.open(private).models, "model_unit": "mm"} if from_paths else {}
    result = copy(private, out, disguise, **options)
    assert [name for name, split in bopkit.open(out).splits.items() if split.is_private] == ["other_test"]
    assert "other_test is private" in result.warnings[0]


def test_changed_poses_get_new_labels_and_dropped_depth_does_not(private, out):
    def change(split, sample):
        kept = {key: value for key, value in sample.items() if key not in ("depth", "mask", "mask_visib")}
        return split, kept | ({"cam_t_m2c": sample["cam_t_m2c"] * 2} if split == "train" else {})

    copy(private, out, change)
    (old_train, old_test), (train, test) = (
        [every_sample(root, n)[0] for n in ("train", "test")] for root in (private, out)
    )
    assert train["mask"].sum() == pytest.approx(old_train["mask"].sum() / 4, rel=0.2)
    assert train["bbox_obj"][0, 2] < old_train["bbox_obj"][0, 2] and train["conditions"] == {"light": "dim"}
    np.testing.assert_equal(test["mask_visib"], old_test["mask_visib"])


def test_borrowed_models_bring_no_targets_or_licence(private, out):
    with bopkit.Writer(out, models=bopkit.open(private).objects, workers=1) as writer:
        writer.add("train", 0, 0, **GOOD | {"depth": None, "cam_R_m2c": SAMPLES[1]["cam_R_m2c"]})
    store = bopkit.open(out)
    assert store.info.license is None and store.splits["train"].conditions == {} and not (out / "LICENSE").exists()


@pytest.mark.slow
def test_a_sweep_stays_a_sweep_or_says_why_not(tmp_path, out):
    grid, source = ((9,), (16, 48), (0, 1), (16, 48)), tmp_path / "sweep"
    write_sweep(tmp_path / "raw", {"train": grid, "test": grid}, config="")
    bopkit.convert(tmp_path / "raw", source, settling_check=False, workers=1)
    bopkit.shard(source, tmp_path / "shards", workers=1)
    assert copy(tmp_path / "shards", out).warnings == []
    assert_same_samples(source, out)
    assert read_json(out / "splits/train.json") == read_json(source / "splits/train.json")
    inodes = [{path.stat().st_ino for path in root.glob("*/*/depth/*")} for root in (source, out)]
    assert len(inodes[1]) <= len(inodes[0])
    bopkit.shard(out, tmp_path / "grouped", grouped=True, workers=1)
    first = min(bopkit.open(source).splits["train"].scene_ids)
    result = copy(
        source,
        tmp_path / "part",
        lambda split, sample: (split, sample["scene_id"]) != ("train", first) and (split, sample),
    )
    assert "no longer a whole sweep" in result.warnings[0]


@pytest.mark.slow
def test_a_fisheye_and_its_pinhole_version_are_copied(tmp_path, out):
    fisheye_truth.write_published(tmp_path / "raw", (("val", 41),))
    bopkit.convert(tmp_path / "raw", tmp_path / "ego", workers=1)
    copy(tmp_path / "ego", out)
    assert "cam_model" in every_sample(out, "val")[0]
    assert_same_samples(tmp_path / "ego", out)
    bopkit.shard(out, tmp_path / "shards", workers=1)
    assert_same_samples(out, tmp_path / "shards")
