"""Running `validate` in a process of its own, so that it holds up no picture and can be ended."""

import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from bopkit.checks.findings import Report
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath
from bopkit.viewer.findings import describe_report
from bopkit.viewer.frames import relative
from bopkit.viewer.misfits import MisfitTable

# `python -m` would import from the working folder, which may be a stranger's dataset. 3.10 has no `-P`.
_RUN = "import sys; sys.path[:] = filter(None, sys.path); from bopkit.viewer.checker import main; main()"
_LONGEST_STOP_S = 5.0


class Validation:
    """The latest check. Its report counts only while the files are as they were when it began."""

    def __init__(self, source: StrPath, root: Path) -> None:
        self._source, self._root, self._lock = source, root, Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._status: dict[str, Any] = {"state": "idle", "run": 0}
        self._report: Report | None = None
        self._stamp = ""

    def start(self, stamp: str, *, full: bool) -> None:
        with self._lock:
            if self._status["state"] != "running":
                command = [sys.executable, "-c", _RUN, str(self._source), "full" if full else "sample"]
                self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
                self._status = {"state": "running", "run": self._status["run"] + 1, "full": full}
                self._report, self._stamp = None, stamp
                self._follower = Thread(target=self._follow, args=(self._process,), daemon=True)
                self._follower.start()

    def _follow(self, process: "subprocess.Popen[bytes]") -> None:
        outcome: Report | str = "The check was stopped."
        with process, suppress(EOFError, pickle.UnpicklingError):
            assert process.stdout is not None
            while isinstance(message := pickle.load(process.stdout), tuple):
                self._status = self._status | {"progress": message}
            outcome = message
        if isinstance(outcome, str):
            self._status = self._status | {"state": "failed", "message": relative(outcome, self._root)}
        else:
            self._report, self._status = outcome, self._status | {"state": "done"}

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._follower.join(_LONGEST_STOP_S)

    def status(self, stamp: str) -> dict[str, Any]:
        status = self._status
        return status | {"state": "outdated"} if status["state"] == "done" and stamp != self._stamp else status

    def describe(self, stamp: str) -> Document:
        status, report = self.status(stamp), self._report
        if report is None:
            return status
        misfits = self.misfits(stamp)
        described = describe_report(report, self._root, is_local=True)
        return {**status, **described, "measured": misfits.measured, "at_fault": misfits.faults}

    def misfits(self, stamp: str) -> MisfitTable:
        return MisfitTable(self._report.misfits if self._report and stamp == self._stamp else ())
