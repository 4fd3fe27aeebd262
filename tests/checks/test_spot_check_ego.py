"""Simulated clicks recover what is planted in the ego demo, and follow the dataset through its life."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

import bopkit
from bopkit.checks.spot.motion import PixelPath
from bopkit.checks.spot.time_offset import fit_offsets
from bopkit.demo import ego
from tests.support.simulated_clicks import LATE_MS, click_all, ego_pixel, write_ego_capture

MOVED_MM, NOISE_PX = (0, 12, 0), 0.5
NOISE_MEAN_PX = NOISE_PX * np.sqrt(np.pi / 2)


def figures_in(folder):
    return json.loads((folder / "label_accuracy.json").read_text())["spot_check"]


def convert(raw):
    return bopkit.convert(raw, raw.with_name("out"), undistort=False, workers=1)


def misplace_bat(raw, moved_mm):
    true = ego.PROPS["Bat"][1]
    wrong = true.copy()
    wrong[:3, 3] += true[:3, :3] @ moved_mm
    config = ego.CONFIG.replace(*(str(pose.round(9).ravel().tolist()) for pose in (true, wrong)))
    (raw / "capture.toml").write_text(config)


@pytest.mark.slow
def test_a_planted_pose_error_and_time_offset_are_found_and_then_put_right(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_ego_capture(raw)
    misplace_bat(raw, MOVED_MM)
    convert(raw)
    check = bopkit.SpotCheck(out, frames=30)
    true_pixel = partial(ego_pixel, check.store)
    bat = [each for each in check.questions if each.obj_id == 1]
    first = click_all(check, true_pixel, NOISE_PX)
    misses = [true_pixel(each) - true_pixel(each, early_ms=LATE_MS, moved_mm=MOVED_MM) for each in bat]
    assert first["objects"]["1"]["mean_px"] == pytest.approx(np.linalg.norm(misses, axis=1).mean(), abs=0.25)
    fit = first["time_offset"]["overall"]
    assert abs(fit["time_offset_ms"] - LATE_MS) < fit["uncertainty_ms"] < 1.5
    assert all(abs(own["offset_ms"] - LATE_MS) < own["uncertainty_ms"] for own in first["time_offset"]["scenes"])

    header, *rows = (raw / "sequences.csv").read_text().split()
    lines = [f"{header},time_offset_ms", *(f"{row},{fit['time_offset_ms']}" for row in rows)]
    (raw / "sequences.csv").write_text("\n".join(lines))
    assert not [line for line in convert(raw).warnings if "edit" in line or "spot" in line]
    second = figures_in(out)
    misses = [true_pixel(each) - true_pixel(each, moved_mm=MOVED_MM) for each in bat]
    assert second["objects"]["1"]["mean_px"] == pytest.approx(np.linalg.norm(misses, axis=1).mean(), abs=0.25)
    again = second["time_offset"]["overall"]
    assert again["mean_px_before"] == pytest.approx(fit["mean_px_after"], abs=0.05)
    assert again["time_offset_ms"] == pytest.approx(LATE_MS, abs=0.5)

    misplace_bat(raw, (0, 0, 0))
    config = raw / "capture.toml"
    config.write_text(f'private_splits = ["test"]\n{config.read_text()}')
    convert(raw)
    last = figures_in(out)
    assert last["overall"]["mean_px"] == pytest.approx(NOISE_MEAN_PX, abs=0.1)
    assert first["overall"]["mean_px"] > second["overall"]["mean_px"] > last["overall"]["mean_px"]

    assert not [line for line in bopkit.shard(out, tmp_path / "shards", workers=1).warnings if "spot" in line]
    bopkit.pull(tmp_path / "shards", tmp_path / "pulled", workers=1)
    for folder in (tmp_path / "shards", tmp_path / "pulled"):
        assert figures_in(folder) == last and not list(folder.rglob("spot_check*"))
    assert "im_id" not in json.dumps(last) and "pixel" not in json.dumps(last)
    card = (tmp_path / "shards/README.md").read_text()
    assert f"| all | 30 | 210 | {last['overall']['mean_px']:.2f} |" in card and "| scenario = sports | 15 |" in card
    assert "supplied by a program: 210." in card and "no measurement of its labels" not in card

    shutil.move(out / "spot_check.json", tmp_path)
    assert convert(raw).frames_written == 0
    assert "spot_check" not in (out / "label_accuracy.json").read_text()


def swinging_paths(random, late_ms, frames=25):
    """Three points swing together. Each is misplaced, each frame's pose is noisy, and one click in 20 is a blunder."""
    times_ms, misplaced_px = np.arange(-2, 3) * 33.0, random.normal(0, 4, (3, 2))
    for frame in range(frames):
        phases, shared_px = random.uniform(0, 7, 2), random.normal(0, 1, 2)
        swing_px = 60 * np.sin(0.008 * np.r_[times_ms, late_ms][:, None] + phases)
        for point in range(3):
            miss_px = misplaced_px[point] + shared_px + random.normal(0, 50 if random.random() < 0.05 else 1.5, 2)
            yield PixelPath(frame, (point,), times_ms, swing_px[:5] - swing_px[5] + miss_px, np.eye(2, 3))


@pytest.mark.slow
def test_the_interval_holds_the_true_offset_nineteen_times_in_twenty():
    random, hits, reaches_ms = np.random.default_rng(0), 0, []
    for late_ms in random.uniform(-40, 40, 40):
        (fit,) = fit_offsets([list(swinging_paths(random, late_ms))])
        hits += abs(fit["offset_ms"] - late_ms) <= fit["uncertainty_ms"]
        reaches_ms.append(fit["uncertainty_ms"])
    assert hits >= 36 and np.median(reaches_ms) < 1.5
