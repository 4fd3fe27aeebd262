"""A raw capture of a cluttered table as a cheap RGB-D camera sees it, ray-cast without bopkit.

Every body is a union of convex parts, so a ray meets it where it has entered all the planes of one part.
"""

import numpy as np
import PIL.Image
import trimesh
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.support.truth import pinhole_rays, pose, write_poses

WIDTH, HEIGHT = 480, 360
K = np.array([[455.0, 0, 243.3], [0, 456.0, 177.6], [0, 0, 1]])
_LIGHT = np.array([0.48, -0.36, 0.8])
_RAYS = pinhole_rays(K, range(WIDTH), range(HEIGHT))


def _box(low, high):
    return trimesh.creation.box(bounds=(low, high))


def _drum(radius, bottom, top, x=0):
    return trimesh.creation.cylinder(radius, segment=[(x, 0, bottom), (x, 0, top)], sections=32)


_RAMP = [(-55, -30, 0), (55, -38, 0), (55, 38, 0), (-55, 30, 0), (55, -38, 62), (55, 20, 48)]
# By name: the convex parts in millimetres, and their colours. The drill is nearly as grey as the table.
OBJECTS = {
    "jug": ([_drum(38, 0, 105), _box((34, -8, 25), (72, 8, 90)), _drum(16, 105, 128, -14)], [(190, 60, 45)] * 3),
    "drill": (
        [_box((-45, -32, 0), (40, 32, 28)), _box((-25, -17, 28), (10, 17, 115)), _box((-45, -24, 115), (95, 24, 160))],
        [(45, 45, 50), (120, 125, 110), (120, 125, 110)],
    ),
    "ramp": ([trimesh.Trimesh(_RAMP).convex_hull, _box((20, -60, 0), (50, -30, 25))], [(215, 190, 70)] * 2),
    "can": ([_drum(33, 0, 100)], [(60, 95, 170)]),
}
PLACED = ("jug", "drill", "ramp", "can", "can")


def _cast(part, cam_T_body):
    """Give the window that a convex part may cover, z there (infinite off the part), and the normals in its body."""
    corners = (part.vertices @ cam_T_body[:3, :3].T + cam_T_body[:3, 3]) @ K.T
    pixels = (corners[:, :2] / corners[:, 2:]).clip(0, (WIDTH, HEIGHT))
    (left, top), (right, bottom) = pixels.min(axis=0).astype(int), np.ceil(pixels.max(axis=0)).astype(int)
    window = slice(top, bottom), slice(left, right)
    planes = np.column_stack([part.face_normals, (part.face_normals * part.triangles_center).sum(axis=1)])
    planes = np.unique(planes.round(6), axis=0)
    normals = planes[:, :3] @ cam_T_body[:3, :3].T
    slopes = _RAYS[window] @ normals.T
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = (planes[:, 3] + normals @ cam_T_body[:3, 3]) / slopes
    entries, leave = np.where(slopes < 0, steps, -np.inf), np.where(slopes > 0, steps, np.inf).min(axis=-1)
    enter = entries.max(axis=-1)
    return window, np.where(enter <= leave, enter, np.inf), planes[entries.argmax(axis=-1), :3]


def _table_texture(rng):
    """Make wood grain with printed patches, 2 mm to a texel, so that the background has edges of its own."""
    grain = ndimage.gaussian_filter(rng.normal(size=(512, 512)), (1, 12), mode="wrap")
    texture = np.array([140.0, 125, 105]) + 14 * grain[..., None] / grain.std()
    for x, y, width, height in rng.integers((0, 0, 4, 4), (500, 500, 60, 60), (90, 4)):
        texture[y : y + height, x : x + width] = rng.uniform(40, 220) + rng.normal(0, 18, 3)
    return texture


def photograph(bodies, cam_T_world, texture):
    """Give colour, z in millimetres, and the index of the body at each pixel, which is -1 on the table."""
    world_T_cam = np.linalg.inv(cam_T_world)
    directions = _RAYS @ world_T_cam[:3, :3].T
    depth_mm = -world_T_cam[2, 3] / directions[..., 2]
    on_table = world_T_cam[:2, 3] + depth_mm[..., None] * directions[..., :2]
    colour = texture[tuple(np.moveaxis(np.floor(on_table / 2).astype(int) % len(texture), -1, 0))]
    for *_, world_T_body in bodies:  # soft shadows, away from the light
        distance_mm = np.linalg.norm(on_table - world_T_body[:2, 3] + 60 * _LIGHT[:2], axis=-1)
        colour *= 1 - 0.4 * np.clip((62 - distance_mm[..., None]) / 18, 0, 1)
    shown = np.full(depth_mm.shape, -1)
    for index, (parts, colours, world_T_body) in enumerate(bodies):
        for part, albedo in zip(parts, colours, strict=True):
            window, z_mm, normals = _cast(part, cam_T_world @ world_T_body)
            is_nearer = z_mm < depth_mm[window]
            shade = 0.45 + 0.55 * np.maximum(normals[is_nearer] @ world_T_body[:3, :3].T @ _LIGHT, 0)
            depth_mm[window][is_nearer], shown[window][is_nearer] = z_mm[is_nearer], index
            colour[window][is_nearer] = shade[:, None] * albedo
    return colour, depth_mm, shown


def _smooth_noise(rng, size_px):
    noise = ndimage.gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), size_px)
    return noise / noise.std()


def _ragged(image, rng, size_px):
    """Move each pixel a little, so that outlines are as uneven as a sensor's or a segmenter's."""
    where = np.indices(image.shape) + size_px * np.array([_smooth_noise(rng, 3), _smooth_noise(rng, 3)])
    return ndimage.map_coordinates(image, where, order=0, mode="nearest")


def measured(depth_mm, rng):
    """Add noise that grows with the square of the distance, holes, and flying pixels at edges."""
    depth_mm = _ragged(depth_mm, rng, 0.7)
    near_mm, far_mm = ndimage.minimum_filter(depth_mm, 3), ndimage.maximum_filter(depth_mm, 3)
    is_edge, luck = far_mm - near_mm > 20, _smooth_noise(rng, 1.5)
    depth_mm = np.where(is_edge & (luck < -0.3), rng.uniform(near_mm, far_mm), depth_mm)
    noise = 0.6 * rng.normal(size=depth_mm.shape) + 0.7 * _smooth_noise(rng, 4) + 0.4 * rng.normal()
    is_lost = (is_edge & (luck > 0.3)) | (_smooth_noise(rng, 4) > 2.1) | (depth_mm > 3000)
    return np.where(is_lost, 0, depth_mm + noise * (0.5 + 4e-6 * depth_mm**2))


def _world_T_cam(time, phase):
    """Follow an arc as a hand would, with `time` from 0 to 1."""
    azimuth, elevation = phase + 1.5 * time + 0.06 * np.sin(7 * time), 0.68 + 0.12 * np.sin(4 * time + phase)
    back = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    right = np.cross((0, 0, 1), back) / np.cos(elevation)
    aim_mm = (60 * np.sin(5 * time), 50 * np.cos(4 * time), 40)
    return pose(np.column_stack([right, np.cross(-back, right), -back]), aim_mm + back * (720 + 160 * time))


def _lay_table(rng):
    """Give the labelled bodies, and after them three that have no label."""
    clutter = [([_box((-30, -22, 0), (30, 22, rng.uniform(50, 130)))], [rng.uniform(50, 210, 3)]) for _ in range(3)]
    spots_mm = rng.permutation([(x, y, 0) for x in (-150, 0, 150) for y in (-150, 0, 150)])
    return [
        (
            *body,
            pose(
                Rotation.from_euler("z", rng.uniform(0, 7)).as_matrix(), spot_mm + rng.uniform((-9, -9, 0), (9, 9, 0))
            ),
        )
        for body, spot_mm in zip([*map(OBJECTS.get, PLACED), *clutter], spots_mm, strict=False)
    ]


def write_tabletop(raw, sequences=2, frames=14, seed=0):
    """Write the capture. Return each camera's true cam_T_world, by sequence and frame."""
    rng = np.random.default_rng(seed)
    config = 'name = "tabletop"\n[units]\nmodel = "mm"\npose = "mm"\ndepth = "mm"\n'
    config += f"[camera]\nfx = {K[0, 0]}\nfy = {K[1, 1]}\ncx = {K[0, 2]}\ncy = {K[1, 2]}\n"
    (raw / "models").mkdir(parents=True)
    for obj_id, (name, (parts, _)) in enumerate(OBJECTS.items(), 1):
        trimesh.util.concatenate(parts).export(raw / f"models/{name}.ply")
        config += f'[objects.{name}]\nid = {obj_id}\nmodel = "models/{name}.ply"\n'
    (raw / "capture.toml").write_text(config + "symmetries_continuous = [{ axis = [0, 0, 1] }]\n")
    cameras = []
    for folder in (raw / str(sequence) for sequence in range(sequences)):
        bodies, texture, phase, rows = _lay_table(rng), _table_texture(rng), rng.uniform(0, 7), []
        for kind in ("rgb", "depth", "masks"):
            (folder / kind).mkdir(parents=True)
        cameras.append([np.linalg.inv(_world_T_cam(frame / 14, phase)) for frame in range(frames)])
        for frame, cam_T_world in enumerate(cameras[-1]):
            colour, depth_mm, shown = photograph(bodies, cam_T_world, texture)
            colour = ndimage.gaussian_filter(colour, (0.8, 0.8, 0)) + rng.normal(0, 3, colour.shape)
            PIL.Image.fromarray(colour.clip(0, 255).astype(np.uint8)).save(folder / f"rgb/{frame}.jpg", quality=80)
            PIL.Image.fromarray(measured(depth_mm, rng).round().astype(np.uint16)).save(folder / f"depth/{frame}.png")
            shown = _ragged(shown, rng, 0.6)
            for index, name in enumerate(PLACED):
                PIL.Image.fromarray(np.uint8(255) * (shown == index)).save(folder / f"masks/{frame}_{index}.png")
                # Labels are never exact. These are good to about a millimetre and half a degree.
                error = pose(Rotation.from_rotvec(rng.normal(0, 0.004, 3)).as_matrix(), rng.normal(0, 0.5, 3))
                rows.append((frame, name, cam_T_world @ bodies[index][2] @ error))
        write_poses(folder / "poses.csv", rows)
    return cameras
