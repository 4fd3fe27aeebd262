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
from tests.support.estimates import at, write_results, write_truth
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
    return {next(iter(row["conditions"].values()), None): row for row in report["regimes"] if row["metric"] == metric}


def test_senseshift_regimes(sweep):
    report = bopkit.evaluate(*sweep)
    assert report["overall"] == pytest.approx({"add@0.05": 12 / 36, "auc_add": 0.99 * 12 / 36})
    rows = regime_rows(report)
    expected = {  # for the box, and for the tin
        "Baseline": (2 / 4, 0),
        "Depth-Only": (3 / 4, 1 / 2),
        "RGB-Only": (3 / 4, 0),
        "Rand": (5 / 16, 3 / 8),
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
    assert regime_rows(bopkit.evaluate(root, results))["box"]["scores"]["Rand"] == pytest.approx((2 / 3 + 3 / 4) / 4)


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
    assert Image.open(tmp_path / "grid.png").width > 400
    rows = list(csv.DictReader(io.StringIO(run_cli("eval", *sweep, "--format", "csv").stdout)))
    wanted = {"metric": "add@0.05", "object": "tin", "brightness": "all", "regime": "Rand"}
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
