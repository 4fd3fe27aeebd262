"""Colours and backgrounds, against Pillow, SciPy and the paper's formulas."""

from collections import Counter

import numpy as np
import PIL.Image
import pytest
from PIL import ImageEnhance
from scipy.ndimage import gaussian_filter

import bopkit
from bopkit.loader.training import colour
from tests.support.streaming import REPO

RGB = gaussian_filter(np.random.default_rng(0).uniform(-300, 560, (40, 50, 3)), (1, 1, 0)).clip(0, 255).astype(np.uint8)
GREY = (RGB @ (0.299, 0.587, 0.114))[..., None]
EVERYTHING = {"fields": ["rgb", "xyz"], "crop": 32, "jitter": 0.25, "keypoints": 3, "augment": "senseshift6d"}


def applied(step, parameter):
    return colour.apply_steps(RGB, [(step, parameter)]).astype(int)


@pytest.fixture
def photos(tmp_path):
    """Green in several formats, beside files that are no photographs."""
    (tmp_path / "photos/more").mkdir(parents=True)
    PIL.Image.new("RGBA", (1, 1), (0, 255, 0, 255)).save(tmp_path / "photos/dot.PNG")
    PIL.Image.new("RGB", (1500, 3), (0, 255, 0)).save(tmp_path / "photos/more/wide.bmp")
    (tmp_path / "photos/notes.txt").write_text("green")
    (tmp_path / "photos/._dot.png").write_text("left by macOS")
    (tmp_path / "photos/more/back").symlink_to(tmp_path / "photos")
    return tmp_path / "photos"


@pytest.mark.parametrize("factor", [0.2, 1.7, 6, 20])
@pytest.mark.parametrize(
    ("step", "enhancer"),
    [
        (colour.sharpness, ImageEnhance.Sharpness),
        (colour.contrast, ImageEnhance.Contrast),
        (colour.multiply, ImageEnhance.Brightness),
        (colour.saturation, ImageEnhance.Color),
    ],
)
def test_the_enhancements_are_pillows(step, enhancer, factor):
    differences = np.abs(applied(step, factor) - np.asarray(enhancer(PIL.Image.fromarray(RGB)).enhance(factor)))
    assert (differences > 1).mean() < 0.002  # a grey that is rounded the other way is magnified


@pytest.mark.parametrize(
    ("step", "parameter", "expected"),
    [
        (colour.blur, 2.9, gaussian_filter(RGB / 1, (2.9, 2.9, 0), mode="mirror", radius=(4, 4, 0))),
        (colour.blur, 0, RGB),
        (colour.add, 24.6, RGB + 25.0),
        (colour.add, np.array([-25, 0, 9]), RGB + np.array([-25, 0, 9])),
        (colour.invert, np.array([False, True, False]), np.abs(RGB - np.array([0, 255, 0]))),
        (colour.multiply, np.array([0.6, 1, 1.4]), RGB * np.array([0.6, 1, 1.4])),
        (colour.linear_contrast, 2.2, 127 + 2.2 * (RGB - 127.0)),
        (colour.towards_grey, 0.7, 0.7 * GREY + 0.3 * RGB),
    ],
)
def test_the_other_steps_follow_their_formulas(step, parameter, expected):
    np.testing.assert_allclose(applied(step, parameter), expected.clip(0, 255), atol=1.5)


def test_the_noise_is_gaussian_and_apart_for_each_channel():
    added = colour.noise(np.full((200, 200, 3), 128, np.uint8), np.random.default_rng(0)).reshape(-1, 3) - 128.0
    np.testing.assert_allclose(added.T @ added / len(added), 100 * np.eye(3), atol=2.5)
    assert (np.abs(added) <= 10).mean() == pytest.approx(0.706, abs=0.01)


@pytest.mark.slow
def test_steps_come_as_often_as_the_paper_says():
    rng = np.random.default_rng(0)
    counts = Counter(step.__name__ for _ in range(4000) for step, _ in colour.draw_steps(rng))
    shares = {"blur": 0.4, "sharpness": 0.3, "contrast": 0.3, "saturation": 0.3, "add": 0.5, "invert": 0.3}
    shares |= {"multiply": 1.5, "noise": 0.1, "linear_contrast": 0.5, "towards_grey": 0.5}
    assert {name: count / 4000 / 0.8 for name, count in counts.items()} == pytest.approx(shares, abs=0.04)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (3, 1), (9, 7)])
def test_joined_tables_equal_single_steps_on_images_of_any_size(shape):
    part = RGB[: shape[0], : shape[1]]
    before = part.copy()
    for seed in range(60):
        expected = part
        for step, parameter in colour.draw_steps(np.random.default_rng(seed)):
            expected = step(expected, parameter)
        result = colour.apply_steps(part, colour.draw_steps(np.random.default_rng(seed)))
        assert result.shape == part.shape and (result == expected).all()
    assert (part == before).all()


@pytest.mark.slow
def test_backgrounds_replace_all_but_the_objects(boxes, photos):
    plain = bopkit.load(boxes / "shards")
    for sample in bopkit.load(boxes / "shards", fields="rgb", backgrounds=photos):
        original = plain[sample["key"]]
        expected = np.where(original["mask_visib"].any(axis=0)[..., None], original["rgb"], (0, 255, 0))
        np.testing.assert_array_equal(sample["rgb"], expected)
    np.testing.assert_equal(list(bopkit.load(boxes / "shards", backgrounds=photos, background_share=0)), list(plain))


@pytest.mark.slow
def test_a_crop_keeps_only_its_own_instance(boxes, photos):
    whole = bopkit.load(boxes / "out")
    for crop in bopkit.load(boxes / "out", fields="rgb", crop=40, crop_margin=1, backgrounds=photos):
        image = whole[crop["key"].partition("/")[0]]
        expected = np.where(image["mask_visib"][crop["gt_index"], ..., None], image["rgb"], (0, 255, 0))
        size = {"size": (40, 40), "resample": PIL.Image.BILINEAR, "method": PIL.Image.AFFINE}
        cut = PIL.Image.fromarray(expected.astype(np.uint8)).transform(
            data=np.linalg.inv(crop["crop_T_image"])[:2].ravel(), **size
        )
        np.testing.assert_allclose(crop["rgb"][1:-1, 1:-1], np.asarray(cut, int)[1:-1, 1:-1], atol=10)


@pytest.mark.slow
def test_a_broken_photograph_is_named(boxes, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(bopkit.DataError, match=r"cut\.jpg"):
        bopkit.load(boxes / "out", backgrounds=tmp_path)[0]


@pytest.mark.slow
def test_randomness_follows_seed_epoch_and_key_alone(boxes, photos, hub):
    def by_key(source, epoch=1, **options):
        data = bopkit.load(source, **EVERYTHING, backgrounds=photos, background_share=0.5, **options)
        data.set_epoch(epoch)
        return {crop["key"]: crop for crop in data}

    hub.put_folder(REPO, boxes / "shards")
    first = by_key(boxes / "out", threads=1)
    np.testing.assert_equal(by_key(boxes / "shards", shuffle=True, threads=3), first)
    np.testing.assert_equal(by_key(f"hf://datasets/{REPO}"), first)
    for other in (by_key(boxes / "out", epoch=2), by_key(boxes / "out", seed=1)):
        assert all((other[key]["rgb"] != crop["rgb"]).any() for key, crop in first.items())


@pytest.mark.slow
def test_workers_resume_with_the_same_pixels(boxes, photos):
    pytest.importorskip("torch")
    from bopkit.torch import dataloader

    first, second = (bopkit.load(boxes / "shards", **EVERYTHING, backgrounds=photos, shuffle=True) for _ in range(2))
    first.set_epoch(3)
    crops = iter(first)
    next(crops), next(crops)
    second.load_state_dict(first.state_dict())
    batches, rest = list(dataloader(second, batch_size=2, num_workers=2)), list(crops)
    for key in ("rgb", "xyz", "keypoints"):
        np.testing.assert_array_equal(np.concatenate([batch[key] for batch in batches]), [crop[key] for crop in rest])
