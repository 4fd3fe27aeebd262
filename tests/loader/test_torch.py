import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import bopkit
from tests.support.loading import DOCS, keys, load
from tests.support.shard_data import write_mixed

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is not installed")
import torch

from bopkit.torch import collate, dataloader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def batch_keys(loader):
    return [batch["key"] for batch in loader]


def test_batches_are_the_same_for_any_number_of_workers_and_follow_the_epoch(shards):
    data = load(shards)
    persistent = dataloader(data, 5, 3, persistent_workers=True)
    for epoch in (0, 1):
        data.set_epoch(epoch)
        assert batch_keys(persistent) == batch_keys(dataloader(data, 5))
        assert list(itertools.chain(*batch_keys(persistent))) == keys(data) and len(persistent) == 17


@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 4), (3, 9), (3, 1), (7, 11), (100, 2)])
def test_ranks_get_equal_batches_for_training_and_exact_ones_for_evaluation(shards, world_size, batch_size):
    def epoch(shuffle, **options):
        ranks = (load(shards, shuffle=shuffle, rank=rank, world_size=world_size) for rank in range(world_size))
        loaders = [dataloader(data, batch_size, **options) for data in ranks]
        batches = list(map(batch_keys, loaders))
        assert list(map(len, batches)) == list(map(len, loaders))
        return batches, Counter(key for own in batches for batch in own for key in batch)

    batches, counts = epoch(True)
    assert len(set(map(len, batches))) == 1 and len(counts) == 82 and counts.total() < 82 + world_size
    batches, counts = epoch(True, drop_last=True)
    assert {len(own) for own in batches} == {82 // world_size // batch_size} and set(counts.values()) <= {1}
    assert set(epoch(False)[1].values()) == {1} and len(epoch(False)[1]) == 82


def test_what_workers_fetch_ahead_is_not_lost(shards):
    data, resumed = load(shards), load(shards)
    first = batch_keys(itertools.islice(dataloader(data, 4, 2, prefetch_factor=4), 3))
    resumed.load_state_dict(json.loads(json.dumps(data.state_dict())))
    assert list(itertools.chain(*first, *batch_keys(dataloader(resumed, 7, 1)))) == keys(load(shards))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_holds_its_samples_values(shards, workers):
    data = load(shards, fields=None)
    batch = next(iter(dataloader(data, 3, workers)))
    assert batch["rgb"].shape == (3, 240, 320, 3) and batch["im_id"].dtype == torch.int64
    for index in range(3):
        for name, value in data[index].items():
            np.testing.assert_array_equal(batch[name][index], value)
    crops = next(iter(dataloader(load(shards, fields=None, crop=16), 5, workers)))
    assert (crops["mask"].shape, crops["obj_id"].shape, crops["cam_t_m2c"].shape) == ((5, 16, 16), (5,), (5, 3))


def test_samples_with_no_objects_or_other_fields_collate(tmp_path):
    write_mixed(tmp_path)
    for split in bopkit.info(tmp_path)["splits"]:
        samples = list(bopkit.load(tmp_path, split))
        (sent,) = dataloader(bopkit.load(tmp_path, split), len(samples), 1)
        for batch, (index, sample) in itertools.product((collate(samples), sent), enumerate(samples)):
            for name in sample.keys() - {"conditions", "cam_model"}:
                np.testing.assert_array_equal(batch[name][index], sample[name])


def test_a_transform_runs_and_a_plain_dataloader_works(shards):
    data = load(shards, transform=lambda sample: (sample["im_id"], sample["cam_K"]))
    plain, ours = next(iter(torch.utils.data.DataLoader(data, 4))), next(iter(dataloader(data, 4)))
    assert plain[0].tolist() == ours[0].tolist() == [sample["im_id"] for sample in load(shards)][:4]


def test_a_damaged_sample_names_its_shard_and_key_through_a_worker(shards, tmp_path):
    path = shutil.copytree(shards, tmp_path / "shards") / "train/shard-000001.tar"
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(bopkit.DataError, match=r"shard-000001\.tar, \d{6}_\d{6}: .*cut short"):
        list(dataloader(load(tmp_path / "shards"), 8, 1))


@pytest.mark.slow
def test_a_job_is_killed_on_three_ranks_and_goes_on_with_two(shards, tmp_path):
    shutil.copytree(shards, tmp_path / "shards")
    quickest = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
    env = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    for world_size, rest, status in ((3, (quickest, 2, 3), 9), (2, ("spawn", 1), 0)):
        commands = (
            [sys.executable, "-m", "tests.support.ddp_job", tmp_path, rank, world_size, *rest]
            for rank in range(world_size)
        )
        ranks = [
            subprocess.Popen(list(map(str, command)), cwd=Path(__file__).parents[2], env=env) for command in commands
        ]
        try:
            assert [process.wait(180) for process in ranks] == [status] * world_size
        finally:
            for process in ranks:
                process.kill()
    seen = {path.name: path.read_text().split() for path in tmp_path.glob("seen-*")}
    assert len(seen["seen-3-2.txt"]) == 12
    assert sorted(itertools.chain(*seen.values())) == sorted(keys(load(shards)))


@pytest.mark.slow
def test_the_documented_training_example_runs_and_resumes(shards, tmp_path, monkeypatch):
    shutil.copytree(shards, tmp_path / "shards")
    monkeypatch.chdir(tmp_path)
    first, again = {}, {}
    for names in (first, again):
        exec(next(code for code in DOCS if "dataloader" in code), names)
    assert first["loss"].isfinite() and "loss" not in again


def flipped(sample):
    return sample | {"rgb": sample["rgb"].transpose(2, 0, 1), "mask": sample["mask"][..., ::-1]}


@pytest.mark.slow
@pytest.mark.parametrize("transform", [None, flipped])
def test_what_the_loop_keeps_of_a_batch_is_never_written_over(shards, transform):
    data = load(shards, fields=None, transform=transform)
    loader, kept = dataloader(data, 2, 2, persistent_workers=True), []
    next(iter(loader))  # leaves batches under way
    for step, batch in enumerate(loader):
        assert batch["rgb"].is_contiguous()
        if step % 3 == 0:
            kept.append((batch["key"][1], batch["rgb"][1, 2:].numpy(), batch["depth"][1], batch["mask"][1][:, 5:]))
        else:
            batch["depth"].fill_(-1), batch["mask"][0].fill_(True)
    for key, rgb, depth, masks in kept:
        np.testing.assert_array_equal(rgb, data[key]["rgb"][2:])
        np.testing.assert_array_equal(depth, data[key]["depth"])
        np.testing.assert_array_equal(masks, data[key]["mask"][:, 5:])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_process_keeps_its_batch_while_the_loop_goes_on(shards):
    data, context = load(shards, fields=["rgb"]), multiprocessing.get_context("fork")
    batches, is_over, expected = iter(dataloader(data, 2, 1)), context.Event(), data[0]["rgb"].copy()
    held = [next(batches)["rgb"].numpy()]
    child = context.Process(target=lambda: sys.exit(not (is_over.wait(60) and np.array_equal(held[0][0], expected))))
    child.start()
    held.clear()
    assert sum(1 for _ in batches) == 40
    is_over.set()
    child.join()
    assert child.exitcode == 0


def test_a_batch_that_was_sent_on_is_never_written_over(shards):
    data, queue, kept = load(shards, fields=["rgb"]), torch.multiprocessing.SimpleQueue(), []
    for step, batch in enumerate(dataloader(data, 2, 1)):
        if step < 6:
            kept.append(batch["rgb"].numpy() if step % 2 else None)
            queue.put(batch["rgb"])
    for step, view in enumerate(kept):
        np.testing.assert_array_equal(queue.get()[0], data[2 * step]["rgb"])
        assert view is None or np.array_equal(view[0], data[2 * step]["rgb"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it looks into /dev/shm")
def test_the_file_system_strategy_leaves_no_shared_memory_behind(shards):
    script = f"""
import glob, torch, bopkit, bopkit.torch
torch.multiprocessing.set_sharing_strategy("file_system")
batches = iter(bopkit.torch.dataloader(bopkit.load({str(shards)!r}, "train", fields=["rgb"]), 8, 1))
next(batches)
(worker,) = torch.multiprocessing.active_children()
print(sum(1 for _ in batches), glob.glob(f"/dev/shm/torch_{{worker.pid}}_*"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "10 []"


def few_keys(sample):
    return {key: sample[key] for key in ("rgb", "cam_R_m2c", "mask")}


def as_list(sample):
    return [sample["rgb"], sample["obj_id"]]


@pytest.mark.parametrize("workers", [0, 1])
def test_usual_transforms_of_crops_are_stacked(shards, workers):
    batch = next(iter(dataloader(load(shards, fields=None, crop=16, transform=few_keys), 5, workers)))
    assert (batch["cam_R_m2c"].shape, batch["mask"].shape) == ((5, 3, 3), (5, 16, 16))
    images, labels = next(iter(dataloader(load(shards, fields=None, crop=16, transform=as_list), 5, workers)))
    assert (images.shape, labels.shape) == ((5, 16, 16, 3), (5,))


def test_a_batch_shares_nothing_with_its_samples(shards):
    sample = load(shards, fields=None)[0]
    batch = collate([sample, sample | {"mask": sample["mask"][:1][::-1]}])
    batch["mask"][0].zero_()
    assert sample["mask"].any() and batch["mask"][1].any()
