"""The files in which calibration tools, camera SDKs and people's scripts leave a camera's intrinsics."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from bopkit.codecs.text import read_text
from bopkit.converters.formats.matrices import MATRIX_SUFFIXES, checked_camera, read_numbers
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.storage.documents import Document, parse_json

DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml")
INTRINSICS_SUFFIXES = (*DOCUMENT_SUFFIXES, *MATRIX_SUFFIXES)
MAX_BYTES = 1 << 18
_DEEPEST = 3
# Keys are compared in lower case, with only their letters and digits.
_MATRICES = ("k", "camk", "cameramatrix", "intrinsicmatrix", "intrinsics", "intrinsic", "mtx", "matrix")
_SCALARS = (("fx",), ("fy",), ("cx", "ppx"), ("cy", "ppy"))
_SIDES = ("height", "imageheight", "imgheight", "h"), ("width", "imagewidth", "imgwidth", "w")
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_DISTORTION = re.compile(r"d|.*(dist(?!ance)|coef).*")
_MODEL = re.compile(r".*model|.*type")
_PINHOLE_WORDS = re.compile(r"plumb|rational|brown|radtan|none|^opencv$|^$")
_FISHEYE_WORDS = re.compile(r"equi|fish|kannala|theta|omni|fov|eucm|^ds$")
_OWN_HINT = "Type the intrinsics under [camera] in capture.toml."


class StatedIntrinsics(NamedTuple):
    file: Path
    place: str  # the keys above it, in a file with several cameras
    pinhole: tuple[float, float, float, float]  # fx, fy, cx, cy
    distortion: tuple[float, ...] = ()  # OpenCV's; empty if all are zero
    shape: tuple[int, int] | None = None

    def agrees_with(self, section: Document) -> bool:
        """Say whether a camera in capture.toml has these values, to within the rounding of someone who types them."""
        typed = [section.get(key, np.inf) for key in ("fx", "fy", "cx", "cy")]
        ours, theirs = (
            np.pad(np.array(k, float), (0, 12 - len(k))) for k in (self.distortion, section.get("distortion", ()))
        )
        return bool(np.allclose(typed, self.pinhole, 0, 0.051) and np.allclose(ours, theirs, 0, 1e-3))


def read_intrinsics(file: Path) -> list[StatedIntrinsics]:
    """Read every camera that the file describes. A document about something else has none."""
    if file.suffix.lower() in MATRIX_SUFFIXES:
        return [StatedIntrinsics(file, "", _pinhole(read_numbers(file, (9, 16)), file))]
    if file.stat().st_size > MAX_BYTES:
        raise DataError(f"the file is over the limit of {MAX_BYTES >> 10} kB for intrinsics", _OWN_HINT, file)
    text = read_text(file)
    document = parse_json(text.encode(), file) if file.suffix.lower() == ".json" else _parse_yaml(text, file)
    if isinstance(document, list):
        document = {"k": document}
    return list(_cameras(document, {}, (), file))


def _parse_yaml(text: str, file: Path) -> Any:
    """Parse YAML.

    OpenCV's first line is no YAML. The base loader passes over its tags, and leaves every value as text.
    """
    text = re.sub(r"\A\s*%YAML.*", "", text)
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise DataError("the file has YAML's aliases, which could stand for gigabytes", _OWN_HINT, file)
        return next(yaml.load_all(text, yaml.BaseLoader), None)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"not valid YAML: {' '.join(str(error).split())}", _OWN_HINT, file) from None


def _cameras(node: Any, outer: Mapping[str, Any], place: tuple[str, ...], file: Path) -> Iterator[StatedIntrinsics]:
    """Yield the cameras in a part of a document.

    `outer` has the entries beside those that lead here, where a camera's size and distortion may be.
    """
    if not isinstance(node, dict) or len(place) > _DEEPEST:
        return
    entries = {re.sub(r"^camera1?\.|[^a-z0-9]", "", key.lower()): value for key, value in node.items()}
    known = {**outer, **entries}
    if (numbers := _matrix(entries)) is not None:
        yield StatedIntrinsics(
            file, ".".join(place), _pinhole(numbers, file), _distortion(known, file), _shape(known, file)
        )
        return
    beside = {key: value for key, value in known.items() if not isinstance(value, dict) or _DISTORTION.fullmatch(key)}
    for key, value in node.items():
        yield from _cameras(value, beside, (*place, key), file)


def _numbers(value: Any) -> Floats | None:
    """Read a number, a list or a matrix. OpenCV and ROS keep a matrix's numbers under `data`."""
    with suppress(ValueError, TypeError, OverflowError):
        numbers = np.array(value.get("data") if isinstance(value, dict) else value, float)
        return numbers if np.isfinite(numbers).all() else None
    return None


def _first(entries: Mapping[str, Any], keys: tuple[str, ...]) -> float | None:
    found = (_numbers(entries[key]) for key in keys if key in entries)
    return next((numbers.item() for numbers in found if numbers is not None and numbers.size == 1), None)


def _matrix(entries: Mapping[str, Any]) -> Floats | None:
    scalars: list[Any] = [_first(entries, keys) for keys in _SCALARS]
    for key in _MATRICES:
        if (numbers := _numbers(entries.get(key))) is None:
            continue
        if key == "intrinsics" and numbers.shape == (4,) and "resolution" in entries:  # Kalibr's
            scalars = numbers.tolist()
        elif numbers.shape == (9,) and not numbers[[2, 5]].any():  # column by column, as Open3D has it
            return numbers.reshape(3, 3).T
        elif numbers.size == 9 or (numbers.size == 16 and key != "matrix"):
            return numbers
    fx, fy, cx, cy = scalars
    return None if None in scalars else np.array([fx, _first(entries, ("skew",)) or 0, cx, 0, fy, cy, 0, 0, 1])


def _pinhole(numbers: Floats, file: Path) -> tuple[float, float, float, float]:
    camera = checked_camera(numbers.reshape(4, 4)[:3, :3] if numbers.size == 16 else numbers, (0, 0), file)
    if camera.skew:
        raise DataError("the camera has a skew, which [camera] cannot state", "Calibrate it without one.", file)
    return camera.fx, camera.fy, camera.cx, camera.cy


def _distortion(entries: Mapping[str, Any], file: Path) -> tuple[float, ...]:
    """Read a camera's distortion.

    Whatever looks like a distortion has to be understood, since passing over it would shift every label.
    """
    listed = {key: value for key, value in entries.items() if _DISTORTION.fullmatch(key) and not _MODEL.fullmatch(key)}
    named = [entries, *(value for value in listed.values() if isinstance(value, dict) and "data" not in value)]
    found = [np.array([_first(part, (key,)) or 0 for key in _COEFFICIENTS]) for part in named]
    for key, value in listed.items():
        if value and not (isinstance(value, dict) and "k1" in value):
            if (numbers := _numbers(value)) is None or (numbers.any() and numbers.size not in (4, 5, 8, 12, 14)):
                raise DataError(f"{key} is not a list of OpenCV's distortion coefficients", _OWN_HINT, file)
            found.append(numbers.ravel())
    distinct = {tuple(np.trim_zeros(numbers, "b").tolist()) for numbers in found} - {()}
    _require_pinhole(entries, bool(distinct), file)
    if len(distinct) > 1 or any(len(numbers) > 12 for numbers in distinct):
        raise DataError("it has several distortions, or that of a tilted sensor", _OWN_HINT, file)
    return padded_distortion(next(iter(distinct), ()))


def padded_distortion(coefficients: tuple[float, ...]) -> tuple[float, ...]:
    """Fill up to 12 coefficients with zeros, to the next length that OpenCV takes."""
    count = next(count for count in (0, 5, 8, 12) if count >= len(coefficients))
    return coefficients + (0.0,) * (count - len(coefficients))


def _require_pinhole(entries: Mapping[str, Any], is_distorted: bool, file: Path) -> None:
    for key, value in entries.items():
        model = str(value).lower()
        if "fisheye" in key:
            is_foreign = model not in ("0", "false")
        elif key == "distortionmodel" and is_distorted:
            is_foreign = not _PINHOLE_WORDS.search(model)
        else:
            is_foreign = bool(_MODEL.fullmatch(key) and _FISHEYE_WORDS.search(model))
        if is_foreign:
            hint = "Undistort the images, and give the intrinsics of the result."
            raise DataError(f"its lens ({key}: {model[:40]}) is not OpenCV's pinhole", hint, file)


def _shape(entries: Mapping[str, Any], file: Path) -> tuple[int, int] | None:
    sides: list[Any] = [_first(entries, keys) for keys in _SIDES]
    if None in sides and (size := _numbers(entries.get("resolution"))) is not None and size.shape == (2,):
        sides = size.tolist()[::-1]
    if None in sides:
        return None
    if not all(1 <= side < 1e6 and side.is_integer() for side in sides):
        raise DataError("its width and height are not those of an image", _OWN_HINT, file)
    return int(sides[0]), int(sides[1])
