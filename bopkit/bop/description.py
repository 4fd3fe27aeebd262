"""What describes a BOP dataset: dataset_info.json, the split manifests and models_info.json."""

import datetime
import math
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct, structs

from bopkit import schemas
from bopkit.bop import layout
from bopkit.errors import BopkitError, DataError, located
from bopkit.model import Split
from bopkit.storage.documents import Document, as_struct, read_json
from bopkit.storage.files import StrPath
from bopkit.version import FORMAT_VERSION

SWEEP_AXES = ("brightness", "rgb", "depth_mode")
AUTO_EXPOSURE = "AE"  # a sweep's `rgb` condition
REFERENCE_BRIGHTNESS = 50  # the light under which a sweep is labelled, and its labels are measured
_TEXTS = ("name", "license", "description", "citation", "credits", "rig", "protocol")
_SCENE_KEYS = ("scene_id", "samples", "sequence", "conditions")


class LabelMethod(Struct, frozen=True):
    """How a dataset's labels were made."""

    poses: str = ""
    masks: str = ""
    visibility_delta_mm: int | float | None = None
    images: str = ""  # what was changed in them

    @property
    def delta_mm(self) -> float:
        return layout.DEFAULT_DELTA_MM if self.visibility_delta_mm is None else self.visibility_delta_mm


class ObjectEntry(Struct, frozen=True):
    """An object's name, and what centring added to the vertices of its source mesh."""

    id: int
    name: str
    shift_mm: tuple[int | float, int | float, int | float] | None = None


def reference_brightness(levels: Iterable[int]) -> int:
    """Choose the light that is nearest to `REFERENCE_BRIGHTNESS`, and of two the dimmer."""
    return min(levels, key=lambda level: (abs(level - REFERENCE_BRIGHTNESS), level))


class CardTexts(Struct, frozen=True):
    """What only a dataset's authors can say on its card. An empty value has not been stated."""

    version: str = ""
    date: str = ""
    url: str = ""
    authors: tuple[str, ...] = ()
    sensor: str = ""
    collection: str = ""
    splitting: str = ""
    evaluation: str = ""
    intended_use: str = ""
    limitations: str = ""
    consent: str = ""

    def __post_init__(self) -> None:
        try:
            if self.date:
                datetime.date.fromisoformat(self.date)
        except ValueError:
            raise DataError(f"there is no day {self.date}", "Give the card's date as YEAR-MONTH-DAY.") from None


def stated_card(values: Document, path: StrPath) -> Document:
    """Check the `card` that a user gives in this file, and return the values that are not empty."""
    hint = 'Write it as docs/card.md shows, with a version like "1.0.0", a date like "2026-05-01" and an http(s) URL.'
    schemas.require("dataset_info", {"card": values}, path, hint)
    with located(path):
        as_struct(values, CardTexts)
    return {key: value for key, value in values.items() if value}


def joined_cards(cards: Mapping[str, CardTexts]) -> Document:
    """Make one card of several datasets', by their names. A text that they do not share says whose it is."""
    joined: dict[str, Any] = {}
    for key in CardTexts.__struct_fields__:
        values = {name: getattr(card, key) for name, card in cards.items()}
        if len(distinct := set(values.values())) == 1:
            joined[key] = distinct.pop()
        elif key == "authors":
            joined[key] = tuple(dict.fromkeys(author for authors in values.values() for author in authors))
        elif key not in ("version", "date", "url"):
            joined[key] = "\n\n".join(f"{name}: {text or 'not stated.'}" for name, text in values.items())
    return {key: value for key, value in joined.items() if value}


class DatasetInfo(Struct, frozen=True):
    """The content of dataset_info.json. Of another tool's file, only the texts, the card and what is private count."""

    name: str
    format_version: int | None = None
    license: str | None = None
    description: str = ""
    citation: str = ""
    credits: str = ""
    rig: str = ""
    protocol: str = ""
    card: CardTexts = CardTexts()
    labels: LabelMethod = LabelMethod()
    private_splits: tuple[str, ...] = ()
    public_columns: tuple[str, ...] = ()  # conditions that go out even if they look personal
    objects: tuple[ObjectEntry, ...] = ()
    document: dict[str, Any] = {}  # as stored, so that a rewrite loses no key

    @classmethod
    def of(cls, document: Document, default_name: str) -> "DatasetInfo":
        """Type a document that keeps to the schema."""
        known = document
        if "format_version" not in document:
            known = {key: document[key] for key in _TEXTS if isinstance(document.get(key), str)}
            known |= {key: document.get(key, ()) for key in ("private_splits", "public_columns")}
            known["card"] = document.get("card", {})
        return as_struct({"name": default_name, **known, "document": document}, cls)

    @property
    def is_ours(self) -> bool:
        """Whether bopkit wrote the dataset, so that its conventions hold."""
        return self.format_version is not None


class SceneEntry(Struct, frozen=True):
    """What a split's manifest says of one scene. `samples` counts image ids, however many cameras saw each."""

    scene_id: int
    samples: int
    conditions: dict[str, str | int | float | bool | None]
    sequence: str | None = None
    extras: dict[str, Any] = {}  # the further keys, such as an ego scene's alignment

    @property
    def is_of_sweep(self) -> bool:
        """Whether it shows a sequence under one light and setting, so that it shares poses with other scenes."""
        return isinstance(self.conditions.get("brightness"), int) and "rgb" in self.conditions

    @property
    def brightness(self) -> int | None:
        return level if self.is_of_sweep and isinstance(level := self.conditions["brightness"], int) else None

    @property
    def depth_mode(self) -> int | None:
        return mode if isinstance(mode := self.conditions.get("depth_mode"), int) else None


class SweepGrid(Struct, frozen=True):
    """A sweep's promise that each sequence has one scene for every combination of these conditions."""

    sequences: str
    brightness: list[int]
    rgb: list[str]
    depth_mode: list[int]
    within: str | None = None  # the split that has every sample of this one
    shares_settings: bool = False

    def narrowed(self, split: str, kept: Mapping[str, Iterable[SceneEntry]]) -> Document | None:
        """Return the grid of the scenes that are `kept`, by split, or None if they no longer form one."""
        cells = _cells(kept[split])
        sequences, *values = ({cell[place] for cell in cells} for place in range(1 + len(SWEEP_AXES)))
        if len(cells) != math.prod(map(len, (sequences, *values))):
            return None
        grid = structs.asdict(self)
        for axis, left in zip(SWEEP_AXES, values, strict=True):
            grid[axis] = [value for value in grid[axis] if value in left]
        is_outside = self.within is not None and self.within in kept and not cells <= _cells(kept[self.within])
        return {**grid, "within": None} if is_outside else grid


def _cells(scenes: Iterable[SceneEntry]) -> set[tuple[object, ...]]:
    return {(scene.sequence, *map(scene.conditions.get, SWEEP_AXES)) for scene in scenes}


class TargetsRecord(Struct, frozen=True):
    """Which files list a split's targets, and where they are from."""

    suffix: str  # what the files add to BOP's names
    copied: bool = False  # from another author's dataset, so that they cannot be derived again


class SplitManifest(Struct, frozen=True):
    """The content of splits/NAME.json."""

    name: str
    samples: int = 0
    scenes: tuple[SceneEntry, ...] = ()
    title: str = ""
    grid: SweepGrid | None = None
    private_ground_truth: bool = False
    targets: TargetsRecord | None = None
    document: dict[str, Any] = {}  # as stored; empty for a split without the file

    @property
    def has_copied_targets(self) -> bool:
        return self.targets is not None and self.targets.copied

    @classmethod
    def of(cls, document: Document) -> "SplitManifest":
        """Type a document that keeps to the schema."""
        scenes = [
            {**scene, "extras": {key: value for key, value in scene.items() if key not in _SCENE_KEYS}}
            for scene in document["scenes"]
        ]
        return as_struct({**document, "scenes": scenes, "document": document}, cls)


def manifest_document(name: str, split: Split, scenes: list[Document]) -> Document:
    """Make the content of splits/NAME.json. Each of `scenes` has the keys of a `SceneEntry`."""
    return {
        "name": name,
        "title": split.title or name,
        **({"grid": split.grid} if split.grid else {}),
        **({"private_ground_truth": True} if split.is_private else {}),
        "samples": sum(scene["samples"] for scene in scenes),
        "scenes": sorted(scenes, key=lambda scene: scene["scene_id"]),
    }


def require_known_format(document: object, path: StrPath) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise BopkitError(f"format version {version} is newer than this bopkit", "Upgrade bopkit.", path)


def read_models_info(path: StrPath) -> dict[int, Document]:
    """Read the entries of a models_info.json, by object id."""
    return {int(obj_id): entry for obj_id, entry in read_json(path, "models_info").items()}
