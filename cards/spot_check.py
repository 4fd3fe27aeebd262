"""The card's section on the check of labels by eye."""

from collections import Counter
from collections.abc import Mapping

from bopkit.cards.markdown import condition_text, section, table
from bopkit.storage.documents import Document

_MOST_VALUES = 12  # of one condition; label_accuracy.json has them all


def named_parts(figures: Document, object_names: Mapping[int, str]) -> list[tuple[str, Document]]:
    """List the figures of the whole, and of each object, split and condition that is not the whole again."""
    values = Counter(part["name"] for part in figures["conditions"])
    names = {str(obj_id): name for obj_id, name in object_names.items()}
    parts = [
        *((names.get(key) or f"object {key}", part) for key, part in figures["objects"].items()),
        *((f"split {name}", part) for name, part in figures["splits"].items()),
        *(
            (f"{part['name']} = {condition_text(part['value'])}", part)
            for part in figures["conditions"]
            if values[part["name"]] <= _MOST_VALUES
        ),
    ]
    return [("all", figures["overall"]), *(pair for pair in parts if pair[1]["clicks"] < figures["overall"]["clicks"])]


def reprojection(accuracy: Document, object_names: Mapping[int, str]) -> str:
    if not (figures := accuracy.get("spot_check")):
        return ""
    clicks, on_page = int(figures["overall"]["clicks"]), int(figures["clicks_on_page"])
    ways = {"clicked with the labels hidden": on_page, "supplied by a program": clicks - on_page}
    ways["skipped"] = int(figures["skipped"])
    text = (
        "The distance from keypoints in a random sample of frames to where the poses put them, through each frame's "
        f"own camera. Keypoints {'; '.join(f'{way}: {count:,}' for way, count in ways.items() if count)}. "
        "The sample gives each set of conditions an equal share. "
        "On a symmetric object, the nearest place that looks the same counts. The figures include the error of marking."
    )
    rows = [
        [
            name,
            *(int(part[key]) for key in ("frames", "clicks")),
            *(f"{part[key]:.2f}" for key in ("mean_px", "median_px")),
            f"{part['mean_percent']:.2f}%",
        ]
        for name, part in named_parts(figures, object_names)
    ]
    header = ["part", "frames", "keypoints", "mean, px", "median, px", "mean, of the diagonal"]
    return section("### Reprojection error of keypoints", text, table(header, rows), _offset(figures))


def _offset(figures: Document) -> str:
    fit = figures.get("time_offset", {}).get("overall", {})
    if "offset_ms" not in fit:
        return ""
    return (
        f"The labels fit these keypoints best when taken {abs(fit['offset_ms']):.1f} ± {fit['uncertainty_ms']:.1f} ms "
        f"{'earlier' if fit['offset_ms'] < 0 else 'later'} (95% interval)."
    )
