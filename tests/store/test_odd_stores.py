"""Stores with files that are broken or another tool's, and a working folder that changes."""

import hashlib
import shutil

import pytest

import bopkit
from bopkit.storage.journal import Journal
from tests.support import edit_json, read_json
from tests.support.released import unpack


@pytest.fixture
def released(tmp_path):
    return unpack("format_1/frames", tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [("splits/test.json", '["000002_000000"]'), ("dataset_info.json", '{"format_version": 3}')],
)
def test_another_tools_own_descriptions_do_not_close_its_tars(released, tmp_path, name, text):
    tars = tmp_path / "tars"
    for folder in ("test", "splits"):
        (tars / folder).mkdir(parents=True)
    shutil.copy(released / "zstd/test/shard-000000.tar", tars / "test")
    (tars / name).write_text(text)
    assert sorted(sample["im_id"] for sample in bopkit.load(tars)) == [0, 1, 2, 3]
    assert bopkit.info(tars)["splits"]["test"]["samples"] == 4


def test_the_card_takes_diameters_from_models_eval_if_those_in_models_are_broken(released, tmp_path):
    (released / "dataset/models/models_info.json").write_text("{")
    bopkit.shard(released / "dataset", tmp_path / "shards", workers=1)
    diameter_mm = read_json(released / "dataset/models_eval/models_info.json")["3"]["diameter"]
    assert f"| can | continuous | {diameter_mm:.1f} |" in (tmp_path / "shards/README.md").read_text()


def test_a_broken_remote_models_info_is_named_by_its_address(released, tmp_path, hub):
    (released / "zstd/models/models_info.json").write_text("{")  # `shard` no longer ships one, but it once did
    listed = {"models/models_info.json": {"size": 1, "sha256": hashlib.sha256(b"{").hexdigest()}}
    edit_json(released / "zstd/manifest.json", lambda manifest: manifest["files"].update(listed))
    address = hub.serve_folder(released / "zstd")
    with pytest.raises(bopkit.DataError, match="not valid JSON") as caught:
        _ = bopkit.open(address).objects
    assert caught.value.path == f"{address}/models/models_info.json"


def test_a_relative_cache_stays_where_it_was_opened(released, tmp_path, hub, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = bopkit.open(hub.serve_folder(released / "zstd"), cache="cache")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert store.objects[1].mesh_path.is_relative_to(tmp_path / "cache")
    assert len(list(store.split("test").views())) == 4
    assert not list(elsewhere.iterdir())


def test_pull_notes_each_step_only_when_it_declares_its_files_and_when_it_ends(released, tmp_path, monkeypatch):
    notes, write = [], Journal._write

    def counting(journal, step, **entry):
        notes.append(step.name)
        write(journal, step, **entry)

    monkeypatch.setattr(Journal, "_write", counting)
    bopkit.pull(released / "zstd", tmp_path / "out", workers=1)
    assert {notes.count(name) for name in notes} == {2}
