"""Names for the array types that recur."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def as_array(value: Any) -> Array:
    """Take a tensor too, wherever it is and whether or not it has a gradient."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value  # NumPy has no bfloat16
    try:
        return np.asarray(value)
    except ValueError:  # a ragged list
        return np.asarray(None)
