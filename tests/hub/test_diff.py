"""`diff`, and what `publish` makes of it."""

import json

import pytest

import bopkit
from bopkit import ObjectChange, SceneChange
from tests.support import run_cli
from tests.support.shard_data import save_json
from tests.support.streaming import HF, REPO, tar_requests
from tests.support.versions import write_version

FIRST = {"morning": "train/1", "noon": "train/2", "evening": "val/3"}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Use .content=:DeprecationWarning")]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return write_version(tmp_path_factory.mktemp("first"), FIRST)


@pytest.fixture
def released(hub, first, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.put_folder(REPO, first, private=True)
    return hub.repos[REPO]


def test_every_kind_of_change_is_found_without_a_tar(hub, released, tmp_path):
    places = {"night": "train/1", "morning": "train/2", "noon": "test/7"}
    new = write_version(tmp_path, places, frames={"morning": 3, "noon": 1})
    expected = bopkit.Diff(
        added_splits=["test"],
        vanished_splits=["val"],
        added=[
            SceneChange("morning", ("train", 1), ("train", 2), [2], 1),
            SceneChange("night", None, ("train", 1), [0, 1], 2),
        ],
        vanished=[
            SceneChange("noon", ("train", 2), ("test", 7), [1], 1),
            SceneChange("evening", ("val", 3), None, [0, 1], 2),
        ],
        moved=[SceneChange("noon", ("train", 2), ("test", 7), [0], 1)],
        renumbered=[SceneChange("morning", ("train", 1), ("train", 2), [0, 1], 2)],
    )
    assert bopkit.diff(HF, new) == bopkit.diff(bopkit.open(HF), tmp_path / "bop") == expected
    assert not tar_requests(hub) and not tar_requests(hub, "hub")
    assert "moved: 1 sample of 1 scene: train/000002 -> test/000007 (noon)" in run_cli("diff", HF, new).stdout
    assert json.loads(run_cli("diff", HF, new, "--json").stdout)["moved"][0]["new"] == ["test", 7]


def test_another_packing_or_name_is_no_change_and_another_recording_is(first, tmp_path):
    assert not bopkit.diff(first, write_version(tmp_path / "a", FIRST, codec="zstd", seed=5))
    assert not bopkit.diff(first, write_version(tmp_path / "b", FIRST, names={"noon": "midday"}))
    other = write_version(tmp_path / "c", {"morning": "train/1", "night": "train/2", "evening": "val/3"})
    changes = bopkit.diff(first, other)
    assert [scene.sequence for scene in (*changes.vanished, *changes.added)] == ["noon", "night"]


def test_scenes_without_names_are_known_by_their_ids(first, tmp_path):
    changes = bopkit.diff(first, write_version(tmp_path, FIRST | {"noon": "val/2"}, names=dict.fromkeys(FIRST)))
    assert changes == bopkit.Diff(moved=[SceneChange("noon", ("train", 2), ("val", 2), [0, 1], 2)])


def test_changed_objects(tmp_path):
    versions = {"old": ("cup", "saw", "pen", "box"), "new": ("cup", "pen", "file")}
    for number, (version, objects) in enumerate(versions.items(), 1):
        write_version(tmp_path / version, {"noon": "train/1"}, objects=objects)
        save_json(tmp_path / version / "bop/models/models_info.json", {"1": {"diameter": number}})
        (tmp_path / version / "bop/models/obj_000001.ply").write_text(version)
    changes = bopkit.diff(tmp_path / "old/bop", tmp_path / "new/bop")
    assert changes.is_breaking and changes.objects == [
        ObjectChange(1, "cup", "other mesh"),
        ObjectChange(1, "cup", "other size or symmetries"),
        ObjectChange(2, "saw", "renamed"),
        ObjectChange(3, "pen", "renumbered"),
        ObjectChange(4, "box", "vanished"),
    ]


@pytest.mark.parametrize(
    "places",
    [{"morning": "train/1", "noon": "train/2"}, FIRST | {"noon": "val/2"}, FIRST | {"noon": "train/9"}],
    ids=["vanished", "moved", "renumbered"],
)
def test_publish_stops_before_a_breaking_change(released, tmp_path, places):
    new = write_version(tmp_path, places)
    for dry_run in (True, False):
        with pytest.raises(bopkit.BopkitError, match="--allow-breaking"):
            bopkit.publish(new, REPO, dry_run=dry_run, workers=1)
    assert len(released.history) == 1
    assert bopkit.publish(new, REPO, allow_breaking=True, workers=1).diff.is_breaking
    assert not bopkit.diff(HF, new)


def test_publish_shows_what_is_added_and_every_condition(released, tmp_path):
    result = run_cli("publish", write_version(tmp_path, FIRST | {"night": "train/4"}), REPO)
    assert result.returncode == 0 and len(released.history) == 2, result.stderr
    assert "added: 2 samples of 1 scene: train/000004 (night)" in result.stdout
    assert "conditions that go out:\n  lamps: 1, 2, 3, 4\n" in result.stdout


def test_a_release_that_came_after_the_plan_is_compared_too(hub, released, tmp_path):
    theirs = write_version(tmp_path / "theirs", FIRST | {"night": "train/4"})
    ours = write_version(tmp_path / "ours", FIRST, frames={"noon": 3})
    with pytest.raises(bopkit.BopkitError, match=r"train/000004 \(night\)"):
        bopkit.publish(ours, REPO, on_plan=lambda plan: hub.put_folder(REPO, theirs, private=True), workers=1)


def test_a_damaged_release_is_repaired_but_not_replaced_unseen(hub, released, first, tmp_path):
    hub.put_file(REPO, "train/index.zst", b"damaged")
    with pytest.raises(bopkit.BopkitError, match="cannot be compared"):
        bopkit.publish(write_version(tmp_path, FIRST, seed=1), REPO, workers=1)
    assert "train/index.zst" in bopkit.publish(first, REPO, workers=1).sent
