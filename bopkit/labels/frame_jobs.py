"""Which files a frame has in a dataset, and what each is made from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bopkit.bop import layout
from bopkit.model import Frame
from bopkit.storage.digest import digest


class Target(NamedTuple):
    path: str  # from the dataset's root
    recipe: str


class LabelRecipes(NamedTuple):
    silhouettes: str
    labels: str
    masks: tuple[tuple[str, int, str], ...]  # kind, instance and recipe


@dataclass(frozen=True, slots=True)
class FrameJob:
    scene_path: str
    frame: Frame
    image_recipes: Mapping[str, str]  # by modality
    recipes: LabelRecipes

    def image_name(self, modality: str) -> str:
        frame = self.frame
        return layout.image_file(modality, frame.sensor, frame.im_id, frame.images[modality].suffix)

    def mask_path(self, kind: str, index: int) -> str:
        return f"{self.scene_path}/{layout.mask_file(kind, self.frame.sensor, self.frame.im_id, index)}"

    def image_targets(self) -> Iterator[tuple[str, Target]]:
        for modality, recipe in self.image_recipes.items():
            yield modality, Target(f"{self.scene_path}/{self.image_name(modality)}", recipe)

    def mask_targets(self) -> Iterator[tuple[str, int, Target]]:
        for kind, index, recipe in self.recipes.masks:
            yield kind, index, Target(self.mask_path(kind, index), recipe)

    def targets(self) -> Iterator[Target]:
        yield from (target for _, target in self.image_targets())
        yield from (target for _, _, target in self.mask_targets())


def plan_frames(frames: Sequence[tuple[str, Frame]], shapes: Mapping[int, str], delta_mm: float) -> list[FrameJob]:
    """Each frame comes with its scene's path. `shapes` has a digest of each object's geometry."""
    # A sweep has hundreds of frames with the very same poses and images.
    distinct = {id(image): image for _, frame in frames for image in frame.images.values()}
    image_recipes = {identity: digest(image) for identity, image in distinct.items()}
    known: dict[tuple[Any, ...], LabelRecipes] = {}
    jobs = []
    for scene_path, frame in frames:
        images = {modality: image_recipes[id(image)] for modality, image in frame.images.items()}
        depth = images.get("depth"), frame.depth_scale, frame.depth_mode, delta_mm
        key = id(frame.instances), frame.camera, depth
        if key not in known:
            known[key] = _label_recipes(frame, shapes, depth)
        jobs.append(FrameJob(scene_path, frame, images, known[key]))
    return jobs


def _label_recipes(frame: Frame, shapes: Mapping[int, str], depth: object) -> LabelRecipes:
    instances = frame.instances or ()
    silhouettes = digest(frame.camera, [(shapes.get(each.obj_id), each.obj_id, each.cam_T_model) for each in instances])
    labels = digest(silhouettes, depth, [(each.mask, each.mask_visib, each.info) for each in instances])
    masks = tuple(
        (kind, index, digest(kind, source) if (source := getattr(instance, kind)) else f"{rendered}.{index}")
        for kind, rendered in (("mask", silhouettes), ("mask_visib", labels))
        for index, instance in enumerate(instances)
    )
    return LabelRecipes(silhouettes, labels, masks)
