"""Making exports, and reading them without bopkit."""

import tarfile

import numpy as np
from PIL import Image

import bopkit

ODD_NAMES = ['no: "x"\n- {y}', "''' + str(1 / 0) + '''\\ é", "yes"]


def converted(rig, folder):
    rig.write_capture(folder / "raw")
    bopkit.convert(folder / "raw", folder / "made", workers=1)
    return folder / "made"


def export(root, target, **options):
    return bopkit.export(root, target, workers=1, **options)


def pixels(path):
    return np.asarray(Image.open(path))


def only_scene(root, split="test"):
    (scene,) = (root / split).iterdir()
    return scene


def samples(folder):
    found = {}
    for path in folder.glob("shard-*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                key, _, name = member.name.partition(".")
                found.setdefault(key, {"shard": int(path.stem[6:])})[name] = tar.extractfile(member).read()
    return found
