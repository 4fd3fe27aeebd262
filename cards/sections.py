"""The card's text: what the dataset holds, how its labels were made and checked, and how to load and cite it."""

import json
import re
from collections import Counter
from collections.abc import Collection
from statistics import median
from typing import Any, Final

from tqdm import tqdm

from bopkit.bop.description import SceneEntry
from bopkit.cards import datasheet
from bopkit.cards.facts import Facts
from bopkit.cards.info import condition_counts
from bopkit.cards.markdown import as_code, as_paragraphs, as_text, condition_text, fill, joined, section, table
from bopkit.cards.metadata import hub_splits, tar_pattern
from bopkit.cards.spot_check import reprojection
from bopkit.cards.statistics.tables import MOST_VALUES
from bopkit.errors import counted, some
from bopkit.shards.manifest import PREVIEW, CheckResult
from bopkit.storage.documents import Document

_TOTALS: Final = ("samples", "instances", "size_bytes")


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
        datasheet.release(facts),
        preview if PREVIEW in facts.manifest.files else "",
    )


def contents(facts: Facts) -> str:
    return joined(
        datasheet.collection(facts),
        _splits(facts),
        sweep(facts),
        ego(facts),
        _conditions(facts),
        _objects(facts),
        datasheet.statistics(facts),
        _units(facts),
    )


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
    return section("## Splits", table(header, rows, text_columns=4), note, datasheet.splitting(facts))


def _telling_title(name: str, title: str) -> str | None:
    """Return the title, or None if it only spells out the name."""
    plain_name, plain_title = (
        re.sub(r"[\W_]", "", text.lower()).replace("validation", "val") for text in (name, title)
    )
    return None if plain_title == plain_name else title


def _conditions(facts: Facts) -> str:
    splits = facts.counts["splits"]
    rows = []
    for condition, values in condition_counts(facts.counts).items():
        order = list(values)
        shown = [(condition_text(value), [value]) for value in order[:MOST_VALUES]]
        if rest := order[MOST_VALUES:]:
            shown.append((f"{len(rest):,} more", rest))
        for text, grouped in shown:
            samples = sum((Counter(values[value]) for value in grouped), Counter[str]())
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
        datasheet.use(facts),
        section("## Licence", as_paragraphs(facts.about.license or "") or "The authors have not stated a licence."),
        section("## Citation", citation and as_code(citation, "bibtex" if citation.startswith("@") else "text")),
        section("## Credits", as_paragraphs(facts.about.credits)),
    )


_DIFFERENCES = {
    "mean_mm": "mean",
    "std_mm": "standard deviation",
    "mean_abs_mm": "mean absolute",
    "median_abs_mm": "median absolute",
}


def labels(facts: Facts) -> str:
    by_eye = reprojection(facts.accuracy, {entry.id: entry.name for entry in facts.about.objects})
    measured = joined(by_eye, _depth_fit(facts), _mask_fit(facts))
    return joined(
        "## Labels",
        _method(facts),
        measured or "The dataset has no measurement of its labels' accuracy.",
        alignment(facts),
        _validation(facts.manifest.validation),
        datasheet.evaluation(facts),
    )


def _method(facts: Facts) -> str:
    made = facts.about.labels
    stated = {"Poses": made.poses, "Masks": made.masks, "Images": made.images}
    lines = [f"- {kind}: {as_text(text)}" for kind, text in stated.items() if text]
    if made.visibility_delta_mm is not None and {"depth", "mask_visib"} <= facts.fields:
        lines.append(f"- Tolerance for visibility against the captured depth: {made.visibility_delta_mm:g} mm")
    return "\n".join(lines) or "The dataset does not say how its labels were made."


def _parts(facts: Facts, measured: Document) -> list[tuple[str, Document]]:
    names = {str(entry["id"]): entry["name"] for entry in facts.counts["objects"]}
    objects = [(names.get(obj_id) or f"object {obj_id}", part) for obj_id, part in measured["objects"].items()]
    return [("all objects", measured["overall"]), *(objects if len(objects) > 1 else ())]


def _depth_fit(facts: Facts) -> str:
    main, modes = facts.accuracy.get("depth"), facts.accuracy.get("depth_by_mode", [])
    if main and "brightness" in main:
        main = {**main, "depth_mode": f"{main['depth_mode']}, at {main['brightness']}% light"}
    modes = [main, *modes] if main and main not in modes else modes
    rows = [
        [name, mode["depth_mode"], int(part["pixels"]), _left_out(part), *(f"{part[key]:.2f}" for key in _DIFFERENCES)]
        for mode in modes
        for name, part in _parts(facts, mode)
    ]
    text = (
        "Captured minus rendered depth, in millimetres, over the pixels that have both and differ by at most 50 mm. "
        "The share that differs by more is left out; occluders cause that, but so do wrong poses. "
        "The figures include the sensor's own noise and bias."
    )
    header = ["object", "depth mode", "pixels", "left out", *_DIFFERENCES.values()]
    return section("### Fit to the depth images", text, table(header, rows)) if rows else ""


def _left_out(part: Document) -> str:
    return f"{part['share_left_out']:.1%}" if "share_left_out" in part else "not recorded"


def _mask_fit(facts: Facts) -> str:
    if not (masks := facts.accuracy.get("supplied_masks")):
        return ""
    rows = [[name, int(part["masks"]), f"{part['mean_iou']:.3f}"] for name, part in _parts(facts, masks)]
    text = "The overlap between the masks that came with the capture and those rendered from the poses."
    return section("### Fit to the supplied masks", text, table(["object", "masks", "mean IoU"], rows))


def _validation(result: CheckResult | None) -> str:
    if result is None:
        return ""
    found = [
        f"{counted(len(codes), 'kind')} of {severity} ({as_text(', '.join(codes))})"
        for severity, codes in (("error", result.errors), ("warning", result.warnings))
        if codes
    ]
    outcome = " and ".join(found) or "no errors or warnings"
    scope = "That check covers the annotations and the file listings"
    scope += (
        f", and holds rendered poses against the images. {result.poses}"
        if result.poses
        else ", but not whether the poses fit the images."
    )
    return section("## Validation", f"When the shards were written, bopkit found {outcome} in the dataset. {scope}")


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
    else:
        text += ' `bopkit.load(..., camera="undist")` makes a pinhole version of them as it reads.'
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
