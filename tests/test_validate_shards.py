import shutil

import pytest

import bopkit
from tests.handmade import write_dataset
from tests.test_validate_codes import cases, copy, outcome, put, remove, rewrite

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
