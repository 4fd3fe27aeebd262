"""HTTP requests that survive drops and rate limits, and never pass off other bytes as the ones asked for."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import httpx2

from bopkit.errors import BopkitError, DataError
from bopkit.remote.address import Address
from bopkit.remote.retry import TRANSIENT_STATUSES, Retry, retry_after_s
from bopkit.shards.manifest import MANIFEST

PUBLISH_AGAIN = "It was changed or damaged on the server, and has to be published again."


class Unreachable(BopkitError):
    """The server does not answer."""


@cache
def _client(process_id: int) -> httpx2.Client:
    """One for each process, since connections do not survive a fork."""
    return httpx2.Client(timeout=30, follow_redirects=True, headers={"Accept-Encoding": "identity"})


class Transfer:
    """Safe between threads. It holds no token, and none of its errors holds a URL."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._direct: dict[str, str] = {}  # where a file's redirect led; asking there spares the Hub's quota
        self.commit: str | None = None  # that the Hub last answered from

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_direct": {}}  # a signed address opens a private file to anyone

    def stream(
        self, name: str, revision: str | None, start: int = 0, stop: int | None = None, patient: bool = True
    ) -> Iterator[bytes]:
        """The bytes from `start` to `stop`, or all of them. After a drop it goes on from where it was.

        Unless `patient`, it gives up at once on a server that cannot be reached. One that is busy is waited for.
        """
        url, position, tries = self._address.url(name, revision), start, Retry()
        while True:
            reached, asked_s = position, 0.0
            try:
                with self._request(url, position, stop) as response:
                    if response.is_success:
                        skip = self._bytes_to_skip(response, name, position, stop)
                        self._remember(url, response)
                        for piece in response.iter_bytes():
                            piece, skip = (
                                piece[skip:][: None if stop is None else stop - position],
                                max(0, skip - len(piece)),
                            )
                            position += len(piece)
                            yield piece
                        if stop is None or position == stop:
                            return
                        trouble = "the answer is cut short"
                    elif self._direct.pop(url, None) and response.status_code not in TRANSIENT_STATUSES:
                        continue  # a signed address has expired
                    elif response.status_code in TRANSIENT_STATUSES:
                        trouble = f"HTTP {response.status_code}"
                        asked_s = retry_after_s(response.status_code, response.headers)
                    else:
                        raise self._refusal(response, name)
                    patient = True
            except httpx2.RequestError as error:
                trouble = type(error).__name__
            except httpx2.InvalidURL:
                raise BopkitError("this is not a web address", "Check it.", self._address.shown) from None
            if not (patient or position > reached) or not tries.pause(position > reached, asked_s):
                raise Unreachable(
                    f"cannot get {name} ({trouble})", "Check the connection and repeat.", self._address.shown
                )

    def _request(self, url: str, start: int, stop: int | None) -> AbstractContextManager[httpx2.Response]:
        headers = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"} if start or stop else {}
        direct = self._direct.get(url)
        if self._address.repo and not direct:
            from huggingface_hub import constants
            from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

            if constants.HF_HUB_OFFLINE:
                raise Unreachable(
                    "HF_HUB_OFFLINE is set", "Unset it, or give a cache that has the data.", self._address.shown
                )
            headers |= build_hf_headers(library_name="bopkit")  # httpx drops the token on a redirect to another host
        return _client(os.getpid()).stream("GET", direct or url, headers=headers)

    def _bytes_to_skip(self, response: httpx2.Response, name: str, position: int, stop: int | None) -> int:
        """A whole file can be had again from its start; a range has to be honoured."""
        if response.status_code == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {position}-"):
            return 0
        if response.status_code == 200 and stop is None:
            return position
        hint = "Use a server that supports them, such as nginx, or copy the folder."
        raise BopkitError(f"the server ignores Range requests for {name}", hint, self._address.shown)

    def _remember(self, url: str, response: httpx2.Response) -> None:
        for hop in (*response.history, response):
            self.commit = hop.headers.get("X-Repo-Commit", self.commit)
        if response.history and "Authorization" not in response.request.headers:
            self._direct[url] = str(response.url)

    def _refusal(self, response: httpx2.Response, name: str) -> BopkitError:
        address, code = self._address, response.headers.get("X-Error-Code")
        if response.status_code == 416:
            return DataError(f"{name} is cut short", PUBLISH_AGAIN, address.shown)
        if name != MANIFEST and response.status_code == 404 and code in (None, "EntryNotFound"):
            return DataError(f"{name} is missing", PUBLISH_AGAIN, address.shown)
        if code == "GatedRepo":
            cause, hint = "this dataset is gated", "Ask for access on its page in a browser, and run `hf auth login`."
        elif code == "RevisionNotFound":
            cause, hint = f"there is no revision {address.revision}", "Give a branch, a tag or a commit."
        elif address.repo and code != "EntryNotFound" and "Authorization" not in response.request.headers:
            cause, hint = "this dataset is private, or does not exist", "Check the name, or run `hf auth login`."
        elif address.repo and response.status_code in (401, 403) and code != "RepoNotFound":
            cause, hint = "the Hub refuses your token", "Run `hf auth login` with one that may read this dataset."
        elif address.repo and code != "EntryNotFound":
            cause, hint = "there is no such dataset that your account can see", "Check the name, or ask its owner."
        else:
            cause, hint = (
                f"cannot get {name} (HTTP {response.status_code})",
                "Give the address of a bopkit shard folder, which on the Hub is hf://datasets/OWNER/NAME.",
            )
        return BopkitError(cause, hint, address.shown)
