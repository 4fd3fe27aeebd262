"""Loading the `train` split in one fixed order, and comparing what comes back."""

import re
from pathlib import Path

import numpy as np

import bopkit

DOCS = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/loading.md").read_text(), re.DOTALL)


def load(source, **options):
    return bopkit.load(source, "train", **{"fields": [], "shuffle": True, "seed": 3} | options)


def keys(samples):
    return [sample["key"] for sample in samples]


def assert_same_samples(first, second):
    assert sorted(keys(first)) == sorted(keys(second))
    for sample in first:
        other = second[sample["key"]]
        np.testing.assert_equal({**sample, "conditions": None}, {**other, "conditions": None})
