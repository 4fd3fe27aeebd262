"""What the Hub stand-in stores, and the form of its answers."""

import hashlib
import io
import json
import uuid
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path


@dataclass
class Reply:
    body: object = b""  # bytes, a file's Path, or JSON
    status: int = 200
    headers: dict = field(default_factory=dict)

    def open(self):
        if isinstance(self.body, Path):
            return self.body.open("rb")
        if isinstance(self.body, bytes):
            return io.BytesIO(self.body)
        self.headers["Content-Type"] = "application/json"
        return io.BytesIO(json.dumps(self.body).encode())


class Refusal(Exception):
    def __init__(self, status, message, code=None, **headers):
        headers |= {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
        self.reply = Reply({"error": message}, status, headers)


@dataclass(frozen=True)
class Blob:
    key: str  # SHA-256, or the Xet hash
    size: int
    mode: str  # regular, lfs or xet
    oid: str  # git's


@dataclass
class Repo:
    private: bool = False
    gated: bool | str = False
    granted: bool = True  # whether `hub.token` passes the gate
    xet_v2: bool = False
    commits: dict = field(default_factory=dict)  # id: {path: Blob}
    titles: dict = field(default_factory=dict)  # by commit
    parents: dict = field(default_factory=dict)  # by commit
    branches: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)
    pulls: list = field(default_factory=list)  # of dicts; number N is at N - 1, on the branch refs/pr/N
    history: list = field(default_factory=list)  # of main
    stored: set = field(default_factory=set)  # keys of large files

    def commit(self, branch, files, title="Update"):
        commit = hashlib.sha1(uuid.uuid4().bytes).hexdigest()
        self.parents[commit], self.branches[branch] = self.branches.get(branch), commit
        self.commits[commit], self.titles[commit] = files, title
        if branch == "main":
            self.history.append(commit)
        return commit

    def last_commit(self, path):
        """That changed this file on main."""
        current = self.commits[self.history[-1]].get(path)
        return [*takewhile(lambda commit: self.commits[commit].get(path) == current, reversed(self.history))][-1]

    def find(self, revision):
        if (commit := {**self.tags, **self.branches}.get(revision, revision)) not in self.commits:
            raise Refusal(404, "Invalid rev id", "RevisionNotFound")
        return commit
