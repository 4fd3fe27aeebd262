"""The folders in tests/released, which the first release wrote, and the values that it read from them."""

import hashlib
import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import read_json

RELEASED = Path(__file__).resolve().parents[1] / "released"
PIXEL_FIELDS = ("rgb", "depth", "mask", "mask_visib")


def unpack(archive, folder):
    """Unpack tests/released/`archive`.tar.xz into `folder`, with its file times. Returns its top folder."""
    with tarfile.open(RELEASED / f"{archive}.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    return folder / Path(archive).name


def record_of(rig):
    return read_json(RELEASED / f"format_1/{rig}.json")


def pixel_digest(pixels):
    """The type, the shape and a hash of an image or a stack of masks."""
    digest = hashlib.sha256(np.ascontiguousarray(pixels).tobytes()).hexdigest()[:12]
    return f"{pixels.dtype} {'x'.join(map(str, pixels.shape))} {digest}"


def assert_samples(samples, recorded, without=()):
    """Assert that each recorded sample comes once, with every recorded field but those in `without`."""
    samples = list(samples)
    assert sorted(sample["key"] for sample in samples) == sorted(recorded)
    for sample in samples:
        for name, true in recorded[sample["key"]].items():
            if name in without:
                continue
            place = f"{name} of {sample['key']}"
            if name in PIXEL_FIELDS:
                assert pixel_digest(sample[name]) == true, place
            elif isinstance(sample[name], np.ndarray):
                assert sample[name].ravel().tolist() == pytest.approx(true, abs=1e-9), place
            else:
                assert sample[name] == true, place
