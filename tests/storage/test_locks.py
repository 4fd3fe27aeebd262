"""Runs that meet on one folder, and links that move with it."""

import errno
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

import bopkit
from bopkit import BopkitError
from bopkit.storage import executor, locks
from bopkit.storage.output import claim_output, locked
from tests.storage.test_build import run
from tests.support.released import unpack

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize(("link", "target"), [("x", "../big"), ("x/scene", "../../big"), ("x", "mine")])
def test_a_relative_link_is_followed_while_staged_and_comes_back_as_it_was(tmp_path, link, target):
    out = tmp_path / "out"
    run(out, {"a": {"x/0": "zero"}, "b": {"x/scene/1": "one"}})
    shutil.move(out / link, os.path.normpath((out / link).parent / target))
    (out / link).symlink_to(target)
    steps = {"a": {"x/0": "zero"}, "b": {"x/scene/1": "new"}}
    with pytest.raises(BopkitError, match="disk is full"):
        run(out, steps, failing="b")
    run(out, steps)
    assert os.readlink(out / link) == target and (out / "x/scene/1").read_text() == "new"


@pytest.mark.slow
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_dataset_is_not_read_while_it_is_written_nor_the_reverse(tmp_path, is_ours):
    dataset, out = unpack("format_1/frames", tmp_path) / "dataset", tmp_path / "out"
    if not is_ours:
        shutil.rmtree(dataset / ".bopkit")
    readers = [
        lambda: bopkit.shard(dataset, out, workers=1),
        lambda: bopkit.export(dataset, "yolo", out=out, workers=1),
        lambda: bopkit.convert(dataset, out, workers=1),
        lambda: bopkit.merge([dataset.with_name("pulled"), dataset], out, workers=1),
    ]
    for read in readers:
        with locked(dataset), pytest.raises(BopkitError, match="another bopkit run is writing"):
            read()
        assert not out.exists()
    with claim_output(tmp_path / "other", "test", dataset):
        readers[0]()
        with pytest.raises(BopkitError, match="or reading"):
            bopkit.annotate(dataset, workers=1)
        assert (dataset / ".bopkit").exists() == is_ours
    bopkit.annotate(dataset, workers=1)
    assert (dataset / ".bopkit").exists() == is_ours


@pytest.mark.slow
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_run_is_respected_and_a_killed_one_is_not(tmp_path, monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "_BEAT_S", 0.01)
    out, steps = tmp_path / "out", {"a": {"x/1": "one"}}
    with monkeypatch.context() as patient, claim_output(out, "test"):
        patient.setattr(locks, "_SILENT_BEATS", 6000)
        with pytest.raises(BopkitError, match="another bopkit run"):
            run(out, steps)
        with pytest.raises(BopkitError, match="another bopkit run"), claim_output(tmp_path / "next", "test", out):
            pass
        shutil.copytree(out, tmp_path / "killed")
    assert (tmp_path / "killed/.bopkit/lease").exists()
    assert run(tmp_path / "killed", steps) == {"x/1"}


def test_on_windows_a_worker_waits_on_its_parents_handle(monkeypatch):
    waited = []
    winapi = SimpleNamespace(
        SYNCHRONIZE=0x100000,
        INFINITE=0xFFFFFFFF,
        OpenProcess=lambda access, inherit, pid: (access, pid),
        WaitForSingleObject=lambda *arguments: waited.append(arguments),
    )
    monkeypatch.setitem(sys.modules, "_winapi", winapi)
    monkeypatch.setattr(executor, "sys", SimpleNamespace(platform="win32"))
    executor._wait_for_end(12)
    assert waited == [((0x100000, 12), 0xFFFFFFFF)]
