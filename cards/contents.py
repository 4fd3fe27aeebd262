"""The card's account of what the dataset holds, and of how to load and cite it."""

import json
import re
from collections import Counter, defaultdict
from typing import Final

from tqdm import tqdm

from bopkit.bop.conditions import numbers_first
from bopkit.cards.facts import Facts
from bopkit.cards.markdown import as_code, as_paragraphs, as_text, condition_text, fill, joined, section, table
from bopkit.cards.metadata import hub_splits, tar_pattern
from bopkit.cards.rigs import ego, sweep, takes_and_frames
from bopkit.errors import counted, some
from bopkit.shards.manifest import PREVIEW

_TOTALS: Final = ("samples", "instances", "size_bytes")
_MOST_VALUES = 32  # of one condition


def about(facts: Facts) -> str:
    splits, objects = facts.counts["splits"].values(), facts.counts["objects"]
    samples, poses, size = (sum(split[key] for split in splits) for key in _TOTALS)
    labelled = f", with {counted(poses, 'pose')} of {counted(len(objects), 'object')}" if poses else ""
    summary = f"A 6D object pose dataset: {counted(samples, 'sample')} in {counted(len(splits), 'split')}{labelled}"
    caption = "Samples with their labels. For a pinhole camera, each object's x, y and z axes are red, green and blue."
    preview = joined(f"![Samples of the dataset]({PREVIEW})", caption if poses else "")
    return joined(
        f"# {as_text(facts.about.name)}",
        as_paragraphs(facts.about.description),
        f"{summary} ({tqdm.format_sizeof(size, 'B')}).",
        preview if PREVIEW in facts.manifest.files else "",
    )


def contents(facts: Facts) -> str:
    return joined(_splits(facts), sweep(facts), ego(facts), _conditions(facts), _objects(facts), _units(facts))


def _splits(facts: Facts) -> str:
    rows = []
    for name, split in facts.counts["splits"].items():
        rows.append(
            [
                name,
                _telling_title(name, split["title"]),
                ", ".join(facts.manifest.splits[name].fields),
                ", ".join(sensor or "main" for sensor in split["sensors"]) if any(split["sensors"]) else None,
                split["scenes"],
                split["samples"],
                "private" if name in facts.private else split["instances"] if split["annotated_samples"] else "none",
                split["shards"],
                tqdm.format_sizeof(split["size_bytes"], "B"),
            ]
        )
    header = ["split", "title", "images", "cameras", "scenes", "samples", "poses", "shards", "size"]
    note = "A sample is one camera's view of one frame."
    if facts.private:
        note += " A private split has its images and cameras here, and its ground truth is withheld."
    return section("## Splits", table(header, rows, text_columns=4), note)


def _telling_title(name: str, title: str) -> str | None:
    """Return the title, or None if it only spells out the name."""
    plain_name, plain_title = (
        re.sub(r"[\W_]", "", text.lower()).replace("validation", "val") for text in (name, title)
    )
    return None if plain_title == plain_name else title


def _conditions(facts: Facts) -> str:
    splits = facts.counts["splits"]
    found: dict[str, dict[object, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for name, split in splits.items():
        for condition, entries in split["conditions"].items():
            for entry in entries:
                found[condition][entry["value"]][name] += entry["samples"]
    rows = []
    for condition, values in found.items():
        order = sorted(values, key=numbers_first)
        shown = [(condition_text(value), [value]) for value in order[:_MOST_VALUES]]
        if rest := order[_MOST_VALUES:]:
            shown.append((f"{len(rest):,} more", rest))
        for text, grouped in shown:
            samples = sum((values[value] for value in grouped), Counter[str]())
            recorded = takes_and_frames(facts, condition, set(grouped)) if facts.is_ego else (None, None)
            rows.append([condition, text, *map(samples.get, splits), *recorded])
    text = f"Samples in each split{', and the takes and frames that they come from' if facts.is_ego else ''}:"
    header = ["condition", "value", *splits, "takes", "frames"]
    return section("## Conditions", text, table(header, rows, text_columns=2)) if rows else ""


def _objects(facts: Facts) -> str:
    splits = [name for name, split in facts.counts["splits"].items() if split["annotated_samples"]]
    models = {int(obj_id): model for obj_id, model in facts.models.items()}
    rows = []
    for entry in facts.counts["objects"]:
        model = models.get(entry["id"], {})
        symmetries = " and ".join(kind for kind in ("discrete", "continuous") if model.get(f"symmetries_{kind}"))
        diameter = f"{model['diameter']:.1f}" if "diameter" in model else None
        rows.append(
            [str(entry["id"]), entry["name"], symmetries or None, diameter, *map(entry["instances"].get, splits)]
        )
    header = ["id", "name", "symmetries", "diameter (mm)", *(f"poses in {name}" for name in splits)]
    return section("## Objects", table(header, rows, text_columns=3))


def _units(facts: Facts) -> str:
    members = [split.members for split in facts.manifest.splits.values()]
    notes = {
        "Depth is z, not distance along the ray: the stored value times `depth_scale`. 0 means no measurement.": (
            "depth" in facts.fields
        ),
        "`mask` is an object's whole outline and `mask_visib` its visible part, as uncompressed COCO run lengths.": (
            bool({"mask", "mask_visib"} & facts.fields)
        ),
        "A camera with `cam_model` is not a pinhole: project with that model, and not with a `cam_K`.": any(
            "cam_model" in types.get("camera.json", ()) for types in members
        ),
    }
    return fill("units.md") + "\n".join(f"- {note}" for note, applies in notes.items() if applies)


def loading(facts: Facts) -> str:
    names, splits = hub_splits(facts.manifest), facts.manifest.splits
    counts = facts.counts["splits"]
    shown = max(splits, key=lambda name: (counts[name]["instances"] > 0, "train" in name.lower()))
    quoted = {"split": shown, "hub_split": names[shown], "pattern": f"./{tar_pattern(shown)}"}
    notes = [fill("loading.md", **{key: json.dumps(value, ensure_ascii=False) for key, value in quoted.items()})]
    if renamed := [f"{name} is {hub}" for name, hub in names.items() if name != hub]:
        notes.append(f"In `datasets`, {as_text(', '.join(renamed))}.")
    if grouped := [name for name, split in splits.items() if split.grouped]:
        notes.append(
            f"In {as_text(some(grouped, 30))}, `datasets` and webdataset give one row for each pose and brightness, "
            "with each colour setting (`rgb.SETTING`) and depth mode (`depth.MODE`) once. `scenes.json` lists the "
            "samples of a row. bopkit gives them one by one."
        )
    if any({"rgb.tiff", "depth.tiff"} & {_unlabelled(name) for name in entry.members} for entry in splits.values()):
        notes.append("Lossless images are TIFF with zstd compression, which Pillow and tifffile read.")
    return joined(*notes)


def _unlabelled(member: str) -> str:
    return f"{member.partition('.')[0]}.{member.rpartition('.')[2]}"


def terms(facts: Facts) -> str:
    citation = facts.about.citation
    return joined(
        section("## Licence", as_paragraphs(facts.about.license or "") or "The authors have not stated a licence."),
        section("## Citation", citation and as_code(citation, "bibtex" if citation.startswith("@") else "text")),
        section("## Credits", as_paragraphs(facts.about.credits)),
    )
