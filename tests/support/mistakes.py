"""Mistakes that people make, planted in a right dataset with json, NumPy, Pillow and trimesh."""

import json

import numpy as np
import PIL.Image
import trimesh

from tests.support import edit_json, read_json
from tests.support.truth import gt_pose, read_image

GL = np.diag([1.0, -1, -1, 1])


def scenes(root):
    return sorted(path.parent for path in root.glob("*/*/scene_gt.json"))


def poses(change):
    def plant(root, rng):
        for scene in scenes(root):
            table = read_json(scene / "scene_gt.json")
            for entry in (entry for entries in table.values() for entry in entries):
                changed = change(gt_pose(entry))
                entry.update(cam_R_m2c=changed[:3, :3].ravel().tolist(), cam_t_m2c=changed[:3, 3].tolist())
            (scene / "scene_gt.json").write_text(json.dumps(table))

    return plant


def translations(factor):
    return poses(lambda pose: pose * np.where(np.arange(4) == 3, factor, 1))


def transposed(pose):
    pose[:3, :3] = pose[:3, :3].T.copy()
    return pose


def meshes(change, only_one=False):
    """models_info follows the mesh, as when a script has made it."""

    def plant(root, rng):
        paths = sorted((root / "models").glob("*.ply"))
        for path in [paths[rng.integers(len(paths))]] if only_one else paths:
            key = str(int(path.stem[4:]))
            for folder in ("models", "models_eval"):
                mesh = trimesh.load(root / folder / path.name, process=False)
                vertices = change(np.array(mesh.vertices))
                (root / folder / path.name).unlink()
                trimesh.Trimesh(vertices, mesh.faces, process=False).export(root / folder / path.name)
                if folder == "models":
                    scale = np.linalg.norm(np.ptp(vertices, axis=0)) / np.linalg.norm(mesh.extents)
                    info = {"diameter": read_json(root / "models/models_info.json")[key]["diameter"] * scale}
                    for name, values in (("min", vertices.min(axis=0)), ("size", np.ptp(vertices, axis=0))):
                        info |= {f"{name}_{axis}": value for axis, value in zip("xyz", values, strict=True)}
                edit_json(root / folder / "models_info.json", lambda infos: infos.update({key: info}))  # noqa: B023

    return plant


def cameras(change):
    def plant(root, rng):
        for scene in scenes(root):
            edit_json(scene / "scene_camera.json", lambda table: [change(entry) for entry in table.values()])

    return plant


def depth_scale(factor):
    return cameras(lambda entry: entry.update(depth_scale=entry["depth_scale"] * factor))


def intrinsics(factor):
    return cameras(lambda entry: entry.update(cam_K=[*np.multiply(entry["cam_K"][:6], factor), 0, 0, 1]))


def images(folder, change):
    def plant(root, rng):
        for path in root.glob(f"*/*/{folder}/*.png"):
            pixels = read_image(path)
            fx, _, cx, _, fy, cy, *_ = next(iter(read_json(path.parents[1] / "scene_camera.json").values()))["cam_K"]
            y, x = np.indices(pixels.shape)
            changed = change(pixels.astype(float), np.sqrt(1 + ((x - cx) / fx) ** 2 + ((y - cy) / fy) ** 2))
            path.unlink()
            PIL.Image.fromarray(changed.round().clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)).save(path)

    return plant


def labels_late(root, rng):
    for scene in scenes(root):
        table = read_json(scene / "scene_gt.json")
        entries = list(table.values())
        (scene / "scene_gt.json").write_text(json.dumps(dict(zip(table, [entries[0], *entries[:-1]], strict=True))))


def masks_swapped(root, rng):
    for first in root.glob("*/*/mask*/*_000001.png"):
        second = first.with_name(first.name.replace("_000001", "_000000"))
        data = first.read_bytes(), second.read_bytes()
        for path, content in zip((second, first), data, strict=True):
            path.unlink()
            path.write_bytes(content)


def both(*plants):
    return lambda root, rng: [plant(root, rng) for plant in plants]


# Those of a pose or a mesh show in the masks and in the depth.
OF_POSES = {
    "mesh in metres": ({"mesh-units"}, meshes(lambda vertices: vertices / 1000)),
    "mesh in centimetres": ({"mesh-units"}, meshes(lambda vertices: vertices / 10)),
    "translation in metres": ({"translation-units"}, translations(0.001)),
    "translation in centimetres": ({"translation-units"}, translations(0.1)),
    "transposed": ({"transposed-rotation"}, poses(transposed)),
    "inverted": ({"inverted-pose"}, poses(np.linalg.inv)),
    "opengl": ({"opengl-axes"}, poses(lambda pose: GL @ pose)),
    "blender camera": ({"inverted-pose", "opengl-axes"}, poses(lambda pose: np.linalg.inv(GL @ pose))),
    "intrinsics twice as large": ({"intrinsics-size"}, intrinsics(2)),
    "intrinsics half as large": ({"intrinsics-size"}, intrinsics(0.5)),
}
OF_MESHES = {
    "one mesh in metres": ({"mesh-units"}, meshes(lambda vertices: vertices / 1000, only_one=True)),
    "y up": ({"mesh-axes"}, meshes(lambda vertices: vertices[:, [0, 2, 1]] * (1, 1, -1))),
    "origin at a corner": ({"mesh-origin"}, meshes(lambda vertices: vertices - vertices.min(axis=0))),
    "one mesh moved": ({"mesh-origin"}, meshes(lambda vertices: vertices + np.array([0, 25, -30]), only_one=True)),
}
OF_DEPTH = {
    "all in metres": (
        {"mesh-units", "translation-units"},
        both(meshes(lambda vertices: vertices / 1000), translations(0.001)),
    ),
    "depth_scale for metres": ({"depth-scale"}, depth_scale(0.001)),
    "depth_scale ten times": ({"depth-scale"}, depth_scale(10)),
    "depth_scale four times": ({"depth-scale"}, depth_scale(4)),
    "depth in centimetres": ({"depth-scale"}, images("depth", lambda depth, _: depth / 10)),
    "ray distance": ({"depth-is-distance"}, images("depth", lambda depth, lengths: depth * lengths)),
    "no depth values": ({"empty-depth"}, images("depth", lambda depth, _: depth * 0)),
    "clipped depth": ({"saturated-depth"}, images("depth", lambda depth, _: depth * 1000)),
}
OF_MASKS = {
    "masks swapped": ({"label-order"}, masks_swapped),
    "empty masks": ({"empty-mask"}, images("mask_visib", lambda mask, _: mask * 0)),
    "inverted masks": ({"inverted-mask"}, images("mask", lambda mask, _: 255 - mask)),
}
ALL = OF_POSES | OF_MESHES | OF_DEPTH | OF_MASKS
