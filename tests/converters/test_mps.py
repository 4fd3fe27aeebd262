import numpy as np
import pytest

from bopkit.converters.rigs.ego.mps import read_mps, require_one_take
from bopkit.converters.trajectories.timed import Trajectory
from bopkit.demo.recordings import write_mps
from bopkit.errors import DataError


@pytest.fixture
def lines(shared):
    return (shared / "aria/mps/closed_loop_trajectory_geo_missing.csv").read_text().splitlines()


def read(tmp_path, lines):
    (tmp_path / "a.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_mps(tmp_path / "a.csv")


def test_real_closed_and_open_loop(shared):
    closed, opened = (read_mps(shared / f"aria/mps/{kind}_loop_trajectory.csv") for kind in ("closed", "open"))
    assert closed.times_s[0] == 149.20261
    assert np.array_equal(closed.times_s, opened.times_s)
    np.testing.assert_allclose(closed.world_T_body[0, :3, 3], [0.292, -6.405, 0.467])
    np.testing.assert_allclose(opened.world_T_body[0, :3, 3], [-53.693, -76.331, -14.77])
    assert closed.world_T_body[0, 1, 0] == pytest.approx(2 * (0.500638545 * 0.496952726 - 0.477400195 * 0.523916109))


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [line.replace(",", ";").replace(".", ",") + ";;" for line in lines],
        lambda lines: ["\ufeffMy take", "", *lines, ",,,"],
        lambda lines: [",".join(line.split(",")[::-1]) for line in lines],
        lambda lines: [lines[0], *lines[:0:-1], lines[5]],
        lambda lines: [lines[0], f"other,1{lines[1][lines[1].index(',') + 1 :]}", *lines[1:]],
    ],
    ids=["semicolons", "title", "column order", "row order and a repeat", "a shorter map"],
)
def test_the_same_trajectory_in_other_forms(tmp_path, lines, change):
    clean, changed = read(tmp_path, lines), read(tmp_path, change(lines))
    assert np.array_equal(clean.times_s, changed.times_s)
    assert np.array_equal(clean.world_T_body, changed.world_T_body)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("149202610", "8.75E+10", "line 2.*spreadsheet has rounded"),
        ("0.000292", "nan", "line 2.*not a number"),
        ("0.500638545", "500638545", "length is not 1"),
        ("qw_world", "w_world", "no header row"),
    ],
)
def test_bad_cells_are_named(tmp_path, lines, old, new, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, [line.replace(old, new) for line in lines])


def test_a_header_alone_is_refused(tmp_path, lines):
    with pytest.raises(DataError, match="no poses"):
        read(tmp_path, lines[:1])


@pytest.mark.parametrize("stride", [1, 20])
def test_a_real_trajectory_fits_its_own_angular_velocities_only(shared, stride):
    path = shared / "aria/mps/closed_loop_trajectory.csv"
    slam, rows = read_mps(path), np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 13, 14, 15))[::50]
    slam = Trajectory(slam.times_s[::stride], slam.world_T_body[::stride])
    times_s, speeds = rows[:, 0] / 1e6, np.linalg.norm(rows[:, 1:], axis=1)
    require_one_take(slam, times_s, times_s, speeds)
    require_one_take(slam, times_s[50:150], times_s[50:150], speeds[50:150])
    for shift_s in (-5, -2, 0.3, 1, 3, 6):
        with pytest.raises(DataError, match="gyroscope"):
            require_one_take(slam, times_s + shift_s, times_s + shift_s, speeds)
    with pytest.raises(DataError, match=r"covers 149\.2 to 160\.6 s, and the recording 249\.2 to"):
        require_one_take(slam, times_s + 100, times_s[:0], speeds[:0])


def test_round_trip(tmp_path, lines):
    trajectory = read(tmp_path, lines)
    write_mps(tmp_path / "b.csv", trajectory)
    assert np.array_equal(read_mps(tmp_path / "b.csv").times_s, trajectory.times_s)
    np.testing.assert_allclose(read_mps(tmp_path / "b.csv").world_T_body, trajectory.world_T_body, atol=1e-8)
