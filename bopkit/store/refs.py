"""What a split hands to those who read its views in another order or process."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from bopkit.bop import layout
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


class PinholeRef(NamedTuple):
    """Where a fisheye view is stored, and what makes its pinhole version."""

    stored: ViewRef
    maker: Callable[[View], View]

    @property
    def scene_id(self) -> int:
        return self.stored.scene_id

    @property
    def im_id(self) -> int:
        return self.stored.im_id

    @property
    def sensor(self) -> str:
        return layout.undistorted_sensor(self.stored.sensor)

    def open(self) -> View:
        return self.maker(self.stored.open())


def with_stored(ref: ViewRef, stored: ViewRef) -> ViewRef:
    """Undo `stored_ref`, with a reference that may since have been filled with its bytes."""
    return ref._replace(stored=stored) if isinstance(ref, PinholeRef) else stored


def stored_ref(ref: ViewRef) -> ViewRef:
    """Refer to what is read for a view. That is the view itself, unless it is a pinhole version that is made."""
    return ref.stored if isinstance(ref, PinholeRef) else ref
