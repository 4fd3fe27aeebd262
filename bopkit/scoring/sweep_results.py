"""Results as SenseShift6D's authors write them, with the published scene number and a column for each setting."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from bopkit.bop.description import SWEEP_AXES
from bopkit.errors import DataError
from bopkit.geometry.arrays import Ints
from bopkit.store.split import StoredSplit

SETTING_COLUMNS = ("brightness", "rgb_sensor", "depth_sensor")
_PUBLISHED_SEQUENCE = re.compile(r"(?:train|test)/([0-9]{6})")  # as the importer names a published scene


def scenes_of_settings(split: StoredSplit, numbers: Ints, settings: Mapping[str, Sequence[str]], source: str) -> Ints:
    """Find the split's scene for each row, or -1 if it has none with that number and setting."""
    matches = {scene.sequence: _PUBLISHED_SEQUENCE.fullmatch(scene.sequence or "") for scene in split.scenes.values()}
    published = {sequence: int(match[1]) for sequence, match in matches.items() if match}
    if not split.is_sweep or len(published) < len(matches):
        raise DataError(
            f"with {', '.join(SETTING_COLUMNS)}, scene_id is a number of SenseShift6D's download, "
            f"and {split.name} was not converted from that",
            "Convert the download and score on the result, or give this split's own scene ids without these columns.",
            source,
        )
    scene_ids = {
        (published[scene.sequence], *_plain(*map(scene.conditions.get, SWEEP_AXES))): scene_id
        for scene_id, scene in split.scenes.items()
    }
    rows = zip(numbers.tolist(), *(settings[name] for name in SETTING_COLUMNS), strict=True)
    return np.array([scene_ids.get((number, *_plain(*cells)), -1) for number, *cells in rows], np.int64)


def _plain(brightness: object, rgb: object, depth_mode: object) -> tuple[str, ...]:
    """Make B25, 25 and 25.0 alike. A sweep without depth has the default mode."""
    level, mode = (str(value).upper().removeprefix("B").removesuffix(".0") for value in (brightness, depth_mode or 0))
    return level.lstrip("0"), str(rgb).upper(), mode
