"""Drafting sequences.csv, and adding the rows of new sequences to one that exists."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bopkit.codecs.text import encode_rows, name_as_cell, name_in_cell, read_table
from bopkit.converters.capture.drafts.objects import FoundObject
from bopkit.converters.capture.identities import Identities, number_sequences
from bopkit.converters.capture.sequences import SCENE_ID, SKIP, pinned_ids
from bopkit.converters.listing import fold
from bopkit.errors import DataError, some


def draft_sequences(
    folders: Sequence[Path], objects: Sequence[FoundObject], has_ratios: bool, identities: Identities, path: Path
) -> bytes:
    names = [folder.name for folder in folders]
    scene_ids = number_sequences(names, [False] * len(names), [None] * len(names), identities, path)
    columns: dict[str, Iterable[object]] = {
        "sequence": map(name_as_cell, names),
        "split": ["" if has_ratios else _likely_split(name) for name in names],
        SCENE_ID: scene_ids.values(),
    }
    shown = [[each.name for each in objects if folder in each.sequences] for folder in folders]
    if len(objects) > 1 and all(len(own) == 1 and name_as_cell(own[0]) == own[0] for own in shown):
        columns["object"] = [name for (name,) in shown]
    return encode_rows([list(columns), *zip(*columns.values(), strict=True)])


def with_new_sequences(folders: Sequence[Path], has_ratios: bool, identities: Identities, path: Path) -> bytes | None:
    """Return the file's own bytes with rows after them, or None if every sequence has one."""
    table = read_table(path, ["sequence"])
    listed = list(map(name_in_cell, table.columns["sequence"]))
    keys, present = set(map(fold, listed)), {fold(folder.name) for folder in folders}
    if not (new := [folder.name for folder in folders if fold(folder.name) not in keys]):
        return None
    splits = [cell.lower() for cell in table.columns.get("split", [""] * len(listed))]
    for row, name in enumerate(listed):
        if fold(name) not in present and splits[row] != SKIP:  # a new row would give a renamed sequence a second id
            hint = f"If it was renamed, change the name in this row. If it is gone, give it the split {SKIP}."
            raise table.error(row, f"there is no sequence {name!r}, and no row for {some(new)}", hint)
    pins, skipped, new_ids = pinned_ids(table), [split == SKIP for split in splits], [""] * len(new)
    # A row without an id has one in some output, which a new pin could take or shift.
    if all(pin is not None or is_skipped for pin, is_skipped in zip(pins, skipped, strict=True)):
        try:
            numbers = number_sequences(
                listed + new, skipped + [False] * len(new), [*pins, *[None] * len(new)], identities, path
            )
            new_ids = [str(numbers[len(listed) + index]) for index in range(len(new))]
        except DataError:  # `convert` says which ids clash
            pass
    # A split that the table does not have yet is the user's to name.
    usual = set(splits) - {SKIP} or {"train"}
    likely = [split if (split := _likely_split(name)) in usual and not has_ratios else "" for name in new]
    cells = {"sequence": list(map(name_as_cell, new)), "split": likely, SCENE_ID: new_ids}
    rows = zip(*(cells.get(name, [""] * len(new)) for name in table.header), strict=True)
    data = path.read_bytes()
    newline = match[0] if (match := re.search(rb"\r\n|\n|\r", data)) else b"\n"
    return data + newline * (not data.endswith((b"\n", b"\r"))) + encode_rows(rows, table.separator, newline.decode())


def _likely_split(name: str) -> str:
    match = re.search(r"(?<![a-z])(test|val)(?:idation|ing)?(?![a-z])", name.lower())
    return match[1] if match else "train"
