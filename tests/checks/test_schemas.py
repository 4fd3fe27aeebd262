"""The schemas work in plain `jsonschema`, and bopkit's fast pass finds the same faults as it does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from bopkit import schemas
from tests.support import read_json

FILES = sorted((Path(__file__).parents[2] / "schemas").glob("*.json"))
OFFICIAL = {
    "camera": r"camera(_\w+)?",
    "models_info": r"models_info",
    "scene_camera": r"scene_camera",
    "scene_gt": r"scene_gt(_cam\d)?",
    "scene_gt_info": r"scene_gt_info(_cam\d)?",
    "targets_bop19": r"test_targets_bop19",
    "targets_bop24": r"test_targets_bop24",
    "targets_multiview_bop25": r"test_targets_multiview_bop25",
}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_schema_is_valid_and_stands_alone(path):
    schema = read_json(path)
    Draft202012Validator.check_schema(schema)
    assert schema["$schema"] == Draft202012Validator.META_SCHEMA["$id"]
    assert not re.search(r'"\$ref":\s*"[^#]', path.read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("name", OFFICIAL)
def test_official_files_are_accepted(shared, name):
    paths = [path for path in (shared / "bop").rglob("*.json") if re.fullmatch(OFFICIAL[name], path.stem)]
    assert paths
    for path in paths:
        Draft202012Validator(schemas.schema(name)).validate(read_json(path))


MODEL = {"image_width": 8, "image_height": 8, "projection_model_type": "CameraModelType.FISHEYE624"}


@pytest.mark.parametrize(
    ("camera", "is_valid"),
    [
        ({"cam_K": [1] * 9}, True),
        ({"cam_model": {**MODEL, "projection_params": [1] * 15}}, True),
        ({"cam_model": {**MODEL, "projection_params": [1] * 16}}, True),
        ({"cam_model": {**MODEL, "projection_params": [1] * 14}}, False),
        ({"cam_model": {**MODEL, "projection_params": [1] * 15}, "cam_K": [1] * 9}, False),
        ({"cam_K": [[1] * 3] * 3}, False),
        ({"depth_scale": 1}, False),
    ],
)
def test_both_validators_agree_on_cameras(camera, is_valid):
    assert Draft202012Validator(schemas.schema("scene_camera")).is_valid({"0": camera}) == is_valid
    assert (not list(schemas.violations("scene_camera", {"0": camera}))) == is_valid


POSE = {"obj_id": 1, "cam_R_m2c": [1] * 9, "cam_t_m2c": [1] * 3}


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("scene_gt", []),
        ("scene_gt", {"first": [], "second": [POSE]}),
        ("scene_gt", {"0": [POSE, {}], "1": [{**POSE, "obj_id": -1.5, "cam_t_m2c": [1, "2", 3]}]}),
        ("scene_camera", {"0": {"depth_scale": 0}}),
        ("capture", {"camera": {"fxx": 1, "fy": -1, "distortion": [1]}, "units": {"depth": "km"}, "grids": {}}),
    ],
)
def test_faults_are_placed_and_worded_as_by_jsonschema_alone(name, document):
    errors = Draft202012Validator(schemas.schema(name)).iter_errors(document)
    expected = sorted(("".join(f"/{part}" for part in error.path), error.message) for error in errors)
    added = ": the keys must be image ids, which are whole numbers"
    found = sorted((pointer, message.removesuffix(added)) for pointer, message in schemas.violations(name, document))
    assert expected and found == expected


def test_messages_give_the_needed_length_and_spell_values_as_json():
    assert dict(schemas.violations("scene_gt", {"0": [{**POSE, "obj_id": None, "cam_t_m2c": [1, 2]}]})) == {
        "/0/0/obj_id": "null is not of type 'integer'",
        "/0/0/cam_t_m2c": "[1, 2] is too short: it has 2 items, and must have at least 3",
    }


def test_a_sound_document_does_not_import_jsonschema():
    code = "import sys; from bopkit import schemas; schemas.require('scene_gt', {}, ''); print(*sys.modules)"
    assert "jsonschema" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
