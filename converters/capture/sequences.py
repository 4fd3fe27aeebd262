"""The sequence folders of a capture, with their ids, and their splits and conditions from sequences.csv."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs
from natsort import natsorted

from bopkit.codecs.text import CsvTable, name_in_cell, parse_number, read_table
from bopkit.converters.capture.config import Config, column_name
from bopkit.converters.capture.dealing import deal, deal_in_turn
from bopkit.converters.capture.exclusions import EXCLUDE_FILE, read_excluded
from bopkit.converters.capture.footage.entries import find_camera_files, has_only_colour, is_scattered, mere_pictures
from bopkit.converters.capture.identities import (
    NEW_FOLDER_HINT,
    Identities,
    Identity,
    fingerprint,
    follow_renamings,
    number_frames,
    number_sequences,
    read_identities,
)
from bopkit.converters.capture.personal import Row, made_public
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.listing import child, files_by_stem, fold, near_misses, require_exact_name
from bopkit.converters.ros.files import nested_files
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.model import Conditions
from bopkit.storage.files import list_folders

SEQUENCES_FILE = "sequences.csv"
SCENE_ID = "scene_id"
_OWN_COLUMNS = ("sequence", "split", SCENE_ID)
SKIP = "skip"
SPLIT_NAME = re.compile(r"(?!models(_|$)|splits$|all$)[a-z][a-z0-9_]{0,63}")
SPLIT_RULE = "Use letters, digits and _, as in train_real, and none of all, models and splits."
_LIST_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".numbers", ".rtf", ".docx")
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][-+][0-9]{1,2})?")  # "007" is a name
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True, slots=True)
class RawSequence:
    name: str
    folder: Path
    split: str = ""
    number: int = 0  # its own in the whole capture
    conditions: Conditions = field(default_factory=dict)
    alias: str = ""  # its name with pseudonyms in place of any person's
    im_ids: Mapping[str, int] = field(default_factory=dict)  # by folded stem, unless the stems are the ids
    sensor: str = ""  # the camera that is being read, if it has a name
    stride: int = 1  # the frames that it steps over will not be written

    @property
    def public_name(self) -> str:
        return self.alias or self.name


class Roster(NamedTuple):
    """The sequences to convert, and the record to keep of them and of all earlier ones."""

    sequences: list[RawSequence]
    identities: Identities
    warnings: list[str]
    elsewhere: Identities  # the record that a new output folder would get

    def all_warnings(self, config: Config) -> list[str]:
        """Add a warning if only this output knows what keeps a sequence in its place."""
        keys = {fold(sequence.name): sequence.name for sequence in self.sequences}
        moved = [name for key, name in keys.items() if not self.identities[key].is_placed_as(self.elsewhere.get(key))]
        cause = f"a new output folder would give {some(moved)} other ids, splits or pseudonyms"
        hint = f"`bopkit init {config.folder} --ids-from OUT` makes the capture remember these"
        return self.warnings + [f"{cause}; {hint}"] * bool(moved)


def find_folders(raw: Path, is_sequence: Callable[[Path], bool]) -> list[Path]:
    """Find the folders that hold a sequence. A capture of one sequence may keep it at the top."""
    folders = [raw / name for name in natsorted(list_folders(raw))]
    found = list(filter(is_sequence, folders))
    has_rgb = any(child(folder, "rgb") for folder in (raw, *found))
    # Photos of the setup, textures and calibration images go by names such as images/ too.
    found = [folder for folder in found if not mere_pictures(folder, has_rgb)]
    is_own = is_sequence(raw) and not (
        found and (has_only_colour(raw) or is_scattered(raw) or _is_only_around_a_bag(raw))
    )
    return [raw.resolve()] * is_own + found


def _is_only_around_a_bag(raw: Path) -> bool:
    return bool(nested_files(raw)) and not find_camera_files(raw).has_colour


def named_sequences(config: Config, dataset: Path | None) -> set[str]:
    """List the folded names that sequences.csv has, or that were converted before."""
    path = child(config.folder, SEQUENCES_FILE)
    cells = read_table(path, ["sequence"]).columns["sequence"] if path else ()
    return {*map(row_name, cells), *read_identities(config.folder, dataset)}


def _colour_stems(folder: Path) -> Collection[str]:
    return files_by_stem(child(folder, "rgb"), COLOUR_SUFFIXES)


def read_sequences(
    config: Config,
    is_sequence: Callable[[Path], bool],
    expected: str,
    dataset: Path | None = None,
    stems_in: Callable[[Path], Collection[str]] = _colour_stems,
) -> Roster:
    """Read the sequences, with their ids, splits and conditions, keeping those that they have in `dataset`.

    `expected` tells the user what a sequence holds, and `stems_in` lists the names of its frames.
    """
    folders = find_folders(config.folder, is_sequence)
    if not folders:
        hint = f"Each sequence is a folder that holds {expected}, and lies directly in this one."
        raise BopkitError("found no sequence", hint, config.folder)
    if twins := [name for name, count in Counter(fold(folder.name) for folder in folders).items() if count > 1]:
        raise DataError(f"{some(twins)} and another folder differ only in case or zeros", "Rename one.", config.folder)
    require_exact_name(config.folder, SEQUENCES_FILE, _LIST_ENDINGS)
    if path := child(config.folder, SEQUENCES_FILE):
        table = read_table(path, ["sequence"])
        rows, pins = _listed(table, folders, expected, "splits" in config.values), pinned_ids(table)
    else:
        rows, pins = [RawSequence(folder.name, folder) for folder in folders], [None] * len(folders)
    if all(row.split == SKIP for row in rows):
        raise DataError("every sequence is skipped", "Give at least one a split.", path)
    if unknown := config.section("cameras").keys() - {folder.name for folder in folders}:
        raise config.error("[cameras]", f"there is no sequence {some(sorted(unknown))}", "Use the folder's name.")
    _require_exclusions_in_place(config.folder, [row.folder for row in rows if row.split != SKIP])
    marks = {fold(folder.name): fingerprint(folder) for folder in folders}
    stems = {row.name: stems_in(row.folder) for row in rows if row.split != SKIP}
    place = partial(_place, config, rows, pins, marks, stems, path or config.folder)
    earlier, carried = read_identities(config.folder, dataset), read_identities(config.folder, None)
    roster = place(earlier)
    elsewhere = roster.identities
    if earlier != carried:
        try:
            elsewhere = place(carried).identities
        except BopkitError:
            elsewhere = {}
    unpinned = {row.name for row, pin in zip(rows, pins, strict=True) if pin is None and fold(row.name) not in carried}
    new = [f"{sequence.number} to {sequence.name}" for sequence in roster.sequences if sequence.name in unpinned]
    if new and any(pin is not None for pin in pins):
        roster.warnings.append(f"{path}: to keep the ids in every output, give the {SCENE_ID} {some(new, 20)}")
    return roster._replace(elsewhere=elsewhere)


def _place(
    config: Config,
    rows: list[RawSequence],
    pins: list[int | None],
    marks: Mapping[str, str],
    stems: Mapping[str, Collection[str]],
    path: Path,
    record: Identities,
) -> Roster:
    """Give the rows their ids, splits and pseudonyms, keeping those in the `record`."""
    earlier, skipped = follow_renamings(record, marks), [row.split == SKIP for row in rows]
    numbers = number_sequences([row.name for row in rows], skipped, pins, earlier, path)
    sequences = [replace(rows[row], number=number) for row, number in numbers.items()]
    # A skipped row that has an id may have been released, so it keeps its turn for a split and a pseudonym.
    left_out = [
        replace(row, number=number)
        for row, pin in zip(rows, pins, strict=True)
        if row.split == SKIP
        and (number := earlier[fold(row.name)].scene_id if fold(row.name) in earlier else pin) is not None
    ]
    seed = config.section("splits").get("seed", 0) if "splits" in config.values else None
    if seed is None:
        splits = {sequence.name: sequence.split or "train" for sequence in sequences}
    else:
        splits = _split_by_ratios(config, sequences, left_out, earlier, seed, any(pin is not None for pin in pins))
    if unknown := sorted(config.public_columns - sequences[0].conditions.keys()):
        raise config.error("public_columns", f"{SEQUENCES_FILE} has no condition {some(unknown)}", "Correct the name.")
    ordered = sorted(sequences + left_out, key=lambda row: row.number)
    public = made_public(
        [Row(row.name, row.number, row.conditions, row.split != SKIP) for row in ordered],
        config.public_columns,
        {key: known.pseudonyms for key, known in earlier.items()},
    )
    identities = dict(earlier)
    for row in ordered:
        key = fold(row.name)
        known = earlier.get(key, Identity(row.name, row.number))
        if row.split != SKIP or (key in marks and key not in earlier):
            known = Identity(row.name, row.number, splits.get(row.name, ""), seed, marks[key], known.combinations)
        if key in marks or key in earlier:
            identities[key] = structs.replace(known, pseudonyms=public.pseudonyms[key] or known.pseudonyms)
    for row in sequences:
        key = fold(row.name)
        im_ids = number_frames(stems[row.name], read_excluded(row.folder, stems[row.name]), earlier.get(key))
        identities[key] = structs.replace(identities[key], im_ids=im_ids)
    shown = {row.number: row for row in public.rows}
    sequences = [
        replace(
            row,
            split=splits[row.name],
            conditions=shown[row.number].conditions,
            alias=shown[row.number].name,
            im_ids=identities[fold(row.name)].im_ids,
        )
        for row in sequences
    ]
    hint = "public_columns in capture.toml publishes a column as it is"
    return Roster(sequences, identities, [f"{path}: {public.changes}; {hint}"] if public.changes else [], {})


def pinned_ids(table: CsvTable) -> list[int | None]:
    if near := [name for name in table.columns if re.sub(r"[\W_]|s$", "", name) == "sceneid" and name != SCENE_ID]:
        raise DataError(f"the column {near[0]} would pin no ids", f"Call it {SCENE_ID}.", table.path)
    pins = []
    for row, cell in enumerate(table.columns.get(SCENE_ID, [""] * len(table.lines))):
        match = re.fullmatch(r"([0-9]{1,15})([.,]00?)?", cell)  # pandas writes 3.0 in a column with empty cells
        if cell and not match:
            raise table.error(row, f"{SCENE_ID} is {cell!r}", "Give a whole number from 0, or leave the cell empty.")
        pins.append(int(match[1]) if match else None)
    return pins


def _require_exclusions_in_place(raw: Path, folders: list[Path]) -> None:
    """Refuse a list of frames to leave out that would not be read, since they would then be published."""
    misplaced = [folder / name / EXCLUDE_FILE for folder in folders for name in list_folders(folder)]
    if raw.resolve() in folders:  # so the folders in it may be sequences too
        misplaced = [path for path in misplaced if raw / path.parent.name not in folders]
    else:
        misplaced.append(child(raw, EXCLUDE_FILE) or raw / EXCLUDE_FILE)
    misnamed = [folder / name for folder in (raw, *folders) for name in near_misses(folder, EXCLUDE_FILE)]
    for path in misplaced + misnamed:
        if path.is_file() and path.suffix.lower() in ("", *_LIST_ENDINGS):
            hint = f"List frames to leave out in SEQUENCE/{EXCLUDE_FILE}. File managers may hide a name's last ending."
            raise DataError("this file would not be read, so its frames would stay in", hint, path)


def row_name(cell: str) -> str:
    """Return the folded name of the folder that a cell of the column `sequence` means."""
    return fold(name_in_cell(cell))


def _listed(table: CsvTable, folders: list[Path], expected: str, has_ratios: bool) -> list[RawSequence]:
    unlisted = {fold(folder.name): folder for folder in folders}
    if "split" not in table.columns and not has_ratios:
        raise DataError("there is no column called split", "Add it, or a [splits] section to capture.toml.", table.path)
    splits = [cell.lower() for cell in table.columns.get("split", [""] * len(table.lines))]
    conditions = read_conditions(table)
    sequences: list[RawSequence] = []
    for row, (name, split) in enumerate(zip(table.columns["sequence"], splits, strict=True)):
        folder = unlisted.pop(row_name(name), None)
        if folder is None and split != SKIP:
            if any(fold(name) == fold(sequence.name) for sequence in sequences):
                raise table.error(row, f"{name} is listed twice", "Remove one of its rows.")
            raise table.error(
                row, f"there is no folder {name!r} that holds {expected}", "Correct the name or remove the row."
            )
        if has_ratios and split not in ("", SKIP):
            raise table.error(
                row, "capture.toml's [splits] also decides the split", "Empty this column, or remove [splits]."
            )
        if not has_ratios and not SPLIT_NAME.fullmatch(split):
            raise table.error(row, f"{split!r} cannot be a split" if split else f"{name} has no split", SPLIT_RULE)
        sequences.append(
            RawSequence(folder.name if folder else name, folder or Path(), split, conditions=conditions[row])
        )
    if unlisted:
        missing = some(folder.name for folder in unlisted.values())
        raise DataError(
            f"no row for {missing}", f"Add one for each; the split {SKIP} leaves a sequence out.", table.path
        )
    return sequences


def read_conditions(table: CsvTable) -> list[Conditions]:
    """Read each row's conditions, which are the columns besides sequence, split and scene_id."""
    columns = {name: _typed(table, name) for name in sorted(table.columns) if name not in _OWN_COLUMNS}
    return [{name: values[row] for name, values in columns.items()} for row in range(len(table.lines))]


def _typed(table: CsvTable, name: str) -> list[str | int | float | None]:
    """Read a column as numbers if it holds only numbers, and else as text. An empty cell is None."""
    cells = [" ".join(cell.split()) for cell in table.columns[name]]
    if not all(_PLAIN_NUMBER.fullmatch(cell) for cell in cells if cell):
        # Spreadsheets write TRUE for true.
        return [(cell.lower() if cell.lower() in ("true", "false") else cell) or None for cell in cells]
    # A comma is the decimal mark only if some cell shows that it is.
    has_decimal_comma = any("," in cell and not _GROUPED.fullmatch(cell) for cell in cells)
    for row, cell in enumerate(cells):
        if ("." if has_decimal_comma else ",") in cell:
            cause = f"{name} is {cell}, where the mark could be for decimals or for thousands"
            raise table.error(row, cause, "Use decimal points, and no thousands separators.")
    numbers = [parse_number(cell, has_decimal_comma) for cell in cells]
    fractions = {cell: number for cell, number in zip(cells, numbers, strict=True) if not cell.isdigit() and cell}
    if len(set(fractions.values())) < len(fractions):  # versions 1.1 and 1.10
        return [cell or None for cell in cells]
    are_whole = all(number.is_integer() for number in numbers if not math.isnan(number))
    return [None if math.isnan(number) else int(number) if are_whole else number for number in numbers]


def _split_by_ratios(
    config: Config,
    sequences: list[RawSequence],
    left_out: list[RawSequence],
    earlier: Identities,
    seed: int,
    is_pinned: bool,
) -> dict[str, str]:
    """Deal the new sequences. The others stay where they are, and draw the new ones of their group to them.

    Where the table pins the ids, their order decides, so that the capture alone gives the same splits as it grows.
    """
    section = config.section("splits")
    ratios = {split.lower(): ratio for split, ratio in section["ratios"].items() if ratio}
    if not ratios or not all(map(SPLIT_NAME.fullmatch, ratios)):
        raise config.error("[splits] ratios", "give each split a valid name and a share above 0", SPLIT_RULE)
    by = column_name(section.get("by", "sequence"))
    rows = sequences + left_out
    values = [{**row.conditions, "sequence": row.name}.get(by) for row in rows]
    if lacking := [sequence.name for sequence, value in zip(sequences, values, strict=False) if value is None]:
        raise config.error("[splits] by", f"no {by} for {some(lacking)}", f"Fill in that column of {SEQUENCES_FILE}.")
    groups = [fold(str(value)) for value in values]
    held: dict[str, str] = {}
    converted = set(groups[: len(sequences)])
    playing = set(groups) if is_pinned else converted
    for row, group in zip(rows, groups, strict=True):
        known = earlier.get(fold(row.name))
        if known is None or not known.split or (row.split == SKIP and (group in held or group not in playing)):
            continue
        if known.seed not in (None, seed) and row.split != SKIP:
            cause = f"{row.name} was dealt with the seed {known.seed}, and keeps its split"
            raise config.error("[splits] seed", cause, f"Set it to {known.seed} again. {NEW_FOLDER_HINT}")
        if held.setdefault(group, known.split) != known.split:
            cause = f"{row.name} is in {known.split} for good, but another sequence of its {by} is in {held[group]}"
            raise config.error("[splits] by", cause, f"Skip one of them. {NEW_FOLDER_HINT}")
    if not held and len(converted) < len(ratios):
        cause = f"{counted(len(ratios), 'split')} cannot be made from {counted(len(converted), by)}"
        raise config.error("[splits]", cause, "Frames of one are never parted, so ask for fewer splits.")
    turns = (group for _, group in sorted(zip((row.number for row in rows), groups, strict=True)))
    dealt = deal_in_turn(turns, ratios, seed, held) if is_pinned else deal(converted, ratios, seed, held)
    filled = {dealt[group] for group in converted} | {known.split for known in earlier.values()}
    if empty := sorted(ratios.keys() - filled):
        cause = f"no sequence is left for {some(empty)}, since each keeps the split that it has"
        hint = f"Add sequences, or empty the {SCENE_ID} of skipped ones that were never released. {NEW_FOLDER_HINT}"
        raise config.error("[splits] ratios", cause, hint)
    return {row.name: dealt[group] for row, group in zip(rows, groups, strict=True) if group in dealt}
