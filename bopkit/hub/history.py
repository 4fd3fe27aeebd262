"""Whether a repo's earlier revisions hold personal values, or ground truth of frames that are private now."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bopkit.bop import layout
from bopkit.bop.view import View
from bopkit.codecs.images import without_alpha
from bopkit.converters.capture.personal import Row, made_public
from bopkit.errors import BopkitError, DataError, some
from bopkit.hub.release import splits_with_ground_truth
from bopkit.hub.repo import Head, Repo
from bopkit.shards.index import NO_GROUND_TRUTH
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document
from bopkit.store.diff import IndexedScene, indexed_scenes, match_scenes
from bopkit.store.shards import ShardFolder


class History:
    """Compares each revision with the release by sequences and, where those do not tell, by ids and pictures."""

    def __init__(self, repo: Repo, store: ShardFolder) -> None:
        self._repo, self._store = repo, store
        self._private_splits = [name for name, split in store.splits.items() if split.is_private]
        self._cleared: set[str] = set()  # commits, and the digests of manifests and of samples
        self._pictures: dict[int, dict[str, IndexedScene]] = {}  # by image id and digest

    def require_clean(self, head: Head) -> None:
        for commit in self._repo.commits(head.commit) if self._private_splits or head.is_private else ():
            if commit in self._cleared:
                continue
            manifest = self._repo.manifest(commit)
            if not manifest or digest(manifest) in self._cleared:
                self._cleared.add(commit)
                continue
            if head.is_private and (personal := self._personal_columns(commit, manifest)):
                cause = f"an earlier release in this repo ({commit[:8]}) has personal values in {some(personal, 20)}"
                hint = "Publish under a new name, and keep this repo private. Or list them in public_columns."
                raise BopkitError(cause, hint, self._repo.name)
            if self._private_splits and (exposed := self._exposed(commit, manifest)):
                cause = (
                    f"an earlier release in this repo ({commit[:8]}) holds the private ground truth of {some(exposed)}"
                )
                hint = "Publish under a new name, and keep this repo private."
                if not head.is_private:
                    hint = "Anyone may have read it. Hold out other sequences, or no longer mark these as private."
                raise BopkitError(cause, hint, self._repo.name)
            self._cleared |= {commit, digest(manifest)}

    def _personal_columns(self, commit: str, manifest: Document) -> list[str]:
        """Name the conditions with values that `shard` would hold back, and that do not go out now anyway."""
        described = (split for split in manifest["splits"] if layout.manifest_file(split) in manifest["files"])
        rows = [Row("", 0, conditions) for split in described for conditions in self._repo.conditions(split, commit)]
        public = made_public(rows, self._store.info.public_columns, {}).rows
        harmless = {pair for row in public for pair in row.conditions.items()}
        harmless.update(
            *(scene.conditions.items() for split in self._store.splits.values() for scene in split.scenes.values())
        )
        pairs = {pair for row in rows for pair in row.conditions.items()} - harmless
        return sorted({column for column, value in pairs if value is not None})

    def _exposed(self, commit: str, manifest: Document) -> list[str]:
        try:
            return list(self._exposed_scenes(self._repo.open(commit)))
        except DataError:  # such as an upload that was given up half-way
            return self._exposed_splits(commit, manifest)

    def _exposed_splits(self, commit: str, manifest: Document) -> list[str]:
        """Judge a revision without its indexes. Only what it shows to be harmless passes."""
        tree, files = self._repo.tree(commit), self._store.manifest.files
        exposed = []
        for name in splits_with_ground_truth(manifest, list(manifest["splits"])):
            tars = [shard["path"] for shard in manifest["splits"][name]["shards"] if shard["path"] in tree]
            if all(path in files and files[path].sha256 == manifest["files"][path]["sha256"] for path in tars):
                continue
            sequences = self._repo.sequences(name, commit)
            if name in self._private_splits or None in sequences or not sequences.isdisjoint(self._private_sequences):
                exposed.append(f"{name} (as far as its incomplete files tell)")
        return exposed

    def _exposed_scenes(self, earlier: ShardFolder) -> Iterator[str]:
        scenes = indexed_scenes(earlier)
        successors = match_scenes(scenes, self._scenes)
        for scene in filter(_has_ground_truth, scenes):
            now = successors.get(scene)
            if now and now.checksum == scene.checksum:  # it goes out again as it is
                continue
            im_ids = scene.split.index["im_id"][scene.rows]
            public_ids = now.split.index["im_id"][now.rows] if now and _has_ground_truth(now) else ()
            withdrawn = scene.rows[~np.isin(im_ids, public_ids)]
            private = now if now and now.split.is_private else None
            if len(withdrawn):
                private = private or self._private_sequences.get(scene.sequence)
            if not now:  # a renamed sequence keeps its id, even if its pictures have been edited
                private = private or self._private_ids.get(scene.place[1])
            for row in {int(scene.rows[0]), *withdrawn[:1].tolist()}:
                private = private or self._pictured(scene, row)
            if private:
                was, is_now = layout.scene_path(*scene.place), layout.scene_path(*private.place)
                yield is_now if was == is_now else f"{is_now} (then {was})"

    @cached_property
    def _scenes(self) -> list[IndexedScene]:
        return indexed_scenes(self._store)

    @cached_property
    def _private_scenes(self) -> list[IndexedScene]:
        return [scene for scene in self._scenes if scene.split.is_private]

    @cached_property
    def _private_sequences(self) -> dict[str | None, IndexedScene]:
        return {scene.sequence: scene for scene in self._private_scenes if scene.sequence}

    @cached_property
    def _private_ids(self) -> dict[int, IndexedScene]:
        return {scene.place[1]: scene for scene in self._private_scenes}

    def _pictured(self, scene: IndexedScene, row: int) -> IndexedScene | None:
        """Find the private scene that has this row's picture, under the same image id or as its first."""
        if (key := digest(scene.checksum, scene.split.index["im_id"][row])) in self._cleared:
            return None
        [(ref,)] = scene.split.prefetched([(scene.split.ref(row),)])
        view = ref.open()
        if view.im_id not in self._pictures:
            self._pictures[view.im_id] = dict(self._private_pictures(view.im_id))
        if not (found := self._pictures[view.im_id].get(_picture_digest(view))):
            self._cleared.add(key)
        return found

    def _private_pictures(self, im_id: int) -> Iterator[tuple[str, IndexedScene]]:
        for scene in self._private_scenes:
            im_ids = scene.split.index["im_id"][scene.rows]
            for row in scene.rows[np.isin(im_ids, (im_id, im_ids[0]))].tolist():
                yield _picture_digest(scene.split.ref(row).open()), scene


def _has_ground_truth(scene: IndexedScene) -> bool:
    return bool((scene.split.index["instances"][scene.rows] != NO_GROUND_TRUTH).any())


def _picture_digest(view: View) -> str:
    """Digest the pixels, which are the same under every codec."""
    return digest(np.ascontiguousarray(without_alpha(view.image(layout.picture_modality(view.images)))))
