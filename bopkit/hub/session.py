"""huggingface_hub with timeouts and retries, and with errors that hold no token or signed address."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

import httpx2
from huggingface_hub import get_token, set_client_factory
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import _http
from huggingface_hub.utils.tqdm import disable_progress_bars

from bopkit.errors import BopkitError
from bopkit.remote.transfer import PASSING, asked_wait_s

Result = TypeVar("Result")

TIMEOUT_S = 90  # of silence; the Hub gives a commit 60
PAUSES_S = (1, 2, 4, 8, 16, 32)
_PASSING = (*PASSING, 412)  # 412: the branch has moved, maybe by our own late commit
_REPEAT = "Repeat the command; it sends only what is missing."


class Overtaken(Exception):
    """The repo has changed since it was read."""


@contextmanager
def quiet_client() -> Iterator[None]:
    """By default the client waits for ever, draws its own bars, and logs signed addresses."""
    factory, logger = _http._GLOBAL_CLIENT_FACTORY, logging.getLogger("huggingface_hub")
    level = logger.level

    def limit(request: httpx2.Request) -> None:
        request.extensions["timeout"] = httpx2.Timeout(TIMEOUT_S).as_dict()

    def with_timeout() -> httpx2.Client:
        client = factory()  # keeps the caller's proxies and certificates
        client.event_hooks["request"].append(limit)
        return client

    set_client_factory(with_timeout)
    logger.setLevel(logging.ERROR)
    try:
        with disable_progress_bars():
            yield
    finally:
        logger.setLevel(level)
        set_client_factory(factory)


def persist(repo: str, attempt: Callable[[], Result], advance: Callable[[], int] = lambda: 0) -> Result:
    """Call `attempt` until it succeeds, or has failed several times with no change in `advance`.

    A request that fails may have taken effect, so `attempt` has to start by reading the repo's state.
    """
    failures = count()
    while True:
        before = advance()
        try:
            return attempt()
        except (httpx2.HTTPError, OSError, RuntimeError, ValueError, Overtaken) as error:
            trouble, wait_s = _diagnose(error, repo)
        if advance() != before:
            failures = count()
        if (failure := next(failures)) == len(PAUSES_S):
            raise BopkitError(f"publishing stopped ({trouble})", _REPEAT, repo)
        time.sleep(max(wait_s, PAUSES_S[failure]))


def _diagnose(error: BaseException, repo: str) -> tuple[str, float]:
    """What went wrong and how long the Hub asks us to wait. Raises if waiting would not help."""
    if isinstance(error, RuntimeError) and error.__cause__:  # how the client reports a failed upload
        error = error.__cause__
    if isinstance(error, OfflineModeIsEnabled):
        raise BopkitError("HF_HUB_OFFLINE is set", "Unset it.", repo) from None
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        if status not in _PASSING:
            raise _refusal(status, error.server_message or "", repo) from None
        return f"HTTP {status}", asked_wait_s(error.response)
    if isinstance(error, httpx2.HTTPError | json.JSONDecodeError):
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
