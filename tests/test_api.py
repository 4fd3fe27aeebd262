"""The names that `import bopkit` gives, as a prompt and a type checker see them."""

import ast
import inspect
import pkgutil
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import bopkit

ROOT = Path(__file__).resolve().parents[1]
# The positional and the keyword parameters of release 0.1.0.
RELEASED = {
    "annotate": ("dataset", "overwrite delta_mm workers scheduler progress"),
    "card": ("folder", ""),
    "convert": ("raw out", "splits where stride fixes settling_check undistort jpeg workers scheduler progress"),
    "evaluate": (
        "dataset results",
        "split metrics by camera models delta_mm proxy errors plot workers scheduler progress",
    ),
    "export": ("dataset target", "out splits sensor workers progress"),
    "info": ("path", "distances workers progress"),
    "init": ("raw", ""),
    "load": (
        "source split",
        "fields where objects min_visibility camera shuffle seed "
        "rank world_size crop crop_margin groups transform threads cache cache_gb",
    ),
    "merge": ("datasets out", "renumber_objects workers scheduler progress"),
    "publish": ("folder repo", "public dry_run gated tag workers progress"),
    "pull": ("source out", "splits where workers progress"),
    "refine": ("raw", "workers progress"),
    "shard": ("dataset shards", "codec grouped seed shard_size_mb workers scheduler progress"),
    "undistort": ("dataset", "jpeg workers scheduler progress"),
    "validate": ("path", "quick full strict select ignore workers scheduler progress"),
}
TYPED_PROGRAM = """
import bopkit

bopkit.laod("shards")  # wrong
for sample in bopkit.load("shards", "train", shuffle=True):
    reveal_type(sample["im_id"])  # int
    sample["cam_k"]  # wrong
reveal_type(bopkit.load("shards", groups=True)[0][0]["key"])  # str
reveal_type(bopkit.load("shards", transform=lambda sample: 1.5)[0])  # float
bopkit.load("shards", shufle=True)  # wrong
reveal_type(bopkit.info("shards")["splits"]["train"]["samples"])  # int
reveal_type(bopkit.evaluate("out", "a.csv")["overall"]["ar"])  # float
bopkit.shard("out", "shards").writen  # wrong
store: bopkit.Store = bopkit.open("shards")
reveal_type(store.splits["train"].size)  # int
reveal_type(store.objects[5].diameter_mm)  # float
"""


def test_dir_lists_the_api_and_nothing_else():
    names = dir(bopkit)
    assert {*RELEASED, "open", "decode", "Sample", "Dataset", "Report", "Finding", "Store", "DataError"} <= set(names)
    for name in set(names) - {"__version__"}:
        public = getattr(bopkit, name)
        assert public.__module__.startswith("bopkit."), name
        assert re.match(r"[A-Z`b].*\.$", inspect.getdoc(public).splitlines()[0]), name
    with pytest.raises(AttributeError, match="laod"):
        _ = bopkit.laod


def test_a_type_checker_and_a_prompt_get_the_same_names():
    imports = ast.walk(ast.parse((ROOT / "bopkit/__init__.py").read_text()))
    seen = {name.asname: node.module for node in imports if isinstance(node, ast.ImportFrom) for name in node.names}
    assert seen.keys() - {None} == set(dir(bopkit))
    assert all(getattr(bopkit, name).__module__ == seen[name] for name in seen.keys() - {None, "__version__"})


def test_no_module_hides_a_function():
    assert not {module.name for module in pkgutil.iter_modules(bopkit.__path__)} & set(dir(bopkit))


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_call_still_binds(name):
    positional, keywords = (words.split() for words in RELEASED[name])
    signature = inspect.signature(getattr(bopkit, name))
    bound = signature.bind(*positional, **{word: word for word in keywords})
    assert bound.arguments == {word: word for word in positional + keywords}


def test_each_class_name_has_one_meaning():
    sources = [path for folder in ("bopkit", "cards", "converters") for path in (ROOT / folder).rglob("*.py")]
    own_program = ROOT / "bopkit/exports/toolkit_runner.py"  # it runs in bop_toolkit's environment
    texts = (path.read_text(encoding="utf-8") for path in {*map(Path.resolve, sources)} - {own_program})
    names = Counter(name for text in texts for name in re.findall(r"^class _?(\w+)", text, re.MULTILINE))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []


@pytest.mark.slow
def test_mypy_knows_samples_and_results_and_refuses_misspellings():
    pytest.importorskip("mypy", reason="mypy is in the extra `lint`")
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "--follow-imports=silent", "-c"]
    output = subprocess.run([*command, TYPED_PROGRAM], cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(line): "wrong" for line in re.findall(r"<string>:(\d+): error", output)}
    found |= {
        int(line): kind for line, kind in re.findall(r':(\d+): note: Revealed type is "(?:builtins\.)?(.*)"', output)
    }
    lines = enumerate(TYPED_PROGRAM.splitlines(), 1)
    assert found == {number: line.rpartition("# ")[2] for number, line in lines if "#" in line}, output
