"""What the first release wrote still opens whole, resumes and is taken over. README.md describes the files."""

import hashlib
import os
import shutil

import pytest

import bopkit
from tests.support import edit_json, output_files, read_json, tree_hashes
from tests.support.released import assert_samples, record_of, unpack

RECORDS = {rig: record_of(rig) for rig in ("frames", "sweep", "ego")}
FOLDERS = [(rig, folder) for rig, record in RECORDS.items() for folder in record["folders"]]
SHARD_OPTIONS = {
    ("frames", "shards"): {"shard_size_mb": 0.06},
    ("frames", "zstd"): {"codec": "zstd"},
    ("sweep", "shards"): {},
    ("sweep", "grouped"): {"grouped": True},
    ("ego", "shards"): {},
}
ADDED_TO_SHARDS = {
    "statistics.json",
    *(f"figures/{name}.svg" for name in ("viewpoints", "distance", "visibility", "conditions")),
}
STATES = [
    pytest.param(rig, state, id=f"{rig}-{state['folder']}-{number}")
    for rig, record in RECORDS.items()
    for number, state in enumerate(record["states"])
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Each rig's folders, to be read only."""
    folder = tmp_path_factory.mktemp("released")
    return {rig: unpack(f"format_1/{rig}", folder) for rig in RECORDS}


@pytest.fixture
def frames(tmp_path):
    return unpack("format_1/frames", tmp_path)


def written_from(source, output):
    """Fill in the note that the release would have left, had it read `source` where that now is."""
    note = output / ".bopkit/source"
    assert note.read_text() == "SOURCE"
    note.write_text(hashlib.sha256(os.fsencode(source.resolve())).hexdigest())
    return output


def assert_whole(path, rig, folder):
    """Assert that `path` holds the samples of the recorded `folder`, and no private ground truth beyond them."""
    record = RECORDS[rig]
    for split, recorded in record["samples"].items():
        withheld = record["folders"][folder].get("withheld", {}).get(split, ())
        samples = list(bopkit.load(path, split, camera={sample["sensor"] for sample in recorded.values()}))
        assert_samples(samples, recorded, without=withheld)
        assert not any(name in sample for sample in samples for name in withheld)


def assert_holds(found, recorded):
    """Assert that a JSON value is the recorded one, but for keys that have been added since."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(found[name], value)
    elif isinstance(recorded, list):
        for pair in zip(found, recorded, strict=True):
            assert_holds(*pair)
    else:
        assert found == recorded


@pytest.mark.parametrize(("rig", "folder"), FOLDERS)
def test_every_sample_loads_with_its_values_and_in_its_place(released, rig, folder):
    assert_whole(released[rig] / folder, rig, folder)
    recorded = RECORDS[rig]["folders"][folder]
    for split, keys in recorded["order"].items():
        cameras = recorded["info"]["splits"][split]["sensors"]
        assert [sample["key"] for sample in bopkit.load(released[rig] / folder, split, camera=cameras)] == keys


@pytest.mark.parametrize(("rig", "folder"), FOLDERS)
def test_the_folder_is_valid_and_described_as_it_was(released, rig, folder):
    assert not bopkit.validate(released[rig] / folder, full=True, workers=1).findings
    about, recorded = bopkit.info(released[rig] / folder, workers=1), RECORDS[rig]["folders"][folder]["info"]
    assert about["splits"].keys() == recorded["splits"].keys()
    assert_holds(about, recorded)


@pytest.mark.parametrize(("rig", "folder"), SHARD_OPTIONS)
def test_shards_are_pulled_whole(released, rig, folder, tmp_path):
    bopkit.pull(released[rig] / folder, tmp_path / "out", workers=1)
    assert_whole(tmp_path / "out", rig, folder)
    assert tree_hashes(tmp_path / "out/models") == tree_hashes(released[rig] / "dataset/models")
    assert bopkit.validate(tmp_path / "out", quick=True, workers=1).ok


@pytest.mark.parametrize(("rig", "saved"), STATES)
def test_a_checkpoint_resumes_in_the_recorded_order(released, rig, saved):
    def load():
        return bopkit.load(released[rig] / saved["folder"], saved["split"], **saved["options"])

    def keys(items):
        return [(item[0] if isinstance(item, list) else item)["key"] for item in items]

    resumed, unbroken = load(), load()
    resumed.load_state_dict(saved["state"])
    assert keys(resumed) == saved["rest"]
    resumed.set_epoch(resumed.epoch + 1)
    assert keys(resumed) == saved["next_epoch"]
    unbroken.set_epoch(saved["state"]["epoch"])
    assert keys(unbroken) == saved["given"] + saved["rest"]


@pytest.mark.parametrize("rig", ["frames", "sweep"])
def test_convert_takes_over_its_old_output(rig, tmp_path):
    root = unpack(f"format_1/{rig}", tmp_path)
    dataset = written_from(root / "raw", root / "dataset")
    (dataset / "notes.txt").write_text("mine")
    before = output_files(dataset).keys()
    result = bopkit.convert(root / "raw", dataset, workers=1)
    assert result.report.ok and not result.warnings
    assert output_files(dataset).keys() >= before
    assert (dataset / "notes.txt").read_text() == "mine"
    assert_whole(dataset, rig, "dataset")
    assert bopkit.convert(root / "raw", dataset, workers=1).frames_written == 0


def test_the_old_journal_tells_which_files_are_outdated_and_which_were_edited(frames):
    dataset = written_from(frames / "raw", frames / "dataset")
    edit_json(dataset / "train/000000/scene_gt.json", lambda poses: poses.pop("0"))
    edited = (dataset / "train/000000/scene_gt.json").read_bytes()
    for kind in ("rgb", "depth"):
        (frames / f"raw/noon/{kind}/3.png").unlink()
    rows = (frames / "raw/noon/poses.csv").read_text().splitlines(keepends=True)
    (frames / "raw/noon/poses.csv").write_text("".join(row for row in rows if not row.startswith("3,")))

    [warning] = bopkit.convert(frames / "raw", dataset, workers=1).warnings
    assert "1 file had been edited" in warning
    assert (dataset / ".bopkit/replaced/train/000000/scene_gt.json").read_bytes() == edited
    assert_samples(bopkit.load(dataset, "train"), RECORDS["frames"]["samples"]["train"])
    assert list(read_json(dataset / "test/000002/scene_gt.json")) == ["0", "1", "2"]
    assert not list(dataset.glob("test/000002/*/000003*"))


def test_an_old_output_is_still_guarded_against_another_input(frames):
    dataset, before = written_from(frames / "raw", frames / "dataset"), tree_hashes(frames / "dataset")
    with pytest.raises(bopkit.BopkitError, match="another input"):
        bopkit.convert(shutil.copytree(frames / "raw", frames / "other"), dataset, workers=1)
    assert tree_hashes(dataset) == before


@pytest.mark.slow
@pytest.mark.parametrize(("rig", "folder"), SHARD_OPTIONS)
def test_shard_takes_over_its_old_output(rig, folder, tmp_path):
    root = unpack(f"format_1/{rig}", tmp_path)
    shards = written_from(root / "dataset", root / folder)
    with (shards / "README.md").open("a", encoding="utf-8") as card:
        card.write("\nA line by the author.\n")
    before = output_files(shards).keys()
    assert not bopkit.shard(root / "dataset", shards, workers=1, **SHARD_OPTIONS[rig, folder]).warnings
    assert output_files(shards).keys() == before | ADDED_TO_SHARDS
    assert "A line by the author." in (shards / "README.md").read_text(encoding="utf-8")
    assert not bopkit.validate(shards, workers=1).findings
    assert_whole(shards, rig, folder)


def test_shard_removes_the_old_tars_that_it_no_longer_needs(frames):
    shards = written_from(frames / "dataset", frames / "shards")
    assert len(list(shards.glob("train/*.tar"))) == 2
    bopkit.shard(frames / "dataset", shards, workers=1)
    assert len(list(shards.glob("train/*.tar"))) == 1
    assert_whole(shards, "frames", "shards")


@pytest.mark.parametrize("rig", RECORDS)
def test_annotate_keeps_what_is_there_and_restores_what_is_not(rig, tmp_path):
    dataset = unpack(f"format_1/{rig}", tmp_path) / "dataset"
    before = tree_hashes(dataset)
    assert bopkit.annotate(dataset, workers=1).images == 0
    assert tree_hashes(dataset) == before
    for folder in list(dataset.glob("train*/*/mask*")):
        shutil.rmtree(folder)
    assert bopkit.annotate(dataset, workers=1).images > 0
    assert_whole(dataset, rig, "dataset")


def test_pull_adds_a_split_to_its_old_output(frames):
    pulled = written_from(frames / "shards", frames / "pulled")
    assert not bopkit.pull(frames / "shards", pulled, splits="train", workers=1).warnings
    assert_whole(pulled, "frames", "shards")


def test_export_takes_over_its_old_output(frames):
    yolo = written_from(frames / "dataset", frames / "yolo")
    before = tree_hashes(yolo)
    bopkit.export(frames / "dataset", "yolo", out=yolo, workers=1)
    assert tree_hashes(yolo) == before


def test_an_interrupted_convert_is_refused_by_readers_and_finished_by_a_repeat(frames):
    dataset = written_from(frames / "raw", frames / "interrupted-dataset")
    with pytest.raises(bopkit.BopkitError, match="has not finished"):
        bopkit.load(dataset, "train")
    result = bopkit.convert(frames / "raw", dataset, workers=1)
    assert result.report.ok and not result.warnings
    assert output_files(dataset).keys() >= output_files(frames / "dataset").keys()
    assert_whole(dataset, "frames", "dataset")


def test_an_interrupted_shard_is_refused_by_readers_and_finished_by_a_repeat(frames):
    shards = written_from(frames / "dataset", frames / "interrupted-shards")
    with pytest.raises(bopkit.BopkitError, match="has not finished"):
        bopkit.load(shards, "train")
    assert not bopkit.shard(frames / "dataset", shards, workers=1, **SHARD_OPTIONS["frames", "shards"]).warnings
    assert output_files(shards).keys() == output_files(frames / "shards").keys() | ADDED_TO_SHARDS
    assert_whole(shards, "frames", "shards")
