"""The scores that can be asked for, each an error and its thresholds."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats

Score = TypeVar("Score", float, Floats)
SHARES = tuple(np.arange(0.05, 0.51, 0.05))  # of the diameter; rounded as in bop_toolkit
IOUS = tuple(np.linspace(0.5, 0.95, 10))
TASKS_2D = ("bbox", "segm")
MOST_DETECTIONS = 100  # of an object in an image, in the 2D tasks
AUC_DIAMETERS = 0.1
AUC_MM = 100.0
CURVE_POINTS = 51
_THRESHOLDS = {"vsd": SHARES, "mssd": SHARES, "mspd": tuple(np.arange(5.0, 51.0, 5.0))}
_AREAS_PX = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, math.inf)}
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
_AUC = re.compile(r"auc_(?P<error>[a-z()-]+)(?P<in_mm>_10cm)?")
_AUC_RANGE = f"@[0:{AUC_DIAMETERS}d]"


@dataclass(frozen=True)
class Metric:
    """The mean over `thresholds` of the recall, or of another summary.

    `area` is YCB-Video's area under the recall curve up to the one threshold. `precision` is the average precision of
    all ranked detections, and `reach` the recall that they come to.
    """

    name: str
    error: str
    thresholds: tuple[float, ...]
    summary: Literal["recall", "area", "precision", "reach"] = "recall"
    area_px: tuple[float, float] = (0, math.inf)  # of the instances that count, in the 2D tasks
    most_detections: int = MOST_DETECTIONS

    @cached_property
    def levels(self) -> Floats:
        return np.array(self.thresholds)

    @property
    def is_precision(self) -> bool:
        """Whether it ranks all detections, and does not take as many estimates as there are targets."""
        return self.summary in ("precision", "reach")


def _coco_metrics(task: str) -> Iterator[Metric]:
    """Yield COCO's twelve figures."""
    whole = Metric(task, task, IOUS, "precision")
    yield whole
    yield from (replace(whole, name=f"{task}_ap{iou}", thresholds=(iou / 100,)) for iou in (50, 75))
    yield from (replace(whole, name=f"{task}_ap_{size}", area_px=area) for size, area in _AREAS_PX.items())
    yield from (Metric(f"{task}_ar{most}", task, IOUS, "reach", most_detections=most) for most in (1, 10, 100))
    yield from (Metric(f"{task}_ar_{size}", task, IOUS, "reach", area) for size, area in _AREAS_PX.items())


_FIXED = {
    metric.name: metric
    for metric in (
        *(Metric(f"ar_{error}", error, thresholds) for error, thresholds in _THRESHOLDS.items()),
        *(Metric(f"map_{error}", error, _THRESHOLDS[error], "precision") for error in ("mssd", "mspd")),
        Metric("bop25", "mssd", SHARES, "precision"),
        Metric("bop25_mm", "mssd_mm", tuple(np.arange(2.0, 21.0, 2.0)), "precision"),
        Metric("5deg5cm", "5deg5cm", (1.0,)),
        *(metric for task in TASKS_2D for metric in _coco_metrics(task)),
    )
}
_GROUPS |= {task: tuple(name for name in _FIXED if name.startswith(task)) for task in ("bop25", *TASKS_2D)}


def parse_metrics(names: Iterable[str]) -> tuple[Metric, ...]:
    words = [_ALIASES.get(name.lower(), name.lower()) for name in names]
    return tuple(dict.fromkeys(_metric(name) for word in words for name in _GROUPS.get(word, (word,))))


def _metric(name: str) -> Metric:
    if metric := _FIXED.get(name) or _FIXED.get(f"ar_{name}"):
        return metric
    if (match := _AUC.fullmatch(name.removesuffix(_AUC_RANGE))) and (error := _ERRORS.get(match["error"], "")):
        if match["in_mm"]:
            return Metric(f"auc_{error.replace('add(-s)', 'ad')}_10cm", f"{error}_mm", (AUC_MM,), "area")
        return Metric(f"auc_{error}", error, tuple(np.linspace(0, AUC_DIAMETERS, 100)))
    if (match := _RECALL.fullmatch(name)) and (error := (_ERRORS | {"mssd": "mssd"}).get(match["error"], "")):
        if not 0 < (share := float(match["share"] or 0.1)) <= 1:
            raise BopkitError(f"{name} asks for {share:g} diameters", "Give a share from 0 to 1, such as add@0.05.")
        return Metric(f"{error}@{share:g}", error, (share,))
    choices = "vsd, mssd, mspd, add@0.1, add-s@0.1, ad@0.1 (which is ADD(-S)), auc, auc_add-s_10cm, 5deg5cm"
    raise BopkitError(f"there is no metric {name!r}", f"Choose from {choices}, {', '.join(_GROUPS)}.")


def label(name: str) -> str:
    """Name a score in a table. An AUC over diameters states its range, since most papers' AUC goes up to 10 cm."""
    match = _AUC.fullmatch(name)
    return f"{name}{_AUC_RANGE}" if match and not match["in_mm"] else name


def headlines(names: Iterable[str]) -> list[str]:
    """Choose the scores that a printed table has room for: all but the last nine of a 2D task's twelve."""
    listed = list(names)
    details = {name for task in TASKS_2D if task in listed for name in _GROUPS[task][3:]}
    return [name for name in listed if name not in details]


def curve_metrics(metrics: Iterable[Metric]) -> tuple[Metric, ...]:
    """Make a metric with fine thresholds for each error, up to its last threshold or to twice a lone one."""
    ends: dict[str, float] = {}
    for metric in metrics:
        end = metric.thresholds[-1] * (2 if metric.summary == "recall" and len(metric.thresholds) == 1 else 1)
        parts = {"rotation_deg": 10 * end, "translation_mm": 50 * end} if metric.error == "5deg5cm" else {}
        for error, part in (parts or {metric.error: end}).items():
            ends[error] = max(part, ends.get(error, 0))
    return tuple(Metric(error, error, tuple(np.linspace(0, end, CURVE_POINTS))) for error, end in ends.items())


def with_means(scores: Mapping[str, Score]) -> dict[str, Score]:
    """Add BOP19's `ar` and BOP24's `map`, where all their parts are there."""
    whole = {name: parts for name, parts in _MEANS.items() if all(part in scores for part in parts)}
    means = {name: np.mean([scores[part] for part in parts], axis=0) for name, parts in whole.items()}
    return {**scores, **means}
