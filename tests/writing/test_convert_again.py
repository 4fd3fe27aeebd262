"""Repeating, interrupting and misdirecting `convert`."""

import os
import shutil
import subprocess
import sys
import time

import pytest

import bopkit
from bopkit.storage.executor import Executor
from bopkit.storage.output import locked
from tests.support import run_cli, tree_hashes, tree_times
from tests.support.truth import edit_text, pose_rows, write_poses, write_raw

pytestmark = pytest.mark.slow

STEMS = [str(number) for number in range(0, 140, 2)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("again")
    truth = write_raw(folder / "raw", ["a", "b"], STEMS)
    (folder / "raw/sequences.csv").write_text("sequence,split\na,train\nb,test\n")
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    return folder, truth


@pytest.fixture
def converted(original, tmp_path):
    raw, out = shutil.copytree(original[0] / "raw", tmp_path / "raw"), tmp_path / "out"
    bopkit.convert(raw, out, workers=1)
    return raw, out


def rewritten(raw, out):
    """Convert again, check against a fresh run, and return the images and masks that were written."""
    before = tree_times(out)
    bopkit.convert(raw, out, workers=1)
    fresh = out.with_name("fresh")
    bopkit.convert(raw, fresh, workers=1)
    assert tree_hashes(out) == tree_hashes(fresh)
    assert {path.relative_to(out) for path in out.glob("t*/**/")} == {
        p.relative_to(fresh) for p in fresh.glob("t*/**/")
    }
    return {name for name, time_ns in tree_times(out).items() if before.get(name) != time_ns and name.endswith(".png")}


def test_workers_and_place_change_no_byte_and_input_is_untouched(original, tmp_path):
    raw = shutil.copytree(original[0] / "raw", tmp_path / "röh daten")
    before = tree_hashes(raw), tree_times(raw)
    run_cli("convert", raw, tmp_path / "aus gabe", "--workers", 2, check=True)
    assert tree_hashes(tmp_path / "aus gabe") == tree_hashes(original[0] / "out")
    assert (tree_hashes(raw), tree_times(raw)) == before


def test_a_repeat_writes_nothing(converted):
    raw, out = converted
    before = tree_times(out)
    assert bopkit.convert(raw, out, workers=1).frames_written == 0
    assert tree_times(out) == before


def test_a_changed_pose_rewrites_only_its_frames_masks(original, converted):
    raw, out = converted
    frames = original[1]["a"]
    write_poses(raw / "a/poses.csv", pose_rows(frames | {"8": frames["10"]}))
    assert rewritten(raw, out) == {
        f"train/000000/{kind}/000008_00000{i}.png" for kind in ("mask", "mask_visib") for i in (0, 1)
    }


def test_a_replaced_image_is_noticed_even_with_its_old_time(converted):
    raw, out = converted
    stat = (raw / "b/rgb/4.png").stat()
    shutil.copyfile(raw / "b/rgb/6.png", raw / "b/rgb/4.png")
    os.utime(raw / "b/rgb/4.png", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert rewritten(raw, out) == {"test/000001/rgb/000004.png"}


def test_deleted_output_is_written_again(converted):
    raw, out = converted
    (out / "train/000000/depth/000002.png").unlink()
    (out / "test/000001/mask/000004_000001.png").unlink()
    (out / "test/000001/scene_gt.json").unlink()
    (out / "models/obj_000002.ply").unlink()
    assert rewritten(raw, out) == {"train/000000/depth/000002.png", "test/000001/mask/000004_000001.png"}


def test_what_left_the_input_leaves_the_output(original, converted):
    raw, out = converted
    edit_text(raw / "sequences.csv", "b,test", "b,skip")
    for kind in ("rgb", "depth"):
        (raw / "a" / kind / "138.png").unlink()
    write_poses(raw / "a/poses.csv", pose_rows(original[1]["a"])[:-2])
    assert rewritten(raw, out) == set()
    assert not (out / "test").exists()


def test_the_users_own_files_in_the_output_stay(converted):
    raw, out = converted
    for name in ("notes.txt", "test/000001/notes.txt"):
        (out / name).write_text("mine")
    edit_text(raw / "sequences.csv", "b,test", "b,val")
    bopkit.convert(raw, out, workers=1)
    assert (out / "notes.txt").read_text() == (out / "test/000001/notes.txt").read_text() == "mine"


def test_bad_input_leaves_the_earlier_dataset_whole(converted):
    raw, out = converted
    before = tree_times(out)
    edit_text(raw / "b/poses.csv", "post", "pots")
    assert run_cli("convert", raw, out).returncode == 1
    assert tree_times(out) == before


def test_a_truncated_image_stops_the_run_and_hides_the_half_done_output(original, tmp_path):
    raw, out = shutil.copytree(original[0] / "raw", tmp_path / "raw"), tmp_path / "out"
    data = (raw / "b/rgb/100.png").read_bytes()
    (raw / "b/rgb/100.png").write_bytes(data[:5000])
    with pytest.raises(bopkit.DataError, match=r"100\.png.*cut short"):
        bopkit.convert(raw, out, workers=1)
    assert os.listdir(out) == [".bopkit"]
    with pytest.raises(bopkit.BopkitError, match="has not finished"):
        bopkit.validate(out)
    (raw / "b/rgb/100.png").write_bytes(data)
    assert bopkit.convert(raw, out, workers=1).frames_written < len(STEMS)
    assert tree_hashes(out) == tree_hashes(original[0] / "out")


def test_a_killed_run_continues(original, tmp_path):
    raw, out = original[0] / "raw", tmp_path / "out"
    process = subprocess.Popen([sys.executable, "-m", "bopkit", "convert", raw, out, "--workers", "1"])
    while process.poll() is None and not (out / ".bopkit/staging/test/000001/rgb").exists():
        time.sleep(0.001)
    process.kill()
    process.wait()
    assert bopkit.convert(raw, out, workers=1).frames_written <= len(STEMS)
    assert tree_hashes(out) == tree_hashes(original[0] / "out")


@pytest.mark.parametrize("where", ["theirs", "theirs/thesis.txt", "raw/out", "."])
def test_other_peoples_folders_are_refused(tmp_path, where):
    write_raw(tmp_path / "raw")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/thesis.txt").write_text("years of work")
    before = sorted(tmp_path.rglob("*"))
    result = run_cli("convert", tmp_path / "raw", tmp_path / where)
    assert result.returncode == 2 and "Choose a" in result.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_second_run_on_one_output_is_refused(converted):
    raw, out = converted
    with locked(out):
        assert "another bopkit run" in run_cli("convert", raw, out).stderr


def test_a_dead_worker_is_an_error_with_a_way_on():
    with Executor(2) as executor, pytest.raises(bopkit.BopkitError, match="worker process died"):
        executor.run("Dying", os._exit, [1, 1], heavy=True)


def test_no_thread_works_on_after_an_interruption():
    started, ended = [], []

    def work(task):
        started.append(task)
        time.sleep(0.05)
        ended.append(task)

    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as held:  # whose traceback keeps the generators alive
        Executor(progress=interrupt).run("Brief", work, range(1000), brief=True)
    assert held.traceback and sorted(started) == sorted(ended) and len(ended) < 1000


def test_another_capture_does_not_replace_the_first(converted, tmp_path):
    write_raw(tmp_path / "day2")
    before = tree_times(converted[1])
    with pytest.raises(bopkit.BopkitError, match="written from another input"):
        bopkit.convert(tmp_path / "day2", converted[1])
    assert tree_times(converted[1]) == before


def test_edits_in_the_output_are_reported_and_kept(converted):
    raw, out = converted
    (out / "models/models_info.json").write_text("my symmetries")
    (warning,) = bopkit.convert(raw, out, workers=1).warnings
    assert "models/models_info.json" in warning
    assert (out / "models/models_info.json").read_text() == "my symmetries"


def test_a_failed_run_hides_only_its_own_files(converted):
    raw, out = converted
    (out / "notes.txt").write_text("mine")
    (raw / "a/rgb/2.png").write_bytes((raw / "a/rgb/2.png").read_bytes()[:-30])
    with pytest.raises(bopkit.DataError, match="the output stays in"):
        bopkit.convert(raw, out, workers=1)
    assert sorted(os.listdir(out)) == [".bopkit", "notes.txt"]
