"""--help and shell completion."""

import shlex

import pytest
import typer.main
from typer.testing import CliRunner

from bopkit.cli.commands import STAGES
from bopkit.cli.main import app

COMMANDS = typer.main.get_command(app).commands


def help_of(*words):
    result = CliRunner().invoke(app, [*words, "--help"], prog_name="bopkit", terminal_width=78)  # as in 80 columns
    assert result.exit_code == 0
    assert max(map(len, result.output.splitlines())) < 80
    return result.output


def test_each_command_has_one_whole_line_under_its_stage():
    listed = {}
    for section in help_of().split("\n\n"):
        heading, *lines = section.splitlines()
        if heading.removesuffix(":") in STAGES:
            listed |= dict(line.split(maxsplit=1) for line in lines)
    assert list(listed) == list(COMMANDS)
    assert all(summary.endswith(".") and "..." not in summary for summary in listed.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_ends_its_help_with_examples_that_it_accepts(name):
    heading, *examples = help_of(name).split("\n\n")[-1].splitlines()
    assert heading in ("Example:", "Examples:") and examples
    for example in examples:
        program, command, *arguments = shlex.split(example)
        assert (program, command) == ("bopkit", name)
        COMMANDS[name].make_context(name, arguments)  # parses and converts them, and runs nothing


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bopkit s", ["sweep-capture", "segment", "spot-check", "shard"]),
        ("bopkit validate dataset --s", ["--strict", "--select", "--scheduler"]),
        ("bopkit demo --rig s", ["sweep"]),
        ("bopkit export dataset --for g", ["gdrnpp", "gigapose"]),
        ("bopkit convert ra", []),  # with nothing on offer, the shell completes paths itself
        ("bopkit validate da", []),
    ],
)
def test_completion(typed, offered):
    asked = {"_BOPKIT_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert CliRunner().invoke(app, prog_name="bopkit", env=asked).output.split() == offered
