import shutil

import numpy as np
import pytest
from scipy.ndimage import binary_dilation, binary_erosion

import bopkit
from tests.support import fisheye_truth
from tests.support.truth import BOXES, HEIGHT, WIDTH, box_depth, pinhole_rays, pose, write_raw

POSE_KEYS = ("obj_id", "cam_R_m2c", "cam_t_m2c", "bbox_obj", "bbox_visib", "visib_fract", "mask", "mask_visib")


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    """Return the dataset, its first sample on a black picture, and that sample's true silhouettes."""
    root = tmp_path_factory.mktemp("boxes")
    poses = write_raw(root / "raw", stems=["0"])["a"]["0"]
    bopkit.convert(root / "raw", root / "dataset", workers=1)
    sample = bopkit.load(root / "dataset")[0] | {"rgb": np.zeros((HEIGHT, WIDTH, 3), np.uint8)}
    return root / "dataset", sample, [box_depth(BOXES[name], transform) > 0 for name, transform in poses.items()]


def without(sample, *keys):
    return {key: value for key, value in sample.items() if key not in keys}


def assert_outlined(picture, silhouettes):
    edges = np.any([mask & ~binary_erosion(mask) for mask in silhouettes], axis=0)
    marked = picture.any(axis=2)
    assert edges.any()
    assert (marked <= binary_dilation(edges, np.ones((3, 3)), 2)).all()
    assert (edges <= binary_dilation(marked, np.ones((3, 3)))).all()


def test_each_label_is_drawn_where_it_is(boxes):
    root, sample, silhouettes = boxes
    store = bopkit.open(root)
    assert_outlined(store.draw(sample, layers="outlines"), silhouettes)
    np.testing.assert_array_equal(store.draw(sample, layers=["masks"]).any(axis=2), np.any(silhouettes, axis=0))
    rectangles = np.zeros((2, HEIGHT, WIDTH), bool)
    for rectangle, (x, y, width, height) in zip(rectangles, sample["bbox_visib"].astype(int), strict=True):
        rectangle[y : y + height + 1, x : x + width + 1] = True
    assert_outlined(store.draw(sample, layers="boxes"), rectangles)
    picture = store.draw(sample)
    assert (picture.shape, picture.dtype) == ((HEIGHT, WIDTH, 3), np.uint8)
    assert picture.any(axis=2)[np.any(silhouettes, axis=0)].all()
    assert not sample["rgb"].any()


def test_right_poses_leave_no_residual(boxes):
    root, sample, silhouettes = boxes
    assert bopkit.open(root).draw(sample, layers="residual")[np.any(silhouettes, axis=0)].min() > 235


def test_what_a_sample_lacks_is_left_out(boxes, tmp_path):
    root, sample, silhouettes = boxes
    store, photo = bopkit.open(root), bopkit.load(root)[0]
    np.testing.assert_array_equal(store.draw(without(photo, *POSE_KEYS)), photo["rgb"])
    np.testing.assert_array_equal(store.draw(photo | {key: photo[key][:0] for key in POSE_KEYS}), photo["rgb"])
    poses_alone = without(sample, *POSE_KEYS[3:])
    assert_outlined(store.draw(poses_alone, layers=["masks", "boxes", "outlines"]), silhouettes)
    bare = bopkit.open(shutil.copytree(root, tmp_path / "bare", ignore=shutil.ignore_patterns("*.ply")))
    assert not bare.draw(sample, layers="outlines").any()
    np.testing.assert_array_equal(bare.draw(sample, layers="masks"), store.draw(sample, layers="masks"))
    assert bare.draw(poses_alone).any()


def test_grey_and_depth_images_serve_as_the_picture(boxes):
    root, sample, _ = boxes
    store, ten_bits = bopkit.open(root), np.full((HEIGHT, WIDTH), 1020, np.uint16)
    ten_bits[0] = 400
    picture = store.draw(without(sample, "rgb") | {"gray": ten_bits}, layers=[])
    assert (picture[0] == 100).all() and (picture[1:] == 255).all()
    picture = store.draw(without(sample, "rgb"), layers=[])
    np.testing.assert_allclose(picture[..., 1], sample["depth"] * 255 / 900, atol=1.01)


def test_a_crop_is_drawn_with_its_own_camera(boxes):
    store = bopkit.open(boxes[0])
    crops = [crop | {"rgb": 0 * crop["rgb"]} for crop in bopkit.load(boxes[0], crop=48)]
    assert len(crops) == 2
    for crop in crops:
        half_mm = np.ptp(BOXES[store.objects[crop["obj_id"]].name], axis=0) / 2  # convert has centred it
        rays = pinhole_rays(crop["cam_K"], range(48), range(48))
        depth_mm = box_depth((-half_mm, half_mm), pose(crop["cam_R_m2c"], crop["cam_t_m2c"]), rays)
        assert_outlined(store.draw(crop, layers="outlines"), [depth_mm > 0])
        np.testing.assert_array_equal(store.draw(crop, layers="masks").any(axis=2), crop["mask_visib"])


def test_a_fisheye_is_drawn_through_its_lens(tmp_path):
    poses = fisheye_truth.write_published(tmp_path / "published", [("train", 3)])
    bopkit.convert(tmp_path / "published", tmp_path / "dataset", workers=1)
    sample = bopkit.load(tmp_path / "dataset")[0]
    picture = bopkit.open(tmp_path / "dataset").draw(sample | {"rgb": 0 * sample["rgb"]}, layers="outlines")
    assert_outlined(picture, [fisheye_truth.fisheye_depth(BOXES["brick"], transform) > 0 for transform in poses])


def test_one_sample_of_a_torch_batch_is_drawn_and_a_whole_batch_is_refused(boxes):
    pytest.importorskip("torch")
    from bopkit.torch import collate

    store, batch = bopkit.open(boxes[0]), collate([boxes[1]] * 3)
    np.testing.assert_array_equal(store.draw({key: value[1] for key, value in batch.items()}), store.draw(boxes[1]))
    with pytest.raises(bopkit.BopkitError, match="not a batch"):
        store.draw(batch)


@pytest.mark.parametrize(
    ("change", "layers", "message"),
    [
        (lambda sample: without(sample, "rgb", "depth"), [], "has no image to draw on"),
        (lambda sample: [sample], [], "the sample is a list"),
        (lambda sample: sample | {"rgb": sample["rgb"].T}, [], r"rgb has the shape \(3, 96, 72\)"),
        (lambda sample: sample | {"rgb": sample["rgb"][::2]}, [], r"mask_visib has the shape \(2, 72, 96\)"),
        (lambda sample: without(sample, "cam_K"), [], "cam_K is None"),
        (lambda sample: without(sample, "cam_t_m2c"), [], "cam_t_m2c is None"),
        (lambda sample: without(sample, "depth"), "residual", "has no depth image"),
        (lambda sample: sample, "names", "there is no layer 'names'. Choose from 'outlines'"),
    ],
)
def test_what_cannot_be_drawn_is_named(boxes, change, layers, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        bopkit.open(boxes[0]).draw(change(boxes[1]), layers=layers)
