"""What a split hands to those who read its views in another order or process."""

from typing import NamedTuple, Protocol

from bopkit.bop.view import View


class Mixing(NamedTuple):
    """How to shuffle a split: stored neighbours stay in runs, which are quick to read, and a few runs are mixed."""

    run: int  # samples
    window: int  # runs
    keeps_cuts: bool = False  # for runs that are units of the file, and must not be cut elsewhere


class ViewRef(Protocol):
    """All that it takes to read one view, in any process."""

    @property
    def scene_id(self) -> int: ...

    @property
    def im_id(self) -> int: ...

    @property
    def sensor(self) -> str: ...

    def open(self) -> View: ...
