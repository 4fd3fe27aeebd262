"""Checks of masks and gt_info against the renders of one image's poses: whose they are, and that they agree."""

from dataclasses import replace

from bopkit.checks.findings import finding
from bopkit.checks.pixels import FEWEST_PIXELS, whole_box
from bopkit.checks.poses.evidence import Evidence, Sighting
from bopkit.checks.poses.misfits import as_mask, box_misfit, mask_misfit, visible_misfit
from bopkit.checks.registry import Checks, Findings
from bopkit.checks.subjects import CameraStream
from bopkit.geometry.masks import Mask


def _misfit(kind: str, sighting: Sighting, rendered: Mask) -> float:
    if kind == "gt_info":
        return box_misfit(whole_box(sighting.info), rendered)
    return (mask_misfit if kind == "mask" else visible_misfit)(sighting.masks[kind], rendered)


class RenderedView:
    """An image's evidence beside renders of its poses."""

    def __init__(self, stream: CameraStream, view: Evidence) -> None:
        self.stream, self.view = stream, view
        self.masks = {index: as_mask(patch, view.camera) for index, patch in view.patches.items()}
        # For each kind of label that is in another order than the poses: a label's index, and that of its pose.
        kinds = ("mask", "mask_visib", "gt_info")
        self.misplaced = {kind: pair for kind in kinds if (pair := self._find_misplaced(kind))}

    def _find_misplaced(self, kind: str) -> tuple[int, int] | None:
        masks = self.masks
        holders = [seen for seen in self.view.posed if kind in seen.masks or kind == "gt_info"]
        if len(holders) < 2:
            return None
        misfits = {seen.index: _misfit(kind, seen, masks[seen.index]) for seen in holders}
        if len(wrong := [seen for seen in holders if misfits[seen.index] > 0.2]) < 2:
            return None
        # A pose that takes another's label has lost its own, unless its own says nothing.
        takers = [index for index, misfit in misfits.items() if not misfit <= 0.05]
        pairs = [(seen.index, pose) for seen in wrong for pose in takers if _misfit(kind, seen, masks[pose]) < 0.1]
        labels, poses = {label for label, _ in pairs}, {pose for _, pose in pairs}
        return pairs[0] if len(labels) >= max(2, len(wrong) / 2) and len(poses) >= 2 else None

    def trusted(self) -> Evidence:
        """Give the evidence without the labels that are in another order than the poses."""
        if not self.misplaced:
            return self.view
        doubted = {"gt_info", *self.misplaced}
        return replace(
            self.view, sightings=[replace(seen, supplied=seen.supplied - doubted) for seen in self.view.sightings]
        )


render_check = Checks[RenderedView](first_only=True)


@render_check
def labels_are_in_the_order_of_poses(rendered: RenderedView) -> Findings:
    if rendered.misplaced:
        stream, im_id = rendered.stream, rendered.view.stored.im_id
        kind, (label, pose) = next(iter(rendered.misplaced.items()))
        path = stream.file(kind) if kind == "gt_info" else f"{stream.folder(kind)}/{im_id:06d}_{label:06d}.png"
        message = f"{' and '.join(rendered.misplaced)} {label} of image {im_id} fits pose {pose}"
        yield finding("label-order", path, message)


@render_check
def gt_info_describes_the_masks(rendered: RenderedView) -> Findings:
    """Where a pose does not fit its mask either, the diagnosis says why."""
    for sighting in rendered.view.sightings:
        drawn, kind = rendered.masks.get(sighting.index), "mask" if "mask" in sighting.masks else "gt_info"
        if not (info := sighting.info) or (drawn is not None and not _misfit(kind, sighting, drawn) < 0.1):
            continue
        whole, visible, stated = sighting.masks.get("mask"), sighting.masks.get("mask_visib"), info["px_count_visib"]
        path, pointer = rendered.stream.file("gt_info"), f"/{rendered.view.stored.im_id}/{sighting.index}"
        if whole and _misfit("gt_info", sighting, whole) > 0.3:
            message = f"the box is {info['bbox_obj']}, but the mask starts at {whole.window[:2]}"
            yield finding("stale-gt-info", path, message, [f"{pointer}/bbox_obj"])
        elif visible and not _has_area(visible, stated):
            # EgoXtreme is published without mask_visib, so its gt_info was not made from the one that is derived.
            counts_hidden = rendered.stream.protocol == "egoxtreme" and whole and _has_area(whole, stated)
            code = "gt-info-without-occlusion" if counts_hidden and visible.area < stated else "stale-gt-info"
            message = f"{stated:,.0f} visible pixels are stated, but mask_visib has {visible.area:,}"
            yield finding(code, path, message, [f"{pointer}/px_count_visib"])


def _has_area(mask: Mask, stated: float) -> bool:
    return abs(mask.area - stated) <= max(FEWEST_PIXELS, 0.1 * stated)
