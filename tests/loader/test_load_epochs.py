"""Order, shares, resuming, selection and the other kinds of item and source."""

import itertools
import json
import shutil
import threading

import numpy as np
import pytest

import bopkit
from bopkit.loader.order import shuffled
from bopkit.store.refs import Mixing
from tests.support import fisheye_truth, read_json
from tests.support.loading import assert_same_samples, keys, load


def test_an_order_is_a_permutation_that_mixes_widely_and_reads_in_runs():
    for count in (0, 1, 2, 17, 191):
        assert sorted(shuffled(count, Mixing(16, 6), 1, 2).tolist()) == list(range(count))
    order, other = (shuffled(100_000, Mixing(16, 6), 1, epoch) for epoch in (0, 1))
    assert abs(np.corrcoef(order, other)[0, 1]) < 0.05 and abs(np.corrcoef(order, np.arange(100_000))[0, 1]) < 0.05
    stretches = np.diff(np.sort(order.reshape(100, 1000)), axis=1)
    assert np.mean(stretches == 1) > 0.85 > 0.1 > np.mean(np.abs(np.diff(order)) == 1)


@pytest.mark.parametrize("source", ["shards", "out"])
@pytest.mark.parametrize("world_size", [1, 3, 7, 100])
def test_the_ranks_share_one_order_exactly(folder, source, world_size):
    ranks = [load(folder / source, rank=rank, world_size=world_size) for rank in range(world_size)]
    shares = [keys(data) for data in ranks]
    assert list(map(len, shares)) == list(map(len, ranks)) and np.ptp(list(map(len, ranks))) <= 1
    assert list(itertools.chain(*shares)) == keys(load(folder / source))
    assert len(set(itertools.chain(*shares))) == 82


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("options", [{}, {"crop": 8}, {"shuffle": False}])
def test_resuming_with_other_ranks_gives_exactly_the_rest(folder, seed, options):
    rng, state, seen = np.random.default_rng(seed), None, []
    for steps in (*rng.integers(0, 9, 3).tolist(), None):
        world_size = int(rng.integers(1, 4))
        ranks = [load(folder / "shards", rank=rank, world_size=world_size, **options) for rank in range(world_size)]
        for data in ranks:
            data.load_state_dict(json.loads(state)) if state else None
            data.set_epoch(5)
            expected = len(data)
            own = keys(itertools.islice(data, steps))
            assert len(own) == (expected if steps is None else steps)
            seen += [] if steps == 1 else own  # a pass that is dropped after its first item was only a look
        state = json.dumps(ranks[-1].state_dict())
    assert sorted(seen) == sorted(keys(load(folder / "shards", **options)))
    assert len(state) < 200
    assert len(list(ranks[0])) == len(load(folder / "shards", rank=0, world_size=world_size, **options))


def test_a_state_for_something_else_is_refused(folder):
    state = load(folder / "shards").state_dict()
    for options, message in (({"seed": 4}, "seed=3"), ({"where": {"light": "dim"}}, "other samples")):
        with pytest.raises(bopkit.BopkitError, match=message):
            load(folder / "shards", **options).load_state_dict(state)
    with pytest.raises(bopkit.BopkitError, match="not a loader's state"):
        load(folder / "shards").load_state_dict({"model": 1})


@pytest.mark.parametrize("source", ["shards", "out"])
def test_random_access_agrees_with_the_pass(folder, source):
    data = load(folder / source)
    assert [data[index]["key"] for index in range(-len(data), 0)] == keys(data)
    assert data["000001_000007"]["conditions"] == {"light": "dim"}
    for wrong in ("000002_000007", "nonsense", "000001_000007/0"):
        with pytest.raises(KeyError):
            data[wrong]
    with pytest.raises(IndexError):
        data[len(data)]


@pytest.mark.parametrize("source", ["shards", "out"])
def test_selection_by_object_and_visibility_follows_the_scene_files(folder, source):
    expected = [
        f"{scene.name}_{int(im_id):06d}"
        for scene in sorted((folder / "out/train").iterdir())
        for im_id, infos in read_json(scene / "scene_gt_info.json").items()
        if infos[1]["visib_fract"] >= 0.9
    ]
    assert 0 < len(expected) < 82
    for wedge in (2, "wedge"):
        assert sorted(keys(load(folder / source, objects=wedge, min_visibility=0.9))) == expected
    with pytest.raises(bopkit.BopkitError, match=r"no object 'mug'.*1, 2, 3, 'bracket'"):
        load(folder / source, objects=["mug"])


def test_selection_opens_no_tar(folder, tmp_path):
    shutil.copytree(folder / "shards", tmp_path / "shards", ignore=shutil.ignore_patterns("*.tar"))
    assert len(load(tmp_path / "shards", objects=[1], where={"light": "dim"})) == 41


def test_a_crops_intrinsics_project_the_pose_onto_its_mask(folder):
    import trimesh

    data = load(folder / "shards", fields=None, crop=96, objects=["bracket"], min_visibility=0.99)
    vertices = trimesh.load(folder / "out/models/obj_000001.ply").vertices
    for item in itertools.islice(data, 10):
        points = (vertices @ item["cam_R_m2c"].T + item["cam_t_m2c"]) @ item["cam_K"].T
        pixels, (ys, xs) = points[:, :2] / points[:, 2:], np.nonzero(item["mask"])
        tolerance = 2.5 * item["crop_T_image"][0, 0] + 1
        np.testing.assert_allclose(
            [*pixels.min(0), *pixels.max(0)], [xs.min(), ys.min(), xs.max(), ys.max()], atol=tolerance
        )
        assert max(np.ptp(xs), np.ptp(ys)) == pytest.approx(64, abs=3) and item["rgb"].shape == (96, 96, 3)
        assert set(item["depth"].flat) <= {0, *bopkit.load(folder / "out", "train")[item["key"][:-2]]["depth"].flat}
        assert data[item["key"]]["obj_id"] == 1


def test_a_fisheye_crop_keeps_its_rays(tmp_path):
    fisheye_truth.write_published(tmp_path / "raw", [("val", 41)])
    bopkit.convert(tmp_path / "raw", tmp_path / "out", workers=1)
    item = bopkit.load(tmp_path / "out", crop=64)[0]
    f, cx, cy, *distortion = item["cam_model"]["projection_params"]
    pixel = fisheye_truth.from_angles(np.array([0.3, -0.2]))
    normalised = (pixel - fisheye_truth.PARAMS[1:3]) / fisheye_truth.PARAMS[0]
    np.testing.assert_allclose(normalised * f + (cx, cy), (item["crop_T_image"] @ [*pixel, 1])[:2])
    assert tuple(distortion) == fisheye_truth.PARAMS[3:]


def test_zstd_shards_hold_the_same_and_pillow_and_datasets_read_them(folder, tmp_path):
    import datasets

    bopkit.shard(folder / "out", tmp_path / "zstd", codec="zstd", workers=1)
    plain = bopkit.load(folder / "shards", "test")
    assert_same_samples(bopkit.load(tmp_path / "zstd", "test"), plain)
    rows = datasets.load_dataset(str(tmp_path / "zstd"), split="test", streaming=True, cache_dir=tmp_path / "cache")
    for row in rows.take(3):
        np.testing.assert_array_equal(row["rgb.tiff"], plain[row["__key__"]]["rgb"])
        np.testing.assert_array_equal(row["depth.tiff"], plain[row["__key__"]]["depth"])


def test_foreign_tars_load_with_their_masks_the_right_way(folder, foreign):
    for _ in range(2):  # the second time from the cache
        assert_same_samples(bopkit.load(foreign, shuffle=True), bopkit.load(folder / "shards", "test"))
    assert len(bopkit.load(foreign.parent, "tars", objects=2, min_visibility=0.9)) == len(
        bopkit.load(folder / "shards", "test", objects=2, min_visibility=0.9)
    )


def test_a_foreign_tar_that_is_cut_short_is_an_error(foreign):
    bopkit.load(foreign)
    path = foreign / "shard-000001.tar"
    path.write_bytes(path.read_bytes()[: 512 * 200])
    with pytest.raises(bopkit.DataError, match=r"shard-000001\.tar.*(cut short|not a whole)"):
        bopkit.load(foreign)


def test_threads_change_nothing_and_the_transform_stays_in_the_callers_thread(folder):
    def marked(sample):
        return sample["key"], sample["rgb"].sum(), sample["mask"].sum(), threading.get_ident()

    passes = [list(load(folder / "shards", fields=None, threads=count, transform=marked)) for count in (1, 3)]
    assert passes[0] == passes[1] and len(passes[0]) == 82
    with pytest.raises(bopkit.BopkitError, match="threads is 0"):
        load(folder / "shards", threads=0)


def test_a_transform_cannot_end_a_pass_silently(folder):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(load(folder / "shards", transform=lambda sample: next(iter(()))))
