"""Finding a capture's meshes, and drafting an object for each."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from bopkit.bop.layout import is_number
from bopkit.codecs.toml import toml_key, toml_value
from bopkit.converters.capture.drafts.lines import question
from bopkit.converters.formats.meshes import MESH_SUFFIXES, read_mesh
from bopkit.converters.listing import fold
from bopkit.errors import BopkitError
from bopkit.storage.files import is_clutter

_OBJECT = """
[objects.{key}]
id = {obj_id}
model = {path}
{placing_lines}# symmetries_continuous = [{{ axis = [0, 0, 1], offset = [0, 0, 0] }}]
# symmetries_discrete = [[-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]]
"""
# What COLMAP, Open3D, ScanNet and others reconstruct of a whole scene.
_SCENES = re.compile(
    r"(fused|meshed-\w+|points3d|sparse_pc|integrated|registeredscene|fragment_\d+|.*_vh_clean.*)\.ply"
)
_HEADER_BYTES = 1 << 12


class FoundObject(NamedTuple):
    name: str
    mesh: Path | None
    sequences: Sequence[Path] = ()  # those in whose folders the mesh lies
    body: str | None = None  # a simulator's class, if the object is not named after it


def find_objects(raw: Path, sequences: Collection[Path]) -> list[FoundObject]:
    """Take the meshes beside the sequences. If there are none, take those in them, and copies for one object."""
    if meshes := _meshes(raw, set(sequences)):
        return list(map(FoundObject, _names(raw, meshes, ()), meshes))
    copies: dict[bytes, list[tuple[Path, Path]]] = {}
    for folder in sequences:
        for mesh in _meshes(folder, set(sequences)):
            copies.setdefault(_content(mesh), []).append((mesh, folder))
    meshes, homes = ([pairs[0][side] for pairs in copies.values()] for side in (0, 1))
    shown = [[folder for _, folder in pairs] for pairs in copies.values()]
    return list(map(FoundObject, _names(raw, meshes, homes), meshes, shown))


def _content(mesh: Path) -> bytes:
    """Digest a mesh with its texture, since two boxes may differ only in their print."""
    textures = sorted(path for path in mesh.parent.iterdir() if path.suffix.lower() in (".png", ".jpg"))
    return b"".join(sha256(path.read_bytes()).digest() for path in (mesh, *textures[:1]))


def _meshes(top: Path, passed_over: Collection[Path]) -> list[Path]:
    """Of one mesh in several formats, take the first of `MESH_SUFFIXES`."""
    found = sorted(_walk(top, passed_over), key=lambda path: -MESH_SUFFIXES.index(path.suffix.lower()))
    return natsorted({path.with_suffix(""): path for path in found}.values())


def _walk(top: Path, passed_over: Collection[Path]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        if "dataset_info.json" in names and Path(folder) != top:  # an earlier output
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not is_clutter(name) and Path(folder, name) not in passed_over]
        paths = (Path(folder, name) for name in names if name.lower().endswith(MESH_SUFFIXES) and not is_clutter(name))
        yield from (path for path in paths if path.is_file() and not _is_scenery(path))


def _is_scenery(path: Path) -> bool:
    if path.suffix.lower() != ".ply":
        return False
    with open(path, "rb") as file:
        header, end, _ = file.read(_HEADER_BYTES).partition(b"end_header")
    is_cloud = bool(end) and not re.search(rb"element\s+(face|tristrips)\s+0*[1-9]", header)
    return is_cloud or bool(_SCENES.fullmatch(path.name.lower()))


def _names(raw: Path, meshes: Sequence[Path], homes: Sequence[Path]) -> list[str]:
    """Name each mesh uniquely, after its file or a folder.

    Scanners call every mesh "textured.obj", in a folder that is named after the object.
    """
    options = [[path.stem for path in meshes], [path.parent.name for path in meshes], [path.name for path in homes]]
    counts = [Counter(map(fold, names)) for names in options]
    return [
        next(
            (
                names[index]
                for names, count in zip(options, counts, strict=True)
                if names and count[fold(names[index])] == 1
            ),
            mesh.relative_to(raw).as_posix(),
        )
        for index, mesh in enumerate(meshes)
    ]


def objects_for_classes(raw: Path, classes: Sequence[str]) -> list[FoundObject]:
    """Give each of a simulator's classes the mesh of its name, or the only mesh to the only class."""
    found = find_objects(raw, ())
    if len(found) == len(classes) == 1:
        return [found[0]._replace(body=classes[0])]
    meshes = {fold(each.name): each.mesh for each in found}
    return [FoundObject(name, meshes.get(fold(name))) for name in classes if name]


def model_unit_line(objects: Sequence[FoundObject]) -> str:
    try:
        path = next(each.mesh for each in objects if each.mesh)
        extent = read_mesh(path, 1.0)[0].length_mm
    except (BopkitError, StopIteration):
        return question('model = "mm"', "of the meshes")
    return question('model = "mm"', f"{toml_value(path.name)} is {extent:.4g} long, in what unit")


def object_sections(raw: Path, objects: Sequence[FoundObject], placing_lines: str) -> str:
    numbers = [each.mesh.stem.removeprefix("obj_") if each.mesh else "" for each in objects]
    keeps_numbers = all(map(is_number, numbers)) and len(set(map(int, numbers))) == len(numbers) > 0
    text = ""
    for index, (name, mesh, _, body) in enumerate(objects or [FoundObject("NAME", None)]):
        key, obj_id = toml_key(name), int(numbers[index]) if keeps_numbers else index + 1
        if mesh:
            path = toml_value(mesh.relative_to(raw).as_posix())
            placing = placing_lines if body is None else f"bodies = [{toml_value(body)}]\n"
            text += _OBJECT.format(key=key, obj_id=obj_id, path=path, placing_lines=placing)
        else:
            text += (
                "\n" + question(f"[objects.{key}]", "no mesh was found; is this an object") + question(f"id = {obj_id}")
            )
            text += question(f"model = {toml_value(f'models/{name}.ply')}", "PLY, OBJ, STL or GLB") + placing_lines
    return text
