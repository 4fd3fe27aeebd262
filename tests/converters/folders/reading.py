"""Reading a capture's scenes without writing them."""

from bopkit.converters.rigs import frames
from bopkit.model import Options


def survey(stage, measure, items, frames_each=1):
    return list(map(measure, items))


def read(raw, **options):
    """Return the first scene, and all warnings."""
    capture = frames.read(raw, survey, Options(**options))
    scenes = [scene for take in capture.takes for scene in take()]
    return scenes[0], [*capture.warnings, *(warning for scene in scenes for warning in scene.warnings)]


def add_config(raw, text):
    (raw / "capture.toml").write_text(f"{(raw / 'capture.toml').read_text()}{text}\n")


def rename(sequence, **patterns):
    """Move each file of rgb/ and depth/ to the path that a pattern or a function makes of its number."""
    for kind, pattern in patterns.items():
        (sequence / kind).rename(sequence / "old")
        for path in list((sequence / "old").iterdir()):
            new = sequence / (pattern.format if isinstance(pattern, str) else pattern)(int(path.stem))
            new.parent.mkdir(exist_ok=True, parents=True)
            path.rename(new)
        (sequence / "old").rmdir()
