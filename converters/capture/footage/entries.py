"""Finding a camera's colour, depth and masks in a sequence's folder, under the names that people give them."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from bopkit.codecs.images import read_header
from bopkit.converters.capture.footage.pairing import in_capture_order
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES, is_stored_as_is
from bopkit.converters.formats.meshes import MESH_SUFFIXES
from bopkit.converters.formats.video import VIDEO_SUFFIXES
from bopkit.converters.listing import child, files_by_stem
from bopkit.errors import DataError
from bopkit.storage.files import list_folders, list_names


class _Role(NamedTuple):
    """One kind of image."""

    own_names: tuple[str, ...]  # of its folder; they go before any other name, in this order
    folders: str  # a pattern of all names of its folder
    word: re.Pattern[str]  # that marks a file among those of other kinds
    suffixes: tuple[str, ...]


_PLURAL = r"(s|[-_ ]?(images?|imgs?|frames?|maps?))?"
_COLOUR = _Role(
    ("rgb",),
    rf"(rgb|colou?r){_PLURAL}|images?|imgs?|frames|jpegimages|photos|pictures",
    re.compile(r"(?<![a-z])(rgb|colou?r)(image|img|frame)?(?![a-z])"),
    COLOUR_SUFFIXES,
)
_DEPTH = _Role(
    ("depth",),
    rf"((aligned|registered)[-_ ]?)?depth{_PLURAL}([-_ ](aligned|registered|to[-_ ](rgb|colou?r)))?",
    re.compile(r"(?<![a-z])depth(image|img|frame|map)?(?![a-z])"),
    DEPTH_SUFFIXES,
)
_MASKS = _Role(("masks", "mask"), rf"mask{_PLURAL}([-_ ]visib)?", re.compile(r"(?<![a-z])mask(?![a-z])"), (".png",))
_ROLES = (_MASKS, _DEPTH, _COLOUR)  # a file is of the first whose word it has, as aligned_depth_to_color_0.png is
_PATH_SUFFIXES = (".csv", ".json", ".log", ".txt")  # of files that may hold a camera's path
_POSES = re.compile(r"(?<![a-z])poses?(?![a-z])", re.IGNORECASE)
_BY_PRODUCT = re.compile(  # of the files that recorders and renderers save beside a frame's own
    r"(?<![a-z])(colou?r[-_ ]?(map|i[sz]ed)|vi[sz](uali[sz]ation)?|preview|overlay|debug|normals?|seg(mentation)?"
    r"|ir|infrared|conf(idence)?|coord|nocs)(?![a-z])"
)
_VIDEO_STEMS = r"(rgb|colou?r)([-_ ]?video)?|video"
_NAMED_CAMERA = re.compile(r"(?:rgb|colou?r|images?)[-_]([\w-]+)|([\w-]+)[-_](?:rgb|colou?r)", re.ASCII)


class ImageFiles(NamedTuple):
    """Where a camera's images of one kind are."""

    folder: Path
    names: Collection[str] | None = None  # if the folder holds other kinds too

    def by_stem(self, suffixes: Collection[str]) -> dict[str, str]:
        return files_by_stem(self.folder, suffixes, self.names)

    def paths(self) -> list[Path]:
        return [self.folder] if self.names is None else [self.folder / name for name in self.names]


class CameraFiles(NamedTuple):
    colour: ImageFiles | None = None
    video: Path | None = None  # in place of `colour`
    depth: ImageFiles | None = None
    masks: ImageFiles | None = None

    @property
    def has_colour(self) -> bool:
        return bool(self.colour or self.video)


def find_camera_files(folder: Path, sensor: str = "") -> CameraFiles:
    """Find the files of the camera of this name, or of the one without a name."""
    if sensor and (own := child(folder, sensor)) and (found := find_camera_files(own)).has_colour:
        return found
    names, folders = list_names(folder), list_folders(folder)
    depth, masks = (_folder_of(role, folder, folders, sensor) for role in (_DEPTH, _MASKS))
    # A folder of images often holds frames that were picked from the video by hand, so it goes first.
    if colour := _only(folder, _matching("rgb", folders, sensor)):
        return CameraFiles(ImageFiles(colour), None, depth, masks)
    videos = [name for name in names if name.lower().endswith(VIDEO_SUFFIXES)]
    if video := _only(folder, _matching("rgb", videos, sensor, r"\.\w+")):
        return CameraFiles(None, video, depth, masks)
    if pictures := _folder_of(_COLOUR, folder, folders, sensor):
        loose = _loose_files(pictures.folder, list_names(pictures.folder))
        if depth or _DEPTH not in loose or _COLOUR not in loose:
            return CameraFiles(pictures, None, depth, masks)
        return CameraFiles(loose[_COLOUR], None, loose[_DEPTH], masks or loose.get(_MASKS))
    if video := _only(folder, _matching(_VIDEO_STEMS, videos, sensor, r"\.\w+")):
        return CameraFiles(None, video, depth, masks)
    has_poses = _mentions_poses(names)
    if sensor or (not has_poses and any(re.fullmatch(role.folders, folder.name.lower()) for role in _ROLES)):
        return CameraFiles(None, None, depth, masks)
    loose = _loose_files(folder, names)
    depth, masks = depth or loose.get(_DEPTH), masks or loose.get(_MASKS)
    if not (depth or has_poses):  # pictures and videos lie in many folders that are no sequence
        return CameraFiles(None, None, depth, masks)
    colours = loose.get(_COLOUR)
    if videos and len(colours.paths() if colours else ()) <= 1:
        return CameraFiles(None, _only(folder, videos), depth, masks)
    return CameraFiles(colours, None, depth, masks)


def has_only_colour(folder: Path) -> bool:
    """Say whether a folder has colour images that are not called rgb, and neither depth nor poses."""
    colour, video, depth, _ = find_camera_files(folder)
    name = colour.folder.name if colour else video.stem if video else "rgb"
    return name.lower() != "rgb" and not depth and not _mentions_poses(list_names(folder))


def has_rgb(folder: Path) -> bool:
    """Say whether a folder has colour under bopkit's own name, as rgb/ or as a video."""
    return bool(child(folder, "rgb") or any(child(folder, f"rgb{suffix}") for suffix in VIDEO_SUFFIXES))


def is_scattered(folder: Path) -> bool:
    """Say whether a folder's colour is only single files that lie in it, with no poses.csv to vouch for them."""
    colour, video, *_ = find_camera_files(folder)
    is_loose = colour.folder == folder if colour else video is not None and video.stem.lower() != "rgb"
    return is_loose and not child(folder, "poses.csv")


def mere_pictures(folder: Path, others_have_rgb: bool) -> bool:
    """Say whether a folder's images are no sequence: they lie with meshes, or alone where sequences have rgb/."""
    if not has_only_colour(folder):
        return False
    names = [name.lower() for name in list_names(folder)]
    has_path = len(list_folders(folder)) > 1 or any(name.endswith(_PATH_SUFFIXES) for name in names)
    return not has_path and (others_have_rgb or any(name.endswith(MESH_SUFFIXES) for name in names))


def _mentions_poses(names: Collection[str]) -> bool:
    return any(map(_POSES.search, names))


def _matching(pattern: str, names: Collection[str], sensor: str, ending: str = "") -> list[str]:
    suffix = re.escape(sensor)
    whole = f"({pattern})[-_]{suffix}|{suffix}[-_]({pattern})" if sensor else pattern
    return list(filter(re.compile(f"({whole}){ending}", re.IGNORECASE).fullmatch, names))


def _only(folder: Path, names: list[str]) -> Path | None:
    if len(names) > 1:
        cause = f"there is both {names[0]} and {names[1]}, and either could be meant"
        raise DataError(cause, "Keep one of them here, or call the right one rgb, depth or masks.", folder)
    return folder / names[0] if names else None


def _folder_of(role: _Role, folder: Path, folders: Collection[str], sensor: str) -> ImageFiles | None:
    for name in role.own_names:
        if found := _matching(name, folders, sensor):
            return ImageFiles(folder / found[-1])
    found = [name for name in _matching(role.folders, folders, sensor) if _holds(folder / name, role.suffixes)]
    return ImageFiles(path) if (path := _only(folder, found)) else None


def _holds(folder: Path, suffixes: tuple[str, ...]) -> bool:
    return any(name.lower().endswith(suffixes) for name in list_names(folder))


def _loose_files(folder: Path, names: Collection[str]) -> dict[_Role, ImageFiles]:
    """Sort the files of one folder by the words in their names. Those with none are colour, unless others say so."""
    marked: dict[_Role, list[str]] = {}
    plain = []
    for name in names:
        stem, suffix = os.path.splitext(name.lower())
        if suffix in COLOUR_SUFFIXES + DEPTH_SUFFIXES:
            role = next((role for role in _ROLES if role.word.search(stem)), None)
            if role and suffix in role.suffixes:
                marked.setdefault(role, []).append(name)
            elif role is None and suffix in COLOUR_SUFFIXES:
                plain.append(name)
    kinds = {_COLOUR: plain, **marked}
    return {role: ImageFiles(folder, _without_by_products(found)) for role, found in kinds.items() if found}


def _without_by_products(names: list[str]) -> list[str]:
    """Drop files such as 7.normal.png, where that leaves another file with the same numbers."""
    if not (suspects := {name for name in names if _BY_PRODUCT.search(name.lower())}):
        return names
    others = {_numbers(name) for name in names if name not in suspects}
    return [name for name in names if name not in suspects or _numbers(name) not in others]


def _numbers(name: str) -> tuple[str, ...]:
    return tuple(re.findall("[0-9]+", name))


def depth_paths(files: ImageFiles | None) -> dict[str, str]:
    """Return the paths of depth files by folded stem, without the previews that scripts save beside them."""
    if files is None:
        return {}
    names = [name for name in files.names or list_names(files.folder) if name.lower().endswith(DEPTH_SUFFIXES)]
    arrays = {os.path.splitext(name)[0] for name in names if not is_stored_as_is(name)}
    twins = sorted(name for name in names if is_stored_as_is(name) and os.path.splitext(name)[0] in arrays)
    if twins and read_header(f"{files.folder}/{twins[0]}").mode != "I;16":
        names = sorted(set(names).difference(twins))
    return files_by_stem(files.folder, DEPTH_SUFFIXES, _without_by_products(names))


def camera_names(folder: Path) -> list[str]:
    """List the names of the cameras that a sequence seems to have, from folders and videos such as rgb_left/."""
    videos = (os.path.splitext(name)[0] for name in list_names(folder) if name.lower().endswith(VIDEO_SUFFIXES))
    stems = [name.lower() for name in (*list_folders(folder), *videos)]
    others = (stem for stem in stems if not re.fullmatch(f"{_COLOUR.folders}|{_DEPTH.folders}|{_VIDEO_STEMS}", stem))
    names = {match[1] or match[2] for match in map(_NAMED_CAMERA.fullmatch, others) if match}
    return sorted(name for name in names if _has_frames(find_camera_files(folder, name)))


def _has_frames(files: CameraFiles) -> bool:
    return bool(files.video or (files.colour and _holds(files.colour.folder, COLOUR_SUFFIXES)))


def colour_stems(folder: Path, sensor: str = "") -> Collection[str]:
    """List the folded stems of a camera's colour images."""
    colour, _, depth, _ = find_camera_files(folder, sensor)
    stems = colour.by_stem(COLOUR_SUFFIXES) if colour else {}
    if (depths := depth_paths(depth)) and 2 * len(depths.keys() & stems.keys()) < len(depths):
        return in_capture_order(stems)
    # Released ids follow the natural order in an rgb/ whose names are those of its depth.
    return stems if colour and colour.folder.name.lower() == "rgb" else in_capture_order(stems)
