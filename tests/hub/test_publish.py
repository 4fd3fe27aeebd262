"""`publish` with the real huggingface_hub, against the stand-in."""

import hashlib
import os
import re
import shutil
import time
import traceback
from pathlib import Path

import pytest

import bopkit
from bopkit.cards.write import with_repo
from bopkit.hub import publisher, release, session, upload
from tests.support import edit_json, run_cli, tree_hashes
from tests.support.shard_data import pass_as_valid, save_json, write_scene
from tests.support.truth import write_raw

REPO = "lab/parts"

pytestmark = pytest.mark.filterwarnings("ignore:Use .content=:DeprecationWarning")  # inside huggingface_hub


def make_shards(root, split="train", objects=(1, 2, 0), **about):
    write_scene(root / "bop", split, 1, objects)
    about = {"format_version": 1, "name": "parts", "license": "CC-BY-4.0", "objects": []} | about
    save_json(root / "bop/dataset_info.json", about)
    bopkit.shard(root / "bop", root / "shards", shard_size_mb=1e-6, workers=1)
    shutil.rmtree(root / "shards/.bopkit")
    pass_as_valid(root / "shards")
    return root / "shards"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return make_shards(tmp_path_factory.mktemp("old"), objects=(3, 1, 1))


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return make_shards(tmp_path_factory.mktemp("new"), objects=(2, 0))


@pytest.fixture
def copy(new, tmp_path):
    return shutil.copytree(new, tmp_path / "copy")


@pytest.fixture(autouse=True)
def pauses(hub, monkeypatch):
    """Logs in, and records pauses in place of taking them."""
    monkeypatch.setenv("HF_TOKEN", hub.token)
    taken, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda s: taken.append(s) if s >= 0.25 else sleep(s))
    return taken


@pytest.fixture(params=["one commit", "pull request"])
def route(request, monkeypatch):
    if request.param == "pull request":
        monkeypatch.setattr(upload, "FILES_PER_COMMIT", 5)


def publish(folder, **options):
    """`new` has a sample fewer than `old`."""
    return bopkit.publish(folder, REPO, workers=1, allow_breaking=True, **options)


def published(folder):
    """What the Hub should hold: the folder, with the repo's name in its card."""
    card = with_repo((folder / "README.md").read_bytes().decode(), REPO).encode()
    return tree_hashes(folder) | {"README.md": hashlib.sha256(card).hexdigest()}


def on_hub(hub, revision="main"):
    return {name: key for name, key in hub.hashes(REPO, revision).items() if name != ".gitattributes"}


def writes(hub):
    return [request.path for request in hub.requests if request.method not in ("GET", "HEAD")]


def uploads(hub):
    return [each.path.rpartition("/")[2] for each in hub.requests if "/upload/" in each.path and each.status == 200]


@pytest.mark.slow
def test_command_publishes_privately_and_datasets_loads_it(hub, copy, tmp_path):
    import datasets

    truth = published(copy)
    (copy / "notes.txt").write_text("mine")
    (copy / "train/extra.tar").write_text("mine")
    dry = run_cli("publish", copy, REPO, "--dry-run")
    assert f"would send {len(truth)} files" in dry.stdout and "extra.tar" in dry.stderr and not writes(hub)
    result = run_cli("publish", copy, REPO, "--tag", "v1", "--gated", "auto")
    assert result.returncode == 0 and "(private)" in result.stdout, result.stderr
    assert on_hub(hub) == on_hub(hub, "v1") == truth
    assert hub.repos[REPO].private and hub.repos[REPO].gated == "auto"
    assert not any("Authorization" in each.headers for each in hub.requests if each.origin == "files")
    remote, local = (bopkit.load(source, split="train") for source in (f"hf://datasets/{REPO}@v1", copy))
    assert {s["key"]: s["rgb"].tobytes() for s in remote} == {s["key"]: s["rgb"].tobytes() for s in local}
    for streaming in (True, False):
        rows = datasets.load_dataset(REPO, split="train", streaming=streaming, cache_dir=str(tmp_path / "cache"))
        assert sorted(len(row["gt.json"]) for row in rows) == [0, 2]


def test_the_published_snippets_read_from_the_repo(hub, copy, tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    def card_of(repo):
        bopkit.publish(copy, repo, workers=1)
        return Path(hf_hub_download(repo, "README.md", repo_type="dataset", cache_dir=tmp_path)).read_text("utf-8")

    before, card = tree_hashes(copy), card_of(REPO)
    assert tree_hashes(copy) == before
    monkeypatch.chdir(tmp_path)
    for snippet in re.findall(r"```python\n(.*?)```", card, re.DOTALL)[:2]:
        exec(snippet, names := {})
        assert names["source"].endswith(REPO) and names["sample"]

    (copy / "README.md").write_text(card, "utf-8", newline="\r\n")  # a downloaded copy
    assert REPO not in card_of("lab/other") and bopkit.card(copy) == []
    (copy / "README.md").write_text(edited := card.replace("With bopkit", "With our tool"), "utf-8")
    assert card_of("lab/third") == edited


def test_next_release_removes_only_our_files_and_a_repeat_writes_nothing(hub, old, new, route):
    publish(old)
    hub.put_file(REPO, "train/theirs.tar", b"theirs")
    hub.page_size, steps = 3, []
    summary = publish(new, progress=lambda *step: steps.append(step))
    assert on_hub(hub) == published(new) | {"train/theirs.tar": hashlib.sha256(b"theirs").hexdigest()}
    assert summary.removed == ["train/shard-000002.tar"] and summary.commit == hub.repos[REPO].history[-1]
    assert steps[-1] == ("uploading", summary.sent_bytes, summary.sent_bytes)
    hub.requests.clear()
    assert publish(new).sent == [] and not writes(hub)


@pytest.mark.slow
@pytest.mark.parametrize(
    "effects",
    [{"status": 400, "applied": True}, {"status": 503}, {"hang_up": True, "applied": True}],
    ids=["fatal", "busy", "answer lost"],
)
def test_failure_at_every_request(hub, old, new, route, effects):
    before, after = tree_hashes(old), published(new)

    def start():
        hub.reset()
        hub.put_folder(REPO, old, private=True)
        return hub.repos[REPO]

    start()
    publish(new, tag="v2")
    for step in range(len(hub.requests)):
        repo, fault = start(), hub.fault(skip=step, **effects)
        if effects.get("status") == 400:
            with pytest.raises(bopkit.BopkitError):
                publish(new, tag="v2")
        publish(new, tag="v2")
        assert fault.hits == 1
        assert [on_hub(hub, commit) for commit in repo.history] == [before, after]
        assert on_hub(hub, "v2") == after and [pull["status"] for pull in repo.pulls] in ([], ["merged"])
        assert len(uploads(hub)) == len(set(uploads(hub)))


@pytest.mark.slow
def test_thousands_of_shards(hub, copy):
    names = [f"train/shard-{number:06d}.tar" for number in range(2, 2000)]
    for name in names:
        os.link(copy / "train/shard-000000.tar", copy / name)
    edit_json(
        copy / "manifest.json", lambda m: m["files"].update(dict.fromkeys(names, m["files"]["train/shard-000000.tar"]))
    )
    hub.put_folder("lab/parts", copy.parent / "empty", private=True)
    hub.repos[REPO].stored.add(published(copy)[names[0]])  # spares the test 2,000 uploads
    hub.fault("/commit/", status=400, skip=15)
    with pytest.raises(bopkit.BopkitError):
        publish(copy)
    assert on_hub(hub) == {}
    publish(copy)
    assert on_hub(hub) == published(copy) and len(hub.repos[REPO].history) == 2
    assert sum("/commit/" in path for path in writes(hub)) == 21 + 1 and len(hub.requests) < 150


@pytest.mark.parametrize("v2", [False, True])
def test_xet(hub, old, new, route, monkeypatch, v2):
    if v2:
        pytest.importorskip("huggingface_hub", minversion="2.9")  # older clients know no Xet V2 repos
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(upload, "_GROUP_BYTES", 30_000)
    hub.xet_v2 = v2
    publish(old)
    hub.fault("/commit/", status=503)
    publish(new)
    assert any("xet-write-token" in each.path for each in hub.requests) and not uploads(hub)
    assert on_hub(hub).keys() == published(new).keys() and (on_hub(hub) == published(new)) != v2
    hub.requests.clear()
    assert publish(new).sent == [] and not writes(hub)


def test_someone_commits_during_the_upload(hub, old, new, route):
    publish(old)
    hub.fault("/commit/", before=lambda: hub.put_file(REPO, "train/shard-000000.tar", b"theirs"))
    publish(new)
    assert on_hub(hub) == published(new)
    assert {pull["status"] for pull in hub.repos[REPO].pulls} <= {"merged", "closed"}


def test_pull_requests_of_others_are_left_alone(hub, new, monkeypatch):
    monkeypatch.setattr(upload, "FILES_PER_COMMIT", 5)
    hub.fault("/merge", status=400)
    with pytest.raises(bopkit.BopkitError):
        publish(new)
    hub.repos[REPO].pulls[0]["author"] = {"name": "stranger"}
    publish(new)
    assert [pull["status"] for pull in hub.repos[REPO].pulls] == ["open", "merged"]


def test_remote_is_checked_afterwards(hub, new):
    hub.fault(
        lambda request: "/revision/" in request.path and any("/commit/" in path for path in writes(hub)),
        before=lambda: hub.put_file(REPO, "train/index.zst", b"other"),
    )
    with pytest.raises(bopkit.BopkitError, match=r"differ from the manifest: train/index\.zst"):
        publish(new, public=True)
    assert hub.repos[REPO].private


def test_waits_as_asked_times_out_and_gives_up(hub, new, pauses, monkeypatch):
    hub.fault("/commit/", status=429, headers={"Retry-After": "77"})
    publish(new)
    assert pauses == [77]
    monkeypatch.setattr(session, "TIMEOUT_S", 0.02)
    hub.fault(stall_s=0.5, status=500, times=None)
    with pytest.raises(bopkit.BopkitError, match="Timeout"):
        publish(new)


def test_a_silent_upload_is_sent_again_and_the_client_is_left_as_it_was(hub, new, monkeypatch):
    from huggingface_hub import get_session
    from huggingface_hub.utils import are_progress_bars_disabled

    before = type(get_session()).request, are_progress_bars_disabled()
    monkeypatch.setattr(session, "TIMEOUT_S", 0.5)
    hub.fault("/upload/", hang_up=True)  # after which the client makes a new session
    silence = hub.fault("/upload/", stall_s=30, status=400)  # fatal to a client that waits for it
    publish(new)
    assert silence.hits == 1 and on_hub(hub) == published(new)
    assert (type(get_session()).request, are_progress_bars_disabled()) == before


@pytest.mark.parametrize("effect", [{"status": 503}, {"status": 403}, {"hang_up": True}])
def test_a_failed_upload_does_not_show_its_address(hub, new, effect):
    hub.fault("/upload/", times=None, **effect)
    with pytest.raises(bopkit.BopkitError) as caught:
        publish(new)
    assert "/upload/" not in "".join(traceback.format_exception(caught.value))


def test_errors_hold_no_token(hub, new):
    hub.fault("/commit/", status=403, headers={"X-Error-Message": f"no {hub.token} at {hub.url}/a?signature=s3"})
    with pytest.raises(bopkit.BopkitError, match="HTTP 403") as caught:
        publish(new)
    shown = "".join(traceback.format_exception(caught.value))
    assert hub.token not in shown and "signature" not in shown


@pytest.mark.parametrize("token", ["", "hf_wrong"])
def test_needs_a_login(new, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(bopkit.BopkitError, match="hf auth login"):
        publish(new, dry_run=True)


def test_public_is_asked_for_and_comes_last(hub, old, new):
    publish(old, public=True, gated="manual")
    assert not hub.repos[REPO].private and hub.repos[REPO].gated == "manual"
    assert ["settings" in path for path in writes(hub)[1:3]] == [True, False] and "settings" in writes(hub)[-1]
    hub.requests.clear()
    with pytest.raises(bopkit.BopkitError, match="--public"):
        publish(new)
    assert not writes(hub)


@pytest.mark.slow
def test_a_public_release_larger_than_the_private_quota(hub, new, route, monkeypatch):
    hub.private_quota = (new / "train/shard-000000.tar").stat().st_size
    monkeypatch.setattr(publisher, "PRIVATE_BYTES", hub.private_quota // 100)
    with pytest.raises(bopkit.BopkitError, match="storage limit"):
        publish(new)
    assert hub.repos[REPO].private
    hub.reset()
    hub.private_quota = (new / "train/shard-000000.tar").stat().st_size
    gates = []
    hub.fault("/commit/", status=400, before=lambda: gates.append(hub.repos[REPO].gated))
    with pytest.raises(bopkit.BopkitError, match="HTTP 400"):
        publish(new, public=True, gated="manual")
    publish(new, public=True, gated="manual")
    assert [on_hub(hub, commit) for commit in hub.repos[REPO].history] == [{}, published(new)]
    assert not hub.repos[REPO].private and gates == ["manual"]


def test_public_needs_a_licence(hub, tmp_path):
    folder = make_shards(tmp_path, license=None)
    with pytest.raises(bopkit.DataError, match="licence"):
        publish(folder, public=True)
    assert not hub.requests and "licence" in publish(folder).warnings[0]


@pytest.mark.slow
def test_other_is_a_licence_only_with_its_file(hub, tmp_path):
    with pytest.raises(bopkit.DataError, match="LICENSE"):
        publish(make_shards(tmp_path / "bare", license="other"), public=True)
    (tmp_path / "bop").mkdir()
    (tmp_path / "bop/LICENSE").write_bytes(b"Terms.")
    publish(make_shards(tmp_path, license="other"), public=True)
    assert on_hub(hub)["LICENSE"] == hashlib.sha256(b"Terms.").hexdigest()


def test_history_with_private_ground_truth_is_not_made_public(hub, old, tmp_path):
    hidden = make_shards(tmp_path, private_splits=["train"])
    publish(old)
    publish(hidden)
    with pytest.raises(bopkit.BopkitError, match="earlier release"):
        publish(hidden, public=True)
    bopkit.publish(hidden, "lab/fresh", public=True)
    assert hub.repos[REPO].private and not hub.repos["lab/fresh"].private


def test_a_dataset_with_errors_is_not_published(hub, tmp_path):
    write_scene(tmp_path / "bop", "train", 1, [1])
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", workers=1)
    with pytest.raises(bopkit.DataError, match=r"had errors.*bad-rotation"):
        publish(tmp_path / "shards")
    assert not hub.requests


@pytest.mark.slow
@pytest.mark.parametrize("withheld", ["models*/*", "models*/*.ply", "models*/obj_000002.ply"])
def test_a_release_may_lack_all_meshes_but_not_some(hub, tmp_path, withheld):
    write_raw(tmp_path / "raw", stems=["0"])
    bopkit.convert(tmp_path / "raw", tmp_path / "bop", workers=1)
    for path in list((tmp_path / "bop").glob(withheld)):
        path.unlink()
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", workers=1)
    if "000002" in withheld:
        with pytest.raises(bopkit.DataError, match="missing-model"):
            publish(tmp_path / "shards")
    else:
        assert "no meshes" in publish(tmp_path / "shards", public=True).warnings[0]
        assert "train/shard-000000.tar" in on_hub(hub)


@pytest.mark.slow
def test_every_condition_value_and_sequence_name_is_listed(hub, tmp_path):
    names = [f"take{number:02d}" for number in range(22)]
    write_raw(tmp_path / "raw", names, ["0"], depth=False)
    (tmp_path / "raw/sequences.csv").write_text(
        "sequence,split,lux\n" + "".join(f"{n},train,1{n[4:]}\n" for n in names)
    )
    bopkit.convert(tmp_path / "raw", tmp_path / "bop", workers=1)
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", workers=1)
    shown = run_cli("publish", tmp_path / "shards", REPO, "--dry-run", check=True).stdout
    assert f"lux: {', '.join(map(str, range(100, 122)))}\n" in shown and ", ".join(names) in shown


def test_tag_never_moves(hub, old, new):
    publish(old, tag="v1")
    hub.requests.clear()
    publish(old, tag="v1")
    with pytest.raises(bopkit.BopkitError, match="never moves"):
        publish(new, tag="v1")
    assert not writes(hub)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "did not publish") for name in ("manifest.json", "README.md", "train/index.zst")),
        (".gitignore", "excludes"),
    ],
)
def test_files_in_the_way(hub, new, tmp_path, name, cause):
    hub.put_folder(REPO, tmp_path, private=True)
    commit = hub.put_file(REPO, name, b"*.zst")
    with pytest.raises(bopkit.BopkitError, match=cause):
        publish(new)
    assert hub.repos[REPO].history[-1] == commit


def test_cards_written_on_the_hub(hub, old, new, tmp_path, route):
    hub.put_folder(REPO, tmp_path, private=True)
    hub.put_file(REPO, "README.md", b"---\nlicense: mit\n---\n")
    publish(old)
    assert publish(new).warnings == []
    commit = hub.put_file(REPO, "README.md", b"edited")
    assert commit in publish(new, dry_run=True).warnings[0]


def test_a_card_that_ends_in_a_rule_is_not_taken_for_an_empty_one(hub, new, tmp_path):
    hub.put_folder(REPO, tmp_path, private=True)
    hub.put_file(REPO, "README.md", b"---\nlicense: mit\n---\nMy text.\n\n---\n")
    with pytest.raises(bopkit.BopkitError, match="did not publish"):
        publish(new)


def test_an_unfinished_folder_is_called_one(copy):
    os.renames(copy / "manifest.json", copy / ".bopkit/staging/manifest.json")
    with pytest.raises(bopkit.BopkitError, match="has not finished"):
        publish(copy)


def test_file_changes_during_the_upload(hub, copy):
    hub.fault("/preupload/", before=lambda: os.utime(copy / "train/index.zst", (0, 0)))
    with pytest.raises(bopkit.BopkitError, match="changed while"):
        publish(copy)
    assert on_hub(hub) == {}


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("train/shard-000000.tar", lambda data: data[::-1], "content has changed"),
        ("train/shard-000000.tar", lambda data: data[:-1], "bytes, not"),
        ("README.md", lambda data: data + b"hf_" + b"a" * 34, "access token"),
        ("README.md", lambda data: data + b"![](/home/me/a.png)", "path on this machine"),
        ("README.md", lambda data: data + rb"C:\Users\me", "path on this machine"),
        ("README.md", lambda data: b"---\na: [\n---\n", "YAML"),
        ("dataset_info.json", lambda data: data.replace(b"{", b'{"private_splits":["train"],', 1), "private ground"),
    ],
)
def test_bad_folder_sends_nothing(hub, copy, name, change, cause):
    (copy / name).write_bytes(data := change((copy / name).read_bytes()))
    if name.endswith(".json"):
        listed = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        edit_json(copy / "manifest.json", lambda manifest: manifest["files"].update({name: listed}))
    with pytest.raises(bopkit.DataError, match=cause):
        publish(copy)
    assert not writes(hub)


@pytest.mark.parametrize("limit", ["_FOLDER_ENTRIES", "_FILE_BYTES"])
def test_limits(hub, new, monkeypatch, limit):
    monkeypatch.setattr(release, limit, 3)
    with pytest.raises(bopkit.DataError, match="the Hub allows"):
        publish(new)
    assert not hub.requests


@pytest.mark.parametrize("bad", [{"repo": "parts"}, {"repo": "a/b--c"}, {"tag": "main"}, {"tag": ""}, {"gated": "yes"}])
def test_bad_arguments(hub, new, bad):
    with pytest.raises(bopkit.BopkitError):
        bopkit.publish(new, **{"repo": REPO} | bad)
    assert not hub.requests
