"""Small valid inputs, and ways to have them read, for the tests that damage or inflate them."""

import numpy as np

import bopkit
from bopkit.shards import index, tar
from bopkit.shards.manifest import SplitEntry, TarEntry, index_file

PIXELS = np.random.default_rng(0).integers(0, 2, (9, 12, 3), np.uint8) * 255


def read_index(root, data, samples=2):
    entry = SplitEntry(samples=samples, sensors=[""], fields=[], members={}, shards=[TarEntry("a", samples, "")])
    return list(index.read_index(data, entry, root / index_file("test")))


def kept_listing(folder):
    """A tar that another tool might have written, and the file in which its listing is kept."""
    (folder / "a.tar").write_bytes(b"".join(tar.pack(f"1_{im_id}", {"rgb.png": b"1"}) for im_id in (7, 8)) + tar.END)
    assert bopkit.open(folder).split().size == 2
    (kept,) = (path for path in (folder / "cache").rglob("*") if path.is_file())
    return kept
