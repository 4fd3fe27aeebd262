"""annotate, convert, validate and shard as whole commands, beside bop_toolkit, whose results they must match."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks import sets
from benchmarks.measure import BOPKIT, Timing, median_of, parser, python_call, show, table
from benchmarks.toolkit import Toolkit

# How to build each, its image size, and whether the peer runs too.
SETS = {
    "lmo-10": (partial(sets.lmo, frames=10), (640, 480), True),
    "lmo": (sets.lmo, (640, 480), True),
    "fitting-10": (partial(sets.lmo_fitting, frames=10), (640, 480), True),
    "fitting": (sets.lmo_fitting, (640, 480), True),
    "hd": (sets.hd, (1920, 1080), True),
    "lmo-2000": (partial(sets.lmo, frames=2000), (640, 480), False),
    "lmo-20000": (partial(sets.lmo, frames=20000), (640, 480), False),
}


def compare(ours: Path, theirs: Path) -> str:
    ious = []
    for path in theirs.glob("mask*/*.png"):
        a, b = (cv2.imread(str(root / path.relative_to(theirs)), cv2.IMREAD_GRAYSCALE) > 0 for root in (ours, theirs))
        ious.append((a & b).sum() / union if (union := (a | b).sum()) else 1.0)
    tables = [json.loads((root / "scene_gt_info.json").read_text()) for root in (ours, theirs)]
    pairs = [pair for im_id in tables[0] for pair in zip(tables[0][im_id], tables[1][im_id], strict=True)]
    worst = {key: max(np.abs(np.subtract(a[key], b[key])).max() for a, b in pairs) for key in pairs[0][0]}
    below = sum(iou < 0.995 for iou in ious)
    differences = ", ".join(f"{key} {value:.3g}" for key, value in worst.items())
    overlap = f"IoU mean {np.mean(ious):.5f}, least {min(ious):.4f}, {below} below 0.995"
    return f"{len(ious)} masks: {overlap}; largest differences: {differences}"


def time_set(name: str, data: Path, folder: Path, toolkit: Toolkit) -> str | None:
    build, size, with_peer = SETS[name]
    repeats = 3 if with_peer else 1
    plain, ours, theirs, out = folder / "plain", folder / "ours", folder / "peer/lmo", folder / "out"
    build(data, plain)

    def fresh_copy() -> None:
        shutil.rmtree(ours, ignore_errors=True)
        shutil.copytree(plain, ours)

    def no_output() -> None:
        shutil.rmtree(out, ignore_errors=True)

    peer = toolkit.annotate(shutil.copytree(plain, theirs), size) if with_peer else None
    show(f"{name}: annotate", median_of(repeats, fresh_copy, (*BOPKIT, "annotate", ours)), peer)
    show(
        f"{name}: annotate, Python",
        median_of(repeats, fresh_copy, python_call(f"bopkit.annotate({str(ours)!r})")),
        peer,
    )
    sets.as_raw(plain, folder / "raw")
    show(f"{name}: convert", median_of(repeats, no_output, (*BOPKIT, "convert", folder / "raw", out)), peer)
    show(f"{name}: convert again", median_of(repeats, lambda: None, (*BOPKIT, "convert", folder / "raw", out)))
    show(f"{name}: validate", median_of(repeats, lambda: None, (*BOPKIT, "validate", out)))

    # Both shard the peer's masks, which use PNG's row filters and so take longer to read than ours.
    source = theirs if with_peer else ours
    if with_peer:
        peer = min((toolkit.shard(theirs / "test", folder / f"web{n}", n) for n in (1, 2)), key=lambda t: t.seconds)
    show(f"{name}: shard", median_of(repeats, no_output, (*BOPKIT, "shard", source, out)), peer)
    call = python_call(f"bopkit.shard({str(source)!r}, {str(out)!r})")
    show(f"{name}: shard, Python", median_of(repeats, no_output, call), peer)
    return f"{name}: {compare(ours / sets.SCENE, theirs / sets.SCENE)}" if with_peer else None


def time_long_scene(name: str, frames: int, peer_frames: int, data: Path, folder: Path, toolkit: Toolkit) -> str:
    """Time `annotate` on more frames than there is time to give the peer, whose rate comes from the first of them."""
    build, peer_s = SETS[name][0], []
    for count in (1, peer_frames):  # so that its start-up is counted once
        build(data, root := folder / f"peer-{count}/lmo", count)
        peer_s.append(toolkit.annotate(root, (640, 480)).seconds)
    per_frame_s = (peer_s[1] - peer_s[0]) / (peer_frames - 1)
    peer, ours = Timing(peer_s[0] + per_frame_s * (frames - 1)), folder / "ours"

    build(data, plain := folder / "plain", frames)

    def fresh_set() -> None:
        shutil.rmtree(ours, ignore_errors=True)
        shutil.copytree(plain, ours, copy_function=os.link)
        os.sync()  # or the disk would be busy with the set while it is timed

    for job, command in (
        ("", (*BOPKIT, "annotate", ours)),
        (", Python", python_call(f"bopkit.annotate({str(ours)!r})")),
    ):
        show(f"{name}-{frames}: annotate{job}", median_of(3, fresh_set, command), peer)
    return f"The peer's time for {frames} frames is worked out from {per_frame_s * 1000:.0f} ms each on {peer_frames}"


def main() -> None:
    arguments = parser(__doc__)
    Toolkit.add_arguments(arguments)
    arguments.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS)[:6])
    arguments.add_argument("--long", type=int, metavar="FRAMES", help="also annotate this many LM-O frames")
    arguments.add_argument("--long-set", choices=("lmo", "fitting"), default="lmo")
    arguments.add_argument("--peer-frames", type=int, default=100, help="how many of those give the peer's rate")
    options = arguments.parse_args()
    toolkit = Toolkit(options.toolkit.resolve(), options.toolkit_python)
    with table(options.scratch) as scratch:
        agreements = [time_set(name, options.data, scratch / name, toolkit) for name in options.sets]
        if options.long:
            long = options.long_set, options.long, options.peer_frames
            agreements.append(time_long_scene(*long, options.data, scratch / "long", toolkit))
    print("", *filter(None, agreements), sep="\n")


if __name__ == "__main__":
    main()
