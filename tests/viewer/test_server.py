"""What the server gives, and what it refuses."""

import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import bopkit
from tests.support import edit_json, run_cli
from tests.support.handmade import write_image
from tests.viewer.driving import FRAME, fetch, serving


def test_the_server_answers_only_to_its_own_name_and_gives_no_files(root):
    with serving(root) as url:
        assert fetch(url, "/", Host="localhost:9000")[0] == 200
        assert fetch(url, "/", Host="localhost.example")[0] == 403
        assert fetch(url, "/api/findings", "POST", Origin="http://site.example")[0] == 403
        assert b"idle" in fetch(url, "/api/findings")[1]
        odd = ["/camera.json", "/../server.py", "/api/split?split=../data/test", f"/picture?{FRAME}&size=x"]
        for path in [*odd, f"/picture?{FRAME}&size=9&camera=/../x"]:
            status, body = fetch(url, path)
            assert status == 404 and str(root).encode() not in body


def test_shards_give_the_same_frames_as_their_dataset(root, tmp_path):
    bopkit.shard(root, tmp_path / "shards", workers=1)
    paths = [f"/api/frame?{FRAME}&camera=side", f"/api/images?{FRAME}&object=2", f"/api/images?{FRAME}&object=9"]
    paths += [f"/api/{name}?split=test" for name in ("split", "counts", "overview", "thumbnails")]
    paths += ["/api/counts?split=train&camera=side&object=2", f"/thumbnail?{FRAME}&instance=1"]
    paths += [f"/picture?{FRAME}&size=64&layers={each}" for each in ("", "masks", "depth", "boxes", "axes")]
    with serving(root) as folders, serving(tmp_path / "shards") as shards:
        answers = [fetch(folders, path) for path in paths]
        assert answers == [fetch(shards, path) for path in paths]
    assert {status for status, _ in answers} == {200} and len(set(answers)) == len(paths)


def test_listing_a_split_opens_no_scene(root, monkeypatch):
    monkeypatch.delattr("bopkit.bop.scenes.SceneTable")
    with serving(root) as url:
        assert [fetch(url, path)[0] for path in ("/api/dataset", "/api/split?split=test")] == [200, 200]


@pytest.mark.slow
def test_the_command_serves_until_it_is_ended(root, tmp_path):
    command = [sys.executable, "-m", "bopkit", "view", root, "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:"))
            assert fetch(url, "/")[0] == 200
            assert "Choose another --port" in run_cli("view", root, "--no-open", "--port", urlsplit(url).port).stderr
        finally:
            process.terminate()
    assert "not a BOP dataset" in run_cli("view", tmp_path, "--no-open").stderr


@pytest.mark.slow
@pytest.mark.parametrize("linked", ["test", "test/000001"])
def test_a_linked_split_is_shown_but_no_link_out_of_its_scenes(root, tmp_path, linked):
    edit_json(root / "test/000001/scene_gt.json", lambda poses: poses["3"][0].update(cam_R_m2c=[1] * 9))
    (root / linked).rename(tmp_path / "scratch")
    (root / linked).symlink_to(tmp_path / "scratch")
    with serving(root) as url:
        assert fetch(url, f"/picture?{FRAME}&size=64")[0] == 200
        assert b"leads out" not in fetch(url, f"/frame?{FRAME}")[1]
    run_cli("validate", root, "--quick", "--html", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "data:image/jpeg" in report and "leads out" not in report
    test_a_link_out_of_the_dataset_is_not_followed(root, tmp_path)


def test_a_link_out_of_the_dataset_is_not_followed(root, tmp_path):
    write_image(tmp_path / "private.png")
    (root / "test/000001/rgb/000003.png").unlink()
    (root / "test/000001/rgb/000003.png").symlink_to(tmp_path / "private.png")
    with serving(root) as url:
        status, body = fetch(url, f"/picture?{FRAME}&size=64")
    assert status == 404 and b"leads out of the dataset" in body
