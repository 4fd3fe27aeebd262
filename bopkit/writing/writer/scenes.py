"""The scenes that a `Writer` has been given so far, and the capture that they make."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bopkit.bop import layout
from bopkit.bop.description import SceneEntry
from bopkit.converters.capture.config import Config
from bopkit.converters.layouts.bop.capture import carried_about
from bopkit.errors import BopkitError, some
from bopkit.geometry.cameras import Fisheye
from bopkit.labels.pinhole_version import marked_if_segmented
from bopkit.model import Capture, Frame, ObjectModel, Scene, Split
from bopkit.storage.documents import Document
from bopkit.store.base import Store
from bopkit.store.split import StoredSplit
from bopkit.writing.writer.origin import copied_split, holds_private_poses, split_of_origin, with_stored_labels
from bopkit.writing.writer.samples import AddedSample
from bopkit.writing.writer.spool import FrameSpool

_UNSOURCED = {"license": None, "rig": "writer", "labels": {"poses": "as given to bopkit.Writer"}}


@dataclass(slots=True)
class _AddedScene:
    """All that stays in memory of a scene."""

    origin: StoredSplit | None  # if it is a copy
    given: dict[str, object] = field(default_factory=dict)  # its conditions and sequence, once a frame has them
    im_ids: dict[str, set[int]] = field(default_factory=dict)  # by sensor
    is_labelled: dict[str, bool] = field(default_factory=dict)  # by sensor


class AddedScenes:
    """Holds each frame to those before it. `source` is the dataset that some scenes may be copies from."""

    def __init__(self, source: Store | None) -> None:
        self.source = source
        self._scenes: dict[tuple[str, int], _AddedScene] = {}

    @property
    def paths(self) -> set[str]:
        return {layout.scene_path(*key) for key in self._scenes}

    @property
    def has_copies(self) -> bool:
        return any(scene.origin for scene in self._scenes.values())

    def admit(self, sample: AddedSample) -> None:
        """Note a frame, or refuse it and note nothing."""
        key, frame, is_labelled = (sample.split, sample.scene_id), sample.frame, sample.frame.instances is not None
        scene = self._scenes.get(key) or _AddedScene(split_of_origin(self.source, sample) if self.source else None)
        if frame.im_id in scene.im_ids.get(frame.sensor, ()):
            raise BopkitError("this frame has been added already", "Give each frame of a camera its own im_id.")
        if scene.is_labelled.get(frame.sensor, is_labelled) != is_labelled and not layout.is_onboarding(sample.split):
            hint = "Put those without in a scene of their own. A frame that shows no object has empty lists."
            raise BopkitError("only some frames of this scene would have ground truth", hint)
        stated = {"conditions": sample.conditions, "sequence": sample.sequence}
        given = {name: value for name, value in stated.items() if value is not None}
        for name, value in given.items():
            if scene.given.get(name, value) != value:
                cause = f"{name} is {value!r}, but an earlier frame of the scene had {scene.given[name]!r}"
                raise BopkitError(cause, "That belongs to a whole scene, so begin another one.")
        scene.given = given | scene.given
        scene.im_ids.setdefault(frame.sensor, set()).add(frame.im_id)
        scene.is_labelled[frame.sensor] = is_labelled
        self._scenes[key] = scene

    def capture(self, config: Config, models: Sequence[ObjectModel], spool: FrameSpool) -> Capture:
        """Describe the dataset, once every frame is in the spool."""
        if not self._scenes:
            raise BopkitError("no frame was added, so there is no dataset", "Call `add` before the block ends.")
        scenes = [_without_frames(*key, added) for key, added in sorted(self._scenes.items())]
        groups: dict[object, list[tuple[Scene, StoredSplit | None]]] = defaultdict(list)
        for scene in scenes:
            key = scene.split, scene.scene_id
            # The scenes of a sweep's sequence share files.
            groups[scene.sequence if _entry(scene).is_of_sweep else key].append((scene, self._scenes[key].origin))
        takes = [partial(_read_take, spool, group) for group in groups.values()]
        splits = self._splits(scenes, config.values.get("private_splits", ()), spool)
        warnings = list(self._warnings(scenes, splits, config.values.get("private_splits", ())))
        return Capture(config.values["name"], self._about(config), models, takes, splits, warnings)

    def _about(self, config: Config) -> Document:
        known: Document = carried_about([self.source]) if self.source and self.has_copies else _UNSOURCED
        labels = known["labels"]
        stated = replace(config, values={**config.values, "rig": known.get("rig")}).about(labels["poses"])
        card = {key: value for about in (known, stated) for key, value in about.get("card", {}).items()}
        return {
            **known,
            **{key: value for key, value in {**stated, "card": card}.items() if value},
            "labels": {**labels, **stated["labels"]},
        }

    def _splits(self, scenes: Sequence[Scene], private: Collection[str], spool: FrameSpool) -> dict[str, Split]:
        scene_ids = defaultdict(list)
        for scene in scenes:
            scene_ids[scene.split].append(scene.scene_id)
        if unknown := sorted(set(private) - scene_ids.keys()):
            raise BopkitError(f"private_splits names {some(unknown)}", f"The frames went to {some(scene_ids, 20)}.")
        splits, source = {}, self.source
        for name, ids in scene_ids.items():
            origins = {scene_id: origin for scene_id in ids if (origin := self._scenes[name, scene_id].origin)}
            split = copied_split(name, origins, scenes) if origins else Split()
            is_private = split.is_private or name in private
            if source and not is_private:
                is_private = any(holds_private_poses(source, name, spool.frames(name, scene_id)) for scene_id in ids)
            splits[name] = replace(split, is_private=is_private)
        return splits

    def _warnings(self, scenes: Sequence[Scene], splits: dict[str, Split], private: Collection[str]) -> Iterator[str]:
        stored = self.source.splits if self.source else {}
        for name, split in splits.items():
            if split.is_private and name not in private and not (name in stored and stored[name].is_private):
                yield f"{name} is private, since it holds ground truth that is private in the source"
        for name in dict.fromkeys(scene.split for scene in scenes if self._has_lost_grid(scene, splits[scene.split])):
            reason = "its scenes no longer fill the source's grid of conditions"
            if not self.has_copies:
                reason = "only a source can say which of its scenes show the same poses; give the Writer a `source`"
            yield f"{name} is no longer a whole sweep, since {reason}"

    def _has_lost_grid(self, scene: Scene, split: Split) -> bool:
        origin = self._scenes[scene.split, scene.scene_id].origin
        return not split.grid and bool(origin.manifest.grid if origin else _entry(scene).is_of_sweep)


def _without_frames(split: str, scene_id: int, added: _AddedScene) -> Scene:
    stored = (added.origin.scenes if added.origin else {}).get(scene_id) or SceneEntry(scene_id, 0, {})
    scene = Scene(split, scene_id, stored.sequence or layout.scene_path(split, scene_id), (), stored.conditions)
    return replace(scene, extras=stored.extras, **added.given)  # type: ignore[arg-type]


def _entry(scene: Scene) -> SceneEntry:
    return SceneEntry(scene.scene_id, 0, dict(scene.conditions))


def _with_marked_masks(frame: Frame) -> Frame:
    """Let a fisheye's pinhole version keep the visible masks that were given."""
    if frame.instances and isinstance(frame.camera, Fisheye):
        return replace(frame, instances=tuple(map(marked_if_segmented, frame.instances)))
    return frame


def _read_take(spool: FrameSpool, group: Sequence[tuple[Scene, StoredSplit | None]]) -> list[Scene]:
    scenes = []
    for scene, origin in group:
        entry = _entry(scene)
        frames = [
            replace(_with_marked_masks(frame), depth_mode=entry.depth_mode, brightness=entry.brightness)
            for frame in spool.frames(scene.split, scene.scene_id)
        ]
        if origin:
            frames = [with_stored_labels(origin, scene.scene_id, frame, spool) for frame in frames]
        scenes.append(replace(scene, frames=frames))
    return scenes
