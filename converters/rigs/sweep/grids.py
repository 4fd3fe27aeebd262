"""The splits of a sweep, each a grid over brightness, colour setting and depth mode."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bopkit.bop.description import AUTO_EXPOSURE
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.identities import NEW_FOLDER_HINT, combination_name, sweep_stride
from bopkit.converters.capture.sequences import SPLIT_NAME, SPLIT_RULE
from bopkit.errors import DataError
from bopkit.model import Conditions, Split
from bopkit.storage.documents import Document

CONDITIONS = ("brightness", "rgb", "exposure", "gain", "depth_mode")
DEPTH_MODES = (0, 1, 2, 3)  # default, high accuracy, high density and medium density
_SETTING = re.compile(r"AE(?:G(?P<start>[0-9]{1,9}))?|E(?P<exposure>[0-9]{1,9})G(?P<gain>[0-9]{1,9})", re.IGNORECASE)
_MOST_COMBINATIONS = 100_000

_DEFAULT = {"brightness": [50], "rgb": [AUTO_EXPOSURE], "depth_mode": [0]}
_LIT = {**_DEFAULT, "brightness": [5, 25, 50, 75, 100]}
_TRAIN_SETTINGS = {"exposure": [2, 4, 19, 78, 312, 1250, 5000, 10000], "gain": [0, 32, 64, 96, 128]}
_TEST_SETTINGS = {"exposure": [9, 39, 156, 625, 2500], "gain": [16, 48, 80, 112], "depth_mode": [0, 1, 2, 3]}
# In the form of capture.toml's [grids].
SENSESHIFT6D: Document = {
    "train_def": {"title": "Train-Def", "sequences": "train", **_DEFAULT, "within": "train_var"},
    "train_var": {"title": "Train-Var", "sequences": "train", **_LIT, **_TRAIN_SETTINGS},
    "test_def": {"title": "Test-Def", "sequences": "test", **_DEFAULT, "within": "test_var"},
    "test_var": {"title": "Test-Var", "sequences": "test", **_LIT, **_TEST_SETTINGS},
}


class ColourSetting(NamedTuple):
    """A setting of the colour sensor. Exposure and gain are its raw values, and None under auto-exposure."""

    name: str
    exposure: int | None = None
    gain: int | None = None

    @property
    def is_auto_shot(self) -> bool:
        return self.exposure is None and self.name != AUTO_EXPOSURE


AUTO = ColourSetting(AUTO_EXPOSURE)


def parse_setting(name: str) -> ColourSetting | None:
    """Parse AE, AEG16 or E156G48, in any case and with any leading zeros."""
    if not (match := _SETTING.fullmatch(name)):
        return None
    if match["exposure"]:
        exposure, gain = int(match["exposure"]), int(match["gain"])
        return ColourSetting(f"E{exposure}G{gain}", exposure, gain)
    return ColourSetting(f"AEG{int(match['start'])}" if match["start"] else AUTO_EXPOSURE)


def in_order(settings: Iterable[ColourSetting]) -> tuple[ColourSetting, ...]:
    return tuple(
        sorted(set(settings), key=lambda item: (item.exposure is not None, item.exposure, item.gain, item.name))
    )


class Combination(NamedTuple):
    brightness: int
    setting: ColourSetting
    depth_mode: int | None

    @property
    def conditions(self) -> Conditions:
        return dict(zip(CONDITIONS, (self.brightness, *self.setting, self.depth_mode), strict=True))


@dataclass(frozen=True, slots=True)
class Grid:
    split: str
    sequences: str  # it takes those that have this in the split column of sequences.csv
    brightness: tuple[int, ...]
    settings: tuple[ColourSetting, ...]
    depth_modes: tuple[int, ...]  # none: no depth
    title: str = ""
    within: str | None = None
    shares_settings: bool = False

    def combinations(self) -> Iterator[Combination]:
        return itertools.starmap(
            Combination, itertools.product(self.brightness, self.settings, self.depth_modes or [None])
        )

    def described(self) -> Split:
        grid = {
            "sequences": self.sequences,
            "brightness": self.brightness,
            "rgb": [setting.name for setting in self.settings],
            "depth_mode": self.depth_modes,
            "within": self.within,
            "shares_settings": self.shares_settings,
        }
        return Split(self.title, grid)


def auto_shots(grids: Iterable[Grid]) -> tuple[ColourSetting, ...]:
    """Name the shots whose mean is AE: one from each gain, since where auto-exposure ends depends on that."""
    gains = {setting.gain for grid in grids for setting in grid.settings if setting.gain is not None}
    return in_order(ColourSetting(f"AEG{gain}") for gain in gains)


def parse_grid(split: str, values: Document) -> Grid:
    manual = (f"E{exposure}G{gain}" for exposure in values.get("exposure", ()) for gain in values.get("gain", ()))
    return Grid(
        split,
        values["sequences"].lower(),
        tuple(sorted(map(int, values["brightness"]))),
        in_order(filter(None, map(parse_setting, [*values.get("rgb", ()), *manual]))),
        tuple(sorted(map(int, values.get("depth_mode", ())))),
        values.get("title", ""),
        values.get("within"),
        values.get("shares_settings", False),
    )


def declared_grids(config: Config) -> list[Grid]:
    """Read the grids of the protocol, and the user's own."""
    built_in = SENSESHIFT6D if config.values.get("protocol") == "senseshift6d" else {}
    sections = {**built_in, **config.section("grids")}
    for split, values in config.section("grids").items():
        key = f"[grids.{split}]"
        if split in built_in:
            raise config.error(key, "the protocol has a split of this name", "Rename it, or remove the protocol.")
        if not SPLIT_NAME.fullmatch(split):
            raise config.error(key, "this cannot be a split's name", SPLIT_RULE)
        if values.get("within", split) not in sections:
            raise config.error(key, f"there is no grid {values['within']}", "`within` names another grid.")
        settings = len(values.get("rgb", ())) + len(values.get("exposure", ())) * len(values.get("gain", ()))
        if len(values["brightness"]) * settings * len(values.get("depth_mode", [0])) > _MOST_COMBINATIONS:
            raise config.error(key, f"it is over the limit of {_MOST_COMBINATIONS:,} combinations", "Thin it out.")
    return [parse_grid(split, values) for split, values in sections.items()]


def ranked_combinations(grids: Sequence[Grid], earlier: Sequence[str], folder: Path) -> tuple[str, ...]:
    """Name a sequence's combinations in the order of their scene ids. New ones come after the `earlier` ones."""
    ranked = tuple(dict.fromkeys([*earlier, *_by_name(grids)]))
    if earlier and len(ranked) > (room := sweep_stride(len(earlier))):
        raise DataError(
            f"its scene ids have room for {room:,} combinations, not {len(ranked):,}", NEW_FOLDER_HINT, folder
        )
    return ranked


def _by_name(grids: Sequence[Grid]) -> dict[str, Combination]:
    combinations = {combination for grid in grids for combination in grid.combinations()}
    ranks = {setting: rank for rank, setting in enumerate(in_order(cell.setting for cell in combinations))}
    ordered = sorted(combinations, key=lambda cell: (cell.brightness, ranks[cell.setting], str(cell.depth_mode)))
    return {combination_name(cell.conditions): cell for cell in ordered}


def scene_numbers(grids: Sequence[Grid], sequence_number: int, ranked: Sequence[str] = ()) -> Mapping[Combination, int]:
    """Return the scene id of each combination in one sequence's grids: the same in every split that has it.

    Sequence 3 gets 3000, 3001 and so on, unless there are so many combinations that it takes 30000.
    """
    cells = _by_name(grids)
    first = sequence_number * sweep_stride(len(ranked or cells))
    return {cells[name]: first + index for index, name in enumerate(ranked or cells) if name in cells}
