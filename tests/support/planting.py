"""Ways to plant a fault in a dataset, each a function of its root, and what `validate` then finds."""

import shutil

import pytest

import bopkit
from tests.support import edit_json


def remove(*paths):
    return lambda root: [(shutil.rmtree if (root / p).is_dir() else type(root).unlink)(root / p) for p in paths]


def copy(source, path):
    return lambda root: (shutil.copytree if (root / source).is_dir() else shutil.copy)(root / source, root / path)


def move(source, path):
    return lambda root: (root / source).rename(root / path)


def rewrite(path, change):
    return lambda root: (root / path).write_bytes(change((root / path).read_bytes()))


def put(path, *keys, value):
    """Set a value, or delete it if it is `...`."""

    def change(document):
        for key in keys[:-1]:
            document = document[key]
        if value is ...:
            del document[keys[-1]]
        else:
            document[keys[-1]] = value

    return lambda root: edit_json(root / path, change)


def steps(*changes):
    return lambda root: [change(root) for change in changes]


def cases(table):
    return pytest.mark.parametrize(("code", "place", "plant"), table, ids=[case[0] for case in table])


def outcome(root, **options):
    findings = bopkit.validate(root, workers=1, **options).findings
    return [(found.code, f"{found.path}#{found.pointer}".rstrip("#"), found.count) for found in findings]
