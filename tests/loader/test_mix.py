"""Several sources, several splits, and the choice of scenes."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest

import bopkit
from tests.support import read_json
from tests.support.loading import DOCS, keys, load


def names(samples):
    return [(sample["source"], sample.get("split"), sample["key"]) for sample in samples]


def mixed(folder, weights=(3, 1), samples=None, **options):
    few = bopkit.load(folder / "out", ["test", "train"], fields=[], shuffle=True, scenes=0, **options)
    return bopkit.mix([load(folder / "shards", **options), few], weights, samples=samples)


def test_every_stretch_has_each_sources_share(folder):
    data = mixed(folder, [31, 1], 320)
    sources = np.array([sample["source"] for sample in data])
    assert len(data) == 320 and set(np.convolve(sources, np.ones(32, int), "valid")) == {1}
    for rank in range(2):
        assert sum(sample["source"] for sample in mixed(folder, [31, 1], 320, rank=rank, world_size=2)) == 5


@pytest.mark.parametrize("samples", [10, 200])
def test_no_sample_comes_again_before_the_others_have_come(shards, samples):
    data, seen = bopkit.mix({"a": load(shards), "b": load(shards, scenes=1)}, {"b": 1, "a": 1}, samples=samples), []
    for epoch in range(-(-170 // samples)):
        data.set_epoch(epoch)
        seen += [sample["key"] for sample in data if sample["source"] == "b"]
    first, second = seen[:41], seen[41:82]
    assert first != second and sorted(first) == sorted(second) == sorted(keys(load(shards, scenes=1)))


def test_a_repeated_sample_gets_other_random_numbers(shards):
    data = bopkit.mix([load(shards)], samples=3 * 82)
    draws = {ref.generator("same").random() for _, ref in data._refs(data._order(0), 0)}
    assert len(draws) == 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"crop": 8}])
def test_a_mix_resumes_exactly_with_other_ranks(folder, seed, options):
    rng, state, seen = np.random.default_rng(seed), None, []
    for steps in (*rng.integers(2, 20, 2).tolist(), None):
        world_size = int(rng.integers(1, 4))
        for rank in range(world_size):
            data = mixed(folder, rank=rank, world_size=world_size, **options)
            data.load_state_dict(json.loads(state)) if state else None
            data.set_epoch(2)
            seen += names(itertools.islice(data, steps))
        state = json.dumps(data.state_dict())
    whole = mixed(folder, **options)
    whole.set_epoch(2)
    assert Counter(seen) == Counter(names(whole))
    with pytest.raises(bopkit.BopkitError, match="other samples"):
        mixed(folder, (2, 1), **options).load_state_dict(json.loads(state))


def test_each_source_keeps_its_options_and_its_transform_sees_the_source(shards):
    small = load(shards, fields="rgb", crop=8, objects=1, transform=lambda crop: crop | {"seen": crop["source"]})
    large = load(shards, fields="mask", crop=12, objects=2)
    for crop in bopkit.mix([small, large], samples=12):
        own = (small, large)[crop["source"]].__getitem__
        if crop["source"] == 0:
            assert crop["seen"] == 0 and crop["rgb"].shape == (8, 8, 3) and "mask" not in crop
        else:
            np.testing.assert_equal(crop, own(crop["key"]) | {"source": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda data: (data,), "several datasets"),
        (lambda data: ([],), "takes datasets"),
        (lambda data: (["shards"],), "takes datasets"),
        *(
            (lambda data, weights=weights: ([data, data], weights), "weights is")
            for weights in ([1], [0, 0], [1, -1], [1, float("nan")], "12", 3, {"a": 1, "b": 1})
        ),
        (lambda data: ([data, data], [1000, 1]), "source 1 would get none"),
    ],
)
def test_a_mix_that_cannot_be_made_is_refused(shards, arguments, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        bopkit.mix(*arguments(load(shards)))


def test_sources_have_to_fit_together(shards):
    for options, message in (
        ({"crop": 8}, "crops with samples"),
        ({"rank": 0, "world_size": 2}, "different ranks"),
        ({"scenes": []}, "source 1 has no samples"),
    ):
        with pytest.raises(bopkit.BopkitError, match=message):
            bopkit.mix([load(shards), load(shards, **options)], [1, 1])


@pytest.mark.parametrize("source", ["shards", "out"])
def test_several_splits_give_each_sample_once_and_say_its_split(folder, source):
    alone = [
        (split, key) for split in ("test", "train") for key in keys(bopkit.load(folder / source, split, fields=[]))
    ]
    for shuffle in (False, True):
        data = bopkit.load(folder / source, ["test", "train", "Test"], fields=[], shuffle=shuffle)
        found = [(sample["split"], sample["key"]) for sample in data]
        assert sorted(found) == sorted(alone) and (found == alone) != shuffle
    assert data["000001_000003"]["split"] == "train"
    with pytest.raises(bopkit.BopkitError, match=r"is in each of .*'train', 'source': 0.*'source': 1"):
        bopkit.mix([data, data])["000000_000003"]
    with pytest.raises(KeyError):
        data["000009_000003"]


@pytest.mark.parametrize("source", ["shards", "out"])
def test_scenes_and_sequences_choose_what_the_manifests_say(folder, source):
    scene = read_json(folder / "out/splits/train.json")["scenes"][1]
    expected = [f"000001_{im_id:06d}" for im_id in range(41)]
    for choice in ({"scenes": 1}, {"scenes": np.arange(1, 2)}, {"sequences": scene["sequence"]}):
        assert sorted(keys(load(folder / source, **choice))) == expected
        assert keys(bopkit.load(folder / source, ["test", "train"], fields=[], **choice)) == keys(
            load(folder / source, shuffle=False, **choice)
        )
    assert len(load(folder / source, scenes=0, sequences=[scene["sequence"]])) == 0
    for choice, message in (({"scenes": [1, 7]}, "no scene 7.*0, 1"), ({"sequences": "x"}, "no sequence 'x'")):
        with pytest.raises(bopkit.BopkitError, match=message):
            load(folder / source, **choice)


def test_the_documented_mix_runs(shards, monkeypatch, capsys):
    monkeypatch.chdir(shards.parent)
    exec(next(code for code in DOCS if "bopkit.mix" in code), {})
    assert capsys.readouterr().out == "synthetic\n"
