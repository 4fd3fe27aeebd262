"""A repo is not public while an earlier revision holds ground truth that is private now."""

import shutil

import pytest

import bopkit
from bopkit.hub import upload
from tests.support import edit_json
from tests.support.streaming import REPO, tar_requests
from tests.support.versions import write_version

FIRST = {"morning": "train/1", "noon": "train/2", "evening": "test/3"}
HELD_OUT = FIRST | {"noon": "test/7"}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Use .content=:DeprecationWarning")]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return write_version(tmp_path_factory.mktemp("first"), FIRST, private=["test"])


@pytest.fixture(autouse=True)
def login(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)


def publish(folder, **options):
    return bopkit.publish(folder, REPO, workers=1, allow_breaking=True, **options)


@pytest.mark.parametrize(
    ("places", "options"),
    [
        (FIRST | {"noon": "test/2"}, {}),
        (HELD_OUT, {}),
        (HELD_OUT, {"names": {"noon": "midday"}, "codec": "zstd"}),
        (HELD_OUT | {"night": "train/2"}, {"names": {"noon": None, "night": None}}),
        (HELD_OUT | {"night": "train/2"}, {"names": {"night": "noon"}, "frames": {"night": 1}}),
        (HELD_OUT | {"night": "train/2"}, {"names": {"noon": "night", "night": "noon"}}),
    ],
    ids=["moved", "renumbered", "renamed", "unnamed", "in part", "names swapped"],
)
@pytest.mark.parametrize("is_public", [False, True])
def test_a_sequence_that_is_held_out_later(hub, first, tmp_path, places, options, is_public):
    held_out = write_version(tmp_path, places, private=["test"], **options)
    hub.put_folder(REPO, first, private=not is_public)
    before = hub.put_folder(REPO, held_out, private=not is_public)
    with pytest.raises(bopkit.BopkitError, match=r"ground truth of test/00000[27] \(then train/000002\)") as refusal:
        publish(held_out, public=True)
    assert ("Anyone may have read" if is_public else "new name") in refusal.value.hint
    assert (hub.repos[REPO].history[-1], hub.repos[REPO].private) == (before, not is_public)


@pytest.mark.parametrize("failure", [{"match": "/merge"}, {"match": "/commit/", "skip": 1}], ids=["whole", "half"])
def test_a_pull_request_that_was_never_merged(hub, first, tmp_path, monkeypatch, failure):
    monkeypatch.setattr(upload, "FILES_PER_COMMIT", len(bopkit.open(first).manifest.files) + 1)
    hub.fault(status=400, **failure)
    with pytest.raises(bopkit.BopkitError, match="HTTP 400"):
        publish(first)
    if "skip" in failure:  # and an index that never arrived
        state = hub.repos[REPO]
        del state.commits[state.find("refs/pr/1")]["test/index.zst"]
        state.commits[state.find("refs/pr/1")]["train/shard-000000.tar"] = hub._store(b"poses", True)
    with pytest.raises(bopkit.BopkitError, match="earlier release"):
        publish(write_version(tmp_path, HELD_OUT, private=["test"]), public=True)
    publish(first, public=True)
    assert not hub.repos[REPO].private


def test_harmless_histories_go_public(hub, first, tmp_path):
    publish(first)
    publish(write_version(tmp_path / "a", FIRST | {"night": "test/4"}, private=["test"], seed=1), public=True)
    assert not hub.repos[REPO].private and not tar_requests(hub)
    places = {"morning": "val/1", "evening": "train/2", "night": "test/4"}
    assert publish(write_version(tmp_path / "b", places, private=["test"]), public=True).commit


def test_names_in_an_earlier_release_keep_a_repo_private(hub, first, tmp_path):
    named = shutil.copytree(first, tmp_path / "named")
    edit_json(named / "splits/train.json", lambda split: split["scenes"][0]["conditions"].update(operator="Ana Silva"))
    edit_json(named / "manifest.json", lambda manifest: manifest.update(seed=1))
    hub.put_folder(REPO, named, private=True)
    hub.put_folder(REPO, first, private=True)
    with pytest.raises(bopkit.BopkitError, match="personal values in operator"):
        publish(first, public=True)
    assert hub.repos[REPO].private
