"""Reading and writing PLY meshes. A file is a header and then one table for each element, in text or binary."""

import io
import re
import struct
from collections.abc import Container, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from bopkit.codecs.meshes.files import reading_mesh, require_surface, triangulate
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.mesh import Mesh, mesh_from_corners
from bopkit.storage.files import StrPath

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_TYPES |= {np.dtype(f"<{code}").name: code for code in "bBhHiIqQfd"}  # int8 to float64
_HEADER_END = re.compile(rb"\n[ \t]*end_header[ \t]*\r?\n")
_MAX_HEADER_BYTES = 1 << 16


class _PlyTable(NamedTuple):
    values: dict[str, Array]  # by property; the lists of a list property are joined end to end
    lengths: dict[str, Ints]  # of each row's list


class _Property(NamedTuple):
    name: str
    code: str  # as in `struct`
    length_code: str = ""  # lists only


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


def _read_tables(data: bytes, only: Container[str] | None = None) -> tuple[_PlyTable, _PlyTable, list[str]]:
    """Read the vertices, faces and comments. Properties outside `only` may be left out. Raises ValueError."""
    end = _HEADER_END.search(data, 0, _MAX_HEADER_BYTES)
    lines = data[: end.start()].decode("utf-8-sig", "replace").splitlines() if end else []
    if not end or not lines or lines[0].strip().lower() != "ply":
        raise ValueError("it has no complete PLY header")
    order, elements, comments = _parse_header(lines[1:])
    stream = io.BytesIO(data)
    stream.seek(end.end())
    tables: dict[str, _PlyTable] = {}
    for element in elements:
        if element.rows > len(data) - stream.tell():
            raise _cut_short(element)
        if element.rows and element.properties and not {"vertex", "face"} <= tables.keys():
            tables[element.name] = (
                _binary_table(stream, data, element, order) if order else _text_table(stream, element, only)
            )
    return tables.get("vertex", _PlyTable({}, {})), tables.get("face", _PlyTable({}, {})), comments


def _parse_header(lines: list[str]) -> tuple[str, list[_Element], list[str]]:
    order, comments = "", []
    elements: list[_Element] = []
    for number, line in enumerate(lines, 2):
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, rows] if rows.isdecimal():
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append(_Property(name, _TYPES[kind], _TYPES[length]))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, _TYPES[kind]))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"line {number} of the header is not valid: {line[:80]!r}")
            case ["comment", _, *_]:
                comments.append(line.split(maxsplit=1)[1].strip())
    return order, elements, comments


def _cut_short(element: _Element) -> ValueError:
    return ValueError(f"the file ends before the {element.rows:,} {element.name} rows that its header counts")


def _text_table(stream: io.BytesIO, element: _Element, only: Container[str] | None) -> _PlyTable:
    start = stream.tell()
    lines = islice(filter(bytes.strip, stream), element.rows)
    first = next(lines, b"")
    # Numbers that nobody wants are passed over as one-letter strings, which is much quicker.
    types = [
        "S1" if only is not None and item.name not in only else "f8" if item.code in "fd" else "i8"
        for item in element.properties
    ]
    try:
        layout = _layout(element, _text_row(first, element), types, ["i8"] * len(types))
        table = _uniform_table(np.loadtxt(chain([first], lines), layout, comments=None, ndmin=1), element)
    except ValueError:
        table = None
    if table is not None:
        return table
    stream.seek(start)
    return _ragged_table((_text_row(line, element) for line in filter(bytes.strip, stream)), element)


def _text_row(line: bytes, element: _Element) -> list[tuple[float, ...]]:
    numbers, row, at = tuple(map(float, line.split())), [], 0
    for item in element.properties:
        length = 1
        if item.length_code and at < len(numbers):
            length, at = _list_length(numbers[at]), at + 1
        row.append(numbers[at : at + length])
        at += length
    if at != len(numbers):
        raise ValueError(f"it has {len(numbers)} numbers where {at} are expected")
    return row


def _list_length(number: float) -> int:
    if not 0 <= number < 1 << 24:
        raise ValueError(f"a list cannot have {number:g} items")
    return int(number)


def _binary_table(stream: io.BytesIO, data: bytes, element: _Element, order: str) -> _PlyTable:
    start = stream.tell()
    first = next(_binary_rows(stream, element, order), None)
    if first is None:
        raise _cut_short(element)
    types = [order + item.code for item in element.properties]
    layout = _layout(element, first, types, [order + item.length_code for item in element.properties])
    end = stream.seek(start + element.rows * layout.itemsize)
    if end <= len(data):
        table = _uniform_table(np.frombuffer(data, layout, element.rows, start), element)
        if table is not None:
            return table
    elif not any(item.length_code for item in element.properties):
        raise _cut_short(element)
    stream.seek(start)
    return _ragged_table(_binary_rows(stream, element, order), element)


def _binary_rows(stream: io.BytesIO, element: _Element, order: str) -> Iterator[list[tuple[float, ...]]]:
    def take(count: int, code: str) -> tuple[float, ...]:
        form = f"{order}{count}{code}"
        return struct.unpack(form, stream.read(struct.calcsize(form)))

    try:
        while True:
            yield [
                take(_list_length(take(1, item.length_code)[0]) if item.length_code else 1, item.code)
                for item in element.properties
            ]
    except struct.error:
        return


def _layout(
    element: _Element, first: list[tuple[float, ...]], types: list[str], length_types: list[str]
) -> np.dtype[np.void]:
    """Return the type of a row, if every list is as long as in the first row."""
    fields: list[tuple[str, str, tuple[int, ...]]] = []
    for item, cell, kind, length_kind in zip(element.properties, first, types, length_types, strict=True):
        if item.length_code:
            fields.append((f"{item.name} length", length_kind, ()))
        fields.append((item.name, kind, (len(cell),)))
    return np.dtype(fields)


def _uniform_table(rows: Array, element: _Element) -> _PlyTable | None:
    """Return the table, unless the lists turn out to differ in length."""
    lengths = {item.name: rows[f"{item.name} length"] for item in element.properties if item.length_code}
    if any((length != rows[name].shape[1]).any() for name, length in lengths.items()):
        return None
    if len(rows) < element.rows:
        raise _cut_short(element)
    values = {item.name: rows[item.name].reshape(-1) for item in element.properties}
    return _PlyTable(values, {name: length.astype(np.int64) for name, length in lengths.items()})


def _ragged_table(rows: Iterator[list[tuple[float, ...]]], element: _Element) -> _PlyTable:
    values: list[list[float]] = [[] for _ in element.properties]
    lengths: list[list[int]] = [[] for _ in element.properties]
    try:
        for row in islice(rows, element.rows):
            for cell, numbers, counts in zip(row, values, lengths, strict=True):
                numbers.extend(cell)
                counts.append(len(cell))
    except ValueError as error:
        raise ValueError(f"{element.name} {len(lengths[0]) + 1:,} of {element.rows:,}: {error}") from None
    if len(lengths[0]) < element.rows:
        raise _cut_short(element)
    columns = list(enumerate(element.properties))
    return _PlyTable(
        {item.name: np.array(values[at]) for at, item in columns},
        {item.name: np.array(lengths[at]) for at, item in columns if item.length_code},
    )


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
        vertex, face, _ = _read_tables(data, only={"x", "y", "z", *_INDICES})
        vertices, faces, _, _ = _surface(vertex, face)
    return Mesh(vertices.astype(np.float32), np.ascontiguousarray(faces, np.int32))


def texture_names(path: StrPath) -> list[str]:
    """List the textures that a PLY's header names, even if the rest of the file is broken."""
    with open(path, "rb") as file:
        header = _HEADER_END.split(file.read(_MAX_HEADER_BYTES), 1)[0].decode("utf-8", "replace")
    return _textures_in(re.findall(r"^[ \t]*comment[ \t]+(.*)", header, re.MULTILINE))


def _textures_in(comments: list[str]) -> list[str]:
    return [line[12:].strip() for line in comments if line.lower().startswith("texturefile")]


def read_whole_ply(path: StrPath) -> tuple[Mesh, list[str]]:
    """Read the mesh with its normals, colours and texture and without unused vertices, and any warnings."""
    from bopkit.codecs.meshes.textures import MeshFolder, join_parts  # the image codecs, which geometry does not need

    folder = MeshFolder(Path(path))
    with reading_mesh(path) as data:
        vertex, face, comments = _read_tables(data)
        vertices, faces, corners, polygons = _surface(vertex, face)
        normals = _pick(_columns(vertex, _NORMAL), faces)
        colors = _pick(_colors(vertex), faces)
        if colors is None:
            colors = _pick(_colors(face), np.repeat(polygons[:, None], 3, axis=1))
        uv = _face_uv(face, corners, polygons)
        if uv is None:
            uv = _pick(_columns(vertex, _UV), faces)
        textures = dict(enumerate(map(folder.texture, _textures_in(comments)))) if uv is not None else {}
        numbers = _pick(_columns(face, ["texnumber"]), polygons)
        numbers = np.zeros(len(faces)) if numbers is None else np.nan_to_num(numbers[:, 0])
        parts = []
        for number in np.unique(numbers):
            chosen, texture = np.flatnonzero(numbers == number), textures.get(int(number))
            looks = _pick(normals, chosen), _pick(colors, chosen), _pick(uv, chosen) if texture else None
            parts.append(mesh_from_corners(vertices, faces[chosen], *looks, texture))
        return join_parts(parts), folder.warnings


def _surface(vertex: _PlyTable, face: _PlyTable) -> tuple[Floats, Ints, Ints, Ints]:
    """Return the vertices and triangles, then what `triangulate` returns."""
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


def _columns(table: _PlyTable, spellings: Sequence[str]) -> Array | None:
    for names in map(str.split, spellings):
        if all(name in table.values and name not in table.lengths for name in names):
            return np.stack([table.values[name] for name in names], axis=1)
    return None


def _pick(values: Array | None, indices: Ints) -> Array | None:
    return None if values is None else values[indices]


def _colors(table: _PlyTable) -> Array | None:
    colors = _columns(table, _COLOR)
    if colors is None:
        return None
    if colors.dtype.kind == "f" and colors.max() <= 1:
        return colors * 255
    return colors / 257 if colors.max() > 255 else colors


def _face_uv(face: _PlyTable, corners: Ints, polygons: Ints) -> Floats | None:
    """Read MeshLab's `texcoord`: a u and a v for each corner, or nothing for a face without texture."""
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
    encode_rows = _encode_binary if binary else _encode_text
    return b"".join(("\n".join(header).encode(), encode_rows(blocks), encode_rows(faces)))


def _encode_binary(blocks: list[Array]) -> bytes:
    return np.hstack([block.view(np.uint8) for block in blocks]).tobytes()


def _encode_text(blocks: list[Array]) -> bytes:
    # orjson prints whole arrays in native code, an order of magnitude quicker than np.savetxt.
    cells = [orjson.dumps(block, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].split(b"],[") for block in blocks]
    return b"\n".join(map(b",".join, zip(*cells, strict=True))).replace(b",", b" ") + b"\n"
