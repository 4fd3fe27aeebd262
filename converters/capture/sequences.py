"""The sequence folders of a capture, with their ids, and their splits and conditions from sequences.csv."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from bopkit.codecs.text import CsvTable, parse_number, read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.identities import (
    NEW_FOLDER_HINT,
    Identities,
    Identity,
    fingerprint,
    follow_renamings,
    number_sequences,
    read_identities,
)
from bopkit.converters.capture.personal import number_people, personal_columns, without_names
from bopkit.converters.listing import child, fold, near_misses, require_exact_name
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.model import Conditions
from bopkit.storage.files import list_folders

SEQUENCES_FILE = "sequences.csv"
EXCLUDE_FILE = "exclude.txt"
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
    alias: str = ""  # its name with pseudonyms, if it is named after a person

    @property
    def public_name(self) -> str:
        return self.alias or self.name


class Roster(NamedTuple):
    """The sequences to convert, and the record to keep of them and of all earlier ones."""

    sequences: list[RawSequence]
    identities: Identities
    warnings: list[str]


def find_folders(raw: Path, is_sequence: Callable[[Path], bool]) -> list[Path]:
    """Find the folders that hold a sequence. A capture of one sequence may keep it at the top."""
    folders = [raw / name for name in natsorted(list_folders(raw))]
    return [raw.resolve()] * is_sequence(raw) + list(filter(is_sequence, folders))


def read_sequences(
    config: Config, is_sequence: Callable[[Path], bool], expected: str, dataset: Path | None = None
) -> Roster:
    """Read the sequences, with their ids, splits and conditions, keeping those that they have in `dataset`.

    `expected` tells the user what a sequence holds.
    """
    folders = find_folders(config.folder, is_sequence)
    if not folders:
        raise BopkitError("found no sequence", f"Each sequence is a folder that holds {expected}.", config.folder)
    if twins := [name for name, count in Counter(fold(folder.name) for folder in folders).items() if count > 1]:
        raise DataError(f"{some(twins)} and another folder differ only in case or zeros", "Rename one.", config.folder)
    require_exact_name(config.folder, SEQUENCES_FILE, _LIST_ENDINGS)
    if path := child(config.folder, SEQUENCES_FILE):
        table = read_table(path, ["sequence"])
        rows, pins = _listed(table, folders, expected, "splits" in config.values), _pinned_ids(table)
    else:
        rows, pins = [RawSequence(folder.name, folder) for folder in folders], [None] * len(folders)
    skipped = [row.split == SKIP for row in rows]
    if all(skipped):
        raise DataError("every sequence is skipped", "Give at least one a split.", path)
    if unknown := config.section("cameras").keys() - {folder.name for folder in folders}:
        raise config.error("[cameras]", f"there is no sequence {some(sorted(unknown))}", "Use the folder's name.")
    _require_exclusions_in_place(config.folder, [row.folder for row in rows if row.split != SKIP])
    marks = {fold(folder.name): fingerprint(folder) for folder in folders}
    earlier = follow_renamings(read_identities(config.folder, dataset), marks)
    numbers = number_sequences([row.name for row in rows], skipped, pins, earlier, path or config.folder)
    sequences = [replace(rows[row], number=number) for row, number in numbers.items()]
    left_out = [row for row in rows if row.split == SKIP and fold(row.name) in earlier]
    seed = config.section("splits").get("seed", 0) if "splits" in config.values else None
    if seed is None:
        sequences = [replace(sequence, split=sequence.split or "train") for sequence in sequences]
    else:
        sequences = _split_by_ratios(config, sequences, left_out, earlier, seed)
    sequences, pseudonyms, warnings = _made_public(config, sequences, left_out, earlier)
    identities = dict(earlier)
    for sequence in sequences:
        key = fold(sequence.name)
        combinations = earlier[key].combinations if key in earlier else ()
        identities[key] = Identity(
            sequence.name, sequence.number, sequence.split, seed, marks[key], combinations, pseudonyms[key]
        )
    return Roster(sequences, identities, warnings)


def _pinned_ids(table: CsvTable) -> list[int | None]:
    if near := [name for name in table.columns if re.sub(r"[\W_]|s$", "", name) == "sceneid" and name != SCENE_ID]:
        raise DataError(f"the column {near[0]} would pin no ids", f"Call it {SCENE_ID}.", table.path)
    pins = []
    for row, cell in enumerate(table.columns.get(SCENE_ID, [""] * len(table.lines))):
        match = re.fullmatch(r"([0-9]{1,15})([.,]00?)?", cell)  # pandas writes 3.0 in a column with empty cells
        if cell and not match:
            raise table.error(row, f"{SCENE_ID} is {cell!r}", "Give a whole number from 0, or leave the cell empty.")
        pins.append(int(match[1]) if match else None)
    return pins


def _made_public(
    config: Config, sequences: list[RawSequence], left_out: list[RawSequence], earlier: Identities
) -> tuple[list[RawSequence], dict[str, dict[str, int]], list[str]]:
    """Return the sequences as they may be published, the numbers of their people by folded name, and warnings."""
    public = {_column_name(name) for name in config.values.get("public_columns", ())}
    if unknown := sorted(public - sequences[0].conditions.keys()):
        raise config.error("public_columns", f"{SEQUENCES_FILE} has no condition {some(unknown)}", "Correct the name.")
    people, withheld = personal_columns([sequence.conditions for sequence in sequences], public)
    rows = sorted(sequences, key=lambda sequence: sequence.number) + left_out
    pseudonyms: dict[str, dict[str, int]] = {fold(row.name): {} for row in rows}
    for column in people:
        had = {key: known.pseudonyms.get(column, 0) for key, known in earlier.items()}
        values, before = [row.conditions[column] for row in rows], [had.get(fold(row.name)) for row in rows]
        for row, number in zip(rows, number_people(values, before, max(had.values(), default=0)), strict=True):
            pseudonyms[fold(row.name)] |= {column: number} if number else {}
    published, names = {}, {sequence.name for sequence in sequences}
    for sequence in rows[: len(sequences)]:
        shown = {column: f"{column}_{number}" for column, number in pseudonyms[fold(sequence.name)].items()}
        alias = without_names(sequence.name, {str(sequence.conditions[column]): shown[column] for column in shown})
        if alias != sequence.name and alias in names:
            alias = f"{alias}_{sequence.number}"
        names.add(alias)
        kept = {column: value for column, value in sequence.conditions.items() if column not in withheld}
        published[sequence.name] = replace(sequence, conditions=kept | shown, alias=alias)
    changes = []
    if replaced := sorted({column for numbers in pseudonyms.values() for column in numbers}):
        changes.append(f"put pseudonyms in {some(replaced, 20)}")
    if withheld:
        changes.append(f"left out {some(withheld, 20)}, which may be personal")
    hint = "public_columns in capture.toml publishes a column as it is"
    warnings = [f"{config.folder / SEQUENCES_FILE}: {' and '.join(changes)}; {hint}"] if changes else []
    return [published[sequence.name] for sequence in sequences], pseudonyms, warnings


def _column_name(text: str) -> str:
    return "_".join(text.lower().split())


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


def overlooked_folders(config: Config, is_sequence: Callable[[Path], bool]) -> list[str]:
    """Return a warning about the folders that are neither a sequence nor the place of a model."""
    models = [Path(values["model"].replace("\\", "/")) for values in config.section("objects").values()]
    used = {path.parts[0] for path in models if path.parts}
    names = [name for name in list_folders(config.folder) if name not in used and not is_sequence(config.folder / name)]
    if not names or is_sequence(config.folder):
        return []
    return [
        f"{config.folder}: left out {some(names)}, which the {config.values['rig']} rig does not take for a sequence"
    ]


def _listed(table: CsvTable, folders: list[Path], expected: str, has_ratios: bool) -> list[RawSequence]:
    unlisted = {fold(folder.name): folder for folder in folders}
    if "split" not in table.columns and not has_ratios:
        raise DataError("there is no column called split", "Add it, or a [splits] section to capture.toml.", table.path)
    splits = [cell.lower() for cell in table.columns.get("split", [""] * len(table.lines))]
    conditions = read_conditions(table)
    sequences: list[RawSequence] = []
    for row, (name, split) in enumerate(zip(table.columns["sequence"], splits, strict=True)):
        folder = unlisted.pop(fold(name.removeprefix("./").rstrip("/\\")), None)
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
    config: Config, sequences: list[RawSequence], left_out: list[RawSequence], earlier: Identities, seed: int
) -> list[RawSequence]:
    """Deal the new sequences. The others stay where they are, and draw the new ones of their group to them."""
    section = config.section("splits")
    ratios = {split.lower(): ratio for split, ratio in section["ratios"].items() if ratio}
    if not ratios or not all(map(SPLIT_NAME.fullmatch, ratios)):
        raise config.error("[splits] ratios", "give each split a valid name and a share above 0", SPLIT_RULE)
    by = _column_name(section.get("by", "sequence"))
    rows = sequences + left_out
    values = [{**row.conditions, "sequence": row.name}.get(by) for row in rows]
    if lacking := [sequence.name for sequence, value in zip(sequences, values, strict=False) if value is None]:
        raise config.error("[splits] by", f"no {by} for {some(lacking)}", f"Fill in that column of {SEQUENCES_FILE}.")
    groups = [fold(str(value)) for value in values]
    held: dict[str, str] = {}
    converted = set(groups[: len(sequences)])
    for row, group in zip(rows, groups, strict=True):
        known = earlier.get(fold(row.name))
        if known is None or not known.split or (row.split == SKIP and (group in held or group not in converted)):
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
    dealt = deal(converted, ratios, seed, held)
    if empty := sorted(ratios.keys() - dealt.values() - {known.split for known in earlier.values()}):
        cause = f"no sequence is left for {some(empty)}, since each keeps the split that it has"
        raise config.error("[splits] ratios", cause, f"Add sequences. {NEW_FOLDER_HINT}")
    return [replace(sequence, split=dealt[group]) for sequence, group in zip(sequences, groups, strict=False)]


def deal(groups: Iterable[str], ratios: Mapping[str, float], seed: int, held: Mapping[str, str]) -> dict[str, str]:
    """Give a split to each group that is not `held` in one, in numbers as near the ratios as leaves no split empty."""
    # A hash, unlike a random generator, orders them the same in every version of every library.
    new = sorted(set(groups) - held.keys(), key=lambda group: hashlib.sha256(f"{seed}:{group}".encode()).digest())
    quotas = {split: (len(new) + len(held)) * ratio / sum(ratios.values()) for split, ratio in sorted(ratios.items())}
    before = Counter(held.values())
    counts = {split: before[split] for split in quotas}
    for _ in new:
        counts[max(quotas, key=lambda split: (not counts[split], quotas[split] - counts[split]))] += 1
    splits = [split for split, count in counts.items() for _ in range(count - before[split])]
    return {**held, **dict(zip(new, splits, strict=True))}
