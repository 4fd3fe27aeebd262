"""What `pull` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bopkit.checks.findings import Report


@dataclass(frozen=True, slots=True)
class PullSummary:
    """What `pull` wrote. The fields after `warnings` are filled for an official dataset."""

    samples: dict[str, int]  # in the output, by split
    scenes: int
    written: int  # the samples, or an official dataset's archives, that were missing or out of date
    warnings: list[str]
    parts: list[str] = field(default_factory=list)  # that the output holds, such as "models" and "test_bop19"
    other_parts: dict[str, int] = field(default_factory=dict)  # that the source has too, with their bytes
    commit: str | None = None  # of the repo on the Hub
    report: "Report | None" = None  # of `validate` on the output, if that has scenes
