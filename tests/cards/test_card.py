"""What the card says, and what a rewrite keeps."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

import bopkit
from bopkit.cli.main import app
from bopkit.errors import BopkitError
from tests.support import edit_json, read_json
from tests.support.shard_data import HEIGHT, WIDTH, save_image, save_json, write_mixed, write_scene


def describe(root, **about):
    save_json(root / "dataset_info.json", {"format_version": 1, "name": "set", "objects": [], **about})


def card_of(root, name="shards"):
    bopkit.shard(root / "bop", root / name)
    return (root / name / "README.md").read_text(encoding="utf-8")


def front_matter(card):
    return yaml.safe_load(card.split("\n---\n")[0].removeprefix("---\n"))


def test_the_numbers_come_from_the_data(tmp_path):
    truth = write_mixed(tmp_path / "bop")["train"]
    box = {f"{kind}_{axis}": 1 for kind in ("min", "size") for axis in "xyz"}
    save_json(tmp_path / "bop/models/models_info.json", {"1": {"diameter": 123.44, **box}})
    depth = {"pixels": 12345, "mean_mm": -0.25, "std_mm": 1.5, "mean_abs_mm": 0.75, "median_abs_mm": 0.5}
    accuracy = {
        "depth": {"depth_mode": None, "overall": depth, "objects": {}},
        "supplied_masks": {"overall": {"masks": 7, "mean_iou": 0.9312}, "objects": {}, "worst": []},
    }
    save_json(tmp_path / "bop/label_accuracy.json", accuracy)
    card = card_of(tmp_path)
    obj_ids = np.concatenate([true["obj_id"] for true in truth.values()])
    assert f"| 4 | 18 | {len(obj_ids)} | 4 |" in card and "| 1 | 2 | none | 1 |" in card
    assert "| light | high | 8 |\n| light | low | 10 |" in card
    assert f"| 123.4 | {(obj_ids == 1).sum()} |" in card and "| 7 | saw |  | 0 |" in card
    assert (
        "| all objects | 12,345 | not recorded | -0.25 | 1.50 | 0.75 | 0.50 |" in card
        and "| all objects | 7 | 0.931 |" in card
    )
    errors = {
        found.code for found in bopkit.validate(tmp_path / "bop", quick=True).findings if found.severity == "error"
    }
    assert errors and f"of error ({', '.join(sorted(errors))})" in card
    assert "## Sensor" not in card and "## Egocentric" not in card


def test_an_ego_card_counts_frames_once_and_calls_a_residual_a_residual(tmp_path):
    scenes = []
    for scene_id, (frames, light, residual_mm) in enumerate([(2, "low", 0.5), (3, "low", 4), (1, "normal", 1.25)]):
        for sensor in ("", "undist"):
            write_scene(tmp_path / "bop", "train", scene_id, [1] * frames, sensor=sensor, images=["rgb.jpg"])
        conditions = {"scenario": "sports", "light": light, "smoke": frames == 3}
        alignment = {"residual_mm": residual_mm}
        scenes.append({"scene_id": scene_id, "samples": frames, "conditions": conditions, "alignment": alignment})
    save_json(tmp_path / "bop/splits/train.json", {"name": "train", "samples": 6, "scenes": scenes})
    describe(tmp_path / "bop", rig="ego")
    card = card_of(tmp_path)
    assert "6 frames in 3 takes" in card and "| position (mm) | 3 | 1.25 | 4.00 |" in card
    assert "| scenario | sports | 12 | 3 | 6 |\n| light | low | 10 | 2 | 5 |" in card
    assert "| smoke | yes | 6 | 1 | 3 |" in card and card.count("| condition |") == 1
    assert "not the accuracy" in card and "no measurement of its labels' accuracy" in card


@pytest.mark.parametrize(
    ("name", "title", "is_shown"),
    [("val", "Validation", False), ("test_var", "Test-Var", False), ("test_var", "Test-Var (partial)", True)],
)
def test_a_title_is_shown_if_it_says_more_than_the_name(tmp_path, name, title, is_shown):
    write_scene(tmp_path / "bop", name, 1, [1])
    scenes = [{"scene_id": 1, "samples": 1, "conditions": {}}]
    save_json(tmp_path / f"bop/splits/{name}.json", {"name": name, "title": title, "samples": 1, "scenes": scenes})
    assert ("| title |" in card_of(tmp_path)) == is_shown


@pytest.mark.parametrize(
    "text",
    ["a: <b>|$c", "- [x](y) *z* `w` &amp; \\", "1. one", "---", "<!-- bopkit:end terms -->", "``` Größe 物体", "no"],
)
def test_names_stay_text(tmp_path, text):
    write_scene(tmp_path / "bop", "train", 1, [1])
    about = dict.fromkeys(("name", "license", "description", "citation", "credits"), text)
    describe(tmp_path / "bop", **about, objects=[{"id": 1, "name": text}])
    card = card_of(tmp_path)
    assert (front_matter(card)["pretty_name"], front_matter(card)["license"]) == (text, "other")
    tokens = MarkdownIt().enable("table").parse(card.split("\n---\n", 1)[1])
    plain = [t for t in tokens if t.children and {child.type for child in t.children} == {"text"}]
    assert ["".join(child.content for child in t.children) for t in plain].count(text) == 5
    assert [t.content.strip() for t in tokens if t.type == "fence"][-1] == text
    describe(tmp_path / "bop", license="CC BY 4.0", credits="See https://example.org/a_b.")
    card = card_of(tmp_path)
    assert front_matter(card)["license"] == "cc-by-4.0" and "See <https://example.org/a_b>." in card


@pytest.mark.slow
def test_a_licence_that_the_hub_does_not_know_gets_a_name_and_a_file(tmp_path):
    write_scene(tmp_path / "bop", "train", 1, [1])
    describe(tmp_path / "bop", license=(terms := "Lab Licence (v1.2)\nFor research only."))
    keys, file = front_matter(card_of(tmp_path)), tmp_path / "shards/LICENSE"
    assert (keys["license"], keys["license_name"], keys["license_link"]) == ("other", "lab-licence-v1.2", "LICENSE")
    assert file.read_text() == f"{terms}\n" and bopkit.open(file.parent).has("LICENSE")
    (tmp_path / "bop/LICENSE").write_text("The whole text.")
    card_of(tmp_path)
    assert file.read_text() == "The whole text."
    (tmp_path / "bop/LICENSE").unlink()
    describe(tmp_path / "bop", license="mit")
    assert "license_name" not in front_matter(card_of(tmp_path)) and not file.exists()


def test_card_gives_the_same_bytes_from_a_copy_of_the_shards(tmp_path):
    write_mixed(tmp_path / "bop")
    card = card_of(tmp_path)
    shutil.copytree(tmp_path / "shards", tmp_path / "copy", ignore=shutil.ignore_patterns(".bopkit", "README.md"))
    shutil.rmtree(tmp_path / "bop")
    assert CliRunner().invoke(app, ["card", str(tmp_path / "copy")]).exit_code == 0
    assert (tmp_path / "copy/README.md").read_text(encoding="utf-8") == card

    edit_json(tmp_path / "copy/dataset_info.json", lambda about: about.update(license="mit"))
    with pytest.raises(BopkitError, match="checksum"):
        bopkit.card(tmp_path / "copy")
    with pytest.raises(BopkitError, match="not a shard folder"):
        bopkit.card(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_authors_text_survives(tmp_path, newline):
    dataset, card = tmp_path / "bop", tmp_path / "shards/README.md"
    write_scene(dataset, "train", 1, [1])
    text = (
        card_of(tmp_path).replace("---\n", "---\ntags: [mine]\n", 1).replace("end about -->", "end about -->\nHello.")
    )
    card.write_text(text + "Thanks.\n", encoding="utf-8", newline=newline)
    write_scene(dataset, "val", 1, [1])
    assert bopkit.shard(dataset, card.parent).warnings == []
    text = card.read_text(encoding="utf-8")
    assert front_matter(text)["tags"] == ["mine"] and text.count("tags:") == 1
    assert "\nHello.\n" in text and text.endswith("Thanks.\n") and "| val |" in text and "split: val" in text

    card.write_text(text.replace("## Splits", "## My splits"), encoding="utf-8")
    assert bopkit.card(card.parent) == []
    write_scene(dataset, "extra", 1, [1])
    (warning,) = bopkit.shard(dataset, card.parent).warnings
    assert "contents block has been edited" in warning
    assert "## My splits" in card.read_text(encoding="utf-8") and "split: extra" in card.read_text(encoding="utf-8")


@pytest.mark.parametrize("private", [False, True])
def test_the_preview_shows_a_mask_unless_it_is_private(tmp_path, private):
    write_scene(tmp_path / "bop", "test", 1, [1], images=["rgb.png"])
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[:, WIDTH // 2 :] = 255
    save_image(tmp_path / "bop/test/000001/rgb/000000.png", np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    save_image(tmp_path / "bop/test/000001/mask_visib/000000_000000.png", mask)
    describe(tmp_path / "bop", private_splits=["test"] * private)
    card = card_of(tmp_path)
    assert "(preview.jpg)" in card and ("| private |" in card) == private and ("poses in test" in card) != private
    with Image.open(tmp_path / "shards/preview.jpg") as image:
        left, right = np.split(np.array(image).max(axis=2), 2, axis=1)
    assert np.median(left) == 0 and (right.max() == 0 if private else np.median(right) > 100)


def test_a_dataset_without_pictures_has_no_preview(tmp_path):
    write_scene(tmp_path / "bop", "train", 1, [1], images=["depth.png"])
    assert "preview.jpg" not in card_of(tmp_path)
    manifest = tmp_path / "shards/manifest.json"
    written_ns = manifest.stat().st_mtime_ns
    card_of(tmp_path)
    assert "preview.jpg" not in read_json(manifest)["files"] and manifest.stat().st_mtime_ns == written_ns


@pytest.mark.slow
def test_sharding_starts_no_heavy_library(tmp_path):
    write_scene(tmp_path / "bop", "train", 1, [2])
    code = "import sys, bopkit; bopkit.shard('bop', 'out'); assert not {'numba', 'scipy', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "out/preview.jpg").exists()
