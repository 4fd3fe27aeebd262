"""From mistakes to findings: what each is, how to mend its source, and the command that writes a corrected copy."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bopkit.bop import layout
from bopkit.bop.places import Place
from bopkit.checks.findings import command_line, finding_in_files
from bopkit.checks.poses.confirmation import Mistake
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import CameraStream, DatasetFiles
from bopkit.errors import some

_UNITS = {
    1000: "in metres",
    10: "in centimetres",
    0.001: "1000 times too large",
    0.1: "10 times too large",
}
_INCHES = ("25.4 times too large", "in inches")
_MOST_PLACES = 200  # in a command
_MOST_PICTURES = 4
_FEW_SCENES = 3  # which are listed even if they are a whole split


class _Advice(NamedTuple):
    code: str
    cause: str
    remedy: str
    in_capture: str = ""  # the same for the capture that the dataset was converted from


def _numbers(values: Sequence[float]) -> str:
    return f"({', '.join(f'{value:g}' for value in values)})"


def _advice(name: str, value: Any, names: Mapping[int, str]) -> _Advice | None:
    """Word one part of a correction."""
    match name:
        case "mesh":
            key = "correct `model` under [units] in capture.toml, or `unit` under the object"
            code = "mesh-units" if value in _UNITS else "mesh-scale"
            cause = _UNITS.get(value) or f"{1 / value:.3g} times the size of the object in the images"
            return _Advice(
                code, f"the mesh is {cause}", f"Multiply its vertices by {value:g}.", key * (value in _UNITS)
            )
        case "mesh_axes":
            axes = ", ".join("-" * (axis < 0) + "xyz"[abs(axis) - 1] for axis in value)
            remedy, key = (
                f"Replace each vertex (x, y, z) by ({axes}).",
                "do that to the object's `model` in capture.toml",
            )
            return _Advice("mesh-axes", "the mesh's axes are not those of its poses", remedy, key)
        case "mesh_origin":
            remedy, key = (
                f"Add {_numbers(value)} mm to its vertices.",
                "do that to the object's `model` in capture.toml",
            )
            return _Advice("mesh-origin", "the mesh's origin is not that of its poses", remedy, key)
        case "swap":
            cause = "the labels of {} and {} have each other's id".format(*map(names.get, value))
            return _Advice(
                "swapped-objects", cause, "Exchange the two ids.", "check their `id` and `model` in capture.toml"
            )
        case "delay":
            which = (
                f"{'next' if value > 0 else 'previous'} one"
                if abs(value) == 1
                else f"one {abs(value)} {'later' if value > 0 else 'earlier'}"
            )
            key = "check the frame names in poses.csv, or `time_offset_ms` in sequences.csv"
            return _Advice(
                "frame-offset",
                f"each image fits the poses of the {which}",
                "Pair images and labels by name, not by order.",
                key,
            )
        case "normalised":
            return _Advice("scaled-rotation", "cam_R_m2c has a scale in it", "Divide it by that scale.")
        case "wxyz" | "xyzw":
            cause = f"the quaternions were in the order {', '.join(name)}, and were read in the other"
            key = f"name the columns of poses.csv {','.join('q' + axis for axis in name)}"
            return _Advice("quaternion-order", cause, "Make the rotations again from the quaternions.", key)
        case "translation":
            key = "correct `pose` under [units] in capture.toml"
            return _Advice(
                "translation-units",
                f"cam_t_m2c is {_UNITS.get(value) or _INCHES[value > 1]}",
                f"Multiply it by {value:g}.",
                key,
            )
        case "transposed":
            key = "transpose the rotations in poses.csv, or the `*_T_model` in capture.toml"
            return _Advice("transposed-rotation", "cam_R_m2c is transposed", "Write it row by row.", key)
        case "inverted":
            remedy = "Invert them: R becomes Rᵀ, and t becomes -Rᵀt."
            key = "change `direction`, or for camera_poses/ `camera`, under [poses] in capture.toml"
            return _Advice("inverted-pose", "the poses go from camera to model", remedy, key)
        case "opengl":
            cause, key = (
                "the poses are for a camera with y up and z backward",
                "change `axes` under [poses] in capture.toml",
            )
            return _Advice(
                "opengl-axes", cause, "Negate the second and third rows of each model-to-camera R and t.", key
            )
        case "offset":
            remedy = (
                f"Turn them by {_numbers(value[3:])} degrees about"
                if value[3:]
                else f"Move them by {_numbers(value)} mm along"
            )
            cause = "the poses are all off alike, as when they are for another camera of the rig"
            return _Advice(
                "pose-offset", cause, f"{remedy} the camera's axes.", "check the camera's calibration in capture.toml"
            )
        case "intrinsics":
            remedy = "Multiply fx and cx by {:.4g}, and fy and cy by {:.4g}.".format(*value)
            return _Advice(
                "intrinsics-size",
                "the intrinsics are for images of another size",
                remedy,
                "do that under [camera] in capture.toml",
            )
        case "z_buffer":
            cause = "the depth images hold a z-buffer, with its planes at about {:.0f} and {:.0f} mm".format(*value)
            return _Advice("depth-not-metric", cause, "Have the renderer write z in millimetres.")
        case "wrapped":
            key = "write the depth in coarser steps, and give them as `depth` under [units] in capture.toml"
            return _Advice(
                "wrapped-depth", "the depth has overflowed its 16 bits", "Store it with a larger depth_scale.", key
            )
        case "depth":
            unit = {1000: " (metres)", 10: " (centimetres)"}.get(round(value), "")
            off = f"{value:.4g} times too small{unit}" if value > 1 else f"{1 / value:.4g} times too large"
            key = "correct `depth` under [units] in capture.toml"
            return _Advice("depth-scale", f"the depth comes out {off}", f"Multiply depth_scale by {value:.4g}.", key)
        case "distance":
            remedy = "Divide each value by sqrt(1 + ((x - cx) / fx)² + ((y - cy) / fy)²)."
            return _Advice("depth-is-distance", "the depth images hold distance along the ray, not z", remedy)
    return None


def name_mistakes(dataset: DatasetFiles, mistakes: Sequence[Mistake], repair: tuple[str, ...]) -> Findings:
    """A mistake in a mesh is found at that mesh, and any other at the scene file that has to change."""
    names = {obj_id: stream.object_name(obj_id) for stream in dataset.streams[:1] for obj_id in dataset.models}
    groups: dict[tuple[str, str], list[tuple[Mistake, _Advice]]] = {}
    for mistake in mistakes:
        for name, value in mistake.correction.parts().items():
            if advice := _advice(name, value, names):
                # Each mesh has numbers of its own; the mistake is still one.
                groups.setdefault((advice.code, "" if name.startswith("mesh_") else advice.remedy), []).append(
                    (mistake, advice)
                )
    for (code, _), group in groups.items():
        (first, advice), blamed = group[0], [part for mistake, _ in group for part in mistake.blamed]
        message, hint = f"{advice.cause}: {first.evidence}", [advice.remedy]
        if code.startswith("mesh-"):
            obj_ids = dict.fromkeys(obj_id for mistake, _ in group for obj_id in mistake.obj_ids)
            paths = [f"{dataset.main_models}/{dataset.models[obj_id].name}" for obj_id in obj_ids]
            message = f"{some([names[obj_id] for obj_id in first.obj_ids], 3)}: {message}"
        else:
            kind = "camera" if "depth" in code or code == "intrinsics-size" else "gt"
            paths = list(dict.fromkeys(part.measured.stream.file(kind) for part in blamed))
        found = finding_in_files(code, paths, message)
        measured, rows, places = blamed[0]
        if places is not None:
            row = measured.worst_first(rows)[0]
            where = f"{names[measured.obj_ids[row]]} in image {measured.im_ids[row]}" + (
                f" and {rows.sum() - 1:,} more" if rows.sum() > 1 else ""
            )
            found = replace(found, pointer=measured.pointers(rows)[0], message=f"{where}: {message}")
        if dataset.is_converted and advice.in_capture:
            hint.append(f"To mend the capture, {advice.in_capture}.")
        if repair:
            hint.append(f"For a corrected copy, run: {command_line(repair)}")
        elif any(not part.measured.is_whole for part in blamed):
            hint.append(
                "`bopkit validate --full` finds every frame that has it, and gives the command for a corrected copy."
            )
        shown = (
            frame
            for part in blamed[:_MOST_PICTURES]
            for frame in part.measured.pictures(part.rows & ~part.measured.fits) or part.measured.pictures(part.rows)
        )
        yield replace(found, hint=" ".join(hint), pictures=tuple(shown)[:_MOST_PICTURES], repair=repair)


def repair_command(
    dataset: DatasetFiles, mistakes: Sequence[Mistake], streams: Sequence[CameraStream]
) -> tuple[str, ...]:
    """Give the words of the `convert` command that undoes the mistakes in these streams, if its places are known."""
    fixes = [fix for mistake in mistakes for fix in _fixes(mistake, streams, len(dataset.models))]
    if not fixes or "" in fixes:
        return ()
    out = f"{dataset.root.resolve()}-fixed"
    return (
        "bopkit",
        "convert",
        str(dataset.root),
        out,
        *(word for fix in dict.fromkeys(fixes) for word in ("--fix", fix)),
    )


def _fixes(mistake: Mistake, streams: Sequence[CameraStream], object_count: int) -> Iterator[str]:
    """Yield each word of a correction with its places, or "" if they cannot be listed."""
    places = _places(mistake, streams)
    if mistake.correction.changes_mesh:  # then its change of the poses, too, was tried for just these objects
        places = [Place(obj_id=obj_id) for obj_id in mistake.obj_ids] if len(mistake.obj_ids) < object_count else []
    for word in mistake.correction.words():
        names = (str(place.obj_id if word.startswith("mesh") else place) for place in places or ())
        yield "" if places is None else word + "@" * bool(places) + ",".join(names)


def _places(mistake: Mistake, streams: Sequence[CameraStream]) -> list[Place] | None:
    """Name a mistake's frames as briefly as may be. An empty list means everywhere."""
    if any(part.places == [] for part in mistake.blamed):
        return None
    # An undistorted camera goes with its original.
    twins = {(stream.scene, layout.undistorted_sensor(stream.sensor)) for stream in streams}
    cameras = [stream for stream in streams if (stream.scene, stream.sensor) not in twins]
    whole = {part.measured.stream for part in mistake.blamed if part.places is None}
    if not (spared := [stream for stream in cameras if stream not in whole]):
        return []
    spared_splits, counts = {stream.scene.split for stream in spared}, Counter(stream.scene for stream in cameras)
    spared_scenes, places = {stream.scene for stream in spared}, []
    for measured, _, parts in mistake.blamed:
        scene, sensor = measured.stream.scene, measured.stream.sensor if counts[measured.stream.scene] > 1 else None
        if (scene, measured.stream.sensor) in twins:
            continue
        if scene.split not in spared_splits and len(whole) > _FEW_SCENES:
            places.append(Place(scene.split))
        elif scene not in spared_scenes:
            places.append(Place(scene.split, scene.scene_id))
        else:
            places += (replace(place, sensor=sensor) for place in parts or [Place(scene.split, scene.scene_id)])
    places = list(dict.fromkeys(places))
    return places if 0 < len(places) <= _MOST_PLACES else None
