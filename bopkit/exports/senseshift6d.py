"""SenseShift6D's published tree, which the six loaders of its authors read."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.records import camera_summary
from bopkit.bop.view import View
from bopkit.codecs.meshes.obj import encode_obj
from bopkit.codecs.meshes.ply import read_ply
from bopkit.converters.capture.config import CAPTURE_FILE
from bopkit.converters.capture.sequences import SPLIT_NAME, SPLIT_RULE
from bopkit.converters.layouts.senseshift6d.description import describe_tree
from bopkit.converters.rigs.sweep.grids import parse_setting
from bopkit.errors import BopkitError, DataError, some
from bopkit.exports import plain_bop
from bopkit.exports.contents import Files, Original, colour_image, depth_image
from bopkit.exports.detections import CAUTION
from bopkit.exports.plan import Export, ExportedScene, ExportPlan, Part, Selection, Workspace, is_test, mask_files
from bopkit.storage.documents import Document, dumps

_BOXES = "test/test_bboxes/scene_gt_info_bboxes.json"
_PUBLISHED = re.compile(r"(train|test)/[0-9]{6}")  # the importer's names of sequences
_RENDERED = re.compile(r"train_pbr/obj[0-9]{1,6}/[0-9]{1,6}")
_USAGE = (
    "Give this folder to the authors' code in place of SenseShift6D/. For objects, lights or settings of your own, "
    "change its lists as docs/export.md says.\n"
    f"GDRNPP's boxes are in {_BOXES}. {CAUTION}"
)


@dataclass(slots=True)
class _Lit:
    """The scenes that hold the images of one sequence under one light."""

    colours: dict[str, ExportedScene] = field(default_factory=dict)  # by setting
    depths: dict[int, ExportedScene] = field(default_factory=dict)  # by mode

    @property
    def labelled(self) -> ExportedScene:
        """The tree has one set of masks for all depth modes, which is that of the lowest."""
        return self.depths[min(self.depths)] if self.depths else next(iter(self.colours.values()))


@dataclass(frozen=True, slots=True)
class _Share:
    """The poses that one sequence gives to an object's folders."""

    sequence: str
    lights: Mapping[int, _Lit]
    im_ids: Mapping[int, int]  # the tree's, by the dataset's


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    sequences, parts, left_out = _sort_scenes(selection)
    if not sequences:
        hint = "This export is for sensor sweeps. Try --for gdrnpp, zebrapose, gigapose or foundationpose."
        raise BopkitError("there is no sweep to export", hint, selection.store.root)
    warnings = [f"left out {some(left_out)}, since the tree has room only for sweeps and train_pbr"] * bool(left_out)
    tested: dict[int, list[_Share]] = {}
    for (mark, obj_id), found in _by_object(sequences, warnings).items():
        shares = _numbered(f"{mark}/B*/{obj_id - 1:06d}", found, warnings)
        tested |= {obj_id: shares} if mark == "test" else {}
        for light in sorted({light for share in shares for light in share.lights}):
            folder = f"{mark}/B{light}/{obj_id - 1:06d}"
            parts[folder] = partial(_scene_files, folder, obj_id, light, shares)
    view = _any_labelled(next(iter(sequences.values()))).first_view()
    files: Files = {
        layout.camera_file(""): dumps(camera_summary(replace(view.frame(view.shape()), depth_scale=1.0))),
        CAPTURE_FILE: describe_tree(selection.store, list(selection.streams), selection.object_names()).encode(),
    }
    files |= {_BOXES: partial(_boxes, tested)} if tested else {}
    files |= {layout.LICENSE: Original.at(path)} if (path := layout.find_license(selection.store.root)) else {}
    parts |= plain_bop.model_parts(selection, "") | {"tables": partial(dict, files)}
    parts |= {f"obj/{obj_id}": partial(_obj_files, obj_id, mesh) for obj_id, mesh in selection.models().items()}
    return ExportPlan(parts, _USAGE, warnings, caches=("models/models_*.pkl",))


Sequences = Mapping[tuple[str, str], Mapping[int, _Lit]]  # by top folder and name, and then by brightness


def _sort_scenes(selection: Selection) -> tuple[Sequences, dict[str, Part], list[str]]:
    """Return the sequences of the sweeps, the parts for rendered images, and the splits that are neither."""
    sequences: dict[tuple[str, str], dict[int, _Lit]] = defaultdict(lambda: defaultdict(_Lit))
    parts: dict[str, Part] = {}
    left_out = set()
    for split, streams in selection.streams.items():
        stored = selection.store.splits[split]
        mark = stored.manifest.grid.sequences if stored.manifest.grid else "test" if is_test(split) else "train"
        if not SPLIT_NAME.fullmatch(mark):
            raise DataError(f"{mark!r} cannot name a folder", SPLIT_RULE, layout.manifest_file(split), "sequences")
        for stream in streams:
            entry = stored.scenes.get(stream.scene.scene_id)
            sequence = (entry and entry.sequence) or stream.scene.relative_path
            if entry and entry.brightness is not None and (setting := parse_setting(str(entry.conditions["rgb"]))):
                lit = sequences[mark, sequence][entry.brightness]
                lit.colours.setdefault(setting.name, stream)
                if entry.depth_mode is not None:
                    lit.depths.setdefault(entry.depth_mode, stream)
            elif split == "train_pbr":
                folder = sequence if _RENDERED.fullmatch(sequence) else stream.scene.relative_path
                parts[folder] = partial(plain_bop.scene_files, folder, (".jpg", ".png"), {0: stream})
            else:
                left_out.add(split)
    return {key: dict(lights) for key, lights in sequences.items()}, parts, sorted(left_out)


def _any_labelled(lights: Mapping[int, _Lit]) -> ExportedScene:
    return next(iter(lights.values())).labelled


def _by_object(sequences: Sequences, warnings: list[str]) -> dict[tuple[str, int], list[_Share]]:
    """Give each pose to every object in it, since the loaders take a folder's number for its one object."""
    shares = defaultdict(list)
    for (mark, sequence), lights in sequences.items():
        im_ids: dict[int, dict[int, int]] = defaultdict(dict)
        empty = []
        for view in _any_labelled(lights).views():
            empty += [view.im_id] * (not view.gt)
            for pose in view.gt or ():
                im_ids[pose["obj_id"]][view.im_id] = view.im_id
        if 0 in im_ids:
            raise BopkitError("the tree has no folder for an object with the id 0", "Number the objects from 1.")
        warnings += [f"left out image {some(empty)} of {sequence}, in which there is no object"] * bool(empty)
        for obj_id, ids in im_ids.items():
            shares[mark, obj_id].append(_Share(sequence, lights, ids))
    return shares


def _numbered(folder: str, shares: list[_Share], warnings: list[str]) -> list[_Share]:
    """Count the images from 0 if sequences share a folder, or for SAM-6D, which finds a camera by the last digit."""
    first, *others = shares
    if not others:
        lost = [im_id for im_id in first.im_ids if im_id % 10 not in first.im_ids]
        if lost and _PUBLISHED.fullmatch(first.sequence):  # results have to name the published ids
            warnings.append(f"{folder}: SAM-6D will find no camera for image {some(lost)}")
        if not lost or _PUBLISHED.fullmatch(first.sequence):
            return shares
    warnings.append(
        f"{folder}: the images of {some(share.sequence for share in shares)} are numbered anew; "
        "source_sequence and source_im_id in scene_camera.json say where each is from"
    )
    counter = itertools.count()
    return [replace(share, im_ids={im_id: next(counter) for im_id in share.im_ids}) for share in shares]


def _views(stream: ExportedScene, share: _Share) -> Iterator[tuple[int, View]]:
    """Yield the share's views with their ids in the tree."""
    views = {view.im_id: view for view in stream.views() if view.gt}
    if missing := sorted(share.im_ids.keys() - views.keys()):
        hint = "Every folder of the tree needs the same poses, so drop it from all of them."
        raise DataError(f"pose {some(missing)} of {share.sequence} is absent here", hint, stream.scene.path)
    return ((new_id, views[im_id]) for im_id, new_id in share.im_ids.items())


def _indices(view: View, obj_id: int) -> list[int]:
    return [index for index, pose in enumerate(view.gt or ()) if pose["obj_id"] == obj_id]


def _scene_files(folder: str, obj_id: int, light: int, shares: Sequence[_Share]) -> Files:
    files: Files = {}
    tables: dict[str, dict[int, Document | list[Document]]] = {"camera": {}, "gt": {}, "gt_info": {}}
    for share in (share for share in shares if light in share.lights):
        lit, is_renumbered = share.lights[light], len(shares) > 1 or list(share.im_ids) != list(share.im_ids.values())
        for setting, stream in lit.colours.items():
            for im_id, view in _views(stream, share):
                files[f"rgb/{setting}/{im_id:06d}.png"] = colour_image(view, (".png",))[1]
        for mode, stream in lit.depths.items():
            for im_id, view in _views(stream, share):
                if "depth" not in view.images:
                    raise DataError(f"image {view.im_id} has no depth", "Restore it.", view.origin)
                # Several of the loaders take depth for millimetres, whatever depth_scale says.
                depth = depth_image(view, step_mm=1.0)
                files[f"depth/{mode}/{im_id:06d}.png"] = depth
        for im_id, view in _views(lit.labelled, share):
            indices, source = _indices(view, obj_id), {"source_sequence": share.sequence, "source_im_id": view.im_id}
            for kind in layout.MASK_KINDS:
                for place, index in enumerate(indices):
                    files[layout.mask_file(kind, "", im_id, place)] = mask_files(view, kind)[index]
            tables["camera"][im_id] = {**view.camera, "depth_scale": 1.0, **(source if is_renumbered else {})}
            for kind, entries in (("gt", view.gt or []), ("gt_info", view.gt_info or [])):
                tables[kind][im_id] = [entries[index] for index in indices]
    files |= {layout.scene_file(kind, ""): dumps(table) for kind, table in tables.items()}
    return {f"{folder}/{name}": content for name, content in files.items()}


def _boxes(tested: Mapping[int, Sequence[_Share]]) -> Iterator[bytes]:
    """Unlike a detector's, these boxes are not clipped to the image, as the authors' own are not."""
    boxes = {
        f"{obj_id - 1}/{im_id}": [
            {"bbox_est": view.gt_info[index]["bbox_obj"], "obj_id": obj_id, "score": 1.0, "time": 1}
            for index in _indices(view, obj_id)
        ]
        for obj_id, shares in tested.items()
        for share in shares
        for im_id, view in _views(_any_labelled(share.lights), share)
        if view.gt_info
    }
    yield dumps(boxes)


def _obj_files(obj_id: int, path: Path) -> Files:
    """FoundationPose takes its mesh from an OBJ file. It shares the texture of the PLY beside it."""
    files = encode_obj(read_ply(path, appearance=True), layout.model_file(obj_id, ""))
    return {f"models/{name}": data for name, data in files.items()}


EXPORT = Export(_plan)
