"""The addresses of remote shard folders. This module is light, so that local paths never pay for HTTP."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from bopkit.errors import BopkitError

# One slash is enough, since pathlib makes that of two.
_SCHEME = re.compile(r"(hf|https?):[/\\]+(.*)", re.IGNORECASE | re.DOTALL)
REPO_NAME = r"\w[\w.-]*/\w[\w.-]*"
_REPO = re.compile(rf"datasets/(?P<repo>{REPO_NAME})(?:@(?P<revision>.+?))?/?")


def is_remote(source: object) -> bool:
    return bool(_SCHEME.fullmatch(str(source)))


@dataclass(frozen=True, slots=True)
class Address:
    base: str = field(repr=False)  # of the folder, or of the repo's files without the revision
    shown: str  # without any password or query
    repo: str | None = None
    revision: str | None = None
    query: str = field(default="", repr=False)  # such as a signature for the whole folder

    def url(self, name: str, revision: str | None) -> str:
        folder = f"{self.base}/{quote(revision, safe='')}" if revision else self.base
        return f"{folder}/{quote(name)}{self.query}"

    def listing_url(self) -> str:
        """Return where the Hub tells a revision's commit, and its files with their sizes."""
        endpoint = self.base.removesuffix(f"/datasets/{self.repo}/resolve")
        return f"{endpoint}/api/datasets/{self.repo}/revision/{quote(self.revision or 'main', safe='')}?blobs=true"


def parse_address(source: object) -> Address:
    match = _SCHEME.fullmatch(str(source))
    assert match is not None
    scheme, rest = match[1].lower(), match[2].replace("\\", "/")
    if scheme != "hf":
        rest, mark, query = rest.partition("?")
        rest = rest.removesuffix("/manifest.json").rstrip("/")
        return Address(f"{scheme}://{rest}", f"{scheme}://{re.sub(r'^[^/]*@', '', rest)}", query=mark + query)
    if not (parts := _REPO.fullmatch(rest)):
        raise BopkitError(
            "this is not a dataset's address", "Write hf://datasets/OWNER/NAME, or NAME@REVISION.", str(source)
        )
    from huggingface_hub import constants

    base = f"{constants.ENDPOINT}/datasets/{parts['repo']}/resolve"
    return Address(base, f"hf://{rest.rstrip('/')}", parts["repo"], unquote(parts["revision"] or "main"))
