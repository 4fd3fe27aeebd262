"""HTTP requests that survive drops and rate limits, and never pass off other bytes as the ones asked for."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import Any

import httpx2

from bopkit.errors import BopkitError, DataError
from bopkit.remote.address import Address
from bopkit.remote.retry import TRANSIENT_STATUSES, Retry, retry_after_s
from bopkit.shards.manifest import MANIFEST

PUBLISH_AGAIN = "It was changed or damaged on the server, and has to be published again."
_LISTING = "the list of files"


class Unreachable(BopkitError):
    """The server does not answer."""


@cache
def _client(process_id: int) -> httpx2.Client:
    """One for each process, since connections do not survive a fork."""
    return httpx2.Client(timeout=30, follow_redirects=True, headers={"Accept-Encoding": "identity"})


def _is_elsewhere(request: httpx2.Request, url: str) -> bool:
    return request.url.netloc != httpx2.URL(url).netloc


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
        return self._stream(self._address.url(name, revision), name, start, stop, patient)

    def listing(self) -> bytes:
        """Return the Hub's JSON about the address's revision."""
        return b"".join(self._stream(self._address.listing_url(), _LISTING, 0, None, patient=True))

    def _stream(self, url: str, name: str, start: int, stop: int | None, patient: bool) -> Iterator[bytes]:
        position, tries = start, Retry()
        direct = self._direct.get(url)  # this call's own, since other threads renew the shared one at any time
        while True:
            reached, asked_s = position, 0.0
            try:
                with closing(self._request(url, direct, position, stop)) as response:
                    if response.is_success:
                        skip = self._bytes_to_skip(response, name, position, stop)
                        direct = direct or self._remember(url, response)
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
                    elif direct and response.status_code not in TRANSIENT_STATUSES:
                        direct = None  # a signed address has expired
                        self._direct.pop(url, None)
                        continue
                    elif response.status_code in TRANSIENT_STATUSES or self._has_expired_at_once(url, response):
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

    def _request(self, url: str, direct: str | None, start: int, stop: int | None) -> httpx2.Response:
        """Return an open response. The Hub is asked without a Range, as it signs an address for that range alone."""
        client = _client(os.getpid())
        wanted = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"} if start or stop else {}
        if direct or not self._address.repo:
            return client.send(client.build_request("GET", direct or url, headers=wanted), stream=True)
        request = client.build_request("GET", url, headers=self._hub_headers())
        for _ in range(client.max_redirects):
            response = client.send(request, stream=True, follow_redirects=False)
            self.commit = response.headers.get("X-Repo-Commit", self.commit)
            if not (response.next_request or (wanted and response.is_success)):
                return response
            with closing(response):
                if response.next_request:  # httpx drops the token on a redirect to another host
                    request = response.next_request
                    response.read()
            if response.is_success or _is_elsewhere(request, url):  # a mirror may serve large files itself
                request.headers.update(wanted)
                return client.send(request, stream=True)
        raise httpx2.TooManyRedirects("")

    def _hub_headers(self) -> dict[str, str]:
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        if constants.HF_HUB_OFFLINE:
            hint = "Unset it, or give a cache that has the data."
            raise Unreachable("HF_HUB_OFFLINE is set", hint, self._address.shown)
        return build_hf_headers(library_name="bopkit")

    def _has_expired_at_once(self, url: str, response: httpx2.Response) -> bool:
        """Tell whether the Hub has allowed what its file server then refused."""
        return bool(self._address.repo) and response.status_code in (401, 403) and _is_elsewhere(response.request, url)

    def _bytes_to_skip(self, response: httpx2.Response, name: str, position: int, stop: int | None) -> int:
        """A whole file can be had again from its start; a range has to be honoured."""
        if response.status_code == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {position}-"):
            return 0
        if response.status_code == 200 and stop is None:
            return position
        hint = "Use a server that supports them, such as nginx, or copy the folder."
        raise BopkitError(f"the server ignores Range requests for {name}", hint, self._address.shown)

    def _remember(self, url: str, response: httpx2.Response) -> str | None:
        """Keep and return the address that a redirect led to, if that needs no token."""
        is_redirected = response.history or _is_elsewhere(response.request, url)
        if not is_redirected or "Authorization" in response.request.headers:
            return None
        self._direct[url] = direct = str(response.url)
        return direct

    def _refusal(self, response: httpx2.Response, name: str) -> BopkitError:
        address, code = self._address, response.headers.get("X-Error-Code")
        if response.status_code == 416:
            return DataError(f"{name} is cut short", PUBLISH_AGAIN, address.shown)
        if name not in (MANIFEST, _LISTING) and response.status_code == 404 and code in (None, "EntryNotFound"):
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
                "Give the address of a bopkit shard folder, which on the Hub is hf://datasets/OWNER/NAME. "
                "An official BOP dataset has to be fetched with `bopkit pull` first.",
            )
        return BopkitError(cause, hint, address.shown)
