"""The writing commands, their inputs, and what has to hold after any fault. FAULT_POINTS=50 gives the long form."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import bopkit
from tests.support import archives, clips, fisheye_truth, tree_hashes, truth
from tests.support.sweeps import write_sweep

IS_LONG = "FAULT_POINTS" in os.environ
POINTS = int(os.environ.get("FAULT_POINTS", 3))
GRID = ((9,), (16, 48), (0, 1), (16, 48))
# The input, and the command line. Those without IN work in place, and get a copy of the input as their output.
COMMANDS = {
    "convert": ("raw", "convert IN OUT"),
    "convert a sweep": ("raw sweep", "convert IN OUT --no-settling-check"),
    "merge": ("dataset", "merge IN OTHER OUT"),
    "shard": ("dataset", "shard IN OUT --shard-size-mb 0.1"),
    "pull": ("shards", "pull IN OUT"),
    "pull archives": ("archives", "pull IN OUT"),
    "pull clips": ("clips", "pull IN OUT"),
    "export": ("dataset", "export IN --for yolo --out OUT"),
    "annotate": ("bare", "annotate OUT"),
    "undistort": ("fisheye", "undistort OUT"),
    "init": ("undescribed", "init OUT"),
    "card": ("cardless", "card OUT"),
}
WITHOUT_WORKERS = ("init", "card")


def write_inputs(folder, frames=3, fisheye_scenes=(("train", 3), ("val", 41), ("test", 185))):
    def copy(source, name, *left_out):
        shutil.copytree(folder / source, folder / name, ignore=shutil.ignore_patterns(".bopkit", *left_out))

    truth.write_raw(folder / "raw", sequences=("a", "b"), stems=tuple(map(str, range(frames))))
    truth.write_raw(folder / "other raw", seed=1)
    write_sweep(folder / "raw sweep", {"train": GRID, "test": GRID}, config="")
    fisheye_truth.write_published(folder / "published", fisheye_scenes)
    for raw, name in (("raw", "dataset"), ("other raw", "other"), ("published", "fisheye")):
        bopkit.convert(folder / raw, folder / name, undistort=False, workers=1)
    bopkit.shard(folder / "dataset", folder / "shards", shard_size_mb=0.1, workers=1)
    archives.pack_dataset(folder / "dataset", folder / "archives", "lm")
    clips.write_hot3d(folder / "clips", {"train_aria": [1849]})
    copy("dataset", "bare", "mask*", "scene_gt_*", "label_accuracy.json", "models_info.json")
    copy("raw", "undescribed", "capture.toml")
    copy("shards", "cardless", "README.md")
    return folder


@dataclass
class Trial:
    """One command on one output. `before` is the input's content, and `expected` an undisturbed run's output."""

    name: str
    inputs: Path
    out: Path

    def __post_init__(self):
        self.source = self.inputs / COMMANDS[self.name][0]
        self.is_in_place = "IN" not in COMMANDS[self.name][1].split()
        self.before = tree_hashes(self.source)
        self.start_again()
        self.run()
        self.expected = tree_hashes(self.out)
        self.start_again()

    def arguments(self, workers=1):
        paths = {"IN": self.source, "OTHER": self.inputs / "other", "OUT": self.out}
        words = [str(paths.get(word, word)) for word in COMMANDS[self.name][1].split()]
        return words + ["--workers", str(workers)] * (self.name not in WITHOUT_WORKERS)

    def run(self):
        from bopkit.cli.main import app

        assert not app(self.arguments(), standalone_mode=False)

    def start_again(self):
        shutil.rmtree(self.out, ignore_errors=True)
        if self.is_in_place:
            shutil.copytree(self.source, self.out)

    def is_taken_for_whole(self):
        try:
            bopkit.info(self.out)
        except bopkit.BopkitError:
            return False
        return True

    def check_and_repeat(self, fault):
        if self.is_in_place:  # every file is the old one or the new one
            visible = {path: value for path, value in tree_hashes(self.out).items() if "/." not in f"/{path}"}
            assert all(value in (self.before.get(path), self.expected.get(path)) for path, value in visible.items())
        elif self.is_taken_for_whole():
            assert tree_hashes(self.out) == self.expected, fault
        self.run()
        assert tree_hashes(self.out) == self.expected, fault
        assert tree_hashes(self.source) == self.before, fault
        self.start_again()
