"""`build`, on jobs that only write text."""

import random
from functools import partial

import pytest

from bopkit import BopkitError
from bopkit.storage.build import Phase, Planner, build
from bopkit.storage.executor import Executor
from bopkit.storage.journal import Step
from bopkit.storage.output import claim_output
from tests.support import output_files, tree_times

WRITTEN = []


def write(files, fails, running):
    for path, text in files.items():
        if not (running.root / path).exists():
            (running.root / path).parent.mkdir(parents=True, exist_ok=True)
            (running.root / path).write_text(text)
            WRITTEN.append(path)
    if fails:
        raise BopkitError("the disk is full")


def run(out, steps, failing=None):
    """Build `steps`, which give the text of some files by name. Return the files that were written."""
    WRITTEN.clear()
    with claim_output(out, "test") as output, Executor(1) as executor:
        planner = Planner.of(output)
        jobs = [
            (planner.spooled if number % 2 else planner.job)(
                Step(name, repr(files), files), partial(write, files, name == failing)
            )
            for number, (name, files) in enumerate(steps.items())
        ]
        with build(output, executor, [Phase("first", jobs[:2]), Phase("second", jobs[2:], "here")]):
            pass
    return set(WRITTEN)


def content(out):
    return {name: path.read_text() for name, path in output_files(out).items()}


def test_a_repeat_touches_nothing_and_a_change_only_its_file(tmp_path):
    steps = {"a": {"x/1": "one", "x/2": "two"}, "b": {"y/3": "three"}}
    assert run(tmp_path, steps) == {"x/1", "x/2", "y/3"}
    times = tree_times(tmp_path)
    assert run(tmp_path, steps) == set() and tree_times(tmp_path) == times
    assert run(tmp_path, {"a": {"x/1": "one", "x/2": "new"}}) == {"x/2"}
    assert content(tmp_path) == {"x/1": "one", "x/2": "new"} and not (tmp_path / "y").exists()


def test_a_file_that_passes_to_an_earlier_step_is_not_removed_by_the_later_one(tmp_path):
    run(tmp_path, {"a": {"x/1": "one"}, "b": {"x/2": "two"}, "c": {"x/3": "three", "x/4": "four"}})
    run(tmp_path, {"a": {"x/1": "one", "x/4": "moved"}, "b": {"x/2": "two"}, "c": {"x/3": "three"}})
    assert content(tmp_path) == {"x/1": "one", "x/2": "two", "x/3": "three", "x/4": "moved"}


@pytest.mark.parametrize("seed", range(10))
def test_any_history_of_changes_and_failures_ends_in_the_last_plan(seed, tmp_path):
    rng = random.Random(seed)
    for _ in range(8):
        files = {f"{rng.choice('xy')}/{number}": rng.choice("pq") for number in rng.sample(range(9), 6)}
        steps = {name: {} for name in rng.sample("abcde", 4)}
        for path, text in files.items():
            steps[rng.choice(list(steps))][path] = text
        try:
            run(tmp_path, steps, failing=rng.choice("abcdefgh"))
        except BopkitError:
            assert content(tmp_path) == {}  # whole or absent
        else:
            assert content(tmp_path) == files
    run(tmp_path, steps)
    assert content(tmp_path) == files
