"""Samples from the cache are those without it, whatever has happened to the source or to the cache."""

import json
import os
import shutil
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

import bopkit
from bopkit.loader import pixels
from bopkit.store.shards import ShardRef
from tests.support import read_json
from tests.support.loading import load
from tests.support.streaming import stored_bytes, tar_bytes

pytestmark = pytest.mark.slow
FRAMES = {"fields": None}
CROPS = {"fields": None, "crop": 24, "jitter": 0.25}


def assert_as_without(source, cache, epochs=2, cache_gb=50, split="train", **options):
    plain = bopkit.load(source, split, shuffle=True, **options)
    for epoch in range(epochs):
        cached = bopkit.load(source, split, shuffle=True, cache=cache, cache_gb=cache_gb, **options)
        plain.set_epoch(epoch), cached.set_epoch(epoch)
        for sample, true in zip(cached, plain, strict=True):
            assert described(sample) == described(true)
    return cached


def described(item):
    if isinstance(item, list):
        return list(map(described, item))
    return {
        key: (value.dtype, value.shape, value.flags.writeable, value.tobytes())
        if isinstance(value, np.ndarray)
        else value
        for key, value in item.items()
    }


def used(cache):
    return sum(path.stat().st_size for path in cache.glob("pieces/*/*"))


@pytest.fixture
def opened(monkeypatch):
    """The samples that were read from a tar."""
    refs, read = [], ShardRef.open
    monkeypatch.setattr(ShardRef, "open", lambda ref: refs.append(ref) or read(ref))
    return refs


@pytest.mark.parametrize("plain_share", [0.5, 0])
@pytest.mark.parametrize("options", [FRAMES, CROPS, CROPS | {"crop_margin": 0.3}])
@pytest.mark.parametrize("source", ["shards", "out"])
def test_later_epochs_are_the_same_and_read_no_image(folder, tmp_path, monkeypatch, source, options, plain_share):
    monkeypatch.setattr("bopkit.loader.cache.views.PLAIN_SHARE", plain_share)
    data = assert_as_without(folder / source, tmp_path, split="test", **options)
    monkeypatch.delattr(ShardRef, "open")
    monkeypatch.delattr(pixels.View, "read")
    monkeypatch.delattr(pixels.View, "read_masks")
    data.set_epoch(7)
    assert len(list(data)) == len(data) > 0 and len(list(tmp_path.glob("pieces/*/*"))) == 2


def test_other_tools_tars_and_groups(foreign, sweep, tmp_path):
    assert_as_without(foreign, tmp_path, split=None, **CROPS)
    assert_as_without(foreign, tmp_path, split=None)
    for options in ({"groups": True}, {}):
        assert_as_without(sweep / "grouped", tmp_path, split="test", **options)


def test_other_options_share_the_folder(shards, tmp_path):
    for options in ({"jitter": 0}, {}, {"crop_margin": 3}, {"objects": 2}, {"augment": "senseshift6d"}, {"crop": 9}):
        assert_as_without(shards, tmp_path, 1, split="test", **CROPS | options)


def test_changing_a_sample_changes_no_later_one(shards, tmp_path):
    data = load(shards, fields=None, cache=tmp_path)
    for _ in range(2):
        data[0]["rgb"][:] = 0
    np.testing.assert_equal(data[0], load(shards, fields=None)[0])


@pytest.mark.parametrize("options", [FRAMES, CROPS])
def test_it_follows_edits_to_a_dataset_and_does_not_grow(folder, tmp_path, options):
    dataset, cache = shutil.copytree(folder / "out", tmp_path / "out"), tmp_path / "cache"
    scene = min((dataset / "test").iterdir())
    assert_as_without(dataset, cache, 1, split="test", **options)
    before = used(cache)
    for kind in ("rgb", "depth", "mask_visib"):
        for path in (scene / kind).iterdir():
            times = path.stat()
            cv2.imwrite(str(path), np.roll(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), 3, axis=1))
            os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        assert_as_without(dataset, cache, 1, split="test", **options)
    infos = read_json(scene / "scene_gt_info.json")
    for entries in infos.values():
        entries[0]["bbox_visib"][0] += 9
    (scene / "scene_gt_info.json").write_text(json.dumps(infos))
    assert_as_without(dataset, cache, split="test", **options)
    assert used(cache) < 1.2 * before


def test_it_follows_new_shards_in_the_same_place(folder, tmp_path):
    for seed in (1, 2):
        bopkit.shard(folder / "out", tmp_path / "shards", seed=seed, workers=1)
        assert_as_without(tmp_path / "shards", tmp_path / "cache", 1, split="test", **CROPS)


def test_jpegs_stay_as_they_are_where_room_is_short(folder, tmp_path):
    dataset = shutil.copytree(folder / "out", tmp_path / "out")
    for path in list(dataset.glob("test/*/rgb/*.png")):
        cv2.imwrite(str(path.with_suffix(".jpg")), cv2.imread(str(path)))
        path.unlink()
    size = sum(path.stat().st_size for path in dataset.glob("test/*/rgb/*.jpg"))
    assert_as_without(dataset, tmp_path / "cache", cache_gb=2 * size / 1e9, split="test", fields="rgb")
    assert size < used(tmp_path / "cache") < 1.1 * size


def test_a_small_cache_serves_its_share_of_every_epoch(shards, tmp_path, opened, monkeypatch):
    monkeypatch.setattr("bopkit.loader.cache.views.PLAIN_SHARE", 0)
    list(load(shards, fields="rgb", cache=tmp_path / "whole"))
    limit = used(tmp_path / "whole") / 2
    for seed in range(3):
        opened.clear()
        count = len(list(load(shards, fields="rgb", seed=seed, cache=tmp_path, cache_gb=limit / 1e9)))
        assert used(tmp_path) <= limit and (not seed or len(opened) < 0.6 * count)


def test_damaged_entries_are_decoded_again(shards, tmp_path, opened):
    data = assert_as_without(shards, tmp_path, 1, split="test", **CROPS)
    pack = min(tmp_path.glob("pieces/*/*"))
    damaged = np.fromfile(pack, np.uint8)
    damaged[::9001] ^= 1
    damaged[: len(damaged) * 3 // 4].tofile(pack)
    assert_as_without(shards, tmp_path, 1, split="test", **CROPS)
    opened.clear()
    assert list(data) and not opened


_KILLED = """
import os, signal, sys, bopkit
from bopkit.storage import cache
checksum, calls = cache._checksum, iter(range(99))
cache._checksum = lambda *parts: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 7 else checksum(*parts)
list(bopkit.load(sys.argv[1], "test", cache=sys.argv[2], threads=1))
"""


def test_a_kill_in_the_middle_of_a_write_does_no_harm(shards, tmp_path, opened):
    assert subprocess.run([sys.executable, "-c", _KILLED, shards, tmp_path]).returncode == -signal.SIGKILL
    data = assert_as_without(shards, tmp_path, 1, split="test")
    opened.clear()
    assert list(data) and not opened


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_fill_it_together(shards, tmp_path, opened, context):
    dataloader = pytest.importorskip("bopkit.torch").dataloader
    data = load(shards, cache=tmp_path, **CROPS)
    list(dataloader(data, 4, 2, multiprocessing_context=context))
    samples = list(data)
    assert not opened
    np.testing.assert_equal(samples, list(load(shards, **CROPS)))


def test_streamed_regions_fit_where_the_shards_do_not(hub, shards, tmp_path):
    options = {"fields": ["rgb", "mask_visib"], "crop": 24, "crop_margin": 1, "objects": 1}
    address, true = hub.serve_folder(shards), list(load(shards, **options))
    data = load(address, cache=tmp_path, cache_gb=0.9 * stored_bytes(shards) / 1e9, **options)
    np.testing.assert_equal(list(data), true)
    hub.requests.clear()
    np.testing.assert_equal(list(data), true)
    assert tar_bytes(hub) == 0
    min(tmp_path.glob("pieces/*/*")).write_bytes(b"")
    np.testing.assert_equal(list(data), true)


@pytest.mark.parametrize("options", [{"cache_gb": -1}, {"cache_gb": "5"}, {"cache": __file__}, {"cache": True}])
def test_an_unusable_cache_is_refused(shards, tmp_path, options):
    with pytest.raises(bopkit.BopkitError, match="cache"):
        load(shards, **{"cache": tmp_path} | options)


def test_detections_and_backgrounds(folder, shards, tmp_path):
    views = list(bopkit.open(shards).split("test").views())[:3]
    for shift in (0, 30):  # the second file takes the place of the first
        boxes = [[20 + shift, 30, 50, 40], [290, 200 + shift, 60, 60], [900, 900, 9, 9]]
        rows = [
            {"scene_id": view.scene_id, "image_id": view.im_id, "category_id": 1, "score": 1, "time": 1, "bbox": box}
            for view in views
            for box in boxes
        ]
        (tmp_path / "found.json").write_text(json.dumps(rows))
        for cache_gb in (50, 1e-4):
            options = {"fields": "rgb", "crop": 24, "detections": tmp_path / "found.json"}
            assert_as_without(shards, tmp_path / str(cache_gb), 2, cache_gb, "test", **options)
    photos = min(folder.glob("out/train/*/rgb"))
    options = {"fields": ["rgb", "xyz"], "backgrounds": photos, "background_share": 0.5}
    assert_as_without(shards, tmp_path / "cache", 3, split="test", **CROPS | options)
