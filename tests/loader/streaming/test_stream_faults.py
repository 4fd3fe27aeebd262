"""Streaming through drops, limits, damage and refusals."""

import pickle
import random
import shutil
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import bopkit
from bopkit.remote import retry
from bopkit.remote.folder import RemoteFolder
from tests.support.loading import keys, load
from tests.support.streaming import HF, REPO, stored_bytes, tar_bytes, tar_requests

TAR = r"/blobs/.*shard-000001\.tar"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    asked = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=asked.append, time=lambda: 0))
    return asked


def failure(source, **options):
    with pytest.raises(bopkit.BopkitError) as caught:
        list(load(source, **options))
    return caught.value


def test_after_a_drop_it_goes_on_from_the_byte_it_had_reached(hub, shards):
    drops = hub.fault(TAR, drop_after=30_001, times=12)  # more than there are tries
    np.testing.assert_equal(list(load(HF)), list(load(shards)))
    assert drops.hits == 12 and tar_bytes(hub) <= stored_bytes(shards)


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_passing_faults_changes_nothing(hub, shards, seed):
    rng = random.Random(seed)
    effects = [{"status": 429}, {"status": 503}, {"hang_up": True}, {"drop_after": 0}, {"drop_after": 777}]
    for effect in rng.choices(effects, k=7):
        hub.fault(skip=rng.randrange(8), **effect)
    np.testing.assert_equal(list(load(HF)), list(load(shards)))


@pytest.mark.parametrize(
    "headers",
    [{"Retry-After": "42"}, {"Retry-After": "Thu, 01 Jan 1970 00:00:42 GMT"}, {"RateLimit": '"resolvers";r=0;t=42'}],
)
def test_it_waits_as_long_as_it_is_asked_to(hub, shards, pauses, headers):
    hub.fault(r"resolve.*\.tar", status=429, headers=headers)
    assert keys(load(HF)) == keys(load(shards)) and pauses == [42]


def test_an_expired_download_address_is_renewed(hub, shards):
    list(data := load(HF))
    expired = hub.fault(TAR, status=403)
    assert keys(data) == keys(load(shards)) and expired.hits == 1


def test_threads_that_meet_the_same_expired_address_all_go_on(hub, shards):
    folder, name = RemoteFolder(HF), "train/shard-000001.tar"
    folder.read(name, 0, 10)
    hub.signing_key += 1
    hub.fault(TAR, before=threading.Barrier(4, timeout=20).wait, times=4)
    with ThreadPoolExecutor(4) as threads:
        pieces = list(threads.map(lambda offset: folder.read(name, offset, 500), range(0, 2000, 500)))
    assert b"".join(pieces) == (shards / name).read_bytes()[:2000]
    assert [request.status for request in tar_requests(hub)].count(403) == 4


def test_an_address_that_expires_before_its_first_use_is_renewed(hub, shards):
    hub.fault(TAR, before=lambda: setattr(hub, "signing_key", 1))
    assert keys(load(HF)) == keys(load(shards))
    hub.fault(TAR, status=403, times=None)
    assert "shard-000001.tar (HTTP 403)" in str(failure(HF))


def test_one_address_serves_every_range_of_a_file(hub, shards):
    folder, name = RemoteFolder(HF), "train/shard-000001.tar"
    assert folder.read(name, 5, 10) + folder.read(name, 15, 99) == (shards / name).read_bytes()[5:114]
    assert [request.headers.get("Range") for request in tar_requests(hub, "hub")] == [None]
    assert [request.status for request in tar_requests(hub)] == [206, 206]


def test_a_range_of_a_file_that_the_hub_serves_itself(hub, shards):
    assert RemoteFolder(HF).read("manifest.json", 5, 10) == (shards / "manifest.json").read_bytes()[5:15]


def test_a_server_that_stays_down_is_an_error_and_the_state_loses_nothing(hub, shards):
    hub.fault(TAR, status=503, times=None)
    data, rest, seen = load(HF, shuffle=False), load(HF, shuffle=False), []
    with pytest.raises(bopkit.BopkitError, match=r"shard-000001\.tar \(HTTP 503\)"):
        seen.extend(sample["key"] for sample in data)
    hub.faults.clear()
    rest.load_state_dict(data.state_dict())
    assert seen and seen + keys(rest) == keys(load(shards, shuffle=False))


@pytest.mark.parametrize("after_a_drop", [False, True])
def test_a_server_that_ignores_range_is_noticed(hub, shards, after_a_drop):
    hub.fault(TAR, drop_after=5000, times=int(after_a_drop))
    hub.fault(TAR, ignore_range=True, times=None)
    assert "ignores Range" in str(failure(HF))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-200_000]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"cam_K", b"cam_k", 1)), "checksum"),
        (lambda path: path.unlink(), "missing"),
    ],
)
@pytest.mark.parametrize("on_hub", [True, False])
def test_damage_names_the_shard_and_the_same_key_as_locally(hub, shards, tmp_path, damage, cause, on_hub):
    damage(shutil.copytree(shards, tmp_path / "bad") / "train/shard-000001.tar")
    hub.put_folder(REPO, tmp_path / "bad")
    address = HF if on_hub else hub.serve_folder(tmp_path / "bad")
    error = failure(address)
    assert isinstance(error, bopkit.DataError) and cause in error.cause
    assert (error.path, error.place) == (f"{address}/train/shard-000001.tar", failure(tmp_path / "bad").place)


def test_bytes_that_were_damaged_on_the_way_are_not_cached(hub, shards, tmp_path):
    hub.fault("/blobs/.*index", corrupt_at=9)
    assert "index.zst does not match" in str(failure(HF, cache=tmp_path))
    hub.fault(TAR, corrupt_at=3000)
    assert "checksum" in str(failure(HF, cache=tmp_path))
    assert keys(load(HF, cache=tmp_path)) == keys(load(shards))


def test_missing_private_and_gated_repos_each_have_their_message(hub, shards, monkeypatch):
    hub.put_folder("lab/private", shards, private=True)
    hub.put_folder("lab/gated", shards, gated=True)
    hub.put_folder("lab/other", shards / "models")
    assert "private, or does not exist" in str(failure("hf://datasets/lab/private"))
    assert "gated" in failure("hf://datasets/lab/gated").cause
    assert "no revision v9" in str(failure(f"{HF}@v9"))
    assert "bopkit shard folder" in str(failure("hf://datasets/lab/other"))
    assert "hf://datasets/OWNER/NAME" in str(failure("hf://lab/demo"))
    assert "not a web address" in str(failure("http://127.0.0.1:port/shards"))
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert "refuses your token" in str(failure("hf://datasets/lab/private"))
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert "no such dataset" in str(failure("hf://datasets/lab/missing"))
    assert keys(load("hf://datasets/lab/private")) == keys(load("hf://datasets/lab/gated")) == keys(load(shards))
    hub.repos["lab/gated"].granted = False
    assert "gated" in failure("hf://datasets/lab/gated").cause


def test_the_token_goes_to_the_hub_alone_and_into_no_pickle_state_or_cache(hub, shards, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.repos[REPO].private = True
    list(data := load(HF, cache=tmp_path))
    list(load(hub.serve_folder(shards)))
    assert {each.origin for each in hub.requests if "Authorization" in each.headers} == {"hub"}
    kept = [pickle.dumps(data), repr((data, data.state_dict())).encode()]
    kept += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(secret in each for each in kept for secret in (hub.token.encode(), b"/blobs/"))


@pytest.mark.parametrize("effect", [{"status": 401}, {"status": 500}, {"hang_up": True}, {"ignore_range": True}])
def test_no_error_holds_a_token_password_or_signature(hub, shards, monkeypatch, effect):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.fault(r"\.tar", times=None, **effect)
    for address in (HF, hub.serve_folder(shards).replace("//", f"//me:{hub.token}@") + f"/?sig={hub.token}"):
        error = failure(address)
        assert hub.token not in "".join(traceback.format_exception(error)) + repr(error)
    assert tar_requests(hub)[-1].path.endswith(f".tar?sig={hub.token}")
