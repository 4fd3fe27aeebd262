"""The outcome of validation."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from bopkit.checks.codes import CODES
from bopkit.checks.findings import Finding
from bopkit.errors import BopkitError


@dataclass(frozen=True, slots=True)
class Report:
    findings: Sequence[Finding]
    checked: Sequence[str]
    not_checked: Sequence[str]
    strict: bool = False  # warnings fail too
    left_out: Mapping[str, int] = field(default_factory=dict)  # places by code, for codes not selected or ignored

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
            "left_out": dict(self.left_out),
        }

    def narrowed(self, select: Sequence[str], ignore: Sequence[str]) -> "Report":
        """A crashed check stays unless it is ignored, since it may have been a selected one."""
        wanted = ({*select, "check-crashed"} if select else set(CODES)).difference(ignore)
        left_out: Counter[str] = Counter()
        for found in self.findings:
            if found.code not in wanted:
                left_out[found.code] += found.count
        not_checked = list(self.not_checked)
        if select:
            not_checked.append(f"any code but {', '.join(select)} (--select)")
        if ignore:
            not_checked.append(f"{', '.join(ignore)} (--ignore)")
        findings = [found for found in self.findings if found.code in wanted]
        return replace(self, findings=findings, not_checked=not_checked, left_out=dict(left_out))


def parse_codes(names: str | Iterable[str]) -> list[str]:
    """Each name may be several, separated by commas."""
    text = names if isinstance(names, str) else ",".join(names)
    codes = list(dict.fromkeys(text.replace(",", " ").lower().split()))
    if unknown := [code for code in codes if code not in CODES]:
        raise BopkitError(f"there is no code {unknown[0]!r}", f"Choose from {', '.join(sorted(CODES))}.")
    return codes


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The most severe first, then by code and path."""
    rank = {"error": 0, "warning": 1, "note": 2}
    return sorted(findings, key=lambda found: (rank[found.severity], found.code, found.path))
