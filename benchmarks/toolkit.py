"""The commands that run an installed bop_toolkit on one of the benchmark's sets."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Command, Timing, run

# Its scripts keep their settings in their source and know datasets by name, so a set poses as LM-O.
_DRIVER = """
import re, sys
from bop_toolkit_lib import dataset_params
script, width, height = sys.argv[1:]
sys.argv[1:] = []
known = dataset_params.get_split_params
dataset_params.get_split_params = lambda *a, **k: {**known(*a, **k), "im_size": (int(width), int(height))}
text = open(script).read().replace('"xyzibd"', '"lmo"')
exec(re.sub(r'"(modality|sensor)": "[a-z]+"', r'"\\1": None', text))
"""


@dataclass(frozen=True)
class Toolkit:
    checkout: Path
    python: str

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--toolkit", type=Path, required=True, help="a checkout of bop_toolkit")
        parser.add_argument("--toolkit-python", required=True, help="a Python that has its dependencies")

    def run(self, *commands: Command, datasets: Path | None = None) -> Timing:
        env = {"PYTHONPATH": str(self.checkout), "EGL_PLATFORM": "surfaceless", "BOP_PATH": str(datasets)}
        # Some scripts start their steps as plain `python`.
        env["PATH"] = os.pathsep.join([str(Path(self.python).absolute().parent), os.environ["PATH"]])
        return run(*((self.python, *command) for command in commands), env=env)

    def annotate(self, root: Path, size: tuple[int, int]) -> Timing:
        """`root` must be called lmo."""
        scripts = [self.checkout / f"scripts/calc_gt_{name}.py" for name in ("masks", "info", "coco")]
        return self.run(*(("-c", _DRIVER, script, *size) for script in scripts), datasets=root.parent)

    def shard(self, split: Path, out: Path, processes: int) -> Timing:
        out.mkdir()
        module = "bop_toolkit_lib.dataset.convert_"
        spread = ("--nprocs", processes)
        return self.run(
            ("-m", f"{module}scenewise_to_imagewise", "--input", split, "--output", out / "images", *spread),
            (
                "-m",
                f"{module}imagewise_to_webdataset",
                "--input",
                out / "images",
                "--output",
                out / "tars",
                "--shuffle",
                *spread,
            ),
        )
