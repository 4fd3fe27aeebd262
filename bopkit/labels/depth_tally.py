"""The loop over an object's pixels behind the depth figures of label_accuracy.json."""

import numpy as np

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.compiled import kernel


@kernel
def tally_differences(measured_mm: Floats, rendered_mm: Floats, most_mm: float, sums: Floats, histogram: Ints) -> None:
    """Add each difference d to the `sums` of d, d squared and |d|. The fourth counts those beyond `most_mm`."""
    total, squares, sizes, left_out, bins_per_mm = 0.0, 0.0, 0.0, 0.0, (len(histogram) - 1) / most_mm
    for row in range(rendered_mm.shape[0]):
        for column in range(rendered_mm.shape[1]):
            if rendered_mm[row, column] > 0 and measured_mm[row, column] > 0:
                d_mm = np.float64(measured_mm[row, column] - rendered_mm[row, column])
                if abs(d_mm) <= most_mm:
                    total, squares, sizes = total + d_mm, squares + d_mm * d_mm, sizes + abs(d_mm)
                    histogram[np.uint32(abs(d_mm) * bins_per_mm + 0.5)] += 1
                else:
                    left_out += 1
    for place, value in enumerate((total, squares, sizes, left_out)):
        sums[place] += value
