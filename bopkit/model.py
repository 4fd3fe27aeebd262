"""The classes in which a converter describes a capture, for bopkit to write as a dataset.

They are frozen and picklable. Lengths are in millimetres, and cameras have OpenCV's axes: x right, y down, z forward.
A transform `a_T_b` is a (4, 4) array that takes points from the frame b to the frame a.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, Protocol, TypeVar

from cachetools import LRUCache, cached

from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask
from bopkit.geometry.mesh import Mesh

Conditions = Mapping[str, str | int | float | bool | None]
Item = TypeVar("Item")
_RECENT_BYTES = 30 << 20


class Image(ABC):
    """An image that is read only when it is needed.

    Subclasses are frozen dataclasses whose fields determine the pixels. Equal images are written once
    and hard-linked, and an image whose fields have not changed since the last run is not written again.
    """

    @property
    @abstractmethod
    def suffix(self) -> str:
        """The extension that goes with `encoded()`, such as ".png"."""

    @property
    def copied_bytes(self) -> int | None:
        """The file's size, if `encoded()` only copies a file."""
        return None

    @abstractmethod
    def encoded(self) -> bytes:
        """Return the content of the file to write."""

    @abstractmethod
    def decode(self) -> Array:
        """Return (H, W, 3) RGB or (H, W) grey pixels, or (H, W) uint16 steps of depth."""

    def pixels(self) -> Array:
        """Return `decode()`, which is cached briefly because labels and derived images ask for the same one."""
        return _recent_pixels(self)


@cached(LRUCache(_RECENT_BYTES, getsizeof=lambda pixels: min(pixels.nbytes, _RECENT_BYTES // 3)), lock=Lock())
def _recent_pixels(image: Image) -> Array:
    return image.decode()


class MaskSource(Protocol):
    """A mask that is read only when it is needed. Like an `Image`, it must be a frozen dataclass."""

    def mask(self) -> Mask:
        """Return the mask, which has the (H, W) of its frame."""


@dataclass(frozen=True, slots=True)
class Instance:
    """One object in one frame.

    Masks and `info` are labels that come with the data. Each is kept in place of the one that bopkit would derive.

    Attributes:
        obj_id: The id of its `ObjectModel`.
        cam_T_model: Its (4, 4) pose in millimetres, from the frame of its mesh.
        mask_visib: The part of it that can be seen.
        mask: All of it, hidden or not.
        info: Its entry in scene_gt_info.json.
        extras: Further keys for scene_gt.json.
        mask_follows_pose: Whether `mask_visib` was made with the pose's help, and so is no evidence for the pose.
    """

    obj_id: int
    cam_T_model: Floats
    mask_visib: MaskSource | None = None
    mask: MaskSource | None = None
    info: Mapping[str, Any] | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    mask_follows_pose: bool = False

    def __post_init__(self) -> None:
        if (shape := getattr(self.cam_T_model, "shape", None)) != (4, 4):
            found = f"is a {type(self.cam_T_model).__name__}" if shape is None else f"has the shape {shape}"
            raise DataError(f"cam_T_model of object {self.obj_id} {found}", "Give a NumPy array of the shape (4, 4).")


@dataclass(frozen=True, slots=True)
class MaskSlot:
    """Where a raw capture keeps the masks of a frame, and the image that they are drawn on."""

    sequence: Path
    sensor: str
    stem: str
    image: Image  # as the lens saw it
    camera: Camera
    distortion: tuple[float, ...] = ()  # OpenCV's


@dataclass(frozen=True, slots=True)
class Frame:
    """What one camera saw at one moment. Its images and masks all have the camera's (H, W).

    Attributes:
        im_id: The image's id in its scene.
        camera: The camera's size and intrinsics.
        images: The images by modality: "rgb", "gray" or "depth".
        instances: The objects in view, or None if the frame has no ground truth.
        depth_scale: The millimetres in each step of the depth image.
        sensor: BOP's camera suffix, without the underscore.
        cam_T_world: The (4, 4) extrinsics, in millimetres.
        depth_mode: The depth mode of a sweep. Label accuracy is measured for each.
        extras: Further keys for scene_camera.json.
        brightness: The light of a sweep, in percent.
        mask_slot: Where `segment` puts the frame's masks. Only the built-in rigs set it.
    """

    im_id: int
    camera: Camera
    images: Mapping[str, Image]
    instances: tuple[Instance, ...] | None
    depth_scale: float = 1.0
    sensor: str = ""
    cam_T_world: Floats | None = None
    depth_mode: int | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    brightness: int | None = None
    mask_slot: MaskSlot | None = None


@dataclass(frozen=True, slots=True)
class Scene:
    """The frames of one scene folder, `split/scene_id`, and the conditions under which they were captured.

    Attributes:
        split: The name of its split, such as "train".
        scene_id: Its id in that split.
        sequence: The name of the raw sequence that it comes from.
        frames: A frame for each camera at each moment.
        conditions: What it can be selected and scored by, such as {"light": "dim"}.
        warnings: Sentences for the user, such as which files were not read.
        extras: Further keys for its entry in the manifest.
    """

    split: str
    scene_id: int
    sequence: str
    frames: Sequence[Frame]
    conditions: Conditions = field(default_factory=dict)
    warnings: Sequence[str] = ()
    extras: Mapping[str, Any] = field(default_factory=dict)


# Reads the scenes of one recording, in a worker process. Scenes of one take may share images.
Take = Callable[[], Sequence[Scene]]


@dataclass(frozen=True, slots=True)
class ContinuousSymmetry:
    """The object looks the same after any turn about the (3,) `axis` through the (3,) point `offset_mm`."""

    axis: Floats
    offset_mm: Floats


@dataclass(frozen=True, slots=True)
class ObjectModel:
    """An object's mesh and symmetries, in millimetres and in the frame that its `cam_T_model` starts from.

    Attributes:
        obj_id: Its id in the dataset.
        name: Its name in dataset_info.json.
        mesh: The mesh that labels are rendered from.
        symmetries_discrete: The (4, 4) transforms that leave it looking the same.
        symmetries_continuous: The axes about which any turn does.
        shift_mm: What centring added to the source's vertices.
        eval_mesh: The mesh for scoring. Without one, `mesh` is resampled.
        is_transparent: Whether the depth sensor sees through it, so that depth is no evidence of its pose.
    """

    obj_id: int
    name: str
    mesh: Mesh
    symmetries_discrete: tuple[Floats, ...] = ()
    symmetries_continuous: tuple[ContinuousSymmetry, ...] = ()
    shift_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    eval_mesh: Mesh | None = None
    is_transparent: bool = False


@dataclass(frozen=True, slots=True)
class ListedTargets:
    """What an existing dataset lists as the targets of one scene."""

    im_ids: Sequence[int]
    counts: Mapping[int, Mapping[int, int]] | None = None  # by image and object; without them, gt_info tells
    is_copied: bool = False  # from another author


@dataclass(frozen=True, slots=True)
class Split:
    """What a split's manifest says about it besides its scenes.

    Attributes:
        title: Its name as people read it.
        grid: The grid of a sweep.
        is_private: Whether its ground truth is never sharded.
        targets: The targets that are listed, by scene. Other scenes have every image listed.
        has_bop_targets: Whether its targets had BOP's own file names in the source.
    """

    title: str = ""
    grid: Mapping[str, Any] | None = None
    is_private: bool = False
    targets: Mapping[int, ListedTargets] = field(default_factory=dict)
    has_bop_targets: bool = False


@dataclass(frozen=True, slots=True)
class NewIds:
    """The ids that a dataset's scenes and objects have in a dataset that is made from it."""

    scenes: dict[tuple[str, int], int]  # of those that are kept, by split and scene id
    objects: Mapping[int, int]  # of those whose mesh is unchanged


@dataclass(frozen=True, slots=True)
class Capture:
    """All that a converter found. Each of the `takes` is called in a worker process, and returns its scenes.

    Attributes:
        name: The dataset's name.
        about: The entries of dataset_info.json, such as the license, rig, labels and description.
        objects: The meshes that instances refer to.
        takes: A function for each recording, which takes no arguments and can be pickled.
        splits: The splits that need more than a name.
        warnings: Sentences for the user, such as which files were not read.
        required_splits: The splits that the user named, so that a misspelt one is noticed.
        identities: The content of scene_ids.json, which the next conversion reads.
        bop_sources: The BOP datasets that it is read from, each with the scene folders used. They are checked first.
        is_strided: Whether the converter has followed `Options.stride` itself, to save work.
        new_ids: For each dataset that it copies, the ids that its scenes and objects get.
    """

    name: str
    about: Mapping[str, Any]
    objects: Sequence[ObjectModel]
    takes: Sequence[Take]
    splits: Mapping[str, Split] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    required_splits: frozenset[str] = frozenset()
    identities: Mapping[str, Any] | None = None
    bop_sources: Mapping[Path, Sequence[Path]] = field(default_factory=dict)
    is_strided: bool = False
    new_ids: Mapping[Path, NewIds] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Options:
    """What the user asks of one conversion.

    Attributes:
        settling_check: Whether to check that a sweep's camera had settled.
        undistort: Whether the pinhole version of fisheye frames is written too.
        jpeg: Whether colour images are written as JPEG, whatever the converter gives.
        dataset: The output, whose sequences keep the ids and splits that they have in it.
        stride: Every so many frames are kept; see `Capture.is_strided`.
    """

    settling_check: bool = True
    undistort: bool = False
    jpeg: bool = False
    dataset: Path | None = None
    stride: int = 1


class Survey(Protocol):
    """A survey measures many inputs in parallel for a converter, and remembers the results between runs."""

    def __call__(
        self, stage: str, measure: Callable[[Item], Any], items: Sequence[Item], frames_each: int = 1
    ) -> list[Any]:
        """Return `measure` of each item. It is a module-level function or a partial of one, and gives JSON values."""

    @property
    def keep(self) -> Callable[[Image], None]:
        """`measure` may call this on an image whose source it has just decoded, to spare the writer that work."""


def condition_key(value: object) -> str:
    """Return one key for every spelling of a condition's value. sequences.csv says "yes" where JSON says "true"."""
    text = str(value).lower()
    return {"true": "yes", "false": "no"}.get(text, text)
