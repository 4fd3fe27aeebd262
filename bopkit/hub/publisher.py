"""The order of a release: who may see the repo, the files, their check, the tag, and last the public."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bopkit.errors import BopkitError, some
from bopkit.hub.release import Release, splits_with_ground_truth
from bopkit.hub.repo import Changes, Head, Repo
from bopkit.hub.upload import Uploader
from bopkit.shards.manifest import CARD


@dataclass(frozen=True, slots=True)
class Terms:
    public: bool
    gated: Literal["auto", "manual"] | None
    tag: str | None


class Publisher:
    """Each method starts from the repo as it is, so any may be repeated after a failure."""

    def __init__(self, repo: Repo, release: Release, terms: Terms, progress: Callable[[int, int], None]) -> None:
        self._repo, self._api, self._release, self._terms = repo, repo.api, release, terms
        self.uploader = Uploader(repo, release, progress)

    def plan(self) -> tuple[Changes, list[str]]:
        """What has to change, and warnings. Writes nothing."""
        if (head := self._repo.head()) is None:
            return Changes(list(self._release.files), []), []
        self._require_visibility(head)
        self._has_tag()
        changes = self._repo.changes(self._release, head.commit)
        if CARD in changes.send and self._repo.is_card_edited(head.commit):
            return changes, [f"your {CARD} replaces one that was edited on the Hub; commit {head.commit} keeps that"]
        return changes, []

    def publish(self) -> str:
        """Returns the commit that holds the release."""
        name, terms = self._repo.name, self._terms
        if (head := self._repo.head()) is None:
            self._api.create_repo(name, repo_type="dataset", private=True, exist_ok=True)
            head = self._repo.existing_head()
        self._require_visibility(head)
        has_tag = self._has_tag()
        changes, commit = self._repo.changes(self._release, head.commit), head.commit
        if terms.gated and head.gated != terms.gated:
            self._api.update_repo_settings(name, gated=terms.gated, repo_type="dataset")
        if changes:
            self.uploader.apply(changes, commit)
            commit = self._repo.existing_head().commit
            if wrong := self._repo.lacking(self._release, self._repo.tree(commit)):
                cause = f"after the upload, the Hub's files differ from the manifest: {some(wrong)}"
                raise BopkitError(cause, "Check that nobody else is publishing, and repeat the command.", name)
        if terms.tag and not has_tag:
            self._api.create_tag(name, tag=terms.tag, revision=commit, repo_type="dataset")
        if terms.public and head.is_private:
            self._api.update_repo_settings(name, private=False, gated=terms.gated, repo_type="dataset")
        return commit

    def _require_visibility(self, head: Head) -> None:
        name, private_splits = self._repo.name, self._release.private_splits
        if not head.is_private and not self._terms.public:
            raise BopkitError("this repo is public", "Give --public, or choose another name.", name)
        if head.is_private and self._terms.public and private_splits:  # the history becomes public too
            for commit in self._api.list_repo_commits(name, repo_type="dataset", revision=head.commit):
                manifest = self._repo.manifest(commit.commit_id)
                if manifest and (exposed := splits_with_ground_truth(manifest, private_splits)):
                    cause = f"an earlier release in this repo holds the private ground truth of {some(exposed)}"
                    raise BopkitError(cause, "Publish under a new name.", name)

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
