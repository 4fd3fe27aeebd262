"""Writers of other projects' layouts, each following that project's conventions and using none of bopkit's code.

Each takes a folder, meshes in millimetres by object id, K, and shots of (colour, depth in mm, poses in mm by id).
"""

import io
import json
from functools import lru_cache

import numpy as np
import PIL.Image
import scipy.io
import yaml


@lru_cache(32)  # a benchmark repeats a few pictures thousands of times
def _png(pixels, dtype, shape):
    file = io.BytesIO()
    PIL.Image.fromarray(np.frombuffer(pixels, dtype).reshape(shape)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    elif hasattr(content, "export"):
        content.export(path)
    elif path.suffix == ".txt":
        np.savetxt(path, content)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:  # PNG data under any name, so that every layout has the same pixels
        path.write_bytes(_png(content.tobytes(), content.dtype, content.shape))


def in_metres(item):
    if hasattr(item, "vertices"):
        return item.copy().apply_scale(0.001)
    return np.hstack([item[:, :3], item[:, 3:] / [[1000], [1000], [1000], [1]]])


def _gt(poses):
    return [
        {"cam_R_m2c": pose[:3, :3].ravel().tolist(), "cam_t_m2c": pose[:3, 3].tolist(), "obj_id": obj_id}
        for obj_id, pose in poses.items()
    ]


def frames(raw, meshes, matrix, shots):
    rows = ["frame,object,tx,ty,tz,r11,r12,r13,r21,r22,r23,r31,r32,r33"]
    for index, (colour, depth, poses) in enumerate(shots):
        save(raw / f"a/rgb/{index}.png", colour)
        save(raw / f"a/depth/{index}.png", depth)
        rows += [",".join(map(str, (index, key, *pose[:3, 3], *pose[:3, :3].ravel()))) for key, pose in poses.items()]
    save(raw / "a/poses.csv", "\n".join(rows))
    config = '[units]\nmodel = "mm"\npose = "mm"\ndepth = "mm"\n'
    config += f"[camera]\nfx = {matrix[0, 0]}\nfy = {matrix[1, 1]}\ncx = {matrix[0, 2]}\ncy = {matrix[1, 2]}\n"
    for obj_id, mesh in meshes.items():
        save(raw / f"models/{obj_id}.ply", mesh)
        config += f'[objects.o{obj_id}]\nid = {obj_id}\nmodel = "models/{obj_id}.ply"\n'
    save(raw / "capture.toml", config)


def sweep(raw, *arguments):
    frames(raw, *arguments)
    for kind, setting in {"rgb": "AE", "depth": "0"}.items():
        (raw / "a/B50" / kind).mkdir(parents=True)
        (raw / "a" / kind).rename(raw / "a/B50" / kind / setting)
    save(raw / "capture.toml", 'rig = "sweep"\n' + (raw / "capture.toml").read_text())


def foundationpose(raw, meshes, matrix, shots, colours="rgb", mesh="mesh/textured_simple.obj"):
    save(raw / mesh, in_metres(meshes[1]))
    save(raw / "cam_K.txt", matrix)
    for index, (colour, depth, poses) in enumerate(shots):
        save(raw / f"{colours}/{index:07d}.png", colour)
        save(raw / f"depth/{index:07d}.png", depth)
        save(raw / f"ob_in_cam/{index:07d}.txt", in_metres(poses[1]))


def bundlesdf(*arguments):
    foundationpose(*arguments, colours="color", mesh="textured_mesh.obj")


def sixd(raw, meshes, matrix, shots, scene="test/01", steps_per_mm=10):
    for obj_id, mesh in meshes.items():
        save(raw / f"models/obj_{obj_id:02d}.ply", mesh)
    info, gt, cam_k = {}, {}, matrix.ravel().tolist()  # one list, which YAML writes as an alias
    for index, (colour, depth, poses) in enumerate(shots):
        save(raw / f"{scene}/rgb/{index:04d}.png", colour)
        save(raw / f"{scene}/depth/{index:04d}.png", depth * steps_per_mm)
        info[index] = {"cam_K": cam_k, "depth_scale": 1 / steps_per_mm}
        gt[index] = _gt(poses)
    for name, document in {"info": info, "gt": gt}.items():
        save(raw / f"{scene}/{name}.yml", yaml.dump(document, Dumper=yaml.CDumper, default_flow_style=None))


def linemod_preprocessed(*arguments):
    sixd(*arguments, scene="data/01", steps_per_mm=1)


def ycb_video(raw, meshes, matrix, shots, folder="data/0048"):
    save(raw / "image_sets/classes.txt", "".join(f"00{obj_id}_thing\n" for obj_id in meshes))
    for obj_id, mesh in meshes.items():
        save(raw / f"models/00{obj_id}_thing/textured.obj", in_metres(mesh))
    for index, (colour, depth, poses) in enumerate(shots):
        save(raw / f"{folder}/{index:06d}-color.png", colour)
        save(raw / f"{folder}/{index:06d}-depth.png", depth * 10)
        meta = {
            "cls_indexes": np.array(list(poses), np.uint8)[:, None],
            "poses": np.stack([in_metres(pose)[:3] for pose in poses.values()], axis=2).squeeze(),
            "intrinsic_matrix": matrix,
            "factor_depth": np.uint16(10000),
        }
        scipy.io.savemat(raw / f"{folder}/{index:06d}-meta.mat", meta)


def objectdatasettools(raw, meshes, matrix, shots):
    folder = raw / "thing"
    save(folder / "thing.ply", in_metres(meshes[1]))
    save(folder / "registeredScene.ply", in_metres(meshes[1]).apply_translation((0.1, 0, 0.5)))
    for index, (colour, depth, poses) in enumerate(shots):
        save(folder / f"JPEGImages/{index}.jpg", colour)
        save(folder / f"depth/{index}.png", depth)
        save(folder / f"transforms/{index}.npy", in_metres(poses[1]))
    (fx, _, ppx), (_, fy, ppy), _ = matrix.tolist()
    size = {"height": colour.shape[0], "width": colour.shape[1], "depth_scale": float(np.float32(0.001))}
    save(folder / "intrinsics.json", json.dumps({"fx": fx, "fy": fy, "ppx": ppx, "ppy": ppy, **size}))


def pvnet(raw, meshes, matrix, shots):
    save(raw / "model.ply", in_metres(meshes[1]))
    save(raw / "camera.txt", matrix)
    save(raw / "diameter.txt", f"{meshes[1].extents.max() / 1000:.4f}\n")
    for index, (colour, _, poses) in enumerate(shots):
        save(raw / f"rgb/{index}.jpg", colour)
        save(raw / f"pose/pose{index}.npy", in_metres(poses[1])[:3])


def _bop_scene(scene, meshes_folder, meshes, camera, shots, rgb="rgb", depths="depth"):
    for obj_id, mesh in meshes.items():
        save(meshes_folder / f"obj_{obj_id:06d}.ply", mesh)
    infos = {obj_id: {"diameter": float(np.linalg.norm(mesh.extents))} for obj_id, mesh in meshes.items()}
    save(meshes_folder / "models_info.json", json.dumps(infos))
    for index, (colour, depth, _) in enumerate(shots):
        save(scene / f"{rgb}/{index:06d}.png", colour)
        if depths:
            save(scene / f"{depths}/{index:06d}.png", depth * 10)
    save(scene / "scene_camera.json", json.dumps(dict.fromkeys(range(len(shots)), camera | {"depth_scale": 0.1})))
    save(scene / "scene_gt.json", json.dumps({index: _gt(poses) for index, (_, _, poses) in enumerate(shots)}))


def bop(raw, meshes, matrix, shots, models="models", split="test"):
    _bop_scene(raw / split / "000001", raw / models, meshes, {"cam_K": matrix.ravel().tolist()}, shots)


def tless(*arguments):
    bop(*arguments, models="models_cad", split="test_primesense")


def senseshift6d(raw, meshes, matrix, shots):
    camera = {"cam_K": matrix.ravel().tolist()}
    _bop_scene(raw / "test/B50/000000", raw / "models", meshes, camera, shots, "rgb/AE", "depth/0")


def egoxtreme(raw, meshes, matrix, shots):
    """K is that of the undistorted version."""
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    model = {"projection_model_type": "CameraModelType.FISHEYE624", "projection_params": [fx, fy, cx, cy, *[0] * 12]}
    model["image_height"], model["image_width"] = shots[0][1].shape
    _bop_scene(raw / "val/000001", raw / "models", meshes, {"cam_model": model}, shots, depths=None)


PUBLISHED = (bop, tless, senseshift6d, egoxtreme)
IMPORTED = (foundationpose, bundlesdf, sixd, linemod_preprocessed, ycb_video, objectdatasettools, pvnet)
