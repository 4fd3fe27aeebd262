"""Giving the splits of a dataset their targets: a new dataset's, and those that `annotate` adds or renews."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.official import OfficialDataset, official_named
from bopkit.bop.scenes import SensorReader
from bopkit.errors import BopkitError, counted, some
from bopkit.labels.targets import TargetedScene, scene_targets, write_targets
from bopkit.model import Capture, ListedTargets, Split
from bopkit.storage.documents import Document
from bopkit.storage.executor import Executor
from bopkit.storage.output import Output
from bopkit.store.scenes import SceneFolders, SceneSplit
from bopkit.store.targets import TARGETS_NOTE, are_as_derived, listed_images, note_as_derived, read_lists


class PlannedTargets(NamedTuple):
    """The targets of one split of a dataset that is being written."""

    split: str
    suffix: str
    scenes: Mapping[int, ListedTargets | None]
    is_labelled: bool
    official: OfficialDataset | None

    @property
    def record(self) -> Document:
        """What the split's manifest says of them."""
        is_copied = any(listed and listed.is_copied for listed in self.scenes.values())
        return {"suffix": self.suffix, **({"copied": True} if is_copied else {})}

    @property
    def names(self) -> dict[str, str]:
        """BOP19's targets come from the ground truth, so a split without any has only BOP24's, or another author's."""
        has_counts = self.is_labelled or any(listed and listed.counts for listed in self.scenes.values())
        return {kind: name for kind, name in layout.targets_names(self.suffix).items() if kind == "bop24" or has_counts}

    @property
    def paths(self) -> list[str]:
        note = f"{layout.scene_path(self.split, next(iter(self.scenes)))}/{TARGETS_NOTE}"
        return [*self.names.values(), *([] if any(self.scenes.values()) else [note])]

    def write(self, root: Path, executor: Executor) -> None:
        scenes = [
            TargetedScene(SceneFolder(self.split, n, root / layout.scene_path(self.split, n)), self.official, listed)
            for n, listed in self.scenes.items()
        ]
        write_targets(
            {kind: root / name for kind, name in self.names.items()}, executor.map("Targets", scene_targets, scenes)
        )
        if not any(self.scenes.values()):
            note_as_derived(scenes[0].folder, self.names)


def plan_targets(
    capture: Capture, manifests: Mapping[str, Document], labelled: Collection[str], output: Output
) -> list[PlannedTargets]:
    """BOP's own names go to one test split, and stay with it when others are added."""
    official = official_named(capture.about.get("official") or "")
    splits = {name: capture.splits.get(name, Split()) for name in manifests if layout.is_scored(name)}
    tests = [name for name in splits if name.startswith("test")]
    earlier = _earlier_owners(output) if len(tests) > 1 else []

    def claim(name: str) -> tuple[object, ...]:
        is_official = official is not None and name == official.test_split
        return name not in earlier, not splits[name].has_bop_targets, not is_official, layout.claim_to_targets(name)

    owner = min(tests, key=claim, default=None)
    return [
        PlannedTargets(
            name,
            "" if name == owner else f"_{name}",
            {scene["scene_id"]: split.targets.get(scene["scene_id"]) for scene in manifests[name]["scenes"]},
            name in labelled,
            official,
        )
        for name, split in splits.items()
    ]


def _earlier_owners(output: Output) -> list[str]:
    with suppress(BopkitError):
        earlier = SceneFolders(output.staging if output.is_staged else output.folder)
        if earlier.has(name := layout.targets_names("")["bop24"]):
            return earlier.splits_of_targets(name)
    return []


def listing_splits(store: SceneFolders) -> list[SceneSplit]:
    """Return the splits that targets are derived from. Of several that share their lists, that is one."""
    usual = store.official.test_split if store.official else None
    first = {
        suffix: name for name, suffix in sorted(store.targets_suffixes.items(), key=lambda pair: pair[0] != usual)[::-1]
    }
    return [split for name, split in store.splits.items() if name in first.values()]


def add_targets(split: SceneSplit, overwrite: bool, executor: Executor, warnings: list[str]) -> list[str]:
    """Write the lists that a split lacks, or with `overwrite` all but another author's. Returns their names.

    Lists that are not as bopkit derived them may be a choice of images, so they decide which images count.
    """
    store, names = split.store, split.targets_files
    existing = [name for name in names.values() if store.has(name)]
    if overwrite and existing and not split.has_own_targets:
        warnings.append(f"kept {some(existing)}, since another author's targets define the benchmark")
        overwrite = False
    scenes = [TargetedScene(folder, store.official) for folder in split.folders if folder.sensors()]
    wanted = {challenge: store.root / name for challenge, name in names.items() if overwrite or name not in existing}
    if not all((scene.folder.path / layout.scene_file("gt_info", scene.sensor)).exists() for scene in scenes):
        wanted.pop("bop19", None)
    if not wanted:
        return []
    as_derived = are_as_derived(split)
    chosen = listed_images(read_lists(store, names).values())
    if absent := chosen.keys() - split.scene_ids:
        if not overwrite or absent & split.scenes.keys():  # they may be on another disk, and would be lost
            warnings += [f"kept {some(existing)}, since scene {some(sorted(absent))} is not here"] if overwrite else []
            return []
        warnings.append(f"took scene {some(sorted(absent))}, which {split.name} no longer has, out of its targets")
    if overwrite and chosen and (as_derived or _is_no_choice(split, scenes, chosen, as_derived is None, warnings)):
        if added := sorted(split.scene_ids - chosen.keys()):
            warnings.append(f"added scene {some(added)} to the targets of {split.name}")
        chosen = {}
    if chosen:
        scenes = [
            scene._replace(listed=ListedTargets(sorted(chosen.get(scene.folder.scene_id, ())))) for scene in scenes
        ]
    elif store.official and not existing and split.name.startswith("test"):
        warnings.append(f"{store.official.titles[0]}'s own list of targets is missing, so all images were listed")
    write_targets(wanted, executor.map("Targets", scene_targets, scenes))
    if as_derived or not chosen:
        note_as_derived(split.folders[0], names)
    return [path.name for path in wanted.values()]


def _is_no_choice(
    split: SceneSplit,
    scenes: Iterable[TargetedScene],
    chosen: Mapping[int, set[int]],
    may_lack_scenes: bool,
    warnings: list[str],
) -> bool:
    """Lists without a note, as an earlier release or `pull` leaves them, are no choice if their scenes are whole."""
    left_out = {
        scene.folder.scene_id: len(
            set(SensorReader(scene.folder, scene.sensor, (), False).im_ids) - chosen.get(scene.folder.scene_id, set())
        )
        for scene in scenes
    }
    if not any(count for scene_id, count in left_out.items() if scene_id in chosen or not may_lack_scenes):
        return True
    images, files = counted(sum(left_out.values()), "image"), some(split.targets_files.values())
    warnings.append(
        f"the targets of {split.name} still leave out {images}; to list them all, delete {files} and repeat"
    )
    return False
