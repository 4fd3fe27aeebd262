"""What the page lists: splits, scenes and objects. Broken descriptions cost only their names and conditions."""

from pathlib import Path

from bopkit.bop import description, layout
from bopkit.errors import require_known
from bopkit.shards.manifest import is_shard_folder
from bopkit.storage.documents import Document
from bopkit.viewer.folders import SceneFolders
from bopkit.viewer.shards import ShardFolder
from bopkit.viewer.shot import noting, relative

Store = SceneFolders | ShardFolder


def open_store(path: Path) -> Store:
    root = path.resolve()
    return ShardFolder(root) if is_shard_folder(root) else SceneFolders(root)


def describe_dataset(root: Path) -> Document:
    problems: list[str] = []
    name, names = root.resolve().name, {}
    with noting(problems):
        name, names = description.read_dataset_info(root)["name"], description.object_names(root)
    return {
        "name": str(name),
        "objects": [{"id": each, "name": names.get(each)} for each in sorted({*names, *layout.main_models(root)})],
        "problems": [relative(problem, root) for problem in problems],
    }


def describe_split(store: Store, split: str) -> Document:
    require_known("split", [split], store.splits)
    problems: list[str] = []
    entries: dict[int, Document] = {}
    with noting(problems):
        entries = description.scene_entries(store.root, split)
    scenes, is_private = [], False
    with noting(problems):
        is_private = description.is_private(store.root, split)
    for scene_id, sensors in store.scenes(split).items():
        entry = entries.get(scene_id, {})
        known = {name: entry.get(name) for name in ("samples", "sequence")}
        scenes.append({"id": scene_id, "cameras": sensors, "conditions": entry.get("conditions", {}), **known})
    return {
        "scenes": scenes,
        "private": is_private,
        "problems": [relative(problem, store.root) for problem in problems],
    }
