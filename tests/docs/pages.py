"""Follows a page of the manual as a reader would, in the current folder.

| fenced block | is |
|---|---|
| `sh` | Run line by line. A command must succeed, unless its comment says "exits with N". |
| `python` | Run, with the names of the blocks before it. |
| `csv title="NAME"` | Saved as that file. |
| `text` | Held against what the block before it printed. Figures may differ, and "..." stands for anything. |
"""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import httpx2
from markdown_it import MarkdownIt

from tests.support import run_cli

ROOT = Path(__file__).parents[2]


def follow(page):
    """Return the names that the page's Python leaves."""
    names, printed = {}, ""
    for block in MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8")):
        if block.type != "fence":
            continue
        language, _, title = block.info.partition(" title=")
        if language == "sh":
            printed = "".join(map(_run_command, block.content.splitlines()))
        elif language == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(compile("\n" * (block.map[0] + 1) + block.content, ROOT / page, "exec"), names)
            printed = output.getvalue()
        elif language == "text":
            assert is_excerpt(block.content, printed), f"{page}:{block.map[0] + 1} should show:\n{printed}"
        else:
            Path(title.strip('"')).write_text(block.content, encoding="utf-8")
    return names


def is_excerpt(shown, printed):
    def words(text):
        return " ".join(re.sub(r"\d+([.,]\d+)*", "0", text).split())

    return re.fullmatch(".*".join(re.escape(words(part)) for part in shown.split("...")), words(printed)) is not None


def _run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "bopkit", line
    if arguments[0] in ("view", "label") and "--clicks" not in arguments:
        return _visit_page(arguments)
    result, status = run_cli(*arguments), re.search(r"# exits with (\d)", line)
    assert result.returncode == (int(status[1]) if status else 0), result.stdout + result.stderr
    return result.stdout  # stderr has progress bars, but only on a slow machine


def _visit_page(arguments):
    command, environment = [sys.executable, "-m", "bopkit", *arguments], os.environ | {"BROWSER": "true"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            printed = server.stdout.readline()
            assert "<main" in httpx2.get(re.search(r"http://127\.0\.0\.1:\S+", printed)[0], trust_env=False).text
        finally:
            server.terminate()
    return printed
