"""What training scripts do around their loop gives the right state, or a clear error."""

import copy
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest

import bopkit
from tests.support.loading import keys, load

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is not installed")
import torch
from torch.utils.data import DataLoader, DistributedSampler

from bopkit.torch import collate, dataloader
from tests.support import torchrun_job

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*is multi-threaded")
START_METHODS = [each for each in ("fork", "spawn") if each in multiprocessing.get_all_start_methods()]


def flat(batches):
    return [key for batch in batches for key in batch["key"]]


def rest_after(shards, state):
    data = load(shards)
    data.load_state_dict(state)
    return keys(data)


def test_a_look_at_the_first_batch_counts_for_nothing(shards):
    data, order = load(shards), keys(load(shards))
    loader = dataloader(data, 4)
    next(iter(loader)), next(iter(data))
    assert rest_after(shards, data.state_dict()) == order
    for taken in (12, 80):  # the second leaves a single batch
        data.load_state_dict(data.state_dict() | {"taken": [[1, taken]]})
        assert next(iter(loader))["key"] == order[taken : taken + 4]
        assert rest_after(shards, data.state_dict()) == order[taken:] == flat(loader)
        assert flat(loader) == order


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_other_passes_within_the_loop_do_not_disturb_it(shards, workers):
    data, order, seen = load(shards), keys(load(shards)), []
    loader = dataloader(data, 20, workers, persistent_workers=workers > 0)
    kept = iter(loader)
    next(kept)
    for batch in loader:
        seen += batch["key"]
        next(iter(loader)), next(iter(data)), list(islice(data, 8)), list(data)
        assert seen + rest_after(shards, data.state_dict()) == order
    list(islice(data, 8))
    assert seen == order and rest_after(shards, data.state_dict()) == []


def test_two_loops_at_once_have_no_state(shards):
    data = load(shards)
    first, second = iter(dataloader(data, 4)), iter(dataloader(data, 5))
    next(first), next(first), next(second), next(second)
    with pytest.raises(bopkit.BopkitError, match="two passes"):
        data.state_dict()
    del first
    next(second)
    assert data.state_dict()["taken"] == [[1, 15]]


def test_a_loop_that_counts_its_steps_ends_the_resumed_epoch(shards):
    data = load(shards)
    data.load_state_dict(data.state_dict() | {"taken": [[1, 70]]})
    loader = dataloader(data, 4)
    batches = iter(loader)
    assert len(flat(next(batches) for _ in range(len(loader)))) == 12 and len(flat(loader)) == 82


def test_frameworks_find_the_epoch_and_the_state_on_the_loader(shards):
    loader, resumed, true = dataloader(load(shards), 4), dataloader(load(shards), 4), load(shards)
    loader.sampler.set_epoch(3), true.set_epoch(3)
    first = flat(islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    assert len(resumed) == 21 and first + flat(resumed) == keys(true)


@pytest.mark.slow
@pytest.mark.parametrize("start", START_METHODS)
def test_a_plain_dataloaders_persistent_workers_follow_epoch_and_state(shards, start):
    data, true = load(shards), load(shards)
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    loader = DataLoader(data, 16, collate_fn=collate, **options)
    for epoch in (0, 4, 1):
        data.set_epoch(epoch), true.set_epoch(epoch)
        state = data.state_dict()
        assert flat(loader) == keys(true)
        with pytest.raises(bopkit.BopkitError, match="cannot count what a plain DataLoader"):
            data.state_dict()
    data.load_state_dict(state | {"epoch": 2, "taken": [[2, 10]]})
    for independent in (copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
        independent.set_epoch(9)
    assert flat(loader) == rest_after(shards, state | {"epoch": 2, "taken": [[2, 10]]})


def test_what_is_not_counted_has_no_state(shards):
    for reader in (partial(DataLoader, batch_size=4, collate_fn=collate), bopkit.Dataset.webdataset):
        data = load(shards)
        list(islice(reader(data), 3))
        with pytest.raises(bopkit.BopkitError, match="cannot count"):
            data.state_dict()
        data.set_epoch(1)
        assert data.state_dict()["taken"] == [[1, 0]]


def test_a_distributed_sampler_is_refused_on_a_share_and_works_on_the_whole(shards):
    with pytest.raises(bopkit.BopkitError, match=r"already one rank's share.*world_size=1"):
        DistributedSampler(load(shards, rank=0, world_size=2), 2, 0)
    data = load(shards, world_size=1)
    loaders = (DataLoader(data, 4, sampler=DistributedSampler(data, 2, rank), collate_fn=collate) for rank in range(2))
    assert sorted(flat(chain(*loaders))) == sorted(keys(data))


def test_the_rank_is_looked_up_when_it_is_needed(shards, monkeypatch):
    early, whole, order = load(shards), load(shards, world_size=1), keys(load(shards))
    assert len(early) == 82
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    assert keys(early) == keys(load(shards)) == order[41:] and keys(whole) == order


@pytest.mark.slow
def test_a_job_under_torchrun_stops_on_two_ranks_and_goes_on_with_one(shards, tmp_path):
    (tmp_path / "shards").symlink_to(shards)
    env = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    for ranks, last_step in ((2, ["5"]), (1, [])):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        job = ["-m", "tests.support.torchrun_job", tmp_path, *last_step]
        command = [sys.executable, "-m", "torch.distributed.run", *options, *job]
        subprocess.run(command, cwd=Path(__file__).parents[2], env=env, check=True, timeout=300)
    seen = {path.name: path.read_text().split() for path in tmp_path.glob("seen-*")}
    assert len(seen["seen-2-1.txt"]) == 40
    assert sorted(chain(*seen.values())) == sorted(keys(torchrun_job.dataset(tmp_path)))


def test_a_groups_shared_images_cannot_be_changed_in_place(sweep):
    group = bopkit.load(sweep / "plain", "test", groups=True)[0]
    with pytest.raises(ValueError, match="read-only"):
        group[0]["depth"] /= 1000
    before = group[1]["cam_t_m2c"].copy()
    group[0]["cam_t_m2c"] /= 1000
    np.testing.assert_array_equal(group[1]["cam_t_m2c"], before)
    collate(group)["depth"].div_(1000)


def with_corners(sample):
    return sample | {"corners": np.zeros((1 + sample["im_id"] // 3 % 2, 8, 2)), "centre": np.zeros(2)}


@pytest.mark.parametrize("workers", [0, 1])
def test_what_a_transform_adds_has_one_type_in_every_batch(shards, workers):
    data = load(shards, transform=with_corners)
    with pytest.raises(bopkit.BopkitError, match=r"cannot stack 'corners'.*\(1, 8, 2\).*lists=\['corners'\]"):
        list(dataloader(data, 2, workers))
    types = {(type(batch["corners"]), type(batch["centre"])) for batch in dataloader(data, 2, workers, lists="corners")}
    assert types == {(list, torch.Tensor)}
