"""Which images a pose needs: those of every grid that takes its sequence."""

from collections.abc import Sequence
from dataclasses import dataclass

from bopkit.bop.description import reference_brightness
from bopkit.codecs.text import read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.sequences import SEQUENCES_FILE, row_name
from bopkit.converters.listing import child, fold
from bopkit.converters.rigs.sweep.grids import AUTO, ColourSetting, Grid, auto_shots, declared_grids, in_order
from bopkit.errors import BopkitError, some

_START_EXPOSURE, _START_GAIN = 156, 64  # the sensor's defaults


@dataclass(frozen=True, slots=True)
class LightShots:
    """The images to take under one light."""

    brightness: int
    settings: tuple[ColourSetting, ...]
    depth_modes: tuple[int, ...]

    def colour_folder(self, setting: ColourSetting) -> str:
        return f"B{self.brightness}/rgb/{setting.name}"

    def depth_folder(self, mode: int) -> str:
        return f"B{self.brightness}/depth/{mode}"

    def folders(self) -> list[str]:
        return [*map(self.colour_folder, self.settings), *map(self.depth_folder, self.depth_modes)]


def set_by_hand(setting: ColourSetting) -> ColourSetting:
    """Return a manual setting as it is, and for auto-exposure the one from which it starts."""
    if setting.exposure is not None:
        return setting
    return ColourSetting(setting.name, _START_EXPOSURE, int(setting.name.partition("G")[2] or _START_GAIN))


def plan_shots(config: Config, sequence: str) -> list[LightShots]:
    """List a pose's images from the dimmest light up."""
    grids = _grids_of(config, sequence)
    named = [setting for grid in grids for setting in grid.settings if setting.is_auto_shot]
    # `convert` averages whichever shots it finds, so every light gets the same ones.
    automatic = in_order([*auto_shots(grids), *named]) or (AUTO,)
    levels = sorted({level for grid in grids for level in grid.brightness})
    reference = reference_brightness(levels)  # where the board is sought, in AE
    plan = []
    for level in levels:
        lit = [grid for grid in grids if level in grid.brightness]
        wanted = in_order(setting for grid in lit for setting in grid.settings)
        manual = tuple(setting for setting in wanted if setting.exposure is not None)
        settings = automatic + manual if manual != wanted or level == reference else manual
        plan.append(LightShots(level, settings, tuple(sorted({mode for grid in lit for mode in grid.depth_modes}))))
    return plan


def _grids_of(config: Config, sequence: str) -> Sequence[Grid]:
    grids = declared_grids(config)
    if config.values["rig"] != "sweep" or not grids:
        hint = 'Set rig = "sweep", and either protocol = "senseshift6d" or [grids] of your own, as docs/sweep.md shows.'
        raise BopkitError("this declares no sweep's settings to go through", hint, config.path)
    if "splits" in config.values:  # the split is dealt later, so the sequence has to suit any
        return grids
    split, path = "train", child(config.folder, SEQUENCES_FILE)
    if path:
        columns = read_table(path, ["sequence", "split"]).columns
        listed = dict(zip(map(row_name, columns["sequence"]), columns["split"], strict=True))
        if fold(sequence) not in listed:
            raise BopkitError(f"there is no row for {sequence}", "Add one, since its split decides the settings.", path)
        split = listed[fold(sequence)].lower()
    if its_grids := [grid for grid in grids if grid.sequences == split]:
        return its_grids
    hint = f"Give it one of {some(sorted({grid.sequences for grid in grids}))} in {SEQUENCES_FILE}."
    raise BopkitError(f"no grid takes {sequence}, whose split is {split!r}", hint, path or config.folder)
