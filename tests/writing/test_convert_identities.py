"""Scene ids, seeded splits and pseudonyms stay put, and personal values stay home."""

import shutil

import pytest

import bopkit
from tests.support import read_json, run_cli, tree_hashes
from tests.support.truth import CONFIG, edit_text, write_raw

pytestmark = pytest.mark.slow

SEEDED = '[splits]\nratios = { train = 0.6, test = 0.4 }\nby = "participant"\n'


@pytest.fixture
def raw(tmp_path):
    write_raw(tmp_path / "raw", ["b", "c", "d"], ["0"], depth=False)
    shutil.copytree(tmp_path / "raw/b", tmp_path / "spare")
    for name in "bcd":
        make_distinct(tmp_path / "raw" / name)
    return tmp_path / "raw"


def make_distinct(folder):
    with open(folder / "rgb/0.png", "ab") as file:
        file.write(folder.name.encode())


def add(raw, name):
    make_distinct(shutil.copytree(raw.parent / "spare", raw / name))


def scenes(raw, table=None, out="out"):
    if table:
        (raw / "sequences.csv").write_text(table.replace(" ", "\n").replace("~", " "))
    bopkit.convert(raw, raw.parent / out, workers=1)
    manifests = map(read_json, (raw.parent / out / "splits").iterdir())
    return {scene["sequence"]: scene | {"split": split["name"]} for split in manifests for scene in split["scenes"]}


def ids(raw, table=None, out="out"):
    return {name: scene["scene_id"] for name, scene in scenes(raw, table, out).items()}


@pytest.mark.parametrize("has_record", [True, False])
def test_sorting_and_adding_move_no_id(raw, has_record):
    assert ids(raw, "sequence,split d,train b,test c,train") == {"d": 0, "b": 1, "c": 2}
    if not has_record:
        (raw.parent / "out/.bopkit/scene_ids.json").unlink()
    add(raw, "a")
    assert ids(raw, "sequence,split a,train b,test c,train d,train") == {"d": 0, "b": 1, "c": 2, "a": 3}


def test_a_removed_id_is_not_used_again_and_a_renamed_sequence_keeps_its_own(raw):
    assert ids(raw) == {"b": 0, "c": 1, "d": 2}
    (raw / "d").rename(raw.parent / "d")
    (raw / "b").rename(raw / "z")
    assert ids(raw) == {"z": 0, "c": 1}
    add(raw, "e")
    assert ids(raw) == {"z": 0, "c": 1, "e": 3}
    run_cli("init", raw, "--ids-from", raw.parent / "out", check=True)
    (raw.parent / "d").rename(raw / "d")
    add(raw, "a")
    assert ids(raw, out="fresh") == ids(raw) == {"z": 0, "c": 1, "d": 2, "e": 3, "a": 4}


def test_the_drafted_column_pins_ids_in_a_fresh_folder(raw):
    bopkit.init(raw)
    assert (raw / "sequences.csv").read_text() == "sequence,split,scene_id\nb,train,0\nc,train,1\nd,train,2\n"
    add(raw, "a")
    found = scenes(raw, "sequence,split,scene_id d,train,2.0 a,train, c,skip,5 b,train,0")
    assert {name: (scene["scene_id"], scene["conditions"]) for name, scene in found.items()} == {
        "b": (0, {}),
        "d": (2, {}),
        "a": (6, {}),
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("b,train,7 c,train, d,train, a,train,", "b has the scene_id 7, but was converted as 0"),
        ("b,train, c,train, d,skip, a,train,2", "a cannot be scene 2, which belongs to d"),
        ("b,train, c,train, d,train, a,train,-1", "line 5: scene_id is '-1'"),
    ],
)
def test_a_column_at_odds_with_the_output_stops(raw, rows, cause):
    ids(raw)
    before = tree_hashes(raw.parent / "out")
    add(raw, "a")
    with pytest.raises(bopkit.DataError, match=cause):
        ids(raw, f"sequence,split,scene_id {rows}")
    assert tree_hashes(raw.parent / "out") == before


def test_a_carried_record_at_odds_with_the_output_stops(raw):
    ids(raw)
    ids(raw, "sequence,split d,train c,train b,train", "other")
    bopkit.init(raw, ids_from=raw.parent / "other")
    with pytest.raises(bopkit.DataError, match="d is scene 0 of train here, but d is scene 2"):
        ids(raw)


def test_seeded_splits_and_pseudonyms_stay_as_people_are_added(raw):
    (raw / "capture.toml").write_text(CONFIG + SEEDED)
    rows = ["b,Zoe", "c,Yan", "d,Zoe"]
    before = scenes(raw, f"sequence,participant {' '.join(rows)}")
    for number, person in enumerate(["Abe", "Yan", "Bea", "Cy", "Dov", "Zoe", "Eli", "Fay", "Gil", "Hal"]):
        add(raw, f"a{number}")
        rows.insert(0, f"a{number},{person}")
        now = scenes(raw, f"sequence,participant {' '.join(rows)}")
        assert before.items() <= now.items()
        before = now
    people = {(scene["conditions"]["participant"], scene["split"]) for scene in before.values()}
    assert sorted(split for _, split in people) == ["test"] * 4 + ["train"] * 6
    bopkit.init(raw, ids_from=raw.parent / "out")
    assert scenes(raw, out="fresh") == before
    edit_text(raw / "capture.toml", "[splits]", "[splits]\nseed = 5")
    with pytest.raises(bopkit.BopkitError, match="was dealt with the seed 0"):
        scenes(raw)


def test_personal_values_are_nowhere_in_the_output(raw):
    (raw / "d").rename(raw / "Okafor_2")
    table = (
        "sequence,split,light,room,participant,reach,notes,helper,story "
        "b,train,dim,Living~Room,Ana~Silva,ana@uni.edu,tremor,Cleo~Park,she~came~in~late "
        "c,train,day,lab,ana~silva,,,, Okafor_2,test,day,lab,Ben~Okafor,,,,"
    )
    assert {name: scene["conditions"] for name, scene in scenes(raw, table).items()} == {
        "b": {"light": "dim", "room": "Living Room", "participant": "participant_1"},
        "c": {"light": "day", "room": "lab", "participant": "participant_1"},
        "participant_2_2": {"light": "day", "room": "lab", "participant": "participant_2"},
    }
    bopkit.shard(raw.parent / "out", raw.parent / "shards", workers=1)
    published = b"".join(path.read_bytes() for path in (raw.parent / "shards").rglob("*") if path.is_file())
    assert not [word for word in (b"Silva", b"Okafor", b"uni.edu", b"tremor", b"Cleo") if word in published]
    (raw / "capture.toml").write_text('public_columns = ["Notes", "participant"]\n' + CONFIG)
    conditions = scenes(raw)["b"]["conditions"]
    assert (conditions["notes"], conditions["participant"]) == ("tremor", "Ana Silva")
    assert "reach" not in conditions
