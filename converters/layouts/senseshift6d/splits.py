"""The splits of a download: the paper's as far as it has them, those that keep the rest, and their scene ids."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from bopkit.bop.description import reference_brightness
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES
from bopkit.converters.listing import files_by_stem
from bopkit.converters.rigs.sweep.grids import DEPTH_MODES, Combination, Grid, auto_shots, in_order, scene_numbers
from bopkit.converters.rigs.sweep.scenes import SweepFolders, SweepSequence

Value = TypeVar("Value")
IDS_EACH = 1000  # scene ids for each published folder
_NEXT_IDS = 100_000  # where a folder's ids go on, should a user's grids need more


def downloaded(grids: Sequence[Grid], folders: Sequence[SweepFolders]) -> list[Grid]:
    """Return the grids without the lights, settings and modes that no scene has."""
    levels = {brightness for scene in folders for brightness, _ in scene.colours}
    settings = {setting for scene in folders for setting in scene.settings}
    modes = {mode for scene in folders for _, mode in scene.depths}
    kept = []
    for grid in grids:
        part = replace(
            grid,
            brightness=tuple(level for level in grid.brightness if level in levels),
            settings=tuple(setting for setting in grid.settings if setting in settings),
            depth_modes=tuple(mode for mode in grid.depth_modes if mode in modes),
        )
        if part.brightness and part.settings and (part.depth_modes or not modes):
            kept.append(part if part == grid else replace(part, title=f"{grid.title} (partial)"))
    return kept


def remainder(varied: Grid, sweeps: Sequence[SweepSequence]) -> list[Grid]:
    """Make grids of the depth modes and single AE shots that `varied` lacks, as far as every pose has them."""
    mark, poses = varied.sequences, [{pose.stem for pose in sweep.poses()} for sweep in sweeps]

    def is_whole(folders: Sequence[Path | None], suffixes: Collection[str]) -> bool:
        found = (files_by_stem(folder, suffixes).keys() for folder in folders)
        return [stems - sweep.excluded for stems, sweep in zip(found, sweeps, strict=True)] == poses

    first = sweeps[0].folders
    levels, modes = _largest_block(
        varied.brightness,
        sorted({mode for _, mode in first.depths}.difference(varied.depth_modes)),
        lambda *key: is_whole([sweep.folders.depths.get(key) for sweep in sweeps], DEPTH_SUFFIXES),
    )
    grids = [Grid(f"{mark}_depth", mark, levels, varied.settings[:1], modes, f"{mark.title()}, further depth modes")]
    # Where there is no finished AE image, its shots are in use already.
    has_mean = any(setting in varied.settings and setting.exposure is None for _, setting in first.colours)
    levels, shots = _largest_block(
        varied.brightness,
        in_order(setting for _, setting in first.colours if setting.is_auto_shot and has_mean),
        lambda *key: is_whole([sweep.folders.colours.get(key) for sweep in sweeps], COLOUR_SUFFIXES),
    )
    title = f"{mark.title()}, single auto-exposure shots"
    grids.append(Grid(f"{mark}_ae_shots", mark, levels, shots, varied.depth_modes[:1], title))
    return [replace(grid, shares_settings=True) for grid, kept in zip(grids, (modes, shots), strict=True) if kept]


def _largest_block(
    levels: Sequence[int], values: Sequence[Value], is_whole: Callable[[int, Value], bool]
) -> tuple[tuple[int, ...], tuple[Value, ...]]:
    """Keep the values that are whole under the usual light, and the lights under which all of those are."""
    usual = reference_brightness(levels)
    kept = tuple(value for value in values if is_whole(usual, value))
    return tuple(level for level in levels if all(is_whole(level, value) for value in kept)), kept


def scene_ids(protocol: Sequence[Grid], grids: Sequence[Grid], number: int) -> Mapping[Combination, int]:
    """Number the protocol's combinations first, and then all the paper's permutations, so that no grid moves an id."""
    permutations = [
        replace(grid, settings=(*grid.settings, *auto_shots([grid])), depth_modes=DEPTH_MODES) for grid in protocol
    ]
    ranked = dict.fromkeys(cell for part in (protocol, permutations, grids) for cell in scene_numbers(part, 0))
    return {
        cell: rank // IDS_EACH * _NEXT_IDS + number * IDS_EACH + rank % IDS_EACH for rank, cell in enumerate(ranked)
    }
