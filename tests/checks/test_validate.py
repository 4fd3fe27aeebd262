import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from bopkit import BopkitError, schemas, shard
from bopkit.checks import images
from bopkit.checks.codes import CODES, Code
from bopkit.checks.findings import Report, finding
from bopkit.checks.run import check_stream, validate
from bopkit.checks.subjects import DatasetFiles, stream_check
from bopkit.cli.inspecting import show_report
from bopkit.storage import documents, executor
from bopkit.store.opening import open_dataset
from tests.support import edit_json, read_json, run_cli, tree_hashes
from tests.support.handmade import HEIGHT, IM_IDS, WIDTH, write_dataset, write_image, write_json, write_scene

DOCS = Path(__file__).parents[2] / "docs/validate.md"


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "data")


def codes(root, **options):
    return [found.code for found in validate(root, **{"workers": 1, **options}).findings]


OFFICIAL_ERRORS = {
    "lmo": {("missing-image", "test/000002/depth/000110.png", 9)},
    "lmo-all-annotations": {("missing-file", "test/000002/rgb", 1), ("no-models", "models", 1)},
    "tudl-render": {("no-models", "models", 1)},
    "ipd-multicam": {
        ("missing-model", "models_eval/obj_000000.ply", 10),
        ("model-info-mismatch", "models/models_info.json", 2),  # the minima of objects 1 and 11 are truly wrong
        *(("missing-file", f"train_pbr/000000/rgb_cam{n}", 1) for n in (1, 2, 3)),
        *(("missing-file", f"train_pbr/000000/scene_camera_cam{n}.json", 1) for n in (1, 2, 3)),
    },
}


@pytest.mark.parametrize("name", OFFICIAL_ERRORS)
def test_official_data_is_faulted_only_for_what_is_absent_or_wrong(shared, name):
    findings = validate(shared / "bop" / name, full=True, workers=1).findings
    faults = {(found.code, found.path, found.count) for found in findings if found.severity != "note"}
    assert faults == OFFICIAL_ERRORS[name]


@pytest.mark.slow
def test_exit_status_and_reports(root):
    (root / "test/000001/rgb/notes\x1b[2J.txt").touch()
    before = tree_hashes(root)
    lenient = run_cli("validate", cwd=root)
    assert lenient.returncode == 0
    assert "warning orphan-file" in lenient.stdout and "damage inside image files" in lenient.stdout
    assert "notes\\x1b[2J.txt" in lenient.stdout
    strict = run_cli("validate", root, "--strict", "--json", "--quick")
    report = json.loads(strict.stdout)
    jsonschema.validate(report, schemas.schema("validation_report"))
    assert (strict.returncode, report["ok"], len(report["findings"])) == (1, False, 1)
    assert tree_hashes(root) == before


def test_each_example_has_its_own_hint_as_plain_text(capsys):
    hints = ("Multiply by 10.", "Multiply by 10.", "Multiply by 4\x1b[2J.")
    show_report(
        Report([replace(finding("depth-scale", f"test/{n}", ""), hint=hint) for n, hint in enumerate(hints)], [], [])
    )
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()[1:6]]
    assert lines == ["test/0:", "test/1:", "hint: Multiply by 10.", "test/2:", "hint: Multiply by 4\\x1b[2J."]


@pytest.mark.slow
def test_what_is_no_dataset_cannot_be_checked(root, tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/capture.toml").touch()
    newer = shutil.copytree(root, tmp_path / "newer")
    edit_json(newer / "dataset_info.json", lambda info: info.update(format_version=99))
    floating = shutil.copytree(root, tmp_path / "floating")
    edit_json(floating / "dataset_info.json", lambda info: info.update(format_version=1e308))
    (root / ".bopkit/staging").mkdir(parents=True)
    causes = {
        "absent": "no such folder",
        "raw": "raw capture",
        "data/models": "not a BOP dataset",
        "data": "not finished",
        "newer": "newer",
        "floating": "newer",
    }
    for name, cause in causes.items():
        with pytest.raises(BopkitError, match=cause) as refusal:
            validate(tmp_path / name)
        assert refusal.value.exit_code == 2
    assert run_cli("validate", newer, "--quick", "--full").returncode == 2


@pytest.mark.slow
def test_quick_imports_nothing_heavy(root):
    script = "import sys, bopkit; assert bopkit.validate(sys.argv[1], quick=True).ok; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, root], text=True).split()
    assert not {"numba", "scipy", "cv2", "trimesh", "PIL", "tifffile"} & set(modules)
    assert not [name for name in modules if name.startswith("imagecodecs._")]  # it loads each codec on first use


@pytest.mark.slow
def test_one_cause_is_one_finding_across_batches_and_workers(tmp_path, monkeypatch):
    scene = tmp_path / "train/000000"
    write_scene(scene, im_ids=range(20))
    for path in scene.glob("depth/*"):
        write_image(path, (HEIGHT, WIDTH))
    edit_json(scene / "scene_gt.json", lambda gt: [pose.pop("obj_id") for poses in gt.values() for pose in poses])
    monkeypatch.setattr(images, "_BATCH_FILES", 16)
    monkeypatch.setattr(executor, "_WORKER_START_S", 0)
    report = validate(tmp_path, workers=2)
    assert report == validate(tmp_path, workers=1)
    depth, _, poses = report.findings
    assert (depth.code, depth.count, depth.also[0]) == ("depth-format", 20, "train/000000/depth/000001.png")
    assert (poses.count, poses.pointer, poses.also) == (40, "/0/0", ("/0/1", "/1/0", "/1/1", "/2/0"))


def test_a_complete_folder_is_batched_as_if_it_were_listed(root, monkeypatch):
    monkeypatch.setattr(images, "_BATCH_FILES", 8)
    summary, _ = check_stream(DatasetFiles(open_dataset(root)).streams[0])
    assert summary.expected_files is not None
    named, listed = (
        [(list(batch.files), len(batch.files), batch.declared_sizes) for batch in images.batches(variant, False, 0)]
        for variant in (summary, replace(summary, expected_files=None))
    )
    assert named == listed and len(named) == 3


def test_a_crashed_check_is_a_finding_and_the_rest_still_run(root, monkeypatch):
    def divides_by_zero(labels):
        yield 1 / 0

    monkeypatch.setattr(stream_check, "_checks", [divides_by_zero, *stream_check._checks])
    (root / "test/000001/rgb/000003.png").unlink()
    assert codes(root) == ["check-crashed"] * 4 + ["missing-image"]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_other_formats_are_accepted_whole_and_caught_when_cut(root, suffix):
    for path in list(root.glob("*/*/rgb/*")):
        path.unlink()
        write_image(path.with_suffix(suffix))
    assert codes(root) == codes(root, full=True) == []
    path = root / f"test/000001/rgb/000003{suffix}"
    path.write_bytes(path.read_bytes()[:-60])
    assert codes(root) == codes(root, full=True) == ["broken-image"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rgb/000003.png", "depth/000003.png", "mask/000003_000000.png"])
def test_only_full_sees_damage_inside_a_file(root, name):
    path = root / "test/000001" / name
    data = bytearray(path.read_bytes())
    data[48] ^= 0xFF
    path.write_bytes(data)
    assert (codes(root), codes(root, full=True)) == ([], ["broken-image"])


def test_images_are_held_to_the_size_that_their_camera_declares(root):
    edit_json(root / "camera.json", lambda camera: camera.update(width=2 * WIDTH))
    assert set(codes(root)) == {"image-size"}
    edit_json(root / "camera.json", lambda camera: camera.update(cx=WIDTH))  # another camera, as in T-LESS
    assert codes(root) == []


@pytest.mark.slow
def test_several_cameras(tmp_path):
    root = write_dataset(tmp_path, sensors=("cam1", "cam2"))
    groups = [{"scene_id": 1, "im_id": [["cam1", im_id], ["cam2", im_id]]} for im_id in IM_IDS]
    write_json(root / "test_targets_multiview_bop25.json", groups)
    assert codes(root) == []
    groups[1]["im_id"][1][0] = "cam3"
    write_json(root / "test_targets_multiview_bop25.json", groups)
    (root / "test/000002/mask_visib_cam2/000007_000001.png").unlink()
    assert [(found.code, found.path, found.pointer) for found in validate(root).findings] == [
        ("missing-mask", "test/000002/mask_visib_cam2/000007_000001.png", ""),
        ("target-absent-image", "test_targets_multiview_bop25.json", "/1"),
    ]


def test_foreign_targets_may_belong_to_any_test_split(root):
    shutil.rmtree(root / "splits")
    (root / "dataset_info.json").unlink()
    (root / "test").rename(root / "test_primesense")
    write_scene(root / "test_kinect/000001", im_ids=(0,))
    assert codes(root) == []
    shutil.rmtree(root / "test_primesense")
    (root / "test_kinect/000001").rename(root / "test_kinect/000009")
    assert codes(root) == ["targets-without-split"] * 2


def _damage(document, rng):
    """Replace or remove one value, at any depth."""
    while True:
        key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
        if not isinstance(document[key], dict | list) or not document[key] or rng.random() < 0.25:
            break
        document = document[key]
    value = rng.choice([..., ..., None, True, -1, 0, 3.0, 0.5, 2**53 - 1, 1e308, "", "x", [], {}, [[]]])
    if value is ...:
        del document[key]
    else:
        document[key] = value


@pytest.mark.slow
def test_random_damage_crashes_nothing_and_reads_alike_in_parts(root, monkeypatch):
    rng = random.Random(0)
    paths = sorted(path for path in root.rglob("*.json") if "train" not in path.parts)
    paths.remove(root / "dataset_info.json")
    seen = set()
    for path in paths * 6:
        before, document = path.read_bytes(), read_json(path)
        _damage(document, rng)
        write_json(path, document)
        with np.errstate(all="raise"):
            whole = validate(root, quick=True, workers=1)
        with monkeypatch.context() as patch:
            patch.setattr(documents, "_LONG_FILE_BYTES", 0)
            patch.setattr(documents, "_PART_ENTRIES", 2)
            assert validate(root, quick=True, workers=1) == whole
        seen |= {found.code for found in whole.findings}
        path.write_bytes(before)
    assert "check-crashed" not in seen and len(seen) > 5


def test_the_documented_codes_are_current():
    rows = [f"| `{name}` | {code.severity} | {code.description} |" for name, code in CODES.items()]
    table = "\n".join(["| code | severity | meaning |", "|---|---|---|", *rows]) + "\n"
    page = DOCS.read_text(encoding="utf-8")
    assert page.endswith(table), f"End docs/validate.md with:\n{table}"


@pytest.mark.slow
def test_codes_can_be_selected_and_ignored(root):
    (root / "test/000001/rgb/notes.txt").touch()
    (root / "test/000001/depth/000003.png").unlink()
    assert codes(root, select=["orphan-file"]) == codes(root, ignore="missing-image,not-finite") == ["orphan-file"]
    result = run_cli("validate", root, "--quick", "--ignore", "missing-image,json-lines", "--ignore", "orphan-file")
    assert result.returncode == 0 and "left out: missing-image (1 place), orphan-file (1 place)" in result.stdout
    report = json.loads(run_cli("validate", root, "--quick", "--json", "--select", "orphan-file").stdout)
    assert report["left_out"] == {"missing-image": 1} and "--select" in report["not_checked"][-1]
    with pytest.raises(BopkitError, match=r"no code 'orphan'.*orphan-file"):
        validate(root, select="orphan")


SUBJECTS = [
    ("subjects", "stream_check", "dataset"),
    ("subjects", "dataset_check", "dataset"),
    ("images", "image_check", "dataset"),
    ("meshes", "mesh_check", "dataset"),
    ("meshes", "twins_check", "dataset"),
    ("leaks", "leak_check", "dataset"),
    ("pixels", "mask_check", "dataset"),
    ("pixels", "depth_check", "dataset"),
    ("poses.label_order", "render_check", "dataset"),
    ("shards.folders", "shard_folder_check", "shards"),
    ("shards.tars", "sample_check", "shards"),
    ("shards.tars", "tar_check", "shards"),
    ("shards.tars", "split_tars_check", "shards"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("module", "decorator", "store"), SUBJECTS, ids=[subject[1] for subject in SUBJECTS])
def test_a_new_check_is_a_code_and_one_function(root, tmp_path, monkeypatch, module, decorator, store):
    register = getattr(import_module(f"bopkit.checks.{module}"), decorator)
    monkeypatch.setattr(register, "_checks", list(register._checks))
    monkeypatch.setitem(CODES, "new-code", Code("warning", "Something is new.", "Look at it."))
    if store == "shards":
        shard(root, root := tmp_path / "shards", workers=1)

    @register
    def finds_something(subject):
        yield finding("new-code", "somewhere", "it is new")

    register._checks.insert(0, register._checks.pop())
    assert set(codes(root)) == {"new-code"}
    assert f"`@{decorator}`" in DOCS.read_text(encoding="utf-8")
