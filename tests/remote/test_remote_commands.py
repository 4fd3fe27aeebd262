import json
import tempfile

import pytest

import bopkit
from bopkit.checks.shards import folders
from bopkit.writing.pull import plan
from tests.support import read_json, run_cli
from tests.support.shard_data import assert_same_dataset, write_mixed, write_scene

REPO = "lab/poses"
ADDRESS = f"hf://datasets/{REPO}"
TAR = "test/shard-000001.tar"


def tar_bytes(hub):
    return sum(each.bytes_sent for each in hub.requests if each.path.partition("?")[0].endswith(".tar"))


def faults(report):
    return [(found.code, found.path) for found in report.findings]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain", "zstd"])
def test_pull_fetches_only_what_is_chosen(hub, sweep_forms, tmp_path, form):
    hub.put_folder(REPO, sweep_forms / form)
    run_cli("pull", ADDRESS, tmp_path, "--split", "test_var", "--where", "brightness=25", check=True)
    size = sum(path.stat().st_size for path in (sweep_forms / form / "test_var").glob("*.tar"))
    assert 0 < tar_bytes(hub) < 0.55 * size
    bopkit.pull(f"{ADDRESS}@main", tmp_path, workers=1)
    assert_same_dataset(tmp_path, sweep_forms / "dataset")
    hub.requests.clear()
    assert bopkit.pull(ADDRESS, tmp_path, workers=1).written == 0
    assert not tar_bytes(hub)


def test_pull_survives_drops_and_continues_after_damage(hub, small_shards, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_BATCH_SAMPLES", 7)
    address = hub.serve_folder(small_shards)
    drop = hub.fault("shard-000000", drop_after=5000)
    hub.fault("shard-000001", corrupt_at=2000)
    with pytest.raises(bopkit.DataError, match=f"{address}/{TAR}.*checksum"):
        bopkit.pull(address, tmp_path / "out", workers=1)
    hub.requests.clear()
    assert bopkit.pull(address, tmp_path / "out", workers=2).written == 20
    assert drop.hits and not any("shard-000000" in each.path for each in hub.requests)
    (tmp_path / "out/test/000001/scene_gt_coco.json").unlink()  # the original has none
    assert_same_dataset(tmp_path / "out", tmp_path / "dataset")


@pytest.mark.slow
def test_info_is_the_same_as_for_the_folder_and_reads_no_tar(hub, tmp_path):
    write_mixed(tmp_path / "dataset")
    (tmp_path / "dataset/models").mkdir()
    (tmp_path / "dataset/models/obj_000009.ply").write_text("ply")
    bopkit.shard(tmp_path / "dataset", tmp_path / "shards", workers=1)
    hub.put_folder(REPO, tmp_path / "shards")
    local = bopkit.info(tmp_path / "shards", distances=False)
    assert [each["id"] for each in local["objects"]] == [1, 2, 3, 7, 9]
    assert json.loads(run_cli("info", ADDRESS, "--json", check=True).stdout) == local
    assert bopkit.info(hub.serve_folder(tmp_path / "shards")) == local
    assert not any(name in each.path for each in hub.requests for name in (".tar", ".ply"))


def test_a_dataset_without_a_name_has_the_repos(hub, small_shards):
    hub.put_folder(REPO, small_shards)
    assert bopkit.info(ADDRESS)["name"] == "poses"


def test_only_full_validation_downloads_tars_and_one_at_a_time(hub, small_shards, monkeypatch):
    hub.put_folder(REPO, small_shards)
    for options in ({"quick": True}, {}):
        report = bopkit.validate(ADDRESS, **options)
        assert not report.findings and "--full" in report.not_checked[0] and ADDRESS in report.checked[0]
    assert tar_bytes(hub) < 1000
    check_tar, on_disk = folders.check_tar, []
    monkeypatch.setattr(
        folders, "check_tar", lambda tar: on_disk.append(len([*tar.root.parent.rglob("*.tar")])) or check_tar(tar)
    )
    report = bopkit.validate(ADDRESS, full=True, workers=1)
    assert not report.findings and on_disk == [1, 1] and "40 samples" in " ".join(report.checked)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "code", "first_level"),
    [
        (TAR, None, "missing-file", 0),
        (TAR, lambda data: data[:-1], "file-size", 0),
        (TAR, lambda data: data + b"x", "file-size", 0),
        ("manifest.json", lambda data: data[:50], "bad-shard-manifest", 0),
        ("test/index.zst", lambda data: data[::-1], "file-checksum", 1),
        (TAR, lambda data: data[::-1], "file-checksum", 2),
    ],
)
def test_each_level_finds_its_faults_at_their_address(hub, small_shards, name, change, code, first_level):
    (small_shards / name).write_bytes(change((small_shards / name).read_bytes())) if change else (
        small_shards / name
    ).unlink()
    hub.put_folder(REPO, small_shards)
    for level, options in enumerate([{"quick": True}, {}, {"full": True}]):
        report = bopkit.validate(ADDRESS, workers=1, **options)
        assert faults(report) == ([(code, f"{ADDRESS}/{name}")] if level >= first_level else [])
        assert tempfile.gettempdir() not in json.dumps(report.as_json())


@pytest.mark.slow
def test_the_command_checks_a_web_folder_and_shows_no_secret(hub, tmp_path):
    write_scene(tmp_path / "dataset", "test", 1, [1] * 40)
    bopkit.shard(tmp_path / "dataset", tmp_path / "shards", workers=1)
    (tmp_path / "shards" / TAR).unlink()
    address = hub.serve_folder(tmp_path / "shards")
    result = run_cli("validate", f"{address}?key=secret", "--full", "--html", tmp_path / "report.html")
    assert result.returncode == 1
    for text in (result.stdout, (tmp_path / "report.html").read_text("utf-8")):
        assert "missing-file" in text and TAR in text and "secret" not in text
    assert f"{address}/{TAR}" in result.stdout


def test_a_repo_that_cannot_be_read_is_no_finding(hub, small_shards, tmp_path):
    hub.put_folder(REPO, small_shards, private=True)
    for command in (bopkit.info, bopkit.validate, lambda source: bopkit.pull(source, tmp_path / "out")):
        with pytest.raises(bopkit.BopkitError, match="private") as caught:
            command(ADDRESS)
        assert caught.value.exit_code == 2


def test_an_error_in_a_fetched_file_names_its_address(hub, small_shards):
    manifest = read_json(small_shards / "manifest.json")
    manifest["splits"]["test"]["sensors"] = []
    (small_shards / "manifest.json").write_text(json.dumps(manifest))
    hub.put_folder(REPO, small_shards)
    with pytest.raises(bopkit.DataError, match=f"^{ADDRESS}/test/index.zst"):
        bopkit.info(ADDRESS)
    assert faults(bopkit.validate(ADDRESS)) == [("shard-index", f"{ADDRESS}/test/index.zst")]
