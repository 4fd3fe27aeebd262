"""A sweep's score over exposure and gain, for each brightness."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.errors import BopkitError
from bopkit.scoring.metrics import label
from bopkit.storage.documents import Document
from bopkit.storage.files import replacing

AXES = ("brightness", "exposure", "gain")
_FORMATS = (".png", ".svg", ".pdf")


def new_figure(path: Path, conditions: Sequence[str]) -> Any:
    """Made before scoring, so that nothing is found lacking after it."""
    figure = empty_figure(path)
    if not set(AXES) <= set(conditions):
        raise BopkitError("only a sweep can be plotted", "The split needs brightness, exposure and gain as conditions.")
    return figure


def empty_figure(path: Path) -> Any:
    if path.suffix.lower() not in _FORMATS:
        raise BopkitError("cannot draw this kind of file", f"End its name with one of {', '.join(_FORMATS)}.", path)
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise BopkitError("plots need matplotlib", 'Install bopkit with the extra "plot".') from None
    return Figure(layout="constrained")


def draw(figure: Any, rows: Sequence[Document], path: Path) -> None:
    """Draw `rows`, which are the breakdown by `AXES`."""
    scores = {tuple(row["conditions"].values()): row["scores"] for row in rows}
    manual = [key for key in scores if None not in key]
    if not manual:
        raise BopkitError("the split has no manual settings to plot", "Choose another with --split.")
    levels, exposures, gains = (sorted(set(values)) for values in zip(*manual, strict=True))
    metrics = list(scores[manual[0]])
    figure.set_size_inches(1 + len(levels) * (1 + 0.5 * len(gains)), len(metrics) * (1.2 + 0.35 * len(exposures)))
    for metric, panels in zip(metrics, figure.subplots(len(metrics), len(levels), squeeze=False), strict=True):
        for level, panel in zip(levels, panels, strict=True):
            grid = [
                [scores.get((level, exposure, gain), {}).get(metric, np.nan) for gain in gains]
                for exposure in exposures
            ]
            image = panel.imshow(grid, vmin=0, vmax=1, origin="lower", aspect="auto")
            for (y, x), score in np.ndenumerate(grid):
                panel.text(x, y, f"{score:.2f}", ha="center", va="center", size=8, color="k" if score > 0.6 else "w")
            auto = scores.get((level, None, None), {}).get(metric)
            panel.set_title(f"brightness {level}" + ("" if auto is None else f" (AE {auto:.2f})"), size=10)
            panel.set(xticks=range(len(gains)), xticklabels=gains, xlabel="gain")
            panel.set(yticks=range(len(exposures)), yticklabels=exposures)
        panels[0].set_ylabel("exposure")
        figure.colorbar(image, ax=panels, label=label(metric))
    save(figure, path)


def save(figure: Any, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=150)
