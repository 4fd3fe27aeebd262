"""Running the executor's tasks on a dask.distributed cluster that shares the file system."""

import asyncio
import os
import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from bopkit.errors import BopkitError
from bopkit.version import VERSION

_CONNECT_S = 10
# These two live in each worker process. Tasks share caches and the working folder, so they take turns.
_turn = threading.Lock()
_abandoned_runs: set[str] = set()


@dataclass(frozen=True, slots=True)
class _Pending:
    future: Any

    def result(self) -> Any:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        try:
            return pickle.loads(self.future.result())
        except KilledWorker:  # Dask has tried it on several
            raise BrokenExecutor from None
        except FutureCancelledError:
            raise BopkitError("the scheduler has gone", "Repeat the command, and it continues.") from None


class Cluster:
    """With the two methods of a process pool that the executor uses."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
            from distributed.comm.addressing import resolve_address
        except ImportError:
            raise BopkitError("a scheduler needs Dask", 'Install bopkit with the extra "dask".') from None
        try:
            resolve_address(address)  # a Client that fails at this takes 20 s to go away
            self._client: Any = Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError):
            hint = "Give the address that `dask scheduler` prints, such as tcp://node:8786."
            raise BopkitError("no Dask scheduler answers here", hint, address) from None
        self._run, self._folder = uuid.uuid4().hex, os.getcwd()

    def workers(self) -> int:
        return len(self._client.nthreads())

    def submit(self, function: Callable[[Any], Any], task: Any) -> _Pending:
        import cloudpickle

        work = cloudpickle.dumps((function, task))  # as bytes, or Dask would take a tuple in it for a task of its own
        return _Pending(self._client.submit(_perform, VERSION, self._run, self._folder, work, pure=False))

    def shutdown(self, kill_workers: bool) -> None:
        """The workers are not ours to kill, so this waits until none is in a task of this run."""
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run(_abandon, self._run, on_error="ignore")
        self._client.close()


def _perform(version: str, run: str, folder: str, work: bytes) -> bytes:
    import cloudpickle

    if version != VERSION:
        raise BopkitError(f"a worker has bopkit {VERSION}, not {version}", "Install one version everywhere.")
    if not os.path.isdir(folder):
        raise BopkitError("a worker cannot see this folder", "Work in one that all machines share.", folder)
    with _turn, ExitStack() as undo:
        undo.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        function, task = pickle.loads(work)
        return b"" if run in _abandoned_runs else bytes(cloudpickle.dumps(function(task)))


async def _abandon(run: str) -> None:
    _abandoned_runs.add(run)
    await asyncio.to_thread(_turn.acquire)
    _turn.release()
