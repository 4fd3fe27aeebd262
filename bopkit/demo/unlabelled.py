"""A capture with no poses, for `bopkit label`: somebody carries an RGB-D camera around a cluttered table."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import imagecodecs
import numpy as np

from bopkit.codecs import png
from bopkit.demo.scenery import BRACKET, CAN, WEDGE, Prop, describe_capture, looking_at, prism, turned
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.mesh import Appearance, Mesh, area_vectors, mesh_from_corners, unit
from bopkit.geometry.poses import invert
from bopkit.geometry.render import Rendering, render_depth
from bopkit.storage.files import write_bytes

SEQUENCE = "table"
_LIGHT = np.array([0.48, -0.36, 0.8])
_TABLE_MM = 2048  # across, with one texel to a millimetre
_FARTHEST_MM = 2500
_CONFIG = """\
name = "bopkit-label-demo"
license = "cc0-1.0"
description = "Five objects on a cluttered table, rendered by bopkit's demo."
rig = "frames"

[units]
model = "mm"
pose = "mm"
depth = "mm"

[poses]
camera = "camera_to_world"  # of camera_poses/, should you add it

[camera]
fx = {camera.fx}
fy = {camera.fy}
cx = {camera.cx}
cy = {camera.cy}

[objects.bracket]
id = 1
model = "models/bracket.ply"

[objects.wedge]
id = 2
model = "models/wedge.ply"

[objects.can]
id = 3
model = "models/can.ply"
symmetries_continuous = [{{ axis = [0, 0, 1] }}]

[objects.arrow]
id = 4
model = "models/arrow.ply"
"""


def _painted(prop: Prop) -> Prop:
    """Give the mesh its colour and a pale top."""
    vertices_mm, faces = prop.mesh.vertices_mm, prop.mesh.faces
    is_top = unit(area_vectors(vertices_mm, faces))[:, 2] > 0.9
    colours = np.where(is_top[:, None], np.add(prop.colour, 255) / 2, prop.colour)
    return replace(prop, mesh=mesh_from_corners(vertices_mm, faces, colors=np.repeat(colours[:, None], 3, axis=1)))


_ARROW_MM = [(75, 0), (10, 55), (10, 22), (-60, 22), (-60, -14), (35, -14), (35, -30)]
PROPS = tuple(map(_painted, (BRACKET, WEDGE, CAN, Prop("arrow", prism(_ARROW_MM, 0, 50), (80, 175, 95)))))
_PLACED = (*PROPS, PROPS[1])


@dataclass(frozen=True, slots=True)
class TableTake:
    """A take and its truth. The world's z is up from the table, and a model's frame is that of its file."""

    camera: Pinhole  # with pixel centres at whole numbers, as in capture.toml
    cam_T_world: Floats  # (frames, 4, 4)
    instances: list[tuple[Prop, Floats]]  # each with its world_T_model
    clutter: list[tuple[Prop, Floats]]
    table_rgb: Array
    seed: int

    @classmethod
    def of(cls, frames: int = 60, width: int = 640, seed: int = 0, arc_deg: float = 150) -> "TableTake":
        random = np.random.default_rng(seed)
        height = width * 3 // 4
        camera = Pinhole(width, height, width * 15 / 16, width * 15 / 16, width / 2 + 1.5, height / 2 - 2.0)
        boxes = [
            _painted(Prop("box", prism([(0, 0), (x, 0), (x, y), (0, y)], 0, z), (red, green, blue)))
            for x, y, z, red, green, blue in random.integers(
                (35, 35, 20, 50, 50, 50), (80, 60, 70, 210, 210, 210), (3, 6)
            )
        ]
        spots_mm = random.permutation([(x, y, 0) for x in (-160, 0, 160) for y in (-160, 0, 160)])
        bodies: list[tuple[Prop, Floats]] = [
            (prop, turned(random.uniform(0, 360), spot_mm) @ turned(0, -prop.mesh.vertices_mm.mean(axis=0) * (1, 1, 0)))
            for prop, spot_mm in zip([*_PLACED, *boxes], spots_mm, strict=False)
        ]
        start_deg = random.uniform(0, 360)
        path = np.array([_hand_held(time, start_deg + arc_deg * time) for time in np.linspace(0, 1, frames)])
        return cls(camera, path, bodies[: len(_PLACED)], bodies[len(_PLACED) :], _table_top(random), seed)

    def exact(self, frame: int) -> tuple[Array, Floats, Ints]:
        """Render colour, depth in millimetres, and which instance each pixel shows. The table is -1."""
        camera, cam_T_world = self.camera, self.cam_T_world[frame]
        image_H_table = camera.matrix @ cam_T_world[:3, [0, 1, 3]]
        table_H_texels = turned(0, (-_TABLE_MM / 2, -_TABLE_MM / 2, 0))[np.ix_([0, 1, 3], [0, 1, 3])]
        size = camera.width, camera.height
        rgb = cv2.warpPerspective(self.table_rgb, image_H_table @ table_H_texels, size, borderMode=cv2.BORDER_REFLECT)
        per_column, per_row, at_origin = invert(image_H_table)[2]  # of the inverse depth, which is linear on a plane
        inverse = per_column * np.arange(camera.width) + (per_row * np.arange(camera.height) + at_origin)[:, None]
        depth_mm = 1 / np.maximum(inverse, 1e-6).astype(np.float32)
        shown = np.full(camera.shape, -1, np.int8)
        for_renderer = replace(camera, cx=camera.cx + 0.5, cy=camera.cy + 0.5)
        for index, (prop, world_T_model) in enumerate([*self.instances, *self.clutter]):
            cam_T_model = cam_T_world @ world_T_model
            box = render_depth(prop.mesh, cam_T_model, for_renderer).window
            if box.is_empty:
                continue
            (height, width), at = box.shape, box.slices
            crop = Pinhole(width, height, camera.fx, camera.fy, for_renderer.cx - box.left, for_renderer.cy - box.top)
            drawn = _lit(prop.mesh, world_T_model, cam_T_model, crop)
            is_nearer = drawn.mask & (drawn.depth < depth_mm[at])
            rgb[at][is_nearer], depth_mm[at][is_nearer] = drawn.rgb[is_nearer], drawn.depth[is_nearer]
            shown[at][is_nearer] = index
        return rgb, depth_mm, shown

    def measured(self, frame: int) -> tuple[Array, Array]:
        """Return colour and whole millimetres of depth as a sensor gives them, with noise, holes and frayed edges."""
        random = np.random.default_rng([self.seed, frame])
        rgb, depth_mm, _ = self.exact(frame)
        grain = random.standard_normal(depth_mm.shape, np.float32)
        swell, luck = (_blotches(random, self.camera, size_px) for size_px in (10, 6))
        exposure = 1 + 0.06 * float(np.sin(frame / 9))
        rgb = cv2.GaussianBlur(rgb, (0, 0), 0.7) * np.float32(exposure) + 2.5 * grain[::-1, :, None]
        is_edge = cv2.morphologyEx(depth_mm, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0.03 * depth_mm
        is_lost = (luck > np.where(is_edge, 0.3, 2.3)) | (depth_mm > _FARTHEST_MM)
        depth_mm = np.where(is_edge & (luck < -0.6), cv2.blur(depth_mm, (3, 3)), depth_mm)
        depth_mm += (0.6 * grain + 0.7 * swell) * (0.3 + 2.5e-6 * depth_mm**2)
        return rgb.clip(0, 255).astype(np.uint8), np.where(is_lost, 0, np.rint(depth_mm)).astype(np.uint16)

    def clicks(self, frame: int = 0) -> list[tuple[int, int]]:
        """Return for each instance the visible pixel (x, y) that is farthest from its edge."""
        shown = self.exact(frame)[2]
        masks = ((shown == index).astype(np.uint8) for index in range(len(self.instances)))
        places = (int(cv2.distanceTransform(mask, cv2.DIST_L2, 3).argmax()) for mask in masks)
        return [divmod(place, self.camera.width)[::-1] for place in places]


def write_capture(raw: Path, take: TableTake | None = None, with_camera_poses: bool = False) -> TableTake:
    """Write a take as the capture's one sequence, with frames named 0, 1, 2 and so on, and return it."""
    take = take or TableTake.of()
    describe_capture(raw, _CONFIG.format(camera=take.camera), ["sequence,split", f"{SEQUENCE},train"], PROPS)
    for frame, cam_T_world in enumerate(take.cam_T_world):
        rgb, depth_mm = take.measured(frame)
        write_bytes(raw / SEQUENCE / "rgb" / f"{frame}.jpg", bytes(imagecodecs.jpeg8_encode(rgb, level=92)))
        write_bytes(raw / SEQUENCE / "depth" / f"{frame}.png", png.encode(depth_mm))
        if with_camera_poses:
            rows = "".join(" ".join(f"{value:.9f}" for value in row) + "\n" for row in invert(cam_T_world))
            write_bytes(raw / SEQUENCE / "camera_poses" / f"{frame}.txt", rows.encode())
    return take


def _hand_held(time: float, azimuth_deg: float) -> Floats:
    """Return cam_T_world on an unsteady arc, with `time` from 0 to 1."""
    eye_mm = turned(azimuth_deg) @ (520 + 50 * np.sin(5 * time), 8 * np.sin(23 * time), 500 + 70 * np.sin(7 * time), 1)
    aim_mm = 30 * np.sin(6 * time), 25 * np.cos(9 * time), 10 + 5 * np.sin(31 * time)
    return turned(4 * np.sin(8 * time)) @ looking_at(aim_mm, eye_mm[:3])


def _table_top(random: np.random.Generator) -> Array:
    """Paint wood grain, with scraps of paper on it."""
    grain = cv2.resize(random.standard_normal((400, 50), np.float32), (_TABLE_MM,) * 2, interpolation=cv2.INTER_CUBIC)
    rgb = cv2.merge([cv2.convertScaleAbs(grain, alpha=10, beta=level) for level in (165, 135, 105)])
    for x, y, width, height, degrees in random.uniform((0, 0, 8, 8, 0), (_TABLE_MM, _TABLE_MM, 70, 50, 90), (260, 5)):
        corners = cv2.boxPoints(((x, y), (width, height), degrees)).astype(np.int32)
        cv2.fillConvexPoly(rgb, corners, (random.uniform(60, 220) + random.normal(0, 15, 3)).tolist(), cv2.LINE_AA)
    return cv2.GaussianBlur(rgb, (0, 0), 0.8)


def _lit(mesh: Mesh, world_T_model: Floats, cam_T_model: Floats, camera: Pinhole) -> Rendering:
    assert mesh.colors is not None
    normals = unit(area_vectors(mesh.vertices_mm, mesh.faces)) @ world_T_model[:3, :3].T
    colours = mesh.colors[mesh.faces[:, 0]] * (0.55 + 0.45 * np.maximum(normals @ _LIGHT, 0))[:, None]
    corners = np.repeat(np.arange(len(mesh.faces), dtype=np.int32)[:, None], 3, axis=1)
    return Rendering(mesh, cam_T_model, camera, lambda: Appearance(corners, colours.astype(np.float32)))


def _blotches(random: np.random.Generator, camera: Pinhole, size_px: int) -> Array:
    coarse = random.standard_normal((camera.height // size_px, camera.width // size_px), np.float32)
    return cv2.resize(coarse, (camera.width, camera.height), interpolation=cv2.INTER_CUBIC)
