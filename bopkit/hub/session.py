"""huggingface_hub with timeouts and retries, and with errors that hold no token or signed address.

The client stands on requests before version 1, on httpx in version 1 and on httpx2 since. Nothing here names one.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from huggingface_hub import get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from bopkit.errors import BopkitError
from bopkit.remote.retry import TRANSIENT_STATUSES, Retry, retry_after_s

Result = TypeVar("Result")

TIMEOUT_S = 90  # of silence; the Hub gives a commit 60
_TRANSIENT_STATUSES = (*TRANSIENT_STATUSES, 412)  # 412: the branch has moved, maybe by our own late commit
_REPEAT = "Repeat the command; it sends only what is missing."
# The base of the HTTP library's errors: requests.RequestException, or httpx's HTTPError.
_HttpError: Any = HfHubHTTPError.__mro__[HfHubHTTPError.__mro__.index(OSError) - 1]


class Overtaken(Exception):
    """The repo has changed since it was read."""


@contextmanager
def quiet_client() -> Iterator[None]:
    """Keep the client from waiting for ever, drawing its own bars and logging signed addresses."""
    # The client makes new sessions in threads and after failures, so the timeout goes on their class.
    # To set a session factory instead would lose the caller's, with its proxies and certificates.
    session_class: Any = type(get_session())
    request, sessions, logger = session_class.request, WeakSet[Any](), logging.getLogger("huggingface_hub")

    def request_with_timeout(session: Any, *arguments: Any, **options: Any) -> Any:
        sessions.add(get_session())
        return request(session, *arguments, **options | ({"timeout": TIMEOUT_S} if session in sessions else {}))

    with ExitStack() as undo:
        undo.callback(setattr, session_class, "request", request)
        session_class.request = request_with_timeout
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if not are_progress_bars_disabled():
            undo.callback(enable_progress_bars)
            disable_progress_bars()
        yield


def retry(repo: str, attempt: Callable[[], Result], progress: Callable[[], int] = lambda: 0) -> Result:
    """Call `attempt` until it succeeds, or has failed too often with no change in `progress`.

    A request that fails may have taken effect, so `attempt` has to start by reading the repo's state.
    """
    tries = Retry()
    while True:
        before = progress()
        try:
            return attempt()
        except (_HttpError, OSError, RuntimeError, ValueError, Overtaken) as error:
            trouble, asked_s = _diagnose(error, repo)
        if not tries.pause(progress() != before, asked_s):
            raise BopkitError(f"publishing stopped ({trouble})", _REPEAT, repo)


def _diagnose(error: BaseException, repo: str) -> tuple[str, float]:
    """Return what went wrong and how long the Hub asks us to wait. Raise if waiting would not help."""
    if isinstance(error, RuntimeError) and error.__cause__:  # how the client reports a failed upload
        error = error.__cause__
    if isinstance(error, OfflineModeIsEnabled):
        raise BopkitError("HF_HUB_OFFLINE is set", "Unset it.", repo) from None
    if (response := getattr(error, "response", None)) is not None:
        status = response.status_code
        if status not in _TRANSIENT_STATUSES:
            raise _refusal(status, getattr(error, "server_message", None) or "", repo) from None
        return f"HTTP {status}", retry_after_s(status, response.headers)
    if isinstance(error, _HttpError | json.JSONDecodeError):
        return f"no usable answer: {type(error).__name__}", 0
    if isinstance(error, ValueError):
        raise BopkitError(_scrubbed(str(error)), "", repo) from None
    if isinstance(error, OSError) and error.filename:
        raise BopkitError(error.strerror or "cannot read this file", _REPEAT, error.filename) from None
    return _scrubbed(str(error)), 0


def _refusal(status: int, message: str, repo: str) -> BopkitError:
    hint = {
        401: "Run `hf auth login` with a token that may write.",
        403: "Check the owner's name, its storage quota, and that your token may write there.",
    }.get(status, _REPEAT)
    return BopkitError(f"the Hub refuses (HTTP {status}): {_scrubbed(message) or 'it gives no reason'}", hint, repo)


def _scrubbed(text: str) -> str:
    text = text.replace(token, "***") if (token := get_token()) else text
    return " ".join(re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", text).split())[:500]
