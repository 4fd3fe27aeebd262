"""Reading a dataset repo, and comparing it with a release."""

from dataclasses import dataclass

from huggingface_hub import HfApi, get_session, hf_hub_url
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from bopkit.bop.layout import manifest_file
from bopkit.cards.write import has_text
from bopkit.checks.shards.folders import ListedFile
from bopkit.errors import BopkitError, DataError, some
from bopkit.hub.release import Release
from bopkit.shards.manifest import CARD, MANIFEST
from bopkit.storage.documents import Document, parse_json
from bopkit.storage.files import file_hash
from bopkit.store.opening import open_shards
from bopkit.store.shards import ShardFolder

Tree = dict[str, RepoFile]

COMMIT_TITLE = "bopkit release"


@dataclass(frozen=True, slots=True)
class Head:
    commit: str
    is_private: bool
    gated: str | bool | None


@dataclass(frozen=True, slots=True)
class Changes:
    send: list[str]
    remove: list[str]
    replaces_release: bool = False

    def __len__(self) -> int:
        return len(self.send) + len(self.remove)


class Repo:
    def __init__(self, name: str) -> None:
        self.name = name
        self.api = HfApi(library_name="bopkit")
        self._xet_hashes: dict[ListedFile, str] = {}

    def head(self, revision: str = "main") -> Head | None:
        try:
            info = self.api.dataset_info(self.name, revision=revision)
        except RepositoryNotFoundError as error:
            if error.response.status_code != 404:  # such as a token that has expired
                raise
            return None
        return Head(str(info.sha), info.private is True, info.gated)

    def existing_head(self, revision: str = "main") -> Head:
        if (head := self.head(revision)) is None:
            raise BopkitError("your token cannot see this repo", "Run `hf auth login` with one that can.", self.name)
        return head

    def tree(self, commit: str) -> Tree:
        entries = self.api.list_repo_tree(self.name, recursive=True, revision=commit, repo_type="dataset")
        return {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}

    def _read(self, path: str, commit: str) -> bytes:
        """Return a file's content, which is empty if there is no such file."""
        url = hf_hub_url(self.name, path, repo_type="dataset", revision=commit)
        response = get_session().get(url, headers=build_hf_headers(library_name="bopkit"))
        if response.headers.get("X-Error-Code") == "EntryNotFound":
            return b""
        hf_raise_for_status(response)
        return response.content

    def manifest(self, commit: str) -> Document | None:
        """Return the manifest of the release at this commit, if there is one."""
        try:
            document = parse_json(self._read(MANIFEST, commit), MANIFEST)
        except DataError:
            return None
        is_ours = isinstance(document, dict) and {"format_version", "splits", "files"} <= document.keys()
        return document if is_ours else None

    def conditions(self, split: str, commit: str) -> list[Document]:
        """Return the conditions of each scene in a split's manifest at this commit, if that can be read."""
        name = manifest_file(split)
        try:
            return [scene["conditions"] for scene in parse_json(self._read(name, commit), name)["scenes"]]
        except DataError:
            return []

    def sequences(self, split: str, commit: str) -> set[str | None]:
        """Return the sequences that a split's manifest names at this commit, with None for any that it does not."""
        name = manifest_file(split)
        try:
            return {scene.get("sequence") for scene in parse_json(self._read(name, commit), name)["scenes"]}
        except DataError:
            return {None}

    def commits(self, main: str) -> list[str]:
        """List every commit that a reader can reach, also through a tag or a pull request, newest first in each."""
        refs = self.api.list_repo_refs(self.name, repo_type="dataset", include_pull_requests=True)
        found: dict[str, None] = {}
        for tip in (main, *(ref.target_commit for ref in (*refs.branches, *refs.tags, *(refs.pull_requests or ())))):
            if tip not in found:
                listed = self.api.list_repo_commits(self.name, repo_type="dataset", revision=tip)
                found |= dict.fromkeys(commit.commit_id for commit in listed)
        return list(found)

    def open(self, commit: str) -> ShardFolder:
        return open_shards(f"hf://datasets/{self.name}@{commit}")

    def changes(self, release: Release, commit: str) -> Changes:
        """What turns this commit into the release. Only what its manifest lists, and its card, are ours to touch."""
        tree = self.tree(commit)
        earlier = self.manifest(commit) if MANIFEST in tree else None
        ours = {CARD, MANIFEST, *earlier["files"]} if earlier else set()
        if not earlier and CARD in tree and not has_text(self._read(CARD, commit).decode(errors="replace")):
            ours.add(CARD)  # a repo made in a browser starts with a card that has no text
        send = self.lacking(release, tree)
        if taken := [path for path in send if path in tree and path not in ours]:
            cause = f"this would overwrite files that bopkit did not publish: {some(taken)}"
            raise BopkitError(cause, "Move or delete them on the Hub, or choose another name.", self.name)
        return Changes(send, sorted((ours & tree.keys()) - release.files.keys()), earlier is not None)

    def is_card_edited(self, commit: str) -> bool:
        """Whether something other than bopkit last wrote the card."""
        found = self.api.get_paths_info(self.name, CARD, expand=True, revision=commit, repo_type="dataset")
        return any(card.last_commit and not card.last_commit.title.startswith(COMMIT_TITLE) for card in found)

    def has_gitignore(self, commit: str) -> bool:
        return bool(self.api.get_paths_info(self.name, ".gitignore", revision=commit, repo_type="dataset"))

    def lacking(self, release: Release, tree: Tree) -> list[str]:
        return [path for path, file in release.files.items() if path not in tree or not self._same(file, tree[path])]

    def _same(self, file: ListedFile, remote: RepoFile) -> bool:
        if remote.size != file.size:
            return False
        if remote.lfs:
            return remote.lfs.sha256 == file.sha256
        if xet_hash := getattr(remote, "xet_hash", None):  # a Xet V2 repo keeps no SHA-256; old clients know none
            return bool(xet_hash == self._xet_hash(file))
        algorithm = "sha256" if len(remote.blob_id) == 64 else "sha1"
        return file_hash(file.root / file.path, algorithm, b"blob %d\0" % file.size) == remote.blob_id

    def _xet_hash(self, file: ListedFile) -> str:
        from hf_xet import hash_files  # type: ignore[import-untyped]

        if file not in self._xet_hashes:
            self._xet_hashes[file] = hash_files([str(file.root / file.path)])[0].hash
        return self._xet_hashes[file]
