"""What a converter is, the table of the built-in ones, and choosing the one for a folder."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol, cast

from bopkit.converters.capture.config import CAPTURE_FILE, Config, find_config
from bopkit.converters.capture.drafts import RigDraft
from bopkit.converters.capture.exclusions import EXCLUDE_FILE
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.masks.model_made import with_model_masks
from bopkit.converters.capture.sequences import RawSequence, find_folders
from bopkit.converters.capture.supplied.reading import supplied_poses
from bopkit.converters.layouts.bop.capture import Subset, read_datasets
from bopkit.converters.layouts.unread import require_not_unread
from bopkit.converters.listing import child
from bopkit.converters.recordings.layouts import recording_at
from bopkit.converters.ros.footage import bag_files
from bopkit.errors import BopkitError
from bopkit.model import Capture, Options, Split, Survey
from bopkit.storage.output import require_finished


class Converter(Protocol):
    """A module or object that reads one kind of folder: a rig's capture, another layout, or a BOP dataset."""

    @property
    def LOOKS_FOR(self) -> str:
        """The files that it needs, in the words of a message to the user."""

    def recognises(self, raw: Path, /) -> bool:
        """Say, from a quick look, whether the folder has those files."""

    def read(self, raw: Path, survey: Survey, options: Options, /) -> Capture:
        """Describe the folder, without changing it. The work on each recording is left to the capture's takes."""


class RigConverter(Converter, Protocol):
    """A converter that capture.toml names as its `rig`. Its `LOOKS_FOR` describes one sequence folder."""

    def is_sequence(self, folder: Path, /) -> bool:
        """Say whether the folder holds one sequence."""

    def draft(self, sequences: Sequence[Path], /) -> RigDraft:
        """Return the rig's part of the capture.toml that `init` writes for these sequence folders."""

    def reference_footage(self, config: Config, survey: Survey, /) -> Iterator[tuple[RawSequence, Footage]]:
        """Return the RGB-D frames that `refine` fits poses to, or raise an error if the rig uses no board."""


# By name: its place under bopkit.converters, and whether it reads a capture.toml "always", "optionally" or "never".
# The first kind are the rigs. The others are asked in this order, with the installed converters before plain BOP,
# because other layouts are special cases of it. A module is imported only when it is asked.
BUILT_IN = {
    "frames": ("rigs.frames", "always"),
    "sweep": ("rigs.sweep.rig", "always"),
    "ego": ("rigs.ego.rig", "always"),
    "senseshift6d": ("layouts.senseshift6d.capture", "optionally"),
    "egoxtreme": ("layouts.egoxtreme", "never"),
    "foundationpose": ("layouts.one_object:FOUNDATIONPOSE", "optionally"),
    "reference_views": ("layouts.reference_views:REFERENCE_VIEWS", "optionally"),
    "sixd": ("layouts.sixd", "optionally"),
    "ycb_video": ("layouts.ycb_video", "optionally"),
    "objectdatasettools": ("layouts.one_object:OBJECTDATASETTOOLS", "optionally"),
    "pvnet": ("layouts.one_object:PVNET", "optionally"),
    "isaac": ("layouts.simulators.isaac:ISAAC", "optionally"),
    "dope": ("layouts.simulators.dope:DOPE", "optionally"),  # before NDDS, whose keys it has too
    "ndds": ("layouts.simulators.ndds:NDDS", "optionally"),
    "bop": ("layouts.bop.capture", "never"),
}
RIGS = [name for name, (_, reads_config) in BUILT_IN.items() if reads_config == "always"]

if TYPE_CHECKING:  # so that mypy holds the table's modules to the protocols
    from bopkit.converters.layouts import egoxtreme, one_object, sixd, ycb_video
    from bopkit.converters.layouts.bop import capture as bop
    from bopkit.converters.layouts.senseshift6d import capture as senseshift6d
    from bopkit.converters.layouts.simulators.ndds import NDDS
    from bopkit.converters.rigs import frames
    from bopkit.converters.rigs.ego import rig as ego
    from bopkit.converters.rigs.sweep import rig as sweep

    _RIGS: list[RigConverter] = [frames, sweep, ego]
    _OTHERS: list[Converter] = [senseshift6d, egoxtreme, one_object.PVNET, sixd, ycb_video, NDDS, bop]


def load_rig(name: str) -> RigConverter:
    return cast(RigConverter, _load(name))


def _load(name: str) -> Converter:
    module, _, attribute = BUILT_IN[name][0].partition(":")
    return cast(Converter, resolve_name(f"bopkit.converters.{module}:{attribute}"))


def _layouts(has_config: bool) -> Iterator[Converter]:
    for name, (_, reads_config) in BUILT_IN.items():
        if name == "bop":
            yield from _installed()
        if reads_config == "optionally" or (reads_config == "never" and not has_config):
            yield _load(name)


def _installed() -> Iterator[Converter]:
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group="bopkit.converters"), key=lambda entry: entry.name):
        hint = f"Repair or uninstall {entry.dist.name if entry.dist else entry.value}."
        try:
            module = entry.load()
        except Exception as error:  # another package's code
            raise BopkitError(f"the converter {entry.name} cannot be loaded ({error!r})", hint) from error
        if missing := [name for name in ("LOOKS_FOR", "recognises", "read") if not hasattr(module, name)]:
            raise BopkitError(f"the converter {entry.name} has no {' or '.join(missing)}", hint)
        yield module


def known_layout(raw: Path, config: Config | None) -> Converter | None:
    """Find the converter that knows this folder's layout, unless its capture.toml names a rig that it is not of."""
    layouts: Iterable[Converter] = _layouts(config is not None)
    if config and config.names_rig:
        layouts = [_load("senseshift6d")] if config.values["rig"] == "sweep" else []
    return next((layout for layout in layouts if layout.recognises(raw)), None)


def _undescribed(raw: Path) -> BopkitError:
    """Say how to go on with a folder that has no capture.toml, and that no layout recognises."""
    init, rig = f"`bopkit init {raw}` writes one for you to complete.", load_rig("frames")
    sequences = find_folders(raw, rig.is_sequence)
    if sequences and not any(map(supplied_poses, sequences)):
        hint = f"{init} If it has no object poses yet, `bopkit label {raw}` then makes them from a few clicks."
        if any(child(folder, "cam_K.txt") for folder in sequences):
            cause = "this is FoundationPose's layout, and lacks only the poses in ob_in_cam/"
            return BopkitError(
                cause, f"Copy them there. Or run `bopkit init {raw}`, and make them with `bopkit label`.", raw
            )
        named = sorted({layout.name for layout in map(recording_at, sequences) if layout})
        named += ["a ROS 2 bag"] * any(map(bag_files, sequences))
        found = f"is {' and '.join(named)}" if named else "are images"
        return BopkitError(f"there {found}, but no {CAPTURE_FILE} and no poses.csv", hint, raw)
    looked_for = "".join(f"\n  {layout.LOOKS_FOR}" for layout in _layouts(has_config=False))
    hint = f"{init} Any other layout can go through `bopkit.Writer`. These were looked for:{looked_for}"
    return BopkitError(f"there is no {CAPTURE_FILE}, and no layout that bopkit knows", hint, raw)


def _rig_of(config: Config) -> Converter:
    if not config.names_rig and (keys := sorted(config.values.keys() & {"grids", "protocol"})):
        raise config.error(keys[0], "only a sweep has this", 'Add rig = "sweep" at the top.')
    return load_rig(config.values["rig"])


def read_capture(raw: Path, survey: Survey, options: Options, subset: Subset, fixes: Sequence[str]) -> Capture:
    """Read a folder with the converter that fits it. Asking for splits, drops or fixes says that it is BOP."""
    is_strided_dataset = subset.stride != 1 and not child(raw, CAPTURE_FILE) and _load("bop").recognises(raw)
    if fixes or is_strided_dataset or not replace(subset, stride=1).is_whole:
        if (fixes or subset.drop) and child(raw, CAPTURE_FILE) and not _load("bop").recognises(raw):
            hint = f"List the frames in their sequence's {EXCLUDE_FILE}, or remove a label's row from poses.csv."
            hint = hint if subset.drop else f"Correct the units, axes or direction in {CAPTURE_FILE}."
            raise BopkitError("this is a capture, and --drop and --fix are for datasets", hint, raw)
        return replace(read_datasets([raw], subset, fixes), is_strided=True)
    config = find_config(raw)
    layout = known_layout(raw, config)
    converter = layout or (_rig_of(config) if config else None)
    if converter is None:
        require_finished(raw)
        require_not_unread(raw)
        raise _undescribed(raw)
    capture = converter.read(raw, survey, options)
    if config is None:
        return capture
    if layout is None:
        capture = with_model_masks(capture, raw, find_folders(raw, load_rig(config.values["rig"]).is_sequence))
    private = {name.lower() for name in config.values.get("private_splits", ())}
    marked = {name: replace(capture.splits.get(name, Split()), is_private=True) for name in sorted(private)}
    return replace(capture, splits={**capture.splits, **marked}, required_splits=frozenset(private))
