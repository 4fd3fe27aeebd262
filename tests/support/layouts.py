"""Writers of other projects' layouts, each following that project's conventions and using none of bopkit's code.

Each takes a folder, meshes in millimetres by object id, K, and shots of (colour, depth in mm, poses in mm by id).
"""

import io
import itertools
import json
from functools import lru_cache

import numpy as np
import PIL.Image
import scipy.io
import yaml
from scipy.spatial.transform import Rotation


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


def reference_views(raw, meshes, matrix, shots):
    folder = raw / "ob_0000001"
    save(folder / "model/model.obj", in_metres(meshes[1]))
    save(folder / "K.txt", matrix)
    for index, (colour, depth, poses) in enumerate(shots):
        save(folder / f"rgb/{index:07d}.png", colour)
        save(folder / f"depth_enhanced/{index:07d}.png", depth)
        save(folder / f"cam_in_ob/{index:07d}.txt", np.linalg.inv(in_metres(poses[1])))


# A simulator's camera stands somewhere in its world, and NDDS turns and moves a mesh as it imports it.
ELSEWHERE = np.array([[0, 0, 1, 40], [-1, 0, 0, -250], [0, -1, 0, 90], [0, 0, 0, 1.0]])


def _declare(raw, meshes):
    for obj_id, mesh in meshes.items():
        save(raw / f"models/{obj_id}.ply", mesh)
    sections = (
        f'[objects.o{obj_id}]\nid = {obj_id}\nmodel = "models/{obj_id}.ply"\nunit = "mm"\n' for obj_id in meshes
    )
    save(raw / "capture.toml", "".join(sections))


def _cuboid(mesh, pose, matrix):
    """The corners of the mesh's box in the image, and then its centre."""
    points = np.array([*itertools.product(*mesh.bounds.T), mesh.bounds.mean(axis=0)])
    pixels = (points @ pose[:3, :3].T + pose[:3, 3]) @ matrix.T
    return pixels[:, :2] / pixels[:, 2:]


def _intrinsics(matrix):
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}


def ndds(raw, meshes, matrix, shots, cameras=("",), depths=(".depth.mm.16.png", 1)):
    _declare(raw, meshes)
    size = dict(zip(("height", "width"), shots[0][1].shape, strict=True))
    views = [
        {"name": name[1:] or "Viewpoint", "intrinsic_settings": _intrinsics(matrix), "captured_image_size": size}
        for name in cameras
    ]
    save(raw / "a/_camera_settings.json", json.dumps({"camera_settings": views}))
    fixed = np.hstack([ELSEWHERE[:, :3] * 0.1, ELSEWHERE[:, 3:] / [[10], [10], [10], [1]]]).T.tolist()
    exported = [{"class": f"o{obj_id}", "fixed_model_transform": fixed} for obj_id in meshes]
    save(raw / "a/_object_settings.json", json.dumps({"exported_objects": exported}))
    moved = {obj_id: mesh.copy().apply_transform(ELSEWHERE) for obj_id, mesh in meshes.items()}
    for (index, (colour, depth, poses)), camera in itertools.product(enumerate(shots), cameras):
        objects = [
            {
                "class": f"o{obj_id}",
                "location": (pose[:3, 3] / 10).tolist(),
                "quaternion_xyzw": Rotation.from_matrix(pose[:3, :3]).as_quat().tolist(),
                "projected_cuboid": _cuboid(moved[obj_id], pose, matrix)[:8].tolist(),
            }
            for obj_id, pose in ((obj_id, pose @ np.linalg.inv(ELSEWHERE)) for obj_id, pose in poses.items())
        ]
        frame = {"camera_data": {"quaternion_xyzw_worldframe": [0, 0, 0, 1]}, "objects": objects}
        save(raw / f"a/{index:06d}{camera}.json", json.dumps(frame))
        save(raw / f"a/{index:06d}{camera}.png", colour)
        save(raw / f"a/{index:06d}{camera}{depths[0]}", depth * depths[1])


def falling_things(*arguments):
    ndds(*arguments, cameras=(".left", ".right"), depths=(".depth.png", 10))


def _in_world(pose):
    """The mesh is in millimetres, so the scene, which is in metres, scales it."""
    return (in_metres(np.linalg.inv(ELSEWHERE) @ pose) @ np.diag([0.001, 0.001, 0.001, 1])).T.tolist()


def dope(raw, meshes, matrix, shots):
    """Its EXR files are left to the real sample."""
    _declare(raw, meshes)
    height, width = shots[0][1].shape
    camera = {"camera_look_at": {}, "width": width, "height": height, "intrinsics": _intrinsics(matrix)}
    camera["camera_view_matrix"] = in_metres(ELSEWHERE).T.tolist()
    for index, (colour, _, poses) in enumerate(shots):
        objects = [
            {
                "class": f"o{obj_id}",
                "local_to_world_matrix": _in_world(pose),
                "projected_cuboid": _cuboid(meshes[obj_id], pose, matrix).tolist(),
            }
            for obj_id, pose in poses.items()
        ]
        save(raw / f"a/{index:05d}.json", json.dumps({"camera_data": camera, "objects": objects}))
        save(raw / f"a/{index:05d}.png", colour)


def isaac(raw, meshes, matrix, shots):
    _declare(raw, meshes)
    (height, width), projection = shots[0][1].shape, np.zeros((4, 4))
    projection[2, :2] = 1 - 2 * matrix[0, 2] / width, 2 * matrix[1, 2] / height - 1
    camera = {"resolution": [width, height], "meters_per_scene_unit": 1.0, "intrinsics": _intrinsics(matrix)}
    camera["camera_view_matrix"] = (np.diag([1, -1, -1, 1]) @ in_metres(ELSEWHERE)).T.tolist()
    camera["camera_projection_matrix"] = projection.tolist()
    for index, (colour, _, poses) in enumerate(shots):
        objects = [
            {
                "label": f"o{obj_id}",
                "local_to_world_transform": _in_world(pose),
                "cuboid_keypoints_projected": np.roll(_cuboid(meshes[obj_id], pose, matrix), 1, 0).round().tolist(),
            }
            for obj_id, pose in poses.items()
        ]
        save(raw / f"a/{index:06d}.json", json.dumps({"camera_data": camera, "keypoint_order": [], "objects": objects}))
        save(raw / f"a/{index:06d}.png", colour)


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
IMPORTED += (reference_views, ndds, dope, isaac)
WITHOUT_DEPTH = (pvnet, egoxtreme, dope, isaac)
