"""Seeded 2D ground truth, and detections that miss it in every way."""

import json

import cv2
import numpy as np
from pycocotools import mask as coco_masks

from tests.support import read_json, writable_copy
from tests.support.handmade import write_json

SCENE = "test/000002"


def listed_runs(mask):
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return {"counts": np.diff([0, *changes, mask.size]).tolist(), "size": list(mask.shape)}


def packed_runs(runs):
    return {"counts": coco_masks.frPyObjects(runs, *runs["size"])["counts"].decode(), "size": runs["size"]}


def _oval(box, shape):
    x, y, width, height = box
    mask = np.zeros(shape, bool)
    rows, columns = (np.arange(max(0, a), min(a + n + 1, end)) for a, n, end in zip((y, x), (height, width), shape))  # noqa: B905
    inside = ((2 * (columns - x) - width) * height) ** 2 + ((2 * (rows[:, None] - y) - height) * width) ** 2
    mask[np.ix_(rows, columns)] = inside <= (width * height) ** 2
    return mask


def write_lmo_with_ovals(shared, root, images):
    """LM-O's first annotations, with the oval in each official box for a mask, so that no renderer has a say."""
    writable_copy(shared / "bop/lmo-all-annotations", root)
    writable_copy(shared / "bop/lmo/models_eval", root / "models_eval")
    infos = dict(list(read_json(root / SCENE / "scene_gt_info.json").items())[:images])
    targets = [entry for entry in read_json(root / "test_targets_bop19.json") if str(entry["im_id"]) in infos]
    write_json(root / "test_targets_bop19.json", targets)
    for kind, key in (("mask", "bbox_obj"), ("mask_visib", "bbox_visib")):
        (root / SCENE / kind).mkdir()
        for im_id, entries in infos.items():
            for index, info in enumerate(entries):
                pixels = _oval(info[key], (480, 640)).astype(np.uint8) * 255
                cv2.imwrite(str(root / SCENE / kind / f"{int(im_id):06d}_{index:06d}.png"), pixels)
    return root


def perturbed(scene, obj_ids, guesses, seed=0):
    """Detections from a scene's masks: shifted, cut, doubled, missed or of another object, with tied scores."""
    rng, detections = np.random.RandomState(seed), []  # whose stream never changes
    for im_id, poses in read_json(scene / "scene_gt.json").items():
        time = rng.uniform(0.1, 0.3)
        for index, pose in enumerate(poses):
            paths = (scene / kind / f"{int(im_id):06d}_{index:06d}.png" for kind in ("mask", "mask_visib"))
            whole, visible = (cv2.imread(str(path), 0) if path.exists() else None for path in paths)
            if visible is None or not visible.any():
                continue
            box, runs = cv2.boundingRect(whole), listed_runs(visible > 0)
            for _ in range(rng.randint(2 * guesses + 1)):
                noise = rng.exponential(3)
                counts = list(runs["counts"])
                if len(counts) % 2:  # moving every run down or across keeps them valid
                    shift = round(rng.normal(0, noise)) * visible.shape[0] + round(rng.normal(0, noise))
                    shift = int(np.clip(shift, -counts[0], counts[-1]))
                    counts[0], counts[-1] = counts[0] + shift, counts[-1] - shift
                entry = {"scene_id": int(scene.name), "image_id": int(im_id), "time": time}
                entry["category_id"] = pose["obj_id"] if rng.rand() < 0.8 else int(rng.choice(obj_ids))
                entry["score"] = round(rng.uniform(0.3, 1) / (1 + noise / 4), 2)
                entry["bbox"] = np.abs(rng.normal(box, noise)).round(2).tolist()
                detections.append(entry | {"segmentation": runs | {"counts": counts}})
    return detections


def write_variants(folder, detections):
    """Write the three kinds of file that people submit. bop_toolkit needs such names."""
    boxes = [{key: value for key, value in entry.items() if key != "segmentation"} for entry in detections]
    masks = [{key: value for key, value in entry.items() if key != "bbox"} for entry in detections]
    both = [entry | {"segmentation": packed_runs(entry["segmentation"])} for entry in detections]
    paths = {name: folder / f"{name}_lmo-test.json" for name in ("boxes", "lists", "texts")}
    for path, entries in zip(paths.values(), (boxes, masks, both), strict=True):
        path.write_text(json.dumps(entries))
    return paths
