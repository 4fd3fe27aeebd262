"""Bringing the model-made masks of a capture up to date."""

import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec import structs

from bopkit.codecs import png
from bopkit.codecs.images import displayable
from bopkit.converters.capture.config import require_config
from bopkit.converters.capture.masks.model_made import (
    MaskFolder,
    PosedPicture,
    image_check,
    is_incomplete,
    mask_folders,
    object_boxes,
    rejections,
)
from bopkit.converters.capture.masks.own import require_place_for_masks
from bopkit.converters.capture.masks.records import (
    MaskEntry,
    MaskMatch,
    SegmentedFrame,
    append_record,
    recorded_files,
    write_records,
)
from bopkit.converters.registry import known_layout, load_rig
from bopkit.converters.survey import DirectSurvey
from bopkit.errors import BopkitError
from bopkit.geometry.mesh import Mesh
from bopkit.labelling.segmenting import DEFAULT_MODEL
from bopkit.labelling.segmenting.prompting import SamAnswer, rendered_masks, visible_parts
from bopkit.labelling.segmenting.sam import Sam, public_name
from bopkit.model import Options
from bopkit.storage.executor import Progress
from bopkit.storage.files import StrPath, list_names, remove, write_bytes
from bopkit.storage.output import locked


@dataclass(frozen=True, slots=True)
class SegmentSummary:
    """What `segment` did. Each count is of instances in frames, and a sweep's pose counts as one frame.

    Attributes:
        written: The masks that this run made.
        up_to_date: The masks that an earlier run made, and that still hold.
        own: The masks that you supplied or edited, which were left alone.
        rejected: The masks that strayed from the render. They are not kept, so `convert` renders those instances.
        warnings: Sentences that name the rejected masks.
    """

    written: int
    up_to_date: int
    own: int
    rejected: int
    warnings: list[str]


def segment(
    raw: StrPath, *, model: StrPath = DEFAULT_MODEL, stride: int = 1, progress: Progress | None = None
) -> SegmentSummary:
    """Write a mask of what is visible of each posed object into its sequence's masks/, for `convert` to use.

    `raw` is the folder that holds capture.toml. `model` is the name of a SAM 2.1 model on the Hugging Face Hub, or a
    folder that holds one. `stride` takes the frames that `convert` takes with the same stride. A repeat makes only
    what is missing or outdated, and never changes a mask that you supplied or edited.
    """
    raw = Path(raw)
    if stride < 1:
        raise BopkitError(f"the stride is {stride}", "Give 1 or more.")
    config = require_config(raw)
    if known_layout(raw, config):
        hint = "`segment` works on the rigs frames, sweep and ego; see docs/convert.md for their folders."
        raise BopkitError("this is another project's layout", hint, raw)
    with locked(raw):
        options = Options(settling_check=False, stride=stride)
        capture = load_rig(config.values["rig"]).read(raw, DirectSurvey(progress), options)
        meshes, boxes_mm = {one.obj_id: one.mesh for one in capture.objects}, object_boxes(capture.objects)
        maker, warnings = _MaskMaker(str(model), meshes, progress or (lambda stage, done, total: None)), []
        for take in capture.takes:
            for folder in mask_folders(take(), boxes_mm):
                warnings += rejections(folder.path, maker.update(folder))
    counts = maker.counts
    return SegmentSummary(counts["written"], counts["up_to_date"], counts["own"], counts["rejected"], warnings)


class _MaskMaker:
    def __init__(self, model: str, meshes: Mapping[int, Mesh], progress: Progress) -> None:
        self._name, self._meshes, self._progress = public_name(model), meshes, progress
        self._sam: Callable[[], Sam] = cache(lambda: Sam(model))  # a run with nothing to do needs none
        self.counts: Counter[str] = Counter()

    def update(self, folder: MaskFolder) -> list[PosedPicture]:
        """Segment the folder's pictures that are due, and return all of them as they are then."""
        pictures = list(folder.pictures)
        due = [number for number, picture in enumerate(pictures) if self._is_due(folder.path, picture)]
        if due:
            slot = pictures[0].slot
            require_place_for_masks(slot.sequence, slot.sensor)
            self._sam()  # so that a run without a model writes nothing
            write_records(folder.path, folder.records.values())  # without a line that a kill has cut short
            taken = {name.lower() for name in (*list_names(folder.path), *recorded_files(folder.records))}
            stage = f"Segmenting {slot.sequence.name} {slot.sensor}".strip()
            for done, number in enumerate(due):
                self._progress(stage, done, len(due))
                pictures[number] = self._segment(folder, pictures[number], taken)
            self._progress(stage, len(due), len(due))
            write_records(folder.path, folder.records.values())
        for before, picture in zip(folder.pictures, pictures, strict=True):
            for instance, entry in zip(picture.instances, picture.match.entries, strict=True):
                assert entry is not None
                if instance.mask_visib or entry.is_edited(folder.path):
                    self.counts["own"] += 1
                elif entry.file or entry.problem:
                    self.counts["rejected" if entry.problem else "up_to_date" if picture is before else "written"] += 1
        return pictures

    def _is_due(self, folder: Path, picture: PosedPicture) -> bool:
        is_current = picture.record and picture.record.model == self._name and picture.match.is_current
        return not is_current or is_incomplete(folder, picture)

    def _segment(self, folder: MaskFolder, picture: PosedPicture, taken: set[str]) -> PosedPicture:
        """Make one picture's masks, and add its record to the folder's. `taken` has the names that are in use."""
        slot, path = picture.slot, folder.path
        edited = {row: entry for row, entry in enumerate(picture.match.entries) if entry and entry.is_edited(path)}
        answers = self._answers(picture, edited)
        # In this order, a kill never leaves a file that the record does not know, or that it takes for an edit.
        for old in picture.record.instances if picture.record else ():
            if old.file and not old.is_edited(path):
                remove(path / old.file)
                taken.discard(old.file.lower())
        entries, files = [], {}
        for row, (instance, corners_px) in enumerate(zip(picture.instances, picture.corners_px, strict=True)):
            mask, problem = answers.get(row, SamAnswer(None))
            has_own = bool(instance.mask_visib)
            entry = MaskEntry(instance.obj_id, corners_px.round(2).tolist(), problem=problem, had_own_mask=has_own)
            if row in edited:
                entry = structs.replace(edited[row], corners_px=entry.corners_px)
            elif mask:
                names = (f"{slot.stem}_{number}.png" for number in itertools.count(row))
                taken.add(name := next(name for name in names if name not in taken))
                files[name] = png.encode_mask(mask)
                entry = structs.replace(entry, file=name, checksum=zlib.crc32(files[name]))
            entries.append(entry)
        folder.records[slot.stem] = SegmentedFrame(slot.stem, self._name, image_check(slot), entries)
        append_record(path, folder.records[slot.stem])
        for name, data in files.items():
            write_bytes(path / name, data)
        return picture._replace(record=folder.records[slot.stem], match=MaskMatch([*entries], True))

    def _answers(self, picture: PosedPicture, edited: Mapping[int, MaskEntry]) -> dict[int, SamAnswer]:
        rows = [row for row, instance in enumerate(picture.instances) if not instance.mask_visib and row not in edited]
        if not rows:
            return {}
        rendered = rendered_masks(picture.slot, picture.instances, self._meshes)
        rgb = displayable(picture.slot.image.pixels())
        return dict(visible_parts(self._sam().masks, rgb, {row: rendered[row] for row in rows}))
