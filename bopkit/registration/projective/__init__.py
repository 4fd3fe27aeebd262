"""The Numba loops that compare a model's samples with the depth at the pixels that they fall on.

A `lens` is (fx, fy, cx, cy). A motion is a turn about the samples' centre and a shift, both in the model's frame.
"""
