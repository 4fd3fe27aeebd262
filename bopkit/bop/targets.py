"""The names of the files that list what a method is scored on, and which split each is for."""

import re
from collections.abc import Iterable

TARGETS_FILE = re.compile(r"test_targets_(?P<challenge>(?:multiview_)?bop[0-9]+)(?P<suffix>_.+)?\.json")


def is_scored(split: str) -> bool:
    return split.startswith(("test", "val"))


def targets_suffixes(splits: Iterable[str], files: Iterable[str] = (), share_one: bool = False) -> dict[str, str]:
    """Return what the targets files of each test and validation split add to BOP's names.

    BOP has one name for them, which goes to the first test split, unless that has `files` under its own name. The
    others add their own name. With `share_one`, as in an official dataset, all test splits take BOP's name.
    """
    named = {match["suffix"] for match in map(TARGETS_FILE.fullmatch, files) if match}
    scored = sorted(filter(is_scored, splits))
    tests = [split for split in scored if split.startswith("test")][: None if share_one else 1]
    return {split: "" if split in tests and f"_{split}" not in named else f"_{split}" for split in scored}


def targets_names(suffix: str) -> dict[str, str]:
    """Name a split's targets files, by challenge."""
    return {challenge: f"test_targets_{challenge}{suffix}.json" for challenge in ("bop19", "bop24")}
