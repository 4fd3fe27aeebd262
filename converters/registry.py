"""Choosing the converter for a folder."""

from importlib import import_module
from pathlib import Path

from bopkit.bop.layout import find_scenes
from bopkit.converters.config import CAPTURE_FILE, read_config
from bopkit.converters.listing import child
from bopkit.errors import BopkitError
from bopkit.model import Capture, Survey


def read_capture(raw: Path, survey: Survey) -> Capture:
    path = child(raw, CAPTURE_FILE)
    if path is None:
        hint = f"`bopkit init {raw}` writes one for you to complete."
        if find_scenes(raw):
            hint = "This looks like a BOP dataset already, which `bopkit annotate` completes."
        raise BopkitError(f"there is no {CAPTURE_FILE}", hint, raw)
    config = read_config(path)
    # Each rig is a module with `read(config, survey)`; the schema lists their names.
    capture: Capture = import_module(f"bopkit.converters.{config.values['rig']}").read(config, survey)
    return capture
