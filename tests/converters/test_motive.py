import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.ego.motive import read_motive
from bopkit.demo.recordings import write_motive
from bopkit.errors import DataError
from bopkit.geometry.poses import rigid

BODIES, EULER = "v1.23_quat_m_3bodies_frame-jumps.csv", "v1.22_euler_no-units_spreadsheet.csv"


@pytest.fixture
def read(shared, tmp_path):
    def read(name, change=str, fallback=None):
        (tmp_path / "a.csv").write_text(change((shared / "motive" / name).read_text()), encoding="utf-8")
        return read_motive(tmp_path / "a.csv", fallback)

    return read


def marker_spread_mm(shared, name, track, rate_hz, columns, mm_per_unit):
    """How much a marker moves in the frame of the body that carries it."""
    rows = np.genfromtxt(shared / "motive" / name, delimiter=",", skip_header=7, usecols=columns)
    world_mm = rows[np.rint(track.times_s * rate_hz).astype(int)] * mm_per_unit
    poses = track.world_T_body
    return np.nanstd(np.einsum("nji,nj->ni", poses[:, :3, :3], world_mm - poses[:, :3, 3]), axis=0).max()


def test_quaternions_hold_the_markers_still(shared, read):
    name = "v1.21_quat_m_markers.csv"
    track = read(name)["Rigid Body 1"]
    assert len(track.times_s) == 250
    assert marker_spread_mm(shared, name, track, 120, (10, 11, 12), 1000) < 0.002


def test_euler_angles_need_a_unit_and_an_order(shared, read):
    with pytest.raises(DataError, match=r"\[mocap\] unit"):
        read(EULER)
    with pytest.raises(DataError, match="order of the Euler angles"):
        read(EULER, fallback=10)
    spreads = {}
    for order in ("XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"):
        tracks = read(EULER, lambda text, order=order: text.replace("227,,", f"227,Rotation Type,{order}", 1), 10)
        spreads[order] = marker_spread_mm(shared, EULER, tracks["RigidBody 01"], 60, (14, 15, 16), 10)
    assert min(spreads, key=spreads.get) == "XYZ"


def test_frames_need_not_start_at_0_and_the_files_unit_wins(read):
    tracks = read(BODIES, fallback=1)
    assert list(tracks) == ["device02", "device03", "device05"]
    assert tracks["device03"].times_s[0] == 722.1
    np.testing.assert_allclose(tracks["device03"].world_T_body[0, :3, 3], [221.613, 245.431, 59.679])


@pytest.mark.parametrize("name", ["v1.23_no-assets_hungarian.csv", "v1.23_xyz_m_markers-only.csv"])
def test_files_without_bodies(read, name):
    assert read(name) == {}


def with_timecode(text):
    lines = text.splitlines()
    cells = [""] * 4 + ["TimeCode"] + ["00:00:01:02.0"] * (len(lines) - 7)
    rows = [line.split(",", 2) for line in lines[2:]]
    return "\n".join(lines[:2] + [",".join([a, b, cell, c]) for (a, b, c), cell in zip(rows, cells, strict=True)])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace(".", ",").replace("\n", ";;\r\n"),
        lambda text: re.sub(r"(-?\d+)\.(\d+)(?=[,\n])", r'"\1,\2"', text),
        lambda text: "\ufeffTitle\n" + text.replace(",", "\t").replace("\tW\t", "\tw\t") + "\t\t\n",
        lambda text: text.replace("\n,,Rotation", "\n,Parent" + ",Global" * 24 + "\n,,Rotation"),
        lambda text: text.replace("Take Notes,", "Take Notes,one, two"),
        lambda text: text + "999999,9999.99,0,0,0,1,0.1,0.2,0.",
        with_timecode,
    ],
    ids=["semicolons", "quoted commas", "tabs", "1.25", "comma in notes", "cut short", "1.24"],
)
def test_the_same_take_in_other_forms(read, change):
    for clean, changed in zip(read(BODIES).values(), read(BODIES, change).values(), strict=True):
        assert np.array_equal(clean.times_s, changed.times_s)
        assert np.array_equal(clean.world_T_body, changed.world_T_body)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.134648", "1.346.48", "line 8.*not a number"),
        ("0.134648", "134648", "length 1"),
        ("\n72211,", "\n72210,", "frame 72210 is there twice"),
        ("device03", "device02", "more than one rigid body"),
        ("Meters", "Feet", "Length Units"),
        ("Export Frame Rate", "Rate", "Export Frame Rate"),
        ("\nFrame,", "\nRow,", "not a Motive export"),
    ],
)
def test_bad_files_are_named(read, old, new, cause):
    with pytest.raises(DataError, match=f"a.csv.*{cause}"):
        read(BODIES, lambda text: text.replace(old, new))


def swing(rate_hz, seed=0):
    """5 m/s and 15 rad/s at the fastest, with noise."""
    random, phases = np.random.default_rng(seed), 10 * np.arange(1000)[:, None] / rate_hz
    turns = Rotation.from_rotvec(1.5 * np.sin(phases) * [0.6, 0, 0.8] + random.normal(0, 0.002, (1000, 3)))
    return rigid(
        turns.as_matrix(), 500 * np.sin(phases + np.arange(3)) * [1, 0.3, 0.1] + random.normal(0, 0.2, (1000, 3))
    )


def lost_frames(tmp_path, poses, rate_hz=240):
    write_motive(tmp_path / "a.csv", rate_hz, 50, {"Bat, red": poses})
    track = read_motive(tmp_path / "a.csv", None)["Bat, red"]
    kept = np.rint(track.times_s * rate_hz).astype(int) - 50
    np.testing.assert_allclose(track.world_T_body, poses[kept], atol=1e-3)
    return sorted(set(range(len(poses))) - set(kept))


@pytest.mark.parametrize("rate_hz", [30, 60, 120, 360])
def test_swings_and_bounces_stay(tmp_path, rate_hz):
    poses = swing(rate_hz)
    poses[:, 2, 3] += 5000 * np.abs(np.arange(1000) - 500.3) / rate_hz
    assert lost_frames(tmp_path, poses, rate_hz) == []


@pytest.mark.parametrize("seed", range(5))
def test_exactly_the_bad_samples_go(tmp_path, seed):
    poses, random = swing(240, seed), np.random.default_rng(seed)
    poses[:10], poses[50:80], poses[120:150] = poses[0], np.nan, poses[119]
    poses[200, :3, 3] += 30
    poses[250:253, :3, 3] += random.uniform(-2000, 2000, (3, 3))
    poses[300:400, :3, 3] += 200
    poses[600:660] = poses[600:660] @ np.diag([-1, -1, 1, 1])
    spans = (0, 10), (50, 80), (120, 150), (200, 201), (250, 253), (300, 400), (600, 660)
    assert lost_frames(tmp_path, poses) == [frame for span in spans for frame in range(*span)]


def test_a_lasting_jump_leaves_a_gap_too_long_to_bridge(tmp_path):
    poses = swing(240)
    poses[500:, 0, 3] += 2700
    assert lost_frames(tmp_path, poses) == list(range(492, 508))


def test_a_body_found_in_the_wrong_place_is_lost_until_it_jumps_back(tmp_path):
    poses = swing(240)
    poses[400:450] = np.nan
    poses[450:500, 0, 3] += 300
    assert lost_frames(tmp_path, poses) == list(range(400, 508))


@pytest.mark.parametrize("pose", [np.full((4, 4), np.nan), np.eye(4)])
def test_a_body_that_was_never_tracked_is_empty(tmp_path, pose):
    assert lost_frames(tmp_path, np.tile(pose, (5, 1, 1))) == list(range(5))
