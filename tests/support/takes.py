"""RGB-D takes, their cameras' paths, and how far those are from the truth."""

import numpy as np
from scipy import ndimage

from bopkit.converters.capture.config import require_config
from bopkit.converters.rigs.frames import reference_footage
from bopkit.converters.trajectories.sources import read_camera_path
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import angle_between_deg, nearest_rotation, rigid
from bopkit.registration.rgbd import RgbdImage
from tests.support import tabletop


def images_of(take):
    frames = map(take.measured, range(len(take.cam_T_world)))
    return [RgbdImage(take.camera, depth_mm.astype(np.float32), rgb) for rgb, depth_mm in frames]


def ray_cast_take(frames, frames_per_arc=14, seed=0):
    """Give images of the table that is cast without bopkit, and their true cam_T_world."""
    rng, (fx, _, cx), (_, fy, cy) = np.random.default_rng(seed), *tabletop.K[:2]
    camera = Pinhole(tabletop.WIDTH, tabletop.HEIGHT, fx, fy, cx, cy)
    bodies, texture = tabletop._lay_table(rng), tabletop._table_texture(rng)
    poses = np.linalg.inv([tabletop._world_T_cam(frame / frames_per_arc, 1) for frame in range(frames)])
    images = []
    for cam_T_world in poses:
        colour, depth_mm, _ = tabletop.photograph(bodies, cam_T_world, texture)
        colour = ndimage.gaussian_filter(colour, (0.8, 0.8, 0)) + rng.normal(0, 3, colour.shape)
        depth_mm = tabletop.measured(depth_mm, rng).round().astype(np.float32)
        images.append(RgbdImage(camera, depth_mm, colour.clip(0, 255).astype(np.uint8)))
    return images, poses


def worst_errors(estimates, cam_T_world):
    """Give the worst error in millimetres and in degrees of objects that rest on the table, placed once on a path."""
    placed = [(estimate, truth) for estimate, truth in zip(estimates, cam_T_world, strict=True) if estimate is not None]
    ours_T_true = np.array([np.linalg.inv(estimate) @ truth for estimate, truth in placed])
    mean = rigid(nearest_rotation(ours_T_true[:, :3, :3].mean(axis=0)), ours_T_true[:, :3, 3].mean(axis=0))
    spots = np.array([(x, y, 40, 1) for x in (-160, 160) for y in (-160, 160)]).T
    error_mm = np.linalg.norm((ours_T_true - mean) @ spots, axis=1).max()
    return float(error_mm), max(angle_between_deg(pose, mean) for pose in ours_T_true)


def _survey(stage, measure, items, frames_each=1):
    return [measure(item) for item in items]


_survey.keep = lambda image: None


def read_footage(raw):
    """Give the config, the sequence and the footage of a capture with one sequence."""
    config = require_config(raw)
    ((sequence, footage),) = reference_footage(config, _survey)
    return config, sequence, footage


def read_path(raw):
    return read_camera_path(*read_footage(raw), _survey)
