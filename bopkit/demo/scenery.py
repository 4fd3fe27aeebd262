"""Simple objects, and a camera that photographs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bopkit.codecs.meshes.ply import encode_ply
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import invert, rigid
from bopkit.geometry.render import render_depth
from bopkit.storage.files import write_bytes


@dataclass(frozen=True, slots=True)
class Prop:
    name: str
    mesh: Mesh
    colour: tuple[int, int, int]


def prism(outline_mm: ArrayLike, bottom_mm: float, top_mm: float) -> Mesh:
    """Return a closed upright prism over an anticlockwise outline that is all in view from its first corner."""
    outline = np.asarray(outline_mm, np.float32)
    count = len(outline)
    vertices = np.vstack([np.column_stack([outline, np.full(count, z)]) for z in (bottom_mm, top_mm)])
    this = np.arange(count)
    following = (this + 1) % count
    fan = np.column_stack([np.zeros(count - 2), this[1:-1], this[2:]])
    walls = [(this, following, following + count), (this, following + count, this + count)]
    faces = np.vstack([fan[:, ::-1], fan + count, *map(np.column_stack, walls)])
    return Mesh(vertices.astype(np.float32), faces.astype(np.int32))


def _circle(radius_mm: float) -> Floats:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return np.column_stack([radius_mm * np.cos(angles), radius_mm * np.sin(angles)])


# None is centred, so that the demo shows the centring too.
BRACKET = Prop("bracket", prism([(0, 0), (110, 0), (110, 30), (35, 30), (35, 75), (0, 75)], 0, 45), (215, 85, 60))
WEDGE = Prop("wedge", prism([(0, 0), (95, 0), (20, 55)], 0, 70), (70, 150, 215))
CAN = Prop("can", prism(_circle(32), 0, 105), (235, 190, 70))
TABLE = Prop("table", prism([(-900, -900), (900, -900), (900, 900), (-900, 900)], -20, 0), (150, 140, 125))


def turned(degrees: float, translation_mm: ArrayLike = (0, 0, 0)) -> Floats:
    """Return a turn about z, then a move."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return rigid([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], translation_mm)


def looking_at(target_mm: ArrayLike, eye_mm: ArrayLike) -> Floats:
    """Return cam_T_world of an upright camera in a world whose z is up."""
    forward = np.subtract(target_mm, eye_mm)
    right = np.cross(forward, (0, 0, 1))
    axes = np.column_stack([right, np.cross(forward, right), forward])
    return invert(rigid(axes / np.linalg.norm(axes, axis=0), eye_mm))


def photograph(camera: Camera, props: Sequence[tuple[Prop, Floats]]) -> tuple[Array, Floats]:
    """Render the colour, and the depth in millimetres, of props at their cam_T_model, lit from the camera."""
    depths = np.stack([render_depth(prop.mesh, pose, camera).within(camera.window) for prop, pose in props])
    nearest = np.where(depths > 0, depths, np.inf).argmin(axis=0)
    depth_mm = np.take_along_axis(depths, nearest[None], axis=0)[0]
    slope = np.hypot(*np.gradient(depth_mm)) * camera.fx / np.maximum(depth_mm, 1)
    shade = np.where(depth_mm > 0, 0.35 + 0.65 / np.hypot(1, slope), 0.15)
    colours = np.array([prop.colour for prop, _ in props], np.float32)
    return (colours[nearest] * shade[..., None]).astype(np.uint8), depth_mm


def describe_capture(raw: Path, config: str, sequences: Sequence[str], props: Sequence[Prop]) -> None:
    """Write capture.toml, the lines of sequences.csv and the props' meshes."""
    write_bytes(raw / "capture.toml", config.encode())
    write_bytes(raw / "sequences.csv", "".join(f"{line}\n" for line in sequences).encode())
    for prop in props:
        write_bytes(raw / "models" / f"{prop.name}.ply", encode_ply(prop.mesh, binary=False))
