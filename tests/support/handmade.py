"""A small, valid BOP dataset, written with json and Pillow alone."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 16, 12
IM_IDS = (0, 3, 7)
OBJ_IDS = (1, 2)
SPLITS = {"train": (0, 1), "test": (1, 2)}  # scene 1 is in both, as is usual in BOP
CAM_K = [20.0, 0.0, 8.0, 0.0, 21.0, 6.0, 0.0, 0.0, 1.0]
ROTATION = [0.0, -1.0, 0.0, 0.6, 0.0, -0.8, 0.8, 0.0, 0.6]
_TRIANGLE = (
    "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n"
    "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    "-15 -20 0\n15 -20 0\n-15 20 0\n3 0 1 2\n"
)


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding="utf-8")


def write_image(path, shape=(HEIGHT, WIDTH, 3), dtype=np.uint8):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list("/".join(path.parts[-4:]).encode()))  # so that no split repeats another's
    Image.fromarray(rng.integers(1, 250, shape).astype(dtype)).save(path)


def write_scene(folder, sensor="", im_ids=IM_IDS):
    """Every image shows both objects, each as a mask of 2x2 pixels."""
    end = f"_{sensor}" if sensor else ""
    annotations = []
    for kind in ("mask", "mask_visib"):
        (folder / f"{kind}{end}").mkdir(parents=True)
    for im_id in im_ids:
        write_image(folder / f"rgb{end}/{im_id:06d}.png")
        write_image(folder / f"depth{end}/{im_id:06d}.png", (HEIGHT, WIDTH), np.uint16)
        for index, obj_id in enumerate(OBJ_IDS):
            left = 4 * obj_id
            mask = np.zeros((HEIGHT, WIDTH), np.uint8)
            mask[5:7, left : left + 2] = 255
            for kind in ("mask", "mask_visib"):
                Image.fromarray(mask).save(folder / f"{kind}{end}/{im_id:06d}_{index:06d}.png")
            runs = [left * HEIGHT + 5, 2, HEIGHT - 2, 2]
            segmentation = {"size": [HEIGHT, WIDTH], "counts": [*runs, HEIGHT * WIDTH - sum(runs)]}
            ids = {"id": len(annotations) + 1, "image_id": im_id, "category_id": obj_id}
            annotations.append({**ids, "bbox": [left, 5, 2, 2], "area": 4, "segmentation": segmentation})
    counts = {"px_count_all": 4, "px_count_valid": 4, "px_count_visib": 4, "visib_fract": 1.0}
    entries = {
        "camera": {"cam_K": CAM_K, "depth_scale": 1.0},
        "gt": [{"obj_id": obj_id, "cam_R_m2c": ROTATION, "cam_t_m2c": [0, 0, 500]} for obj_id in OBJ_IDS],
        "gt_info": [{"bbox_obj": [4 * n, 5, 1, 1], "bbox_visib": [4 * n, 5, 1, 1], **counts} for n in OBJ_IDS],
    }
    for kind, entry in entries.items():
        write_json(folder / f"scene_{kind}{end}.json", dict.fromkeys(im_ids, entry))
    images = [{"id": n, "file_name": f"rgb{end}/{n:06d}.png", "width": WIDTH, "height": HEIGHT} for n in im_ids]
    categories = [{"id": obj_id, "name": str(obj_id)} for obj_id in OBJ_IDS]
    coco = {"categories": categories, "images": images, "annotations": annotations}
    write_json(folder / f"scene_gt_coco{end}.json", coco)


def write_dataset(root, sensors=("",)):
    for split, scene_ids in SPLITS.items():
        for scene_id in scene_ids:
            for sensor in sensors:
                write_scene(root / split / f"{scene_id:06d}", sensor)
        scenes = [{"scene_id": scene_id, "samples": len(IM_IDS), "conditions": {}} for scene_id in scene_ids]
        manifest = {"name": split, "samples": len(IM_IDS) * len(scenes), "scenes": scenes}
        write_json(root / f"splits/{split}.json", manifest)
    for folder in ("models", "models_eval"):
        write_json(root / folder / "models_info.json", {obj_id: {"diameter": 50.0} for obj_id in OBJ_IDS})
        for obj_id in OBJ_IDS:
            (root / folder / f"obj_{obj_id:06d}.ply").write_text(_TRIANGLE.replace("-15 20 0", f"-15 20 0.{obj_id}"))
    views = [{"scene_id": scene_id, "im_id": im_id} for scene_id in SPLITS["test"] for im_id in IM_IDS]
    targets = [{**view, "obj_id": obj_id, "inst_count": 1} for view in views for obj_id in OBJ_IDS]
    write_json(root / "test_targets_bop19.json", targets)
    write_json(root / "test_targets_bop24.json", views)
    write_json(root / "camera.json", {"width": WIDTH, "height": HEIGHT, "fx": 20, "fy": 21, "cx": 8, "cy": 6})
    objects = [{"id": obj_id, "name": f"thing {obj_id}"} for obj_id in OBJ_IDS]
    write_json(root / "dataset_info.json", {"format_version": 1, "name": "handmade", "objects": objects})
    return root
