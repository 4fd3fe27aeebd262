"""bopkit as it is installed and started."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomli

from tests.support import run_cli

ROOT = Path(__file__).resolve().parents[1]


def modules_after(code):
    script = f"import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {code}"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    )


def test_every_package_is_listed_for_the_wheel():
    listed = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [folder for folder, _, names in os.walk(ROOT / "bopkit", followlinks=True) if "__init__.py" in names]
    assert sorted(listed) == sorted(".".join(Path(folder).relative_to(ROOT).parts) for folder in folders)


def test_help_imports_nothing_heavy():
    loaded = modules_after("sys.argv = ['bopkit', '--help']; import bopkit.__main__")
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "scipy", "cv2", "trimesh", "torch", "PIL", "rich"}


@pytest.mark.slow
def test_demo_runs_from_a_git_url_outside_the_checkout(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([*pip, f"git+{ROOT.as_uri()}"], check=True)  # builds and installs a wheel
    assert sorted(path.name.partition("-")[0] for path in site.iterdir()) == ["bin", "bopkit", "bopkit"]
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = subprocess.check_output([sys.executable, "-c", "import bopkit.schemas as s; print(s.__file__)"], **options)
    assert Path(where.decode().strip()).is_relative_to(site)
    result = run_cli("demo", **options)
    assert result.returncode == 0, result.stderr
    assert "mask_visib   (3, 240, 320)" in result.stdout


def test_demo_refuses_a_folder_with_other_files(tmp_path):
    (tmp_path / "raw").mkdir()
    assert run_cli("demo", tmp_path).returncode == 2
    assert os.listdir(tmp_path) == ["raw"]


@pytest.mark.slow
def test_real_frames_go_all_the_way_to_a_sample(shared, tmp_path):
    out, shards = tmp_path / "out", tmp_path / "shards"
    for command in (("convert", shared / "raw/lmo", out), ("validate", out), ("shard", out, shards)):
        run_cli(*command, check=True)
    check = (
        f"import bopkit; assert next(iter(bopkit.load({str(shards)!r}, 'test')))['mask_visib'].shape == (8, 480, 640)"
    )
    assert not modules_after(check) & {"numba", "torch", "bopkit.geometry.render"}


@pytest.mark.slow
def test_convert_imports_only_what_its_capture_needs(tmp_path):
    raw = tmp_path / "demo/raw"  # has depth throughout, without which the check of poses needs OpenCV
    run_cli("demo", raw.parent, check=True)

    def modules_of_convert(out):
        return modules_after(f"import bopkit; bopkit.convert({str(raw)!r}, {str(tmp_path / out)!r})")

    modules_of_convert("first")  # which may have to compile the renderer
    unneeded = {"scipy.linalg", "scipy.spatial", "cv2", "trimesh", "torch", "av"}
    assert not modules_of_convert("second") & unneeded
    assert not modules_of_convert("second") & {"numba", *unneeded}
