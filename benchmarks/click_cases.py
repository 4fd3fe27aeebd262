"""Clicks with known answers, on real frames and on rendered heaps of real meshes."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from bopkit.converters.formats.meshes import read_mesh
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.diameter import diameter
from bopkit.geometry.mesh import Appearance, Mesh, unit
from bopkit.geometry.poses import nearest_rotation, rigid, rotation_from_quat_xyzw
from bopkit.geometry.render import Rendering, render_depth
from bopkit.geometry.symmetry import find_symmetries
from bopkit.model import ContinuousSymmetry, ObjectModel
from bopkit.registration.rgbd import RgbdImage

_LEAST_VISIBLE = 0.5
_MESHES = {
    "meshes/hope-cnos/hope_000002.ply": 150,
    "meshes/tless/obj_000019.ply": 90,
    "meshes/needleholder/NeedleHolder.ply": 170,
    "meshes/quads/bin.obj": 180,
    "meshes/tracebot/obj_000005.obj": 120,
    "meshes/tracebot/obj_000008.obj": 140,
    "bop/lmo/models/obj_000009.ply": 110,
    "bop/lmo/models/obj_000008.ply": 220,
}  # each with the diameter that it is scaled to


@dataclass(frozen=True)
class Click:
    model: ObjectModel
    image: RgbdImage
    cam_T_model: Floats
    pixel: tuple[int, int]
    is_central: bool


def clicks_on(model: ObjectModel, image: RgbdImage, cam_T_model: Floats, off_centre: int) -> Iterator[Click]:
    """Click on the visible pixel that is farthest from the edge, and on some anywhere, if half is visible."""
    drawn_mm = render_depth(model.mesh, cam_T_model, _for_renderer(image.camera)).within(image.camera.window)
    is_visible = (drawn_mm > 0) & ((image.depth_mm == 0) | (drawn_mm < image.depth_mm + 15))
    if is_visible.sum() <= _LEAST_VISIBLE * np.count_nonzero(drawn_mm):
        return
    inside_px = cv2.distanceTransform(is_visible.astype(np.uint8), cv2.DIST_L2, 3)
    others = np.random.default_rng(0).choice(np.flatnonzero(inside_px >= min(2, inside_px.max())), off_centre)
    for index, place in enumerate([inside_px.argmax(), *others]):
        yield Click(model, image, cam_T_model, divmod(int(place), image.camera.width)[::-1], index == 0)


def lmo(data: Path, off_centre: int) -> Iterator[Click]:
    scene = data / "bop/lmo/test/000002"
    cam_K = np.reshape(json.loads((scene / "scene_camera.json").read_text())["3"]["cam_K"], (3, 3))
    image = _image(cam_K, scene / "depth/000003.png", scene / "rgb/000003.png")
    infos = json.loads((data / "bop/lmo/models/models_info.json").read_text())
    for truth in json.loads((scene / "scene_gt.json").read_text())["3"]:
        obj_id = truth["obj_id"]
        mesh = read_mesh(data / f"bop/lmo/models/obj_{obj_id:06d}.ply", 1)[0]
        symmetries = np.reshape(infos[str(obj_id)].get("symmetries_discrete", []), (-1, 4, 4))
        pose = rigid(nearest_rotation(np.reshape(truth["cam_R_m2c"], (3, 3))), truth["cam_t_m2c"])
        yield from clicks_on(ObjectModel(obj_id, f"lmo {obj_id}", mesh, tuple(symmetries)), image, pose, off_centre)


def mustard(data: Path, off_centre: int, frames: slice = np.s_[::9]) -> Iterator[Click]:
    take = data / "raw/mustard/take"
    model = ObjectModel(1, "mustard", read_mesh(data / "raw/mustard/models/mustard.ply", 1000)[0])
    cam_K = np.array([[319.582, 0, 320.215], [0, 417.1187, 244.3487]])
    for frame, _, *values in list(csv.reader((take / "poses.csv").read_text().splitlines()))[1:][frames]:
        numbers = np.array(values, float)
        image = _image(cam_K, take / f"depth/{frame}.png", take / f"rgb/{frame}.jpg")
        yield from clicks_on(model, image, rigid(rotation_from_quat_xyzw(numbers[3:]), 1000 * numbers[:3]), off_centre)


def rendered(data: Path, off_centre: int, seeds: range = range(3)) -> Iterator[Click]:
    """Drop every mesh on a table in any attitude, close enough to hide one another."""
    camera = Pinhole(640, 480, 600.0, 600.0, 320.0, 240.0)
    models = [_scaled_model(data / name, diameter_mm) for name, diameter_mm in _MESHES.items()]
    for seed in seeds:
        random = np.random.default_rng(seed)
        tilt = Rotation.from_euler("x", random.uniform(120, 150), degrees=True).as_matrix()
        cam_T_table = rigid(tilt, (0, 40, random.uniform(650, 900)))
        spots_mm = random.permutation([(x, y) for x in (-140, 0, 140) for y in (-140, 0, 140)])
        poses = []
        for model, spot_mm in zip(models, spots_mm, strict=False):
            rotation = Rotation.from_quat(random.normal(size=4)).as_matrix()
            turned_mm = model.mesh.vertices_mm @ rotation.T
            poses.append(cam_T_table @ rigid(rotation, (*(spot_mm - turned_mm.mean(0)[:2]), -turned_mm[:, 2].min())))
        image = photograph([model.mesh for model in models], poses, cam_T_table, camera, random)
        for model, pose in zip(models, poses, strict=True):
            yield from clicks_on(model, image, pose, off_centre)


def photograph(
    meshes: list[Mesh], poses: list[Floats], cam_T_table: Floats, camera: Pinhole, random: np.random.Generator
) -> RgbdImage:
    """Render meshes before the plane z = 0 of a table, in tinted light and with a cheap sensor's faults."""
    rows, columns = np.indices(camera.shape)
    rays = np.dstack([(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, np.ones(camera.shape)])
    depth_mm = (cam_T_table[:3, 2] @ cam_T_table[:3, 3]) / np.minimum(rays @ cam_T_table[:3, 2], -1e-3)
    rgb = np.full((*camera.shape, 3), (150.0, 130, 110))
    for mesh, pose in zip(meshes, poses, strict=True):
        drawn = Rendering(mesh, pose, _for_renderer(camera), lambda mesh=mesh: _appearance(mesh))
        is_nearer = drawn.mask & (drawn.depth < depth_mm)
        depth_mm[is_nearer], rgb[is_nearer] = drawn.depth[is_nearer], drawn.rgb[is_nearer]
    normals = unit(np.cross(*np.gradient(rays * depth_mm[..., None], axis=(0, 1))))
    light = 0.4 + 0.6 * np.maximum(normals @ unit(random.normal((0, -1, -1), 0.5)), 0)
    rgb = rgb * light[..., None] * random.uniform(0.85, 1.15, 3) * random.uniform(0.6, 1.3)
    rgb = np.roll(cv2.GaussianBlur(rgb, (0, 0), 0.8), 1, axis=1) + random.normal(0, 3, rgb.shape)

    def blotches(size_px: int) -> Floats:
        coarse = random.normal(size=(camera.height // size_px, camera.width // size_px))
        return cv2.resize(coarse, (camera.width, camera.height), interpolation=cv2.INTER_CUBIC)

    frayed = ((at + 0.7 * blotches(4)).astype(np.float32) for at in (columns, rows))
    depth_mm = cv2.remap(depth_mm, *frayed, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    depth_mm += (0.6 * blotches(1) + 0.7 * blotches(8) + 0.7 * blotches(40)) * (0.3 + 2.5e-6 * depth_mm**2)
    is_steep = np.abs((normals * unit(rays)).sum(axis=2)) < 0.2
    is_lost = (blotches(6) > np.where(is_steep, -0.5, 2)) | (depth_mm > 6000)
    return RgbdImage(camera, np.where(is_lost, 0, depth_mm.round()).astype(np.float32), rgb.clip(0, 255).astype("u1"))


@cache
def _scaled_model(file: Path, diameter_mm: float) -> ObjectModel:
    mesh = read_mesh(file, 1)[0]
    mesh = replace(mesh, vertices_mm=mesh.vertices_mm * np.float32(diameter_mm / diameter(mesh.vertices_mm)))
    found = find_symmetries(mesh, diameter_mm, lambda: _appearance(mesh))
    axes = tuple(ContinuousSymmetry(tuple(axis), tuple(found.centre_mm)) for axis in found.axes)
    return ObjectModel(1, f"{file.parent.name} {file.stem}", mesh, tuple(found.discrete), axes)


def _appearance(mesh: Mesh) -> Appearance:
    if mesh.texture_png:
        return Appearance(mesh.faces, mesh.texture_uv, _rgb(np.frombuffer(mesh.texture_png, np.uint8)))
    colours = np.full(mesh.vertices_mm.shape, 180) if mesh.colors is None else mesh.colors
    return Appearance(mesh.faces, colours.astype(np.float32))


def _rgb(encoded: Array) -> Array:
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def _image(cam_K: Floats, depth: Path, rgb: Path) -> RgbdImage:
    depth_mm = cv2.imread(str(depth), cv2.IMREAD_UNCHANGED).astype(np.float32)
    camera = Pinhole(*depth_mm.shape[::-1], cam_K[0, 0], cam_K[1, 1], cam_K[0, 2], cam_K[1, 2])
    return RgbdImage(camera, depth_mm, _rgb(np.fromfile(rgb, np.uint8)))


def _for_renderer(camera: Pinhole) -> Pinhole:
    return replace(camera, cx=camera.cx + 0.5, cy=camera.cy + 0.5)
