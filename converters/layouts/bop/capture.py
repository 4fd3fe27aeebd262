"""One or more BOP datasets as a capture, with their scene folders as takes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bopkit.bop import layout
from bopkit.bop.conditions import matching, require_some
from bopkit.bop.description import DatasetInfo, SceneEntry
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import require_current_labels
from bopkit.bop.places import Place, PlacesByImage
from bopkit.bop.view import View
from bopkit.codecs.images import StoredImage, read_header
from bopkit.converters.formats.images import RawImage
from bopkit.converters.layouts import published
from bopkit.converters.layouts.bop.drops import is_emptied, kept_readers, plan_drops
from bopkit.converters.layouts.bop.objects import join_objects, read_objects
from bopkit.converters.layouts.bop.repairs import Fix, factors_at, parse_fixes, repaired_pose
from bopkit.converters.layouts.bop.targets import carried_targets, targets_warnings
from bopkit.errors import BopkitError, DataError, located, some
from bopkit.geometry.cameras import Camera
from bopkit.model import (
    Capture,
    Conditions,
    Frame,
    Image,
    Instance,
    ListedTargets,
    ObjectModel,
    Options,
    Scene,
    Split,
    Survey,
    Take,
)
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneFolders


@dataclass(frozen=True, slots=True)
class FrameChanges:
    """What happens to one source's frames."""

    obj_ids: Mapping[int, int]
    fixes: Sequence[Fix]
    stride: int


class SceneToRead(NamedTuple):
    folder: SceneFolder
    scene: Scene  # that it becomes, still without frames
    drops: Sequence[Place]


def read_take(changes: FrameChanges, scenes: Sequence[SceneToRead]) -> list[Scene]:
    return [replace(wanted.scene, frames=_SceneRewriter(changes, *wanted).frames()) for wanted in scenes]


class _SceneRewriter:
    """Makes the frames of one scene folder."""

    def __init__(self, changes: FrameChanges, folder: SceneFolder, scene: Scene, drops: Sequence[Place]) -> None:
        self._drops, self._dropped = drops, PlacesByImage(drops)
        self._changes, self._folder, self._obj_ids = changes, folder, frozenset(changes.obj_ids)
        self._factors = factors_at(changes.fixes, layout.scene_path(folder.split, folder.scene_id))
        self._rescaled = {obj_id for obj_id in self._obj_ids if factors_at(changes.fixes, str(obj_id), of_mesh=True)}
        self._depth_mode = mode if isinstance(mode := scene.conditions.get("depth_mode"), int) else None
        self._cameras: dict[Camera, Camera] = {}  # so that a long scene holds each once

    def frames(self) -> list[Frame]:
        if not (self._factors or self._rescaled):  # a repair may well bring the poses back to their labels
            for sensor in self._folder.sensors():
                require_current_labels(self._folder, sensor)
        readers = kept_readers(self._folder, self._changes.stride, self._drops)
        return [self._frame(view) for reader in readers for view in reader]

    def _frame(self, view: View) -> Frame:
        path = self._folder.path
        if not view.images:
            raise DataError("it has no image file", "Restore it, or remove its entries.", path, f"image {view.im_id}")
        view.require_depth_scale()
        images, shape = _read_images(view)
        with located(path, f"image {view.im_id}"):
            frame = view.frame(shape)
        instances = frame.instances
        if instances and (dropped := self._dropped.of(view.sensor, view.im_id)):
            instances = tuple(
                instance
                for index, instance in enumerate(instances)
                if not any(place.has_instance(index, instance.obj_id) for place in dropped)
            )
        if instances:
            published.require_models(instances, self._obj_ids, path, view.im_id)
            is_repaired = bool(self._factors) or any(instance.obj_id in self._rescaled for instance in instances)
            if is_repaired and "depth" in images:  # its labels may have been rendered from the mistake
                instances = tuple(replace(instance, mask=None, mask_visib=None, info=None) for instance in instances)
            instances = tuple(map(self._changed, instances))
        return replace(
            frame,
            camera=self._cameras.setdefault(frame.camera, frame.camera),
            images=images,
            instances=instances,
            depth_scale=frame.depth_scale * self._factors.get("depth", 1),
            depth_mode=self._depth_mode,
        )

    def _changed(self, instance: Instance) -> Instance:
        if self._factors:
            instance = replace(instance, cam_T_model=repaired_pose(instance.cam_T_model, self._factors))
        obj_id = self._changes.obj_ids[instance.obj_id]
        return instance if obj_id == instance.obj_id else replace(instance, obj_id=obj_id)


def _read_images(view: View) -> tuple[dict[str, Image], tuple[int, int]]:
    """Hard links to one file are equal images, so the writer links them again."""
    images: dict[str, Image] = {
        modality: (RawImage.of if modality == "rgb" else StoredImage)(InputFile.at(path))
        for modality, path in view.images.items()
    }
    picture = images[modality := layout.picture_modality(images)]
    header = picture.header if isinstance(picture, RawImage) else read_header(view.images[modality])
    return images, (header.height, header.width)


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
    paths = [layout.scene_path(scene.split, scene.scene_id) for scene in sources[0].folders]
    repairs = parse_fixes(fixes, paths, sources[0].model_files)
    objects: dict[int, ObjectModel] = {}
    takes: list[Take] = []
    scenes: list[Scene] = []
    targets: dict[str, dict[int, ListedTargets]] = defaultdict(dict)
    warnings = [*_warnings(sources), *drop_warnings]
    for source, name in zip(sources, names, strict=True):
        models, model_warnings = read_objects(source, repairs)
        warnings += model_warnings
        changes = FrameChanges(join_objects(objects, models, source, renumber_objects), repairs, subset.stride)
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
                # The scenes of a sweep's sequence share files.
                group = groups[scenes[-1].sequence if entry.is_of_sweep else folder]
                group.append(SceneToRead(folder, scenes[-1], drops.get(folder, ())))
        takes += (partial(read_take, changes, group) for group in groups.values())
    splits = {split: _split(split, sources, scenes, targets[split]) for split in {scene.split for scene in scenes}}
    used = {source.root: [folder.path for folder in source.folders if folder in chosen] for source in sources}
    ordered = [objects[obj_id] for obj_id in sorted(objects)]
    return Capture("+".join(names), _about(sources), ordered, takes, splits, warnings, bop_sources=used)


def _distinct_names(sources: Sequence[SceneFolders]) -> list[str]:
    names = [source.info.name if source.info.is_ours else source.default_name for source in sources]
    return [f"{name}-{number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def _entry(source: SceneFolders, folder: SceneFolder) -> SceneEntry:
    return source.splits[folder.split].scenes.get(folder.scene_id) or SceneEntry(folder.scene_id, 0, {})


def _chosen_scenes(sources: Sequence[SceneFolders], subset: Subset) -> set[SceneFolder]:
    if subset.stride < 1:
        raise BopkitError(f"the stride is {subset.stride}", "Give 1 or more.")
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


def _split(
    name: str, sources: Sequence[SceneFolders], scenes: Sequence[Scene], targets: Mapping[int, ListedTargets]
) -> Split:
    stored = [source.splits[name] for source in sources if name in source.splits]
    grid, *others = (split.manifest.grid for split in stored)
    kept = defaultdict(list)
    for scene in scenes:
        kept[scene.split].append(SceneEntry(scene.scene_id, 0, dict(scene.conditions), scene.sequence))
    narrowed = grid.narrowed(name, kept) if grid and all(other == grid for other in others) else None
    is_private, has_bop_targets = (
        any(split.is_private for split in stored),
        stored[0].store.targets_suffixes.get(name) == "",
    )
    return Split(stored[0].manifest.title, narrowed, is_private, targets, has_bop_targets)


def _distinct(values: Iterable[str | None]) -> list[str | None]:
    return list(dict.fromkeys(values))


def _infos(sources: Sequence[SceneFolders]) -> list[DatasetInfo]:
    """Another tool's dataset_info.json may use bopkit's keys in another sense."""
    return [source.info if source.info.is_ours else DatasetInfo("") for source in sources]


def _about(sources: Sequence[SceneFolders]) -> Document:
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
        for key in ("poses", "masks")
    }
    labels = {"poses": "as in the source dataset", **infos[0].document.get("labels", {})}
    labels |= {key: text for key, text in made.items() if text}
    if (official := sources[0].official if len(sources) == 1 else None) and not sources[0].info.is_ours:
        labels["visibility_delta_mm"] = official.delta_mm
    public = {"public_columns": sorted(set.intersection(*(set(source.info.public_columns) for source in sources)))}
    return {
        "license": None,
        **{key: value for key, value in (agreed | texts | public).items() if value},
        "labels": labels,
        **({"official": official.name} if official else {}),
    }


def _warnings(sources: Sequence[SceneFolders]) -> Iterator[str]:
    if len(licenses := _distinct(info.license for info in _infos(sources))) > 1:
        stated = some(name or "none stated" for name in licenses)
        yield f"the licences differ ({stated}), so the result has none until you set one in {layout.DATASET_INFO}"
