"""The sequence folders of a capture, with their splits and conditions from sequences.csv."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from natsort import natsorted

from bopkit.bop.layout import is_number
from bopkit.codecs.text import CsvTable, parse_number, read_table
from bopkit.converters.capture.config import Config
from bopkit.converters.listing import child, fold, near_misses, require_exact_name
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.model import Conditions
from bopkit.storage.files import list_folders

SEQUENCES_FILE = "sequences.csv"
EXCLUDE_FILE = "exclude.txt"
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


def find_folders(raw: Path, is_sequence: Callable[[Path], bool]) -> list[Path]:
    """Find the folders that hold a sequence. A capture of one sequence may keep it at the top."""
    folders = [raw / name for name in natsorted(list_folders(raw))]
    return [raw.resolve()] * is_sequence(raw) + list(filter(is_sequence, folders))


def read_sequences(config: Config, is_sequence: Callable[[Path], bool], expected: str) -> list[RawSequence]:
    """Read the sequences, with their splits and conditions. `expected` tells the user what a sequence holds."""
    folders = find_folders(config.folder, is_sequence)
    if not folders:
        raise BopkitError("found no sequence", f"Each sequence is a folder that holds {expected}.", config.folder)
    require_exact_name(config.folder, SEQUENCES_FILE, _LIST_ENDINGS)
    if path := child(config.folder, SEQUENCES_FILE):
        sequences = _listed(read_table(path, ["sequence"]), folders, expected, "splits" in config.values)
    else:
        sequences = [RawSequence(folder.name, folder) for folder in folders]
    # By row, so that a sequence added at the end changes no other's scene id.
    are_numbered = all(is_number(sequence.name) for sequence in sequences)
    sequences = [
        replace(sequence, number=int(sequence.name) if are_numbered else row)
        for row, sequence in enumerate(sequences)
        if sequence.split != SKIP
    ]
    if not sequences:
        raise DataError("every sequence is skipped", "Give at least one a split.", path)
    _require_exclusions_in_place(config.folder, [sequence.folder for sequence in sequences])
    if unknown := config.section("cameras").keys() - {folder.name for folder in folders}:
        raise config.error("[cameras]", f"there is no sequence {some(sorted(unknown))}", "Use the folder's name.")
    if "splits" in config.values:
        return _split_by_ratios(config, sequences)
    return [replace(sequence, split=sequence.split or "train") for sequence in sequences]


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
    if len(unlisted) < len(folders):
        twins = [folder.name for folder in folders if unlisted[fold(folder.name)] != folder]
        raise DataError(
            f"{some(twins)} and another folder differ only in case or zeros", "Rename one.", table.path.parent
        )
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
    """Read each row's conditions, which are the columns besides sequence and split."""
    columns = {name: _typed(table, name) for name in sorted(table.columns) if name not in ("sequence", "split")}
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


def _split_by_ratios(config: Config, sequences: list[RawSequence]) -> list[RawSequence]:
    section = config.section("splits")
    ratios = {split.lower(): ratio for split, ratio in section["ratios"].items() if ratio}
    if not ratios or not all(map(SPLIT_NAME.fullmatch, ratios)):
        raise config.error("[splits] ratios", "give each split a valid name and a share above 0", SPLIT_RULE)
    by = "_".join(section.get("by", "sequence").lower().split())
    values = [{**sequence.conditions, "sequence": sequence.name}.get(by) for sequence in sequences]
    if lacking := [sequence.name for sequence, value in zip(sequences, values, strict=True) if value is None]:
        raise config.error("[splits] by", f"no {by} for {some(lacking)}", f"Fill in that column of {SEQUENCES_FILE}.")
    groups = [fold(str(value)) for value in values]
    if len(set(groups)) < len(ratios):
        cause = f"{counted(len(ratios), 'split')} cannot be made from {counted(len(set(groups)), by)}"
        raise config.error("[splits]", cause, "Frames of one are never parted, so ask for fewer splits.")
    dealt = deal(groups, ratios, section.get("seed", 0))
    return [replace(sequence, split=dealt[group]) for sequence, group in zip(sequences, groups, strict=True)]


def deal(groups: Iterable[str], ratios: Mapping[str, float], seed: int) -> dict[str, str]:
    """Give each group a split, in numbers as near the ratios as leaves no split empty."""
    # A hash, unlike a random generator, orders them the same in every version of every library.
    shuffled = sorted(set(groups), key=lambda group: hashlib.sha256(f"{seed}:{group}".encode()).digest())
    quotas = {split: len(shuffled) * ratio / sum(ratios.values()) for split, ratio in sorted(ratios.items())}
    counts = dict.fromkeys(quotas, 1)
    for _ in range(len(shuffled) - len(counts)):
        counts[max(quotas, key=lambda split: quotas[split] - counts[split])] += 1
    splits = [split for split, count in counts.items() for _ in range(count)]
    return dict(zip(shuffled, splits, strict=True))
