"""One BOP or nearly-BOP folder, and the part of it that is wanted."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bopkit.bop import description, layout
from bopkit.bop.conditions import matching, require_some
from bopkit.bop.layout import SceneFolder
from bopkit.errors import BopkitError, require_known
from bopkit.storage.documents import Document


@dataclass(frozen=True, slots=True)
class Subset:
    splits: Collection[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)  # a value or several, for each condition
    stride: int = 1

    @property
    def is_whole(self) -> bool:
        return not self.splits and not self.where and self.stride == 1


@dataclass(frozen=True, slots=True)
class Source:
    root: Path
    info: Document  # dataset_info.json, if bopkit wrote it
    manifests: dict[str, Document]
    private: frozenset[str]
    scenes: dict[SceneFolder, Document]  # with their entries in the manifests

    @classmethod
    def read(cls, root: Path) -> "Source":
        splits, info = layout.require_dataset(root), description.read_dataset_info(root)
        manifests = {split: description.read_manifest(root, split) or {} for split in splits}
        scenes = {}
        for split, folders in splits.items():
            entries = {entry["scene_id"]: entry for entry in manifests[split].get("scenes", ())}
            for scene in folders:
                unnamed = {"sequence": layout.scene_path(split, scene.scene_id), "conditions": {}}
                scenes[scene] = unnamed | entries.get(scene.scene_id, {})
        private = frozenset(split for split in splits if description.is_private(root, split))
        return cls(
            root, info if "format_version" in info else {"name": root.resolve().name}, manifests, private, scenes
        )


def chosen_scenes(sources: Iterable[Source], subset: Subset) -> set[SceneFolder]:
    entries = {scene: entry["conditions"] for source in sources for scene, entry in source.scenes.items()}
    if subset.stride < 1:
        raise BopkitError(f"the stride is {subset.stride}", "Give 1 or more.")
    require_known("split", subset.splits, dict.fromkeys(scene.split for scene in entries))
    chosen = matching(entries, subset.where)
    return require_some({scene for scene in chosen if not subset.splits or scene.split in subset.splits})
