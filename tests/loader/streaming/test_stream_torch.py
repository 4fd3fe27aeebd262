"""Streaming with real workers and ranks."""

import itertools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import bopkit
from tests.support.loading import keys, load
from tests.support.streaming import HF, publish_another_release, stored_bytes, tar_bytes

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is not installed")
import torch

from bopkit.torch import collate, dataloader

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*is multi-threaded"),
]
START_METHODS = [each for each in ("fork", "spawn") if each in multiprocessing.get_all_start_methods()]


def flat_keys(batches):
    return [key for batch in batches for key in batch["key"]]


@pytest.mark.parametrize("start_method", START_METHODS)
def test_workers_fetch_nothing_twice_and_a_pass_resumes(hub, shards, start_method):
    data, local = load(HF, fields=["rgb"]), load(shards, fields=["rgb"])
    loader = dataloader(data, 8, 2, multiprocessing_context=start_method, persistent_workers=True)
    for ours, true in zip(loader, dataloader(local, 8), strict=True):
        assert ours["key"] == true["key"] and ours["rgb"].equal(true["rgb"])
    assert tar_bytes(hub) <= stored_bytes(shards) and len(loader.dataset) == 82
    data.set_epoch(1), local.set_epoch(1)
    first = flat_keys(itertools.islice(loader, 3))
    data.load_state_dict(data.state_dict())
    assert first + flat_keys(loader) == keys(local)


@pytest.mark.parametrize("start_method", START_METHODS)
def test_a_plain_dataloaders_workers_read_the_pinned_commit(hub, shards, tmp_path, monkeypatch, start_method):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    data = load(HF)
    publish_another_release(hub, shards, tmp_path)
    hub.repos["lab/demo"].private = True
    loader = torch.utils.data.DataLoader(
        data, 16, num_workers=1, collate_fn=collate, multiprocessing_context=start_method
    )
    assert flat_keys(loader) == keys(load(shards))


def test_a_rank_takes_the_commit_that_the_first_one_saw(hub, shards, tmp_path, monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context, meeting = multiprocessing.get_context("spawn"), (tmp_path / "meeting").as_uri()
    with ProcessPoolExecutor(1, context) as other:
        joined = other.submit(torch.distributed.init_process_group, "gloo", meeting, world_size=2, rank=1)
        torch.distributed.init_process_group("gloo", meeting, world_size=2, rank=0)
        try:
            joined.result()
            first = streamed_keys()
            publish_another_release(hub, shards, tmp_path)
            second = other.submit(streamed_keys).result()
        finally:
            torch.distributed.destroy_process_group()
    assert len(first) == 41 and first + second == keys(load(shards))


def test_a_rank_that_loaded_another_commit_before_it_joined_is_stopped(hub, shards, tmp_path, monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    early = load(HF)
    publish_another_release(hub, shards, tmp_path)
    late = load(HF)
    torch.distributed.init_process_group("gloo", (tmp_path / "meeting").as_uri(), world_size=1, rank=0)
    try:
        assert keys(early) == keys(load(shards))
        with pytest.raises(
            bopkit.BopkitError, match=f"opened commit {late.revision}, and another one {early.revision}"
        ):
            next(iter(dataloader(late)))
    finally:
        torch.distributed.destroy_process_group()


def test_mixed_crops_of_a_streamed_and_a_local_source_are_fetched_once(hub, shards):
    def batches(source, workers):
        sources = [load(each, fields=["rgb"], crop=16, seed=seed) for seed, each in enumerate((source, shards))]
        return dataloader(bopkit.mix(sources), 32, workers)

    for ours, true in zip(batches(HF, 2), batches(shards, 0), strict=True):
        assert ours["key"] == true["key"] and ours["source"].equal(true["source"]) and ours["rgb"].equal(true["rgb"])
    assert 0 < tar_bytes(hub) <= stored_bytes(shards)


def test_processes_share_a_small_cache(hub, shards, tmp_path):
    limit = stored_bytes(shards) / 2
    with ProcessPoolExecutor(3, multiprocessing.get_context(START_METHODS[0])) as processes:
        passes = [processes.submit(streamed_keys, cache=tmp_path, cache_gb=limit / 1e9, seed=n) for n in range(6)]
    assert [each.result() for each in passes] == [keys(load(shards, seed=n)) for n in range(6)]
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("pieces/*/*")) <= limit


def streamed_keys(**options):
    return keys(load(HF, **options))


@pytest.mark.parametrize("options", [{}, {"crop": 16}])
def test_workers_get_large_samples_whole_and_later_epochs_from_the_cache(hub, shards, tmp_path, monkeypatch, options):
    monkeypatch.setattr("bopkit.loader.handover._SMALL_BYTES", 1000)
    data, local = load(HF, fields=["rgb"], cache=tmp_path, **options), load(shards, fields=["rgb"], **options)
    for epoch in range(2):
        data.set_epoch(epoch), local.set_epoch(epoch)
        hub.requests.clear()
        for ours, true in zip(dataloader(data, 4, 2), dataloader(local, 4), strict=True):
            assert ours["key"] == true["key"] and ours["rgb"].equal(true["rgb"])
    assert tar_bytes(hub) == 0
