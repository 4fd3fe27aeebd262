"""What bopkit spells as TOML, a TOML parser reads back."""

import random

import tomli

from bopkit.codecs.toml import toml_key, toml_value


def test_any_name_and_nested_value_is_read_back():
    rng = random.Random(0)
    for _ in range(300):
        name, text = ("".join(rng.choices("a1_-. \"'\\#=:\n\t\x00\x7fé杯😀", k=rng.randrange(6))) for _ in range(2))
        value = [{name: text, "axis": [0, -1.5, 1e-9]}, True, text]
        assert tomli.loads(f"{toml_key(name)} = {toml_value(value)}") == {name: value}
