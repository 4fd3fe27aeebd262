"""Each writing command is stopped at seeded points among its changes to the disk, and then repeated.

FAULT_POINTS=50 gives the long form.
"""

import errno
import itertools
import os
import shutil
import sys

import numpy as np
import pytest

import bopkit
from tests import fisheye_truth, truth
from tests.support import tree_hashes
from tests.sweeps import write_sweep

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="the test forks, to start each run in no time"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
POINTS = int(os.environ.get("FAULT_POINTS", 3))
GRID = ((9,), (16, 48), (0, 1), (16, 48))
# The input, and how to run it. Those that work in place get a copy of the input as their output.
COMMANDS = {
    "convert": ("raw", bopkit.convert),
    "convert a sweep": ("raw sweep", lambda *paths, **how: bopkit.convert(*paths, settling_check=False, **how)),
    "shard": ("dataset", lambda *paths, **how: bopkit.shard(*paths, shard_size_mb=0.1, **how)),
    "pull": ("shards", bopkit.pull),
    "export": ("dataset", lambda source, out, **how: bopkit.export(source, "yolo", out=out, **how)),
    "annotate": ("bare", lambda _, out, **how: bopkit.annotate(out, **how)),
    "undistort": ("fisheye", lambda _, out, **how: bopkit.undistort(out, **how)),
}
IN_PLACE = ("annotate", "undistort")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ünï cödé 数据")
    truth.write_raw(folder / "raw", sequences=("a", "b"))
    write_sweep(folder / "raw sweep", {"train": GRID, "test": GRID}, config="")
    bopkit.convert(folder / "raw", folder / "dataset", workers=1)
    bopkit.shard(folder / "dataset", folder / "shards", shard_size_mb=0.1, workers=1)
    derived = shutil.ignore_patterns("mask*", "scene_gt_*", ".bopkit", "label_accuracy.json", "models_info.json")
    shutil.copytree(folder / "dataset", folder / "bare", ignore=derived)
    fisheye_truth.write_published(folder / "published")
    bopkit.convert(folder / "published", folder / "fisheye", undistort=False, workers=1)
    return folder


def kill():
    os._exit(0)


def interrupt():
    raise KeyboardInterrupt


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def changes_until(point, fault, run):
    """Run in a child that meets the fault at its nth change to the disk. Returns how many it began."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with open(reader, "rb") as marks:
            count = len(marks.read())
        assert os.waitpid(child, 0)[1] == 0, "the fault came out as another error"
        return count
    numbers, status = itertools.count(), 1

    def watch(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event in ("os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir"):
            os.write(writer, b".")
            if next(numbers) == point:
                fault()

    try:
        sys.addaudithook(watch)
        run()
        status = 0
    except (KeyboardInterrupt, OSError, bopkit.BopkitError):
        status = 0
    finally:
        os._exit(status)


def is_taken_for_whole(out):
    try:
        bopkit.info(out)
    except bopkit.BopkitError:
        return False
    return True


@pytest.mark.parametrize("fault", [kill, interrupt, fill_the_disk])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_repeat_gives_the_bytes_of_an_undisturbed_run(inputs, tmp_path, name, fault):
    source, command, out = inputs / COMMANDS[name][0], COMMANDS[name][1], tmp_path / "out"

    def run():
        command(source, out, workers=1)

    def start_again():
        shutil.rmtree(out, ignore_errors=True)
        if name in IN_PLACE:
            shutil.copytree(source, out)

    before = tree_hashes(source)
    start_again()
    run()
    expected = tree_hashes(out)
    start_again()
    changes = changes_until(None, fault, run)
    rng = np.random.default_rng(list(f"{name} {fault.__name__}".encode()))
    for point in rng.permutation(changes)[:POINTS].tolist():
        start_again()
        assert changes_until(point, fault, run) > point
        if name in IN_PLACE:  # every file is the old one or the new one
            visible = {path: value for path, value in tree_hashes(out).items() if "/." not in f"/{path}"}
            assert all(value in (before.get(path), expected.get(path)) for path, value in visible.items()), point
        elif is_taken_for_whole(out):
            assert tree_hashes(out) == expected, point
        run()
        assert tree_hashes(out) == expected, point
    assert tree_hashes(source) == before
