"""Scene ids, seeded splits and pseudonyms stay put, and personal values stay home."""

import shutil

import pytest

import bopkit
from bopkit.converters.capture.dealing import deal_in_turn
from bopkit.converters.capture.personal import personal_columns
from tests.support import edit_json, read_json, run_cli, tree_hashes
from tests.support.sweeps import write_sweep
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
    assert not bopkit.shard(raw.parent / "out", raw.parent / "shards", workers=1).warnings


def test_pinned_ids_keep_splits_and_pseudonyms_in_every_fresh_folder(raw):
    (raw / "capture.toml").write_text(CONFIG + SEEDED)
    rows, header = ["b,,0,Zoe", "c,,1,Yan", "d,,2,Zoe"], "sequence,split,scene_id,participant"
    before = scenes(raw, f"{header} {' '.join(rows)}")
    for number, person in enumerate(["Abe", "Yan", "Bea", "Cy", "Dov"], 3):
        add(raw, f"a{number}")
        rows.insert(0, f"a{number},,{number},{person}")
        if person == "Cy":
            rows[rows.index("a3,,3,Abe")] = "a3,skip,3,Abe"
            del before["a3"]
        now = scenes(raw, f"{header} {' '.join(sorted(rows, reverse=bool(number % 2)))}", f"fresh{number}")
        assert before.items() <= now.items()
        before = now
    assert scenes(raw) == before


@pytest.mark.parametrize("shares", [(0.8, 0.1, 0.1), (0.5, 0.5), (6, 2, 1, 1)])
def test_dealing_in_turn_keeps_near_the_ratios(shares):
    ratios, groups = dict(zip("abcd", shares, strict=False)), list(map(str, range(60)))
    deals = {tuple(deal_in_turn(groups, ratios, seed, {}).values()) for seed in range(20)}
    assert len(deals) == 20
    for splits in deals:
        assert set(splits[: len(shares)]) == ratios.keys()
        for count in range(10, 61):
            assert all(abs(splits[:count].count(name) - count * ratios[name] / sum(shares)) < 1.5 for name in ratios)


def test_what_only_the_output_remembers_is_named(raw):
    def warnings():
        return bopkit.convert(raw, raw.parent / "out", workers=1).warnings

    assert warnings() == warnings() == []
    add(raw, "a")
    assert "a new output folder would give a, b, c, d other ids" in warnings()[0]
    (raw / "sequences.csv").write_text("sequence,split,scene_id\na,train,\nb,train,0\nc,train,1\nd,train,2\n")
    assert ["give the scene_id 3 to a" in warning for warning in warnings()] == [True]
    bopkit.init(raw, ids_from=raw.parent / "out")
    assert warnings() == []


@pytest.mark.parametrize(
    ("column", "cells", "fate"),
    [
        ("wer", "zoe,josé,oluwaseun", "pseudonyms"),
        ("filmedBy", "x,y", "pseudonyms"),
        ("occluded_by", "hand,box", "kept"),
        ("cam_op", "Oluwaseun,Zbigniew", "withheld"),
        ("extra", "ok,okafor sneezed", "withheld"),
        ("extra", "ok,fine,with_anna", "withheld"),
        ("room", "lab,ben's office", "withheld"),
        ("kommentar", "gut", "withheld"),
        ("phone", "pixel 7,iPhone", "kept"),
        ("grip", "Pinch,Power", "kept"),
        ("fog", "Low,Thick", "kept"),
        ("lid", "ajar,shut", "kept"),
        ("headset", "Aria,Quest", "kept"),
        ("gain", "max,min", "kept"),
    ],
)
def test_a_column_is_judged_by_its_values_too(column, cells, fate):
    rows = [{"participant": "Ben Okafor", column: cell} for cell in cells.split(",")]
    people, withheld = personal_columns(rows, ())
    assert fate == ("pseudonyms" if column in people else "withheld" if column in withheld else "kept")


def test_shard_filters_the_manifests_of_any_dataset(raw):
    out, shards = raw.parent / "out", raw.parent / "shards"
    scenes(raw)

    def name_people(manifest):
        for scene, person in zip(manifest["scenes"], ["Ana", "Ben", "Ana"], strict=True):
            scene["sequence"] = f"{person}Kitchen"
            scene["conditions"] = {"participant": person, "notes": "tremor", "light": "dim"}

    edit_json(out / "splits/train.json", name_people)
    assert "left out notes" in bopkit.shard(out, shards, workers=1).warnings[0]
    assert bopkit.open(shards).splits["train"].conditions == {
        "participant": ["participant_1", "participant_2"],
        "light": ["dim"],
    }
    assert not [word for word in ("AnaK", "BenK", "tremor") if word in (shards / "splits/train.json").read_text()]
    edit_json(out / "dataset_info.json", lambda info: info.update(public_columns=["notes"]))
    bopkit.convert(out, raw.parent / "part", stride=2, workers=1)
    bopkit.shard(raw.parent / "part", raw.parent / "part_shards", workers=1)
    assert bopkit.open(raw.parent / "part_shards").splits["train"].conditions["notes"] == ["tremor"]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("f1 f3 f5", "f0 f1 f5 f6", {"f1": 0, "f5": 2, "f0": 3, "f6": 4}),
        ("0 3 6", "0 3 3_copy 6", {"0": 0, "3": 3, "6": 6, "3_copy": 2}),
    ],
)
def test_an_image_keeps_its_id_as_others_come_and_go(tmp_path, before, after, expected):
    def im_ids(stems, out):
        shutil.rmtree(tmp_path / "raw/a", ignore_errors=True)
        write_raw(tmp_path / "raw", stems=stems.split(), depth=False)
        warnings = bopkit.convert(tmp_path / "raw", tmp_path / out, workers=1).warnings
        cameras = read_json(tmp_path / out / "train/000000/scene_camera.json")
        return {camera.get("frame", key): int(key) for key, camera in cameras.items()}, len(warnings)

    assert im_ids(before, "out")[1] == 0
    assert im_ids(after, "out") == (expected, 1)
    bopkit.init(tmp_path / "raw", ids_from=tmp_path / "out")
    assert im_ids(after, "fresh") == (expected, 0)


@pytest.mark.slow
def test_a_sweeps_pose_keeps_its_id_as_another_goes_and_a_sequence_may_be_called_b1(tmp_path):
    write_sweep(raw := tmp_path / "raw", stems=("back", "front", "left"))
    (raw / "b").rename(raw / "b1")
    edit_text(raw / "sequences.csv", "b,test", "b1,test")
    bopkit.convert(raw, out := tmp_path / "out", workers=1)
    (scene,) = (out / "test_def").iterdir()
    before = read_json(scene / "scene_gt.json")
    for path in list(raw.glob("b1/B*/*/*/back.png")):
        path.unlink()
    rows = (raw / "b1/poses.csv").read_text().splitlines()
    (raw / "b1/poses.csv").write_text("\n".join(row for row in rows if not row.startswith("back")))
    bopkit.convert(raw, out, workers=1)
    assert read_json(scene / "scene_gt.json") == {"1": before["1"], "2": before["2"]}
