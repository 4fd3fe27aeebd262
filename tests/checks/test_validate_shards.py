import hashlib
import shutil

import pytest

import bopkit
from tests.support.handmade import write_dataset
from tests.support.planting import cases, copy, outcome, put, remove, rewrite

TAR = "test/shard-000000.tar"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    bopkit.shard(write_dataset(folder / "data"), folder / "shards", workers=1)
    return folder / "shards"


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "shards")


def test_a_fresh_folder_is_valid_also_with_an_edited_card(root):
    (root / "README.md").write_text("# Mine\n")
    assert outcome(root) == []


@cases(
    [
        ("missing-file", TAR, remove(TAR)),
        ("missing-file", "models/obj_000001.ply", remove("models/obj_000001.ply")),
        ("file-size", TAR, rewrite(TAR, lambda data: data[:-512])),
        ("unlisted-shard", "test/shard-000009.tar", copy(TAR, "test/shard-000009.tar")),
        ("bad-shard-manifest", "manifest.json", rewrite("manifest.json", lambda data: data[:50])),
        ("bad-shard-manifest", "manifest.json", put("manifest.json", "splits", "test", "samples", value=1)),
    ]
)
def test_a_fault_in_the_listing(root, code, place, plant):
    plant(root)
    assert outcome(root, quick=True) == outcome(root) == [(code, place, 1)]


def test_changed_content_needs_the_checksums(root):
    rewrite(TAR, lambda data: data[:-1] + b"x")(root)
    assert outcome(root, quick=True) == []
    assert outcome(root) == [("file-checksum", TAR, 1)]


def relist(root, path):
    """As if the file had been written wrong, and not damaged afterwards."""
    data = (root / path).read_bytes()
    put("manifest.json", "files", path, value={"size": len(data), "sha256": hashlib.sha256(data).hexdigest()})(root)


@cases(
    [
        ("shard-count", TAR, rewrite(TAR, lambda data: data[data.index(b".camera.json", 512) - 13 :])),
        (
            "shard-index",
            TAR,
            rewrite(
                TAR, lambda data: data[(at := data.index(b".camera.json", 512) - 13) : -1024] + data[:at] + data[-1024:]
            ),
        ),
        ("broken-tar", TAR, rewrite(TAR, lambda data: data[:-1024])),
        ("shard-index", "test/index.zst", rewrite("test/index.zst", lambda data: data[:30])),
    ]
)
def test_a_fault_that_checksums_do_not_show(root, code, place, plant):
    plant(root)
    relist(root, place)
    assert outcome(root) == [(code, place, 1)]


def test_key_to_shard_has_to_list_every_sample(root):
    put("test/key_to_shard.json", "000001_000003", value=...)(root)
    relist(root, "test/key_to_shard.json")
    assert outcome(root) == [("shard-count", TAR, 1)]
