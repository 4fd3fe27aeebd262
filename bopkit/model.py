"""What converters read and the writer writes. Frozen, picklable, in millimetres and OpenCV axes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, Protocol, TypeVar

from cachetools import LRUCache, cached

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
    def encoded(self) -> bytes: ...

    @abstractmethod
    def decode(self) -> Array: ...

    def pixels(self) -> Array:
        """`decode()`, remembered briefly because labels and derived images ask for the same one."""
        return _recent_pixels(self)


@cached(LRUCache(_RECENT_BYTES, getsizeof=lambda pixels: min(pixels.nbytes, _RECENT_BYTES // 3)), lock=Lock())
def _recent_pixels(image: Image) -> Array:
    return image.decode()


class MaskSource(Protocol):
    """A mask that is read only when it is needed. A frozen dataclass, like `Image`."""

    def mask(self) -> Mask: ...


@dataclass(frozen=True, slots=True)
class Instance:
    obj_id: int
    cam_T_model: Floats
    # Labels that come with the data. Each is kept in place of the one that bopkit would derive.
    mask_visib: MaskSource | None = None
    mask: MaskSource | None = None
    info: Mapping[str, Any] | None = None  # the entry in scene_gt_info.json
    extras: Mapping[str, Any] = field(default_factory=dict)  # further keys for scene_gt.json


@dataclass(frozen=True, slots=True)
class Frame:
    im_id: int
    camera: Camera
    images: Mapping[str, Image]  # by modality: "rgb", "gray", "depth"
    instances: tuple[Instance, ...] | None  # None: the frame has no ground truth
    depth_scale: float = 1.0  # millimetres for each step of the depth image
    sensor: str = ""  # BOP's camera suffix, without the underscore
    cam_T_world: Floats | None = None
    depth_mode: int | None = None  # of a sweep; label accuracy is measured for each
    extras: Mapping[str, Any] = field(default_factory=dict)  # further keys for scene_camera.json


@dataclass(frozen=True, slots=True)
class Scene:
    split: str
    scene_id: int
    sequence: str  # the name of the raw sequence it comes from
    frames: Sequence[Frame]
    conditions: Conditions = field(default_factory=dict)
    warnings: Sequence[str] = ()
    extras: Mapping[str, Any] = field(default_factory=dict)  # further keys for its entry in the manifest


# Reads the scenes of one recording, in a worker process. Scenes of one take may share images.
Take = Callable[[], Sequence[Scene]]


@dataclass(frozen=True, slots=True)
class ContinuousSymmetry:
    axis: Floats
    offset_mm: Floats


@dataclass(frozen=True, slots=True)
class ObjectModel:
    obj_id: int
    name: str
    mesh: Mesh
    symmetries_discrete: tuple[Floats, ...] = ()  # 4x4
    symmetries_continuous: tuple[ContinuousSymmetry, ...] = ()
    shift_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)  # what centring added to the source's vertices
    eval_mesh: Mesh | None = None  # for scoring; resampled from `mesh` if there is none


@dataclass(frozen=True, slots=True)
class Split:
    title: str = ""
    grid: Mapping[str, Any] | None = None  # of a sweep
    is_private: bool = False  # its ground truth is never sharded


@dataclass(frozen=True, slots=True)
class Capture:
    name: str
    about: Mapping[str, Any]  # for dataset_info.json: license, rig, labels, description and the like
    objects: Sequence[ObjectModel]
    takes: Sequence[Take]
    splits: Mapping[str, Split] = field(default_factory=dict)  # only those that need more than a name
    warnings: Sequence[str] = ()
    required_splits: frozenset[str] = frozenset()  # named by the user, so that a misspelt one is noticed


@dataclass(frozen=True, slots=True)
class Options:
    """What the user asks of one conversion."""

    settling_check: bool = True  # of a sweep
    undistort: bool = True  # write the pinhole version of fisheye frames too
    jpeg: bool = False  # for fisheye frames and their pinhole version


class Survey(Protocol):
    """Lets a converter measure many inputs in parallel, with the results remembered between runs."""

    def __call__(
        self, stage: str, measure: Callable[[Item], Any], items: Sequence[Item], frames_each: int = 1
    ) -> list[Any]:
        """`measure` is a module-level function or a partial of one, and returns plain JSON values."""

    @property
    def keep(self) -> Callable[[Image], None]:
        """For `measure` to call on an image whose source it has just decoded, so the writer need not again."""


def condition_key(value: object) -> str:
    """The same for each way to type a condition's value. Cards and sequences.csv say "yes" where JSON says "true"."""
    text = str(value).lower()
    return {"true": "yes", "false": "no"}.get(text, text)
