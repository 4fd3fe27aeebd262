"""`bopkit.decode` and `Dataset.webdataset`."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest
import webdataset

import bopkit
from tests.support.loading import DOCS, keys, load
from tests.support.shard_data import assert_same, write_mixed

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def raw(tars):
    return webdataset.WebDataset(sorted(map(str, tars)), shardshuffle=False)


def plain(sample):
    return {name: value for name, value in sample.items() if name != "__key__"}


@pytest.fixture
def torch():
    return __import__("torch") if os.environ.get("CI") else pytest.importorskip("torch")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    truth = write_mixed(root / "dataset")
    for codec in (None, "zstd"):
        bopkit.shard(root / "dataset", root / (codec or "plain"), codec=codec, workers=1)
    return root, truth


@pytest.mark.parametrize("kind", ["plain", "zstd"])
@pytest.mark.parametrize("split", ["train", "Test-Def"])
def test_every_kind_of_sample_is_what_was_written_and_what_load_gives(mixed, kind, split):
    root, truth = mixed[0] / kind, mixed[1][split]
    data, samples = bopkit.load(root, split), list(raw(root.glob(f"{split}/*.tar")).map(bopkit.decode))
    assert keys(samples) == keys(data) and len(samples) == len(truth)
    for sample in map(plain, samples):
        assert_same(sample, truth[sample["key"]])
        np.testing.assert_equal(sample, data[sample["key"]])


def conditions_in(samples):
    return {sample["scene_id"]: sample["conditions"] for sample in samples}


def test_conditions_come_from_the_folder_around_the_tar(mixed, tmp_path, monkeypatch, hub):
    root, true = mixed[0] / "plain", {i: {"light": "low" if i < 3 else "high", "gain": 5 * i} for i in (1, 2, 3, 4)}
    samples = list(raw(root.glob("train/*.tar")))
    monkeypatch.chdir(root / "train")
    hub.put_folder("lab/demo", root)
    served, bare = hub.serve_folder(root), hub.serve_folder(shutil.copytree(root / "train", tmp_path / "train").parent)

    def found(pattern):
        urls = (pattern.format(os.path.basename(sample["__url__"])) for sample in samples)
        return conditions_in(bopkit.decode(sample | {"__url__": next(urls)}, []) for sample in samples)

    for pattern in ("{}", f"file:{root}/train/{{}}", served + "/train/{}?key=1", "hf://datasets/lab/demo/train/{}"):
        assert found(pattern) == true, pattern
    at_the_top = "/".join(bare.split("/")[:3]) + "/{}"
    for pattern in (f"{tmp_path}/train/{{}}", "pipe:cat {}", bare + "/train/{}", at_the_top):
        assert found(pattern) == {scene_id: {} for scene_id in true}, pattern


def test_a_folder_that_is_sharded_again_gives_its_new_conditions(mixed, tmp_path):
    dataset = shutil.copytree(mixed[0] / "dataset", tmp_path / "dataset")
    for light in ("low", "dim"):
        manifest = dataset / "splits/train.json"
        manifest.write_text(manifest.read_text().replace("low", light))
        bopkit.shard(dataset, tmp_path / "shards", workers=1)
        assert conditions_in(raw(tmp_path.glob("shards/train/*.tar")).map(bopkit.decode))[1]["light"] == light


def test_another_tools_inverted_masks_are_put_right(shards, foreign):
    ours, samples = bopkit.load(shards, "test"), list(raw(foreign.glob("*.tar")).map(bopkit.decode))
    assert len(samples) == len(ours)
    for sample in samples:
        np.testing.assert_equal(plain(sample), ours[sample["key"]] | {"conditions": {}})


@pytest.mark.slow
def test_a_group_gives_its_samples(sweep, tmp_path):
    tars, ours = list(sweep.glob("grouped/test/*.tar")), bopkit.load(sweep / "plain", "test")
    groups = raw(tars).map(bopkit.decode)
    assert sorted(map(keys, groups)) == sorted(map(keys, bopkit.load(sweep / "plain", "test", groups=True, fields=[])))
    for sample in groups.unlisted():
        np.testing.assert_equal(sample, ours[sample["key"]])
    for sample in raw([shutil.copy(tars[0], tmp_path)]).map(bopkit.decode).unlisted():
        true = ours[sample["key"]]
        stated = {name: true["conditions"][name] for name in ("rgb", "depth_mode")}
        np.testing.assert_equal(sample, true | {"conditions": stated})


def test_only_the_wanted_fields_are_decoded(shards):
    sample = next(iter(raw(shards.glob("train/*.tar")))) | {"rgb.png": b"never read"}
    assert bopkit.decode(sample, "depth").keys() & {"rgb", "depth", "mask"} == {"depth"}
    with pytest.raises(bopkit.BopkitError, match="there is no field 'colour'. Choose from 'rgb'"):  # noqa: RUF043
        bopkit.decode(sample, ["colour"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gt.json": []}, "before any other decoder"),
        ({"gt.json": b"[{"}, r"\.tar, \d+_\d+: this sample is damaged"),
        ({"camera.json": b"{}"}, "it has no 'cam_K'"),
        ({"rgb.png": b"\x89PNG"}, r"rgb\.png: cannot read this image"),
        ({"mask.json": b"{}"}, "the masks are not those of"),
        ({"scenes.json": json.dumps([{"rgb": 1}]).encode()}, "this sample is damaged"),
        ({"__key__": "cat"}, "the key 'cat' is not a scene id and an image id"),
    ],
)
def test_a_sample_that_cannot_be_decoded_is_named_without_the_addresss_secrets(shards, change, message):
    sample = next(iter(raw(shards.glob("train/*.tar")))) | change
    with pytest.raises(bopkit.BopkitError, match=message) as caught:
        bopkit.decode(sample | {"__url__": "pipe:get --token secret me:secret@host/train/a.tar?key=secret"})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("options", [{"fields": None}, {"crop": 16, "fields": "rgb", "objects": 2}, {"shuffle": False}])
def test_the_pipeline_yields_the_datasets_items(shards, options):
    data = load(shards, **options)
    pipeline = data.webdataset()
    assert isinstance(pipeline, webdataset.DataPipeline)
    np.testing.assert_equal(list(map(plain, pipeline)), list(data))
    assert [key for (key,) in data.webdataset().to_tuple("__key__")] == keys(data)


def test_the_pipeline_follows_set_epoch_and_goes_on_when_it_is_repeated(shards):
    data, orders = load(shards), []
    for epoch in range(3):
        data.set_epoch(epoch)
        orders.append(keys(data))
    data.set_epoch(0)
    pipeline = data.webdataset()
    next(iter(pipeline))
    for epoch in (0, 1, 2, 0):
        data.set_epoch(epoch)
        assert keys(pipeline) == orders[epoch]
    assert keys(data.webdataset().repeat(3)) == list(itertools.chain(*orders))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, False])
def test_ranks_and_workers_share_the_samples(shards, torch, shuffle):
    every, batches = keys(load(shards, shuffle=False)), []
    for rank in range(3):
        pipeline = load(shards, shuffle=shuffle, rank=rank, world_size=3).webdataset()
        batches.append(list(webdataset.WebLoader(pipeline, batch_size=13, num_workers=2, collate_fn=keys)))
    seen = [key for rank in batches for batch in rank for key in batch]
    assert len(every) == 82 and set(seen) == set(every)
    assert len(seen) == (84 if shuffle else 82)
    assert list(map(len, batches)) == ([4, 4, 4] if shuffle else [4, 3, 3])


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_stream_a_new_order_in_each_epoch(shards, torch, hub, start):
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    pipeline, local = load(hub.serve_folder(shards)).webdataset(), load(shards)
    loader = webdataset.WebLoader(pipeline.to_tuple("key"), batch_size=None, collate_fn=min, **options)
    for epoch in range(2):
        local.set_epoch(epoch)
        assert list(loader) == keys(local)


@pytest.mark.slow
def test_the_documented_examples_run(shards, torch, monkeypatch):
    monkeypatch.chdir(shards.parent)
    names = {}
    for code in DOCS:
        if "webdataset" in code:
            exec(code, names)
    assert names["batch"]["rgb"].shape[1:] == (240, 320, 3)
    np.testing.assert_equal(plain(next(iter(names["samples"]))), bopkit.load("shards", "train")[0])
