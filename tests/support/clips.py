"""Small clips in the format of HOT3D-Clips, with masks that are cast through the fisheye model."""

import io
import json
import tarfile

import numpy as np
import PIL.Image
import trimesh
from scipy.spatial.transform import Rotation

from tests.support.archives import write_zip
from tests.support.fisheye_truth import CAM_MODEL, SIZE, fisheye_depth
from tests.support.truth import BOXES, pose

STREAMS = {"aria": {"214-1": "rgb", "1201-1": "gray1", "1201-2": "gray2"}}
STREAMS["quest3"] = {"1201-1": "gray1", "1201-2": "gray2"}
FRAMES, OBJ_ID = 2, 6
WORLD_T_HEAD = pose(Rotation.from_rotvec((0.3, -1.1, 0.7)).as_matrix(), (900, -400, 1300))
# Two instances of one object, in millimetres. The camera 1201-2 does not see the second.
WORLD_T_MODELS = [
    WORLD_T_HEAD @ pose(Rotation.from_rotvec(turn).as_matrix(), place)
    for turn, place in [((0.4, 0.3, 0.2), (-110, 10, 210)), ((1, 0, 0.5), (30, 30, 330))]
]


def world_T_cam(stream, frame):
    return WORLD_T_HEAD @ pose(np.eye(3), ({"214-1": 0, "1201-1": -30, "1201-2": 30}[stream], 4 * frame, 0))


def true_pose(stream, frame, index):
    return np.linalg.inv(world_T_cam(stream, frame)) @ WORLD_T_MODELS[index]


def true_masks(stream, frame, index):
    """The whole silhouette, and what a hand leaves of it."""
    mask = fisheye_depth(BOXES["brick"], true_pose(stream, frame, index)) > 0
    return mask, mask & (np.arange(SIZE) > np.nonzero(mask)[1].min() + 1)


def picture(stream, frame, clip_id):
    pixels = np.random.default_rng([frame, clip_id]).integers(60, 90, (SIZE, SIZE), np.uint8)
    for index in range(len(WORLD_T_MODELS)):
        pixels[true_masks(stream, frame, index)[0]] = 220
    PIL.Image.fromarray(pixels).convert("RGB" if stream == "214-1" else "L").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def row_runs(mask):
    runs = []
    for number in (np.flatnonzero(mask) + 1).tolist():  # the first pixel is number 1
        if runs and runs[-2] + runs[-1] == number:
            runs[-1] += 1
        else:
            runs += [number, 1]
    return {"height": mask.shape[0], "width": mask.shape[1], "rle": runs}


def _transform(matrix):
    x, y, z, w = Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()
    return {"quaternion_wxyz": [w, x, y, z], "translation_xyz": (matrix[:3, 3] / 1000).tolist()}


def _instance(streams, frame, index):
    masks = {one: true_masks(one, frame, index) for one in streams if (one, index) != ("1201-2", 1)}
    pixels = {stream: np.argwhere(mask)[:, ::-1] for stream, (mask, _) in masks.items()}
    return {
        "object_bop_id": str(OBJ_ID),
        "T_world_from_object": _transform(WORLD_T_MODELS[index]),
        "boxes_amodal": {stream: [*(xy.min(0) + 0.25), *(xy.max(0) + 0.5)] for stream, xy in pixels.items()},
        "masks_amodal": {stream: row_runs(mask) for stream, (mask, _) in masks.items()},
        "masks_modal": {stream: row_runs(visible) for stream, (_, visible) in masks.items()},
        "visibilities_modeled": dict.fromkeys(masks, 1.0),
        "visibilities_predicted": {stream: round(seen.sum() / mask.sum(), 2) for stream, (mask, seen) in masks.items()},
    }


def clip_members(part, clip_id):
    """A clip's files by name, with the JSON ones still as values."""
    split, device = part.split("_")
    streams, members = STREAMS[device], {"__hand_shapes.json__": {}}
    for frame in range(FRAMES):
        files = {f"image_{stream}.jpg": picture(stream, frame, clip_id) for stream in streams}
        files["cameras.json"] = {
            stream: {
                "T_world_from_camera": _transform(world_T_cam(stream, frame)),
                "calibration": {**CAM_MODEL, "stream_id": stream, "max_solid_angle": 1.0},
            }
            for stream in streams
        }
        files["info.json"] = {"device": device, "image_timestamps_ns": dict.fromkeys(streams, 10**13 + frame * 10**8)}
        if split == "train":
            files |= {
                "objects.json": {OBJ_ID: [_instance(streams, frame, index) for index in (0, 1)]},
                "hands.json": {},
            }
        members |= {f"{frame:06d}.{name}": value for name, value in files.items()}
    return members


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, value in members.items():
            data, entry = value if isinstance(value, bytes) else json.dumps(value).encode(), tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return path


def write_hot3d(folder, clip_ids):
    """Write the repo's files. `clip_ids` is by folder, such as train_aria."""
    low, high = BOXES["brick"]
    info = {f"min_{axis}": start for axis, start in zip("xyz", low, strict=True)}
    info |= {f"size_{axis}": end - start for axis, start, end in zip("xyz", low, high, strict=True)}
    models = {
        f"obj_{OBJ_ID:06d}.ply": trimesh.creation.box(bounds=BOXES["brick"]).export(file_type="ply"),
        "models_info.json": json.dumps({OBJ_ID: {"diameter": 98.995, **info}}),
    }
    both = {f"{top}/{name}": data for top in ("models", "models_eval") for name, data in models.items()}
    write_zip(folder / "hot3d_models.zip", both)
    write_zip(folder / "hot3d_base.zip", {"hot3d/dataset_info.md": "HOT3D"})
    for part, of_part in clip_ids.items():
        for clip_id in of_part:
            write_tar(folder / part / f"clip-{clip_id:06d}.tar", clip_members(part, clip_id))
    return folder
