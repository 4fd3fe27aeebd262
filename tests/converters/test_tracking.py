"""Aligning SLAM with motion capture, and interpolating tracks."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit import DataError
from bopkit.converters.rigs.ego.align import align
from bopkit.converters.trajectories.timed import Trajectory, poses_at
from bopkit.demo.ego import START_S, SimulatedTake
from bopkit.geometry.poses import invert, rigid, umeyama
from tests.support import read_json

pytestmark = pytest.mark.slow


def turned(rotvec, translation=(0, 0, 0)):
    return rigid(Rotation.from_rotvec(rotvec).as_matrix(), translation)


def errors(poses, truth):
    """Millimetres and degrees."""
    error = invert(truth) @ poses
    return np.linalg.norm(error[:, :3, 3], axis=1), np.degrees(Rotation.from_matrix(error[:, :3, :3]).magnitude())


def part(track, which):
    return Trajectory(track.times_s[which], track.world_T_body[which])


def frame_times(take):
    return START_S + np.arange(0.01, take.duration_s - 0.01, 1 / 30)


def tracks(take, head=None, hidden=None):
    head, head_T_body = head or take.world_T_head, turned((2, -1, 0.5), (40, -55, 20))
    hidden = take.dropouts("headset") if hidden is None else hidden
    return take.slam(head), take.mocap("headset", lambda times: head(times) @ head_T_body, hidden)


def assert_camera_is_right(take, alignment, head=None, known=1.0, moves_after_s=0):
    times = frame_times(take)
    poses, is_known = alignment.world_T_device(times)
    mm, degrees = errors(poses[is_known], (head or take.world_T_head)(times[is_known]))
    assert is_known.mean() >= known
    assert mm.mean() < 1 and degrees.mean() < 0.1 and mm.max() < 6
    assert (
        np.abs(alignment.mocap_times_s(times) - take.mocap_times_s(times))[
            is_known & (times > START_S + moves_after_s)
        ].max()
        < 1e-3
    )
    return is_known


@pytest.mark.parametrize(("seed", "mocap_hz"), [(101, 100), (102, 120), (103, 180), (104, 240), (105, 360)])
def test_a_swung_bat_is_placed_in_the_camera(seed, mocap_hz):
    take = SimulatedTake(seed, mocap_hz=mocap_hz)
    alignment = align(take.slam(take.world_T_head), take.mocap("h", take.world_T_headset, take.dropouts("h")))
    assert_camera_is_right(take, alignment)
    times = frame_times(take)
    bat = take.mocap("bat", take.world_T_bat, take.dropouts("bat"))
    world_T_bat, is_tracked = poses_at(bat, alignment.mocap_times_s(times), 0.05)
    truth = invert(take.world_T_head(times)) @ take.world_T_bat(times)
    mm, degrees = errors((invert(alignment.world_T_device(times)[0]) @ world_T_bat)[is_tracked], truth[is_tracked])
    assert mm.mean() <= 1 and degrees.mean() <= 0.2
    assert 0.92 < is_tracked.mean() < 0.93  # four seconds of 55
    assert (np.linalg.norm(np.diff(bat.world_T_body[:, :3, 3], axis=0), axis=1) / np.diff(bat.times_s)).max() > 4900
    summary = json.loads(json.dumps(alignment.summary()))
    assert summary["headset_gaps"] == 4 and summary["longest_headset_gap_s"] == pytest.approx(1, abs=0.03)
    assert summary["residual_mm"] < 0.5 < 2 < summary["drift_removed_mm"]
    body_T_device = invert(take.world_T_headset(times[:1])) @ take.world_T_head(times[:1])
    assert np.allclose(summary["body_T_device"], body_T_device.ravel(), atol=1)


def test_flips_and_outliers_do_not_move_the_camera():
    take = SimulatedTake(110, 30)
    slam, headset = tracks(take)
    poses = headset.world_T_body
    poses[900:1500] = poses[900:1500] @ turned((0, np.pi, 0), (10, 0, 5))
    poses[2400:2460] = poses[2400:2460] @ turned((0.05, 0, 0), (8, 0, 0))
    poses[::97, :3, 3] += np.random.default_rng(0).normal(0, 300, (len(poses[::97]), 3))
    alignment = align(slam, headset)
    assert_camera_is_right(take, alignment)
    assert alignment.summary()["headset_outliers"] > 660


def test_the_camera_is_unknown_in_slam_gaps_and_far_from_mocap():
    take = SimulatedTake(111)
    slam, headset = tracks(take, hidden=[(START_S + 22, np.inf)])
    slam.world_T_body[slam.times_s > START_S + 11, :3, 3] += 40  # it finds its place again, nearly
    alignment = align(part(slam, np.abs(slam.times_s - START_S - 10.5) > 0.5), headset)
    assert_camera_is_right(take, alignment, known=0.38)
    is_known = alignment.world_T_device(START_S + np.array([-0.1, 5, 10.5, 12, 23, 50, 56]))[1]
    assert is_known.tolist() == [False, True, False, True, True, False, False]


def nodding(times, irregularity):
    wobble = np.sin(0.37 * times) + np.sin(0.61 * times) / 2
    phase = 2 * np.pi * times / 1.5
    rotvec = np.column_stack([0.2 * np.sin(2 * phase), 0.5 * np.sin(phase), irregularity * wobble])
    return turned(rotvec, np.outer(np.cos(phase), (150, 20, 60)))


def test_nearly_periodic_motion_is_aligned():
    take, head = SimulatedTake(112, 30), lambda times: nodding(times, 0.02)
    assert_camera_is_right(take, align(*tracks(take, head)), head)


def test_a_take_that_is_mostly_still_is_aligned():
    take = SimulatedTake(113, 40)

    def head(times):
        return take.world_T_head(START_S + np.logaddexp(0, 3 * (times - START_S - 27)) / 3)

    assert_camera_is_right(take, align(*tracks(take, head)), head, moves_after_s=27)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda times: turned(np.zeros((len(times), 3))), "too little motion.*hardly turns"),
        (lambda times: turned(np.outer(np.sin(times), (0, 1, 0)), np.outer(times, (90, 0, 0))), "one axis only"),
        (lambda times: nodding(times, 0), "repeats itself"),
    ],
)
def test_motion_that_settles_nothing_is_refused(head, message):
    with pytest.raises(DataError, match=message) as raised:
        align(*tracks(SimulatedTake(114, 15), head))
    assert raised.value.path is None


MIRROR = np.diag([-1.0, 1, 1, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda poses: rigid(poses[:, :3, :3], poses[:, :3, 3] * 10), "10 times as far.*unit"),
        (lambda poses: rigid(poses[:, :3, :3], poses[:, :3, 3] * 1000), "unit"),
        (lambda poses: rigid(poses[:, :3, :3], poses[:, :3, 3] / 1000), "0.001 times as far.*unit"),
        (lambda poses: MIRROR @ poses @ MIRROR, "mirrored"),
        (lambda poses: rigid(poses[:, :3, :3], poses[:, :3, 3] * (1, 1, -1)), "mirrored"),
    ],
)
def test_a_wrong_export_is_refused(change, message):
    slam, headset = tracks(SimulatedTake(115, 15))
    with pytest.raises(DataError, match=message):
        align(slam, Trajectory(headset.times_s, change(headset.world_T_body)))


@pytest.mark.parametrize("seed", [116, 118, 120])
def test_another_take_is_refused(seed):
    with pytest.raises(DataError, match="another take"):
        align(tracks(SimulatedTake(seed, 20))[0], tracks(SimulatedTake(seed + 1, 20))[1])


@pytest.mark.parametrize("count", [0, 1, 200])
def test_a_headset_that_is_hardly_seen_is_refused(count):
    slam, headset = tracks(SimulatedTake(122, 8))
    with pytest.raises(DataError, match="the headset is tracked for"):
        align(slam, part(headset, slice(count)))


def from_rows(times_s, rows):
    times_s, first = np.unique(times_s, return_index=True)
    return Trajectory(times_s, rigid(Rotation.from_quat(rows[first, 3:]).as_matrix(), 1000 * rows[first, :3]))


def read_tum(shared, name):
    rows = np.loadtxt(shared / "trajectories" / name)
    return from_rows(rows[:, 0], rows[:, 1:])


@pytest.mark.parametrize("name", ["freiburg1_xyz-rgbdslam.txt", "fr2_desk_ORB.txt"])
def test_umeyama_gives_the_result_of_evo(shared, name):
    expected = read_json(shared / "trajectories" / "expected_evo.json")[name]
    slam, mocap = (np.loadtxt(shared / "trajectories" / each) for each in (name, expected["reference"]))
    nearest = mocap[[np.abs(mocap[:, 0] - time).argmin() for time in slam[:, 0]]]
    is_paired = np.abs(nearest[:, 0] - slam[:, 0]) <= 0.01
    assert is_paired.sum() == expected["pairs"]
    found = umeyama(slam[is_paired, 1:4], nearest[is_paired, 1:4])
    assert np.allclose(found, rigid(expected["se3"]["R"], expected["se3"]["t"]), rtol=0, atol=1e-9)


def test_a_shift_added_to_real_slam_is_recovered(shared):
    slam, mocap = read_tum(shared, "fr2_desk_ORB.txt"), read_tum(shared, "fr2_desk_groundtruth.txt")
    plain = align(slam, mocap)
    assert abs(plain.summary()["time_offset_s"]) < 0.015
    assert plain.summary()["residual_mm"] < 8.1  # what evo's rigid fit leaves
    assert plain.world_T_device(slam.times_s)[1].mean() > 0.7
    for shift_s, start in ((0.0137, 0), (-1311868000.123, 211)):
        shifted = align(Trajectory(slam.times_s + shift_s, slam.world_T_body), part(mocap, slice(start, None)))
        assert np.abs(shifted.mocap_times_s(slam.times_s + shift_s) - plain.mocap_times_s(slam.times_s)).max() < 2e-3


def test_real_open_loop_drift_is_removed(shared):
    opened, closed = (
        np.loadtxt(
            shared / f"aria/mps/{name}_loop_trajectory.csv", delimiter=",", skiprows=1, usecols=(time, *range(3, 10))
        )
        for name, time in (("open", 0), ("closed", 1))
    )
    slam, truth = (from_rows(rows[:, 0] / 1e6, rows[:, 1:]) for rows in (opened, closed))
    markers = Trajectory(truth.times_s - 140, truth.world_T_body @ turned((1, 2, -1), (30, 50, -20)))
    seen = np.flatnonzero(np.abs(markers.times_s - 15) > 0.5)[::8]
    alignment = align(slam, part(markers, seen))
    poses, is_known = alignment.world_T_device(truth.times_s)
    mm, degrees = errors(poses, truth.world_T_body)
    assert alignment.summary()["time_offset_s"] == pytest.approx(-140, abs=1e-3)
    assert is_known.mean() > 0.99
    # A rigid fit leaves 5.7 mm. The odometry steps by up to 7 mm, and 11 s of it leave body_T_device 3 mm off.
    assert mm.mean() < 4 and mm.std() < 1 and degrees.mean() < 0.2


def steady(times):
    return turned(np.outer(times, (0, 0, 4)), np.outer(times, (5000, 0, 0)))


def test_only_short_gaps_are_bridged():
    times = np.delete(np.arange(200), [50, 51, 52, *range(100, 110)]) / 100
    track, asked = Trajectory(times, steady(times)), np.array([-0.001, 0, 0.255, 0.51, 0.99, 1.05, 1.1, 1.99, 1.991])
    poses, is_tracked = poses_at(track, asked, 0.05)
    assert is_tracked.tolist() == [False, True, True, True, True, False, True, True, False]
    assert np.isfinite(poses).all() and np.allclose(poses[is_tracked], steady(asked[is_tracked]), atol=1e-3)
    assert poses_at(track, asked[2:4], 0)[1].tolist() == [True, False]
    for count in range(5):
        poses, is_tracked = poses_at(part(track, slice(count)), np.array([0.004]), 0.05)
        assert is_tracked[0] == (count > 1)
        assert count < 2 or np.allclose(poses, steady(np.array([0.004])), atol=1e-3)


@pytest.mark.parametrize("jump", [turned((0, 0, 0), (0, 60, 0)), turned((np.pi, 0, 0))])
def test_jumps_are_never_bridged(jump):
    times = np.arange(300) / 100
    poses = steady(times)
    poses[50:60], poses[200:] = poses[50:60] @ jump, poses[200:] @ jump
    found, is_tracked = poses_at(Trajectory(times, poses), np.array([0.485, 0.495, 0.55, 1.985, 1.995, 2.005]), 0.05)
    assert is_tracked.tolist() == [True, False, False, True, False, True]
    assert np.allclose(found[[0, 3]], steady(np.array([0.485, 1.985])), atol=1e-3)


def test_noise_on_a_resting_body_is_averaged_down():
    take, rest = SimulatedTake(123, 10), lambda times: turned(np.ones((len(times), 3)))
    times = np.linspace(1, 9, 300)
    mm, degrees = errors(poses_at(take.mocap("cup", rest), times, 0.05)[0], rest(times))
    assert mm.mean() < 0.12 and degrees.mean() < 0.06  # one sample is off by 0.32 mm and 0.16 degrees
