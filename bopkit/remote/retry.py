"""The one retry policy, for reading and for publishing."""

import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_PAUSES_S = (0.25, 0.5, 1, 2, 4, 8, 16)
_NOTICEABLE_WAIT_S = 4
_LONGEST_WAIT_S = 600  # the Hub's quotas are for five minutes

_logger = logging.getLogger(__name__)


class Retry:
    """Allows eight tries in a row that make no progress, with growing pauses between them."""

    def __init__(self) -> None:
        self._failures = 0

    def pause(self, has_progressed: bool, asked_s: float) -> bool:
        """Wait after a failed try, for at least the time that the server asked. Return False if no try is left."""
        self._failures = 0 if has_progressed else self._failures + 1
        if self._failures > len(_PAUSES_S):
            return False
        if pause_s := max(asked_s, _PAUSES_S[self._failures - 1] if self._failures else 0):
            if pause_s >= _NOTICEABLE_WAIT_S:
                _logger.warning("The server is busy or out of reach. Trying again in %.0f s.", pause_s)
            time.sleep(pause_s)
        return True


def retry_after_s(status: int, headers: Mapping[str, str]) -> float:
    """Return how long a response asks the client to wait, within reason."""
    asked = headers.get("Retry-After", "")
    reset = re.search(r"\bt=([0-9]+)", headers.get("RateLimit", ""))
    wait_s = float(reset[1]) if reset and status == 429 else 0.0
    with suppress(ValueError):
        wait_s = float(asked) if asked.isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
    return min(max(wait_s, 0), _LONGEST_WAIT_S)
