import errno
import itertools
import json
import os
import re
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

import bopkit
from bopkit.converters.formats import images
from tests.support import edit_json, output_files, read_json, run_cli, tree_hashes, tree_times
from tests.support.sweeps import BIAS_MM, GRIDS, LIGHTS, SENSESHIFT6D, save, scenes, write_pose, write_sweep
from tests.support.truth import BOXES, HEIGHT, WIDTH, K, box_depth, edit_text, gt_pose, random_poses, read_image

pytestmark = pytest.mark.slow


@pytest.fixture
def raw(tmp_path):
    write_sweep(tmp_path / "raw")
    return tmp_path / "raw"


def convert(raw, name="out", **options):
    return bopkit.convert(raw, raw.with_name(name), workers=1, **options)


@pytest.fixture(scope="module")
def protocol(tmp_path_factory):
    raw = tmp_path_factory.mktemp("protocol") / "raw"
    truth = write_sweep(raw, SENSESHIFT6D, LIGHTS, ("0", "1"), 'protocol = "senseshift6d"\n')
    return raw, raw.with_name("out"), truth, convert(raw)


def test_the_protocol_gives_the_papers_four_splits(protocol):
    _, out, _, result = protocol
    assert result.samples == {"train_def": 2, "train_var": 2 * 205, "test_def": 2, "test_var": 2 * 420}
    assert (result.warnings, list(result.report.findings)) == ([], [])
    assert read_json(out / "splits/test_var.json")["title"] == "Test-Var"
    ((_, default),) = scenes(out, "test_def")
    expected = {"room": "hall", "brightness": 50, "rgb": "AE", "exposure": None, "gain": None, "depth_mode": 0}
    assert default["conditions"] == expected
    assert default in read_json(out / "splits/test_var.json")["scenes"]
    assert len(read_json(out / "test_targets_bop19.json")) == 2
    assert len(read_json(out / "test_targets_bop19_test_var.json")) == 2 * 420


@pytest.mark.parametrize(("sequence", "mark"), [("a", "train"), ("b", "test")])
def test_every_scene_holds_the_files_that_its_conditions_name(protocol, sequence, mark):
    raw, out, truth, _ = protocol
    for scene, entry in scenes(out, f"{mark}_var"):
        conditions = entry["conditions"]
        source = raw / sequence / f"B{conditions['brightness']}"
        assert (scene / "depth/000001.png").read_bytes() == (
            source / f"depth/{conditions['depth_mode']}/1.png"
        ).read_bytes()
        if conditions["rgb"] == "AE":
            shots = [read_image(path) for path in source.glob("rgb/AEG*/1.png")]
            np.testing.assert_array_equal(read_image(scene / "rgb/000001.png"), np.mean(shots, axis=0).round())
        else:
            name = f"E{conditions['exposure']}G{conditions['gain']}"
            assert (scene / "rgb/000001.png").read_bytes() == (source / f"rgb/{name}/1.png").read_bytes()
        centre = truth[mark]["1"] @ (50, 20, 15, 1)
        np.testing.assert_allclose(gt_pose(read_json(scene / "scene_gt.json")["1"][0])[:, 3], centre)


def test_the_disk_holds_each_image_once_and_none_is_the_captures(protocol):
    raw, out, _, _ = protocol
    stats = {name: path.stat() for name, path in output_files(out).items() if name.endswith(".png")}
    hashes = tree_hashes(out)
    on_disk = sum({stat.st_ino: stat.st_size for stat in stats.values()}.values())
    assert on_disk <= 1.05 * sum({hashes[name]: stat.st_size for name, stat in stats.items()}.values())
    assert all(path.stat().st_nlink == 1 for path in raw.rglob("*.png"))


def test_label_accuracy_is_each_modes_bias(protocol):
    accuracy = read_json(protocol[1] / "label_accuracy.json")
    assert accuracy["depth"]["depth_mode"] == 1
    assert accuracy["depth"]["objects"] == {"2": accuracy["depth"]["overall"]}
    for report, bias_mm in zip(accuracy["depth_by_mode"], BIAS_MM.values(), strict=True):
        expected = {
            "mean_mm": bias_mm,
            "std_mm": 0.1 / 12**0.5,
            "mean_abs_mm": abs(bias_mm),
            "median_abs_mm": abs(bias_mm),
        }
        assert {name: report["overall"][name] for name in expected} == pytest.approx(expected, abs=0.011)


def test_a_condition_selects_its_samples(protocol):
    data = bopkit.load(protocol[1], "test_var", where={"brightness": [5, 25], "exposure": 156, "depth_mode": 3})
    assert Counter(sample["conditions"]["rgb"] for sample in data) == {f"E156G{g}": 4 for g in (16, 48, 80, 112)}


@pytest.mark.parametrize("distortion", ["", "distortion = [-0.1, 0, 0, 0]"])
@pytest.mark.parametrize("settling_check", [True, False])
def test_no_colour_image_is_decoded_twice_and_each_pose_is_rendered_once(raw, monkeypatch, settling_check, distortion):
    from bopkit.labels import derive

    edit_text(raw / "capture.toml", "[camera]", f"[camera]\n{distortion}")
    decoded, rendered = Counter(), []
    decode, render = images.decode_image, derive.render_silhouette
    monkeypatch.setattr(images, "decode_image", lambda data, path: decoded.update([path]) or decode(data, path))
    monkeypatch.setattr(derive, "render_silhouette", lambda *given: rendered.append(1) or render(*given))
    convert(raw, settling_check=settling_check)
    assert {count for path, count in decoded.items() if "/rgb/" in path.replace(os.sep, "/")} == {1}
    assert len(rendered) == 6
    convert(raw, "other", settling_check=not settling_check)
    assert tree_hashes(raw.with_name("out")) == tree_hashes(raw.with_name("other"))


def test_a_captured_ae_is_used_as_it_is(raw):
    shutil.copytree(raw / "b/B50/rgb/E39G16", raw / "b/B50/rgb/ae")
    convert(raw)
    ((scene, _),) = scenes(raw.with_name("out"), "test_def")
    assert (scene / "rgb/000005.png").read_bytes() == (raw / "b/B50/rgb/ae/5.png").read_bytes()


def test_without_grids_each_split_gets_all_that_was_captured(raw):
    edit_text(raw / "capture.toml", GRIDS, "")
    result = convert(raw)
    assert result.report.ok and result.samples == {"train": 3 * 2 * 3, "test": 3 * 2 * 3 * 2}


def test_an_excluded_pose_leaves_every_combination_and_nothing_else_changes(raw):
    out = raw.with_name("out")
    convert(raw)
    before = tree_times(out)
    (raw / "b/B25/rgb/E39G48/1.png").unlink()
    with pytest.raises(bopkit.DataError, match="pose 1 in B25/rgb/E39G48"):
        convert(raw)
    (raw / "b/exclude.txt").write_text("# bumped the table\r\n\r\n001.png  # dark\r\n", encoding="utf-8-sig")
    assert convert(raw).samples == {"train": 18, "test_def": 2, "test_var": 24}
    assert not list(out.glob("test_*/*/*/000001*"))
    assert {item for item in tree_times(out).items() if item[0].endswith(".png")} <= before.items()


@pytest.mark.parametrize("has_record", [True, False])
def test_sorted_rows_and_new_combinations_change_no_scene_id(raw, has_record):
    config = (raw / "capture.toml").read_text()
    assert "brightness = [25, 50]" in config
    (raw / "capture.toml").write_text(config.replace("brightness = [25, 50]", "brightness = [50]"))
    convert(raw)
    before = [entry for _, entry in scenes(raw.with_name("out"), "test_var")]
    if not has_record:
        (raw.with_name("out") / ".bopkit/scene_ids.json").unlink()
    (raw / "capture.toml").write_text(config)
    (raw / "sequences.csv").write_text("sequence,split,room\nb,test,hall\na,train,lab\n")
    convert(raw)
    after = [entry for _, entry in scenes(raw.with_name("out"), "test_var")]
    assert after[: len(before)] == before and len(after) == 2 * len(before)
    bopkit.init(raw, ids_from=raw.with_name("out"))
    convert(raw, "fresh")
    assert tree_hashes(raw.with_name("fresh")) == tree_hashes(raw.with_name("out"))


def test_a_new_sequence_changes_no_scene_id(raw):
    convert(raw)
    before = read_json(raw.with_name("out") / "splits/test_var.json")["scenes"]
    shutil.copytree(raw / "b", raw / "0_first_by_name")
    edit_text(raw / "sequences.csv", "hall\n", "hall\n0_first_by_name,test,hall\n")
    convert(raw)
    assert read_json(raw.with_name("out") / "splits/test_var.json")["scenes"][: len(before)] == before


def test_an_unsettled_frame_is_listed_ready_for_exclude_txt(raw):
    shutil.copyfile(raw / "a/B25/rgb/E78G0/5.png", raw / "a/B50/rgb/E312G0/5.png")
    assert convert(raw, settling_check=False).warnings == []
    (warning,) = convert(raw).warnings
    heading, lines = warning.split("\n", 1)
    assert "exclude.txt" in heading and lines.startswith("5  #") and "E312G0" in lines
    (raw / "a/exclude.txt").write_text(lines)
    result = convert(raw)
    assert (result.warnings, result.samples["train"]) == ([], 12)


def test_supplied_masks_are_kept_and_compared(raw):
    truth = write_sweep(raw.with_name("same"))["test"]
    masks = {stem: box_depth(BOXES["brick"], pose) > 0 for stem, pose in truth.items()}
    masks["5"] = masks["5"] & (np.arange(WIDTH) % 4 == 0)
    for stem, mask in masks.items():
        save(raw / f"b/masks/{stem}.png", mask)
    (warning,) = convert(raw).warnings
    assert "1 supplied mask with an IoU below 0.5" in warning and "mask_visib/000005_000000.png" in warning
    for scene, _ in scenes(raw.with_name("out"), "test_var"):
        np.testing.assert_array_equal(read_image(scene / "mask_visib/000005_000000.png") > 0, masks["5"])
    share = masks["5"].sum() / (box_depth(BOXES["brick"], truth["5"]) > 0).sum()
    compared = read_json(raw.with_name("out") / "label_accuracy.json")["supplied_masks"]["overall"]
    assert compared == {"masks": 3, "mean_iou": pytest.approx((2 + share) / 3, abs=1e-3)}


def test_files_are_copied_where_there_are_no_links_if_there_is_room(raw, monkeypatch):
    convert(raw, "linked")

    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with monkeypatch.context() as full, pytest.raises(bopkit.BopkitError, match="has no hard links"):
        full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        convert(raw)
    assert not raw.with_name("out").exists()
    convert(raw)
    assert tree_hashes(raw.with_name("out")) == tree_hashes(raw.with_name("linked"))


def test_annotate_overwrite_gives_the_same_files_still_linked(raw):
    convert(raw)
    out = raw.with_name("out")
    before = tree_hashes(out), len({path.stat().st_ino for path in out.rglob("*.png")})
    bopkit.annotate(out, overwrite=True, workers=1)
    assert (tree_hashes(out), len({path.stat().st_ino for path in out.rglob("*.png")})) == before


MISTAKES = {
    "every pose is missing from B25/depth/1": lambda raw: shutil.rmtree(raw / "b/B25/depth/1"),
    "every pose is missing from B50/rgb/AEG32": lambda raw: shutil.rmtree(raw / "a/B50/rgb/AEG32"),
    "pose 0 in B50/rgb/AEG16": lambda raw: (raw / "b/B50/rgb/AEG16/0.png").unlink(),
    "no grid takes b, whose split is val": lambda raw: edit_text(raw / "sequences.csv", "test", "val"),
    "the sweep itself sets gain": lambda raw: edit_text(raw / "sequences.csv", "room", "Gain"),
    "there is no grid var": lambda raw: edit_text(raw / "capture.toml", 'within = "test_var"', 'within = "var"'),
    "no sequence has the split tset": lambda raw: edit_text(
        raw / "capture.toml", '"test"\nbrightness = [50]', '"tset"\nbrightness = [50]'
    ),
    "are the same setting": lambda raw: (raw / "b/B50/rgb/E039G16").mkdir(),
    "5.png: it is 8x8": lambda raw: save(raw / "a/B25/rgb/E78G0/5.png", np.zeros((8, 8, 3), np.uint8)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(raw, message):
    MISTAKES[message](raw)
    with pytest.raises(bopkit.BopkitError, match=message):
        convert(raw)


def codes(report):
    return [found.code for found in report.findings]


def test_validation_finds_a_pose_in_both_train_and_test(raw):
    train, test = ((raw / name / "poses.csv").read_text().splitlines() for name in "ab")
    (raw / "b/poses.csv").write_text("\n".join([*test[:-1], "5" + train[1][1:]]))
    assert codes(convert(raw).report) == ["grid-shared-pose", "stray-pose"]  # its images show the old pose


def test_validation_finds_a_setting_in_both_unless_that_is_meant(raw):
    for light in (25, 50):
        (raw / f"a/B{light}/rgb/E78G0").rename(raw / f"a/B{light}/rgb/E39G16")
    edit_text(raw / "capture.toml", 'rgb = ["AE"]\nexposure = [78, 312]', 'rgb = ["AE", "E39G16"]\nexposure = [312]')
    assert codes(convert(raw).report) == ["grid-shared-setting"]
    edit_text(raw / "capture.toml", "[grids.train]", "[grids.train]\nshares_settings = true")
    assert codes(convert(raw).report) == []


def test_validation_finds_a_default_outside_the_variations(raw):
    edit_text(raw / "capture.toml", 'rgb = ["ae"]', 'rgb = ["AEG16"]')
    assert codes(convert(raw).report) == ["grid-not-within"]


@pytest.mark.parametrize("lost", ["scene", "pose"])
def test_validation_finds_a_hole_that_the_manifest_agrees_with(raw, lost):
    convert(raw)
    out = raw.with_name("out")
    scene, _ = scenes(out, "train")[-1]

    def forget(manifest):
        manifest["scenes"][-1]["samples"] -= 1
        if lost == "scene":
            manifest["scenes"].pop()
        manifest["samples"] = sum(entry["samples"] for entry in manifest["scenes"])

    edit_json(out / "splits/train.json", forget)
    if lost == "scene":
        shutil.rmtree(scene)
    else:
        for path in scene.glob("*/000005*"):
            path.unlink()
        for kind in ("camera", "gt", "gt_info"):
            edit_json(scene / f"scene_{kind}.json", lambda table: table.pop("5"))
        edit_json(scene / "scene_gt_coco.json", lambda coco: (coco["images"].pop(), coco["annotations"].pop()))
    assert codes(bopkit.validate(out, ignore="undeclared-symmetry", workers=1)) == ["grid-incomplete"]


def write_published(root, marks, lights):
    """With labels that bopkit would not derive, and a model that is not centred."""
    rng = np.random.default_rng(8)
    for folder in ("models", "models_eval"):
        (root / folder).mkdir(parents=True)
        trimesh.creation.box(bounds=BOXES["brick"]).export(root / folder / "obj_000002.ply")
    info = {"diameter": 98.995, "symmetries_continuous": [{"axis": [0, 0, 1], "offset": [1, 2, 3]}]}
    (root / "models/models_info.json").write_text(json.dumps({"2": info}))
    for mark in marks:
        cam_T_model = random_poses(rng)["brick"]
        folders = {light: root / mark / f"B{light}" / "000001" for light in lights}
        write_pose(folders, "000004", cam_T_model, SENSESHIFT6D[mark], rng)
        for light, folder in folders.items():
            mask = np.zeros((HEIGHT, WIDTH), np.uint8)
            mask[10:20, 5 : 5 + light // 5] = 255
            for kind in ("mask", "mask_visib"):
                save(folder / kind / "000004_000000.png", mask)
            box, count = [5, 10, light // 5 - 1, 9], 2 * light
            pose = {"cam_R_m2c": cam_T_model[:3, :3].ravel().tolist(), "cam_t_m2c": cam_T_model[:3, 3].tolist()}
            tables = {
                "camera": {"cam_K": K.ravel().tolist(), "depth_scale": 0.1, "elev": 30},
                "gt": [{**pose, "obj_id": 2}],
                "gt_info": [
                    {
                        "bbox_obj": box,
                        "bbox_visib": box,
                        "px_count_all": count,
                        "px_count_visib": count,
                        "visib_fract": 1.0,
                    }
                ],
            }
            for kind, entry in tables.items():
                (folder / f"scene_{kind}.json").write_text(json.dumps({"4": entry}))


def test_the_published_layout_converts_with_its_own_labels(tmp_path):
    root, out = tmp_path / "SenseShift6D", tmp_path / "out"
    write_published(root, ("train", "test"), LIGHTS)
    result = run_cli("convert", root, out)  # whose masks are mere patches, by which each light can be told
    assert result.returncode == 1 and re.findall(r"^error (\S+)", result.stdout, re.MULTILINE) == ["poses-miss-masks"]
    splits = {path.stem: read_json(path)["samples"] for path in (out / "splits").iterdir()}
    assert splits == {"train_def": 1, "train_var": 205, "test_def": 1, "test_var": 420}
    for scene, entry in itertools.islice(scenes(out, "test_var"), 0, None, 13):
        source = root / f"test/B{entry['conditions']['brightness']}/000001"
        assert entry["conditions"]["object"] == "pringles"
        for kind in ("camera", "gt", "gt_info"):
            assert read_json(scene / f"scene_{kind}.json") == read_json(source / f"scene_{kind}.json")
        for name in ("mask/000004_000000.png", "mask_visib/000004_000000.png"):
            np.testing.assert_array_equal(read_image(scene / name), read_image(source / name))
    info = read_json(out / "models/models_info.json")["2"]
    assert (info["min_x"], info["symmetries_continuous"][0]["offset"]) == (10, [1, 2, 3])
    assert len(trimesh.load(out / "models_eval/obj_000002.ply").vertices) == 8


def test_part_of_the_published_layout_is_not_passed_off_as_the_benchmark(tmp_path):
    write_published(tmp_path / "raw", ["test"], [50])
    result = convert(tmp_path / "raw")
    assert result.samples == {"test_def": 1, "test_var": 84}
    assert "not the benchmark's" in result.warnings[0]
    assert read_json(tmp_path / "out/splits/test_var.json")["title"] == "Test-Var (partial)"


def test_the_demo_finds_its_board_its_dark_frame_and_its_noise(tmp_path):
    result = run_cli("demo", tmp_path, "--rig", "sweep", check=True)
    assert "1 pose may be inconsistent" in result.stderr and "E156G48" in result.stderr
    assert read_json(tmp_path / "dataset/label_accuracy.json")["depth"]["overall"]["median_abs_mm"] < 1


def test_what_is_passed_over_is_named(raw):
    (raw / "a/B50/depth/high_accuracy").mkdir()
    (raw / "a/B_75").mkdir()
    shutil.copyfile(raw / "b/B50/rgb/E39G16/5.png", raw / "b/B50/rgb/E39G16/5 - Copy.png")
    (raw / "b/exclude.txt").write_text("5 - Copy.png\nshot 1")
    (raw / "a/B50/rgb/E78G0/1.dng").touch()
    overlooked, strays, idle = convert(raw).warnings
    assert "left out B50/rgb/E78G0/1.dng, which" in strays
    assert "left out B50/depth/high_accuracy, B_75" in overlooked and "no frame is called 'shot 1'" in idle
    ((scene, _),) = scenes(raw.with_name("out"), "test_def")
    assert list(read_json(scene / "scene_gt.json")) == ["0", "1", "5"]


def test_an_unsettled_auto_exposure_shot_is_listed(raw):
    save(raw / "a/B50/rgb/AEG32/1.png", np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    assert "\n1  # not settled: B50 AEG32 far" in convert(raw).warnings[0]


def test_a_published_download_may_lack_depth_but_not_a_labelled_pose(tmp_path):
    write_published(tmp_path / "raw", ["test"], [50])
    scene = tmp_path / "raw/test/B50/000001"
    shutil.rmtree(scene / "depth")
    assert convert(tmp_path / "raw").samples == {"test_def": 1, "test_var": 21}
    edit_json(scene / "scene_gt.json", lambda gt: gt.update({"9": gt["4"]}))
    with pytest.raises(bopkit.DataError, match="pose 9 in B50/000001/rgb/AEG16"):
        convert(tmp_path / "raw")
