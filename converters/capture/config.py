"""Reading capture.toml, which says what the files of a raw capture do not."""

import datetime
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import tomli

from bopkit import schemas
from bopkit.bop.description import stated_card
from bopkit.bop.layout import find_scenes
from bopkit.codecs.text import read_text
from bopkit.converters.listing import child, require_exact_name
from bopkit.errors import BopkitError
from bopkit.geometry.poses import MM_PER_UNIT
from bopkit.storage.documents import Document
from bopkit.storage.output import require_folder

CAPTURE_FILE = "capture.toml"
_MAX_BYTES = 1 << 22
_KEYWORDS = {
    "rig",
    "direction",
    "axes",
    "protocol",
    "units",
    "unit",
    "poses",
    "robot",
    "exif_orientation",
    "measures",
    "pairing",
}  # their values ignore case
_ABOUT = ("protocol", "license", "description", "citation", "credits")


@dataclass(frozen=True, slots=True)
class Config:
    path: Path
    values: Document
    names_rig: bool = False

    @property
    def folder(self) -> Path:
        return self.path.parent

    def section(self, name: str) -> Document:
        return cast(Document, self.values.get(name, {}))

    @property
    def public_columns(self) -> set[str]:
        return set(map(column_name, self.values.get("public_columns", ())))

    def error(self, key: str, cause: str, hint: str) -> BopkitError:
        return BopkitError(cause, hint, self.path, key)

    def about(self, poses: str) -> Document:
        """Describe the capture for dataset_info.json. `poses` is their origin, unless the user states it."""
        labels = {"poses": self.values.get("labels", poses)}
        if "visibility_delta_mm" in self.values:
            labels["visibility_delta_mm"] = float(self.values["visibility_delta_mm"])
        stated = {key: self.values[key] for key in _ABOUT if self.values.get(key)}
        stated |= {"public_columns": sorted(self.public_columns)} if self.public_columns else {}
        stated |= {"card": card} if (card := stated_card(self.section("card"), self.path)) else {}
        return {"license": None, **stated, "rig": self.values["rig"], "labels": labels}

    def mm_per_unit(self, quantity: str) -> float:
        unit = self.section("units").get(quantity)
        if unit is None:
            choices = '"mm", "cm" or "m"' + (", or to the millimetres in one step" if quantity == "depth" else "")
            raise self.error(
                "[units]", f"{quantity} is not set, and bopkit does not guess units", f"Set it to {choices}."
            )
        return MM_PER_UNIT[unit] if isinstance(unit, str) else float(unit)

    def camera_section(self, sequence: str, sensor: str = "") -> Document:
        if sensor:
            return cast(Document, self.sensors(sequence)[sensor])
        return cast(Document, self.section("cameras").get(sequence, self.section("camera")))

    def has_intrinsics(self, sequence: str) -> bool:
        return bool(self.camera_section(sequence).keys() & {"fx", "fy", "cx", "cy", "distortion"})

    def sensors(self, sequence: str) -> Document:
        """Return the sections of a sequence's cameras that have a name, by that name in lower case."""
        sections = self.camera_section(sequence).get("sensors", self.section("sensors"))
        return {name.lower(): values for name, values in sections.items()}

    def refuse_depth_section(self, sequence: str, footage: str) -> None:
        """Refuse a section that only folders of images follow, since passing over it would change the labels."""
        if "depth" in self.camera_section(sequence):
            raise self.error("[camera.depth]", f"this has no effect on {sequence}, which is {footage}", "Remove it.")

    @staticmethod
    def camera_key(sensor: str) -> str:
        return f"sensors.{sensor}" if sensor else "camera"


def column_name(text: str) -> str:
    """Spell a column of sequences.csv as its table does."""
    return "_".join(text.lower().split())


def require_config(raw: Path) -> Config:
    require_folder(raw, f"Give the folder that holds {CAPTURE_FILE}.")
    if config := find_config(raw):
        return config
    hint = f"`bopkit init {raw}` writes one for you to complete."
    if find_scenes(raw):
        hint = "This looks like a BOP dataset already, which `bopkit annotate` completes."
    raise BopkitError(f"there is no {CAPTURE_FILE}", hint, raw)


def find_config(raw: Path) -> Config | None:
    """Read and validate the folder's capture.toml, if it has one."""
    path = child(raw, CAPTURE_FILE)
    if path is None:
        require_exact_name(raw, CAPTURE_FILE, (".toml", ".toml.txt"))
        return None
    if path.stat().st_size > _MAX_BYTES:
        raise BopkitError(f"the file is over the limit of {_MAX_BYTES >> 20} MB", "Poses belong in poses.csv.", path)
    try:
        values = _lower_keywords(tomli.loads(read_text(path)))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        hint = 'Put text in straight "quotes", and write paths with / and numbers with a decimal point.'
        raise BopkitError(f"not valid TOML: {error}", hint, path) from None
    if isinstance(card := values.get("card"), dict) and isinstance(card.get("date"), datetime.date):
        card["date"] = card["date"].isoformat()  # TOML's own way to write a day
    for key, value in _leaves(values):
        if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
            raise BopkitError(f"{value} is neither text nor a finite number", "Put text in quotes.", path, key)
    if fault := schemas.first_violation("capture", values):
        pointer, cause = fault
        hint = "The keys and their values are listed in docs/convert.md."
        raise BopkitError(cause, hint, path, pointer and f"at {pointer}")
    return Config(path, {"name": path.parent.resolve().name, "rig": "frames", **values}, "rig" in values)


def _lower_keywords(value: Any, is_keyword: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key: _lower_keywords(item, key in _KEYWORDS or (is_keyword and isinstance(item, str)))
            for key, item in value.items()
        }
    return value.strip().lower() if is_keyword and isinstance(value, str) else value


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key)
    else:
        yield key, value
