"""Random lives of a dataset, from its capture to the Hub. LIVES=2000 gives the long form.

Any command may refuse. But after each step nothing private or personal is public, no id or split has moved,
no edit is lost, and no stale label is shipped.
"""

import json
import os
import random
import shutil
from itertools import product

import numpy as np
import pytest
import trimesh
from PIL import Image

import bopkit
from tests.support import edit_json, output_files, read_json
from tests.support.sweeps import save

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
MORE_STEPS = STEPS | {"start_afresh": 2, "export": 2, "correct_pose": 1, "annotate": 2}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Use .content=:DeprecationWarning")]


class Life:
    """Each take's distance has digits of its own, by which its poses are found in any file."""

    config, steps = CONFIG, STEPS

    def __init__(self, root, rng, hub):
        self.root, self.rng, self.hub = root, rng, hub
        self.raw, self.dataset, self.shards = root / "raw", root / "dataset", root / "shards"
        self.rows, self.distances_mm = [], {}  # of sequences.csv, and by sequence
        self.ids, self.splits = {}, {}  # by take and conditions, and by take
        self.edits, self.done, self.is_stale = {}, [], False
        self.raw.mkdir()
        (self.raw / "capture.toml").write_text(self.config)
        trimesh.creation.box((200, 100, 80)).export(self.raw / "box.ply")
        for split in ("train", "train", "test"):
            self.add(split)

    def add(self, split=None):
        number = len(self.distances_mm)
        name = f"{self.rng.choice('acdxyz')}{number}"
        self.distances_mm[name] = 500.015625 + 3 * number
        self.record(self.raw / name, number)
        poses = "".join(f"{frame},box,{9 * frame},0,{self.distances_mm[name]},0,0,0,1\n" for frame in range(2))
        (self.raw / name / "poses.csv").write_text(f"frame,object,tx,ty,tz,qx,qy,qz,qw\n{poses}")
        self.rows.insert(self.rng.randint(0, len(self.rows)), [name, self.mark(split)])
        self.save_rows()

    def record(self, folder, number, pictures="rgb"):
        for frame in range(2):
            pixels = np.random.default_rng([number, frame]).integers(0, 255, (24, 32, 3), np.uint8)
            save(folder / pictures / f"{frame}.png", pixels)

    def mark(self, split):
        return split or self.rng.choice(["train", "test"])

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
        row = self.rng.choice(self.rows)
        row[1] = self.splits[self.distances_mm[row[0]]] = "test"
        self.save_rows()

    def mark_private(self):
        (self.raw / "capture.toml").write_text(f'private_splits = ["test"]{self.config}')

    def edit(self):
        if paths := sorted(self.dataset.glob("*/*/rgb/*.png")):
            if (path := self.rng.choice(paths)).stat().st_nlink > 1:
                path.unlink()
            Image.new("RGB", (32, 24), (len(self.done), 0, 0)).save(path)
            self.edits[path] = path.read_bytes()

    def correct_pose(self):
        if paths := sorted(self.dataset.glob("*/*/scene_gt.json")):
            x_mm = 50 + len(self.done)
            edit_json(path := self.rng.choice(paths), lambda poses: poses["0"][0]["cam_t_m2c"].__setitem__(0, x_mm))
            self.edits[path], self.is_stale = path.read_bytes(), True

    def start_afresh(self):
        """Go on in new folders, as on another machine."""
        bopkit.init(self.raw, ids_from=self.dataset)
        self.convert(fresh := self.root / f"dataset{len(self.done)}")
        self.dataset, self.shards, self.is_stale = fresh, self.root / f"shards{len(self.done)}", False
        self.shard()

    def dangle(self):
        folder = self.raw / self.rng.choice(self.rows)[0]
        away, before = folder.rename(self.root / "away"), output_files(self.dataset).keys()
        folder.symlink_to(self.root / "unmounted")
        with pytest.raises(bopkit.BopkitError):
            self.convert()
        assert output_files(self.dataset).keys() == before
        folder.unlink()
        away.rename(folder)

    def convert(self, out=None):
        bopkit.convert(self.raw, out := out or self.dataset, workers=1)
        for split in ("train", "test"):
            for take, scene in self.scenes(out, split):
                conditions = [scene["conditions"].get(name) for name in ("brightness", "depth_mode")]
                assert self.ids.setdefault((take, *conditions), scene["scene_id"]) == scene["scene_id"], self.done
                assert self.splits.setdefault(take, split) == split, self.done
        assert len(self.ids) == len(set(self.ids.values())), "an id has passed to another take"

    def annotate(self):
        bopkit.annotate(self.dataset, workers=1)
        self.is_stale = False

    def export(self):
        folder = bopkit.export(self.dataset, self.rng.choice(["yolo", "gigapose", "gdrnpp"]), workers=1).folder
        self.assert_clean(output_files(folder).values(), self.dataset)
        assert not self.is_stale, self.done
        assert not (self.is_private(self.dataset) and list(folder.glob("*/labels/test/*"))), self.done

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
        assert not self.is_stale, self.done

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
        return [(self.distances_mm[scene["sequence"]], scene) for manifest in manifests for scene in manifest["scenes"]]

    def is_private(self, folder):
        return "test" in read_json(folder / "dataset_info.json")["private_splits"]

    def assert_clean(self, paths, described_by):
        is_private = self.is_private(described_by)
        hidden = [json.dumps(take).encode() for take, _ in self.scenes(described_by, "test")]
        for path in paths:
            data = path.read_bytes()
            assert not [secret for secret in (*PERSONAL, *hidden * is_private) if secret in data], (path, self.done)

    def step(self, name):
        self.done.append(name)
        try:
            getattr(self, name)()
            self.done[-1] += " ok"
        except bopkit.BopkitError as refusal:
            self.done[-1] += f" refused: {refusal}"
        assert all(path.is_file() and path.read_bytes() == data for path, data in self.edits.items()), self.done


class SeededLife(Life):
    """Each take's split is dealt."""

    config, steps = f"{CONFIG}splits = {{ ratios = {{ train = 0.6, test = 0.4 }} }}", MORE_STEPS

    def mark(self, split):
        return ""

    def hold_out(self):
        """Ask for more takes in the test split, which only new ones may give."""
        path, self.config = self.raw / "capture.toml", self.config.replace("0.6, test = 0.4", "0.2, test = 0.8")
        path.write_text(path.read_text().replace("0.6, test = 0.4", "0.2, test = 0.8"))


class SweepLife(Life):
    """Each light gives a take two scenes, which share their pictures."""

    config = '\nrig = "sweep"' + CONFIG.replace('pose = "mm"', 'pose = "mm", depth = "mm"')
    steps, lights = MORE_STEPS | {"add_light": 1, "edit_in_place": 1}, (50,)

    def record(self, folder, number):
        face_mm = 460 + 3 * number  # where the box is, since publish refuses poses that miss the depth
        for light in self.lights:
            super().record(folder, number, f"B{light}/rgb/AE")
            for mode, frame in product(range(2), repeat=2):
                save(folder / f"B{light}/depth/{mode}/{frame}.png", np.full((24, 32), face_mm + mode, np.uint16))

    def add_light(self):
        self.lights = (*self.lights, self.lights[-1] // 2)
        for name, _ in self.rows:
            shutil.copytree(self.raw / name / "B50", self.raw / name / f"B{self.lights[-1]}")

    def edit_in_place(self):
        if paths := [path for path in sorted(self.dataset.glob("*/*/rgb/*.png")) if path.stat().st_nlink > 1]:
            before = (path := self.rng.choice(paths)).read_bytes()
            path.chmod(0o644)
            Image.new("RGB", (32, 24)).save(path)
            with pytest.raises(bopkit.BopkitError):
                self.rng.choice([self.convert, self.shard, self.export, self.merge])()
            assert path.read_bytes() != before
            path.write_bytes(before)


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("LIVES", "12"))), RENAMED_AND_EDITED}))
def test_a_life_leaks_loses_and_renumbers_nothing(seed, tmp_path, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    life = (Life, SeededLife, SweepLife)[seed % 3](tmp_path, rng := random.Random(seed), hub)
    for name in ("convert", "shard", "publish", *rng.choices(list(life.steps), list(life.steps.values()), k=16)):
        life.step(name)
    assert life.done[:3] == ["convert ok", "shard ok", "publish ok"]
