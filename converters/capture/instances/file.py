"""Reading and writing instances.json, which has a line for each frame so that people can edit and compare it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import orjson
from msgspec.structs import replace

from bopkit import schemas
from bopkit.converters.capture.instances.checks import MeshChecks, is_same
from bopkit.converters.capture.instances.records import InstanceRecord, Matrix, SequenceLabels, SuppliedEdit
from bopkit.converters.capture.objects import ObjectIndex
from bopkit.converters.listing import child, fold, require_exact_name
from bopkit.errors import DataError, located, some
from bopkit.geometry.poses import is_rotation
from bopkit.model import ObjectModel
from bopkit.storage.documents import as_struct, parse_json, read_json_bytes

INSTANCES_FILE = "instances.json"
_FORMAT = {"format_version": 1}
_LINE_EACH = ("supplied", "instances", "key_frames", "frames")
Record = TypeVar("Record", InstanceRecord, SuppliedEdit)
Value = TypeVar("Value")


def labels_file(folder: Path) -> Path:
    require_exact_name(folder, INSTANCES_FILE, (".json.txt", ".json.json"))
    return child(folder, INSTANCES_FILE) or folder / INSTANCES_FILE


def read_labels(folder: Path, models: Sequence[ObjectModel]) -> SequenceLabels:
    """Read a sequence's file, if it has one. Objects get their present names, and each instance gets an id."""
    path = labels_file(folder)
    if not path.exists():
        return SequenceLabels()
    document = parse_json(read_json_bytes(path), path)
    schemas.require("instances", document, path, "Correct it. The file is described in docs/label.md.")
    with located(path):
        labels = as_struct(document, SequenceLabels)
        ids = [record.id for record in labels.instances if record.id]
        if len(set(ids)) < len(ids):
            raise DataError("two instances have one id", "Remove the id of the one that you copied.")
        objects, meshes = ObjectIndex.of(models), MeshChecks(models)
        free_ids = count(max([0, *ids]) + 1)
        instances = [
            replace(
                _normalised(record, objects, meshes), id=record.id or next(free_ids), frames=_by_stem(record.frames)
            )
            for record in labels.instances
        ]
        dropped = tuple((fold(first), fold(last)) for first, last in labels.dropped)
        return SequenceLabels(
            dropped, tuple(_normalised(edit, objects, meshes) for edit in labels.supplied), tuple(instances)
        )


def _normalised(record: Record, objects: ObjectIndex, meshes: MeshChecks) -> Record:
    matrices = {f"key frame {stem}": key.cam_T_model for stem, key in record.key_frames.items()}
    if isinstance(record, InstanceRecord):
        matrices |= {f"frame {stem}": label.cam_T_model for stem, label in record.frames.items() if label.cam_T_model}
        matrices |= {"world_T_model": record.world_T_model} if record.world_T_model else {}
    _require_rigid(record.object, matrices)
    return replace(record, object=_present_name(record, objects, meshes), key_frames=_by_stem(record.key_frames))


def _require_rigid(name: str, matrices: Mapping[str, Matrix]) -> None:
    transforms = np.reshape(list(matrices.values()), (-1, 4, 4))
    is_rigid = is_rotation(transforms[:, :3, :3]) & np.isclose(transforms[:, 3], (0, 0, 0, 1)).all(axis=1)
    for row in np.flatnonzero(~is_rigid)[:1]:
        hint = "Write it row by row, with no scale or reflection, so that it ends in 0, 0, 0, 1."
        raise DataError("this is not a rigid transform", hint, place=f"{list(matrices)[row]} of {name}")


def _present_name(record: Record, objects: ObjectIndex, meshes: MeshChecks) -> str:
    """Find the object by its name, unless its mesh shows that it was renamed."""
    obj_id, saved = objects.find(record.object), record.checks.mesh
    if obj_id is not None and (not saved or is_same(saved, meshes.of(objects.names[obj_id]))):
        return objects.names[obj_id]
    if len(alike := [name for name in objects.names.values() if is_same(saved, meshes.of(name))]) == 1:
        return alike[0]
    if obj_id is None:
        hint = f"capture.toml has {some(objects.names.values(), 20)}. Correct the name here, or remove the instance."
        raise DataError(f"{record.object!r} is not an object", hint)
    return objects.names[obj_id]


def _by_stem(values: Mapping[str, Value]) -> dict[str, Value]:
    folded = {fold(name): value for name, value in values.items()}
    if len(folded) < len(values):
        raise DataError("an instance has one frame under two spellings", "Remove one of the lines.")
    return folded


def encode_labels(labels: SequenceLabels) -> bytes:
    return "".join([*_text(_FORMAT | msgspec.to_builtins(labels), ""), "\n"]).encode()


def _text(block: Mapping[str, Any] | Sequence[Any], indent: str, is_table: bool = False) -> Iterator[str]:
    """Write each entry on a line of its own. Only lists of instances, and their tables of frames, are opened up."""
    is_list = not isinstance(block, Mapping)
    entries = block.items() if isinstance(block, Mapping) else [("", value) for value in block]
    yield "[" if is_list else "{"
    for index, (key, value) in enumerate(entries):
        yield f"{',' * bool(index)}\n{indent}  " + ("" if is_list else f"{orjson.dumps(key).decode()}: ")
        if is_list or (key in _LINE_EACH and not is_table):
            yield from _text(value, indent + "  ", isinstance(value, Mapping) and not is_list)
        else:
            yield msgspec.json.format(orjson.dumps(value), indent=0).decode()
    yield f"\n{indent}{']' if is_list else '}'}"
