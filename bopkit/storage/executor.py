"""The one place where tasks run in parallel."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, islice
from typing import Any, TypeVar

from typing_extensions import Self

from bopkit.errors import BopkitError

Task = TypeVar("Task")
Result = TypeVar("Result")
# Told the name of a stage, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]

_WORKER_START_S = 0.25
_RENDERER_START_S = 1.0  # with Numba and the meshes
_RECOUNT_S = 2.0  # a cluster's workers come and go
_TASKS_AHEAD = 4  # for each worker; bounds the memory that waiting tasks and results take
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


class Executor:
    """Maps functions over tasks in worker processes, which start only when the work is worth them.

    With the address of a Dask `scheduler`, every task goes there. Dask repeats the tasks of a worker that it
    loses, so a task must do no harm when it runs twice.
    """

    def __init__(
        self, workers: int | None = None, progress: Progress | None = None, scheduler: str | None = None
    ) -> None:
        if workers is not None and workers < 1:
            raise BopkitError(f"workers is {workers}", "Give 1 or more.")
        if workers and scheduler:
            raise BopkitError("--workers and --scheduler exclude each other", "The cluster decides how many there are.")
        self._workers, self._scheduler = workers, scheduler
        self._progress = progress or (lambda stage, done, total: None)
        self._pool: Any = None

    def __enter__(self) -> Self:
        if self._scheduler:
            from bopkit.storage.cluster import Cluster

            self._pool = Cluster(self._scheduler)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)

    def map(
        self,
        stage: str,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        *,
        total: int | None = None,
        size: Callable[[Task], int] = lambda task: 1,
        heavy: bool = False,
        brief: bool = False,
        renders: bool = False,
    ) -> Iterator[Result]:
        """Yield the results in the tasks' order, taking tasks only as workers come free.

        Progress counts each task's `size` towards `total`. Tasks run in this process until their pace shows that
        workers would save more than they cost to start, which is more if a task `renders`. `heavy` says that this
        is known in advance. `brief` says that they never will, and that the tasks may run `in_threads`.
        """
        if total is None:
            assert isinstance(tasks, Sized), "a lazy stream of tasks needs a total"
            total = sum(map(size, tasks))
        done, began_s, start_s = 0, time.monotonic(), _RENDERER_START_S if renders else _WORKER_START_S

        def is_worth_workers() -> bool:
            spent_s = time.monotonic() - began_s
            return heavy or (spent_s >= start_s and spent_s * (total - done) >= 2 * start_s * done)

        if total:
            self._progress(stage, done, total)
        if brief and self._pool is None:
            results = self.in_threads(lambda task: (task, function(task)), tasks)
        else:
            results = self._run(function, iter(tasks), is_worth_workers)
        with closing(results):  # so that no task goes on after an error in this loop
            for task, result in results:
                done += size(task)
                self._progress(stage, done, total)
                yield result

    def run(self, stage: str, function: Callable[[Task], object], tasks: Iterable[Task], **how: Any) -> None:
        """Work like `map`, for tasks that return nothing."""
        deque(self.map(stage, function, tasks, **how), maxlen=0)

    def warm_up(self, function: Callable[[], object]) -> None:
        """Start the workers ahead of work that is sure to need them, and have them call `function` meanwhile."""
        if self._pool is not None or self._start_workers():
            for _ in range(self._workers or 1):
                self._pool.submit(function)

    def in_threads(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Generator[Result, None, None]:
        """Do a little work with files and codecs in this process. An error waits for the tasks that are running."""
        if self._workers == 1:
            yield from map(function, tasks)
        else:
            with ThreadPoolExecutor(usable_threads()) as threads:
                yield from threads.map(function, tasks)

    def _run(
        self, function: Callable[[Task], Result], tasks: Iterator[Task], is_worth_workers: Callable[[], bool]
    ) -> Generator[tuple[Task, Result], None, None]:
        while self._pool is None:
            upcoming = list(islice(tasks, 1))
            if not upcoming:
                return
            if self._workers != 1 and is_worth_workers():
                upcoming += islice(tasks, 1)
                if len(upcoming) > 1 and self._start_workers():
                    tasks = chain(upcoming, tasks)
                    break
            for task in upcoming:
                yield task, function(task)
        yield from self._run_in_workers(function, tasks)

    def _start_workers(self) -> bool:
        import loky  # unlike multiprocessing, it needs neither fork nor a __main__ guard in the caller

        self._workers = self._workers or loky.cpu_count()
        if self._workers != 1:
            self._pool = loky.ProcessPoolExecutor(
                self._workers, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD
            )
            with _ignoring_ctrl_c():  # workers inherit that, and are spared a traceback while they import
                self._pool.submit(int)
        return self._pool is not None

    def _run_in_workers(
        self, function: Callable[[Task], Result], tasks: Iterator[Task]
    ) -> Iterator[tuple[Task, Result]]:
        running: deque[tuple[Task, Future[Result]]] = deque()
        recount_at = 0.0
        try:
            while True:
                if time.monotonic() >= recount_at:
                    workers, recount_at = self._workers or self._pool.workers() or 1, time.monotonic() + _RECOUNT_S
                for task in islice(tasks, max(0, workers * _TASKS_AHEAD - len(running))):
                    running.append((task, self._pool.submit(function, task)))
                if not running:
                    return
                task, future = running.popleft()
                yield task, future.result()
        except BrokenExecutor:
            raise BopkitError(
                "a worker process died, perhaps for lack of memory",
                "Repeat the command to continue, with fewer --workers if it happens again.",
            ) from None
        except BaseException:
            # Callers clean up as the error passes, and no worker may write behind their backs.
            self._pool.shutdown(kill_workers=True)
            raise


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, handler)
        yield


def _follow_parent(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        _wait_for_end(parent_pid)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _wait_for_end(parent_pid: int) -> None:
    if sys.platform == "win32":  # where getppid goes on naming a parent that has ended
        import _winapi

        with suppress(OSError):  # it has ended already
            _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent_pid), _winapi.INFINITE)
    else:
        while os.getppid() == parent_pid:
            time.sleep(0.05)


_MOST_THREADS = 4  # the codecs run side by side, but a quarter of a sample's time holds Python's lock


def usable_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)
