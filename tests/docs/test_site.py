"""What the strict build of the site does not check: that nothing is left out of it."""

import re

import bopkit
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
