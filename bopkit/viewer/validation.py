"""Validation beside the server. It has a process of its own, so that it holds up no picture and can be ended."""

import subprocess
import sys
from pathlib import Path
from threading import Lock, Thread

import msgspec

from bopkit.checks.findings import Report
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath
from bopkit.viewer.findings import describe_report
from bopkit.viewer.shot import relative


class Validation:
    def __init__(self, source: StrPath, root: Path) -> None:
        self.status: Document = {"state": "idle"}
        self._source, self._root, self._lock = source, root, Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._lock:
            if self.status["state"] != "running":
                command = [sys.executable, "-P", "-m", "bopkit", "validate", "--json", str(self._source)]
                self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
                self.status = {"state": "running"}
                Thread(target=self._collect, args=(self._process,), daemon=True).start()

    def _collect(self, process: subprocess.Popen[bytes]) -> None:
        output, errors = process.communicate()
        try:
            report = msgspec.json.decode(output, type=Report)
            self.status = {"state": "done", **describe_report(report, self._root, is_local=True)}
        except ValueError:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            self.status = {"state": "failed", "message": relative(last_line, self._root) or "validate was stopped."}

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.wait()
