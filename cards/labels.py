"""The card's account of how the labels were made, measured and checked."""

from bopkit.cards.facts import Facts
from bopkit.cards.markdown import as_text, joined, section, table
from bopkit.cards.rigs import alignment
from bopkit.errors import counted
from bopkit.shards.manifest import QuickCheck
from bopkit.storage.documents import Document

_DIFFERENCES = {
    "mean_mm": "mean",
    "std_mm": "standard deviation",
    "mean_abs_mm": "mean absolute",
    "median_abs_mm": "median absolute",
}


def labels(facts: Facts) -> str:
    measured = joined(_depth_fit(facts), _mask_fit(facts))
    return joined(
        "## Labels",
        _method(facts),
        measured or "The dataset has no measurement of its labels' accuracy.",
        alignment(facts),
        _validation(facts.manifest.validation),
    )


def _method(facts: Facts) -> str:
    made = facts.about.labels
    lines = [f"- {kind}: {as_text(text)}" for kind, text in (("Poses", made.poses), ("Masks", made.masks)) if text]
    if made.visibility_delta_mm is not None and {"depth", "mask_visib"} <= facts.fields:
        lines.append(f"- Tolerance for visibility against the captured depth: {made.visibility_delta_mm:g} mm")
    return "\n".join(lines) or "The dataset does not say how its labels were made."


def _parts(facts: Facts, measured: Document) -> list[tuple[str, Document]]:
    names = {str(entry["id"]): entry["name"] for entry in facts.counts["objects"]}
    objects = [(names.get(obj_id) or f"object {obj_id}", part) for obj_id, part in measured["objects"].items()]
    return [("all objects", measured["overall"]), *(objects if len(objects) > 1 else ())]


def _depth_fit(facts: Facts) -> str:
    modes = facts.accuracy.get("depth_by_mode") or filter(None, [facts.accuracy.get("depth")])
    rows = [
        [name, mode["depth_mode"], int(part["pixels"]), *(f"{part[key]:.2f}" for key in _DIFFERENCES)]
        for mode in modes
        for name, part in _parts(facts, mode)
    ]
    text = (
        "Captured minus rendered depth, in millimetres, over the pixels that have both and differ by at most 50 mm. "
        "The figures include the sensor's own noise and bias."
    )
    header = ["object", "depth mode", "pixels", *_DIFFERENCES.values()]
    return section("### Fit to the depth images", text, table(header, rows)) if rows else ""


def _mask_fit(facts: Facts) -> str:
    if not (masks := facts.accuracy.get("supplied_masks")):
        return ""
    rows = [[name, int(part["masks"]), f"{part['mean_iou']:.3f}"] for name, part in _parts(facts, masks)]
    text = "The overlap between the masks that came with the capture and those rendered from the poses."
    return section("### Fit to the supplied masks", text, table(["object", "masks", "mean IoU"], rows))


def _validation(result: QuickCheck | None) -> str:
    if result is None:
        return ""
    found = [
        f"{counted(len(codes), 'kind')} of {severity} ({as_text(', '.join(codes))})"
        for severity, codes in (("error", result.errors), ("warning", result.warnings))
        if codes
    ]
    outcome = " and ".join(found) or "no errors or warnings"
    return section(
        "## Validation",
        f"When the shards were written, `bopkit validate --quick` found {outcome} in the dataset. That check covers "
        "the annotations and the file listings. It does not open the images or the meshes, or test whether the "
        "poses fit them.",
    )
