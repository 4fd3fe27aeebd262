"""The commands on a real Dask scheduler with two workers, all on loopback."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

import bopkit
from bopkit.storage.executor import Executor
from tests.support import fisheye_truth, run_cli, tree_hashes, truth
from tests.support.estimates import write_results

distributed = pytest.importorskip("distributed")


@contextmanager
def dask(folder, *arguments):
    command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", folder / "scheduler.json"]
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen([*command, *options], cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def worker(folder):
    return dask(folder, "worker", "--no-nanny", "--nthreads", "2", "--local-directory", folder)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    with (
        dask(folder, "scheduler", "--port", "0"),
        worker(folder) as first,
        distributed.Client(scheduler_file=str(folder / "scheduler.json"), timeout=120, set_as_default=False) as client,
    ):
        client.wait_for_workers(1)
        yield SimpleNamespace(address=client.scheduler.address, client=client, folder=folder, first=first)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    poses = truth.write_raw(folder / "raw", sequences=("a", "b"), stems=tuple(map(str, range(150))))
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    return folder, poses


@pytest.mark.slow
def test_a_worker_dies_mid_job_and_the_bytes_are_a_local_runs(cluster, local, tmp_path):
    with worker(cluster.folder) as second:
        cluster.client.wait_for_workers(2)

        def kill_midway(stage, done, total):
            if stage == "Frames" and 0 < done < total:
                second.kill()

        bopkit.convert(local[0] / "raw", tmp_path / "out", scheduler=cluster.address, progress=kill_midway)
        assert second.poll() is not None and psutil.pid_exists(cluster.first.pid)
    assert tree_hashes(tmp_path / "out") == tree_hashes(local[0] / "out")


@pytest.mark.slow
def test_each_command_gives_a_local_runs_result(cluster, local, tmp_path):
    (folder, poses), there = local, ("--scheduler", cluster.address)
    bopkit.shard(folder / "out", tmp_path / "local-shards", workers=1)
    shutil.copytree(folder / "out", tmp_path / "data")
    for path in [*tmp_path.glob("data/*/*/mask*/*"), *tmp_path.glob("data/*/*/scene_gt_*")]:
        path.unlink()
    run_cli("annotate", "data", *there, cwd=tmp_path, check=True)  # a path that the workers' folder lacks
    assert tree_hashes(tmp_path / "data/train") == tree_hashes(folder / "out/train")
    run_cli("shard", folder / "out", "shards", *there, cwd=tmp_path, check=True)
    assert tree_hashes(tmp_path / "shards") == tree_hashes(tmp_path / "local-shards")
    report = json.loads(run_cli("validate", folder / "out", "--json", *there).stdout)
    assert report == json.loads(json.dumps(bopkit.validate(folder / "out", workers=1).as_json()))
    rows = [(0, int(stem), truth.IDS["post"], 1, each["post"]) for stem, each in poses["a"].items()]
    results = write_results(tmp_path / "results.csv", rows)
    report = json.loads(run_cli("eval", folder / "out", results, "--json", *there).stdout)
    assert report == bopkit.evaluate(folder / "out", results, workers=1) and report["overall"]["ar"] > 0


def test_undistort(cluster, tmp_path):
    fisheye_truth.write_published(tmp_path / "raw")
    for name, where in (("here", {"workers": 1}), ("there", {"scheduler": cluster.address})):
        bopkit.convert(tmp_path / "raw", tmp_path / name, undistort=False, workers=1)
        bopkit.undistort(tmp_path / name, **where)
    hashes = tree_hashes(tmp_path / "there")
    assert hashes == tree_hashes(tmp_path / "here") and any("rgb_undist" in name for name in hashes)


@pytest.mark.slow
def test_after_an_error_no_task_goes_on_writing(cluster, tmp_path):
    def work(number):
        if number == 0:
            raise bopkit.DataError("wrong", "Mend it.", "a file")
        time.sleep(0.2)
        (tmp_path / str(number)).touch()

    with pytest.raises(bopkit.DataError, match="a file: wrong"), Executor(scheduler=cluster.address) as executor:
        executor.run("work", work, range(50))
    written = set(tmp_path.iterdir())
    time.sleep(0.6)
    assert set(tmp_path.iterdir()) == written and len(written) < 10


@pytest.mark.slow
def test_a_wrong_address_is_named(local, tmp_path):
    result = run_cli("shard", local[0] / "out", tmp_path / "shards", "--scheduler", "nonsense://127.0.0.1:1")
    assert result.returncode == 2 and "no Dask scheduler answers" in result.stderr
    assert not (tmp_path / "shards").exists()
