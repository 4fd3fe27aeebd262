"""The datasets that are timed. Each has poses, images and models, and nothing derived from them."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.converters.rigs.ego.vrs import read_vrs
from bopkit.demo import ego
from bopkit.demo.ego import SimulatedTake
from bopkit.demo.recordings import write_vrs
from bopkit.geometry.cameras import Fisheye

SCENE = "test/000002"
_ARIA_RECORDINGS = ("adt/video.vrs", "vrs/aria_unit_test_timecode_sequence_calib.vrs")
OBJ_IDS = (1, 5, 6, 8, 9, 10, 11, 12)


def copy_files(source: Path, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        shutil.copyfile(path, destination / path.name)


def _write_scene(root: Path, cameras: dict, gt: dict, colours: list[bytes], depths: list[bytes]) -> None:
    for kind, images in (("rgb", colours), ("depth", depths)):
        (root / SCENE / kind).mkdir(parents=True)
        for index, im_id in enumerate(gt):
            (root / SCENE / kind / f"{im_id:06d}.png").write_bytes(images[index % len(images)])
    (root / SCENE / "scene_camera.json").write_text(json.dumps(cameras))
    (root / SCENE / "scene_gt.json").write_text(json.dumps(gt))
    targets = [{"im_id": im_id, "inst_count": 1, "obj_id": gt[im_id][0]["obj_id"], "scene_id": 2} for im_id in gt]
    (root / "test_targets_bop19.json").write_text(json.dumps(targets))


def lmo(data: Path, root: Path, frames: int = 200) -> None:
    """LM-O's 200 test annotations and its models, with 10 of its colour images and one depth image in turn."""
    images, annotations = data / "bop/lmo", data / "bop/lmo-all-annotations" / SCENE
    copy_files(images / "models", root / "models")
    tables = [list(json.loads((annotations / f"scene_{kind}.json").read_text()).values()) for kind in ("camera", "gt")]
    cameras, gt = ({im_id: table[im_id % len(table)] for im_id in range(frames)} for table in tables)
    files = ([path.read_bytes() for path in sorted((images / SCENE / kind).iterdir())] for kind in ("rgb", "depth"))
    _write_scene(root, cameras, gt, *files)


def rendered_depths_mm(root: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each image's id and the depth of its objects alone, which is infinite elsewhere."""
    store = bopkit.open(root)
    for view in store.split("test").views():
        depth_mm = np.full(view.shape(), np.inf, np.float32)
        for gt in view.gt:
            drawn = store.render(gt["obj_id"], gt["cam_R_m2c"], gt["cam_t_m2c"], view.camera["cam_K"], depth_mm.shape)
            np.minimum(depth_mm, drawn.depth, out=depth_mm, where=drawn.mask)
        yield view.im_id, depth_mm


def lmo_fitting(data: Path, root: Path, frames: int = 200) -> None:
    """The LM-O set with depth that fits: the objects, with 2 mm of noise, before the real image moved a metre back."""
    lmo(data, root, frames)
    rng, folder = np.random.default_rng(0), root / SCENE / "depth"
    behind_mm = cv2.imread(str(folder / "000000.png"), cv2.IMREAD_UNCHANGED)
    behind_mm[behind_mm > 0] += 1000
    for im_id, depth_mm in rendered_depths_mm(root):
        measured_mm = np.where(np.isfinite(depth_mm), depth_mm + rng.normal(0, 2, depth_mm.shape), behind_mm)
        (folder / f"{im_id:06d}.png").write_bytes(_png(np.rint(measured_mm).astype(np.uint16)))


def hd(data: Path, root: Path, frames: int = 32) -> None:
    """1920x1080, with eight 200,000-triangle knobbly rings, some of them across the border."""
    rng = np.random.default_rng(0)
    (root / "models").mkdir(parents=True)
    for obj_id in OBJ_IDS:
        ring = trimesh.creation.torus(rng.uniform(45, 70), rng.uniform(15, 30), major_sections=500, minor_sections=200)
        ring.vertices += 4 * ring.vertex_normals * np.sin(ring.vertices @ rng.normal(0, 0.12, 3))[:, None]
        ring.export(root / f"models/obj_{obj_id:06d}.ply", encoding="ascii", vertex_normal=True)
    infos = json.loads((data / "bop/lmo/models/models_info.json").read_text())  # neither tool uses them here
    (root / "models/models_info.json").write_text(json.dumps(infos))
    camera = {"cam_K": [1390.5, 0, 964.9, 0, 1386.9, 522.6, 0, 0, 1], "depth_scale": 0.1}
    gt = {
        im_id: [
            {
                "obj_id": obj_id,
                "cam_R_m2c": Rotation.random(None, rng).as_matrix().ravel().tolist(),
                "cam_t_m2c": rng.uniform((-450, -250, 550), (450, 250, 1000)).tolist(),
            }
            for obj_id in OBJ_IDS
        ]
        for im_id in range(frames)
    }
    photos = sorted((data / "bop/lmo" / SCENE / "rgb").iterdir())
    colours = [_png(cv2.resize(cv2.imread(str(path)), (1920, 1080))) for path in photos]
    depth = cv2.imread(str(data / "bop/lmo" / SCENE / "depth/000003.png"), cv2.IMREAD_UNCHANGED)
    depth = cv2.resize(depth * 8, (1920, 1080), interpolation=cv2.INTER_NEAREST)
    _write_scene(root, dict.fromkeys(gt, camera), gt, colours, [_png(depth)])


def as_raw(dataset: Path, raw: Path) -> None:
    """The same frames as a capture for the `frames` rig."""
    for kind in ("rgb", "depth"):
        copy_files(dataset / SCENE / kind, raw / "take" / kind)
    copy_files(dataset / "models", raw / "models")
    rows = ["frame,object,tx,ty,tz,r11,r12,r13,r21,r22,r23,r31,r32,r33"]
    for im_id, entries in json.loads((dataset / SCENE / "scene_gt.json").read_text()).items():
        rows += [",".join(map(str, (im_id, gt["obj_id"], *gt["cam_t_m2c"], *gt["cam_R_m2c"]))) for gt in entries]
    (raw / "take/poses.csv").write_text("\n".join(rows))
    camera = json.loads((dataset / SCENE / "scene_camera.json").read_text())["0"]
    fx, _, cx, _, fy, cy, *_ = camera["cam_K"]
    objects = "".join(
        f'[objects.o{obj_id}]\nid = {obj_id}\nmodel = "models/obj_{obj_id:06d}.ply"\n' for obj_id in OBJ_IDS
    )
    (raw / "capture.toml").write_text(
        f'[units]\nmodel = "mm"\npose = "mm"\ndepth = {camera["depth_scale"]}\n'
        f"[camera]\nfx = {fx}\nfy = {fy}\ncx = {cx}\ncy = {cy}\n{objects}"
    )


def _png(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()


def write_ego_capture(data: Path, raw: Path, frames: int) -> None:
    """A simulated 55 s take with three LM-O objects. Its 1408x1408 frames are the JPEGs of real Aria recordings."""
    take, scale = SimulatedTake(seed=7), 1408 / ego.CAMERA.width
    centre = [(value + 0.5) * scale - 0.5 for value in (ego.CAMERA.cx, ego.CAMERA.cy)]
    camera = Fisheye(1408, 1408, *[ego.CAMERA.fx * scale] * 2, *centre, ego.CAMERA.distortion, 707.5)
    times_s = ego.frame_times_s(take, frames)
    ego.write_sequence(raw / "take", take, times_s[:1], {}, 1.0)
    jpegs = [image.recorded() for name in _ARIA_RECORDINGS for image in read_vrs(data / "aria" / name).images]
    images = (jpegs[index % len(jpegs)] for index in range(frames))
    write_vrs(raw / "take/recording.vrs", camera, ego.DEVICE_T_CAM, np.rint(times_s * 1e9).astype(int).tolist(), images)
    copy_files(data / "bop/lmo/models", raw / "models")
    objects = "".join(
        f'[objects.{body}]\nid = {obj_id}\nmodel = "models/obj_{obj_id:06d}.ply"\nbodies = ["{body}"]\n'
        for body, obj_id in zip(ego.PROPS, (8, 6, 9), strict=True)
    )
    (raw / "capture.toml").write_text(f'rig = "ego"\n[units]\nmodel = "mm"\n[mocap]\nheadset = "Aria"\n{objects}')
