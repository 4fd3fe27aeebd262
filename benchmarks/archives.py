"""Pulling an official dataset, beside huggingface_hub's download and `unzip`. The Hub is a stand-in on loopback."""

import shutil
import sys
import zipfile
from functools import partial
from pathlib import Path

import cv2

import bopkit
from benchmarks import sets
from benchmarks.measure import BOPKIT, Command, Timing, parser, python_call, run, show, table
from benchmarks.streaming import served

REPO, FRAMES = "bop-benchmark/lmo", 200
DOWNLOAD = "import huggingface_hub; huggingface_hub.snapshot_download({!r}, repo_type='dataset', local_dir={!r})"


def pack(dataset: Path, folder: Path, scenes: int) -> int:
    """Write the three archives, with the dataset's scene repeated, and return the number of files in the largest."""
    folder.mkdir()
    (scene,) = (dataset / "test").iterdir()
    files = [path.relative_to(scene) for path in sorted(scene.rglob("[!.]*.*"))]
    parts = {
        "base": {f"lmo/{path.name}": path for path in dataset.glob("camera*.json")},
        "models": {f"models/{path.name}": path for path in (dataset / "models").iterdir()},
        "train_pbr": {f"train_pbr/{number:06d}/{name}": scene / name for number in range(scenes) for name in files},
    }
    parts["base"]["lmo/test_targets_bop19.json"] = dataset / "test_targets_bop19.json"
    for part, members in parts.items():
        with zipfile.ZipFile(folder / f"lmo_{part}.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, path in members.items():
                archive.write(path, name)
    return len(parts["train_pbr"])


def unzipping(folder: Path, out: Path) -> list[Command]:
    return [("unzip", "-q", folder / f"lmo_{part}.zip", "-d", out) for part in ("base", "models", "train_pbr")]


def unvalidated(source: object, out: Path) -> Command:
    """Call `pull` in Python without its last step, which the peer does not have."""
    skip = "import bopkit.checks.run; bopkit.checks.run.validate = lambda path, **options: None"
    return python_call(f"{skip}; bopkit.pull({str(source)!r}, {str(out)!r}, splits='train_pbr')")


def afresh(outputs: list[Path], env: dict[str, str], *commands: Command) -> Timing:
    for folder in outputs:
        shutil.rmtree(folder, ignore_errors=True)
    return run(*commands, env=env)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", type=int, nargs="+", default=[1, 5], help=f"of {FRAMES} frames each")
    options = arguments.parse_args()
    with table(options.scratch) as scratch:
        dataset, out, downloads = scratch / "dataset", scratch / "out", scratch / "downloads"
        sets.lmo(options.data, dataset, FRAMES)
        for path in dataset.glob("test/*/rgb/*.png"):  # BOP's PBR images are JPEGs
            cv2.imwrite(str(path.with_suffix(".jpg")), cv2.imread(str(path), cv2.IMREAD_COLOR))
            path.unlink()
        bopkit.annotate(dataset)
        for scenes in options.scenes:
            folder = scratch / f"archives-{scenes}"
            files = pack(dataset, folder, scenes)
            size = f"{files:,} files, {(folder / 'lmo_train_pbr.zip').stat().st_size / 1e6:.0f} MB"
            address = f"hf://datasets/{REPO}"
            download = (sys.executable, "-c", DOWNLOAD.format(REPO, str(downloads)))
            with served(folder, REPO) as hub:
                timed = partial(afresh, [out, downloads], hub)
                peer = timed(download, *unzipping(downloads, out))
                checked = Timing(peer.seconds + run((*BOPKIT, "validate", out)).seconds)
                ours = timed((*BOPKIT, "pull", address, out, "--split", "train_pbr"))
                show(f"{size}: the command, beside download, `unzip` and `validate`", ours, checked)
                show(f"{size}: from the Hub, without validating", timed(unvalidated(address, out)), peer)
                local = timed(*unzipping(folder, out))
                show(f"{size}: from a folder, without validating", timed(unvalidated(folder, out)), local)


if __name__ == "__main__":
    main()
