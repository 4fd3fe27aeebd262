"""One run writes a folder, or any number read it. A killed run blocks nobody."""

import errno
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bopkit.errors import BopkitError
from bopkit.storage.files import remove

_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}
_BEAT_S = 1.0
_SILENT_BEATS = 20  # after which a lease's holder counts as dead
_WRITING = "another bopkit run is writing here"


@contextmanager
def writing(state: Path) -> Iterator[None]:
    """Keep other runs from writing or reading the folder that holds `state`."""
    busy = _busy("another bopkit run is writing or reading here", state)
    state.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        _flock(stack, state.parent, os.O_RDONLY, True, busy)
        state.mkdir(exist_ok=True)
        if sys.platform == "win32":
            from filelock import FileLock, Timeout

            try:
                stack.enter_context(FileLock(state / "lock").acquire(blocking=False))
            except Timeout:
                raise _busy(_WRITING, state) from None
        elif not _flock(stack, state / "lock", os.O_RDWR | os.O_CREAT, True, busy):
            stack.enter_context(_lease(state))
        yield


@contextmanager
def reading(state: Path) -> Iterator[None]:
    """Keep other runs from writing the folder that holds `state`. Nothing is written, so it may be read-only."""
    with ExitStack() as stack:
        # Any folder can be locked itself, but over NFS only a file's lock is seen from other machines.
        for path in (state.parent, state / "lock"):
            if os.access(path, os.R_OK):
                with suppress(FileNotFoundError):
                    _flock(stack, path, os.O_RDONLY, False, _busy(_WRITING, state))
        _require_silent(state)
        yield


def _busy(cause: str, state: Path) -> BopkitError:
    return BopkitError(cause, "Wait for it to end.", state.parent)


def _flock(stack: ExitStack, path: Path, flags: int, is_exclusive: bool, busy: BopkitError) -> bool:
    """Lock a file or folder until `stack` closes. Return whether the file system can."""
    if sys.platform == "win32":
        return False
    import fcntl

    descriptor = os.open(path, flags, 0o666)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        raise busy from None
    except OSError as error:
        if error.errno in _NO_FLOCK or path.is_dir():
            return False
        raise
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing is not enough if this process has forked
    return True


@contextmanager
def _lease(state: Path) -> Iterator[None]:
    """Stand in for flock, with a file that changes for as long as its holder lives. No clocks need to agree."""
    path, ended = state / "lease", threading.Event()
    if _require_silent(state):
        remove(path)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        raise _busy(_WRITING, state) from None

    def beat() -> None:
        while not ended.wait(_BEAT_S):
            with suppress(OSError):  # the next beat may get through
                os.pwrite(descriptor, os.urandom(8), 0)
                os.fsync(descriptor)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        ended.set()
        heart.join()
        os.close(descriptor)
        remove(path)


def _require_silent(state: Path) -> bool:
    """Refuse a folder whose lease is held, and return whether a dead run has left one."""
    try:
        first = (state / "lease").read_bytes()
        for _ in range(_SILENT_BEATS):
            time.sleep(_BEAT_S)
            if (state / "lease").read_bytes() != first:
                raise _busy(_WRITING, state)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    return True
