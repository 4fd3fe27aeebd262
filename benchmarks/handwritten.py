"""Each piece of plumbing that bopkit has its own code for, beside the library that could replace it."""

import io
import tarfile
import timeit
from collections.abc import Callable
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from benchmarks.measure import parser, table
from bopkit.codecs import png, tiff
from bopkit.codecs.images import decode_image
from bopkit.codecs.meshes.ply import read_ply
from bopkit.geometry.diameter import diameter
from bopkit.geometry.masks import Mask
from bopkit.shards import tar

Call = Callable[[], object]


def best_ms(call: Call) -> float:
    timer = timeit.Timer(call)
    count, _ = timer.autorange()
    return min(timer.repeat(3, count)) / count * 1e3


def hull_diameter(points: np.ndarray) -> float:
    hull = points[ConvexHull(points).vertices]
    return max(cdist(part, hull).max() for part in np.array_split(hull, 1 + len(hull) // 500))


def with_tarfile(members: dict[str, bytes]) -> None:
    with tarfile.open(fileobj=io.BytesIO(), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(f"key.{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def from_tarfile(data: bytes) -> None:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for entry in archive:
            archive.extractfile(entry).read()


def jobs(lmo: Path) -> dict[tuple[str, str], tuple[Call, Call]]:
    colour, depth = (min(lmo.glob(f"test/*/{kind}/*.png")) for kind in ("rgb", "depth"))
    rgb, steps = (decode_image(path.read_bytes(), path) for path in (colour, depth))
    pixels = cv2.circle(np.zeros(steps.shape, np.uint8), (300, 200), 40, 255, -1)
    mask = Mask.from_pixels(pixels > 0)
    rgb_png, mask_png, depth_tiff = png.encode(rgb), png.encode_mask(mask), tiff.encode(steps)
    members = {"rgb.png": rgb_png, "depth.png": depth.read_bytes(), **{f"{n}.json": bytes(2000) for n in range(5)}}
    packed = tar.pack("key", members) + tar.END
    ply = min(lmo.glob("models/*.ply"))
    vertices, ball = read_ply(ply).vertices_mm, np.asarray(trimesh.creation.icosphere(5).vertices)

    def with_opencv(data: bytes) -> Call:
        return lambda: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)

    return {
        ("write a colour PNG", "OpenCV"): (lambda: png.encode(rgb), lambda: cv2.imencode(".png", rgb)),
        ("read it", "OpenCV"): (lambda: png.decode(rgb_png), with_opencv(rgb_png)),
        ("write a mask's PNG", "OpenCV"): (lambda: png.encode_mask(mask), lambda: cv2.imencode(".png", pixels)),
        ("read that", "OpenCV"): (lambda: png.decode_mask(mask_png), with_opencv(mask_png)),
        ("read depth from a zstd TIFF", "libtiff"): (
            lambda: decode_image(depth_tiff, depth),
            lambda: imagecodecs.tiff_decode(depth_tiff),
        ),
        ("read an LM-O mesh", "trimesh"): (lambda: read_ply(ply), lambda: trimesh.load(ply, process=False)),
        ("pack a sample", "tarfile"): (lambda: tar.pack("key", members), lambda: with_tarfile(members)),
        ("unpack it", "tarfile"): (lambda: tar.unpack("key", packed[: -len(tar.END)]), lambda: from_tarfile(packed)),
        ("the mesh's diameter", "SciPy"): (lambda: diameter(vertices), lambda: hull_diameter(vertices)),
        (f"that of a ball of {len(ball):,} vertices", "SciPy"): (lambda: diameter(ball), lambda: hull_diameter(ball)),
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    with table(options.scratch, "job | bopkit, ms | library | its ms | ratio"):
        for (job, library), calls in jobs(options.data / "bop/lmo").items():
            ours, theirs = map(best_ms, calls)
            print(f"| {job} | {ours:.3g} | {library} | {theirs:.3g} | {theirs / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
