import io
import re
import shutil

import cv2
import jsonschema
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import trimesh
from PIL.PngImagePlugin import PngInfo

import bopkit
from bopkit import schemas
from tests.support import read_json, run_cli, tree_hashes
from tests.support.truth import (
    BOXES,
    CONFIG,
    HEIGHT,
    IDS,
    WIDTH,
    K,
    box_depth,
    edit_text,
    gt_pose,
    pose_rows,
    read_image,
    write_poses,
    write_raw,
)

GL = np.diag([1.0, -1, -1, 1])


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def convert(raw, *errors):
    """Return the first scene's folder. Images that do not show the objects give `errors`."""
    result = bopkit.convert(raw, raw.parent / "out", workers=1)
    assert [found.code for found in result.report.findings if found.severity == "error"] == list(errors)
    return raw.parent / "out/train/000000"


def add_config(raw, text):
    (raw / "capture.toml").write_text((raw / "capture.toml").read_text() + text)


def assert_true_to(scene, frames, im_ids=None):
    """The written models in the written poses are where the raw ones were, and so are the masks."""
    gt = read_json(scene / "scene_gt.json")
    for im_id, poses in zip(im_ids or map(int, frames), frames.values(), strict=True):
        for index, (entry, (name, cam_T_source)) in enumerate(zip(gt[str(im_id)], poses.items(), strict=True)):
            assert entry["obj_id"] == IDS[name]
            model = trimesh.load(scene / f"../../models/obj_{IDS[name]:06d}.ply")
            np.testing.assert_allclose(model.bounds.sum(axis=0), 0, atol=1e-3)
            expected = trimesh.transform_points(BOXES[name], cam_T_source)
            np.testing.assert_allclose(trimesh.transform_points(model.bounds, gt_pose(entry)), expected, atol=1e-3)
            mask = read_image(scene / f"mask/{im_id:06d}_{index:06d}.png") > 0
            assert (mask != (box_depth(BOXES[name], cam_T_source) > 0)).sum() <= 1


@pytest.mark.slow
def test_real_capture_gives_the_official_poses_and_images(shared, tmp_path):
    out, official = tmp_path / "out", shared / "bop/lmo/test/000002"
    run_cli("convert", shared / "raw/lmo", out, check=True)
    scenes = [out / "train/000000", out / "test/000001"]
    ours = {im_id: entries for scene in scenes for im_id, entries in read_json(scene / "scene_gt.json").items()}
    for im_id, entries in read_json(official / "scene_gt.json").items():
        for expected, found in zip(entries, ours[im_id], strict=True):
            assert found["obj_id"] == expected["obj_id"]
            np.testing.assert_allclose(gt_pose(found), gt_pose(expected), atol=1e-6)
    images = {name: digest for scene in scenes for name, digest in tree_hashes(scene).items()}
    assert {name: digest for name, digest in tree_hashes(official).items() if "/" in name}.items() <= images.items()
    assert read_json(out / "camera.json") == read_json(shared / "bop/lmo/camera.json")
    targets = [target for target in read_json(shared / "bop/lmo/test_targets_bop19.json") if target["im_id"] == 3]
    assert read_json(out / "test_targets_bop19.json") == [target | {"scene_id": 1} for target in targets]
    assert read_json(out / "test_targets_bop24.json") == [{"im_id": 3, "scene_id": 1}]
    manifest = read_json(out / "splits/train.json")
    assert (manifest["samples"], manifest["scenes"][0]["conditions"]) == (9, {"light": "office"})
    jsonschema.validate(read_json(out / "dataset_info.json"), schemas.schema("dataset_info"))
    run_cli("validate", out, "--strict", check=True)


@pytest.mark.slow
@pytest.mark.parametrize("quaternions", [False, True])
@pytest.mark.parametrize(("unit", "mm"), [("m", 1000), ("CM", 10)])
@pytest.mark.parametrize("axes", ["opencv", "OpenGL"])
@pytest.mark.parametrize("direction", ["model_to_camera", "camera_to_model"])
def test_every_pose_convention_gives_the_same_dataset(raw, quaternions, unit, mm, axes, direction):
    frames = write_raw(raw, stems=["4"])["a"]
    rows = []
    for stem, name, transform in pose_rows(frames):
        transform = (GL if axes == "OpenGL" else np.eye(4)) @ transform
        transform[:3, 3] /= mm
        rows.append((stem, name, np.linalg.inv(transform) if direction == "camera_to_model" else transform))
    write_poses(raw / "a/poses.csv", rows, quaternions)
    edit_text(raw / "capture.toml", 'pose = "mm"', f'pose = "{unit}"')
    add_config(raw, f'[poses]\naxes = "{axes}"\ndirection = "{direction}"\n')
    assert_true_to(convert(raw), frames)


def test_centring_is_recorded_and_symmetries_follow_it(raw):
    frames = write_raw(raw)["a"]
    trimesh.creation.box(bounds=np.divide(BOXES["post"], 1000)).export(raw / "models/post.glb")
    half_turn = [1, 0, 0, 0, 0, -1, 0, 0, 0, 0, -1, 140, 0, 0, 0, 1]
    edit_text(raw / "capture.toml", 'post.ply"', f'post.glb"\nunit = "m"\nsymmetries_discrete = [{half_turn}]')
    scene = convert(raw)
    assert_true_to(scene, frames)
    shifts = [entry["shift_mm"] for entry in read_json(scene / "../../dataset_info.json")["objects"]]
    np.testing.assert_allclose(shifts, [(-50, -20, -15), (0, 0, -70)], atol=1e-4)
    (symmetry,) = read_json(scene / "../../models/models_info.json")["7"]["symmetries_discrete"]
    np.testing.assert_allclose(symmetry, GL.ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("stems", "im_ids"), [(["010", "9", "100"], [10, 9, 100]), (["shot10", "shot9", "Shot.1"], [1, 0, 2])]
)
def test_files_are_paired_by_stem(raw, stems, im_ids):
    frames = write_raw(raw, stems=stems)["a"]
    depth = read_image(raw / "a/depth" / f"{stems[0]}.png")
    (raw / "a/depth" / f"{stems[0]}.png").rename(raw / "a/depth" / f"{stems[0].lstrip('0').upper()}.PNG")
    for clutter in ("Thumbs.db", ".DS_Store", "._9.png"):
        (raw / "a/rgb" / clutter).write_text("clutter")
    scene = convert(raw)
    assert_true_to(scene, frames, im_ids)
    np.testing.assert_array_equal(read_image(scene / f"depth/{im_ids[0]:06d}.png"), depth)


def located(orientation=1):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    exif.get_ifd(0x8825).update({1: "N", 2: (48.0, 8.0, 7.0), 28: "SECRET-PLACE"})
    return exif


@pytest.mark.parametrize("kind", ["jpg", "progressive", "png"])
def test_images_lose_their_position_and_keep_their_compressed_data(raw, kind):
    write_raw(raw, stems=["0"])
    image = PIL.Image.fromarray(read_image(raw / "a/rgb/0.png"))
    (raw / "a/rgb/0.png").unlink()
    text = PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "SECRET-PLACE")
    suffix, options = ("png", {}) if kind == "png" else ("jpg", {"progressive": kind == "progressive"})
    path, clean = raw / f"a/rgb/0.{suffix}", raw / f"clean.{suffix}"
    image.save(clean, **options)
    image.save(path, exif=located(), xmp=b"SECRET-PLACE", comment="SECRET-PLACE", pnginfo=text, **options)
    path.write_bytes(path.read_bytes() + b"SECRET-PLACE in an appended video")
    assert (convert(raw) / f"rgb/000000.{suffix}").read_bytes() == clean.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_photo_needs_a_decision(raw, orientation):
    write_raw(raw, stems=["0"], depth=False)
    path = raw / "a/rgb/0.png"
    PIL.Image.fromarray(read_image(path)).save(path, exif=located(orientation))
    with pytest.raises(bopkit.BopkitError, match="exif_orientation"):
        convert(raw)
    edit_text(raw / "capture.toml", "[camera]", '[camera]\nexif_orientation = "apply"')
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(path.read_bytes())))
    np.testing.assert_array_equal(read_image(convert(raw) / "rgb/000000.png"), upright)
    edit_text(raw / "capture.toml", "apply", "ignore")
    np.testing.assert_array_equal(read_image(convert(raw) / "rgb/000000.png"), read_image(path))


@pytest.mark.parametrize(
    ("name", "mode"), [("0.png", "RGBA"), ("0.png", "P"), ("0.BMP", "RGB"), ("0.tif", "RGB"), ("0.jpg", "RGB")]
)
def test_other_image_forms_become_plain_png(raw, name, mode):
    write_raw(raw, stems=["0"])
    image = PIL.Image.fromarray(read_image(raw / "a/rgb/0.png")).convert(mode)
    (raw / "a/rgb/0.png").unlink()
    image.save(raw / "a/rgb" / name, "PNG" if name == "0.jpg" else None)  # the last has the wrong ending
    np.testing.assert_array_equal(read_image(convert(raw) / "rgb/000000.png"), image.convert("RGB"))


def test_distorted_images_are_undistorted(raw):
    write_raw(raw, stems=["0"])
    distortion = [-0.35, 0.1, 0.004, -0.003, 0.0]
    pixels = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), axis=-1).astype(float)
    ideal = cv2.undistortPoints(pixels.reshape(-1, 1, 2), K, np.array(distortion), P=K).reshape(pixels.shape)
    # Each distorted pixel shows where it belongs.
    PIL.Image.fromarray(np.rint(ideal[..., [0, 1, 0]] * 2 + 20).astype(np.uint8)).save(raw / "a/rgb/0.png")
    PIL.Image.fromarray(np.where(ideal[..., 0] < 15, 400, 900).astype(np.uint16)).save(raw / "a/depth/0.png")
    edit_text(raw / "capture.toml", "[camera]", f"[camera]\ndistortion = {distortion}")
    scene = convert(raw, "poses-miss-depth")
    assert np.abs(ideal - pixels).max() > 4
    assert np.abs((read_image(scene / "rgb/000000.png")[..., :2] - 20.0) / 2 - pixels).max() <= 0.5
    depth = read_image(scene / "depth/000000.png")
    assert set(depth[:, :14].flat) == {400} and set(depth[:, 16:].flat) == {900} and set(depth.flat) == {400, 900}


@pytest.mark.parametrize(("farthest_m", "scale"), [(6.5, 0.1), (6.6, 0.2), (70, 2.0)])
@pytest.mark.parametrize("suffix", ["npy", "tiff"])
def test_float_depth_gets_one_scale_that_never_clips(raw, suffix, farthest_m, scale):
    write_raw(raw, stems=["0", "1"], depth=False)
    (raw / "a/depth").mkdir()
    depths = [
        np.linspace(0.2, most, HEIGHT * WIDTH, dtype=np.float32).reshape(HEIGHT, WIDTH) for most in (1, farthest_m)
    ]
    for stem, depth in enumerate(depths):
        depth[0, :4] = np.nan, np.inf, -1, 1e10
        path = raw / f"a/depth/{stem}.{suffix}"
        np.save(path, depth) if suffix == "npy" else PIL.Image.fromarray(depth).save(path)
        depth[0, :4] = 0
    edit_text(raw / "capture.toml", 'depth = "mm"', 'depth = "m"')
    scene = convert(raw, "poses-miss-depth")
    assert [camera["depth_scale"] for camera in read_json(scene / "scene_camera.json").values()] == [scale, scale]
    for im_id, depth in enumerate(depths):
        assert np.abs(read_image(scene / f"depth/{im_id:06d}.png") * scale - depth * 1000).max() <= scale * 0.51


def test_supplied_masks_are_kept_in_each_form(raw):
    frames = write_raw(raw, depth=False)["a"]
    del frames["2"]["post"]
    write_poses(raw / "a/poses.csv", pose_rows(frames))
    first, second = np.zeros((2, HEIGHT, WIDTH), np.uint8)
    first[30:35, 40:50], second[36:39, 44:48] = 1, 1
    (raw / "a/masks").mkdir()
    for name, pixels in {"0": first * 2 + second * 7, "1_0": first, "1_000001": second * 255, "2": first * 9}.items():
        PIL.Image.fromarray(pixels).save(raw / f"a/masks/{name}.png")
    scene = convert(raw, "poses-miss-masks")
    for im_id, infos in read_json(scene / "scene_gt_info.json").items():
        for index, (info, expected) in enumerate(zip(infos, (first, second), strict=False)):
            np.testing.assert_array_equal(
                read_image(scene / f"mask_visib/{int(im_id):06d}_{index:06d}.png"), expected * 255
            )
            assert info["px_count_visib"] == expected.sum()


def test_a_frame_without_rows_is_left_out_and_is_reported(raw):
    frames = write_raw(raw)["a"]
    write_poses(raw / "a/poses.csv", pose_rows({"1": frames["1"]}))
    (warning,) = bopkit.convert(raw, raw.parent / "out", workers=1).warnings
    assert "left out 2 frames without a pose (0, 2)" in warning
    assert list(read_json(raw.parent / "out/train/000000/scene_gt.json")) == ["1"]


def manifests(raw):
    bopkit.convert(raw, raw.parent / "out", workers=1)
    return {path.stem: read_json(path)["scenes"] for path in (raw.parent / "out/splits").iterdir()}


def test_sequences_file_gives_splits_and_typed_conditions(raw):
    write_raw(raw, ["a", "b", "c", "d"], ["0"])
    text = "My takes;;;\r\n\r\nSequence;Split;Lux Level;person;\r\n"
    text += "b;Val;2,5;007\r\n;;;\r\nA;test_real;;12\r\nc;skip\r\nd;val;3;x"
    (raw / "sequences.csv").write_text(text, encoding="utf-8-sig")
    found = {
        split: [(s["scene_id"], s["sequence"], s["conditions"]) for s in scenes]
        for split, scenes in manifests(raw).items()
    }
    assert found == {
        "val": [(0, "b", {"lux_level": 2.5, "person": "007"}), (3, "d", {"lux_level": 3.0, "person": "person_1"})],
        "test_real": [(1, "a", {"lux_level": None, "person": "12"})],
    }
    assert sorted(path.name for path in (raw.parent / "out").glob("test_targets_bop19*")) == [
        "test_targets_bop19.json",
        "test_targets_bop19_val.json",
    ]


def test_ratios_keep_participants_together_and_follow_the_seed(raw):
    names = [f"s{index}" for index in range(20)]
    write_raw(raw, names, ["0"], depth=False)
    (raw / "sequences.csv").write_text(
        "sequence,participant\n" + "".join(f"{n},p{i % 10}\n" for i, n in enumerate(names))
    )
    dealt = []
    for seed in (1, 2, 1):
        section = f'[splits]\nratios = {{ train = 0.7, val = 0.1, test = 0.2 }}\nby = "participant"\nseed = {seed}\n'
        (raw / "capture.toml").write_text(CONFIG + section)
        shutil.rmtree(raw.parent / "out", ignore_errors=True)
        people = {split: {s["conditions"]["participant"] for s in scenes} for split, scenes in manifests(raw).items()}
        assert {split: len(own) for split, own in people.items()} == {"train": 7, "val": 1, "test": 2}
        dealt.append(people)
    assert dealt[0] == dealt[2] != dealt[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.upper().replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Poses of take 1\n\n" + text.replace(",", "\t").replace("\n", "\n\t\t\n"),
        lambda text: "# " + text.replace(",", " "),
        lambda text: re.sub(r"(?m)^(\d),brick", r"00\1.png, 2", text),
    ],
)
def test_poses_as_people_save_them(raw, resave):
    frames = write_raw(raw)["a"]
    (raw / "a/poses.csv").write_bytes(resave((raw / "a/poses.csv").read_text()).encode())
    assert_true_to(convert(raw), frames)


def replace_cell(raw, column, value):
    lines = [line.split(",") for line in (raw / "a/poses.csv").read_text().splitlines()]
    lines[2][lines[0].index(column)] = value
    (raw / "a/poses.csv").write_text("\n".join(map(",".join, lines)))


def save(pixels, path):
    path.parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(pixels).save(path)


MISTAKES = {
    r"\[units\]: pose is not set": lambda raw: edit_text(raw / "capture.toml", 'pose = "mm"', ""),
    "whole numbers, which cannot be metres": lambda raw: edit_text(raw / "capture.toml", 'depth = "mm"', 'depth = "m"'),
    "'distorsion' was unexpected": lambda raw: edit_text(raw / "capture.toml", "[camera]", "[camera]\ndistorsion = []"),
    "not valid TOML.*line 1": lambda raw: edit_text(raw / "capture.toml", '"boxes"', "boxes"),
    "camera.fx: nan": lambda raw: edit_text(raw / "capture.toml", "110.0", "nan"),
    "are for 640x72, but a has 96x72": lambda raw: edit_text(raw / "capture.toml", "[camera]", "[camera]\nwidth = 640"),
    "2 could mean brick or post": lambda raw: edit_text(raw / "capture.toml", "id = 7", "id = 2"),
    "no model at 'models/post.ply'": lambda raw: (raw / "models/post.ply").unlink(),
    "row by row": lambda raw: add_config(raw, "symmetries_discrete = [[1,0,0,0, 0,1,0,0, 0,0,1,0, 5,0,0,1]]"),
    "there is no capture.toml.*bopkit init": lambda raw: (raw / "capture.toml").unlink(),
    "there is no poses.csv": lambda raw: (raw / "a/poses.csv").unlink(),
    "line 3: there is no image for frame '9'": lambda raw: replace_cell(raw, "frame", "9"),
    "line 3: 'mug' is not an object.*brick, post": lambda raw: replace_cell(raw, "object", "mug"),
    "line 3: tz is 'nan'": lambda raw: replace_cell(raw, "tz", "nan"),
    "line 3: r11 to r33 are not a rotation": lambda raw: replace_cell(raw, "r11", "3"),
    "line 3: 15 cells": lambda raw: replace_cell(raw, "tx", "1,5"),
    "both points and commas": lambda raw: replace_cell(raw, "tx", '"1,500"'),
    "not UTF-8": lambda raw: (raw / "a/poses.csv").write_text("frame", encoding="utf-16"),
    "frame 1 has no depth": lambda raw: (raw / "a/depth/1.png").unlink(),
    "1.png and 01.png|01.png and 1.png": lambda raw: (raw / "a/rgb/01.png").write_bytes(b""),
    "1.png: this is an 8-bit": lambda raw: save(np.zeros((HEIGHT, WIDTH), np.uint8), raw / "a/depth/1.png"),
    "1.png: it is 8x6.*one size": lambda raw: save(np.zeros((6, 8), np.uint16), raw / "a/depth/1.png"),
    "belongs to no frame": lambda raw: save(np.zeros((HEIGHT, WIDTH), np.uint8), raw / "a/masks/1_2.png"),
    "no row for a": lambda raw: (raw / "sequences.csv").write_text("sequence,split\nb,skip"),
    "line 2: '../x' cannot be a split": lambda raw: (raw / "sequences.csv").write_text("sequence,split\na,../x"),
    "line 2: lux is 1,200": lambda raw: (raw / "sequences.csv").write_text("sequence;split;lux\na;val;1,200"),
    "no column called split": lambda raw: (raw / "sequences.csv").write_text("sequence,set\na,test"),
    "1.npy cannot be read as masks": lambda raw: [(raw / "a/mask").mkdir(), (raw / "a/mask/1.npy").touch()],
    "2 splits cannot be made from 1 sequence": lambda raw: add_config(raw, "[splits]\nratios = {train=1, test=1}"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_nothing_is_written(raw, message):
    write_raw(raw)
    MISTAKES[message](raw)
    with pytest.raises(bopkit.BopkitError, match=message):
        convert(raw)
    assert not (raw.parent / "out").exists()


@pytest.mark.slow
def test_init_drafts_what_convert_takes_once_it_is_completed(raw):
    frames = write_raw(raw, ["=a"])["=a"]
    (raw / "capture.toml").unlink()
    run_cli("init", raw, check=True)
    assert "\n=" not in (raw / "sequences.csv").read_text()
    refused = run_cli("convert", raw, raw.parent / "out")
    assert refused.returncode == 2 and "[units]: model is not set" in refused.stderr
    text = re.sub(r'(?m)^# (\w+ = )"m+"', r'\1"mm"', (raw / "capture.toml").read_text())
    for key, value in re.findall(r"([fc][xy]) = (.*)", CONFIG):
        text = text.replace(f"# {key} = 0.0", f"{key} = {value}")
    text = text.replace("id = 2", "id = 7").replace("id = 1", "id = 2")
    (raw / "capture.toml").write_text(text)
    assert bopkit.init(raw) == [] and (raw / "capture.toml").read_text() == text
    assert_true_to(convert(raw), frames)


def test_shards_of_another_tools_dataset_lose_the_position_too(raw):
    write_raw(raw, stems=["0"])
    scene = convert(raw)
    PIL.Image.fromarray(read_image(scene / "rgb/000000.png")).save(scene / "rgb/000000.png", exif=located())
    assert b"SECRET-PLACE" in (scene / "rgb/000000.png").read_bytes()
    bopkit.shard(raw.parent / "out", raw.parent / "shards", workers=1)
    assert b"SECRET-PLACE" not in (raw.parent / "shards/train/shard-000000.tar").read_bytes()


def test_a_mask_of_two_objects_is_not_given_to_one(raw):
    frames = write_raw(raw, stems=["0"])["a"]
    write_poses(raw / "a/poses.csv", pose_rows(frames)[:1])
    save(np.resize(np.uint8([0, 2, 7]), (HEIGHT, WIDTH)), raw / "a/masks/0.png")
    with pytest.raises(bopkit.DataError, match="several values"):
        convert(raw)


def test_a_folder_that_is_no_sequence_is_named_and_nanosecond_stems_are_counted(raw):
    frames = write_raw(raw, stems=["1700000000123456789", "1700000000123456790"])["a"]
    (raw / "day2/b/rgb").mkdir(parents=True)
    (warning,) = bopkit.convert(raw, raw.parent / "out", workers=1).warnings
    assert "left out day2," in warning
    assert_true_to(convert(raw), frames, [0, 1])
    assert read_json(raw.parent / "out/train/000000/scene_camera.json")["1"]["frame"] == "1700000000123456790"
