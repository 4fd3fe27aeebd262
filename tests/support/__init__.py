"""Helpers that several test modules use."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path


def run_cli(*arguments, **options):
    """Run the real command, and fail on a traceback whatever its exit status."""
    result = subprocess.run(
        [sys.executable, "-m", "bopkit", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


def writable_copy(source, destination):
    shutil.copytree(source, destination, copy_function=shutil.copyfile)
    for folder in [destination, *destination.rglob("*/")]:
        folder.chmod(0o755)
    return destination


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def edit_json(path, change):
    document = read_json(path)
    change(document)
    Path(path).write_text(json.dumps(document), encoding="utf-8")


def output_files(root):
    """Every file but bopkit's own journal and notes, by relative path."""
    paths = {path.relative_to(root).as_posix(): path for path in sorted(root.rglob("*")) if path.is_file()}
    return {name: path for name, path in paths.items() if not name.startswith(".bopkit/") and "/.bopkit-" not in name}


def tree_hashes(root):
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in output_files(root).items()}


def tree_times(root):
    return {name: path.stat().st_mtime_ns for name, path in output_files(root).items()}
