"""The scene that every layout is written from: one mesh, and three shots of it with closed-form depth."""

import numpy as np
import trimesh

from tests.support.truth import BOXES, HEIGHT, WIDTH, box_depth, random_poses

# Two unequal boxes off the origin, which no turn or mirror maps onto themselves.
MESH = trimesh.util.concatenate([trimesh.creation.box(bounds=bounds) for bounds in BOXES.values()])


def make_shots():
    rng, shots = np.random.default_rng(9), []
    for _ in range(3):
        pose = random_poses(rng)["brick"]
        depths = np.array([box_depth(bounds, pose) for bounds in BOXES.values()])
        depth = np.rint(np.where(depths > 0, depths, 900).min(axis=0)).astype(np.uint16)
        shots.append((rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8), depth, {1: pose}))
    return shots


SHOTS = make_shots()
