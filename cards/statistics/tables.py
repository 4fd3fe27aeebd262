"""The statistics as rows, which the card and `info` both show. An empty cell is None."""

from typing import Any

from bopkit.cards.markdown import condition_text
from bopkit.cards.statistics.summing import Amounts, DatasetStatistics

MOST_VALUES = 32  # of one condition
_Rows = list[dict[str, Any]]


def camera_rows(statistics: DatasetStatistics) -> _Rows:
    return [
        {
            "camera": camera["sensor"] or "main",
            "model": camera["model"],
            "resolution": f"{camera['width']} x {camera['height']}" if camera["width"] else None,
            **{
                name: " to ".join(dict.fromkeys(f"{value:.1f}" for value in ends))
                for name, ends in camera["intrinsics"].items()
            },
        }
        for camera in statistics["cameras"]
    ]


def split_rows(statistics: DatasetStatistics) -> _Rows:
    named = list(statistics["splits"].items())
    if len(named) > 1 and statistics["total"]:
        named.append(("all splits", statistics["total"]))
    return [{"split": name, **_cells(amounts)} for name, amounts in named]


def condition_rows(statistics: DatasetStatistics) -> _Rows:
    """A condition with a value for nearly every take, such as a date, would only list the takes."""
    names = [row["condition"] for row in statistics["conditions"]]
    shown = {name for name in set(names) if names.count(name) <= MOST_VALUES}
    return [
        {"condition": row["condition"], "value": condition_text(row["value"]), **_timing(row)}
        for row in statistics["conditions"]
        if row["condition"] in shown
    ]


def _cells(amounts: Amounts) -> dict[str, Any]:
    return {
        "frames": amounts["frames"],
        "distinct poses": amounts["poses"],
        "colour images": amounts["colour_images"] or None,
        "depth images": amounts["depth_images"] or None,
        **_timing(amounts),
    }


def _timing(amounts: Amounts) -> dict[str, str | None]:
    minutes, speeds = (
        amounts["minutes"],
        {"camera": amounts["camera_speed_m_s"], "objects": amounts["object_speed_m_s"]},
    )
    return {
        "minutes": None if minutes is None else format(minutes, ",.1f" if minutes >= 1 else ".2g"),
        **{f"{name} (m/s)": None if speed is None else f"{speed:.2f}" for name, speed in speeds.items()},
    }
