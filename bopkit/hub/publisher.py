"""The order of a release: who may see the repo, the files, their check, the tag, and the public."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bopkit.errors import BopkitError, DataError, some
from bopkit.hub.history import History
from bopkit.hub.release import Release
from bopkit.hub.repo import Changes, Head, Repo
from bopkit.hub.upload import Uploader
from bopkit.shards.manifest import CARD, MANIFEST
from bopkit.store.diff import Diff, diff
from bopkit.store.shards import ShardFolder

# A free account has 100 GB of private storage for all its repos, so more than this is not parked there.
PRIVATE_BYTES = 10**9

# With the release on main: what differs, why that release cannot be read, or None if there is none.
Comparison = Diff | DataError | None


@dataclass(frozen=True, slots=True)
class Terms:
    public: bool
    gated: Literal["auto", "manual"] | None
    tag: str | None
    allow_breaking: bool


class Publisher:
    """Each method starts from the repo as it is, so any may be repeated after a failure."""

    def __init__(
        self, repo: Repo, release: Release, store: ShardFolder, terms: Terms, progress: Callable[[int, int], None]
    ) -> None:
        self._repo, self._api, self._release, self._terms = repo, repo.api, release, terms
        self._store, self._history = store, History(repo, store)
        self._comparisons: dict[str, Comparison] = {}  # by commit
        self.uploader = Uploader(repo, release, progress)

    def plan(self) -> tuple[Changes, Comparison, list[str]]:
        """Return the files that have to change, what that does to the samples, and warnings. Writes nothing."""
        if (head := self._repo.head()) is None:
            return Changes(list(self._release.files), []), None, []
        self._require_visibility(head)
        self._has_tag()
        changes, warnings = self._repo.changes(self._release, head.commit), []
        if CARD in changes.send and self._repo.is_card_edited(head.commit):
            warnings.append(f"your {CARD} replaces one that was edited on the Hub; commit {head.commit} keeps that")
        return changes, self._compare(changes, head.commit), warnings

    def _compare(self, changes: Changes, commit: str) -> Comparison:
        if not changes.replaces_release:
            return None
        if MANIFEST not in changes.send:
            return Diff()
        if commit not in self._comparisons:
            try:
                self._comparisons[commit] = diff(self._repo.open(commit), self._store)
            except DataError as error:
                self._comparisons[commit] = error
        return self._comparisons[commit]

    def require_consent(self, comparison: Comparison) -> None:
        """Refuse to break what readers of the earlier release rely on, unless the author has said so."""
        if self._terms.allow_breaking:
            return
        if isinstance(comparison, DataError):
            cause = f"this cannot be compared with the release on the Hub ({comparison.cause})"
            raise BopkitError(cause, "Give --allow-breaking to replace that all the same.", self._repo.name)
        if comparison and comparison.is_breaking:
            examples = some([*comparison.vanished, *comparison.moved, *comparison.renumbered] or ["object ids"], 3)
            cause = f"published samples would vanish, move or get other ids: {examples}"
            raise BopkitError(
                cause, "`bopkit diff` lists them. If it is meant, give --allow-breaking.", self._repo.name
            )

    def publish(self) -> str:
        """Returns the commit that holds the release."""
        name, terms = self._repo.name, self._terms
        if (head := self._repo.head()) is None:
            self._api.create_repo(name, repo_type="dataset", private=True, exist_ok=True)
            head = self._repo.existing_head()
        self._require_visibility(head)
        has_tag = self._has_tag()
        changes, commit = self._repo.changes(self._release, head.commit), head.commit
        self.require_consent(self._compare(changes, commit))  # main may have moved since the plan
        if terms.gated and head.gated != terms.gated:
            self._api.update_repo_settings(name, gated=terms.gated, repo_type="dataset")
        is_due_public = terms.public and head.is_private
        if is_due_public and sum(self._release.files[path].size for path in changes.send) > PRIVATE_BYTES:
            self._make_public()  # main stays empty, or the earlier release, until this one is whole
            is_due_public = False
        if changes:
            self.uploader.apply(changes, commit)
            commit = self._repo.existing_head().commit
            if wrong := self._repo.lacking(self._release, self._repo.tree(commit)):
                cause = f"after the upload, the Hub's files differ from the manifest: {some(wrong)}"
                raise BopkitError(cause, "Check that nobody else is publishing, and repeat the command.", name)
        if terms.tag and not has_tag:
            self._api.create_tag(name, tag=terms.tag, revision=commit, repo_type="dataset")
        if is_due_public:
            self._make_public()
        return commit

    def _make_public(self) -> None:
        self._api.update_repo_settings(self._repo.name, private=False, gated=self._terms.gated, repo_type="dataset")

    def _require_visibility(self, head: Head) -> None:
        if self._terms.public:  # and so is the history
            self._history.require_clean(head)
        elif not head.is_private:
            raise BopkitError("this repo is public", "Give --public, or choose another name.", self._repo.name)

    def _has_tag(self) -> bool:
        """Tell whether the tag is there already. Raise if it names another release."""
        name, tag = self._repo.name, self._terms.tag
        if tag is None:
            return False
        refs = self._api.list_repo_refs(name, repo_type="dataset")
        if tag in (branch.name for branch in refs.branches):
            raise BopkitError(f"{tag} is a branch", "Choose another tag.", name)
        if tag not in (ref.name for ref in refs.tags):
            return False
        if self._repo.lacking(self._release, self._repo.tree(tag)):
            raise BopkitError(f"the tag {tag} names another release, and a tag never moves", "Choose a new one.", name)
        return True
