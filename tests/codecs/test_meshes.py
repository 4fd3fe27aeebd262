import io
import struct
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import trimesh

from bopkit.codecs.meshes.ply import encode_ply, read_ply
from bopkit.converters.formats.meshes import read_mesh
from bopkit.errors import DataError
from bopkit.geometry.mesh import Mesh

RED, GREEN, BLUE = [255, 0, 0], [0, 255, 0], [0, 0, 255]
ELL = [(2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)]  # area 3; a fan from its first corner covers 4
XYZ = "property float x\nproperty float y\nproperty float z\n"
INDICES = "property list uchar int vertex_indices\n"
TRIANGLE = (
    f"ply\nformat ascii 1.0\nelement vertex 3\n{XYZ}element face 1\n{INDICES}end_header\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"
)


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def as_trimesh(mesh):
    return trimesh.Trimesh(mesh.vertices_mm, mesh.faces, process=False)


def face_colors(mesh):
    if mesh.texture_png is None:
        return mesh.colors[mesh.faces[:, 0]].tolist()
    pixels = np.asarray(PIL.Image.open(io.BytesIO(mesh.texture_png)))[::-1]
    x, y = (mesh.texture_uv[mesh.faces].mean(axis=1) % 1 * pixels.shape[1::-1]).astype(int).T
    return pixels[y, x].tolist()


def two_tone(top, bottom):
    return PIL.Image.fromarray(np.array([top, bottom], np.uint8)[:, None].repeat(8, 0).repeat(8, 1))


def test_real_meshes_agree_with_trimesh(shared):
    paths = [*shared.glob("meshes/*/*.ply"), *shared.glob("meshes/*/*.obj"), *shared.glob("bop/*/*/*01.ply")]
    assert len(paths) >= 10
    for path in paths:
        mesh, warnings = read_mesh(path, 10)
        truth = trimesh.load_mesh(path, process=False)
        assert np.allclose(as_trimesh(mesh).bounds, truth.bounds * 10, rtol=1e-6), path
        assert as_trimesh(mesh).area == pytest.approx(truth.area * 100, rel=2e-3), path
        assert np.allclose(np.linalg.norm(mesh.normals, axis=1), 1, atol=1e-5)
        assert ["bin.mtl" in warning for warning in warnings] == [True] * (path.name == "bin.obj")


def test_real_texture_is_kept(shared):
    path = shared / "meshes/hope-cnos/hope_000002.ply"
    mesh = read_ply(path, appearance=True)
    truth = PIL.Image.open(path.with_suffix(".png")).convert("RGB")
    assert np.array_equal(PIL.Image.open(io.BytesIO(mesh.texture_png)), truth)
    assert np.allclose(mesh.texture_uv, trimesh.load_mesh(path, process=False).visual.uv)


@pytest.mark.parametrize("binary", [False, True])
def test_ply_round_trip_is_exact(tmp_path, binary):
    rng = np.random.default_rng(0)
    vertices = (rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-9, 9, (300, 3))).astype(np.float32)
    faces = rng.permutation(300).reshape(-1, 3).astype(np.int32)
    colors = rng.integers(0, 256, (300, 3), np.uint8)
    path = saved(tmp_path / "a.ply", encode_ply(Mesh(vertices, faces, colors=colors), binary=binary))
    ours, theirs = read_ply(path, appearance=True), trimesh.load_mesh(path, process=False)
    for found in (
        (ours.vertices_mm, ours.faces, ours.colors),
        (theirs.vertices, theirs.faces, theirs.visual.vertex_colors[:, :3]),
    ):
        assert all(map(np.array_equal, found, (vertices, faces, colors)))


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_mixed_concave_polygons_and_extras(tmp_path, form):
    header = (
        f"ply\nformat {form} 1.0\nelement camera 1\nproperty float f\nelement vertex 8\n{XYZ}element face 2\n"
        f"{INDICES}property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n"
    )
    rows = [("f", [1]), *(("3f", [x, y, 0]) for x, y in [*ELL, (3, 0), (99, 99)])]
    rows += [("B6i3B", [6, *range(6), *RED]), ("B3i3B", [3, 0, 6, 1, *BLUE])]
    if form == "ascii":
        body = "".join(" ".join(map(str, row)) + " \r\n\r\n" for _, row in rows).encode()
    else:
        body = b"".join(struct.pack("<>"["big" in form] + codes, *row) for codes, row in rows)
    path = saved(tmp_path / "A.PLY", header.replace("\n", "\r\n").encode() + body)
    mesh, _ = read_mesh(path, 1)
    assert as_trimesh(mesh).area == as_trimesh(read_ply(path)).area == 3.5
    assert face_colors(mesh) == [RED] * 4 + [BLUE]
    assert np.allclose(mesh.normals, [0, 0, 1]) and mesh.vertices_mm.max() == 3


def test_ply_texcoord_and_texture_without_metadata(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x8825] = {18: "secret place"}
    two_tone(RED, GREEN).save(tmp_path / "My Skin.png", exif=exif)
    assert b"secret" in (tmp_path / "My Skin.png").read_bytes()
    text = TRIANGLE.replace("end_header", "property list uchar float texcoord\nend_header")
    text = text.replace("1.0\n", "1.0\ncomment TextureFile C:\\old\\my skin.PNG\n")
    mesh, warnings = read_mesh(saved(tmp_path / "a.ply", text[:-1] + " 6 0 1 1 1 0 .6\n"), 1)
    assert face_colors(mesh) == [RED] and not warnings and b"secret" not in mesh.texture_png


def test_texture_outside_the_folder_is_not_taken(tmp_path):
    two_tone(RED, GREEN).save(tmp_path / "private.png")
    (tmp_path / "models").mkdir()
    flat = Mesh(np.eye(3, dtype="f4"), np.array([[0, 1, 2]]), texture_uv=np.zeros((3, 2), "f4"))
    path = saved(tmp_path / "models/a.ply", encode_ply(flat, binary=True, texture_name="../private.png"))
    mesh, warnings = read_mesh(path, 1)
    assert mesh.texture_png is None and "private.png" in warnings[0]


def test_obj_with_several_materials_and_concave_polygon(tmp_path):
    two_tone(RED, GREEN).save(tmp_path / "a.png")
    two_tone(GREEN, BLUE).save(tmp_path / "b b.tga")
    materials = "newmtl a\nmap_Kd a.png\nnewmtl b\nmap_Kd -s 1 1 1 b b.tga\nnewmtl c\nKd 1 1 0\n"
    saved(tmp_path / "m.mtl", materials)
    text = "\ufeffmtllib m.mtl\n" + "".join(f"v {x} {y} 0\n" for x, y in ELL)
    text += "vt .5 .75\nvt 2.5 -0.75\nusemtl a\nf 1/1 2/1 3/1\nusemtl b\nf 1/2 2/2 3/2\n"
    text += "usemtl c\nf -6 -5 -4 \\\n -3 -2 -1\nv 9 9 9\n"
    mesh, warnings = read_mesh(saved(tmp_path / "a.obj", text.replace("\n", "\r\n")), 1)
    assert face_colors(mesh) == [RED, BLUE] + [[255, 255, 0]] * 4
    assert as_trimesh(mesh).area == 4 and not warnings


@pytest.mark.parametrize("file_type", ["stl", "stl_ascii"])
def test_stl_is_welded_with_angle_weighted_normals(tmp_path, file_type):
    mesh, _ = read_mesh(saved(tmp_path / "a.STL", trimesh.creation.box((1, 2, 3)).export(None, file_type)), 10)
    assert len(mesh.vertices_mm) == 8 and as_trimesh(mesh).volume == pytest.approx(6000)
    assert np.allclose(mesh.normals, np.sign(mesh.vertices_mm) / 3**0.5)


def test_glb_nodes_and_materials(tmp_path):
    textured, painted, plain = (trimesh.creation.box() for _ in range(3))
    material = trimesh.visual.material.PBRMaterial
    skin = material(baseColorTexture=two_tone(RED, GREEN))
    textured.visual = trimesh.visual.TextureVisuals(np.full((8, 2), 0.75), skin)
    painted.visual.vertex_colors = GREEN
    plain.visual = trimesh.visual.TextureVisuals(material=material(baseColorFactor=[*BLUE, 255]))
    scene, move = trimesh.Scene(), trimesh.transformations.translation_matrix([0, 5, 0])
    scene.add_geometry(textured, node_name="a", transform=move)
    scene.add_geometry(painted, node_name="b", parent_node_name="a", transform=move @ np.diag([-2, 1, 1, 1]))
    scene.add_geometry(plain)
    mesh, _ = read_mesh(saved(tmp_path / "a.glb", scene.export(file_type="glb", include_normals=True)), 1)
    assert as_trimesh(mesh).volume == pytest.approx(4)
    heights = as_trimesh(mesh).triangles_center[:, 1]
    assert face_colors(mesh) == [[BLUE, RED, GREEN][round(y / 5)] for y in heights]
    assert np.allclose(as_trimesh(mesh).bounds, [[-1, -0.5, -0.5], [1, 10.5, 0.5]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", TRIANGLE.replace("face 1", "face 0"), "point cloud"),
        ("a.ply", TRIANGLE.replace("face 1", "face 2"), "ends before"),
        ("a.ply", TRIANGLE.replace("vertex 3", "vertex 99999999999999"), "ends before"),
        ("a.ply", TRIANGLE.replace("0 1 2", "0 1 3"), "not among"),
        ("a.ply", TRIANGLE.replace("0 1 2", "0 1 -1"), "not among"),
        ("a.ply", TRIANGLE.replace("1 0 0", "nan 0 0"), "vertex 2"),
        ("a.ply", TRIANGLE.replace("1 0 0", "1,5 0 0"), "vertex 2"),
        ("a.ply", TRIANGLE.replace("1 0 0", "0 0 0"), "area"),
        ("a.ply", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.obj", "v 0 0 0\n", "point cloud"),
        ("a.obj", "v 0 0 0\nf 1 2 3\n", "not among"),
        ("a.stl", "", "STL"),
        ("a.glb", "glTF", "GLB"),
        ("a.fbx", "", "Export it as"),
    ],
)
def test_bad_meshes_are_explained(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read_mesh(saved(tmp_path / name, content), 1)
    assert name in str(caught.value)


@pytest.mark.parametrize("suffix", ["ply", "obj", "stl", "glb"])
def test_damaged_files_give_a_sound_mesh_or_an_error(tmp_path, suffix):
    rng, refused = np.random.default_rng(1), 0
    whole = saved(tmp_path / f"a.{suffix}", trimesh.creation.box().export(file_type=suffix)).read_bytes()
    for _ in range(150):
        data = bytearray(whole[: rng.choice([len(whole), rng.integers(1, len(whole))])])
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            mesh, _ = read_mesh(saved(tmp_path / f"a.{suffix}", data), 1)
        except DataError:
            refused += 1
        else:
            assert np.isfinite(mesh.vertices_mm[mesh.faces]).all() and mesh.faces.min() >= 0
    assert refused > 30


def test_ply_needs_no_heavy_import(tmp_path):
    code = (
        "import sys, pathlib; from bopkit.converters.formats.meshes import read_mesh;"
        "read_mesh(pathlib.Path(sys.argv[1]), 1); assert not {'trimesh', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, saved(tmp_path / "a.ply", TRIANGLE)], check=True)
