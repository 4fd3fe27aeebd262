"""Moving main from one release to the next in a single step.

A small change is one commit, conditional on its parent. The Hub advises 100 files for a commit, so a larger
change is gathered in a pull request, which is checked and then merged. So is any change to a repo with a
.gitignore, since the client silently leaves out of a commit what that excludes.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, groupby

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete

from bopkit.errors import BopkitError, some
from bopkit.hub.release import Release
from bopkit.hub.repo import COMMIT_TITLE, Changes, Repo
from bopkit.hub.session import Overtaken
from bopkit.storage.digest import digest

FILES_PER_COMMIT = 100
_GROUP_BYTES = 10**9  # for one call to the client: the step of the progress, and the most that a kill loses


class Uploader:
    def __init__(self, repo: Repo, release: Release, progress: Callable[[int, int], None]) -> None:
        self._repo, self._api, self._release, self._progress = repo, repo.api, release, progress
        self._done: dict[str, int] = {}  # the size of each file that has been uploaded, in any attempt
        self._total_bytes = 0
        self._title = f"{COMMIT_TITLE} {digest([(path, file.sha256) for path, file in release.files.items()])[:12]}"

    def done_bytes(self) -> int:
        return sum(self._done.values())

    def apply(self, changes: Changes, parent: str) -> None:
        if len(changes) <= FILES_PER_COMMIT and not self._repo.has_gitignore(parent):
            self._expect(changes.send)
            self._commit([*changes.send, *changes.remove], "main", parent)
            return
        number = self._pull_request(parent)
        self._stage(changes, f"refs/pr/{number}")
        self._api.change_discussion_status(self._repo.name, number, "open", repo_type="dataset")
        if self._repo.existing_head().commit != parent:  # a merge cannot be made conditional
            raise Overtaken("main keeps changing")
        self._api.merge_pull_request(self._repo.name, number, repo_type="dataset")

    @cached_property
    def _user(self) -> str:
        return str(self._api.whoami()["name"])  # the Hub allows few of these requests

    def _pull_request(self, parent: str) -> int:
        """Find or open our pull request for this release and parent, and close our outdated ones."""
        name, title, number = self._repo.name, f"{self._title} on {parent[:12]}", None
        found = self._api.get_repo_discussions(
            name, author=self._user, discussion_type="pull_request", repo_type="dataset"
        )
        for pull in list(found):  # anyone can open a pull request with our title
            if pull.author == self._user and pull.title.startswith(COMMIT_TITLE) and pull.status in ("draft", "open"):
                if pull.title == title and number is None:
                    number = pull.num
                else:
                    self._api.change_discussion_status(name, pull.num, "closed", repo_type="dataset")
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
            hint = "If the repo's .gitignore excludes them, change it on the Hub. Repeat the command."
            raise BopkitError(cause, hint, self._repo.name)

    def _due(self, changes: Changes, commit: str) -> Changes:
        tree = self._repo.tree(commit)
        return Changes(self._repo.lacking(self._release, tree), [path for path in changes.remove if path in tree])

    def _commit(self, paths: list[str], ref: str, parent: str) -> str:
        """Commit the paths that are in the release, delete the others, and return the new commit."""
        name, files = self._repo.name, self._release.files
        sent = [path for path in paths if path in files]
        ends = dict(zip(sent, accumulate(files[path].size for path in sent), strict=True))
        operations: list[CommitOperation] = [CommitOperationDelete(path) for path in paths if path not in files]
        for _, group in groupby(sent, lambda path: ends[path] // _GROUP_BYTES):
            operations += self._upload(list(group), ref)
        for path in sent:
            self._release.require_untouched(path)
        return self._api.create_commit(
            name, operations, commit_message=self._title, repo_type="dataset", revision=ref, parent_commit=parent
        ).oid

    def _upload(self, paths: list[str], ref: str) -> list[CommitOperationAdd]:
        files = [self._release.files[path] for path in paths]
        additions = [CommitOperationAdd(file.path, file.root.absolute() / file.path) for file in files]
        for file, addition in zip(files, additions, strict=True):
            addition.upload_info.sha256 = bytes.fromhex(file.sha256)  # checked already, so not hashed again
        self._api.preupload_lfs_files(self._repo.name, additions, repo_type="dataset", revision=ref, free_memory=False)
        self._done |= {file.path: file.size for file in files}
        self._progress(self.done_bytes(), self._total_bytes)
        return additions

    def _expect(self, paths: list[str]) -> None:
        self._total_bytes = sum(self._release.files[path].size for path in {*self._done, *paths})
        self._progress(self.done_bytes(), self._total_bytes)
