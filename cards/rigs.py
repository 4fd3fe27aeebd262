"""The card's sections for sweeps and for egocentric recordings."""

from collections.abc import Collection
from statistics import median
from typing import Any

from bopkit.bop.description import SceneEntry
from bopkit.cards.facts import Facts
from bopkit.cards.markdown import section, table
from bopkit.errors import counted

_RESIDUALS = {"residual_mm": "position (mm)", "residual_deg": "rotation (degrees)"}


def sweep(facts: Facts) -> str:
    rows = []
    for name, listing in facts.listings.items():
        if grid := listing.grid:
            axes: list[list[Any]] = [grid.brightness, grid.rgb, grid.depth_mode]
            settings = len(grid.brightness) * len(grid.rgb) * max(1, len(grid.depth_mode))
            frames = {scene.sequence or scene.scene_id: scene.samples for scene in listing.scenes}
            values = (", ".join(map(str, axis)) or None for axis in axes)
            rows.append([name, *values, grid.within, settings, sum(frames.values())])
    header = ["split", "brightness (%)", "colour settings", "depth modes", "part of", "combinations", "views"]
    text = (
        "Each view was held still and captured under every combination of its split's settings, so those samples "
        "share their poses. Each combination of a sequence is one scene. `AE` is automatic exposure, and a setting "
        "such as `E156G48` gives the exposure and the gain."
    )
    return section("## Sensor and light sweep", text, table(header, rows, text_columns=5)) if rows else ""


def ego(facts: Facts) -> str:
    scenes = _scenes(facts)
    if not (facts.is_ego and scenes):
        return ""
    takes, frames = _recorded(scenes)
    text = f"{counted(frames, 'frame')} in {counted(takes, 'take')}, from a head-worn camera."
    if any("undist" in split.sensors for split in facts.manifest.splits.values()):
        text += " The camera `undist` is a pinhole version of the same frames, which count once here."
    return section("## Egocentric recordings", text)


def takes_and_frames(facts: Facts, condition: str, values: Collection[object]) -> tuple[int, int]:
    """Count the takes and frames of the scenes that have one of these values."""
    described = ((split, scene) for split, scene in _scenes(facts) if condition in scene.conditions)
    return _recorded([(split, scene) for split, scene in described if scene.conditions[condition] in values])


def alignment(facts: Facts) -> str:
    fits = [scene.extras["alignment"] for _, scene in _scenes(facts) if "alignment" in scene.extras]
    rows = []
    for key, label in _RESIDUALS.items():
        if values := [fit[key] for fit in fits if isinstance(fit.get(key), int | float)]:
            rows.append([label, len(values), f"{median(values):.2f}", f"{max(values):.2f}"])
    text = (
        "The root mean square difference, in each scene, between the camera's final track and the headset's motion "
        "capture poses. This is the residual of a fit and not the accuracy of the labels: it leaves out any error "
        "in where the camera and the objects sit on their markers."
    )
    return section("### Alignment", text, table(["residual", "scenes", "median", "largest"], rows)) if rows else ""


def _scenes(facts: Facts) -> list[tuple[str, SceneEntry]]:
    return [(name, scene) for name, listing in facts.listings.items() for scene in listing.scenes]


def _recorded(scenes: list[tuple[str, SceneEntry]]) -> tuple[int, int]:
    takes = {(split, scene.sequence or scene.scene_id) for split, scene in scenes}
    return len(takes), sum(scene.samples for _, scene in scenes)
