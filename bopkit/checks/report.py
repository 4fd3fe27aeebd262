"""The outcome of validation."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bopkit.checks.findings import Finding


@dataclass(frozen=True, slots=True)
class Report:
    findings: Sequence[Finding]
    checked: Sequence[str]
    not_checked: Sequence[str]
    strict: bool = False  # warnings fail too

    @property
    def ok(self) -> bool:
        failing = ("error", "warning") if self.strict else ("error",)
        return not any(found.severity in failing for found in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "findings": [
                {**asdict(found), "also": list(found.also), "pictures": list(map(asdict, found.pictures))}
                for found in self.findings
            ],
            "checked": list(self.checked),
            "not_checked": list(self.not_checked),
        }


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The most severe first, then by code and path."""
    rank = {"error": 0, "warning": 1, "note": 2}
    return sorted(findings, key=lambda found: (rank[found.severity], found.code, found.path))
