"""One planted fault gives exactly one finding, with its own code and place."""

import shutil

import pytest
from PIL import Image

from bopkit.checks.codes import CODES
from tests.support import edit_json
from tests.support.handmade import CAM_K, HEIGHT, ROTATION, WIDTH, write_dataset, write_image
from tests.support.mistakes import ALL
from tests.support.planting import cases, copy, move, outcome, put, remove, rewrite, steps

pytestmark = pytest.mark.slow

SCENE = "test/000001"
CAMERA, GT, INFO, COCO = (f"{SCENE}/scene_{kind}.json" for kind in ("camera", "gt", "gt_info", "gt_coco"))
RGB, DEPTH, MASK = f"{SCENE}/rgb/000003.png", f"{SCENE}/depth/000003.png", f"{SCENE}/mask/000003_000001.png"
MANIFEST, TARGETS = "splits/train.json", "test_targets_bop19.json"
MESH, MODELS_INFO = "models/obj_000002.ply", "models/models_info.json"
FISHEYE = {
    "image_width": WIDTH,
    "image_height": HEIGHT,
    "projection_model_type": "CameraModelType.FISHEYE624",
    "projection_params": [20, 8, 6, *[0] * 12],
}


def recoded(path, mode):
    return lambda root: Image.open(root / path).convert(mode).save(root / path)


def image(path, *arguments):
    return lambda root: write_image(root / path, *arguments)


def repeat_first(path, key=None):
    return lambda root: edit_json(root / path, lambda whole: (rows := whole[key] if key else whole).append(rows[0]))


def without_labels(scene):
    names = ("scene_gt.json", "scene_gt_info.json", "scene_gt_coco.json", "mask", "mask_visib")
    return remove(*(f"{scene}/{name}" for name in names))


def fisheye(**changes):
    return put(CAMERA, "3", value={"cam_model": {**FISHEYE, **changes}, "depth_scale": 1})


# code, the file and pointer that the finding has to name, and the fault
IN_LISTINGS = [
    ("missing-file", CAMERA, remove(CAMERA)),
    ("missing-file", GT, remove(GT)),
    ("missing-file", f"{SCENE}/rgb", remove(f"{SCENE}/rgb")),
    ("missing-file", CAMERA, steps(remove(SCENE), lambda root: (root / SCENE).mkdir())),
    ("missing-file", "models/models_info.json", remove("models/models_info.json")),
    ("unreadable-file", GT, steps(remove(GT), lambda root: (root / GT).mkdir())),
    ("orphan-file", f"{SCENE}/rgb/000009.png", copy(RGB, f"{SCENE}/rgb/000009.png")),
    ("orphan-file", f"{SCENE}/mask/notes.txt", copy(GT, f"{SCENE}/mask/notes.txt")),
    ("orphan-file", f"{SCENE}/rgb_old", copy(f"{SCENE}/rgb", f"{SCENE}/rgb_old")),
    ("unpadded-name", f"{SCENE}/rgb/3.png", move(RGB, f"{SCENE}/rgb/3.png")),
    ("unpadded-name", "test/1", move(SCENE, "test/1")),
    ("unpadded-name", "models/obj_01.ply", move("models/obj_000001.ply", "models/obj_01.ply")),
    ("duplicate-id", f"{SCENE}/rgb/3.png", copy(RGB, f"{SCENE}/rgb/3.png")),
    ("duplicate-id", "test/1", copy(SCENE, "test/1")),
    ("invalid-json", GT, rewrite(GT, lambda data: data[:-9])),
    ("not-finite", f"{GT}#/3/0/cam_t_m2c/0", put(GT, "3", 0, "cam_t_m2c", 0, value=float("nan"))),
    ("json-lines", GT, rewrite(GT, lambda data: data + b"\n" + data + b"\n")),
    ("invalid-json", CAMERA, rewrite(CAMERA, lambda data: b"")),
    ("invalid-json", "models/models_info.json", rewrite("models/models_info.json", lambda data: data * 2)),
    ("invalid-json", "dataset_info.json", rewrite("dataset_info.json", lambda data: b"\xff" + data)),
    ("byte-order-mark", GT, rewrite(GT, lambda data: b"\xef\xbb\xbf" + data)),
    ("schema-violation", f"{GT}#/3/1/obj_id", put(GT, "3", 1, "obj_id", value="2")),
    ("schema-violation", f"{GT}#/3/1/obj_id", put(GT, "3", 1, "obj_id", value=10**30)),
    ("schema-violation", GT, put(GT, "frame", value=[])),
    ("schema-violation", f"{CAMERA}#/3", put(CAMERA, "3", "cam_K", value=...)),
    ("schema-violation", f"{CAMERA}#/3/cam_K", put(CAMERA, "3", "cam_model", value=FISHEYE)),
    ("schema-violation", f"{CAMERA}#/3/cam_model/projection_params", fisheye(projection_params=[20, 8, 6])),
    ("schema-violation", f"{COCO}#/annotations/0/bbox", put(COCO, "annotations", 0, "bbox", value=[1])),
    (
        "schema-violation",
        f"{COCO}#/annotations/0/segmentation/counts/0",
        rewrite(COCO, lambda data: data.replace(b"[53,", b"[0.5,", 1)),
    ),
    ("invalid-json", COCO, rewrite(COCO, lambda data: data.replace(b"[53,", b"[53,,", 1))),
    ("schema-violation", "camera.json#/fx", put("camera.json", "fx", value=0)),
    ("schema-violation", f"{MANIFEST}#/samples", put(MANIFEST, "samples", value="6")),
    ("schema-violation", f"{TARGETS}#/2", put(TARGETS, 2, "inst_count", value=...)),
    ("duplicate-key", f"{GT}#/3", rewrite(GT, lambda data: data[:-1] + b', "3": []}')),
    ("duplicate-key", f"{GT}#/03", put(GT, "03", value=[])),
    (
        "duplicate-key",
        f"{GT}#/0/0/obj_id",
        rewrite(GT, lambda data: data.replace(b"[{", b'[{"obj_id":2,', 1)),
    ),
    ("image-ids-disagree", f"{CAMERA}#/3", put(CAMERA, "3", value=...)),
    ("image-ids-disagree", f"{GT}#/3", put(GT, "3", value=...)),
    ("gt-info-count", f"{INFO}#/3", put(GT, "3", 1, value=...)),
    ("gt-info-count", f"{INFO}#/3", put(INFO, "3", 1, value=...)),
    ("unknown-object", f"{GT}#/3/1/obj_id", put(GT, "3", 1, "obj_id", value=9)),
    ("unknown-object", f"{TARGETS}#/2", put(TARGETS, 2, "obj_id", value=9)),
    ("mirrored-rotation", f"{GT}#/7/1/cam_R_m2c", put(GT, "7", 1, "cam_R_m2c", value=[-x for x in ROTATION])),
    (
        "scaled-rotation",
        f"{GT}#/0/0/cam_R_m2c",
        put(GT, "0", 0, "cam_R_m2c", value=[1.02 * x for x in ROTATION]),
    ),
    ("bad-rotation", f"{CAMERA}#/3/cam_R_w2c", put(CAMERA, "3", "cam_R_w2c", value=[1e300] * 9)),
    (
        "bad-symmetry",
        f"{MODELS_INFO}#/1/symmetries_discrete/0",
        put(MODELS_INFO, "1", "symmetries_discrete", value=[[2] * 16]),
    ),
    ("placeholder-pose", f"{GT}#/3/0/cam_R_m2c", put(GT, "3", 0, "cam_R_m2c", value=[-1] * 9)),
    ("bad-intrinsics", f"{CAMERA}#/3/cam_K", put(CAMERA, "3", "cam_K", 4, value=-21)),
    (
        "bad-intrinsics",
        f"{CAMERA}#/3/cam_K",
        put(CAMERA, "3", "cam_K", value=CAM_K[::3] + CAM_K[1::3] + CAM_K[2::3]),
    ),
    ("bad-intrinsics", f"{CAMERA}#/3/cam_model/projection_params", fisheye(projection_params=[0] * 15)),
    ("missing-depth-scale", f"{CAMERA}#/3", put(CAMERA, "3", "depth_scale", value=...)),
    ("coco-reference", f"{COCO}#/annotations/1/image_id", put(COCO, "annotations", 1, "image_id", value=9)),
    ("coco-reference", f"{COCO}#/annotations/1/id", put(COCO, "annotations", 1, "id", value=1)),
    ("coco-count", f"{COCO}#/images/1", put(COCO, "annotations", 2, value=...)),
    ("coco-count", f"{COCO}#/images/0", put(COCO, "annotations", 0, "category_id", value=2)),
    ("missing-image", RGB, remove(RGB)),
    ("missing-image", DEPTH, remove(DEPTH)),
    ("missing-mask", MASK, remove(MASK)),
    ("extra-mask", f"{SCENE}/mask/000003_000002.png", copy(MASK, f"{SCENE}/mask/000003_000002.png")),
    ("camera-without-images", f"{SCENE}/rgb_undist", copy(CAMERA, f"{SCENE}/scene_camera_undist.json")),
    ("mixed-image-formats", f"{SCENE}/rgb", steps(remove(RGB), image(f"{SCENE}/rgb/000003.jpg"))),
    ("uneven-split", f"{SCENE}/depth", remove(f"{SCENE}/depth")),
    ("uneven-split", GT, without_labels(SCENE)),
    ("no-ground-truth", "test", steps(without_labels(SCENE), without_labels("test/000002"))),
    ("no-models", "models", remove("models", "models_eval")),
    ("missing-model", "models/obj_000002.ply", remove("models/obj_000002.ply")),
    ("missing-model", "models_eval/obj_000002.ply", remove("models_eval/obj_000002.ply")),
    ("missing-model-info", "models/models_info.json#/2", put("models/models_info.json", "2", value=...)),
    ("manifest-name", f"{MANIFEST}#/name", put(MANIFEST, "name", value="val")),
    ("manifest-count", f"{MANIFEST}#/samples", put(MANIFEST, "samples", value=5)),
    ("manifest-count", f"{MANIFEST}#/scenes/1/samples", put(MANIFEST, "scenes", 1, "samples", value=2)),
    ("manifest-duplicate-scene", f"{MANIFEST}#/scenes/2", repeat_first(MANIFEST, "scenes")),
    ("manifest-absent-scene", f"{MANIFEST}#/scenes/1", remove("train/000001")),
    ("manifest-unlisted-scene", "train/000005", copy("train/000000", "train/000005")),
    ("manifest-unlisted-scene", "train", remove(MANIFEST)),
    ("manifest-without-split", MANIFEST, remove("train")),
    ("target-absent-image", f"{TARGETS}#/2", put(TARGETS, 2, "im_id", value=9)),
    (
        "target-absent-image",
        "test_targets_bop24.json#/4",
        put("test_targets_bop24.json", 4, "scene_id", value=0),
    ),
    ("target-absent-object", f"{TARGETS}#/7", put(TARGETS, 7, "inst_count", value=2)),
    ("duplicate-target", f"{TARGETS}#/12", repeat_first(TARGETS)),
    ("targets-without-split", "test_targets_bop19_val.json", copy(TARGETS, "test_targets_bop19_val.json")),
]
IN_IMAGES = [
    ("broken-image", RGB, rewrite(RGB, lambda data: data[:-1])),
    ("broken-image", MASK, rewrite(MASK, lambda data: data[:40])),
    ("broken-image", DEPTH, rewrite(DEPTH, lambda data: b"")),
    ("broken-image", RGB, rewrite(RGB, lambda data: b"version https://git-lfs.github.com/spec/v1\n")),
    ("image-size", RGB, image(RGB, (6, 8, 3))),
    ("image-size", RGB, steps(remove("camera.json"), image(RGB, (6, 8, 3)))),
    ("image-size", MASK, steps(put(CAMERA, "3", "cam_K", 2, value=7), image(MASK, (WIDTH, HEIGHT)))),
    ("depth-format", DEPTH, image(DEPTH, (HEIGHT, WIDTH))),
    ("mask-format", MASK, recoded(MASK, "RGB")),
    ("train-test-leak", RGB, copy(RGB, "train/000000/rgb/000007.png")),
    ("broken-mesh", MESH, rewrite(MESH, lambda data: data[:-12])),
    ("model-info-mismatch", f"{MODELS_INFO}#/2/diameter", put(MODELS_INFO, "2", "diameter", value=60)),
    ("colour-format", RGB, image(RGB, (HEIGHT, WIDTH, 4))),
]
TESTED_ELSEWHERE = {
    *("impossible-gt-info", "overlapping-masks", "undeclared-symmetry"),
    "check-crashed",
    "bad-shard-manifest",
    "file-size",
    "file-checksum",
    "unlisted-shard",
}
TESTED_ELSEWHERE |= {code for codes, _ in ALL.values() for code in codes}
TESTED_ELSEWHERE |= {"behind-camera", "frame-offset", "stray-pose", "poses-miss-masks", "poses-miss-depth"}
TESTED_ELSEWHERE |= {"quaternion-order", "mesh-scale", "pose-offset", "swapped-objects", "poses-miss-edges"}
TESTED_ELSEWHERE |= {"depth-not-metric", "wrapped-depth"}
TESTED_ELSEWHERE |= {"duplicate-mesh", "false-symmetry", "target-count", "shard-count", "shard-index", "broken-tar"}
TESTED_ELSEWHERE |= {"duplicate-sample", "dotted-key", "scattered-sample", "incomplete-sample"}
TESTED_ELSEWHERE |= {"bad-run-lengths", "inverted-run-lengths"}
TESTED_ELSEWHERE |= {"nothing-in-view", "stale-labels", "stale-gt-info", "gt-info-without-occlusion"}
TESTED_ELSEWHERE |= {"grid-incomplete", "grid-not-within", "grid-shared-setting", "grid-shared-pose"}
TESTED_ELSEWHERE |= {"pose-jump", "cameras-disagree", "label-gap"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("handmade"))


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


@cases(IN_LISTINGS)
def test_a_fault_in_annotations_or_listings(root, code, place, plant):
    plant(root)
    assert outcome(root, quick=True) == outcome(root) == [(code, place, 1)]


@cases(IN_IMAGES)
def test_a_fault_in_an_image(root, code, place, plant):
    plant(root)
    assert outcome(root, quick=True) == []
    assert outcome(root) == outcome(root, full=True) == [(code, place, 1)]


def test_every_code_is_planted():
    assert {case[0] for case in IN_LISTINGS + IN_IMAGES} | TESTED_ELSEWHERE == set(CODES)


HARMLESS = {
    "nothing": steps(),
    "no manifests or description": remove("splits", "dataset_info.json", "camera.json"),
    "no masks": remove(*(f"test/00000{n}/{kind}" for n in (1, 2) for kind in ("mask", "mask_visib"))),
    "fisheye": fisheye(),
    "a supplied mask larger than the model": put(INFO, "3", 0, "px_count_visib", value=9),
    "an invisible instance left out of COCO": steps(
        put(INFO, "0", 0, "px_count_visib", value=0), put(COCO, "annotations", 0, value=...)
    ),
    "extra keys": put(GT, "3", 0, "note", value="a:b"),
    "an escaped colon": rewrite(GT, lambda data: data.replace(b"[{", b'[{"note":"\\u003a",', 1)),
    "clutter": steps(copy(RGB, f"{SCENE}/rgb/.DS_Store"), copy(RGB, f"{SCENE}/mask/Thumbs.db")),
    "bytes after the image": rewrite(RGB, lambda data: data + b"\0" * 20),
    "a one-bit mask": recoded(MASK, "1"),
    "no targets in a file": rewrite(TARGETS, lambda data: b"[]"),
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_no_false_alarm(root, change):
    change(root)
    assert outcome(root) == outcome(root, full=True) == []


def test_black_frames_in_two_splits_are_no_leak(root):
    for path in (RGB, "train/000000/rgb/000007.png"):
        Image.new("RGB", (WIDTH, HEIGHT)).save(root / path)
    assert outcome(root) == []


def test_one_missing_target_is_a_fault_only_in_our_own_dataset(root):
    edit_json(root / TARGETS, lambda targets: targets.pop())
    assert [code for code, *_ in outcome(root, quick=True)] == ["target-count"]
    remove("dataset_info.json")(root)
    assert outcome(root, quick=True) == []
