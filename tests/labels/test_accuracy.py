import numpy as np
import PIL.Image
import pytest

import bopkit
from tests.support import read_json, writable_copy
from tests.support.truth import BOXES, IDS, box_depth, write_raw


def figures(differences):
    kept = differences[np.abs(differences) <= 50]
    sizes = np.abs(kept)
    values = len(kept), kept.mean(), kept.std(), sizes.mean(), np.median(sizes), 1 - len(kept) / len(differences)
    return dict(
        zip(("pixels", "mean_mm", "std_mm", "mean_abs_mm", "median_abs_mm", "share_left_out"), values, strict=True)
    )


def test_convert_and_annotate_give_numpys_figures(tmp_path):
    rng, raw, out = np.random.default_rng(9), tmp_path / "raw", tmp_path / "out"
    differences = {name: [] for name in BOXES}
    for stem, poses in write_raw(raw, stems=[str(number) for number in range(40)])["a"].items():
        rendered = {name: box_depth(BOXES[name], pose) for name, pose in poses.items()}
        nearest = np.min([np.where(depth > 0, depth, 900) for depth in rendered.values()], axis=0)
        captured = np.rint(nearest + rng.normal(1, 3, nearest.shape)) * (rng.random(nearest.shape) > 0.1)
        PIL.Image.fromarray(captured.astype(np.uint16)).save(raw / f"a/depth/{stem}.png")
        for name, depth in rendered.items():
            differences[name] += (captured - depth)[(captured > 0) & (depth > 0)].tolist()
    bopkit.convert(raw, out, workers=1)
    report = read_json(out / "label_accuracy.json")
    for name, own in differences.items():
        assert report["depth"]["objects"][str(IDS[name])] == pytest.approx(figures(np.array(own)), abs=0.012)
    assert report["depth"]["overall"] == pytest.approx(figures(np.concatenate(list(differences.values()))), abs=0.012)
    (out / "label_accuracy.json").unlink()
    assert bopkit.annotate(out, workers=1).root_files == ["label_accuracy.json"]
    assert read_json(out / "label_accuracy.json") == report


def test_official_labels_fit_their_kinect_depth_to_a_few_millimetres(shared, tmp_path):
    root = writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    bopkit.annotate(root, workers=1)
    depth = read_json(root / "label_accuracy.json")["depth"]
    visible = sum(info["px_count_visib"] for info in read_json(root / "test/000002/scene_gt_info.json")["3"])
    assert len(depth["objects"]) == 8
    assert depth["overall"]["median_abs_mm"] < 10
    assert depth["overall"]["pixels"] == pytest.approx(visible, rel=0.1)
