"""What one command shows or suggests works when it is typed into another."""

import shlex
from types import SimpleNamespace

import pytest

import bopkit
from bopkit.checks import findings
from bopkit.demo.frames import write_capture
from bopkit.viewer.findings import describe_report
from bopkit.viewer.report import write_html
from tests.support import edit_json, run_cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    write_capture(folder / "raw", frames=4)
    (folder / "raw/sequences.csv").write_text("sequence,split\nmorning,a\nevening,b\nnoon,c\n")
    bopkit.convert(folder / "raw", folder / "dataset", workers=1)
    for split in "abc":  # truth values, as the ego rig writes them
        conditions = {"smoke": split == "a"}
        edit_json(
            folder / f"dataset/splits/{split}.json", lambda doc, c=conditions: doc["scenes"][0].update(conditions=c)
        )
    bopkit.shard(folder / "dataset", folder / "shards", workers=1)
    return folder


@pytest.mark.parametrize("typed", ["yes", "True"])
def test_where_takes_a_value_as_the_card_or_info_shows_it(made, tmp_path, typed):
    assert "| smoke | yes |" in (made / "shards/README.md").read_text(encoding="utf-8")
    bopkit.convert(made / "dataset", tmp_path / "cut", where={"smoke": typed}, workers=1)
    bopkit.pull(made / "shards", tmp_path / "pulled", where={"smoke": typed}, workers=1)
    for out in ("cut", "pulled"):
        assert [path.stem for path in (tmp_path / out / "splits").iterdir()] == ["a"]


def test_info_words_a_condition_as_the_card_does(made):
    rows = [line.split()[:3] for line in run_cli("info", made / "dataset").stdout.splitlines()]
    assert ["a", "smoke", "yes"] in rows and ["b", "smoke", "no"] in rows


def test_the_viewers_repair_command_works_anywhere_and_the_reports_has_no_path(made, tmp_path):
    root = tmp_path / "ann's data"
    bopkit.convert(made / "dataset", root, fixes=["transposed"], workers=1)
    report = bopkit.validate(root, workers=1)
    (group,) = (each for each in describe_report(report, root, is_local=True)["groups"] if each["severity"] == "error")
    words = shlex.split(group["findings"][0]["hint"].partition("run: ")[2])
    assert run_cli(*words[1:], "--workers", 1, cwd=made).returncode == 0 and (tmp_path / "ann's data-fixed").is_dir()
    write_html(tmp_path / "report.html", root, report)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "bopkit convert DATASET NEW_FOLDER --fix transposed" in page and str(tmp_path) not in page


@pytest.mark.parametrize("words", [("convert", "out"), ("shard", "out"), ("card",)])
def test_an_address_in_place_of_a_folder_points_to_pull(tmp_path, words):
    verb, *rest = words
    result = run_cli(verb, "hf://datasets/lab/poses", *(tmp_path / name for name in rest))
    assert result.returncode == 2 and "`bopkit pull`" in result.stderr


def test_a_small_download_is_not_rounded_to_nothing(hub, made):
    hub.put_folder("lab/poses", made / "shards")
    kilobytes = sum(path.stat().st_size for path in made.glob("shards/*/*.tar")) / 1000
    assert f"downloads {kilobytes:.0f}kB" in bopkit.validate("hf://datasets/lab/poses").not_checked[0]


def test_the_repair_command_is_quoted_for_windows(made, tmp_path, monkeypatch):
    root = tmp_path / "my data"
    bopkit.convert(made / "dataset", root, fixes=["transposed"], workers=1)
    monkeypatch.setattr(findings, "sys", SimpleNamespace(platform="win32"))
    hints = [found.hint for found in bopkit.validate(root, workers=1).findings]
    assert any(f'bopkit convert "{root}" "{root}-fixed" --fix transposed' in hint for hint in hints)
