"""How often a click gives the right pose, and in how much CPU time, beside Open3D's FPFH and OpenCV's PPF.

Run `python -m benchmarks.clicks --peer-python VENV/bin/python`, with open3d and opencv-contrib-python-headless in VENV.
A pose is right if its MSSD is under 0.1 diameters. Every method has one thread.
The sets other than the default take minutes, because PPF has to be trained on each of their meshes.
"""

import os
import pickle
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks import click_cases
from benchmarks.click_cases import Click
from benchmarks.measure import parser
from bopkit.registration.model import PreparedModel
from bopkit.registration.search import propose

SETS = {"lmo": click_cases.lmo, "mustard": click_cases.mustard, "rendered": click_cases.rendered}
Results = list[tuple[list, float]]  # for each click, its poses and seconds


def ours(clicks: list[Click], models: dict[str, PreparedModel]) -> Results:
    for click in {click.model.name: click for click in clicks}.values():  # as the peers' training, this is not timed
        propose(models[click.model.name], click.image, click.pixel)
    results = []
    for click in clicks:
        start = time.process_time()
        proposals = propose(models[click.model.name], click.image, click.pixel)
        results.append(([proposal.cam_T_model for proposal in proposals], time.process_time() - start))
    return results


def peers(clicks: list[Click], models: dict[str, PreparedModel], python: Path, scratch: Path | None) -> dict:
    meshes = {
        name: {"vertices_mm": at.mesh.vertices_mm.astype(float), "faces": at.mesh.faces, "diameter_mm": at.diameter_mm}
        for name, at in models.items()
    }
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        file = Path(folder, "clicks.pickle")
        file.write_bytes(pickle.dumps((meshes, [crop(click, models[click.model.name]) for click in clicks])))
        script = Path(__file__).with_name("click_peers.py")
        subprocess.run([python, script, file], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        return pickle.loads(file.read_bytes())


def crop(click: Click, model: PreparedModel) -> dict:
    rows, columns = np.nonzero(click.image.depth_mm)
    pixels = np.column_stack([columns, rows, np.ones_like(rows)])
    points_mm = pixels @ np.linalg.inv(click.image.camera.matrix).T * click.image.depth_mm[rows, columns, None]
    clicked_mm = points_mm[np.square(pixels[:, :2] - click.pixel).sum(axis=1).argmin()]
    is_near = np.linalg.norm(points_mm - clicked_mm, axis=1) < 1.5 * model.diameter_mm
    return {"model": click.model.name, "clicked_mm": clicked_mm, "points_mm": points_mm[is_near]}


def rank_of_truth(click: Click, model: PreparedModel, poses: list) -> float:
    """Count the distinct poses up to the right one."""
    distinct, limit_mm = [], 0.1 * model.diameter_mm
    for pose in map(np.array, poses):
        if all(model.distance_mm(pose, other) > limit_mm for other in distinct):
            distinct.append(pose)
            if model.distance_mm(pose, click.cam_T_model) < limit_mm:
                return len(distinct)
    return np.inf


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--peer-python", type=Path, help="without it, only bopkit runs")
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=["mustard"])
    arguments.add_argument("--off-centre", type=int, default=0, help="further clicks anywhere on each instance")
    arguments.add_argument("--most", type=int, help="clicks of each set")
    options = arguments.parse_args()
    cv2.setNumThreads(1)
    print("| set | method | clicks | right first | among three | a click | ratio |\n" + "|---" * 7 + "|")
    for name in options.sets:
        clicks = list(SETS[name](options.data, options.off_centre))[: options.most]
        objects = {click.model.name: click.model for click in clicks}
        models = {key: PreparedModel.of(model) for key, model in objects.items()}
        methods = {"bopkit": ours(clicks, models)}
        if options.peer_python:
            methods |= peers(clicks, models, options.peer_python, options.scratch)
        seconds = {method: statistics.median(took for _, took in results) for method, results in methods.items()}
        for method, results in methods.items():
            pairs = zip(clicks, results, strict=True)
            ranks = np.array([rank_of_truth(click, models[click.model.name], poses) for click, (poses, _) in pairs])
            counts = f"{len(ranks)} | {(ranks == 1).sum()} | {(ranks <= 3).sum()}"
            speed = f"{seconds[method]:.2f} s | {seconds[method] / seconds['bopkit']:.1f}x"
            print(f"| {name} | {method} | {counts} | {speed} |", flush=True)


if __name__ == "__main__":
    main()
