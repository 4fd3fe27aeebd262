"""The models that a `Writer` is given: mesh files, and the objects of opened datasets."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.values import whole_number
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.objects import declared_objects
from bopkit.converters.layouts.published import read_model
from bopkit.converters.listing import fold
from bopkit.errors import BopkitError
from bopkit.geometry.poses import MM_PER_UNIT
from bopkit.model import ObjectModel
from bopkit.storage.documents import Document
from bopkit.store.objects import StoredObject

_MODELS_HINT = 'Give {1: "mug.obj"}, or the `objects` of an opened dataset.'


def as_config(values: Document) -> Config:
    """Hold arguments to the rules of the keys of capture.toml that they are named after."""
    place = Path("bopkit.Writer")
    try:
        plain = orjson.loads(orjson.dumps(values, lambda value: value.tolist()))
    except TypeError as error:
        raise BopkitError(f"an argument cannot be stored ({error})", "Give text, numbers and lists.", place) from None
    if fault := schemas.first_violation("capture", plain):
        raise BopkitError(fault[1], "docs/writer.md lists the arguments.", place, fault[0] and f"at {fault[0]}")
    return Config(place, plain)


def read_models(models: Mapping[int, Any], unit: str | None) -> tuple[list[ObjectModel], list[str]]:
    """Read the models in their own frames and in the order of their ids, with warnings about their files."""
    if not isinstance(models, Mapping):
        raise BopkitError(f"models is a {type(models).__name__}", _MODELS_HINT)
    by_id = {whole_number("a key of models", obj_id): model for obj_id, model in models.items()}
    stored = [_from_store(obj_id, model) for obj_id, model in by_id.items() if isinstance(model, StoredObject)]
    files = {obj_id: _section(model, unit) for obj_id, model in by_id.items() if not isinstance(model, StoredObject)}
    names = {obj_id: str(values.pop("name", Path(values["model"]).stem)) for obj_id, values in files.items()}
    uses = Counter(map(fold, [*names.values(), *(model.name for model, _ in stored)]))
    sections = {
        # Many collections call every mesh textured.obj, or number them.
        name if uses[fold(name)] == 1 and not layout.is_number(name) else layout.model_file(obj_id, ""): {
            **files[obj_id],
            "id": obj_id,
        }
        for obj_id, name in names.items()
    }
    declared, warnings = declared_objects(as_config({"objects": sections})) if sections else ([], [])
    warnings += [warning for _, of_mesh in stored for warning in of_mesh]
    return sorted([*declared, *(model for model, _ in stored)], key=lambda model: model.obj_id), warnings


def _from_store(obj_id: int, stored: StoredObject) -> tuple[ObjectModel, list[str]]:
    model, warnings = read_model(stored.store, stored.obj_id, stored.name)
    shifts_mm = {entry.id: entry.shift_mm for entry in stored.store.info.objects}
    return replace(model, obj_id=obj_id, shift_mm=shifts_mm.get(stored.obj_id) or model.shift_mm), warnings


def _section(model: Any, unit: str | None) -> dict[str, Any]:
    """Spell a mesh file, or a dict that describes one, as an [objects.NAME] of capture.toml."""
    values = {"unit": unit, **(model if isinstance(model, Mapping) else {"model": model})}
    if not isinstance(path := values.get("model"), str | os.PathLike):
        raise BopkitError(f"a model is {model!r:.80}", _MODELS_HINT)
    if not os.path.isfile(path):
        raise BopkitError("there is no such mesh file", "Check the path.", path)
    if values["unit"] not in list(MM_PER_UNIT):
        cause = f"model_unit is {values['unit']!r}, and bopkit does not guess units"
        raise BopkitError(cause, 'Set it to "mm", "cm" or "m".', path)
    return values | {"model": os.path.abspath(path)}
