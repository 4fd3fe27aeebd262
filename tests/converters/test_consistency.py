"""A real frame, exposed through a model of a sensor: linear light, shot and read noise, clipping and gamma."""

import itertools

import numpy as np
import pytest

from bopkit.converters.rigs.sweep.consistency import ColourCondition, find_problems, summarise_colour, summarise_depth
from tests.support.truth import read_image

pytestmark = pytest.mark.slow

SHOTS = [
    ColourCondition(b, f"E{e}G{g}", e, g)
    for b, e, g in itertools.product((5, 50, 100), (9, 39, 156, 625), (16, 48, 112))
]
CAN = np.s_[226:318, 376:437]


@pytest.fixture(scope="module")
def frame(shared):
    return [read_image(shared / f"bop/lmo/test/000002/{kind}/000003.png") for kind in ("rgb", "depth")]


def expose(photo, shot, rng):
    # The lamp lights one side more, and the room's own light does not dim with it.
    light = shot.brightness / 100 * np.linspace(0.6, 1.4, photo.shape[1], dtype=np.float32) + 0.03
    electrons = (photo[..., 1] / np.float32(255)) ** 2.2 * light * shot.exposure * 12
    noisy = electrons + rng.standard_normal(electrons.shape, np.float32) * np.sqrt(electrons + 9)
    return summarise_colour(((noisy * 2 ** (shot.gain / 32) / 6000).clip(0, 1) ** (1 / 2.2) * 255).astype(np.uint8))


def sense(depth, rng):
    """Noise that grows with distance, holes, and edges that flicker by a pixel."""
    flickering = np.where(rng.random(depth.shape) < 0.5, depth, np.roll(depth, rng.integers(-1, 2, 2), (0, 1)))
    noisy = flickering * (1 + rng.normal(0, 0.004, depth.shape)) * (rng.random(depth.shape) > 0.05)
    return summarise_depth(noisy.astype(np.uint16), 1.0)


@pytest.fixture(scope="module")
def still(frame):
    rng = np.random.default_rng(10)
    colours = {shot: expose(frame[0], shot, rng) for shot in SHOTS}
    return colours, {key: sense(frame[1], rng) for key in itertools.product((5, 50, 100), (0, 1))}


def shifted(image, pixels):
    moved = image.copy()
    moved[CAN] = np.roll(image, pixels, axis=1)[CAN]
    return moved


def test_a_still_scene_raises_no_alarm(still):
    assert find_problems(*still) == []


@pytest.mark.parametrize(
    ("wanted", "got"),
    [
        ((50, 156, 16), (50, 39, 112)),  # the last setting of the exposure before
        ((50, 9, 16), (5, 625, 112)),  # the last setting of the light before
        ((100, 39, 48), (50, 39, 16)),
        ((50, 156, 48), (50, 156, 16)),  # the gain before, which is out of order on no axis
    ],
)
def test_a_frame_with_another_setting_is_named(still, wanted, got):
    shots = {(shot.brightness, shot.exposure, shot.gain): shot for shot in SHOTS}
    (problem,) = find_problems(still[0] | {shots[wanted]: still[0][shots[got]]}, still[1])
    assert problem.startswith("not settled") and str(shots[wanted]) in problem


@pytest.mark.parametrize("move", [lambda photo: shifted(photo, 4), lambda photo: np.roll(photo, 4, axis=0)])
@pytest.mark.parametrize("start", [SHOTS.index(ColourCondition(50, "E156G48", 156, 48)), 24])
def test_an_object_or_the_camera_that_moves_by_four_pixels_is_found(frame, still, move, start):
    rng = np.random.default_rng(11)
    after = {shot: expose(move(frame[0]), shot, rng) for shot in SHOTS[start:]}
    (problem,) = find_problems(still[0] | after, still[1])
    assert problem.startswith("the scene moved")


def test_a_move_during_the_depth_images_is_found(frame, still):
    (problem,) = find_problems(still[0], still[1] | {(100, 1): sense(shifted(frame[1], 14), np.random.default_rng(12))})
    assert problem == "the scene moved: depth of B100 mode 1 differs from the others"
