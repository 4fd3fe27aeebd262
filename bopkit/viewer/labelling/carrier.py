"""Carrying labels through their sequences, in a thread beside the page's requests."""

from contextlib import suppress
from threading import Condition, Thread

from bopkit.errors import BopkitError
from bopkit.labelling.session import LabelSession
from bopkit.storage.documents import Document


class _Abandoned(Exception):
    """The server is closing."""


class Carrier:
    """Works through the sequences that it is asked to, the latest first. `runs` counts what it has finished."""

    def __init__(self, session: LabelSession) -> None:
        self._session = session
        self._due: dict[str, None] = {}
        self._work: Document | None = _work("Getting ready", 0, 0)
        self._changed = Condition()
        self._is_closed = False
        self.runs = 0
        self.problems: dict[str, str] = {}  # by sequence
        Thread(target=self._run, daemon=True).start()

    def ask(self, sequence: str) -> None:
        with self._changed:
            self._due.pop(sequence, None)
            self._due[sequence] = None
            self._work = self._work or _work("Carrying the labels", 0, 0)
            self._changed.notify()

    @property
    def work(self) -> Document | None:
        """What is being done, and how far it has come."""
        return self._work

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _report(self, stage: str, done: int, total: int) -> None:
        if self._is_closed:
            raise _Abandoned
        self._work = _work(stage, done, total)

    def _next(self) -> str | None:
        with self._changed:
            if not self._due:
                self._work = None
            self._changed.wait_for(lambda: self._due or self._is_closed)
            return None if self._is_closed else self._due.popitem()[0]

    def _run(self) -> None:
        with suppress(Exception):  # a click meets the same fault, and then it is reported
            self._session.warm_up()
        while (sequence := self._next()) is not None:
            self.problems.pop(sequence, None)
            try:
                self._session.carry(sequence, self._report)
            except (BopkitError, OSError) as error:
                self.problems[sequence] = str(error)
            except Exception as error:  # the thread has to live on, for the other sequences
                self.problems[sequence] = f"cannot carry the labels through this sequence: {error!r}"
            self.runs += 1


def _work(stage: str, done: int, total: int) -> Document:
    return {"stage": stage, "done": done, "total": total}
