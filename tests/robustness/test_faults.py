"""Each writing command meets a fault at seeded points among its changes to the disk, and is then repeated."""

import errno
import itertools
import os
import shutil
import sys

import numpy as np
import PIL.Image
import pytest

from bopkit.cli.main import main
from bopkit.storage.output import locked
from tests.support import archives, edit_json, run_cli, tree_hashes, truth
from tests.support.faults import COMMANDS, POINTS, WITHOUT_WORKERS, Trial, write_inputs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(os, "fork"), reason="the test forks, to start each run in no time"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
KILLED, CRASHED = 99, 98


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("ünï cödé 数据"))


def kill(event, since):
    os._exit(KILLED)


def interrupt(event, since):
    if not since:
        raise KeyboardInterrupt


def fill_the_disk(event, since):
    if event in ("open", "os.mkdir", "os.link"):
        raise OSError(errno.ENOSPC, "No space left on device")


def turn_read_only(event, since):
    raise OSError(errno.EROFS, "Read-only file system")


def refuse_links(event, since):
    if event == "os.link":
        raise OSError(errno.EPERM, "Operation not permitted")


def run_with_fault(trial, fault, point):
    """Run the command in a child that meets the fault from its nth change on. Returns its status and its changes."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with open(reader, "rb") as marks:
            count = len(marks.read())
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), count
    numbers, status = itertools.count(), CRASHED

    def watch(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event in ("os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir"):
            os.write(writer, b".")
            if (since := next(numbers) - point) >= 0:
                fault(event, since)

    try:
        sys.argv[1:] = trial.arguments()
        sys.addaudithook(watch)
        main()
    except SystemExit as end:
        status = end.code or 0
    finally:
        os._exit(status)


def seeded_points(trial, label):
    status, changes = run_with_fault(trial, None, float("inf"))
    assert status == 0
    trial.start_again()
    return np.random.default_rng(list(f"{trial.name} {label}".encode())).permutation(changes)[:POINTS].tolist()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_repeat_gives_the_bytes_of_an_undisturbed_run(inputs, tmp_path, name):
    trial = Trial(name, inputs, tmp_path / "out")
    for fault, failure in ((kill, KILLED), (interrupt, 130), (fill_the_disk, 2), (turn_read_only, 2)):
        for point in {0, *seeded_points(trial, fault.__name__)}:
            status, changes = run_with_fault(trial, fault, point)
            assert changes > point and status in (0, failure), (fault.__name__, point)
            assert status or tree_hashes(trial.out) == trial.expected, (fault.__name__, point)
            trial.check_and_repeat((fault.__name__, point))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_destination_without_hard_links_gets_the_same_bytes(inputs, tmp_path, name):
    trial = Trial(name, inputs, tmp_path / "out")
    assert run_with_fault(trial, refuse_links, 0)[0] == 0
    assert tree_hashes(trial.out) == trial.expected
    assert all(path.stat().st_nlink == 1 for path in trial.out.rglob("*.png"))


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in WITHOUT_WORKERS])
def test_a_second_run_on_one_output_is_refused(inputs, tmp_path, name):
    trial = Trial(name, inputs, tmp_path / "out")
    trial.run()
    with locked(trial.out):
        result = run_cli(*trial.arguments())
    assert result.returncode == 2 and "another bopkit run" in result.stderr
    assert tree_hashes(trial.out) == trial.expected


def change_a_capture(raw):
    PIL.Image.fromarray(truth.read_image(raw / "a/rgb/0.png")[::-1]).save(raw / "a/rgb/0.png")
    for path in [raw / "b/poses.csv", *raw.glob("b/depth/*")]:
        (raw / "a" / path.relative_to(raw / "b")).write_bytes(path.read_bytes())
    shutil.rmtree(raw / "b")


def change_a_dataset(dataset):
    scene = dataset / "train/000001"
    PIL.Image.fromarray(truth.read_image(scene / "rgb/000000.png")[::-1]).save(scene / "rgb/000000.png")
    edit_json(scene / "scene_gt.json", lambda gt: gt["1"][0]["cam_t_m2c"].append(gt["1"][0]["cam_t_m2c"].pop() + 1))
    run_cli("annotate", dataset, check=True)


def change_shards(shards):
    change_a_dataset(dataset := shards.with_name("dataset"))
    shutil.rmtree(shards)
    run_cli("shard", dataset, shards, "--seed", 1, check=True)


def change_archives(folder):
    change_a_dataset(dataset := folder.with_name("dataset"))
    shutil.rmtree(folder)
    archives.pack_dataset(dataset, folder, "lm")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("convert", change_a_capture),
        ("merge", change_a_dataset),
        ("shard", change_a_dataset),
        ("export", change_a_dataset),
        ("pull", change_shards),
        ("pull archives", change_archives),
    ],
)
def test_input_that_changes_after_a_kill_gives_a_fresh_runs_bytes(inputs, tmp_path, name, change):
    own = shutil.copytree(inputs, tmp_path / "inputs")
    trial = Trial(name, own, tmp_path / "out")
    points = seeded_points(trial, "change")
    for point in points:
        assert run_with_fault(trial, kill, point)[0] == KILLED
        if trial.out.exists():
            trial.out.rename(tmp_path / str(point))
    change(trial.source)
    fresh = Trial(name, own, trial.out)
    assert fresh.expected != trial.expected
    for point in points:
        if (tmp_path / str(point)).exists():
            (tmp_path / str(point)).rename(trial.out)
        fresh.run()
        assert tree_hashes(trial.out) == fresh.expected, point
        fresh.start_again()
