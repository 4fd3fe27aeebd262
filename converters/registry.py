"""Choosing the converter for a folder."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from bopkit.bop.layout import find_scenes
from bopkit.converters.config import CAPTURE_FILE, Config, read_config
from bopkit.converters.listing import child
from bopkit.errors import BopkitError
from bopkit.model import Capture, Options, Split, Survey

# Modules with `is_sequence(folder)` and `read(config, survey, options)`.
RIGS = ("frames", "sweep", "ego")
# Modules with `LOOKS_FOR`, `recognises(raw)` and `read(raw, survey, options)`.
PUBLISHED = ("senseshift6d", "egoxtreme")
# The same, but these also read a capture.toml that names no rig.
IMPORTERS = ("foundationpose", "sixd", "ycb_video", "objectdatasettools", "pvnet")
_ENTRY_POINTS = "bopkit.converters"


def converter(name: str) -> ModuleType:
    return import_module(f"bopkit.converters.{name}")


def _layouts(with_published: bool) -> Iterator[ModuleType]:
    from importlib.metadata import entry_points

    yield from map(converter, PUBLISHED + IMPORTERS if with_published else IMPORTERS)
    for entry in sorted(entry_points(group=_ENTRY_POINTS), key=lambda entry: entry.name):
        hint = f"Repair or uninstall {entry.dist.name if entry.dist else entry.value}."
        try:
            module = entry.load()
        except Exception as error:  # another package's code
            raise BopkitError(f"the converter {entry.name} cannot be loaded ({error!r})", hint) from error
        if missing := [name for name in ("LOOKS_FOR", "recognises", "read") if not hasattr(module, name)]:
            raise BopkitError(f"the converter {entry.name} has no {' or '.join(missing)}", hint)
        yield module


def find_config(raw: Path) -> Config:
    if path := child(raw, CAPTURE_FILE):
        return read_config(path)
    hint = f"`bopkit init {raw}` writes one for you to complete."
    if find_scenes(raw):
        hint = "This looks like a BOP dataset already, which `bopkit annotate` completes."
    raise BopkitError(f"there is no {CAPTURE_FILE}", hint, raw)


def published_layout(raw: Path) -> ModuleType | None:
    """The converter that knows this folder's layout, unless a capture.toml names a rig."""
    path = child(raw, CAPTURE_FILE)
    if path and read_config(path).names_rig:
        return None
    return next((module for module in _layouts(path is None) if module.recognises(raw)), None)


def read_capture(raw: Path, survey: Survey, options: Options) -> Capture:
    capture: Capture
    if layout := published_layout(raw):
        capture = layout.read(raw, survey, options)
        return _with_private_splits(capture, find_config(raw)) if child(raw, CAPTURE_FILE) else capture
    if not child(raw, CAPTURE_FILE):
        layouts = [*(module.LOOKS_FOR for module in _layouts(True)), "BOP's scene folders, such as test/000001/"]
        looked_for = "".join(f"\n  {each}" for each in layouts)
        hint = f"`bopkit init {raw}` writes one for you to complete. These were looked for:{looked_for}"
        raise BopkitError(f"there is no {CAPTURE_FILE}, and no layout that bopkit knows", hint, raw)
    config = find_config(raw)
    return _with_private_splits(converter(config.values["rig"]).read(config, survey, options), config)


def _with_private_splits(capture: Capture, config: Config) -> Capture:
    private = {name.lower() for name in config.values.get("private_splits", ())}
    marked = {name: replace(capture.splits.get(name, Split()), is_private=True) for name in sorted(private)}
    return replace(capture, splits={**capture.splits, **marked}, required_splits=frozenset(private))
