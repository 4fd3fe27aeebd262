"""The real commands, with real workers, meet Ctrl-C, a kill and the death of a worker in the middle of their work."""

import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from tests.support.faults import IS_LONG, Trial, write_inputs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the test sends signals, and reads what Linux counts"),
]
NAMES = ("convert", "shard", "pull", "annotate", "undistort", "merge")
# What to do to the command and to one of its workers, and the status that it then ends with.
FAULTS = {
    "Ctrl-C": (lambda command, worker: os.killpg(command.pid, signal.SIGINT), 130),
    "a dead worker": (lambda command, worker: worker.kill(), 2),
    "a kill": (lambda command, worker: command.kill(), -signal.SIGKILL),
    "termination": (lambda command, worker: command.terminate(), 143),
}
CASES = [(name, fault) for i, name in enumerate(NAMES) for j, fault in enumerate(FAULTS) if IS_LONG or i % 4 == j]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"), 160, [("train", number) for number in range(40)])


def busy_worker(command, trial):
    """The first that is seen to write, once the output has begun to change."""
    at_first = {}
    while command.poll() is None:
        has_begun = trial.is_in_place or (trial.out / ".bopkit/staging").exists()
        for child in command.children() if has_begun else ():
            with suppress(psutil.Error):
                written = child.io_counters().write_chars
                if written > at_first.setdefault(child.pid, written) + 30_000:
                    return child
    pytest.fail("the command ended before a worker wrote anything")


def is_running(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("name", "fault"), CASES)
def test_no_process_is_left_and_a_repeat_gives_the_same_bytes(inputs, tmp_path, name, fault):
    trial, (strike, status) = Trial(name, inputs, tmp_path / "out"), FAULTS[fault]
    words = [sys.executable, "-m", "bopkit", *trial.arguments(workers=2)]
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with (
        open(tmp_path / "errors", "w") as errors,
        psutil.Popen(words, stderr=errors, start_new_session=True, preexec_fn=hear_ctrl_c) as command,
    ):
        worker = busy_worker(command, trial)
        children = command.children(recursive=True)
        strike(command, worker)
        assert command.wait(120) == status
    deadline = time.monotonic() + 30
    while any(map(is_running, children)):
        assert time.monotonic() < deadline, "a process was left behind"
        time.sleep(0.02)
    assert "Traceback" not in (tmp_path / "errors").read_text()
    trial.check_and_repeat(fault)
