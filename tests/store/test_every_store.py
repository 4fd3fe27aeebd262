"""Every kind of store, given to every command that reads one.

All the stores hold the same small sweep, so a command either gives the recorded values or says what to do.
"""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bopkit
from tests.support import read_json, run_cli, tree_hashes, writable_copy
from tests.support.released import assert_samples, record_of, unpack

TRUTH = record_of("sweep")["samples"]  # by split and key
COUNTS = {split: len(samples) for split, samples in TRUTH.items()}

SCENES = ("scenes", "foreign_scenes")
LOCAL_SHARDS = ("plain", "zstd", "grouped")
REMOTE_SHARDS = ("http", "hub")
KINDS = (*SCENES, *LOCAL_SHARDS, *REMOTE_SHARDS, "foreign_tars")

# A pattern that the error has to hold, where a command cannot take a kind of store. Every other cell has to work.
REFUSALS = {
    **{
        (command, kind): "bopkit pull" if kind != "foreign_tars" else "tars"
        for command in ("convert", "annotate", "shard", "export")
        for kind in KINDS
        if kind not in SCENES
    },
    **{(command, kind): "bopkit shard" for command in ("card", "pull") for kind in (*SCENES, "foreign_tars")},
    **{("shard", kind): "shard folder already|bopkit pull" for kind in LOCAL_SHARDS},
    **{("card", kind): "not an address" for kind in REMOTE_SHARDS},
}


def cases(*rows, prefix=""):
    """Parameters whose ids are their words."""
    return [pytest.param(*row, id=prefix + "-".join(row)) for row in rows]


@dataclass
class Store:
    kind: str
    path: Path | str  # or an address
    results: Path  # for test_var: one pose of each scene is right, and the other is a metre off

    def assert_holds_the_truth(self, path, splits=TRUTH):
        """Assert that `path`, which is this store or was made from it, gives every sample."""
        for split in splits:
            unstated = ["conditions"] if self.kind.startswith("foreign") else []
            assert_samples(bopkit.load(path, split), TRUTH[split], without=unstated)


def write_foreign_tars(dataset, root):
    """Write BOP-webdataset tars as bop_toolkit lays them out, with tarfile and Pillow alone."""
    for split, samples in TRUTH.items():
        (root / split).mkdir(parents=True)
        key_to_shard = {key: number % 2 for number, key in enumerate(samples)}
        (root / split / "key_to_shard.json").write_text(json.dumps(key_to_shard))
        for key, number in key_to_shard.items():
            with tarfile.open(root / split / f"shard-{number:06d}.tar", "a") as tar:
                for name, data in members(dataset / split / key[:6], key[7:]):
                    entry = tarfile.TarInfo(f"{key}.{name}")
                    entry.size = len(data)
                    tar.addfile(entry, io.BytesIO(data))


def members(scene, stem):
    for kind in ("rgb", "depth"):
        yield f"{kind}.png", (scene / kind / f"{stem}.png").read_bytes()
    for kind in ("camera", "gt", "gt_info"):
        yield f"{kind}.json", json.dumps(read_json(scene / f"scene_{kind}.json")[str(int(stem))]).encode()
    for kind in ("mask", "mask_visib"):
        mask = np.array(Image.open(scene / kind / f"{stem}_000000.png")) > 0
        changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
        counts = np.diff([0, *changes, mask.size]).tolist()
        yield f"{kind}.json", json.dumps({"0": {"counts": counts, "size": mask.shape}}).encode()


def write_results(path):
    rows = ["scene_id,im_id,obj_id,score,R,t,time"]
    for true in TRUTH["test_var"].values():
        t_mm = np.add(true["cam_t_m2c"], (1000 * true["im_id"], 0, 0))
        pose = (" ".join(map(str, values)) for values in (true["cam_R_m2c"], t_mm))
        rows.append(",".join((str(true["scene_id"]), str(true["im_id"]), "1", "1", *pose, "-1")))
    path.write_text("\n".join(rows))


def remove(root, *patterns):
    for path in [path for pattern in patterns for path in root.glob(pattern)]:
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("stores")
    scenes = root / "scenes"
    bopkit.convert(unpack("format_1/sweep", root) / "raw", scenes, workers=1)
    for kind, options in {"plain": {}, "zstd": {"codec": "zstd"}, "grouped": {"grouped": True}}.items():
        bopkit.shard(scenes, root / kind, workers=1, **options)
    foreign = writable_copy(scenes, root / "foreign_scenes")
    remove(foreign, ".bopkit", "dataset_info.json", "splits", "label_accuracy.json", "test_targets*", "*/*/*coco.json")
    write_foreign_tars(scenes, root / "foreign_tars")
    write_results(root / "results.csv")
    return root


@pytest.fixture
def store(kind, folders, hub, tmp_path, monkeypatch):
    """A store of this kind, which the test may change."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if kind == "http":
        path = hub.serve_folder(folders / "plain")
    elif kind == "hub":
        hub.put_folder("lab/sweep", folders / "grouped")
        path = "hf://datasets/lab/sweep"
    else:
        path = shutil.copytree(folders / kind, tmp_path / "store")
    return Store(kind, path, folders / "results.csv")


@contextmanager
def viewing(path):
    """Run `bopkit view`, and give a function that gets one of its routes. Its refusal is raised."""
    command = [sys.executable, "-m", "bopkit", "view", str(path), "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:

        def get(route):
            with closing(HTTPConnection("127.0.0.1", int(port[1]))) as connection:
                connection.request("GET", route)
                reply = connection.getresponse()
                body = reply.read()
            assert reply.status == 200, body
            return json.loads(body) if route.startswith("/api/") else body

        try:
            if not (port := re.search(r" at http://127\.0\.0\.1:(\d+)/ ", process.stdout.readline())):
                message = process.stderr.read()
                assert process.wait() == 2 and message.startswith("error: "), message
                raise bopkit.BopkitError(message.replace(str(path), ""))
            yield get
        finally:
            process.terminate()


def run_load(store, out):
    store.assert_holds_the_truth(store.path)


def run_info(store, out):
    about = bopkit.info(store.path, workers=1)
    assert about["splits"].keys() == TRUTH.keys()
    for split, found in about["splits"].items():
        assert found["samples"] == found["annotated_samples"] == found["instances"] == COUNTS[split]
        assert found["scenes"] == len({true["scene_id"] for true in TRUTH[split].values()})
        assert (found["sensors"], found["fields"]) == ([""], ["depth", "mask", "mask_visib", "rgb"])
    assert [(found["id"], found["instances"]) for found in about["objects"]] == [(1, COUNTS)]


def run_validate(store, out):
    report = bopkit.validate(store.path, workers=1)
    assert report.ok and report.checked, report.findings


def run_view(store, out):
    with viewing(store.path) as get:
        assert sorted(get("/api/dataset")["splits"]) == sorted(TRUTH)
        for split, samples in TRUTH.items():
            listed = get(f"/api/split?split={split}")
            assert not listed["problems"]
            assert [scene["id"] for scene in listed["scenes"]] == sorted({int(key[:6]) for key in samples})
            true = samples[max(samples)]
            scene = f"split={split}&scene={true['scene_id']}&camera="
            assert get(f"/api/images?{scene}") == [0, 1]
            frame = get(f"/api/frame?{scene}&image={true['im_id']}")
            [instance] = frame["objects"]
            assert (frame["size"], instance["id"], instance["has_mask"]) == ([80, 60], 1, True)
            assert instance["distance_mm"] == pytest.approx(np.linalg.norm(true["cam_t_m2c"]))
            assert instance["has_mesh"] == (store.kind != "foreign_tars")
            picture = get(f"/picture?{scene}&image={true['im_id']}&size=80&layers=masks,depth")
            assert Image.open(io.BytesIO(picture)).size == (80, 60)


def run_card(store, out):
    if store.kind in LOCAL_SHARDS:
        (store.path / "README.md").unlink()
    assert not bopkit.card(store.path)
    card = (store.path / "README.md").read_text(encoding="utf-8")
    assert all(f"{split}/shard-*.tar" in card for split in TRUTH) and "bracket" in card


def run_pull(store, out):
    assert bopkit.pull(store.path, out, workers=1).samples == COUNTS
    store.assert_holds_the_truth(out)


def run_convert(store, out):
    result = bopkit.convert(store.path, out, workers=1)
    assert result.samples == COUNTS
    store.assert_holds_the_truth(out)


def run_annotate(store, out):
    if store.kind in SCENES:
        remove(store.path, "*/*/mask*", "*/*/scene_gt_info.json")
    bopkit.annotate(store.path, workers=1)
    store.assert_holds_the_truth(store.path)


def run_shard(store, out):
    assert bopkit.shard(store.path, out, workers=1).samples == COUNTS
    store.assert_holds_the_truth(out)


def run_export(store, out):
    assert sorted(bopkit.export(store.path, "foundationpose", out=out, workers=1).splits) == sorted(TRUTH)
    assert Counter(path.relative_to(out).parts[0] for path in out.glob("*/*/*/annotated_poses/*")) == COUNTS
    for split, samples in TRUTH.items():
        for key, true in samples.items():
            cam_T_model = np.loadtxt(out / split / key[:6] / f"obj_000001/annotated_poses/{key[7:]}.txt")
            assert cam_T_model[:3, :3].ravel() == pytest.approx(true["cam_R_m2c"], abs=1e-6)
            assert cam_T_model[:3, 3] * 1000 == pytest.approx(true["cam_t_m2c"], abs=1e-3)


def run_eval(store, out):
    models = store.results.with_name("scenes") if store.kind == "foreign_tars" else None  # which have none
    report = bopkit.evaluate(store.path, store.results, models=models, workers=1)
    assert (report["split"], report["targets"]) == ("test_var", COUNTS["test_var"])
    assert report["overall"] == pytest.approx(dict.fromkeys(("ar_vsd", "ar_mssd", "ar_mspd", "ar"), 0.5))
    compared = bopkit.compare(store.path, [store.results], models=models, workers=1)
    assert compared["overall"]["methods"]["results"]["scores"] == report["overall"]


def run_diff(store, out):
    assert not bopkit.diff(store.path, store.path)
    writable_copy(store.results.with_name("scenes"), out)
    gone = min(TRUTH["test_var"])[:6]
    remove(out, f"test_var/{gone}")
    forth, back = bopkit.diff(store.path, out), bopkit.diff(out, store.path)
    assert [(scene.old, scene.im_ids) for scene in forth.vanished] == [(("test_var", int(gone)), [0, 1])]
    assert [(scene.new, scene.im_ids) for scene in back.added] == [(("test_var", int(gone)), [0, 1])]
    assert not (forth.added or forth.moved or forth.renumbered or back.is_breaking)
    assert [found.change for found in forth.objects] == (["added"] if store.kind == "foreign_tars" else [])


COMMANDS = {
    "diff": run_diff,
    "load": run_load,
    "info": run_info,
    "validate": run_validate,
    "view": run_view,
    "card": run_card,
    "pull": run_pull,
    "convert": run_convert,
    "annotate": run_annotate,
    "shard": run_shard,
    "export": run_export,
    "eval": run_eval,
}


@pytest.mark.parametrize(("command", "kind"), cases(*((command, kind) for command in COMMANDS for kind in KINDS)))
def test_a_command_reads_the_store_or_says_what_to_do(command, store, tmp_path):
    if (command, store.kind) not in REFUSALS:
        COMMANDS[command](store, tmp_path / "out")
        return
    before = tree_hashes(tmp_path)
    with pytest.raises(bopkit.BopkitError) as refusal:
        COMMANDS[command](store, tmp_path / "out")
    assert re.search(REFUSALS[command, store.kind], f"{refusal.value.cause} {refusal.value.hint}")
    assert tree_hashes(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", cases(["plain"], ["hub"], prefix="command_line-"))
def test_the_command_line_says_to_pull_shards_before_converting_them(store, tmp_path):
    result = run_cli("convert", store.path, tmp_path / "out")
    assert result.returncode == 2
    assert "bopkit pull" in result.stderr and "bopkit init" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "kind"),
    cases(
        *(("load", kind) for kind in KINDS),
        *(("pull", kind) for kind in ("plain", "hub")),
        *((command, kind) for command in ("convert", "export", "eval") for kind in SCENES),
        prefix="title-",
    ),
)
def test_a_split_is_found_by_its_title_in_the_paper(command, store, tmp_path):
    out = tmp_path / "out"
    if command == "load":
        assert_samples(bopkit.load(store.path, "Test-Var"), TRUTH["test_var"], without=["conditions"])
    elif command == "eval":
        assert bopkit.evaluate(store.path, store.results, split="Test-Var", workers=1)["split"] == "test_var"
    elif command == "export":
        assert list(bopkit.export(store.path, "gigapose", out=out, splits="Test-Var", workers=1).splits) == ["test_var"]
    else:
        result = getattr(bopkit, command)(store.path, out, splits="Test-Var", workers=1)
        assert result.samples == {"test_var": COUNTS["test_var"]}
        store.assert_holds_the_truth(out, ["test_var"])


@pytest.fixture(scope="module")
def two_cameras(folders):
    """test_var as seen by `cam1` and by `cam1_undist`, whose poses are all a metre further away."""
    root = writable_copy(folders / "foreign_scenes", folders / "two_cameras")
    remove(root, "train_*", "test_def", "test_var/*/.bopkit-labels")
    for path in list(root.glob("test_var/*/*")):
        original = path.rename(path.with_stem(f"{path.stem}_cam1"))
        (shutil.copytree if original.is_dir() else shutil.copyfile)(original, path.with_stem(f"{original.stem}_undist"))
    for path in root.glob("test_var/*/scene_gt_cam1_undist.json"):
        table = read_json(path)
        for [pose] in table.values():
            pose["cam_t_m2c"][2] += 1000
        path.write_text(json.dumps(table))
    return root


@pytest.mark.parametrize("command", cases(["load"], ["shard"], ["export"], ["eval"], prefix="camera-"))
def test_the_default_camera_is_the_one_that_recorded(command, two_cameras, folders, tmp_path):
    out = tmp_path / "out"
    if command == "eval":
        report = bopkit.evaluate(two_cameras, folders / "results.csv", metrics="mssd", workers=1)
        assert (report["camera"], report["overall"]) == ("cam1", {"ar_mssd": pytest.approx(0.5)})
    elif command == "export":
        bopkit.export(two_cameras, "foundationpose", out=out, workers=1)
        distances_mm = [np.loadtxt(path)[2, 3] * 1000 for path in sorted(out.glob("*/*/*/annotated_poses/*"))]
        assert distances_mm == pytest.approx([true["cam_t_m2c"][2] for _, true in sorted(TRUTH["test_var"].items())])
    else:
        if command == "shard":
            bopkit.shard(two_cameras, out, workers=1)
        truth = {f"{key}_cam1": true | {"sensor": "cam1"} for key, true in TRUTH["test_var"].items()}
        assert_samples(bopkit.load(out if command == "shard" else two_cameras), truth, without=["key", "conditions"])
