"""Choosing the converter for a folder."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import cast

from bopkit.bop.layout import find_scenes
from bopkit.converters.config import CAPTURE_FILE, Config, read_config
from bopkit.converters.listing import child
from bopkit.errors import BopkitError
from bopkit.model import Capture, Options, Split, Survey

# Modules with `is_sequence(folder)` and `read(config, survey, options)`.
RIGS = ("frames", "sweep", "ego")
# Modules with `LOOKS_FOR`, `recognises(raw)` and `read(raw, survey, options)`.
_LAYOUTS = ("senseshift6d", "egoxtreme")


def converter(name: str) -> ModuleType:
    return import_module(f"bopkit.converters.{name}")


def find_config(raw: Path) -> Config:
    if path := child(raw, CAPTURE_FILE):
        return read_config(path)
    layouts = " and ".join(converter(name).LOOKS_FOR for name in _LAYOUTS)
    hint = f"`bopkit init {raw}` writes one for you to complete. Only {layouts} need none."
    if find_scenes(raw):
        hint = "This looks like a BOP dataset already, which `bopkit annotate` completes."
    raise BopkitError(f"there is no {CAPTURE_FILE}", hint, raw)


def published_layout(raw: Path) -> ModuleType | None:
    """The converter for a folder that needs no capture.toml, and has none."""
    layouts = () if child(raw, CAPTURE_FILE) else map(converter, _LAYOUTS)
    return next((module for module in layouts if module.recognises(raw)), None)


def read_capture(raw: Path, survey: Survey, options: Options) -> Capture:
    if layout := published_layout(raw):
        return cast(Capture, layout.read(raw, survey, options))
    config = find_config(raw)
    capture: Capture = converter(config.values["rig"]).read(config, survey, options)
    private = {name.lower() for name in config.values.get("private_splits", ())}
    marked = {name: replace(capture.splits.get(name, Split()), is_private=True) for name in sorted(private)}
    return replace(capture, splits={**capture.splits, **marked}, required_splits=frozenset(private))
