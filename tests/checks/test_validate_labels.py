"""Checks of labels that need no fitting of poses: pixel counts, overlapping masks and the depth's range."""

import shutil

import numpy as np
import PIL.Image
import pytest
import trimesh

import bopkit
from tests.support import edit_json, read_json, truth

pytestmark = pytest.mark.slow
SCENE = "train/000000"
PLATES = {"brick": ((-120, -80, -1), (40, 80, 1)), "post": ((-40, -78, 3), (120, 78, 5))}
FACING = truth.pose(np.eye(3), (0, 0, 500))


def codes(root, **options):
    return {found.code for found in bopkit.validate(root, workers=1, **options).findings if found.severity != "note"}


def save(path, pixels):
    path.unlink(missing_ok=True)
    PIL.Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    """Two plates 4 mm apart, of which one hides half of the other, before a background of 65535."""
    raw = tmp_path_factory.mktemp("plates") / "raw"
    truth.write_raw(raw, stems="0")
    for name, bounds in PLATES.items():
        trimesh.creation.box(bounds=bounds).export(raw / f"models/{name}.ply")
    truth.write_poses(raw / "a/poses.csv", [("0", name, FACING) for name in PLATES])
    near, far = (truth.box_depth(bounds, FACING) for bounds in PLATES.values())
    save(raw / "a/depth/0.png", np.where(near > 0, near, np.where(far > 0, far, 65535)).round().astype(np.uint16))
    bopkit.convert(raw, raw.with_name("out"), workers=1)
    return raw.with_name("out"), near > 0, far > 0


@pytest.fixture
def root(plates, tmp_path):
    return shutil.copytree(plates[0], tmp_path / "data", ignore=shutil.ignore_patterns(".*", "*coco*"))


def test_a_thin_part_hides_its_neighbour(plates):
    out, near, far = plates
    first, second = (truth.read_image(out / SCENE / f"mask_visib/000000_00000{index}.png") > 0 for index in (0, 1))
    assert np.array_equal(first, near) and np.array_equal(second, far & ~near)
    assert read_json(out / SCENE / "scene_gt_info.json")["0"][1]["visib_fract"] == pytest.approx(0.5, abs=0.03)
    assert not codes(out, full=True)


def test_masks_that_see_through_it_are_found_and_the_hint_mends_them(plates, root):
    save(root / SCENE / "mask_visib/000000_000001.png", plates[2].astype(np.uint8) * 255)
    (root / SCENE / "scene_gt_info.json").unlink()
    assert codes(root) == {"overlapping-masks"}
    bopkit.annotate(root, overwrite=True, workers=1)
    assert not codes(root)


def test_a_background_of_65535_is_no_measurement_and_no_fault(plates, root):
    (sample,) = bopkit.load(root, "train", fields=["depth"])
    assert np.array_equal(sample["depth"] > 0, plates[1] | plates[2])
    for name in ("mask", "mask_visib"):
        shutil.rmtree(root / SCENE / name)
    (root / SCENE / "scene_gt_info.json").unlink()
    depth = np.full((truth.HEIGHT, truth.WIDTH), 65535, np.uint16)
    save(root / SCENE / "depth/000000.png", depth)
    assert "saturated-depth" in codes(root)
    depth[30:33, 40:43] = 500
    save(root / SCENE / "depth/000000.png", depth)
    assert "saturated-depth" not in codes(root)


def test_more_pixels_than_their_box_holds_are_found(root):
    counts = dict.fromkeys(("px_count_all", "px_count_valid", "px_count_visib"), 99999)
    edit_json(root / SCENE / "scene_gt_info.json", lambda table: table["0"][0].update(counts))
    assert codes(root, quick=True) == {"impossible-gt-info"}
