"""Loading from the Hub stand-in and from a plain web server: the same samples, in few requests."""

import itertools
import json
import pickle
import shutil
import threading

import numpy as np
import pytest

import bopkit
from tests.support import read_json
from tests.support.loading import keys, load
from tests.support.streaming import HF, REPO, publish_another_release, stored_bytes, tar_bytes, tar_requests


@pytest.mark.parametrize("options", [{"fields": None}, {"shuffle": False}, {"crop": 16}, {"rank": 1, "world_size": 3}])
@pytest.mark.parametrize("on_hub", [True, False])
def test_a_pass_is_the_local_one_with_each_byte_fetched_once(hub, shards, on_hub, options):
    remote, local = load(HF if on_hub else hub.serve_folder(shards), **options), load(shards, **options)
    assert len(remote) == len(local)
    np.testing.assert_equal(list(remote), list(local))
    assert tar_bytes(hub) <= stored_bytes(shards) * (0.35 if "rank" in options else 1)
    assert "rank" in options or len(tar_requests(hub)) == len(list(shards.glob("train/*.tar")))


def test_long_shards_are_read_in_long_ranges_and_not_far_ahead(hub, shards, monkeypatch):
    monkeypatch.setattr("bopkit.store.shards._WINDOW_RUNS", 2)
    monkeypatch.setattr("bopkit.store.shards.RUN_BYTES", 5 * stored_bytes(shards) // 82)
    for options in ({}, {"crop": 16}):
        hub.requests.clear()
        samples = iter(load(HF, **options))
        next(samples)
        assert tar_bytes(hub) < stored_bytes(shards) / 3
        assert len(list(samples)) == len(load(shards, **options)) - 1
        assert len(tar_requests(hub)) < 82 / 2.5 and tar_bytes(hub) <= stored_bytes(shards)


def test_ranges_are_requested_side_by_side_before_they_are_needed(hub, shards):
    together = threading.Barrier(4, timeout=20)
    hub.fault("/blobs/.*tar", before=together.wait, times=4)
    assert next(iter(load(HF)))["key"] == load(shards)[0]["key"] and not together.broken


def test_the_hubs_quota_is_spent_once_for_each_file(hub, shards):
    data = load(HF)
    assert len(hub.requests) <= 5 and not any("/api/" in each.path for each in hub.requests)
    for epoch in range(3):
        data.set_epoch(epoch)
        list(data)
    assert len(tar_requests(hub, "hub")) == len(list(shards.glob("train/*.tar")))


def test_random_access_fetches_one_sample(hub, shards):
    remote, local = load(HF), load(shards)
    np.testing.assert_equal([remote[5], remote[local[9]["key"]]], [local[5], local[9]])
    assert len(tar_requests(hub)) == 2 and tar_bytes(hub) < stored_bytes(shards) * 3 / 82


def test_resuming_fetches_only_the_rest_and_a_local_state_will_do(hub, shards):
    first, rest = load(shards), load(HF)
    seen = keys(itertools.islice(first, 60))
    rest.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert seen + keys(rest) == keys(load(shards))
    assert tar_bytes(hub) < stored_bytes(shards) * 25 / 82


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain", "grouped"])
@pytest.mark.parametrize("options", [{}, {"groups": True}, {"where": {"depth_mode": 2, "gain": 48, "exposure": 9}}])
def test_sweeps_stream_and_a_filter_fetches_little(hub, sweep, form, options):
    hub.put_folder(REPO, sweep / form)
    remote, local = (bopkit.load(source, "test", shuffle=True, **options) for source in (HF, sweep / form))
    np.testing.assert_equal(list(remote), list(local))
    share = len(local) / len(bopkit.load(sweep / form, "test")) if "where" in options else 1
    # Of a group's 6 colour images and 3 depth images, the filter needs one of each.
    assert tar_bytes(hub) <= stored_bytes(sweep / form, "test") * (
        max(share, 1 / 4) if form == "grouped" else share * 1.1
    )
    if not options:
        assert len(tar_requests(hub)) <= len(local) / 4


def test_one_commit_is_read_whatever_is_published_meanwhile(hub, shards, tmp_path):
    data = load(HF)
    hub.repos[REPO].tags["v1"] = data.revision
    newer = publish_another_release(hub, shards, tmp_path)
    assert load(HF).revision == newer != data.revision
    for pinned in (data, pickle.loads(pickle.dumps(data)), load(f"{HF}@v1"), load(f"{HF}@{data.revision}")):
        assert keys(pinned) == keys(load(shards))
    with pytest.raises(bopkit.BopkitError, match=f"@{data.revision}"):
        load(HF).load_state_dict(data.state_dict())


def test_a_cache_serves_later_runs_and_works_offline(hub, shards, tmp_path, monkeypatch):
    true = list(load(shards))
    list(online := load(HF, cache=tmp_path))
    hub.requests.clear()
    np.testing.assert_equal(list(load(HF, cache=tmp_path)), true)
    assert [each.path.rpartition("/")[2] for each in hub.requests] == ["manifest.json"]
    hub.fault(hang_up=True, times=None)
    for address in (HF, f"{HF}@{online.revision}"):
        np.testing.assert_equal(list(load(address, cache=tmp_path)), true)
    hub.requests.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert keys(load(HF, cache=tmp_path)) == keys(true) and not hub.requests
    with pytest.raises(bopkit.BopkitError, match="HF_HUB_OFFLINE"):
        load(HF)


def test_a_busy_hub_does_not_make_a_cache_serve_an_old_release(hub, shards, tmp_path):
    load(HF, cache=tmp_path / "cache")
    newer = publish_another_release(hub, shards, tmp_path)
    hub.fault("manifest", status=503)
    assert load(HF, cache=tmp_path / "cache").revision == newer


def test_a_cache_stays_within_its_limit(hub, shards, tmp_path):
    limit = stored_bytes(shards) / 3
    assert keys(load(HF, cache=tmp_path, cache_gb=limit / 1e9)) == keys(load(shards))
    assert limit / 3 < sum(path.stat().st_size for path in tmp_path.glob("pieces/*/*")) <= limit


def test_damage_in_a_cache_is_fetched_again(hub, shards, tmp_path):
    list(load(HF, cache=tmp_path))
    downloaded, decoded = next(tmp_path.glob("pieces/*/from-0")), tmp_path.glob("pieces/*/0*")
    for path in (downloaded, *decoded, *tmp_path.glob("folders/*/train/index.zst")):
        path.write_bytes(path.read_bytes()[::-1])
    hub.requests.clear()
    np.testing.assert_equal(list(load(HF, cache=tmp_path)), list(load(shards)))
    assert len(tar_requests(hub)) == 1


def test_a_name_in_a_manifest_writes_nothing_outside_the_cache(hub, shards, tmp_path):
    manifest = read_json(shards / "manifest.json")
    manifest["files"]["train/shard-000000.tar"]["sha256"] = "../../outside"
    (shutil.copytree(shards, tmp_path / "served") / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(bopkit.DataError, match=r"static/0/manifest\.json"):
        list(load(hub.serve_folder(tmp_path / "served"), cache=tmp_path / "cache"))
    assert not (tmp_path / "outside").exists()
