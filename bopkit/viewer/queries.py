"""Reading the values in a request's address."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from bopkit.bop.layout import is_number
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats

Query = Mapping[str, str]
_LARGEST = 1e9


def whole(query: Query, name: str) -> int:
    if not is_number(text := query.get(name, "")):
        raise BopkitError(f"the {name} is not a whole number")
    return int(text)


def optional_whole(query: Query, name: str) -> int | None:
    return whole(query, name) if name in query else None


def array(query: Query, name: str, *shape: int) -> Floats:
    """Read numbers that are separated by commas. One length of the shape may be -1."""
    with suppress(ValueError):
        values = np.array([float(part) for part in query.get(name, "").split(",") if part]).reshape(shape)
        if (np.abs(values) < _LARGEST).all():
            return values
    raise BopkitError(f"cannot read the numbers of the {name}")
