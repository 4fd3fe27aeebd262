"""The scores that can be asked for, each a pose error and its thresholds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats

Score = TypeVar("Score", float, Floats)
SHARES = tuple(np.arange(0.05, 0.51, 0.05))  # of the diameter; rounded as in bop_toolkit
_THRESHOLDS = {"vsd": SHARES, "mssd": SHARES, "mspd": tuple(np.arange(5.0, 51.0, 5.0))}
_AUC_THRESHOLDS = tuple(np.linspace(0, 0.1, 100))
_ERRORS = {"add": "add", "add-s": "add-s", "adds": "add-s", "adi": "add-s", "add(-s)": "add(-s)", "ad": "add(-s)"}
_GROUPS = {
    "bop19": ("vsd", "mssd", "mspd"),
    "bop24": ("map_mssd", "map_mspd"),
    "senseshift6d": ("add@0.05", "auc_add"),
    "egoxtreme": ("add(-s)@0.1", "add(-s)@0.2", "add(-s)@0.3", "mssd", "mspd"),
}
_ALIASES = {"ar": "bop19", "map": "bop24", "auc": "auc_add", "auc@[0:0.1]": "auc_add", "ar@5": "add@0.05"}
_MEANS = {"ar": ("ar_vsd", "ar_mssd", "ar_mspd"), "map": ("map_mssd", "map_mspd")}
_RECALL = re.compile(r"(?P<error>[^@]+)(?:@(?P<share>[0-9]*\.?[0-9]+)d?)?")


@dataclass(frozen=True)
class Metric:
    """The mean over `thresholds` of the recall, or of the average precision."""

    name: str
    error: str
    thresholds: tuple[float, ...]
    is_precision: bool = False

    @cached_property
    def levels(self) -> Floats:
        return np.array(self.thresholds)


def parse_metrics(names: Iterable[str]) -> tuple[Metric, ...]:
    words = [_ALIASES.get(name.lower(), name.lower()) for name in names]
    return tuple(dict.fromkeys(_metric(name) for word in words for name in _GROUPS.get(word, (word,))))


def _metric(name: str) -> Metric:
    if (error := name.removeprefix("ar_")) in _THRESHOLDS:
        return Metric(f"ar_{error}", error, _THRESHOLDS[error])
    if name in _GROUPS["bop24"]:
        return Metric(name, error := name.removeprefix("map_"), _THRESHOLDS[error], is_precision=True)
    if name.startswith("auc_") and (error := _ERRORS.get(name.removeprefix("auc_"), "")):
        return Metric(f"auc_{error}", error, _AUC_THRESHOLDS)
    if (match := _RECALL.fullmatch(name)) and (error := (_ERRORS | {"mssd": "mssd"}).get(match["error"], "")):
        if not 0 < (share := float(match["share"] or 0.1)) <= 1:
            raise BopkitError(f"{name} asks for {share:g} diameters", "Give a share from 0 to 1, such as add@0.05.")
        return Metric(f"{error}@{share:g}", error, (share,))
    choices = "vsd, mssd, mspd, add@0.1, add-s@0.1, ad@0.1 (which is ADD(-S)), auc, " + ", ".join(_GROUPS)
    raise BopkitError(f"there is no metric {name!r}", f"Choose from {choices}.")


def with_means(scores: Mapping[str, Score]) -> dict[str, Score]:
    """Add BOP19's `ar` and BOP24's `map`, where all their parts are there."""
    whole = {name: parts for name, parts in _MEANS.items() if all(part in scores for part in parts)}
    means = {name: np.mean([scores[part] for part in parts], axis=0) for name, parts in whole.items()}
    return {**scores, **means}
