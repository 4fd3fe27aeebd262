"""Moving main from one release to the next in a single step.

A small change is one commit, conditional on its parent. The Hub advises 100 files for a commit, so a larger
change is gathered in a pull request, which is checked and then merged.
"""

import io
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete

from bopkit.errors import BopkitError, some
from bopkit.hub.release import Release
from bopkit.hub.repo import COMMIT_TITLE, Changes, Repo
from bopkit.hub.session import Overtaken
from bopkit.storage.digest import digest

FILES_PER_COMMIT = 100
_GROUP_BYTES = 5 * 10**9  # Xet registers files only when a call ends, so a kill loses one group at most


class Uploader:
    def __init__(self, repo: Repo, release: Release, progress: Callable[[int, int], None]) -> None:
        self._repo, self._api, self._release, self._progress = repo, repo.api, release, progress
        self._lock = threading.Lock()
        self._read: dict[str, int] = {}  # how far each file has been read, in any attempt
        self._done_bytes = self._total_bytes = 0
        self._title = f"{COMMIT_TITLE} {digest([(path, file.sha256) for path, file in release.files.items()])[:12]}"

    def done_bytes(self) -> int:
        return self._done_bytes

    def apply(self, changes: Changes, parent: str) -> None:
        if len(changes) <= FILES_PER_COMMIT:
            self._expect(changes.send)
            self._commit([*changes.send, *changes.remove], "main", parent)
            return
        number = self._pull_request(parent)
        self._stage(changes, f"refs/pr/{number}")
        self._api.change_discussion_status(self._repo.name, number, "open", repo_type="dataset")
        if self._repo.existing_head().commit != parent:  # a merge cannot be made conditional
            raise Overtaken("main keeps changing")
        self._api.merge_pull_request(self._repo.name, number, repo_type="dataset")

    def _pull_request(self, parent: str) -> int:
        """Ours for this release and parent, from an earlier run if there is one. Closes our outdated ones."""
        name, title, number = self._repo.name, f"{self._title} on {parent[:12]}", None
        author = self._api.whoami(cache=True)["name"]  # anyone can open a pull request with our title
        found = self._api.get_repo_discussions(name, author=author, discussion_type="pull_request", repo_type="dataset")
        for each in list(found):
            if each.author == author and each.title.startswith(COMMIT_TITLE) and each.status in ("draft", "open"):
                if each.title == title and number is None:
                    number = each.num
                else:
                    self._api.change_discussion_status(name, each.num, "closed", repo_type="dataset")
        return number or self._api.create_pull_request(name, title, repo_type="dataset").num

    def _stage(self, changes: Changes, ref: str) -> None:
        commit = self._repo.existing_head(ref).commit
        due = self._due(changes, commit)
        self._expect(due.send)
        paths = [*due.send, *due.remove]
        for start in range(0, len(paths), FILES_PER_COMMIT):
            commit = self._commit(paths[start : start + FILES_PER_COMMIT], ref, commit)
        if wrong := self._due(changes, commit):
            cause = f"the Hub did not take {some([*wrong.send, *wrong.remove])} as sent, so main was left as it is"
            raise BopkitError(cause, "Repeat the command.", self._repo.name)

    def _due(self, changes: Changes, commit: str) -> Changes:
        tree = self._repo.tree(commit)
        return Changes(self._repo.lacking(self._release, tree), [path for path in changes.remove if path in tree])

    def _commit(self, paths: list[str], ref: str, parent: str) -> str:
        """Adds the paths that are in the release, and deletes the others."""
        name, files = self._repo.name, self._release.files
        with ExitStack() as stack:
            additions = [self._addition(path, stack) for path in paths if path in files]
            ends = accumulate(each.upload_info.size for each in additions)
            for _, group in groupby(zip(additions, ends, strict=True), lambda pair: pair[1] // _GROUP_BYTES):
                due = [each for each, _ in group]
                self._api.preupload_lfs_files(name, due, repo_type="dataset", revision=ref, free_memory=False)
            if ignored := [each.path_in_repo for each in additions if each._should_ignore]:
                raise BopkitError(f"the repo's .gitignore excludes {some(ignored)}", "Change it on the Hub.", name)
            for each in additions:
                self._release.require_untouched(each.path_in_repo)
            operations: list[CommitOperation] = [CommitOperationDelete(path) for path in paths if path not in files]
            operations += additions
            commit = self._api.create_commit(
                name, operations, commit_message=self._title, repo_type="dataset", revision=ref, parent_commit=parent
            )
        for each in additions:  # also those that the Hub had already
            self._reached(each.path_in_repo, each.upload_info.size)
        return commit.oid

    def _addition(self, path: str, stack: ExitStack) -> CommitOperationAdd:
        file = self._release.files[path]
        source = file.root.absolute() / path
        addition = CommitOperationAdd(path, source)  # given a stream, it would hash the file once more
        addition.upload_info.sha256 = bytes.fromhex(file.sha256)
        addition.path_or_fileobj = stack.enter_context(_WatchedFile(source, partial(self._reached, path)))
        return addition

    def _expect(self, paths: list[str]) -> None:
        left = sum(self._release.files[path].size - self._read.get(path, 0) for path in paths)
        self._total_bytes = self._done_bytes + left
        self._progress(self._done_bytes, self._total_bytes)

    def _reached(self, path: str, position: int) -> None:
        with self._lock:
            if (gain := position - self._read.get(path, 0)) > 0:
                self._read[path] = position
                self._done_bytes += gain
                self._progress(self._done_bytes, self._total_bytes)


class _WatchedFile(io.BufferedReader):
    """The client has no progress callback, but it reads a stream only as fast as it sends."""

    def __init__(self, path: Path, reached: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path))
        self._reached = reached

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._reached(self.tell())
        return data
