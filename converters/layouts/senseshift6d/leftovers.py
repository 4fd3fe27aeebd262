"""Naming what a download holds that no split takes."""

from collections.abc import Collection, Sequence
from pathlib import Path

from natsort import natsorted

from bopkit.bop import layout
from bopkit.codecs.meshes.ply import texture_names
from bopkit.converters.capture.config import CAPTURE_FILE, Config
from bopkit.converters.capture.exclusions import EXCLUDE_FILE
from bopkit.converters.capture.unused import unused_entries
from bopkit.converters.rigs.sweep.grids import parse_setting
from bopkit.errors import some
from bopkit.storage.files import list_names
from bopkit.store.scenes import SceneFolders

_IMAGES = ("rgb", "depth")
_READ = {*_IMAGES, *layout.MASK_KINDS, EXCLUDE_FILE, *(layout.scene_file(k, "") for k in ("camera", "gt", "gt_info"))}
_MOST_NAMED = 12


def unused_in_scenes(top: Path, scenes: Sequence[Path], used: Collection[Path]) -> list[str]:
    """Name each entry once, however many scenes have it. `used` are the folders of images that a grid takes."""
    taken, settings, others = {folder.resolve() for folder in used}, set[str](), set[str]()
    for scene in scenes:
        others |= {name for name in list_names(scene) if name.lower() not in _READ}
        for kind in _IMAGES:
            for name in list_names(scene / kind):
                if (scene / kind / name).resolve() not in taken:
                    is_setting = parse_setting(name) if kind == "rgb" else layout.is_number(name)
                    (settings if is_setting else others).add(f"{kind}/{name}")
    causes = (
        (settings, f"under some or all lights; a [grids] section in {CAPTURE_FILE} keeps those that every pose has"),
        (others, "of its scenes, which bopkit does not read"),
    )
    return [f"{top}: left out {some(natsorted(names), _MOST_NAMED)} {cause}" for names, cause in causes if names]


def unused_outside_scenes(config: Config, store: SceneFolders, scenes: Sequence[Path]) -> list[str]:
    raw, meshes = config.folder, list(store.models.values())
    textures = [mesh.parent / name for mesh in meshes for name in texture_names(mesh)]
    described = [config.path, raw / layout.camera_file(""), layout.find_license(raw)]
    models = [*meshes, *textures, meshes[0].with_name(layout.MODELS_INFO), raw / "models_eval"]
    return unused_entries(raw, [*scenes, *described, *models])
