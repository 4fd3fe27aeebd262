"""Shuffled crops are mixed across images, each of which is still decoded once."""

import os
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import bopkit
from bopkit.bop.view import View
from bopkit.loader import order
from tests.support.loading import keys, load

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is not installed")
import torch

from bopkit.torch import dataloader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.mark.parametrize(("fewest", "most"), [(1, 3), (7, 8), (15, 15), (1, 30), (32, 32), (20, 120)])
def test_batches_hold_many_images_that_are_seldom_decoded_again_while_few_crops_wait(fewest, most):
    sizes = np.random.default_rng(most).integers(fewest, most + 1, 1000)
    images = np.repeat(np.arange(1000), sizes)
    spread = order.spread(images)
    assert sorted(spread.tolist()) == list(range(len(images)))
    images = images[spread]
    batches = np.sort(images[: len(images) // 32 * 32].reshape(-1, 32))
    assert (1 + np.count_nonzero(np.diff(batches), axis=1)).min() >= 20
    places = order.by_image(images)
    assert list(order.restored(places, places.tolist())) == list(range(len(images)))
    assert 1 + np.count_nonzero(np.diff(images[places])) <= np.ceil(sizes / 32).sum() + 64  # some are at both ends
    cut_by_then = np.maximum.accumulate(np.argsort(places))
    assert (cut_by_then - np.arange(len(places))).max() <= min(1024, 20 * most)


@pytest.mark.parametrize("source", ["shards", "out"])
def test_an_epoch_of_crops_decodes_each_image_once(folder, source, monkeypatch):
    decoded, read = Counter(), View.read

    def counted(view, *arguments, **options):
        decoded[view.key] += 1
        return read(view, *arguments, **options)

    monkeypatch.setattr(View, "read", counted)
    batches = list(dataloader(load(folder / source, fields="rgb", crop=8, threads=1), 32))
    assert all(len({key.partition("/")[0] for key in batch["key"]}) >= 20 for batch in batches[:-1])
    assert len(decoded) == 82 and set(decoded.values()) == {1}


def as_tensors(crop):
    return {
        "key": crop["key"],
        "rgb": torch.from_numpy(crop["rgb"]).permute(2, 0, 1).float(),
        "half": torch.from_numpy(crop["cam_K"]).bfloat16(),
        "mask": crop["mask"][::-1],
    }


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"transform": as_tensors}, {"rank": 2, "world_size": 5}])
def test_workers_give_the_same_batches_of_crops_and_resume(shards, options):
    data = load(shards, fields=["rgb", "mask"], crop=64, **options)
    true = list(dataloader(data, 7))
    loader = dataloader(data, 7, 2, persistent_workers=True)
    batches = list(islice(loader, 3))
    data.load_state_dict(data.state_dict())
    for batch, expected in zip([*batches, *loader], true, strict=True):
        assert batch.keys() == expected.keys()
        for name, value in expected.items():
            assert value.equal(batch[name]) if torch.is_tensor(value) else value == batch[name]


@pytest.mark.slow
def test_crops_that_a_collate_function_keeps_are_never_written_over(shards):
    data = load(shards, fields=["rgb"], crop=128)
    kept = [crops[0] for crops in dataloader(data, 2, 1, collate_fn=list)]
    assert keys(kept) == keys(data)[::2]
    for crop in kept:
        np.testing.assert_array_equal(crop["rgb"], data[crop["key"]]["rgb"])


def test_a_state_from_before_crops_were_mixed_is_refused(shards):
    data = load(shards, crop=8)
    state = {name: value for name, value in data.state_dict().items() if name != "mixes_crops"}
    with pytest.raises(bopkit.BopkitError, match=r"another order.*set_epoch\(0\)"):
        data.load_state_dict(state)
