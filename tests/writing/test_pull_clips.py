"""HOT3D's clips become scenes with the poses and masks that they were made from."""

import numpy as np
import PIL.Image
import pytest

import bopkit
from tests.support import clips, output_files, read_json
from tests.support.archives import contents, write_zip
from tests.support.estimates import write_results
from tests.support.truth import gt_pose

ADDRESS = "hf://datasets/bop-benchmark/hot3d"
CLIP_IDS = {"train_aria": [1849], "train_quest3": [7], "test_aria": [3365], "test_quest3": [1288]}


@pytest.fixture(scope="module")
def hot3d(tmp_path_factory):
    return clips.write_hot3d(tmp_path_factory.mktemp("hot3d"), CLIP_IDS)


@pytest.mark.slow
def test_clips_become_scenes(hub, hot3d, tmp_path):
    hub.put_folder("bop-benchmark/hot3d", hot3d)
    out = tmp_path / "out"
    assert bopkit.pull(ADDRESS, out, workers=1).samples == {"test": 10}
    assert not list(out.glob("test/*/*gt*")) and not list(out.rglob("*.tar"))
    summary = bopkit.pull(ADDRESS, out, splits="train", workers=2)
    assert summary.samples == {"test": 10, "train": 10} and summary.written == 2
    assert [found.code for found in summary.report.findings if found.severity == "error"] == []
    for stream, sensor in clips.STREAMS["aria"].items():
        scene = out / "train/001849"
        camera, gt, info = (
            read_json(scene / f"scene_{kind}_{sensor}.json")["1"] for kind in ("camera", "gt", "gt_info")
        )
        assert (scene / sensor / "000001.jpg").read_bytes() == clips.picture(stream, 1, 1849)
        assert camera["cam_model"]["stream_id"] == stream and camera["image_timestamps_ns"] == 10**13 + 10**8
        np.testing.assert_allclose(camera["cam_t_w2c"], np.linalg.inv(clips.world_T_cam(stream, 1))[:3, 3])
        for index in (0, 1):
            masks = [
                PIL.Image.open(scene / f"{kind}_{sensor}/000001_{index:06d}.png") for kind in ("mask", "mask_visib")
            ]
            if (stream, index) == ("1201-2", 1):
                assert gt[1]["cam_t_m2c"] == [-1] * 3 and info[1]["visib_fract"] == 0 and not np.any(masks)
                continue
            mask, visible = clips.true_masks(stream, 1, index)
            np.testing.assert_allclose(gt_pose(gt[index]), clips.true_pose(stream, 1, index), atol=1e-9)
            np.testing.assert_array_equal(masks, [mask * 255, visible * 255])
            for key, (left, top, right, bottom) in zip(("obj", "visib"), (one.getbbox() for one in masks), strict=True):
                assert info[index][f"bbox_{key}"] == [left, top, right - left - 1, bottom - top - 1]
            assert info[index]["visib_fract"] == round(visible.sum() / mask.sum(), 2)
    evaluated = {1849: "214-1", 7: "1201-1"}
    rows = [
        (s, i, 6, 1, clips.true_pose(stream, i, k)) for s, stream in evaluated.items() for i in (0, 1) for k in (0, 1)
    ]
    results = write_results(tmp_path / "r.csv", rows)
    assert bopkit.evaluate(out, results, split="train", metrics="bop24", workers=1)["overall"]["map"] == 1


@pytest.mark.slow
def test_a_clip_is_checked_against_the_hubs_checksum(hub, hot3d, tmp_path):
    hub.put_folder("bop-benchmark/hot3d", hot3d)
    hub.fault("blobs.*clip-003365", corrupt_at=3000)
    with pytest.raises(bopkit.DataError, match=r"test_aria/clip-003365\.tar: the download does not match"):
        bopkit.pull(ADDRESS, tmp_path / "out", splits="test_aria", workers=1)
    assert not output_files(tmp_path / "out")


@pytest.mark.parametrize("write", [write_zip, clips.write_tar])
def test_converted_clips_are_unpacked_whatever_their_suffix_says(tmp_path, write):
    files = {"rgb/000000.jpg": b"picture", "scene_camera_rgb.json": b"{}"}
    write(
        tmp_path / "in/test_aria_bop_format/clip-003365.tar", {f"003365/{name}": data for name, data in files.items()}
    )
    bopkit.pull(tmp_path / "in", tmp_path / "out", workers=1)
    assert contents(tmp_path / "out/test/003365") == files


def first_mask(members):
    return members["000001.objects.json"][6][0]["masks_amodal"]["1201-1"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: members.pop("000001.objects.json"), "000001.objects.json: the clip lacks this file"),
        (lambda members: members.pop("000001.image_1201-2.jpg"), "000001.image_1201-2.jpg: the clip lacks"),
        (lambda members: members.update({"000000.info.json": b"{"}), "000000.info.json: cannot read it"),
        (lambda members: members["000000.cameras.json"]["1201-1"].pop("calibration"), "missing required field"),
        (lambda members: first_mask(members).update(rle=[5, 10**9]), "leave the image"),
        (lambda members: first_mask(members).update(height=10**9), "its camera's size"),
        (lambda members: members.clear(), "no frames"),
    ],
)
def test_a_broken_clip_is_named(tmp_path, change, message):
    change(members := clips.clip_members("train_quest3", 7))
    clips.write_tar(tmp_path / "in/clip-000007.tar", members)
    with pytest.raises(bopkit.DataError, match=rf"clip-000007\.tar.*{message}"):
        bopkit.pull(tmp_path / "in", tmp_path / "out", workers=1)
