"""The [objects] of capture.toml."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop.models import centred
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.sequences import SEQUENCES_FILE, RawSequence
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.listing import fold
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import MM_PER_UNIT, is_rotation, rigid
from bopkit.model import ContinuousSymmetry, ObjectModel
from bopkit.storage.documents import Document


@dataclass(frozen=True, slots=True)
class ObjectIndex:
    """What reading poses needs to know of the objects, without their meshes."""

    ids: Mapping[str, int]  # by folded name, and by the id as text
    names: Mapping[int, str]
    source_T_model: Mapping[int, Floats]  # from the centred model to the frame that the user's mesh is in

    @classmethod
    def of(cls, models: Sequence[ObjectModel]) -> "ObjectIndex":
        return cls(
            {key: model.obj_id for model in models for key in (str(model.obj_id), fold(model.name))},
            {model.obj_id: model.name for model in models},
            {model.obj_id: rigid(translation=np.negative(model.shift_mm)) for model in models},
        )

    def find(self, name_or_id: str) -> int | None:
        return self.ids.get(fold(name_or_id))

    def id_of(self, name: str) -> int:
        return self.ids[fold(name)]

    def unknown(self, name: object, path: Path | None, place: str = "") -> DataError:
        return DataError(
            f"{name!r} is not an object", f"capture.toml has {some(self.names.values(), 20)}.", path, place
        )


def read_objects(config: Config) -> tuple[list[ObjectModel], list[str]]:
    """Read the centred models in the order of their ids, and warnings about their files."""
    models, warnings = declared_objects(config)
    return list(map(centred, models)), warnings


def declared_objects(config: Config) -> tuple[list[ObjectModel], list[str]]:
    """Read the models like `read_objects`, but leave each in the frame of its file."""
    sections = config.section("objects")
    if not sections:
        raise config.error("[objects]", "no object is declared", "Add [objects.NAME] with an id and a model.")
    owners: dict[str, str] = {}
    for name, values in sections.items():
        for key in {str(int(values["id"])), fold(name)}:
            if (other := owners.setdefault(key, name)) != name:
                cause = f"{key} could mean {other} or {name}"
                raise config.error(f"[objects.{name}]", cause, "Give each object its own name and id.")
    read = [_read_object(config, name, values) for name, values in sections.items()]
    models = sorted((model for model, _ in read), key=lambda model: model.obj_id)
    return models, [warning for _, warnings in read for warning in warnings]


def _read_object(config: Config, name: str, values: Document) -> tuple[ObjectModel, list[str]]:
    key = f"[objects.{name}]"
    path = config.folder / values["model"].replace("\\", "/")
    if not path.is_file():
        hint = "Give its path from the folder of capture.toml, with forward slashes."
        raise config.error(key, f"there is no model at {values['model']!r}", hint)
    mesh, warnings = read_mesh(path, MM_PER_UNIT[values["unit"]] if "unit" in values else config.mm_per_unit("model"))
    discrete = [
        read_transform(config, f"{key} symmetries_discrete", numbers)
        for numbers in values.get("symmetries_discrete", ())
    ]
    continuous = [
        ContinuousSymmetry(np.array(symmetry["axis"], float), np.array(symmetry.get("offset", (0, 0, 0)), float))
        for symmetry in values.get("symmetries_continuous", ())
    ]
    if not all(symmetry.axis.any() for symmetry in continuous):
        raise config.error(f"{key} symmetries_continuous", "an axis is zero", "Give its direction, such as [0, 0, 1].")
    symmetries, is_transparent = (tuple(discrete), tuple(continuous)), values.get("transparent", False)
    return ObjectModel(int(values["id"]), name, mesh, *symmetries, is_transparent=is_transparent), warnings


def read_transform(config: Config, key: str, numbers: Sequence[Any]) -> Floats:
    """Read a rigid transform given as 16 numbers, row by row."""
    transform = np.array(numbers, float).reshape(4, 4)
    if not np.allclose(transform[3], (0, 0, 0, 1)):
        raise config.error(key, "the last four numbers are not 0, 0, 0, 1", "Write the matrix row by row.")
    if not is_rotation(transform[:3, :3]):
        raise config.error(key, "the upper left 3x3 is not a rotation", "Take out any scale or reflection.")
    return transform


def named_objects(config: Config, objects: ObjectIndex, sequence: RawSequence) -> list[int]:
    cell = sequence.conditions.get("object")
    text = "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if (obj_id := objects.find(text)) is not None:  # a name may hold a +
        return [obj_id]
    ids = []
    for name in filter(None, map(str.strip, text.split("+"))):
        if (obj_id := objects.find(name)) is None or obj_id in ids:
            cause = f"object {name!r} is {'not in capture.toml' if obj_id is None else 'named twice'}"
            hint = f"In the column `object`, name any of {some(objects.names.values())}, with + between them."
            raise DataError(cause, hint, config.folder / SEQUENCES_FILE, f"sequence {sequence.name}")
        ids.append(obj_id)
    return ids
