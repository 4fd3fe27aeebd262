"""Timing whole commands, and printing the results as a Markdown table."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import bopkit

Command = Sequence[object]
BOPKIT = (sys.executable, "-m", "bopkit")


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float = 0.0  # of the largest single process

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + (f", {self.peak_mb:.0f} MB" if self.peak_mb else "")


def python_call(code: str) -> Command:
    return sys.executable, "-c", f"import bopkit; {code}"


def run(*commands: Command, env: dict[str, str] | None = None) -> Timing:
    """Run commands one after another, sampling the memory of every process they start."""
    peak, finished, servers = 0, threading.Event(), set(psutil.Process().children(recursive=True))

    def sample() -> None:
        nonlocal peak
        while not finished.wait(0.2):
            for child in set(psutil.Process().children(recursive=True)) - servers:
                with suppress(psutil.Error):
                    peak = max(peak, child.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    for command in commands:
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | (env or {}))
        # Sets that repeat one depth image do not fit their poses, which the closing check rightly says.
        if result.returncode and not (result.returncode == 1 and "\nNot valid: " in result.stdout):
            sys.exit(f"{command} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    seconds = time.perf_counter() - start
    finished.set()
    return Timing(seconds, peak / 1e6)


def median_of(repeats: int, prepare: Callable[[], object], *commands: Command) -> Timing:
    timings = []
    for _ in range(repeats):
        prepare()
        timings.append(run(*commands))
    return Timing(statistics.median(timing.seconds for timing in timings), max(timing.peak_mb for timing in timings))


def show(job: str, ours: Timing, peer: Timing | None = None) -> None:
    beside = f"{peer} | {peer.seconds / ours.seconds:.1f}x" if peer else "|"
    print(f"| {job} | {ours} | {beside} |", flush=True)


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of real files")
    arguments.add_argument("--scratch", type=Path, help="where to build the inputs (default: the temporary folder)")
    return arguments


@contextmanager
def table(scratch: Path | None, columns: str = "job | bopkit | peer | ratio") -> Iterator[Path]:
    """Start the table, and give a folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        run((sys.executable, "-m", "compileall", "-q", Path(bopkit.__file__).parent))  # as installing a wheel does
        run((*BOPKIT, "demo", Path(folder, "warm-up")))  # compiles the renderer, once for each installation
        print(f"| {columns} |\n|{'---|' * len(columns.split('|'))}")
        yield Path(folder)
