"""The Hub stand-in, as other people's clients see it."""

import httpx2
import pytest

import bopkit
from tests.support.shard_data import write_scene


def test_datasets_streams_from_it(hub, tmp_path):
    import datasets

    write_scene(tmp_path / "bop", "train", 1, [1, 2, 0])
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", workers=1)
    hub.put_folder("lab/parts", tmp_path / "shards")
    rows = datasets.load_dataset("lab/parts", split="train", streaming=True)
    assert sorted(len(row["gt.json"]) for row in rows) == [0, 1, 2]


def test_ranges_and_faults(hub, tmp_path):
    (tmp_path / "a.tar").write_bytes(b"0123456789")
    hub.put_folder("lab/parts", tmp_path)
    for url in (f"{hub.url}/datasets/lab/parts/resolve/main/a.tar", f"{hub.serve_folder(tmp_path)}/a.tar"):
        with httpx2.Client(follow_redirects=True, headers={"Range": "bytes=2-4"}) as client:
            assert client.get(url).content == b"234"
            hub.fault("/(blobs|static)/", ignore_range=True, corrupt_at=1)
            assert client.get(url).content == b"0\xce23456789"
            hub.fault("/(blobs|static)/", drop_after=1)
            with pytest.raises(httpx2.RemoteProtocolError):
                client.get(url)
            assert hub.requests[-1].bytes_sent == 1


def test_a_signed_address_is_bound_to_its_range_and_expires(hub, tmp_path):
    (tmp_path / "a.tar").write_bytes(b"0123456789")
    hub.put_folder("lab/parts", tmp_path)
    first, second = {"Range": "bytes=2-4"}, {"Range": "bytes=5-6"}
    with httpx2.Client() as client:
        url = f"{hub.url}/datasets/lab/parts/resolve/main/a.tar"
        bound, free = (client.get(url, headers=headers).headers["Location"] for headers in (first, {}))
        assert [client.get(bound, headers=headers).status_code for headers in (first, second)] == [206, 403]
        assert client.get(free, headers=second).content == b"56"
        hub.signing_key += 1
        assert client.get(free).status_code == 403
