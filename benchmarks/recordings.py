"""Converting each recording's layout, beside the same files in rgb/, depth/ and camera_poses/."""

import shutil
from functools import partial

from benchmarks import measure
from tests.support import recordings

# The plain sequence gets these files, so that both sides decode the same formats.
SAME_FILES = {"stray": ("rgb.mp4", "rgb", "mm"), "record3d": ("depth", "depth", "m")}
WRITERS = recordings.WRITERS | recordings.BAG_WRITERS
UNCOMPRESSED = "ros-db3-raw"


def write_plain_twin(name, raw, plain, walk):
    settings = recordings.write_plain(plain / "take", walk)
    if name in SAME_FILES:
        entry, replaced, unit = SAME_FILES[name]
        shutil.rmtree(plain / "take" / replaced)
        (shutil.copytree if entry == replaced else shutil.copy)(raw / "take" / entry, plain / "take" / entry)
        settings = settings.replace('depth = "mm"', f'depth = "{unit}"')
    if name == UNCOMPRESSED:
        for entry in ("rgb", "depth"):
            shutil.rmtree(plain / "take" / entry)
        recordings.save_images(plain / "take", walk, "rgb/{}.ppm", "depth/{}.pgm")
    recordings.write_capture(plain, settings)


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[60], help="try 60 600")
    parser.add_argument("--width", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--python", action="store_true", help="call bopkit.convert, and not the command")
    arguments = parser.parse_args()
    with measure.table(arguments.scratch, "layout | as it is | in plain folders | added") as scratch:
        out = scratch / "out"

        def timed(raw):
            call = measure.python_call(f"bopkit.convert({str(raw)!r}, {str(out)!r})")
            command = call if arguments.python else (*measure.BOPKIT, "convert", raw, out)
            return measure.median_of(arguments.repeats, partial(shutil.rmtree, out, ignore_errors=True), command)

        for count in arguments.frames:
            walk, plain = recordings.film(recordings.orbit(count, 120), arguments.width).noisy(0.002), {}
            for name in arguments.only:
                raw, twin = scratch / f"{name}-{count}", name if name in (*SAME_FILES, UNCOMPRESSED) else ""
                recordings.write_capture(raw, WRITERS[name](raw / "take", walk))
                if twin not in plain:
                    write_plain_twin(name, raw, scratch / f"plain-{twin}-{count}", walk)
                    plain[twin] = timed(scratch / f"plain-{twin}-{count}")
                ours = timed(raw)
                added = ours.seconds / plain[twin].seconds - 1
                print(f"| {name}, {count} frames | {ours} | {plain[twin]} | {added:+.0%} |", flush=True)
                shutil.rmtree(raw)


if __name__ == "__main__":
    main()
