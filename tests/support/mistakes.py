"""Mistakes that people make, planted in a right dataset with json, NumPy, Pillow and trimesh."""

import json

import numpy as np
import PIL.Image
import trimesh
from scipy.spatial.transform import Rotation

from tests.support import edit_json, read_json
from tests.support.truth import gt_pose, pose, read_image

GL = np.diag([1.0, -1, -1, 1])


def scenes(root):
    return sorted(path.parent for path in root.glob("*/*/scene_gt.json"))


def set_pose(entry, cam_T_model):
    entry.update(cam_R_m2c=cam_T_model[:3, :3].ravel().tolist(), cam_t_m2c=cam_T_model[:3, 3].tolist())


def everywhere(root, rng):
    """Choose the instances to change, each as its scene, image id and index. The three below choose fewer."""
    tables = ((scene, read_json(scene / "scene_gt.json")) for scene in scenes(root))
    return [(scene, key, index) for scene, table in tables for key in table for index in range(len(table[key]))]


def one_scene(root, rng):
    chosen = scenes(root)[rng.integers(len(scenes(root)))]
    return [place for place in everywhere(root, rng) if place[0] == chosen]


def stretch(root, rng):
    places = one_scene(root, rng)
    keys = list(dict.fromkeys(key for _, key, _ in places))
    return [place for place in places if place[1] in keys[len(keys) // 3 : len(keys) * 2 // 3]]


def _in_plain_view(root):
    infos = {scene: read_json(scene / "scene_gt_info.json") for scene in scenes(root)}
    return [(at, key, index) for at, key, index in everywhere(root, None) if infos[at][key][index]["visib_fract"] > 0.5]


def one_instance(root, rng):
    places = _in_plain_view(root)
    return [places[rng.integers(len(places))]]


def seeded_poses(change, where=everywhere):
    """`change` takes a pose and the random generator."""

    def plant(root, rng):
        tables = {scene: read_json(scene / "scene_gt.json") for scene in scenes(root)}
        for scene, key, index in where(root, rng):
            set_pose(tables[scene][key][index], change(gt_pose(tables[scene][key][index]), rng))
        for scene, table in tables.items():
            (scene / "scene_gt.json").write_text(json.dumps(table))

    return plant


def poses(change, where=everywhere):
    return seeded_poses(lambda cam_T_model, _: change(cam_T_model), where)


def _direction(rng):
    return Rotation.random(None, rng).apply((1, 0, 0))


def shifted(length_mm):
    return lambda cam_T_model, rng: pose(np.eye(3), length_mm * _direction(rng)) @ cam_T_model


def turned(degrees):
    return lambda cam_T_model, rng: (
        cam_T_model @ pose(Rotation.from_rotvec(np.radians(degrees) * _direction(rng)).as_matrix(), 0)
    )


def offset(length_mm):
    def plant(root, rng):
        shift = shifted(length_mm)(np.eye(4), rng)
        poses(lambda cam_T_model: shift @ cam_T_model)(root, rng)

    return plant


def quaternion_rolled(places):
    def change(cam_T_model):
        quaternion = Rotation.from_matrix(cam_T_model[:3, :3]).as_quat()
        return pose(Rotation.from_quat(np.roll(quaternion, places)).as_matrix(), cam_T_model[:3, 3])

    return change


def translations(factor):
    return poses(lambda written: written * np.where(np.arange(4) == 3, factor, 1))


def transposed(cam_T_model):
    return pose(cam_T_model[:3, :3].T, cam_T_model[:3, 3])


def opengl(cam_T_model):
    return GL @ cam_T_model


def meshes(change, only_one=False, share=1):
    """models_info follows the mesh, as when a script has made it."""

    def plant(root, rng):
        paths = sorted((root / "models").glob("*.ply"))
        for path in [paths[rng.integers(len(paths))]] if only_one else paths[: round(share * len(paths))]:
            key = str(int(path.stem[4:]))
            for folder in sorted(found.name for found in root.glob("models*")):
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


def depth_encoded(encode, new_scale):
    """`encode` takes the depth in millimetres. What was not measured stays 0."""

    def plant(root, rng):
        scale = next(iter(read_json(scenes(root)[0] / "scene_camera.json").values()))["depth_scale"]
        images("depth", lambda depth, _: np.where(depth > 0, encode(np.maximum(depth * scale, 1)), 0))(root, rng)
        cameras(lambda entry: entry.update(depth_scale=new_scale))(root, rng)

    return plant


def labels_late(root, rng, frames=1):
    for scene in scenes(root):
        table = read_json(scene / "scene_gt.json")
        entries = list(table.values())
        late = {key: entries[max(0, number - frames)] for number, key in enumerate(table)}
        (scene / "scene_gt.json").write_text(json.dumps(late))


def objects_swapped(root, rng):
    obj_ids = sorted(map(int, read_json(root / "models/models_info.json")))
    first, second = rng.permutation(obj_ids * 2 if len(obj_ids) == 1 else obj_ids)[:2].tolist()

    def swap(table):
        for entry in (entry for entries in table.values() for entry in entries):
            entry["obj_id"] = {first: second, second: first}.get(entry["obj_id"], entry["obj_id"])

    for scene in scenes(root):
        edit_json(scene / "scene_gt.json", swap)


def label_lost(root, rng):
    """Take a pose, with its masks and gt_info, out of two frames. It is in plain view there, before and after."""
    seen = set(_in_plain_view(root))
    keys = {scene: list(read_json(scene / "scene_gt.json")) for scene in scenes(root)}
    runs = [(scene, keys[scene][keys[scene].index(key) :][:6], index) for scene, key, index in sorted(seen)]
    runs = [(at, run, index) for at, run, index in runs if sum((at, key, index) in seen for key in run) == 6]
    for scene, run, index in [runs[rng.integers(len(runs))]] if runs else ():
        for key in run[2:4]:
            for name in ("scene_gt.json", "scene_gt_info.json"):
                edit_json(scene / name, lambda table: table[key].pop(index))  # noqa: B023
            for folder in scene.glob("mask*"):
                paths = sorted(folder.glob(f"{int(key):06d}_*"))[index:]
                paths[0].unlink()
                for path, earlier in zip(paths[1:], paths, strict=False):
                    path.rename(earlier)


def flip_extrinsics(entry):
    cam_T_world = GL @ pose(np.reshape(entry["cam_R_w2c"], (3, 3)), entry["cam_t_w2c"])
    entry.update(cam_R_w2c=cam_T_world[:3, :3].ravel().tolist(), cam_t_w2c=cam_T_world[:3, 3].tolist())


def masks_swapped(root, rng):
    for first in root.glob("*/*/mask*/*_000001.png"):
        second = first.with_name(first.name.replace("_000001", "_000000"))
        data = first.read_bytes(), second.read_bytes()
        for path, content in zip((second, first), data, strict=True):
            path.unlink()
            path.write_bytes(content)


def y_up(vertices):
    return vertices[:, [0, 2, 1]] * (1, 1, -1)


def moved(vertices):
    return vertices + np.array([0, 25, -30])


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
    "opengl": ({"opengl-axes"}, poses(opengl)),
    "blender camera": ({"inverted-pose", "opengl-axes"}, poses(lambda written: np.linalg.inv(GL @ written))),
    "intrinsics twice as large": ({"intrinsics-size"}, intrinsics(2)),
    "intrinsics half as large": ({"intrinsics-size"}, intrinsics(0.5)),
}
OF_MESHES = {
    "one mesh in metres": ({"mesh-units"}, meshes(lambda vertices: vertices / 1000, only_one=True)),
    "y up": ({"mesh-axes"}, meshes(y_up)),
    "origin at a corner": ({"mesh-origin"}, meshes(lambda vertices: vertices - vertices.min(axis=0))),
    "one mesh moved": ({"mesh-origin"}, meshes(moved, only_one=True)),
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

# The rest are in benchmarks/mistakes.py's matrix too. Those without a code have no cause that could be named.
FURTHER = {
    "xyzw read as wxyz": ({"quaternion-order"}, poses(quaternion_rolled(-1))),
    "wxyz read as xyzw": ({"quaternion-order"}, poses(quaternion_rolled(1))),
    "mesh x1.15": ({"mesh-scale"}, meshes(lambda vertices: vertices * 1.15)),
    "mesh x25.4": ({"mesh-scale"}, meshes(lambda vertices: vertices * 25.4)),
    "one mesh y up": ({"mesh-axes"}, meshes(y_up, only_one=True)),
    "two of three meshes y up": ({"mesh-axes"}, meshes(y_up, share=2 / 3)),
    "two of three meshes moved": ({"mesh-origin"}, meshes(moved, share=2 / 3)),
    "scale in the rotation": ({"scaled-rotation"}, poses(lambda written: written * (1.5, 1.5, 1.5, 1))),
    "offset of 20 mm": ({"pose-offset"}, offset(20)),
    "offset of 40 mm": ({"pose-offset"}, offset(40)),
    "1 frame late": ({"frame-offset"}, labels_late),
    "3 frames late": ({"frame-offset"}, lambda root, rng: labels_late(root, rng, 3)),
    "swapped objects": ({"swapped-objects"}, objects_swapped),
    "one scene transposed": ({"transposed-rotation"}, poses(transposed, one_scene)),
    "one scene opengl": ({"opengl-axes"}, poses(opengl, one_scene)),
    "stretch transposed": ({"transposed-rotation"}, poses(transposed, stretch)),
    "stretch wxyz read as xyzw": ({"quaternion-order"}, poses(quaternion_rolled(1), stretch)),
    "stretch off by 40 mm": (set(), seeded_poses(shifted(40), stretch)),
    "label lost": ({"label-gap"}, label_lost),
}
_ERRORS = {"20 mm": shifted(20), "40 mm": shifted(40), "30 degrees": turned(30), "141 degrees": turned(141)}
FURTHER |= {f"every pose off by {size}": (set(), seeded_poses(change)) for size, change in _ERRORS.items()}
OF_ONE_POSE = {f"one pose off by {size}": (set(), seeded_poses(error, one_instance)) for size, error in _ERRORS.items()}
OF_ONE_POSE["one pose 0.8 mm from the lens"] = (
    set(),
    poses(lambda written: pose(written[:3, :3], 0.8 * written[:3, 3] / np.linalg.norm(written[:3, 3])), one_instance),
)
OF_DEPTH_ENCODING = {
    "z-buffer": ({"depth-not-metric"}, depth_encoded(lambda z_mm: 65535 * (1 - 100 / z_mm) / (1 - 100 / 10_000), 0.1)),
    "wrapped depth": ({"wrapped-depth"}, depth_encoded(lambda z_mm: np.rint(z_mm * 100) % 65536, 0.01)),
}
OF_EXTRINSICS = {"flipped extrinsics": ({"cameras-disagree"}, cameras(flip_extrinsics))}
