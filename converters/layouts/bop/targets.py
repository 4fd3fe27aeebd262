"""The targets of a BOP dataset, carried into the dataset that is made of it."""

from collections.abc import Iterator, Mapping

from bopkit.bop import layout
from bopkit.model import ListedTargets
from bopkit.store.scenes import SceneFolders
from bopkit.store.split import StoredSplit
from bopkit.store.targets import are_as_derived, listed_images, read_lists


def carried_targets(
    split: StoredSplit, first_id: int, obj_ids: Mapping[int, int], is_repaired: bool
) -> dict[int, ListedTargets]:
    """Return what the split's lists say of each scene, by its new id. Lists that bopkit derived are derived again.

    A choice of images always stays. Another author's counts stay too, unless the labels are repaired on the way.
    """
    lists = {} if are_as_derived(split) else read_lists(split.store, split.targets_files)
    images = listed_images(lists.values())
    if images.keys().isdisjoint(split.scene_ids):
        return {}
    is_copied = not split.has_own_targets
    counts = lists.get("bop19") if is_copied and not is_repaired else None
    searched = listed_images([lists["bop24"]]) if counts is not None and "bop24" in lists else images
    carried = {}
    for scene_id in sorted(split.scene_ids):
        renumbered = {
            im_id: {obj_ids[obj_id]: count for obj_id, count in by_object.items() if obj_id in obj_ids}
            for im_id, by_object in (counts or {}).get(scene_id, {}).items()
        }
        im_ids = sorted(searched.get(scene_id, ()))
        carried[first_id + scene_id] = ListedTargets(im_ids, None if counts is None else renumbered, is_copied)
    return carried


def targets_warnings(source: SceneFolders, is_repaired: bool) -> Iterator[str]:
    carried = set()
    for split in source.splits.values():
        carried |= set(split.targets_files.values())
        if is_repaired and any(map(source.has, split.targets_files.values())) and not split.has_own_targets:
            yield f"{source.root}: the targets of {split.name} were counted again, and may not be the official ones"
    for name in filter(layout.TARGETS_FILE.fullmatch, source.names()):
        if name not in carried:
            yield f"{source.root}: left out {name}, which is not BOP19's or BOP24's list for any split"
