"""Random lives of a dataset, from its capture to the Hub. LIVES=2000 gives the long form.

Any command may refuse. But after each step nothing private or personal is public, no id has moved, and no edit is lost.
"""

import json
import os
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest
import trimesh
from PIL import Image

import bopkit
from tests.support import output_files, read_json

REPO = "lab/lives"
RENAMED_AND_EDITED = 1188  # the seed of a life whose private sequence has another name and picture than in its history
PERSONAL = (b"Ana Silva", b"@uni.example", b"has a tremor")
CONFIG = """
license = "cc0-1.0"
units = { model = "mm", pose = "mm" }
camera = { fx = 30, fy = 30, cx = 16, cy = 12 }
objects.box = { id = 1, model = "box.ply" }
"""
STEPS = {"convert": 5, "shard": 4, "publish": 4, "add": 2, "sort": 1, "rename": 1, "edit": 1, "mark_private": 2}
STEPS |= {"hold_out": 1, "dangle": 1, "annotate": 1, "merge": 1, "pull": 1}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Use .content=:DeprecationWarning")]


class Life:
    """Each take's distance has digits of its own, by which its poses are found in any file."""

    def __init__(self, root, rng, hub):
        self.root, self.rng, self.hub = root, rng, hub
        self.raw, self.dataset, self.shards = root / "raw", root / "dataset", root / "shards"
        self.rows, self.distances_mm = [], {}  # of sequences.csv, and by sequence
        self.ids, self.edits, self.done = {}, {}, []
        self.raw.mkdir()
        (self.raw / "capture.toml").write_text(CONFIG)
        trimesh.creation.box((200, 100, 80)).export(self.raw / "box.ply")
        for split in ("train", "train", "test"):
            self.add(split)

    def add(self, split=None):
        number = len(self.distances_mm)
        name = f"{self.rng.choice('abcxyz')}{number}"
        self.distances_mm[name] = 500.015625 + 3 * number
        (self.raw / name / "rgb").mkdir(parents=True)
        for frame in range(2):
            pixels = np.random.default_rng([number, frame]).integers(0, 255, (24, 32, 3), np.uint8)
            Image.fromarray(pixels).save(self.raw / name / f"rgb/{frame}.png")
        poses = "".join(f"{frame},box,{9 * frame},0,{self.distances_mm[name]},0,0,0,1\n" for frame in range(2))
        (self.raw / name / "poses.csv").write_text(f"frame,object,tx,ty,tz,qx,qy,qz,qw\n{poses}")
        self.rows.insert(self.rng.randint(0, len(self.rows)), [name, split or self.rng.choice(["train", "test"])])
        self.save_rows()

    def save_rows(self):
        lines = (f"{name},{split},Ana Silva,ana@uni.example,has a tremor\n" for name, split in self.rows)
        (self.raw / "sequences.csv").write_text("sequence,split,participant,email,notes\n" + "".join(lines))

    def sort(self):
        self.rows.sort(reverse=self.rng.random() < 0.5)
        self.save_rows()

    def rename(self):
        row = self.rng.choice(self.rows)
        (self.raw / row[0]).rename(self.raw / f"{row[0]}r")
        self.distances_mm[f"{row[0]}r"] = self.distances_mm[row[0]]
        row[0] += "r"
        self.save_rows()

    def hold_out(self):
        self.rng.choice(self.rows)[1] = "test"
        self.save_rows()

    def mark_private(self):
        (self.raw / "capture.toml").write_text(f'private_splits = ["test"]{CONFIG}')

    def edit(self):
        if paths := sorted(self.dataset.glob("*/*/rgb/*.png")):
            Image.new("RGB", (32, 24), (len(self.done), 0, 0)).save(path := self.rng.choice(paths))
            self.edits[path] = path.read_bytes()

    def dangle(self):
        folder = self.raw / self.rng.choice(self.rows)[0]
        away, before = folder.rename(self.root / "away"), output_files(self.dataset).keys()
        folder.symlink_to(self.root / "unmounted")
        with pytest.raises(bopkit.BopkitError):
            self.convert()
        assert output_files(self.dataset).keys() == before
        folder.unlink()
        away.rename(folder)

    def convert(self):
        bopkit.convert(self.raw, self.dataset, workers=1)
        for name, scene_id in self.scenes(self.dataset, "*").items():
            assert self.ids.setdefault(name, scene_id) == scene_id
        takes = {(scene_id, self.distances_mm[name]) for name, scene_id in self.ids.items()}
        assert len(takes) == len(set(self.ids.values())), "an id has passed to another take"

    def annotate(self):
        bopkit.annotate(self.dataset, workers=1)

    def merge(self):
        for name in ("copy", "merged", "merged-shards"):
            shutil.rmtree(self.root / name, ignore_errors=True)
        bopkit.convert(self.dataset, self.root / "copy", splits="train", workers=1)
        bopkit.merge([self.root / "copy", self.dataset], self.root / "merged", workers=1)
        bopkit.shard(self.root / "merged", self.root / "merged-shards", workers=1)
        self.assert_clean(output_files(self.root / "merged-shards").values(), self.dataset)

    def shard(self):
        bopkit.shard(self.dataset, self.shards, workers=1)
        self.assert_clean(output_files(self.shards).values(), self.dataset)

    def publish(self):
        bopkit.publish(self.shards, REPO, public=(public := self.rng.random() < 0.5), allow_breaking=True, workers=1)
        if public or not self.hub.repos[REPO].private:
            every_revision = self.hub.repos[REPO].commits.values()
            self.assert_clean(
                {self.hub.scratch / "blobs" / blob.key for files in every_revision for blob in files.values()},
                self.shards,
            )

    def pull(self):
        bopkit.pull(f"hf://datasets/{REPO}", self.root / "pulled", workers=1)
        self.assert_clean(output_files(self.root / "pulled").values(), self.root / "pulled")

    def scenes(self, folder, split):
        manifests = map(read_json, folder.glob(f"splits/{split}.json"))
        return {scene["sequence"]: scene["scene_id"] for manifest in manifests for scene in manifest["scenes"]}

    def assert_clean(self, paths, described_by):
        is_private = "test" in read_json(described_by / "dataset_info.json")["private_splits"]
        hidden = [json.dumps(self.distances_mm[name]).encode() for name in self.scenes(described_by, "test")]
        for path in paths:
            data = path.read_bytes()
            assert not [secret for secret in (*PERSONAL, *hidden * is_private) if secret in data], (path, self.done)

    def step(self, name):
        self.done.append(name)
        with suppress(bopkit.BopkitError):
            getattr(self, name)()
            self.done[-1] += " ok"
        assert all(path.is_file() and path.read_bytes() == data for path, data in self.edits.items()), self.done


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("LIVES", "12"))), RENAMED_AND_EDITED}))
def test_a_life_leaks_loses_and_renumbers_nothing(seed, tmp_path, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    life = Life(tmp_path, rng := random.Random(seed), hub)
    for name in ("convert", "shard", "publish", *rng.choices(list(STEPS), list(STEPS.values()), k=16)):
        life.step(name)
    assert life.done[:3] == ["convert ok", "shard ok", "publish ok"]
