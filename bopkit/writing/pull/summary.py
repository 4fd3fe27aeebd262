"""What `pull` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bopkit.checks.findings import Report


@dataclass(frozen=True, slots=True)
class PullSummary:
    """What `pull` wrote. The fields after `warnings` are filled for an official dataset.

    Attributes:
        samples: The number of samples in each split of the output.
        scenes: The number of its scenes.
        written: How many samples, or archives of an official dataset, were missing or out of date.
        warnings: Sentences about anything that deserves a look.
        parts: The archives that the output holds, such as "models" and "test_bop19".
        other_parts: The archives that the source has too, with their sizes in bytes.
        commit: The commit of the repo on the Hub.
        report: The outcome of `validate` on the output, if that has scenes.
    """

    samples: dict[str, int]
    scenes: int
    written: int
    warnings: list[str]
    parts: list[str] = field(default_factory=list)
    other_parts: dict[str, int] = field(default_factory=dict)
    commit: str | None = None
    report: "Report | None" = None
