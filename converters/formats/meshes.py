"""Users' meshes, in any supported format, as millimetre meshes with normals."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from bopkit.codecs import png
from bopkit.codecs.meshes.files import MAX_PLACED_FACES, reading_mesh, require_surface
from bopkit.codecs.meshes.obj import read_obj
from bopkit.codecs.meshes.ply import read_whole_ply
from bopkit.codecs.meshes.textures import join_parts, texture_pixels
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.mesh import Mesh, area_vectors, distinct_rows, mesh_from_corners, vertex_normals
from bopkit.geometry.poses import transform_points

MESH_SUFFIXES = (".ply", ".obj", ".stl", ".glb")
_MIN_NORMAL_AGREEMENT = 0.5  # mean cosine; less, and the file's normals are placeholders or out of date


def read_mesh(path: Path, mm_per_unit: float) -> tuple[Mesh, list[str]]:
    """Read a PLY, OBJ, STL or GLB in millimetres and its own axes, with warnings about what could not be kept."""
    readers = {".ply": read_whole_ply, ".obj": read_obj, ".stl": _read_stl, ".glb": _read_glb}
    if path.suffix.lower() not in readers:
        raise DataError("this is not a supported kind of mesh", "Export it as PLY, OBJ, STL or GLB.", path)
    mesh, warnings = readers[path.suffix.lower()](path)
    vertices_mm = (mesh.vertices_mm.astype(np.float64) * mm_per_unit).astype(np.float32)
    if not area_vectors(vertices_mm, mesh.faces).any():
        raise DataError("none of the mesh's faces has any area", "Export it again as a surface.", path)
    normals = vertex_normals(vertices_mm, mesh.faces)
    if mesh.normals is not None and abs((mesh.normals * normals).sum(axis=1).mean()) >= _MIN_NORMAL_AGREEMENT:
        normals = mesh.normals
    return replace(mesh, vertices_mm=vertices_mm, normals=normals), warnings


@contextmanager
def _parsing(kind: str) -> Iterator[None]:
    """Turn whatever a damaged file makes trimesh raise into a ValueError."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"it is damaged, or not {kind} ({error})") from None


def _read_stl(path: Path) -> tuple[Mesh, list[str]]:
    from trimesh.exchange.stl import load_stl

    with reading_mesh(path) as data:
        with _parsing("STL"):
            loaded = load_stl(io.BytesIO(data))
            solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
        if not solids:
            raise ValueError("it is empty, cut short or not STL")
        corners = np.concatenate([solid["vertices"] for solid in solids])
        first, faces = distinct_rows(corners)
        require_surface(corners[first], faces)
        return mesh_from_corners(corners[first], faces), []


def _read_glb(path: Path) -> tuple[Mesh, list[str]]:
    import trimesh

    with reading_mesh(path) as data:
        with _parsing("GLB"):
            document = orjson.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
            required = set(document.get("extensionsRequired", ()))
        if packed := required & {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_mesh_quantization"}:
            raise DataError(f"the mesh is compressed with {min(packed)}", "Export it without compression.", path)
        with _parsing("GLB"):
            # Without a resolver, trimesh follows no address or path that the file names.
            loaded: Any = trimesh.exchange.gltf.load_glb(io.BytesIO(data))
            graph = trimesh.scene.transforms.SceneGraph(base_frame=loaded["base_frame"])
            for edge in loaded["graph"]:
                graph.update(**edge)
            placed = [(loaded["geometry"][graph[node][1]], graph[node][0]) for node in graph.nodes_geometry]
        # A small file can place one part any number of times.
        if sum(np.size(part.get("faces", ())) for part, _ in placed) > 3 * MAX_PLACED_FACES:
            raise DataError(f"the mesh is over the limit of {MAX_PLACED_FACES:,} faces", "Export fewer parts.", path)
        with _parsing("GLB"):
            parts = [_glb_part(part, scene_T_part) for part, scene_T_part in placed if "faces" in part]
            outside = [image["uri"] for image in document.get("images", ()) if "uri" in image]
        if not parts:
            raise ValueError("it has no faces, and a point cloud has to be meshed first")
        return join_parts(parts), [
            f"{path}: the texture {uri!r} is outside the file, so it is left out. Embed it to keep it."
            for uri in outside
            if not uri.startswith("data:")
        ]


def _glb_part(part: dict[str, Any], scene_T_part: Floats) -> Mesh:
    vertices = transform_points(scene_T_part, part["vertices"])
    require_surface(vertices, part["faces"])
    mirrored = np.linalg.det(scene_T_part) < 0
    faces = part["faces"].reshape(-1, 3).astype(np.int64)[:, :: -1 if mirrored else 1]
    normals = part.get("vertex_normals")
    if normals is not None:
        normals = (normals @ np.linalg.pinv(scene_T_part[:3, :3]))[faces]
    colors, uv, texture = _glb_looks(part)
    colors = None if colors is None else np.broadcast_to(colors, vertices.shape)[faces]
    return mesh_from_corners(vertices, faces, normals, colors, None if uv is None else uv[faces], texture)


def _glb_looks(part: dict[str, Any]) -> tuple[Array | None, Floats | None, bytes | None]:
    """Return colours, or texture coordinates and the texture. The material's base colour tints either."""
    visual = part.get("visual")
    material = getattr(visual, "material", None)
    factor, image = getattr(material, "baseColorFactor", None), getattr(material, "baseColorTexture", None)
    tint = np.ones(3) if factor is None else factor[:3] / 255
    if visual is not None and image is not None and visual.uv is not None:
        pixels = texture_pixels(image)
        if (tint < 1).any():
            pixels = (pixels * tint.astype(np.float32)).round().astype(np.uint8)
        return None, np.asarray(visual.uv), png.encode(pixels)
    colors = part.get("vertex_colors") if visual is None else visual.vertex_attributes.get("color")
    if colors is None:
        return None if factor is None else factor[:3], None, None
    full = 1 if colors.dtype.kind == "f" else np.iinfo(colors.dtype).max
    return np.asarray(colors)[:, :3] * (255 / full) * tint, None, None
