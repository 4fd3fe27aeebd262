"""Small BOP datasets written with json and Pillow alone, and the truth about what they hold."""

import json

import numpy as np
from PIL import Image

from tests.support import edit_json, output_files, read_json

HEIGHT, WIDTH = 24, 32


def save_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding="utf-8")


def save_image(path, pixels):
    """Returns the pixels as the file holds them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    with Image.open(path) as image:
        return np.array(image)


def write_scene(root, split, scene_id, objects, *, sensor="", images=("rgb.png", "depth.png"), masks=True, gt=True):
    """Write one camera's images, with `objects[i]` poses in image i. Returns the true samples, by key."""
    rng = np.random.default_rng([scene_id, len(sensor), len(split)])
    scene, tail = root / split / f"{scene_id:06d}", f"_{sensor}" if sensor else ""
    tables, truth = {"camera": {}, "gt": {}, "gt_info": {}}, {}
    for im_id, count in enumerate(objects):
        key, cam_K = f"{scene_id:06d}_{im_id:06d}{tail}", rng.uniform(1, 600, (3, 3))
        true = {"key": key, "scene_id": scene_id, "im_id": im_id, "sensor": sensor, "cam_K": cam_K}
        scale = 1 if im_id < 2 else 0.25
        tables["camera"][im_id] = {"cam_K": cam_K.ravel().tolist(), "depth_scale": scale}
        for image in images:
            kind, suffix = image.split(".")
            shape = (HEIGHT, WIDTH, 3) if kind == "rgb" else (HEIGHT, WIDTH)
            dtype = np.uint16 if kind == "depth" else np.uint8
            pixels = rng.integers(0, np.iinfo(dtype).max, shape, dtype)
            pixels = save_image(scene / f"{kind}{tail}/{im_id:06d}.{suffix}", pixels)
            true[kind] = (pixels * scale).astype(np.float32) if kind == "depth" else pixels
        if gt:
            poses = {"obj_id": rng.integers(1, 4, count), "cam_R_m2c": rng.normal(size=(count, 3, 3))}
            poses["cam_t_m2c"] = rng.normal(size=(count, 3))
            boxes = {name: rng.integers(0, 20, (count, 4)) * 1.0 for name in ("bbox_obj", "bbox_visib")}
            boxes["visib_fract"] = rng.random(count)
            true |= poses | boxes
            tables["gt"][im_id] = _entries(poses, count)
            tables["gt_info"][im_id] = _entries(boxes, count, px_count_all=9, px_count_visib=4)
        for kind in ("mask", "mask_visib") if gt and masks else ():
            true[kind] = rng.random((count, HEIGHT, WIDTH)) < 0.3
            true[kind][:1, 0, 0] = True
            (scene / f"{kind}{tail}").mkdir(exist_ok=True)
            for index, mask in enumerate(true[kind]):
                save_image(scene / f"{kind}{tail}/{im_id:06d}_{index:06d}.png", mask * np.uint8(255))
        truth[key] = true
    for kind, table in tables.items():
        if table:
            save_json(scene / f"scene_{kind}{tail}.json", table)
    return truth


def _entries(columns, count, **extras):
    return [
        {name: (v[i].ravel() if v.ndim > 1 else v[i]).tolist() for name, v in columns.items()} | extras
        for i in range(count)
    ]


def pass_as_valid(shards):
    """Let a test of the upload publish `write_scene`'s random numbers, which are no valid poses."""
    edit_json(shards / "manifest.json", lambda manifest: manifest["validation"].update(errors=[]))


def write_conditions(root, split, conditions):
    scenes = [{"scene_id": i, "samples": 1, "conditions": scene} for i, scene in conditions.items()]
    save_json(root / f"splits/{split}.json", {"name": split, "samples": len(scenes), "scenes": scenes})


def write_mixed(root):
    """Every kind of sample. Returns the truth by split."""
    train = write_scene(root, "train", 1, [0, 0, 0, 0, 0, 1, 12, 2])
    train |= write_scene(root, "train", 2, [1, 2], images=["rgb.jpeg", "depth.tif"])
    train |= write_scene(root, "train", 3, [2, 1], images=["rgb.tif"], masks=False)
    for sensor, image in (("left", "gray.png"), ("right", "gray.tif"), ("wide", "gray.jpg")):
        train |= write_scene(root, "train", 4, [3, 0], sensor=sensor, images=[image, "depth.png"])
    test = write_scene(root, "Test-Def", 1, [0, 0], images=["rgb.jpg"], gt=False)
    write_conditions(root, "train", {i: {"light": "low" if i < 3 else "high", "gain": 5 * i} for i in (1, 2, 3, 4)})
    objects = [{"id": 1, "name": "[bold]cup[/bold] :smile:"}, {"id": 7, "name": "saw"}]
    about = {"format_version": 1, "name": "a: <b>|$c", "license": "CC-BY-4.0", "objects": objects}
    save_json(root / "dataset_info.json", about)
    return {"train": train, "Test-Def": test}


def assert_same(sample, true):
    assert sample.keys() - {"conditions"} == true.keys() - {"conditions"}
    for name, value in true.items():
        if isinstance(value, np.ndarray):
            np.testing.assert_array_equal(sample[name], value, f"{true['key']} {name}", strict=True)
        else:
            assert sample[name] == value


def assert_same_dataset(pulled, original):
    files, true = output_files(pulled), output_files(original)
    assert files.keys() == true.keys()
    for name, path in files.items():
        if path.read_bytes() == true[name].read_bytes():
            continue
        if name.endswith(".json"):
            assert read_json(path) == read_json(true[name]), name
        else:
            with Image.open(path) as image, Image.open(true[name]) as true_image:
                assert image.format == true_image.format
                np.testing.assert_array_equal(np.array(image), np.array(true_image), name, strict=True)
