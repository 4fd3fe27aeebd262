"""What a method has to find in each image of a test split."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bopkit.bop.view import View
from bopkit.errors import DataError
from bopkit.exports.plan import ANNOTATE, ExportedScene, Selection, is_visible
from bopkit.storage.documents import Document, dumps
from bopkit.store.targets import Targets, read_targets

TARGETS_NAME = "test_targets_bop19.json"  # the only one that trainers open


class SearchedScene(NamedTuple):
    """A scene, with its part of the split's list. Without a list, whatever is visible has to be found."""

    stream: ExportedScene
    listed: Targets | None = None
    is_labelled: bool = True  # whether its split has ground truth

    def counts(self, view: View) -> Mapping[int, int]:
        """Count the instances to find, by object. Only objects that get a ground-truth detection count."""
        listed = None if self.listed is None else self.listed.get(view.im_id, {})
        if not self.is_labelled:
            return listed or {}
        if view.gt and view.gt_info is None:
            raise DataError("this scene has no gt_info", ANNOTATE, view.origin)
        visible = Counter(pose["obj_id"] for index, pose in enumerate(view.gt or ()) if is_visible(view, index))
        return visible if listed is None else {obj_id: listed[obj_id] for obj_id in listed if obj_id in visible}


def searched_scenes(selection: Selection, split: str) -> list[SearchedScene]:
    """Another author's list holds, and so does any list of a split whose ground truth is not at hand."""
    stored, streams = selection.store.splits[split], selection.streams[split]
    name, is_labelled = stored.targets_files.get("bop19"), selection.is_labelled(split)
    if name is None or not selection.store.has(name) or (is_labelled and stored.has_own_targets):
        return [SearchedScene(stream, None, is_labelled) for stream in streams]
    listed = read_targets(selection.store, name, "bop19")
    return [SearchedScene(stream, listed.get(stream.scene.scene_id, {}), is_labelled) for stream in streams]


def targets_file(scenes: Sequence[SearchedScene], new_ids: Mapping[int, int]) -> Iterator[bytes]:
    """Yield the list in BOP19's format. An object that `new_ids` lacks keeps its id."""
    return json_list(
        {"im_id": view.im_id, "inst_count": count, "obj_id": new_ids.get(obj_id, obj_id), "scene_id": view.scene_id}
        for scene in scenes
        for view in scene.stream.views()
        for obj_id, count in sorted(scene.counts(view).items())
    )


def json_list(entries: Iterable[Document]) -> Iterator[bytes]:
    yield b"["
    for number, entry in enumerate(entries):
        yield (b",\n" if number else b"\n") + dumps(entry)
    yield b"\n]\n"
