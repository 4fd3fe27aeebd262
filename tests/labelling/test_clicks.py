import shutil
from pathlib import Path

import numpy as np
import pytest

import bopkit
from benchmarks import click_cases
from bopkit.codecs import png
from bopkit.converters.capture.instances.posing import FramePose
from bopkit.demo.scenery import BRACKET
from bopkit.demo.sweep import BOARD_TOML
from bopkit.demo.unlabelled import TableTake, write_capture
from bopkit.geometry.poses import rigid, transform_points
from bopkit.labelling.review import second_look
from bopkit.labelling.session import LabelSession
from bopkit.labelling.state import InstanceState
from bopkit.registration.fit import fit_of
from bopkit.registration.search import Proposal
from tests.support import read_json, run_cli, tree_hashes, turntable
from tests.support.labelling import SMALL, centred_pose, click_rows, converted, rewrite, with_bracket_moved, worst_error
from tests.support.truth import edit_text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("has_path", "most"), [(True, (1, 0.5)), (False, (3, 1))])
def test_five_clicks_make_a_valid_dataset(tmp_path, has_path, most):
    raw = tmp_path / "raw"
    take = write_capture(raw, TableTake.of(frames=12, seed=3, arc_deg=36), has_path)
    before = tree_hashes(raw)
    result = bopkit.label(raw, clicks=click_rows(take))
    assert [click.outcome for click in result.clicks] == ["added"] * 5
    assert result.sequences["table"].resting == ["bracket", "wedge", "can", "arrow", "wedge"]
    poses = converted(raw)
    assert len(poses) == 12
    assert (worst_error(poses, take, range(5)) < most).all()
    assert bopkit.validate(tmp_path / "out", workers=1).ok
    assert before.items() < (after := tree_hashes(raw)).items()
    assert {Path(name).name for name in after.keys() - before} <= {"instances.json", "camera_path.csv"}
    assert {click.outcome for click in bopkit.label(raw, clicks=click_rows(take)).clicks} == {"unchanged"}
    assert tree_hashes(raw) == after
    made = read_json(tmp_path / "out/dataset_info.json")["labels"]
    assert [made["labelling"][key] for key in ("clicks", "resting_instances", "frames_left_out")] == [5, 5, 0]
    assert ("supplied" if has_path else "estimated") in made["poses"]


@pytest.mark.parametrize(("stride", "row"), [(1, 0), (3, 0), (3, 81)])  # alone, that last frame favours the half turn
def test_a_real_video_from_one_click(shared, tmp_path, stride, row):
    reference = LabelSession(shared / "raw/mustard").take("take")
    truth, model = reference.supplied()[1, 0], reference.objects.prepared("mustard")
    raw = shutil.copytree(shared / "raw/mustard", tmp_path / "raw", ignore=shutil.ignore_patterns("poses.csv"))
    (raw / "take").chmod(0o755)
    (raw / "take/exclude.txt").write_text("\n".join(set(truth) - set(reference.stems[::stride])))
    stem = reference.stems[row]
    click = "take", stem, "mustard", *reference.footage.lens.camera.project(truth[stem][:3, 3])
    assert bopkit.label(raw, clicks=[click]).sequences["take"].moving == ["mustard"]
    state = LabelSession(raw).state("take")
    assert state.camera_path is None  # the camera stands still
    errors_mm = [model.distance_mm(state.instances[0].frames[stem].cam_T_model, truth[stem]) for stem in state.kept]
    assert len(errors_mm) >= 0.95 * len(state.frames)
    assert max(errors_mm) < 0.1 * model.diameter_mm


def test_a_second_click_is_a_key_frame_or_another_copy(bare):
    first, later = click_rows(SMALL, 0), click_rows(SMALL, 9)
    result = bopkit.label(bare, clicks=[first[1], later[1], later[4]])
    assert [(click.outcome, click.instance) for click in result.clicks] == [
        ("added", 1),
        ("key_frame", 1),
        ("added", 2),
    ]
    assert (worst_error(converted(bare), SMALL, (1, 4)) < (1.5, 1)).all()


def test_a_second_click_finds_an_object_that_was_moved(labelled):
    moved = with_bracket_moved(SMALL, (0, -90, 0))
    rewrite(labelled / "table", moved, range(6, 12))
    (labelled / "table/instances.json").unlink()
    result = bopkit.label(labelled, clicks=[click_rows(SMALL, 0)[0], click_rows(moved, 9)[0]])
    assert [click.outcome for click in result.clicks] == ["added", "key_frame"]
    poses = converted(labelled)
    assert len(poses) >= 10
    for frame, found in poses.items():
        assert (worst_error({frame: found}, SMALL if frame < 6 else moved) < (4, 3)).all()


def test_a_take_that_never_shows_the_board_has_its_path_estimated(bare):
    shutil.rmtree(bare / "table/camera_poses")
    (bare / "capture.toml").write_text((bare / "capture.toml").read_text() + BOARD_TOML)
    with pytest.raises(bopkit.DataError, match=r"no frame shows a usable board.*bopkit label"):
        converted(bare)
    assert "usable board" in bopkit.label(bare, clicks=click_rows(SMALL)[:1]).warnings[0]
    assert (worst_error(converted(bare), SMALL) < (3, 1.5)).all()


def test_a_refusal_gives_the_size_of_a_mesh_in_the_wrong_unit(bare):
    edit_text(bare / "capture.toml", 'model = "mm"', 'model = "cm"')
    (click,) = bopkit.label(bare, clicks=click_rows(SMALL)[:1]).clicks
    assert f"{10 * np.ptp(BRACKET.mesh.vertices_mm, axis=0).max():,.1f} mm long" in click.problem


def test_a_smaller_mesh_is_not_saved_on_a_real_object(shared, tmp_path):
    raw = tmp_path / "raw"
    for kind in ("rgb", "depth"):
        (raw / "desk" / kind).mkdir(parents=True)
        shutil.copyfile(shared / f"bop/lmo/test/000002/{kind}/000003.png", raw / f"desk/{kind}/3.png")
    config = (shared / "raw/lmo/capture.toml").read_text()
    (raw / "capture.toml").write_text(config.replace("../..", shared.resolve().as_posix()))
    (pixel,) = (click.pixel for click in click_cases.lmo(shared, 0) if click.model.obj_id == 6)
    wrong, right = bopkit.label(raw, clicks=[("desk", 3, name, *pixel) for name in ("duck", "cat")]).clicks
    assert "cat fits there much better than duck" in wrong.problem
    assert right.outcome == "added"


def test_an_object_that_leaves_a_hole_in_the_depth_does_not_rest_there(labelled):
    """That is what a sensor shows if all that was behind the object is out of its range."""
    session = LabelSession(labelled)
    model = session.take("table").objects.prepared("bracket")
    for frame in range(8, 12):
        image = session.image("table", str(frame))
        is_free = model.rendered(centred_pose(SMALL, 0, frame), image.camera).within(image.camera.window) == 0
        (labelled / f"table/depth/{frame}.png").write_bytes(png.encode((image.depth_mm * is_free).astype(np.uint16)))
    (labelled / "table/instances.json").unlink()
    assert bopkit.label(labelled, clicks=click_rows(SMALL)[:1]).sequences["table"].left_out == ["8", "9", "10", "11"]


def test_a_run_that_was_cut_short_is_made_up_for(bare):
    def stop(stage, done, total):
        if stage == "Fitting to all views":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bopkit.label(bare, clicks=click_rows(SMALL)[:1], progress=stop)
    assert len(read_json(bare / "table/instances.json")["instances"]) == 1
    assert bopkit.label(bare, clicks=click_rows(SMALL)[:1]).clicks[0].outcome == "added"
    assert (worst_error(converted(bare), SMALL) < (1.5, 1)).all()


def test_a_fit_in_the_clicked_frame_alone_is_contradicted(bare):
    take = LabelSession(bare).take("table")
    model, truth = take.objects.prepared("bracket"), centred_pose(SMALL, 0, 0)
    found = Proposal(truth, fit_of(model, take.image("0"), truth), explained_share=0.7, evidence_mm2=1)
    for shift_mm, is_contradicted in ((0, False), (5, True)):
        poses = (rigid(translation=(0, -shift_mm, -shift_mm)) @ centred_pose(SMALL, 0, frame) for frame in range(12))
        frames = {str(frame): FramePose(pose, "good") for frame, pose in enumerate(poses)}
        instance = InstanceState(1, 1, False, False, False, ["0"], frames)
        assert second_look(take, instance, "0", [found]).is_contradicted == is_contradicted


def test_a_single_photograph(bare):
    shutil.rmtree(bare / "table/camera_poses")
    (bare / "table/exclude.txt").write_text(",".join(map(str, range(1, 12))))
    assert bopkit.label(bare, clicks=click_rows(SMALL)[:1]).ok
    assert (worst_error(converted(bare), SMALL) < (3, 1.5)).all()


def test_a_click_on_nothing_is_reported_with_its_line(bare):
    *_, x, y = click_rows(SMALL)[0]
    (file := bare.parent / "clicks.csv").write_text(
        f"Sequence;Frame;Object;X;Y\ntable;0.jpg;Bracket;{x},0;{y}\ntable;0;can;6;230\n"
    )
    result = run_cli("label", bare, "--clicks", file)
    assert result.returncode == 1
    assert "clicks.csv, line 3: can does not fit" in result.stderr
    assert "table: bracket resting. 12 of 12 frames" in result.stdout
    assert [each["object"] for each in read_json(bare / "table/instances.json")["instances"]] == ["bracket"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("desk", 0, "can", 5, 5), "no sequence 'desk'"),
        (("table", 77, "can", 5, 5), "no frame '77'"),
        (("table", 0, "mug", 5, 5), "'mug' is not an object"),
        (("table", 0, "can", 5, 300), "outside the image of 320x240"),
        (("table", 0, "can", np.nan, 5), "outside the image"),
        ({"sequence": "table"}, "is not a click"),
    ],
)
def test_a_bad_row_stops_before_any_work(bare, row, message):
    with pytest.raises(bopkit.DataError, match=f"click 2: .*{message}"):
        bopkit.label(bare, clicks=[click_rows(SMALL)[0], row])
    assert not (bare / "table/instances.json").exists()


def test_a_sweep_on_a_board_through_a_distorting_lens(tmp_path):
    import cv2

    truth = turntable.upright(70, 110)
    raw = turntable.write_capture(tmp_path / "raw", BRACKET, truth, "sweep")
    edit_text(raw / "capture.toml", "board_T_model", "# board_T_model")
    with pytest.raises(bopkit.BopkitError, match="bopkit label"):
        bopkit.convert(raw, tmp_path / "out", workers=1)
    point = transform_points(turntable.cam_T_board(turntable.ANGLES[0]) @ truth, np.array([[30.0, 12, 45]]))
    px = cv2.projectPoints(point, np.zeros(3), np.zeros(3), turntable.CAMERA.matrix, np.array(turntable.DISTORTION))[0]
    assert bopkit.label(raw, clicks=[("take", 0, "bracket", *px.ravel())]).ok
    bopkit.convert(raw, tmp_path / "out", workers=1)
    errors = turntable.converted_errors(tmp_path / "out", BRACKET, truth)
    assert len(errors) == 6
    assert (np.array(list(errors.values())) < (1, 0.5)).all()
