"""Putting a demo capture in place without ever replacing somebody's files."""

import os
import shutil
from importlib import import_module
from pathlib import Path

from bopkit.errors import BopkitError
from bopkit.storage.files import list_names, partial_path, write_bytes

_MARK = ".bopkit-demo"


def prepare_capture(folder: Path, rig: str) -> Path:
    """Return `folder`/raw. One from an earlier demo stays, with any changes that the user has tried."""
    mark, raw = folder / _MARK, folder / "raw"
    if list_names(folder) and not (mark.is_file() and mark.read_bytes() == rig.encode()):
        raise BopkitError(f"this folder holds something other than the {rig} demo", "Name a new or empty one.", folder)
    if not raw.exists():
        write_bytes(mark, rig.encode())
        unfinished = Path(partial_path(raw))
        shutil.rmtree(unfinished, ignore_errors=True)
        import_module(f"bopkit.demo.{rig}").write_capture(unfinished)
        os.replace(unfinished, raw)
    return raw
