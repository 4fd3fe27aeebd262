"""Small RGB-D frames of objects on a table, quick enough to make whole videos of."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from bopkit.codecs.meshes.appearance import appearance_of
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.render import Rendering
from bopkit.model import ObjectModel
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage
from tests.support.tabletop import OBJECTS
from tests.support.truth import pinhole_rays, pose

CAMERA = Pinhole(320, 240, 300.0, 302.0, 161.2, 118.4)
CAM_T_TABLE = pose(Rotation.from_euler("x", 130, degrees=True).as_matrix(), (0, 30, 650))
_RAYS = pinhole_rays(CAMERA.matrix, np.arange(320) - 0.5, np.arange(240) - 0.5)
_SHAPES = {
    "box": [trimesh.creation.box(bounds=((-60, -40, 0), (60, 40, 50)))],
    "screen": [trimesh.creation.box(bounds=((-90, -5, 0), (90, 5, 260)))],
    "plate": [trimesh.creation.box(bounds=((-70, -45, 0), (70, 45, 4)))],
    **{name: parts for name, (parts, _) in OBJECTS.items()},
}


@cache
def mesh_of(name, is_printed=False):
    whole = trimesh.util.concatenate(_SHAPES[name])
    vertices, faces = trimesh.remesh.subdivide_to_size(whole.vertices, whole.faces, 20 if is_printed else 1000)
    colours = np.tile((40, 70, 50) if name == "screen" else (190, 70, 50), (len(vertices), 1))
    if is_printed:
        colours = 128 + 110 * np.sin(vertices @ np.random.default_rng(0).normal(0, 0.15, (3, 3)))
    return Mesh(vertices.astype(np.float32), faces.astype(np.int32), colors=colours.astype(np.uint8))


@cache
def prepared(name):
    """The model has no colours, whatever the object in the picture has."""
    return PreparedModel.of(ObjectModel(1, name, replace(mesh_of(name), colors=None)))


def at(x=0, y=0, z=0, spin=0, tilt=0):
    """Give cam_T_model for a place on the table, and turns in degrees."""
    return CAM_T_TABLE @ pose(Rotation.from_euler("xz", (tilt, spin), degrees=True).as_matrix(), (x, y, z))


def photograph(*placed, seed=0):
    """Each of `placed` is a mesh and its cam_T_model. The depth has noise, holes and flying pixels."""
    rng, normal = np.random.default_rng(seed), CAM_T_TABLE[:3, 2]
    depth_mm = normal @ CAM_T_TABLE[:3, 3] / (_RAYS @ normal)
    rgb = np.full((*CAMERA.shape, 3), (150.0, 140, 120))
    for mesh, cam_T_model in placed:
        camera = replace(CAMERA, cx=CAMERA.cx + 0.5, cy=CAMERA.cy + 0.5)
        drawn = Rendering(mesh, cam_T_model, camera, lambda mesh=mesh: appearance_of(mesh))
        is_nearer = drawn.mask & (drawn.depth < depth_mm)
        depth_mm[is_nearer], rgb[is_nearer] = drawn.depth[is_nearer], drawn.rgb[is_nearer]
    grain, luck = rng.normal(size=CAMERA.shape), cv2.resize(rng.normal(size=(40, 53)), (320, 240))
    is_edge = cv2.morphologyEx(depth_mm, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 20
    depth_mm = np.where(is_edge & (luck < -0.3), cv2.blur(depth_mm, (3, 3)), depth_mm) + 1.5 * grain + luck[::-1]
    depth_mm[(is_edge & (luck > 0.2)) | (luck > 1.4)] = 0
    rgb = cv2.GaussianBlur(rgb, (0, 0), 0.6) + 3 * grain[::-1, :, None]
    return RgbdImage(CAMERA, depth_mm.round().astype(np.float32), rgb.clip(0, 255).astype(np.uint8))
