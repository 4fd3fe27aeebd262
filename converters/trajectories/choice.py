"""Choosing among the files of a sequence that could each hold its camera's path."""

import posixpath
from collections.abc import Collection
from pathlib import Path

from bopkit.converters.capture.config import Config
from bopkit.converters.listing import fold
from bopkit.errors import some


def wanted_files(config: Config) -> list[str]:
    wanted = config.section("trajectory").get("file", [])
    names = [wanted] if isinstance(wanted, str) else wanted
    return [fold(posixpath.normpath(name.replace("\\", "/"))) for name in names]


def named_file(config: Config, folder: Path, files: Collection[Path]) -> Path | None:
    """Return the first file that [trajectory] names. A COLMAP model also goes by the name of its folder."""
    names = {fold(file.relative_to(folder).as_posix()): file for file in files}
    names = {posixpath.dirname(name): file for name, file in names.items()} | names
    return next((names[name] for name in wanted_files(config) if name in names), None)


def chosen_file(config: Config, folder: Path, files: Collection[Path]) -> Path | None:
    """Return the file that [trajectory] names, or else the only one."""
    if (named := named_file(config, folder, files)) or len(files) < 2:
        return named or next(iter(files), None)
    names = [file.relative_to(folder).as_posix() for file in files]
    cause = f"any of {some(names)} could hold the camera's path in {folder.name}"
    raise config.error("[trajectory] file", cause, f'Name one, as in file = "{names[-1]}".')
