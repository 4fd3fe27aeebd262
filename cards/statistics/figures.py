"""The figures, as SVG. That needs no plotting library and no font, and is the same bytes on every machine."""

import math
from collections.abc import Iterator, Mapping
from html import escape

from bopkit.cards.markdown import condition_text
from bopkit.cards.statistics.coverage import AZIMUTHS, ELEVATIONS, Histogram, PoseCoverage
from bopkit.errors import counted

ConditionCounts = Mapping[str, Mapping[object, Mapping[str, int]]]  # samples by condition, value and split
FIGURES = {  # by file, what each shows
    "viewpoints.svg": "Where the camera is, as seen from the objects",
    "distance.svg": "Distance from the camera to the objects",
    "visibility.svg": "Visible share of the objects",
    "conditions.svg": "Samples under each condition",
}
_WIDTH, _HEIGHT = 480, 280
_LEFT, _TOP, _RIGHT, _BOTTOM = 72, 40, 456, 232  # of the plot
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#777777")  # Okabe and Ito's
_MOST_CONDITIONS, _MOST_VALUES, _LONGEST_LABEL = 12, 12, 16
_ROW = 16


def draw_figures(coverage: PoseCoverage, conditions: ConditionCounts) -> dict[str, bytes]:
    """Draw those of `FIGURES` for which there is something to show."""
    unit = "sampled pose" if coverage["is_sampled"] else "pose"
    distances, shares = coverage["distance_mm"], coverage["visib_fract"]
    drawn = (
        distances and (_HEIGHT, _viewpoints(coverage["viewpoints"], unit)),
        distances and (_HEIGHT, _bars(distances, 1, "distance (mm)", unit)),
        shares and (_HEIGHT, _bars(shares, 100, "visible (%)", unit)),
        _conditions(conditions) if conditions else None,
    )
    return {name: _svg(title, *parts) for (name, title), parts in zip(FIGURES.items(), drawn, strict=True) if parts}


def _svg(title: str, height: int, shapes: Iterator[str]) -> bytes:
    size = f'width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">',
        _box(0, 0, _WIDTH, height, "#fff"),
        _text(16, 18, title, "start", ' font-size="13" font-weight="bold"'),
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines).encode()


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def _text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    """`y` is the middle of the line."""
    plain = escape("".join(filter(str.isprintable, words)))
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}"{style}>{plain}</text>'


def _axis_names(across: str, up: str) -> Iterator[str]:
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 32, across)
    yield _text(-(_TOP + _BOTTOM) / 2, 14, up, style=' transform="rotate(-90)"')


def _tick(share: float, label: str) -> str:
    x = _LEFT + share * (_RIGHT - _LEFT)
    return _box(x - 0.5, _BOTTOM, 1, 4, "#444") + _text(x, _BOTTOM + 13, label)


def _round_values(least: float, most: float, smallest_step: float) -> list[float]:
    """Choose up to seven values for an axis, in steps of 1, 2 or 5."""
    rough = max((most - least) / 6, smallest_step)
    step = next(step for digit in (1, 2, 5, 10) if (step := digit * 10.0 ** math.floor(math.log10(rough))) >= rough)
    return [number * step for number in range(math.ceil(least / step), math.floor(most / step) + 1)]


def _bars(histogram: Histogram, scale: float, across: str, unit: str) -> Iterator[str]:
    counts, least, most = histogram["counts"], scale * histogram["edges"][0], scale * histogram["edges"][-1]
    width, per_pose = (_RIGHT - _LEFT) / len(counts), (_BOTTOM - _TOP) / max(counts)
    for value in _round_values(0, max(counts), 1):
        yield _box(_LEFT, _BOTTOM - value * per_pose - 0.5, _RIGHT - _LEFT, 1, "#ddd" if value else "#444")
        yield _text(
            _LEFT - 5, _BOTTOM - value * per_pose, f"{value / 1000:,g}k" if value >= 1e5 else f"{value:,g}", "end"
        )
    for number, count in enumerate(counts):
        height = max(1, count * per_pose) if count else 0  # so that a few outliers show
        yield _box(_LEFT + number * width + 0.5, _BOTTOM - height, width - 1, height, _COLOURS[0])
    for value in _round_values(least, most, 1e-3):
        yield _tick((value - least) / (most - least), f"{value:,g}")
    yield from _axis_names(across, f"{unit}s")


def _shade(share: float) -> str:
    light, dark = (198, 219, 239), (8, 48, 107)
    return "#" + bytes(round(low + share * (high - low)) for low, high in zip(light, dark, strict=True)).hex()


def _viewpoints(grid: list[list[int]], unit: str) -> Iterator[str]:
    width, height, most = (_RIGHT - _LEFT) / AZIMUTHS, (_BOTTOM - _TOP) / ELEVATIONS, max(map(max, grid))
    for row, counts in enumerate(grid):
        for column, count in enumerate(counts):
            colour = _shade(count / most) if count else "#f4f4f4"
            yield _box(_LEFT + column * width + 0.5, _TOP + row * height + 0.5, width - 1, height - 1, colour)
    for azimuth in range(-180, 181, 90):
        yield _tick(azimuth / 360 + 0.5, f"{azimuth}°")
    for elevation in (90, 30, 0, -30, -90):
        y = _TOP + (1 - math.sin(math.radians(elevation))) / 2 * (_BOTTOM - _TOP)
        yield _text(_LEFT - 5, y, f"{elevation}°", "end")
    yield from _axis_names(
        f"azimuth from the model's x axis (darkest: {counted(most, unit)})", "elevation towards its z axis"
    )


def _short(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _conditions(conditions: ConditionCounts) -> tuple[int, Iterator[str]]:
    """Draw a bar for each value, in a colour for each split. Returns the figure's height too."""
    splits = sorted({split for values in conditions.values() for samples in values.values() for split in samples})
    colours = {split: _COLOURS[number % len(_COLOURS)] for number, split in enumerate(splits)}
    shapes, left, y = [], 132, _TOP
    for number, split in enumerate(splits):
        x, y = 16 + number % 4 * 114, _TOP + number // 4 * _ROW
        shapes += [_box(x, y - 5, 10, 10, colours[split]), _text(x + 14, y, _short(split), "start")]
    for condition, values in list(conditions.items())[:_MOST_CONDITIONS]:
        totals = {value: sum(samples.values()) for value, samples in values.items()}
        shown = set(sorted(totals, key=lambda value: -totals[value])[:_MOST_VALUES])
        title = condition + f" (the {len(shown)} most frequent of {len(values):,})" * (len(values) > len(shown))
        shapes.append(_text(16, y := y + _ROW + 6, title, "start", ' font-weight="bold"'))
        for value in filter(shown.__contains__, values):
            start = float(left)
            shapes.append(_text(left - 6, y := y + _ROW, _short(condition_text(value)), "end"))
            for split, samples in sorted(values[value].items()):
                width = samples / max(totals.values()) * (_RIGHT - 48 - left)
                shapes.append(_box(start, y - 6, width, 12, colours[split]))
                start += width
            shapes.append(_text(start + 5, y, f"{totals[value]:,}", "start"))
    if len(conditions) > _MOST_CONDITIONS:
        shapes.append(_text(16, y := y + _ROW + 6, f"and {len(conditions) - _MOST_CONDITIONS:,} more", "start"))
    return y + _ROW + 4, iter(shapes)
