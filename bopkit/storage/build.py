"""The one driver of every command that writes a folder: it stages, resumes and commits.

A command cuts its work into jobs, each a step of the journal, and plans them all while the output is untouched, so bad
input leaves that as it was. `build` then does the jobs that are due.
"""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bopkit.storage.edits import discard_copies, require_unedited, sort_out
from bopkit.storage.executor import Executor
from bopkit.storage.files import list_names, replacing
from bopkit.storage.journal import Edit, Journal, Obstacles, Step
from bopkit.storage.output import Output

# Writes a job's files under `root`, and returns JSON values for later jobs to read.
Write = Callable[["RunningStep"], Any]

_BEGUN_TOGETHER = 64


class Spool(NamedTuple):
    """A file in which values wait during one run, so that memory stays flat."""

    path: Path

    @contextmanager
    def writing(self) -> Iterator[Callable[[Any], int]]:
        """Give a function that appends a value and returns its offset."""
        with replacing(self.path) as file:

            def append(value: Any) -> int:
                offset = file.tell()
                pickle.dump(value, file)
                return offset

            yield append

    def read(self, offset: int = 0) -> Iterator[Any]:
        with open(self.path, "rb") as file:
            file.seek(offset)
            while file.peek(1):
                yield pickle.load(file)


@dataclass(slots=True)
class RunningStep:
    """What a job works with while it writes."""

    _journal: Journal
    step: Step
    items: Iterator[Any]  # those that `Planner.spooled` was given
    # By path, a SHA-256 or a CRC-32 as seals.py writes it. It saves the journal from reading the file again.
    checksums: dict[str, str] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        return self._journal.root

    def result(self, name: str) -> Any:
        """Return what a job of an earlier phase returned, in this run or an earlier one."""
        return self._journal.result(name)

    def declare(self, paths: Iterable[str]) -> None:
        """Add files that planning could not name, before writing them. No other step may have them."""
        self.step = replace(self.step, recipes={**self.step.recipes, **dict.fromkeys(paths, self.step.key)})
        self._journal.declare(self.step)


@dataclass(frozen=True, slots=True)
class Job:
    """A planned step. Without `step`, that and `write` wait in a spool."""

    name: str
    key: str
    is_due: bool
    size: int  # what it adds to the progress
    step: Step | None = None
    write: Write | None = None
    edited: Sequence[str] = ()  # its files that the user has changed, if it is not due


class Planner(NamedTuple):
    """Makes jobs, in any process."""

    journal: Journal
    scratch: Path

    @classmethod
    def of(cls, output: Output) -> "Planner":
        return cls(output.journal, output.scratch)

    def job(self, step: Step, write: Write | None, size: int = 1, force: bool = False) -> Job:
        """Plan a step. It is due unless it has finished with this key and has all its files."""
        is_current, edited = (False, []) if force else self.journal.status(step.name, step.key)
        return Job(step.name, step.key, not is_current, size, step, write, tuple(edited))

    def spooled(self, step: Step, write: Write, size: int = 1, items: Iterable[Any] = ()) -> Job:
        """Plan a step that is too large to keep in memory with all the others."""
        job = replace(self.job(step, None, size), step=None)
        if job.is_due:
            with self._spool(job).writing() as append:
                deque(map(append, chain([step, write], items)), maxlen=0)
        return job

    def _spool(self, job: Job) -> Spool:
        return Spool(self.scratch / "jobs" / job.name)

    def _contents(self, job: Job) -> Iterator[Any]:
        return iter((job.step, job.write)) if job.step else self._spool(job).read()


class Phase(NamedTuple):
    """Jobs that may run side by side, once those of the phases before are done."""

    stage: str  # for the progress
    jobs: Sequence[Job]
    # "anywhere" starts workers once they would pay. A job that runs "here" may use the executor itself.
    runs: Literal["anywhere", "workers", "threads", "here"] = "anywhere"
    # Makes each due job's `write` just before it runs, from what is fetched or known only then.
    feed: Callable[[Journal, list[Job]], Iterable[Write]] | None = None


def due(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if job.is_due]


@contextmanager
def build(
    output: Output,
    executor: Executor,
    phases: Sequence[Phase],
    last: str = "",
    keep: Iterable[str] = (),
    exact: Iterable[Job] = (),
) -> Iterator[Path]:
    """Bring the output up to date, give the folder that it is in, and show it when the block ends.

    `last` names the file by which readers recognise the output, and `keep` the further steps that are still wanted.
    If nothing has changed, the output is not touched and `output.is_staged` stays false.

    An edited file stays while its recipe does, unless its job is among `exact`, on whose very bytes other files depend.
    Any other file of the user's that would be written or removed stops the run before anything is touched.
    """
    jobs, exact_names = [job for phase in phases for job in phase.jobs], {job.name for job in exact}
    dropped = set(list_names(output.journal.folder)).difference(keep, (job.name for job in jobs))
    waiting = [replace(job, write=None) for job in due(jobs)]
    edited = {job.name: job.edited for job in jobs if job.edited}
    require_unedited(output.journal, edited, exact_names)
    if waiting or dropped:
        leaving = [Job(name, "", True, 0, Step(name, "", {})) for name in sorted(dropped)]
        found = _find_obstacles(output, executor, waiting + leaving)
        kept, doubtful = sort_out(output.journal, found, [job.name for job in waiting + leaving], exact_names)
        output.stage()
        planner = Planner.of(output)
        planner.journal.set_aside(doubtful)
        for name in dropped:
            planner.journal.drop(name, kept)
        # Every changed step begins before any step writes, because a file can pass from one step to another.
        executor.run("preparing", partial(_begin, planner, kept), _in_parts(waiting))
        for phase in phases:
            _run_phase(planner, phase, executor)
        edited |= {job.name: planner.journal.status(job.name, job.key)[1] for job in waiting if job.name in found}
        require_unedited(output.journal, edited, exact_names)
        discard_copies(planner.journal)
    output.edited = sorted(chain.from_iterable(edited.values()))
    yield output.journal.root
    if output.is_staged:
        output.commit(last)


def _in_parts(jobs: list[Job]) -> list[list[Job]]:
    return [jobs[start : start + _BEGUN_TOGETHER] for start in range(0, len(jobs), _BEGUN_TOGETHER)]


def _find_obstacles(output: Output, executor: Executor, jobs: list[Job]) -> dict[str, Obstacles]:
    """Return what the jobs meet, by the name of each that meets anything."""
    if not (list_names(output.journal.root) or output.is_staged):
        return {}
    parts = executor.map("looking for edits", partial(_obstacles, Planner.of(output)), _in_parts(jobs))
    return dict(chain.from_iterable(parts))


def _obstacles(planner: Planner, jobs: list[Job]) -> list[tuple[str, Obstacles]]:
    every = ((job.name, planner.journal.obstacles(next(planner._contents(job)))) for job in jobs)
    return [(name, found) for name, found in every if found != Obstacles()]


def _begin(planner: Planner, kept: Mapping[str, Edit], jobs: list[Job]) -> None:
    for job in jobs:
        planner.journal.begin(next(planner._contents(job)), kept)


def _run_phase(planner: Planner, phase: Phase, executor: Executor) -> None:
    waiting = due(phase.jobs)
    jobs: Iterable[Job] = waiting
    if phase.feed and waiting:
        writes = phase.feed(planner.journal, waiting)
        jobs = (replace(job, write=write) for write, job in zip(writes, waiting, strict=True))
    if phase.runs == "here":
        deque(map(partial(_run, planner), jobs), maxlen=0)
        return
    how = {"heavy": phase.runs == "workers", "brief": phase.runs == "threads"}
    total = sum(job.size for job in waiting)
    executor.run(phase.stage, partial(_run, planner), jobs, total=total, size=attrgetter("size"), **how)


def _run(planner: Planner, job: Job) -> None:
    contents = planner._contents(job)
    running = RunningStep(planner.journal, next(contents), contents)
    planner.journal.shelter(job.name)
    result = next(contents)(running)
    planner.journal.finish(running.step, result, running.checksums)
