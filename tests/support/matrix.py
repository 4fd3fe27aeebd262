"""Right datasets to plant mistakes in, their variants, and how far a dataset is from the right one."""

import json
import os
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

import bopkit
from tests.support import edit_json, mistakes, read_json
from tests.support.tabletop import write_tabletop
from tests.support.truth import gt_pose, pose, read_image, write_poses

SOURCES = ("mustard", "lmo", "frames", "sweep", "ego", "tabletop")
_MASKS = ("mask*", "scene_gt_info*")
# By kind of evidence, what a scene has to lose.
EVIDENCE = {"depth": _MASKS, "masks": ("depth",), "both": (), "colour": ("depth", *_MASKS)}
_MUSTARD_FRAMES = range(60, 135, 3)  # at rest, lifted quickly, and swung round
_POINTS = 60  # of each mesh


def remove(root, *patterns):
    for path in (path for pattern in patterns for path in list(root.glob(pattern))):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def linked_copy(source, destination):
    """Link images and meshes, which planting replaces, and copy JSON files, which it overwrites."""

    def copy(old, new):
        (shutil.copyfile if str(old).endswith(".json") else os.link)(old, new)

    return shutil.copytree(source, destination, copy_function=copy)


def _write_real(name, data, raw):
    source, take = data / "raw" / name, {"mustard": "take", "lmo": "desk_rgbd"}[name]
    shutil.copytree(source / take, raw / take, copy_function=shutil.copyfile)
    (raw / take).chmod(0o755)
    config = (source / "capture.toml").read_text()
    (raw / "capture.toml").write_text(config.replace('\nmodel = "../', f'\nmodel = "{source.as_posix()}/../'))
    if name == "mustard":
        (raw / "models").symlink_to(source / "models")
        unused = {int(path.stem) for path in (raw / take / "rgb").iterdir()}.difference(_MUSTARD_FRAMES)
        (raw / take / "exclude.txt").write_text("\n".join(map(str, unused)))


def write_source(name, data, folder):
    """Write `folder`/converted as bopkit does, and centred/ and uncentred/ as another tool would, with fewer scenes."""
    raw, converted, centred = folder / "raw", folder / "converted", folder / "centred"
    cameras = write_tabletop(raw) if name == "tabletop" else []
    if name in ("mustard", "lmo"):
        _write_real(name, data.resolve(), raw)
    elif not cameras:
        import_module(f"bopkit.demo.{name}").write_capture(raw, **({"frames": 12} if name == "ego" else {}))
    bopkit.convert(raw, converted, undistort=True, workers=1)
    linked_copy(converted, centred)
    remove(centred, ".bopkit", "*.json", "splits", "models_eval", "*_def", "*/*/.bopkit*", "*/*/scene_gt_coco*")
    for number, scene in enumerate(mistakes.scenes(centred)):
        if name == "sweep" and number % 7:
            shutil.rmtree(scene)
        elif cameras:
            edit_json(scene / "scene_camera.json", partial(_add_extrinsics, cameras[number]))
    if name == "lmo":  # its raw capture declares no symmetries
        shutil.copyfile(data / "bop/lmo/models/models_info.json", centred / "models/models_info.json")
    _uncentre(linked_copy(centred, folder / "uncentred"))
    remove(centred, "*/*/*_undist*")


def _add_extrinsics(cam_T_worlds, table):
    for entry, cam_T_world in zip(table.values(), cam_T_worlds, strict=True):
        entry.update(cam_R_w2c=cam_T_world[:3, :3].ravel().tolist(), cam_t_w2c=cam_T_world[:3, 3].tolist())


def _uncentre(root):
    """Put each origin on the object's base and off its middle, as CAD does. Of a fisheye, keep the pinhole twin."""
    for path in list(root.glob("*/*/*_undist*")):
        remove(path.parent, name := path.name.replace("_undist", ""))
        path.rename(path.with_name(name))
    infos, old_T_news = read_json(root / "models/models_info.json"), {}
    for key, info in infos.items():
        mesh = trimesh.load(path := root / f"models/obj_{int(key):06d}.ply", process=False)
        old_T_new = old_T_news[int(key)] = pose(np.eye(3), mesh.extents * (0.3, -0.2, -0.5))
        path.unlink()
        mesh.apply_translation(-old_T_new[:3, 3]).export(path)
        for symmetry in info.get("symmetries_discrete", ()):
            symmetry[:] = (np.linalg.inv(old_T_new) @ np.reshape(symmetry, (4, 4)) @ old_T_new).ravel().tolist()
        for symmetry in info.get("symmetries_continuous", ()):
            symmetry["offset"] = (symmetry["offset"] - old_T_new[:3, 3]).tolist()
    (root / "models/models_info.json").write_text(json.dumps(infos))
    for scene in mistakes.scenes(root):
        table = read_json(scene / "scene_gt.json")
        for entry in (entry for entries in table.values() for entry in entries):
            mistakes.set_pose(entry, gt_pose(entry) @ old_T_news[entry["obj_id"]])
        (scene / "scene_gt.json").write_text(json.dumps(table))


def write_as_capture(root, raw):
    """Write a dataset, with whatever is wrong in it, as the raw capture that a user would have had."""
    camera = next(iter(read_json(mistakes.scenes(root)[0] / "scene_camera.json").values()))
    fx, _, cx, _, fy, cy, *_ = camera["cam_K"]
    config = f'name = "matrix"\n[units]\nmodel = "mm"\npose = "mm"\ndepth = {camera.get("depth_scale", 1)}\n'
    config += f"[camera]\nfx = {fx}\nfy = {fy}\ncx = {cx}\ncy = {cy}\n"
    for key, info in read_json(root / "models/models_info.json").items():
        config += f'[objects.object{key}]\nid = {key}\nmodel = "models/obj_{int(key):06d}.ply"\n'
        if "symmetries_discrete" in info:
            config += f"symmetries_discrete = {info['symmetries_discrete']}\n"
        for symmetry in info.get("symmetries_continuous", ()):
            config += "symmetries_continuous = [{{ axis = {axis}, offset = {offset} }}]\n".format(**symmetry)
    linked_copy(root / "models", raw / "models")
    remove(raw, "models/*.json")
    (raw / "capture.toml").write_text(config)
    listed = ["sequence,split,scene_id"]
    for scene in mistakes.scenes(root):
        listed.append(f"take{scene.name},{scene.parent.name},{int(scene.name)}")
        take, table = raw / f"take{scene.name}", read_json(scene / "scene_gt.json")
        for kind, name in (("rgb", "rgb"), ("depth", "depth"), ("mask_visib", "masks")):
            for path in scene.glob(f"{kind}/*"):
                (take / name).mkdir(parents=True, exist_ok=True)
                os.link(path, take / name / ("_".join(str(int(part)) for part in path.stem.split("_")) + path.suffix))
        write_poses(take / "poses.csv", [(key, gt["obj_id"], gt_pose(gt)) for key in table for gt in table[key]])
        with open(take / "poses.csv", "a") as file:
            file.writelines(f"{key},none{',' * 12}\n" for key in table if not table[key])
    (raw / "sequences.csv").write_text("\n".join(listed))


class Error(NamedTuple):
    """How far one instance is from the truth, whichever of pose, mesh, intrinsics and depth is to blame."""

    surface_mm: float  # the farthest that a point has moved, or the median error of the depth on it
    sideways_mm: float  # the same across the line of sight, which is all that a picture without depth shows
    turn_deg: float
    resizing: float  # 0.15 for an object that is 15% too large


def _points(root):
    meshes = {int(path.stem[4:]): trimesh.load(path, process=False) for path in root.glob("models/*.ply")}
    return {
        obj_id: np.array(mesh.vertices)[np.linspace(0, len(mesh.vertices) - 1, _POINTS).astype(int)]
        for obj_id, mesh in meshes.items()
    }


def _symmetries(info):
    found = [np.eye(4), *np.reshape(info.get("symmetries_discrete", ()), (-1, 4, 4))]
    for symmetry in info.get("symmetries_continuous", ()):
        turns = Rotation.from_rotvec(np.outer(np.radians(range(0, 360, 2)), symmetry["axis"])).as_matrix()
        found = [
            pose(turn, symmetry["offset"] - turn @ symmetry["offset"]) @ other for turn in turns for other in found
        ]
    return np.array(found)


def _placed(cam_T_model, points):
    return points @ np.swapaxes(cam_T_model[..., :3, :3], -1, -2) + cam_T_model[..., None, :3, 3]


def _error(true_mm, stated_mm):
    """`true_mm` holds the points under each symmetry, of which the nearest counts."""
    moves_mm = np.linalg.norm(true_mm - stated_mm, axis=-1).max(axis=-1)
    true_mm = true_mm[moves_mm.argmin()]
    distances_mm = np.linalg.norm(true_mm, axis=-1, keepdims=True)
    seen_mm = stated_mm * distances_mm / np.linalg.norm(stated_mm, axis=-1, keepdims=True)
    first, second = true_mm - true_mm.mean(axis=0), stated_mm - stated_mm.mean(axis=0)
    turn_deg = np.degrees(Rotation.align_vectors(first, second)[0].magnitude())
    resizing = abs(np.linalg.norm(second) / np.linalg.norm(first) - 1)
    return Error(moves_mm.min(), np.linalg.norm(seen_mm - true_mm, axis=-1).max(), turn_deg, resizing)


def _depth_errors(paths, scales):
    """Give the error of each pixel, which is NaN where nothing was measured, or None if there is no error."""
    if not all(map(Path.exists, paths)) or (scales[0] == scales[1] and len(set(map(Path.read_bytes, paths))) == 1):
        return None
    true_mm, stated_mm = (read_image(path) * float(scale) for path, scale in zip(paths, scales, strict=True))
    return np.where(true_mm > 0, np.abs(stated_mm - true_mm), np.nan)


def errors(right, root):
    """Give the Error of each instance of `right`, by scene id, image id and index. A lost one is infinitely far."""
    true_points, points, found = _points(right), _points(root), {}
    symmetries = {int(key): _symmetries(info) for key, info in read_json(right / "models/models_info.json").items()}
    for true_scene in mistakes.scenes(right):
        scenes = true_scene, root / true_scene.relative_to(right)
        (true_gt, gt), (true_cameras, cameras) = (
            [read_json(scene / name) if scene.exists() else {} for scene in scenes]
            for name in ("scene_gt.json", "scene_camera.json")
        )
        for key, true_entries in true_gt.items():
            pair = true_cameras[key], cameras.get(key, true_cameras[key])
            true_K, K = (np.reshape(camera.get("cam_K", np.eye(3)), (3, 3)) for camera in pair)
            paths = [scene / f"depth/{int(key):06d}.png" for scene in scenes]
            depth_errors_mm = _depth_errors(paths, [camera.get("depth_scale") for camera in pair])
            for index, true_entry in enumerate(true_entries):
                obj_id = true_entry["obj_id"]
                true_mm = _placed(gt_pose(true_entry) @ symmetries[obj_id], true_points[obj_id])
                copies = [gt_pose(entry) for entry in gt.get(key, ()) if entry["obj_id"] == obj_id]
                stated = (_placed(copy, points[obj_id]) @ (np.linalg.inv(true_K) @ K).T for copy in copies)
                error = min((_error(true_mm, stated_mm) for stated_mm in stated), default=Error(np.inf, np.inf, 0, 0))
                if depth_errors_mm is not None:
                    x, y, z = true_K @ true_mm[0].T
                    at = np.array([y / z, x / z]).T.astype(int).clip(0, np.subtract(depth_errors_mm.shape, 1))
                    known_mm = (on_object_mm := depth_errors_mm[tuple(at.T)])[~np.isnan(on_object_mm)]
                    error = error._replace(
                        surface_mm=max(error.surface_mm, np.median(known_mm) if len(known_mm) else 0)
                    )
                found[int(true_scene.name), int(key), index] = error
    return found
