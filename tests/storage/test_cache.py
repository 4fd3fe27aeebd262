"""The disk cache gives back what was put or nothing, within its limit."""

import os
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bopkit.storage.cache import DiskCache


def value(number):
    return np.random.default_rng(number).bytes(1000)


def epoch(cache, numbers, shelf="a"):
    """Return how many of the entries were there."""
    hits = 0
    for number in numbers:
        place = f"{shelf}/{number // 10}", b"%d" % number
        if (found := cache.get(*place)) is None:
            cache.put(*place, [value(number)[:10], value(number)[10:]])
        else:
            assert found.tobytes() == value(number)
            hits += 1
    return hits


def files(folder):
    return sorted(folder.glob("pieces/*/*"))


def used(folder):
    return sum(path.stat().st_size for path in files(folder))


def age(folder, seconds):
    for path in files(folder):
        os.utime(path, (time.time() - seconds,) * 2)


def test_half_the_room_gives_half_the_hits_in_every_epoch_and_run(tmp_path):
    for run in range(3):
        cache = DiskCache(tmp_path, 30_000, ["a"])
        assert [epoch(cache, range(60)) for _ in range(2)] == [28 if run else 0, 28]
        assert used(tmp_path) <= 30_000 and len(files(tmp_path)) == 6
        age(tmp_path, 600)


def test_a_new_job_takes_the_room_that_nobody_uses(tmp_path):
    epoch(first := DiskCache(tmp_path, 32_000, ["a"]), range(30))
    age(tmp_path, 600)
    second = DiskCache(tmp_path, 32_000, ["b"])
    assert epoch(first, range(10)) == 10
    assert [epoch(second, range(30), "b") for _ in range(2)] == [0, 20]
    assert epoch(first, range(30)) == 10


def test_a_lower_limit_shrinks_it(tmp_path):
    epoch(DiskCache(tmp_path, 50_000, ["a"]), range(40))
    age(tmp_path, 600)
    epoch(DiskCache(tmp_path, 15_000, ["a"]), [40])
    assert 0 < used(tmp_path) <= 15_000


def test_any_damage_is_mended(tmp_path):
    cache, rng = DiskCache(tmp_path, 10**6, ["a"]), np.random.default_rng(1)
    epoch(cache, range(12))
    for _ in range(30):
        path = rng.choice([*files(tmp_path), tmp_path / "pieces.bytes"])
        data = path.read_bytes()
        at = rng.integers(len(data) + 1)
        path.write_bytes([data[:at], data[:at] + b"\xff" * 9 + data[at + 9 :], data + data[:at]][rng.integers(3)])
        epoch(cache, range(12))
        assert epoch(cache, range(12)) == 12
    shutil.rmtree(tmp_path)
    assert [epoch(cache, range(12)) for _ in range(2)] == [0, 12]


def test_a_write_that_fails_halfway_loses_only_its_entry(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3500, limits[1]))
    try:
        epoch(DiskCache(tmp_path, 10**6, ["a"]), range(10))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [epoch(DiskCache(tmp_path, 10**6, ["a"]), range(10)) for _ in range(2)] == [3, 10]


def test_it_leaves_the_end_of_the_disk_alone(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**8)
    monkeypatch.setattr("shutil.disk_usage", lambda path: usage)
    epoch(DiskCache(tmp_path, 10**6, ["a"]), range(3))
    assert used(tmp_path) == 0


@pytest.mark.slow
def test_jobs_side_by_side_keep_each_entry_once(tmp_path):
    with ThreadPoolExecutor(4) as jobs:
        list(jobs.map(lambda _: epoch(DiskCache(tmp_path, 10**6, ["a"]), range(50)), range(4)))
    assert epoch(DiskCache(tmp_path, 10**6, ["a"]), range(50)) == 50 and used(tmp_path) < 52_000
