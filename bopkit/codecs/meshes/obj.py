"""Wavefront OBJ and its materials. trimesh would cut concave polygons as if they were convex."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bopkit.codecs.meshes.files import reading_mesh, require_indices, require_surface, triangulate
from bopkit.codecs.meshes.textures import MeshFolder, join_parts
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.mesh import Mesh, mesh_from_corners

_LISTS = ("v", "vt", "vn")  # in the order in which a corner names them
_MAP_OPTIONS = r"^(-(?:imfchan|type)\s+\w+\s+|-\w+(?:\s+(?:on|off|[-+.\d]+))+\s+)+"


@dataclass(slots=True)
class _Faces:
    corners: list[int] = field(default_factory=list)  # v, vt and vn of each, from 1; 0 if not given
    sizes: list[int] = field(default_factory=list)


@dataclass(slots=True)
class _Material:
    color: list[float] | None = None
    texture: str = ""


def read_obj(path: Path) -> tuple[Mesh, list[str]]:
    folder = MeshFolder(path)
    with reading_mesh(path) as data:
        lists, faces, libraries = _parse(data)
        vertices = _numbers(lists["v"], 3)
        corners = {name: np.array(part.corners, np.int64).reshape(-1, 3) - 1 for name, part in faces.items()}
        require_surface(vertices, np.concatenate([np.empty((0, 3), int), *corners.values()])[:, 0])
        colors = None
        if all(len(row.split()) >= 6 for row in lists["v"]):
            colors = _numbers(lists["v"], 6)[:, 3:]
            colors *= 255 if colors.max() <= 1 else 1
        uvs, normals = _numbers(lists["vt"], 2), _numbers(lists["vn"], 3)
        materials = _read_materials(folder, libraries)
        parts = []
        for name, indices in corners.items():
            material = materials.get(name, _Material())
            triangles = indices[triangulate(vertices, indices[:, 0], np.array(faces[name].sizes))[0]]
            v, vt, vn = triangles.transpose(2, 0, 1)
            uv = _at_corners(uvs, vt, "texture coordinate") if material.texture else None
            texture = None if uv is None else folder.texture(material.texture)
            tint = None if colors is None else colors[v]
            if tint is None and material.color and not texture:
                tint = np.broadcast_to(material.color, triangles.shape)
            looks = _at_corners(normals, vn, "normal"), tint, uv if texture else None
            parts.append(mesh_from_corners(vertices, v, *looks, texture))
        return join_parts(parts), folder.warnings


def encode_obj(mesh: Mesh, stem: str) -> dict[str, bytes]:
    """Return the OBJ file by name, with its material if it has a texture. That names the picture STEM.png."""
    text, files = io.BytesIO(), {}
    colours = [] if mesh.colors is None else [mesh.colors / 255]
    np.savetxt(text, np.hstack([mesh.vertices_mm, *colours]), "v" + " %.9g" * 3 + " %.6f" * 3 * len(colours))
    if mesh.texture_png and mesh.texture_uv is not None:
        files[f"{stem}.mtl"] = f"newmtl surface\nKd 1 1 1\nmap_Kd {stem}.png\n".encode()
        np.savetxt(text, mesh.texture_uv, "vt %.9g %.9g")
        text.write(f"mtllib {stem}.mtl\nusemtl surface\n".encode())
        np.savetxt(text, mesh.faces.repeat(2, axis=1) + 1, "f %d/%d %d/%d %d/%d")
    else:
        np.savetxt(text, mesh.faces + 1, "f %d %d %d")
    return {f"{stem}.obj": text.getvalue(), **files}


def _statements(data: bytes) -> list[str]:
    return data.decode("utf-8-sig", "replace").replace("\\\r\n", " ").replace("\\\n", " ").splitlines()


def _parse(data: bytes) -> tuple[dict[str, list[str]], dict[str, _Faces], list[str]]:
    """Read the rows of each list, the faces of each material, and the names of the material files."""
    lists: dict[str, list[str]] = {name: [] for name in _LISTS}
    faces: dict[str, _Faces] = defaultdict(_Faces)
    libraries, material = [], ""
    for line in _statements(data):
        match line.split(maxsplit=1):
            case ["v" | "vt" | "vn" as name, rest]:
                lists[name].append(rest.partition("#")[0])
            case ["f", rest] if len(corners := rest.partition("#")[0].split()) >= 3:
                numbers = [int(part or 0) for corner in corners for part in f"{corner}//".split("/")[:3]]
                if "-" in rest:  # counted back from the last row so far
                    ends = [len(rows) + 1 for rows in lists.values()] * len(corners)
                    numbers = [n + end if n < 0 else n for n, end in zip(numbers, ends, strict=True)]
                faces[material].corners += numbers
                faces[material].sizes.append(len(corners))
            case ["usemtl", name]:
                material = name.strip()
            case ["mtllib", name]:
                libraries.append(name.strip())
    return lists, faces, list(dict.fromkeys(libraries))


def _numbers(rows: list[str], columns: int) -> Floats:
    return np.loadtxt(rows, usecols=range(columns), ndmin=2) if rows else np.empty((0, columns))


def _at_corners(values: Array, indices: Ints, noun: str) -> Array | None:
    """Look up a value for each corner, with zeros for the corners that name none."""
    given = indices != -1
    if not (len(values) and given.any()):
        return None
    require_indices(indices[given], len(values), noun)
    return np.where(given[..., None], values[indices], 0)


def _read_materials(folder: MeshFolder, libraries: list[str]) -> dict[str, _Material]:
    materials: dict[str, _Material] = {}
    for library in libraries:
        # A space is either part of the name or the gap between two.
        paths = [folder.find(library)] if folder.find(library) else map(folder.find, library.split())
        found = [path for path in paths if path]
        if not found:
            folder.warn_missing("material file", library)
        for path in found:
            materials |= _parse_materials(path)
    return materials


def _parse_materials(path: Path) -> dict[str, _Material]:
    materials, material = {}, _Material()
    with reading_mesh(path) as data:
        for line in _statements(data):
            match line.strip().split(maxsplit=1):
                case ["newmtl", name]:
                    material = materials[name] = _Material()
                case [key, rest] if key.lower() == "kd":
                    material.color = [255 * float(part) for part in (rest.partition("#")[0].split() * 3)[:3]]
                case [key, rest] if key.lower() == "map_kd":
                    material.texture = re.sub(_MAP_OPTIONS, "", rest)
    return materials
