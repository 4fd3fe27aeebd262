"""What the strict build of the site does not check: that nothing is left out of it."""

import re

from typer.main import get_command

import bopkit
from bopkit.cli.main import app
from tests.docs.pages import ROOT

PAGES = {path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md")}


def found(pattern, name):
    return set(re.findall(pattern, (ROOT / name).read_text(encoding="utf-8"), re.MULTILINE))


def test_the_navigation_has_every_page():
    assert found(r"- (docs/\S+\.md)$", "mkdocs.yml") == PAGES


def test_the_readme_leads_to_every_page():
    assert found(r"\]\((docs/[^)#]+\.md)", "README.md") == PAGES


def test_the_api_reference_has_every_public_name():
    assert found(r"^::: bopkit\.(\w+)$", "docs/api.md") == set(dir(bopkit)) - {"__version__"}


def test_the_command_reference_has_every_command(capsys):
    (program,) = found(r'exec="on"\n((?:.*\n)+?)````$', "docs/commands.md")
    exec(program, {})
    shown = re.findall(r"^Usage: bopkit (\S+)", capsys.readouterr().out, re.MULTILINE)
    assert sorted(shown) == sorted(get_command(app).commands)
