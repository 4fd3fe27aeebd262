"""Meshes to and from PLY."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import orjson

from bopkit.codecs.meshes.elements import Table, read_tables
from bopkit.codecs.meshes.files import reading_mesh, require_surface
from bopkit.codecs.meshes.polygons import triangulate
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.mesh import Mesh, mesh_from_corners
from bopkit.storage.files import StrPath

# The first spelling of each is BOP's.
_POSITION = ["x y z"]
_NORMAL = ["nx ny nz"]
_COLOR = ["red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b"]
_UV = ["texture_u texture_v", "s t", "u v", "texture_s texture_t"]
_INDICES = ("vertex_indices", "vertex_index")


def read_ply(path: StrPath, *, appearance: bool = False) -> Mesh:
    """Read a PLY of up to 1 GiB: its geometry, or with `appearance` all that `read_whole_ply` gives."""
    if appearance:
        return read_whole_ply(path)[0]
    with reading_mesh(path) as data:
        vertex, face, _ = read_tables(data, only={"x", "y", "z", *_INDICES})
        vertices, faces, _, _ = _surface(vertex, face)
    return Mesh(vertices.astype(np.float32), np.ascontiguousarray(faces, np.int32))


def read_whole_ply(path: StrPath) -> tuple[Mesh, list[str]]:
    """The mesh with its normals, colours and texture and without unused vertices, and any warnings."""
    from bopkit.codecs.meshes.textures import MeshFolder, join_parts  # the image codecs, which geometry does not need

    folder = MeshFolder(Path(path))
    with reading_mesh(path) as data:
        vertex, face, comments = read_tables(data)
        vertices, faces, corners, polygons = _surface(vertex, face)
        normals = _pick(_columns(vertex, _NORMAL), faces)
        colors = _pick(_colors(vertex), faces)
        if colors is None:
            colors = _pick(_colors(face), np.repeat(polygons[:, None], 3, axis=1))
        uv = _face_uv(face, corners, polygons)
        if uv is None:
            uv = _pick(_columns(vertex, _UV), faces)
        names = [line[12:].strip() for line in comments if line.lower().startswith("texturefile")]
        textures = dict(enumerate(map(folder.texture, names))) if uv is not None else {}
        numbers = _pick(_columns(face, ["texnumber"]), polygons)
        numbers = np.zeros(len(faces)) if numbers is None else np.nan_to_num(numbers[:, 0])
        parts = []
        for number in np.unique(numbers):
            own, texture = np.flatnonzero(numbers == number), textures.get(int(number))
            looks = _pick(normals, own), _pick(colors, own), _pick(uv, own) if texture else None
            parts.append(mesh_from_corners(vertices, faces[own], *looks, texture))
        return join_parts(parts), folder.warnings


def _surface(vertex: Table, face: Table) -> tuple[Floats, Ints, Ints, Ints]:
    """The vertices and triangles, then what `triangulate` returns."""
    vertices = _columns(vertex, _POSITION)
    if vertices is None:
        raise ValueError("it has no vertices with x, y and z")
    name = next((name for name in _INDICES if name in face.lengths), "")
    indices = face.values.get(name, np.empty(0))
    require_surface(vertices, indices)
    indices = indices.astype(np.int32)
    corners, polygons = triangulate(vertices, indices, face.lengths[name])
    if not len(corners):
        raise ValueError("none of its faces has three corners")
    return vertices, indices[corners], corners, polygons


def _columns(table: Table, spellings: Sequence[str]) -> Array | None:
    for names in map(str.split, spellings):
        if all(name in table.values and name not in table.lengths for name in names):
            return np.stack([table.values[name] for name in names], axis=1)
    return None


def _pick(values: Array | None, indices: Ints) -> Array | None:
    return None if values is None else values[indices]


def _colors(table: Table) -> Array | None:
    colors = _columns(table, _COLOR)
    if colors is None:
        return None
    if colors.dtype.kind == "f" and colors.max() <= 1:
        return colors * 255
    return colors / 257 if colors.max() > 255 else colors


def _face_uv(face: Table, corners: Ints, polygons: Ints) -> Floats | None:
    """MeshLab's `texcoord`: a u and a v for each corner, or nothing for a face without texture."""
    if "texcoord" not in face.lengths:
        return None
    sizes = next(face.lengths[name] for name in _INDICES if name in face.lengths)
    mapped = face.lengths["texcoord"] > 0
    if (face.lengths["texcoord"] != 2 * sizes * mapped).any():
        raise ValueError("a face's texcoord does not have two numbers for each corner")
    uv = np.zeros((sizes.sum(), 2))
    uv[np.repeat(mapped, sizes)] = face.values["texcoord"].reshape(-1, 2)
    return uv[corners] if mapped[polygons].any() else None


def encode_ply(mesh: Mesh, *, binary: bool, texture_name: str | None = None) -> bytes:
    """Encode with BOP's property names. Text has the fewest digits that give each float32 back."""
    candidates = (
        (_POSITION, "float", "<f4", mesh.vertices_mm),
        (_NORMAL, "float", "<f4", mesh.normals),
        (_COLOR, "uchar", "u1", mesh.colors),
        (_UV, "float", "<f4", mesh.texture_uv),
    )
    header = ["ply", f"format {'binary_little_endian' if binary else 'ascii'} 1.0"]
    if texture_name:
        header.append(f"comment TextureFile {texture_name}")
    header.append(f"element vertex {len(mesh.vertices_mm)}")
    blocks: list[Array] = []
    for spellings, kind, dtype, values in candidates:
        if values is not None:
            header += [f"property {kind} {name}" for name in spellings[0].split()]
            blocks.append(np.ascontiguousarray(values, dtype))
    header += [f"element face {len(mesh.faces)}", "property list uchar int vertex_indices", "end_header\n"]
    faces: list[Array] = [np.full((len(mesh.faces), 1), 3, "u1"), np.ascontiguousarray(mesh.faces, "<i4")]
    encode_rows = _binary_rows if binary else _text_rows
    return b"".join(("\n".join(header).encode(), encode_rows(blocks), encode_rows(faces)))


def _binary_rows(blocks: list[Array]) -> bytes:
    return np.hstack([block.view(np.uint8) for block in blocks]).tobytes()


def _text_rows(blocks: list[Array]) -> bytes:
    # orjson prints whole arrays in native code, an order of magnitude quicker than np.savetxt.
    cells = [orjson.dumps(block, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].split(b"],[") for block in blocks]
    return b"\n".join(map(b",".join, zip(*cells, strict=True))).replace(b",", b" ") + b"\n"
