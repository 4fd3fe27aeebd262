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
