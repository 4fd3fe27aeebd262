"""Small rendered takes to label, and the errors of what was made of them."""

from dataclasses import replace

import numpy as np

import bopkit
from bopkit.codecs import png
from bopkit.demo.unlabelled import SEQUENCE, TableTake
from bopkit.geometry.poses import rigid
from bopkit.labelling.session import LabelSession
from tests.support import read_json
from tests.support.sweeps import save
from tests.support.turntable import pose_error

OBJ_IDS = {"bracket": 1, "wedge": 2, "can": 3, "arrow": 4}
SMALL = TableTake.of(frames=12, width=320, arc_deg=24)


def centred_pose(take, index, frame):
    prop, world_T_model = take.instances[index]
    vertices_mm = prop.mesh.vertices_mm
    return take.cam_T_world[frame] @ world_T_model @ rigid(translation=(vertices_mm.min(0) + vertices_mm.max(0)) / 2)


def click_rows(take, frame=0, sequence=SEQUENCE):
    return [(sequence, frame, prop.name, *px) for (prop, _), px in zip(take.instances, take.clicks(frame), strict=True)]


def with_bracket_moved(take, shift_mm):
    (prop, world_T_model), *others = take.instances
    return replace(take, instances=[(prop, rigid(translation=shift_mm) @ world_T_model), *others])


def rewrite(folder, take, frames):
    """Put another arrangement into some frames."""
    for frame in frames:
        rgb, depth_mm = take.measured(frame)
        save(folder / f"rgb/{frame}.jpg", rgb)
        (folder / f"depth/{frame}.png").write_bytes(png.encode(depth_mm))


def place(raw, *indices):
    """Accept the true poses of some of `SMALL`'s instances, carry them, and return the session."""
    session = LabelSession(raw)
    for index in indices:
        name, px = SMALL.instances[index][0].name, SMALL.clicks(0)[index]
        session.accept(SEQUENCE, "0", OBJ_IDS[name], centred_pose(SMALL, index, 0), px)
    session.carry(SEQUENCE)
    return session


def converted(raw):
    """Convert, and return the poses of each frame of the first scene."""
    result = bopkit.convert(raw, raw.parent / "out", workers=1)
    assert result.report.ok, result.report.findings
    scene = read_json(min((raw.parent / "out/train").iterdir()) / "scene_gt.json")
    return {
        int(im_id): [rigid(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"]) for entry in entries]
        for im_id, entries in scene.items()
    }


def worst_error(poses, take, indices=(0,)):
    """Millimetres and degrees over all frames. A can's spin does not count."""
    errors = []
    for frame, found in poses.items():
        for index, pose in zip(indices, found, strict=True):
            truth = centred_pose(take, index, frame)
            mm, degrees = pose_error(pose, truth)
            is_can = take.instances[index][0].name == "can"
            errors.append((mm, np.degrees(np.arccos(min(pose[:3, 2] @ truth[:3, 2], 1))) if is_can else degrees))
    return np.max(errors, axis=0)
