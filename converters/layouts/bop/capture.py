"""One or more BOP datasets as a capture, with their scene folders as takes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from bopkit.bop import layout
from bopkit.bop.conditions import matching, require_some
from bopkit.bop.description import DatasetInfo, SceneEntry, joined_cards
from bopkit.bop.layout import SceneFolder
from bopkit.bop.places import PlacesByScene
from bopkit.converters.layouts.bop.drops import is_emptied, plan_drops
from bopkit.converters.layouts.bop.frames import SceneToRead, SourceChanges, read_take
from bopkit.converters.layouts.bop.objects import join_objects, read_objects
from bopkit.converters.layouts.bop.repairs import parse_fixes
from bopkit.converters.layouts.bop.targets import carried_targets, targets_warnings
from bopkit.errors import BopkitError, some
from bopkit.model import Capture, Conditions, ListedTargets, NewIds, ObjectModel, Options, Scene, Split, Survey, Take
from bopkit.storage.documents import Document
from bopkit.store.base import Store
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneFolders
from bopkit.store.split import StoredSplit

LOOKS_FOR = "BOP's test/000001/scene_camera.json"


@dataclass(frozen=True, slots=True)
class Subset:
    """The part of a dataset that is wanted."""

    splits: Collection[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)  # a value or several, for each condition
    stride: int = 1
    drop: Collection[str] = ()  # places, or files of them

    @property
    def is_whole(self) -> bool:
        return not self.splits and not self.where and self.stride == 1 and not self.drop


def recognises(raw: Path) -> bool:
    return any(scene.sensors() for scene in SceneFolders(raw).folders)


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    return read_datasets([raw], Subset())


def read_datasets(
    roots: Sequence[Path], subset: Subset, fixes: Iterable[str] = (), renumber_objects: bool = False
) -> Capture:
    if twice := [root for root, count in Counter(map(Path.resolve, roots)).items() if count > 1]:
        raise BopkitError("this dataset is given twice", "Give each once.", twice[0])
    sources = list(map(open_dataset, roots))
    for source in sources:
        source.require_fit_to_pass_on(list(subset.splits), is_repaired=bool(fixes))
    chosen, names = _chosen_scenes(sources, subset), _distinct_names(sources)
    drops, drop_warnings = plan_drops(subset.drop, sources[0]) if subset.drop else ({}, [])
    chosen -= {folder for folder in chosen & drops.keys() if is_emptied(folder, subset.stride, drops[folder])}
    if not chosen:
        raise BopkitError("no frame is left", "Drop fewer.", roots[0])
    repairs = parse_fixes(fixes, sources[0])
    fixed, about = PlacesByScene(repairs), carried_about(sources)
    delta_mm = about["labels"].get("visibility_delta_mm", layout.DEFAULT_DELTA_MM)
    objects: dict[int, ObjectModel] = {}
    takes: list[Take] = []
    scenes: list[Scene] = []
    targets: dict[str, dict[int, ListedTargets]] = defaultdict(dict)
    new_ids: dict[Path, NewIds] = {}
    warnings = [*_warnings(sources), *drop_warnings]
    for source, name in zip(sources, names, strict=True):
        models, meshes, model_warnings = read_objects(source, repairs)
        warnings += model_warnings
        obj_ids = join_objects(objects, models, source, renumber_objects)
        changes = SourceChanges(obj_ids, meshes, subset.stride, delta_mm, bool(source.info.labels.masks))
        unchanged = {obj_id: new_id for obj_id, new_id in obj_ids.items() if obj_id not in meshes.new_T_olds}
        new_ids[source.root] = NewIds({}, unchanged)
        first_id = max(
            (scene.scene_id + 1 for scene in scenes if layout.onboarded_object(scene.split, scene.scene_id) is None),
            default=0,
        )
        for split in source.some_splits(subset.splits):
            targets[split.name] |= carried_targets(split, first_id, changes.obj_ids, bool(fixes))
            warnings += split.masks_without_poses()
        warnings += targets_warnings(source, bool(fixes))
        groups: dict[object, list[SceneToRead]] = defaultdict(list)
        for folder in source.folders:
            if folder in chosen:
                entry = _entry(source, folder)
                scenes.append(
                    _renamed(
                        folder, entry, _new_id(folder, first_id, changes.obj_ids), name if len(sources) > 1 else None
                    )
                )
                new_ids[source.root].scenes[folder.split, folder.scene_id] = scenes[-1].scene_id
                # The scenes of a sweep's sequence share files.
                group = groups[scenes[-1].sequence if entry.is_of_sweep else folder]
                its_fixes = {place: repairs[place] for place in fixed.of(folder.split, folder.scene_id)}
                group.append(SceneToRead(folder, scenes[-1], drops.get(folder, ()), its_fixes))
        takes += (partial(read_take, changes, group) for group in groups.values())
    splits = {
        name: carried_split(
            name, [source.splits[name] for source in sources if name in source.splits], scenes, targets[name]
        )
        for name in {scene.split for scene in scenes}
    }
    used = {source.root: [folder.path for folder in source.folders if folder in chosen] for source in sources}
    ordered = [objects[obj_id] for obj_id in sorted(objects)]
    return Capture("+".join(names), about, ordered, takes, splits, warnings, bop_sources=used, new_ids=new_ids)


def _distinct_names(sources: Sequence[Store]) -> list[str]:
    names = [source.info.name if source.info.is_ours else source.default_name for source in sources]
    return [f"{name}-{number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def _entry(source: SceneFolders, folder: SceneFolder) -> SceneEntry:
    return source.splits[folder.split].scenes.get(folder.scene_id) or SceneEntry(folder.scene_id, 0, {})


def _chosen_scenes(sources: Sequence[SceneFolders], subset: Subset) -> set[SceneFolder]:
    wanted = {folder for source in sources for split in source.some_splits(subset.splits) for folder in split.folders}
    conditions = {folder: _entry(source, folder).conditions for source in sources for folder in source.folders}
    return require_some(matching(conditions, subset.where) & wanted)


def _new_id(folder: SceneFolder, first_id: int, obj_ids: Mapping[int, int]) -> int:
    """An onboarding scene is named after its object, so it follows that."""
    if (obj_id := layout.onboarded_object(folder.split, folder.scene_id)) is None:
        return first_id + folder.scene_id
    return folder.scene_id + 10 * (obj_ids.get(obj_id, obj_id) - obj_id)


def _renamed(folder: SceneFolder, entry: SceneEntry, scene_id: int, dataset: str | None) -> Scene:
    sequence = layout.scene_path(folder.split, folder.scene_id) if entry.sequence is None else entry.sequence
    conditions: Conditions = entry.conditions
    if dataset:
        sequence, conditions = f"{dataset}/{sequence}", {"dataset": dataset, **conditions}
    return Scene(folder.split, scene_id, sequence, (), conditions, extras=entry.extras)


def carried_split(
    name: str, stored: Sequence[StoredSplit], scenes: Sequence[Scene], targets: Mapping[int, ListedTargets]
) -> Split:
    """Describe the split `name`, whose scenes come from the `stored` ones. `scenes` are those of all splits."""
    grid, *others = (split.manifest.grid for split in stored)
    kept = defaultdict(list)
    for scene in scenes:
        kept[scene.split].append(SceneEntry(scene.scene_id, 0, dict(scene.conditions), scene.sequence))
    narrowed = grid.narrowed(name, kept) if grid and all(other == grid for other in others) else None
    is_private, has_bop_targets = (
        any(split.is_private for split in stored),
        stored[0].store.targets_suffixes.get(stored[0].name) == "",
    )
    return Split(stored[0].manifest.title, narrowed, is_private, targets, has_bop_targets)


def _distinct(values: Iterable[str | None]) -> list[str | None]:
    return list(dict.fromkeys(values))


def _infos(sources: Sequence[Store]) -> list[DatasetInfo]:
    """Another tool's dataset_info.json may use bopkit's keys in another sense."""
    return [source.info if source.info.is_ours else DatasetInfo("") for source in sources]


def carried_about(sources: Sequence[Store]) -> Document:
    """Keep what all agree on, and every source's credits."""
    infos = _infos(sources)
    stated = {key: _distinct(getattr(info, key) for info in infos) for key in ("license", "rig", "protocol")}
    agreed = {key: values[0] for key, values in stated.items() if len(values) == 1}
    texts = {
        key: "\n\n".join(filter(None, _distinct(getattr(info, key) for info in infos)))
        for key in ("description", "citation", "credits")
    }
    made = {
        key: "; ".join(filter(None, _distinct(getattr(info.labels, key) for info in infos)))
        for key in ("poses", "masks", "images")
    }
    labels = {"poses": "as in the source dataset", **infos[0].document.get("labels", {})}
    labels |= {key: text for key, text in made.items() if text}
    if len(sources) > 1:
        labels.pop("labelling", None)  # these figures are of the first dataset alone
    if (official := sources[0].official if len(sources) == 1 else None) and not sources[0].info.is_ours:
        labels["visibility_delta_mm"] = official.delta_mm
    public = {"public_columns": sorted(set.intersection(*(set(source.info.public_columns) for source in sources)))}
    card = joined_cards(dict(zip(_distinct_names(sources), (source.info.card for source in sources), strict=True)))
    return {
        "license": None,
        **{key: value for key, value in (agreed | texts | public | {"card": card}).items() if value},
        "labels": labels,
        **({"official": official.name} if official else {}),
    }


def _warnings(sources: Sequence[SceneFolders]) -> Iterator[str]:
    for source in sources:
        if strays := sorted(path.relative_to(source.root).as_posix() for path in source.root.glob("*/*/gt.yml")):
            yield f"{source.root}: read BOP's JSON files, and left out {some(strays, 3)} and any info.yml"
    if len(licenses := _distinct(info.license for info in _infos(sources))) > 1:
        stated = some(name or "none stated" for name in licenses)
        yield f"the licences differ ({stated}), so the result has none until you set one in {layout.DATASET_INFO}"
