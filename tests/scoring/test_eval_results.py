"""Results files as people save them, and what `eval` says about wrong ones."""

import re

import numpy as np
import pytest

import bopkit
from tests.support import run_cli
from tests.support.estimates import at, write_results, write_truth

TURN = (0.3, -0.2, 0.5)
ROWS = [(1, im_id, 1, 0.5, at(4.5 * im_id, rotvec=TURN)) for im_id in range(4)]


@pytest.fixture
def case(tmp_path):
    root = write_truth(tmp_path / "data", {1: {im_id: [(1, at(rotvec=TURN))] for im_id in range(5)}})
    return root, write_results(tmp_path / "results.csv", ROWS)


def in_cells(text, change):
    return re.sub(r"[-\d.e]+( [-\d.e]+)+", lambda cell: change(cell[0]), text)


FORMS = {
    "no header": lambda text: text.split("\n", 1)[1],
    "no header or time": lambda text: text.split("\n", 1)[1].replace(",-1\n", "\n"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").upper(),
    "titled tabs": lambda text: "Run 7\n\n" + text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "lists": lambda text: in_cells(text, lambda cell: f'"[{cell.replace(" ", ", ")}]"'),
    "tight lists": lambda text: in_cells(text, lambda cell: f'"{cell.replace(" ", ",")}"'),
    "arrays": lambda text: in_cells(text, lambda cell: f'"[[{cell.replace(" ", f"]{chr(10)}[", 1)}]]"'),
    "scalars": lambda text: in_cells(text, lambda cell: f'"{list(np.array(cell.split(), float))}"'),
    "tensors": lambda text: in_cells(text, lambda cell: f'"tensor([{cell.replace(" ", ", ")}], dtype=torch.float64)"'),
    "an index column": lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
    "joined files": lambda text: text.replace("\n1,2,", "\nscene_id,im_id,obj_id,score,R,t,time\n1,2,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_scores_alike(case, form):
    root, results = case
    results.write_bytes(FORMS[form](results.read_text()).encode())
    report = bopkit.evaluate(root, results, metrics="add")
    assert report["overall"] == {"add@0.1": 3 / 5}
    assert report["warnings"] == ["1 of 5 targets had no estimate, and counted as missed"]


def test_several_files_are_one_submission(case, tmp_path):
    root, whole = case
    parts = [write_results(tmp_path / f"{n}.csv", ROWS[n::2]) for n in range(2)]
    assert bopkit.evaluate(root, parts) == bopkit.evaluate(root, whole)
    with pytest.raises(bopkit.DataError, match=r"0.csv: most of its estimates are of the same .*results.csv"):
        bopkit.evaluate(root, [whole, parts[0]])


def in_metres(rows):
    return [(*head, at(*cam_T_model[:3, 3] / 1000)) for *head, cam_T_model in rows]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, (7, 0, 1, 1, at())], "line 6: test has no scene 7"),
        ([(1, 0, 9, 1, at())], "line 2: the dataset has no object 9"),
        ([(1, 0.5, 1, 1, at())], "line 2: .* whole numbers"),
        ([(1, -1, 1, 1, at())], "line 2: .* whole numbers"),
        ([(1, 0, 1, 1, at() * 1e300)], "line 2: R is not a rotation"),
        ([ROWS[0], (1, 1, 1, 1, at(float("nan")))], "line 3: t holds NaN"),
        ([(1, 0, 1, "nan", at())], "line 2: score is 'nan'"),
        ([(1, 0, 1, 1, at() * 2)], "line 2: R is not a rotation"),
        (in_metres(ROWS), "the translations look like metres"),
        ([(1, 99, 1, 1, at())], "no estimate is of a target"),
        ([], "no estimate is of a target"),
    ],
)
def test_wrong_results_are_named(case, rows, message):
    root, results = case
    with pytest.raises(bopkit.DataError, match=f"results.csv(, |: ){message}"):
        bopkit.evaluate(root, write_results(results, rows))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, 4, 1, 1, at(z_mm=0.5)), r"t looks like metres, not millimetres, in 1 estimate .*results.csv, line 6"),
        ((1, 5, 1, 1, at()), r"1 estimate of unknown images .*results.csv, line 6: scene 1 has no image 5"),
    ],
)
def test_a_few_doubtful_rows_are_named(case, row, message):
    root, results = case
    report = bopkit.evaluate(root, write_results(results, [*ROWS, row]), metrics="add")
    assert report["overall"] == {"add@0.1": 3 / 5} and re.search(message, report["warnings"][0])


@pytest.mark.filterwarnings("error")
def test_a_diverged_estimate_is_a_miss(case):
    root, results = case
    report = bopkit.evaluate(root, write_results(results, [*ROWS, (1, 4, 1, 1, at(1e300))]), metrics="add")
    assert report["overall"] == {"add@0.1": 3 / 5}


def test_a_zero_is_not_quiet(case):
    root, results = case
    report = bopkit.evaluate(root, write_results(results, [(1, 0, 1, 1, at(z_mm=50))]))
    assert "no estimate is right" in report["warnings"][-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--metrics", "mssd,vds"), "there is no metric 'vds'"),
        (("--metrics", "add@5"), "asks for 5 diameters"),
        (("--by", "light"), "there is no condition 'light'"),
        (("--split", "val"), "there is no split 'val'"),
        (("--camera", "undist"), "there is no camera 'undist'"),
        (("--plot", "p.png"), "only a sweep can be plotted"),
        (("--proxy",), "the proxy chooses among a sweep's settings"),
        (("absent.csv",), "absent.csv: no such file"),
    ],
)
def test_wrong_options_are_named(case, options, message):
    result = run_cli("eval", *case, *options)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("delta_mm", [-1, np.nan])
def test_a_delta_that_would_hide_everything_is_refused(case, delta_mm):
    with pytest.raises(bopkit.BopkitError, match="delta is"):
        bopkit.evaluate(*case, delta_mm=delta_mm)


def test_errors_never_replace_the_results(case):
    before = case[1].read_bytes()
    assert run_cli("eval", *case, "--errors", case[1]).returncode == 2
    assert case[1].read_bytes() == before


def test_a_split_without_ground_truth_says_so(case):
    for kind in ("gt", "gt_info"):
        (case[0] / f"test/000001/scene_{kind}.json").unlink()
    with pytest.raises(bopkit.BopkitError, match="Only the dataset's owner"):
        bopkit.evaluate(*case)
