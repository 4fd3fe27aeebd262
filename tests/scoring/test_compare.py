"""Several methods in one table, against `evaluate` of each, closed forms and a real LaTeX."""

import csv
import json
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from scipy import stats

import bopkit
from bopkit.bop.view import View
from bopkit.scoring.benchmark import Benchmark
from bopkit.scoring.comparison.intervals import resample
from bopkit.scoring.methods import Methods
from bopkit.scoring.metrics import parse_metrics
from bopkit.scoring.outcome import Draws, Groupings, Outcome, OutcomeRows, Rows
from bopkit.storage.executor import Executor
from tests.scoring.test_eval_2d import crowded
from tests.scoring.test_eval_protocols import sweep  # noqa: F401
from tests.support import run_cli
from tests.support.estimates import at, write_results, write_truth
from tests.support.handmade import write_json
from tests.support.released import unpack

SCENES, IMAGES = 8, 10
RIGHT = {"old": [1, 9, 3, 7, 2, 8, 4, 6], "new": [2, 10, 5, 8, 3, 9, 6, 7], "other": [6, 4, 8, 2, 7, 3, 9, 2]}


@pytest.fixture
def three(tmp_path):
    """Each method gets that many images of each scene right, and misses the others by 0.2 diameters."""
    scenes = {s: {n: [(1 + s % 2, at(), (0.2, 1)[n % 2])] for n in range(IMAGES)} for s in range(SCENES)}
    conditions = {s: {"conditions": {"light": "dim" if s < 3 else "bright"}} for s in scenes}
    paths = []
    for name, counts in RIGHT.items():
        rows = [(s, n, 1 + s % 2, 1, at(1 if n < counts[s] else 20.5)) for s in scenes for n in range(IMAGES)]
        paths.append(write_results(tmp_path / f"{name}.csv", rows))
    return write_truth(tmp_path / "data", scenes, conditions), paths


def t_interval(shares):
    return stats.t.interval(0.95, len(shares) - 1, np.mean(shares), stats.sem(shares))


def test_intervals_are_students_and_gains_are_paired(three):
    report = bopkit.compare(*three, metrics="add", by="light")
    shares, methods = {name: np.divide(counts, IMAGES) for name, counts in RIGHT.items()}, report["overall"]["methods"]
    for name, own in methods.items():
        assert own["scores"]["add@0.1"] == pytest.approx(shares[name].mean())
        assert own["intervals"]["add@0.1"] == pytest.approx(t_interval(shares[name]), abs=0.015)
    assert methods["new"]["gains"] == pytest.approx({"add@0.1": 0.125}) and methods["old"]["gains"] == {}
    assert methods["new"]["gain_intervals"]["add@0.1"] == pytest.approx(t_interval(shares["new"] - shares["old"]), 0.03)
    low, high = methods["other"]["gain_intervals"]["add@0.1"]
    assert low < 0 < high
    found = [(row["conditions"], row["scenes"], bool(row["methods"]["new"]["intervals"])) for row in report["by"]]
    assert found == [({"light": "bright"}, 5, True), ({"light": "dim"}, 3, False)]
    assert report == json.loads(json.dumps(bopkit.compare(*three, metrics="add", by="light")))
    assert report["overall"] != bopkit.compare(*three, metrics="add", seed=1)["overall"]


@pytest.mark.slow
@pytest.mark.parametrize(("scenes", "sizes"), [(5, (30, 31)), (12, (5, 100)), (40, (10, 11))])
def test_95_in_100_intervals_hold_the_true_recall(three, scenes, sizes):
    """Each scene's chance of success is Beta(6, 4), whose mean is 0.6."""
    benchmark, rng, covered = Benchmark(three[0], None, None, []), np.random.default_rng(0), []
    rules, groupings, none = benchmark.rules(parse_metrics(["add"])), Groupings(benchmark.split), np.zeros(0, int)
    for seed in range(400):
        scene_ids, rows = np.repeat(np.arange(scenes), rng.integers(*sizes, scenes)), Rows()
        rows.targets = np.column_stack([scene_ids + SCENES] * 4)
        rows.recalls = rng.random(len(scene_ids)) < rng.beta(6, 4, scenes)[scene_ids]
        everything = OutcomeRows(np.arange(len(scene_ids)), none, none)
        resampling = resample([(rows.outcome(rules), everything)], rules, groupings, seed)
        low, high = resampling.interval(rows.recalls.mean(), resampling.scores[0]["add@0.1"], 0)
        covered.append(low <= 0.6 <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("metrics", ["bbox", "bop24,auc_add_10cm,mssd"])
def test_a_draw_scores_as_a_dataset_with_those_scenes(three, tmp_path, metrics):
    root, path = three[0], three[1][2]
    if metrics == "bbox":
        root, path = tmp_path / "boxes", tmp_path / "boxes/found.json"
        crowded(root, 1)
    benchmark = Benchmark(root, None, None, [])
    rules = benchmark.rules(parse_metrics(metrics.split(",")))
    outcome = Methods(benchmark, [path]).score(rules, Executor(1))[0].outcome
    tables, counts = (outcome.targets, outcome.sought, outcome.detections), np.array([0, 3, 1, 0, 2, 0, 1, 4])
    everything = OutcomeRows(*(np.arange(len(table)) for table in tables))
    drawn = Outcome.drawn_scores(outcome, rules, everything, Draws(np.arange(8), np.arange(8), counts[:, None]))
    repeated = OutcomeRows(*(np.repeat(np.arange(len(table)), counts[table[:, 0]]) for table in tables))
    assert {name: scores[0] for name, scores in drawn.items()} == pytest.approx(outcome.scores(rules, repeated))


def test_each_method_scores_as_it_does_alone(three):
    root, paths = three
    paths[1].write_text("".join(paths[1].read_text().splitlines(True)[:30]) + "0,99,1,1,1 0 0 0 1 0 0 0 1,0 0 500,-1\n")
    options = {"metrics": "mssd,bop24,auc_add_10cm", "by": "object,light"}
    report = bopkit.compare(root, paths, **options)
    for path in paths:
        alone = bopkit.evaluate(root, path, **options)
        assert report["overall"]["methods"][path.stem]["scores"] == alone["overall"]
        assert [row["methods"][path.stem]["scores"] for row in report["by"]] == [row["scores"] for row in alone["by"]]
    assert report["warnings"] == [f"new: {text}" for text in bopkit.evaluate(root, paths[1], **options)["warnings"]]
    assert "new.csv, line 31" in report["warnings"][0]


def test_curves_and_the_gap_between_objects(three):
    report = bopkit.compare(*three, metrics="mssd,map_mssd,add")
    recall, _, precision = report["curves"]
    assert recall["y"]["new"] == [0 if x <= 0.01 else 0.625 if x < 0.205 else 1 for x in recall["x"]]
    assert np.mean(precision["y"]["new"]) == pytest.approx(report["overall"]["methods"]["new"]["scores"]["map_mssd"])
    assert report["methods"]["old"]["gaps"]["add@0.1"] == pytest.approx(30 / 40 - 10 / 40)
    assert report["methods"]["old"]["spreads"]["add@0.1"] == pytest.approx(np.sqrt(0.25 * 0.75))


@pytest.mark.slow
def test_depth_is_read_once_and_correlations_are_fishers_mean(tmp_path, monkeypatch):
    root, rng, decoded = unpack("format_1/sweep", tmp_path) / "dataset", np.random.default_rng(0), Counter()
    split, methods = bopkit.open(root).splits["test_var"], {"a": [], "b": []}
    for sample in bopkit.load(root, "test_var", fields=[]):
        for estimates in methods.values():
            moved = {"cam_t_m2c": rng.normal(sample["cam_t_m2c"], 12), "score": 1}
            estimates.append({key: sample[key] for key in ("scene_id", "im_id", "obj_id", "cam_R_m2c")} | moved)
    views = {}
    for row in bopkit.evaluate(root, methods["b"], metrics="add,vsd", errors=True)["errors"]:
        light = split.scenes[row["scene_id"]].sequence, split.conditions_of(row["scene_id"])["brightness"]
        views.setdefault((light, row["im_id"], row["obj_id"]), []).append((row["add"], row["vsd_recall"]))
    image = View.image
    monkeypatch.setattr(View, "image", lambda view, kind: decoded.update([view.key]) or image(view, kind))
    report = bopkit.compare(root, methods, metrics="add,vsd", workers=1)
    assert set(decoded.values()) == {1}
    pairs = [np.transpose(view) for view in views.values() if np.ptp(view, axis=0).all()]
    expected = {
        name: abs(np.tanh(np.mean([np.arctanh(max(test(*pair)[0], 1e-7 - 1)) for pair in pairs])))
        for name, test in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr))
    }
    assert report["methods"]["b"]["correlations"] == {"add": pytest.approx(expected | {"groups": len(pairs)})}


@pytest.mark.slow
def test_a_sweep_has_regimes_and_its_sequences_are_too_few(sweep):  # noqa: F811
    report = bopkit.compare(sweep[0], [sweep[1]], metrics="add@0.05")
    assert report["overall"]["scenes"] == 2 and report["overall"]["methods"]["results"]["intervals"] == {}
    assert "2 sequences, too few to tell a gain from noise" in report["warnings"][-1]
    spreads = report["methods"]["results"]["regimes"][-1]["spreads"]
    assert spreads["Baseline"] == pytest.approx((np.std([0, 0, 1, 1]) + np.std([0, 0])) / 2)
    lines = run_cli("compare", *sweep, "--metrics", "add@0.05", "--details").stdout.splitlines()
    gaps = lines.index("Gap between objects in add@0.05 by regime, in percent")
    assert lines[gaps + 3].split() == ["Baseline", "50.0"]


def test_methods_are_named_by_their_files(three, tmp_path):
    root, (old, *_) = three
    (tmp_path / "b").mkdir()
    again = shutil.copy(old, tmp_path / "b")
    assert list(bopkit.compare(root, [old, again], metrics="add")["methods"]) == [f"{tmp_path.name}/old", "b/old"]
    write_json(tmp_path / "boxes.json", [])
    for results, message in [
        ([old, old], "two methods would have this name"),
        ([], "no results"),
        ([{"score": 1}], "Give a dict of methods"),
        ([old, tmp_path / "boxes.json"], "come with other results"),
        ([old, tmp_path / "absent.csv"], "absent.csv: no such file"),
    ]:
        with pytest.raises(bopkit.BopkitError, match=message):
            bopkit.compare(root, results)


@pytest.mark.slow
def test_the_command_prints_percent(three, tmp_path):
    options = ("compare", three[0], *three[1], "--metrics", "add,auc", "--by", "visibility")
    lines = [line.split() for line in run_cli(*options, "--plot", tmp_path / "curves.png").stdout.splitlines()]
    scores, gain = (line for line in lines if line[:1] == ["new"])
    assert scores[:3] == ["new", "62.5", "±"] and gain[:3] == ["new", "+12.5*", "±"]
    assert ["method", "add@0.1", "auc_add@[0:0.1d]"] in lines and not any(
        "*" in "".join(x) for x in lines if x[:1] == ["other"]
    )
    assert Image.open(tmp_path / "curves.png").width > 400
    rows = list(csv.DictReader(run_cli(*options, "--format", "csv", "--names", "a,=b,c").stdout.splitlines()))
    assert [(row["visibility"], row["method"]) for row in rows[::4]] == [
        ("10-30%", "a"),
        ("90-100%", "'=b"),
        ("all", "c"),
    ]
    assert (rows[7]["add@0.1"], rows[7]["add@0.1_gain"], rows[6]["add@0.1_gain"]) == ("62.5", "12.5", "")
    assert "2 different names" in run_cli("compare", three[0], *three[1][:2], "--names", "a,a").stderr


NAMES = (r"[a_b] 100% $x^2$ & #1 \input{x} ~<|>", '*é ő ß 中 λ 😀 "q" --`', "targets")


@pytest.mark.slow
def test_names_stay_text_in_markdown(three):
    options = ("compare", three[0], *three[1], "--metrics", "add", "--by", "object", "--names", ",".join(NAMES))
    tokens = MarkdownIt().enable("table").parse(run_cli(*options, "--format", "markdown").stdout)
    assert set(NAMES) <= {"".join(part.content for part in token.children) for token in tokens if token.children}


@pytest.mark.slow
def test_the_latex_compiles_without_packages(three, tmp_path):
    options = ("compare", three[0], *three[1], "--metrics", "add,auc", "--by", "object", "--names", ",".join(NAMES))
    tables = run_cli(*options, "--details", "--format", "latex", "--plot", tmp_path / "curves.svg").stdout
    assert r"{[}a\_b] 100\% \$x\textasciicircum{}2\$ \& \#1 \textbackslash{}input\{x\}" in tables
    assert r"\textbf{62.5 $\pm$ " in tables
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}")
    result = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    assert result.returncode == 0, result.stdout
