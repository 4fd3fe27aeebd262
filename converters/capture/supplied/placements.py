"""The placements in capture.toml, which hold for every sequence that shows the object."""

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.objects import ObjectIndex, named_objects, read_transform
from bopkit.converters.capture.sequences import SEQUENCES_FILE, RawSequence
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.saved import ESTIMATED
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Floats

ON_BOARD, IN_WORLD = "board_T_model", "world_T_model"


def label_hint(config: Config) -> str:
    return f"`bopkit label {config.folder}` places each object with a click."


def placement_key(path: CameraPath) -> str | None:
    """Name the key that places objects in a path's world. Nobody can have measured in a world that `label` made up."""
    return ON_BOARD if path.is_board else None if path.source == ESTIMATED else IN_WORLD


def read_placements(config: Config, objects: ObjectIndex, sequence: RawSequence, key: str | None) -> dict[int, Floats]:
    """Read world_T_source, from the frame of the user's mesh, of the objects that are placed in a sequence."""
    sections = config.section("objects")
    placed = [obj_id for obj_id, name in objects.names.items() if key in sections[name]]
    # Several objects mostly take turns on a board, so there it takes sequences.csv to say which one is meant.
    shown = named_objects(config, objects, sequence) or ([] if key == ON_BOARD and len(placed) > 1 else placed)
    names = {obj_id: objects.names[obj_id] for obj_id in shown if obj_id in placed}
    return {
        obj_id: read_transform(config, f"[objects.{name}] {key}", sections[name][key]) for obj_id, name in names.items()
    }


def require_placements(config: Config, objects: ObjectIndex, sequence: RawSequence, key: str) -> dict[int, Floats]:
    """Work like `read_placements`, for a sequence whose objects are placed nowhere else."""
    placed, sections = read_placements(config, objects, sequence, key), config.section("objects")
    by_hand = "16 numbers, row by row, in mm." + " See docs/board.md." * (key == ON_BOARD)
    for obj_id in named_objects(config, objects, sequence) or (() if key == ON_BOARD else objects.names):
        if obj_id not in placed:
            has = "this object on the board" if key == ON_BOARD else "camera poses"
            hint = f"{label_hint(config)} Or set it: {by_hand} The column `object` of {SEQUENCES_FILE} names a scene's."
            raise config.error(
                f"[objects.{objects.names[obj_id]}]", f"{key} is not set, and {sequence.name} has {has}", hint
            )
    if placed:
        return placed
    if names := [name for name in objects.names.values() if key in sections[name]]:
        hint = "Name it in the column `object`, with + between several."
        raise DataError(
            f"any of {some(names)} could be on the board in {sequence.name}", hint, config.folder / SEQUENCES_FILE
        )
    hint = f"{label_hint(config)} Or set it for the object on the board: {by_hand}"
    raise config.error("[objects]", f"no object has a {key}", hint)
