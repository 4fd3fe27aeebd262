"""Tables by condition, with answers worked out by hand."""

import csv
import io
import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

import bopkit
from tests.support import read_json, run_cli
from tests.support.estimates import HALF_TURN, MESHES, at, write_results, write_truth
from tests.support.handmade import write_json

SETTINGS = list(itertools.product(["AE", "E9G16", "E39G16"], [0, 1]))
# By object and brightness, for two poses: which of SETTINGS get it right. "-" has no estimate.
RIGHT = {
    (1, 5): ("0-1010", "011000"),
    (1, 50): ("101001", "1000-0"),
    (3, 5): ("000001",),
    (3, 50): ("010101",),
}


@pytest.fixture
def sweep(tmp_path):
    scenes, entries, rows = {}, {}, []
    for (obj_id, brightness), poses in RIGHT.items():
        for column, (rgb, mode) in enumerate(SETTINGS):
            scene_id, exposure = len(scenes), None if rgb == "AE" else int(rgb[1:-3])
            scenes[scene_id] = {im_id: [(obj_id, at(z_mm=518))] for im_id in range(len(poses))}
            conditions = {"brightness": brightness, "rgb": rgb, "exposure": exposure, "gain": exposure and 16}
            entries[scene_id] = {"sequence": f"s{obj_id}", "conditions": conditions | {"depth_mode": mode}}
            rows += [
                (scene_id, im_id, obj_id, 1, at(0 if marks[column] == "1" else 20, z_mm=518))
                for im_id, marks in enumerate(poses)
                if marks[column] != "-"
            ]
    root = write_truth(tmp_path / "data", scenes, entries, split="test_var", protocol="senseshift6d")
    return root, write_results(tmp_path / "results.csv", rows)


def regime_rows(report, metric="add@0.05"):
    rows = {tuple(row["conditions"].values()): row for row in report["regimes"] if row["metric"] == metric}
    return {key if len(key) > 1 else next(iter(key), None): row for key, row in rows.items()}


def test_senseshift_regimes(sweep):
    report = bopkit.evaluate(*sweep)
    assert report["overall"] == pytest.approx({"add@0.05": 12 / 36, "auc_add": 0.99 * 12 / 36})
    rows = regime_rows(report)
    expected = {  # for the box, and for the tin
        "Baseline": (2 / 4, 0),
        "Depth-Only": (3 / 4, 1 / 2),
        "RGB-Only": (3 / 4, 0),
        "Rand": (4 / 8, 0),
        "Rand-All-Modes": (5 / 16, 3 / 8),
        "Rand-With-AE": (8 / 24, 4 / 12),
        "Oracle-Fixed": (3 / 4, 1),
        "Oracle-Fixed-All": (1 / 4, 1),
        "Oracle-Dynamic": (3 / 4, 1),
    }
    for column, name in enumerate(("box", "tin")):
        assert rows[name]["scores"] == pytest.approx({regime: both[column] for regime, both in expected.items()})
    assert rows[None]["scores"] == pytest.approx({regime: np.mean(both) for regime, both in expected.items()})
    assert rows[None]["gains"]["Oracle-Dynamic"] == pytest.approx(7 / 8 - 1 / 4)
    assert rows["box"]["settings"]["Oracle-Fixed"] == {"rgb": "E9G16", "depth_mode": 0}
    assert rows[None]["settings"] == {"Oracle-Fixed-All": {"rgb": "E39G16", "depth_mode": 1}}
    assert (rows[5]["scores"]["Baseline"], rows[50]["scores"]["Baseline"]) == (0, 0.5)
    assert (rows[5]["scores"]["Oracle-Fixed"], rows[50]["scores"]["Oracle-Fixed"]) == (1, 0.75)
    assert regime_rows(report, "auc_add")[None]["scores"]["Baseline"] == pytest.approx(0.99 / 4)


def test_a_sweep_without_a_protocol_is_scored_on_test_var(sweep):
    root, results = sweep
    shutil.copytree(root / "test_var/000000", root / "test_def/000000")
    (root / "dataset_info.json").unlink()
    assert bopkit.evaluate(root, results, metrics="AR@5,AUC@[0:0.1]")["overall"] == pytest.approx(
        {"add@0.05": 12 / 36, "auc_add": 0.99 * 12 / 36}
    )
    with pytest.raises(bopkit.BopkitError, match="the regimes need a recall"):
        bopkit.evaluate(root, results, metrics="bop24", proxy=True)


def test_a_setting_that_was_not_captured_is_no_miss_for_rand(sweep):
    root, results = sweep
    for name in ("camera", "gt", "gt_info"):  # the box's first pose, at brightness 5 and E39G16 in mode 1
        path = root / f"test_var/000005/scene_{name}.json"
        write_json(path, {"1": read_json(path)["1"]})
    assert regime_rows(bopkit.evaluate(root, results))["box"]["scores"]["Rand-All-Modes"] == pytest.approx(
        (2 / 3 + 3 / 4) / 4
    )


def test_the_proxy_follows_the_depth_and_not_the_truth(sweep):
    root, results = sweep

    def observe(left):
        mask = np.zeros((480, 640), np.uint8)
        mask[216:264, left : left + 80] = 255
        for scene, im_id in itertools.product((root / "test_var").iterdir(), range(2)):
            for name, pixels in (
                (f"depth/{im_id:06d}", (mask > 0) * np.uint16(500)),
                (f"mask_visib/{im_id:06d}_000000", mask),
            ):
                (scene / name).parent.mkdir(exist_ok=True)
                Image.fromarray(pixels).save(scene / f"{name}.png", compress_level=1)
        return regime_rows(bopkit.evaluate(root, results, proxy=True))["box"]["scores"]["Proxy"]

    assert observe(280) == 3 / 4  # where the box is: as good as the oracle
    assert observe(300) == 0  # where the wrong estimates are


@pytest.mark.slow
def test_the_command_prints_every_table_and_plots(sweep, tmp_path):
    lines = run_cli("eval", *sweep, "--plot", tmp_path / "grid.png").stdout.splitlines()
    assert {"add@0.05 by object", "add@0.05 by brightness", "auc_add@[0:0.1d] by object"} <= set(lines)
    assert ["Oracle-Fixed-All", "0.2500", "1.0000", "0.6250", "+0.3750", "E39G16", "mode", "1"] in map(str.split, lines)
    lines = run_cli("eval", *sweep, "--by", "object,brightness", "--format", "markdown").stdout
    assert "| 50 | box | 1.0000 | 1.0000 | 0.5000 | 0.2500 |" in lines
    assert Image.open(tmp_path / "grid.png").width > 400
    rows = list(csv.DictReader(io.StringIO(run_cli("eval", *sweep, "--format", "csv").stdout)))
    wanted = {"metric": "add@0.05", "object": "tin", "brightness": "all", "regime": "Rand-All-Modes"}
    assert [row["score"] for row in rows if wanted.items() <= row.items()] == ["0.375"]


@pytest.fixture
def ego(tmp_path):
    conditions = [("sports", "standard", False), ("sports", "standard", False), ("emergency", "extreme", True)]
    names = ("scenario", "light_class", "smoke")
    entries = {n: {"conditions": dict(zip(names, each, strict=True))} for n, each in enumerate(conditions)}
    scenes = {n: {0: [(1, at()), (2, at(200))]} for n in entries}
    rows = [(n, 0, 1, 1, at(shift_mm)) for n, shift_mm in enumerate((3, 12, 27))] + [(0, 0, 2, 1, at(200))]
    root = write_truth(tmp_path / "data", scenes, entries, protocol="egoxtreme")
    return root, write_results(tmp_path / "results.csv", rows)


def test_egoxtremes_table(ego):
    report = bopkit.evaluate(*ego)
    names = ["add(-s)@0.1", "add(-s)@0.2", "add(-s)@0.3", "ar_mssd", "ar_mspd"]
    table = {tuple(row["conditions"].values()): [row["scores"][name] for name in names] for row in report["by"]}
    assert table == {  # the box's nearest corners are at 482 mm, where a millimetre is 1.04 pixels
        ("emergency", "extreme", True): pytest.approx([0, 0, 1 / 2, 0.5 / 2, 0.5 / 2]),
        ("sports", "standard", False): pytest.approx([2 / 4, 3 / 4, 3 / 4, 2.8 / 4, 2.8 / 4]),
    }


@pytest.mark.slow
def test_conditions_read_as_on_the_card_except_in_csv(ego):
    words = ("eval", *ego, "--by", "smoke", "--metrics", "add@0.2", "--format")
    assert "| yes |" in run_cli(*words, "markdown").stdout
    lines = run_cli(*words, "csv").stdout.splitlines()
    assert lines[1:3] == ["False,4,0.75", "True,2,0.0"]


@pytest.mark.slow
def test_names_stay_text_in_csv_and_markdown(ego, tmp_path):
    options = ("--by", "Object", "--metrics", "add@0.2", "--format")
    text = run_cli("eval", *ego, *options, "csv", "--errors", tmp_path / "errors.csv").stdout
    assert text.splitlines() == ["object,targets,add@0.2", f"box,3,{2 / 3}", f"'=brick|,3,{1 / 3}", "all,6,0.5"]
    assert "| =brick\\| | 3 | 0.3333 |" in run_cli("eval", *ego, *options, "markdown").stdout
    errors = list(csv.DictReader((tmp_path / "errors.csv").read_text().splitlines()))
    assert [float(row["add"]) for row in errors] == pytest.approx([0.03, 0, 0.12, 0.27])


def write_grid(root, brightnesses, right):
    """Write the published grid's shape for one pose, and return estimates that are right where `right` says."""
    scenes, entries, rows = {}, {}, []
    for brightness, exposure, mode in itertools.product(brightnesses, [None, *range(1, 21)], range(4)):
        rgb, scene_id = f"E{exposure}G16" if exposure else "AE", len(scenes)
        scenes[scene_id] = {0: [(1, at())]}
        conditions = {"brightness": brightness, "rgb": rgb, "exposure": exposure, "gain": exposure and 16}
        entries[scene_id] = {"sequence": "test/000000", "conditions": conditions | {"depth_mode": mode}}
        if (is_right := right(brightness, exposure, mode)) is not None:
            estimate = {"scene_id": 0, "im_id": 0, "obj_id": 1, "score": 1, "cam_R_m2c": np.eye(3)}
            setting = {"brightness": f"B{brightness}", "rgb_sensor": rgb, "depth_sensor": mode}
            rows.append(estimate | setting | {"cam_t_m2c": [0 if is_right else 20, 0, 500]})
    write_truth(root, scenes, entries, split="test_var", protocol="senseshift6d")
    return rows


@pytest.mark.slow
def test_rand_of_a_method_without_depth_is_not_a_quarter_of_itself(tmp_path):
    rows = write_grid(tmp_path, [5], lambda _, exposure, mode: None if mode else (exposure or 0) > 6)
    report = bopkit.evaluate(tmp_path, rows, workers=1)
    scores = regime_rows(report)[None]["scores"]
    assert scores["Rand"] == pytest.approx(14 / 20) and not {"Depth-Only", "Rand-With-AE"} & scores.keys()
    assert "only the lowest depth mode has estimates" in report["warnings"][-1]


@pytest.mark.slow
def test_oracle_fixed_chooses_again_at_each_brightness(tmp_path):
    best = {5: (20, 1), 50: (3, 2)}
    rows = write_grid(tmp_path, best, lambda level, *setting: setting in (best[level], (None, 0)))
    rows = regime_rows(bopkit.evaluate(tmp_path, rows, workers=1))
    expected = {None: 0.5, "box": 0.5, 5: 1, 50: 1, (5, "box"): 1, (50, "box"): 1}
    assert {key: row["scores"]["Oracle-Fixed"] for key, row in rows.items()} == expected
    assert rows[50, "box"]["settings"]["Oracle-Fixed"] == {"rgb": "E3G16", "depth_mode": 2}


@pytest.mark.slow
def test_the_authors_columns_find_the_scenes(tmp_path, sweep):
    rows = write_grid(root := tmp_path / "published", [5, 25], lambda level, exposure, mode: level == 25)
    bopkit.write_results(results := tmp_path / "theirs.csv", [*rows, rows[0] | {"rgb_sensor": "AEG16"}])
    report = bopkit.evaluate(root, results, workers=1)
    assert [regime_rows(report)[level]["scores"]["Baseline"] for level in (5, 25, None)] == [0, 1, 0.5]
    assert report["estimates"] == len(rows) and "passed over 1 estimate of scenes or settings" in report["warnings"][0]
    with pytest.raises(bopkit.DataError, match="test_var was not converted from that"):
        bopkit.evaluate(sweep[0], results)


def test_a_part_of_a_sweep_takes_the_whole_results(sweep):
    root, results = sweep
    manifest = read_json(root / "splits/test_var.json")
    for scene in [scene for scene in manifest["scenes"] if scene["conditions"]["brightness"] == 5]:
        shutil.rmtree(root / f"test_var/{scene['scene_id']:06d}")
        manifest["scenes"].remove(scene)
    write_json(root / "splits/test_var.json", manifest)
    assert regime_rows(bopkit.evaluate(root, results))[None]["scores"]["Baseline"] == 0.5


@pytest.mark.parametrize("protocol", ["senseshift6d", "egoxtreme"])
def test_the_papers_measure_add_on_the_full_meshes(tmp_path, protocol):
    root = write_truth(tmp_path / "data", {0: {0: [(1, at())]}}, protocol=protocol)
    shutil.copytree(root / "models", root / "models_eval")
    MESHES[1].copy().apply_scale(0.5).export(root / "models_eval/obj_000001.ply")
    results = write_results(tmp_path / "results.csv", [(0, 0, 1, 1, at() @ HALF_TURN)])
    [row] = bopkit.evaluate(root, results, metrics="add,mssd", errors=True)["errors"]
    assert (row["add"], row["mssd"]) == pytest.approx((np.hypot(80, 48) / 100, np.hypot(40, 24) / 100))


def test_egoxtremes_symmetric_objects_need_no_declared_symmetry(tmp_path):
    objects = [{"id": n, "name": name} for n, name in {1: "pingpong", 2: "tennis", 3: "bat", 6: "brick"}.items()]
    root = write_truth(
        tmp_path / "data", {0: {0: [(n, at()) for n in (1, 2, 3)]}}, protocol="egoxtreme", objects=objects
    )
    write_json(root / "models/models_info.json", {n: {"diameter": 100} for n in (1, 2, 3)})
    results = write_results(tmp_path / "results.csv", [(0, 0, n, 1, at() @ HALF_TURN) for n in (1, 2, 3)])
    assert [row["scores"]["add(-s)@0.1"] for row in bopkit.evaluate(root, results, by="object")["by"]] == [0, 1, 1]
