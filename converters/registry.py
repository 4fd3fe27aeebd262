"""Choosing the converter for a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from bopkit.bop.layout import find_scenes
from bopkit.converters.capture.config import CAPTURE_FILE, Config, read_config
from bopkit.converters.layouts.bop import capture as datasets
from bopkit.converters.layouts.bop.source import Subset
from bopkit.converters.listing import child
from bopkit.errors import BopkitError
from bopkit.model import Capture, Options, Split, Survey
from bopkit.storage.output import require_finished

# Modules with `is_sequence(folder)` and `read(config, survey, options)`.
RIGS = ("frames", "sweep", "ego")
# Modules with `LOOKS_FOR`, `recognises(raw)` and `read(raw, survey, options)`.
PUBLISHED = ("senseshift6d", "egoxtreme")
# The same, but these also read a capture.toml that names no rig.
IMPORTERS = ("foundationpose", "sixd", "ycb_video", "objectdatasettools", "pvnet")
_ENTRY_POINTS = "bopkit.converters"


def converter(name: str) -> ModuleType:
    place = {"frames": "rigs.frames", "sweep": "rigs.sweep.rig", "ego": "rigs.ego.rig"}.get(name, f"layouts.{name}")
    return import_module(f"bopkit.converters.{place}")


def _layouts(has_config: bool) -> Iterator[ModuleType]:
    """In the order in which they are asked. Plain BOP is last, because other layouts are special cases of it."""
    if not has_config:
        yield from map(converter, PUBLISHED)
    yield from map(converter, IMPORTERS)
    yield from _installed()
    if not has_config:
        yield datasets


def _installed() -> Iterator[ModuleType]:
    from importlib.metadata import entry_points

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


def known_layout(raw: Path) -> ModuleType | None:
    """The converter that knows this folder's layout, unless a capture.toml names a rig."""
    path = child(raw, CAPTURE_FILE)
    if path and read_config(path).names_rig:
        return None
    return next((module for module in _layouts(path is not None) if module.recognises(raw)), None)


def read_capture(raw: Path, survey: Survey, options: Options, subset: Subset, fixes: Sequence[str]) -> Capture:
    """Only a BOP dataset can be cut down or repaired, so asking for either says that `raw` is one."""
    if fixes or not subset.is_whole:
        return datasets.read_datasets([raw], subset, fixes)
    if layout := known_layout(raw):
        capture: Capture = layout.read(raw, survey, options)
        return _with_private_splits(capture, find_config(raw)) if child(raw, CAPTURE_FILE) else capture
    if not child(raw, CAPTURE_FILE):
        require_finished(raw)
        looked_for = "".join(f"\n  {module.LOOKS_FOR}" for module in _layouts(has_config=False))
        hint = f"`bopkit init {raw}` writes one for you to complete. These were looked for:{looked_for}"
        raise BopkitError(f"there is no {CAPTURE_FILE}, and no layout that bopkit knows", hint, raw)
    config = find_config(raw)
    return _with_private_splits(converter(config.values["rig"]).read(config, survey, options), config)


def _with_private_splits(capture: Capture, config: Config) -> Capture:
    private = {name.lower() for name in config.values.get("private_splits", ())}
    marked = {name: replace(capture.splits.get(name, Split()), is_private=True) for name in sorted(private)}
    return replace(capture, splits={**capture.splits, **marked}, required_splits=frozenset(private))
