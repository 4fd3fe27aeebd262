"""The protocol of all checks: a generator of findings, registered for the kind of subject that it reads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from bopkit.checks.findings import Finding, finding

Subject = TypeVar("Subject")
Findings = Iterator[Finding]


class Checks(Generic[Subject]):
    """The checks of one kind of subject, which none of them may change. Use it as a decorator to add one.

    With `first_only`, the first check that finds something ends the run, as the later ones would name its symptoms.
    """

    def __init__(self, *, first_only: bool = False) -> None:
        self._checks: list[Callable[[Subject], Findings]] = []
        self._first_only = first_only

    def __call__(self, check: Callable[[Subject], Findings]) -> Callable[[Subject], Findings]:
        self._checks.append(check)
        return check

    def run(self, subject: Subject, path: str) -> list[Finding]:
        """Run the checks in order. One that fails to run becomes a finding at `path`."""
        findings: list[Finding] = []
        for check in self._checks:
            with guarded(check.__name__, path, findings):
                findings.extend(check(subject))
            if findings and self._first_only:
                break
        return findings


@contextmanager
def guarded(name: str, path: str, findings: list[Finding]) -> Iterator[None]:
    """Record a failure as a finding, so that the rest is still checked."""
    try:
        yield
    except OSError as error:
        findings.append(finding("unreadable-file", path, error.strerror or str(error)))
    except Exception as error:
        findings.append(finding("check-crashed", path, f"{name}: {type(error).__name__}: {error}"))
