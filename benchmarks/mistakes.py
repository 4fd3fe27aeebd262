"""Plant mistakes in right datasets, and count how many `validate --full` finds, names rightly and repairs safely.

A cell is a source, a kind of mesh, a kind of evidence and a mistake. With centred meshes, the mistake is planted in a
BOP dataset from another tool. With uncentred ones it is planted in a raw capture, which is then converted.

A cell is left out for two reasons only, and neither depends on what bopkit says. Either the data lack what the mistake
is in, or the mistake is too small: no instance moves by 20 mm, turns by 30 degrees or grows by 15%, up to its declared
symmetries. Without depth, only the movement across the line of sight counts.
"""

import argparse
import itertools
import re
import shutil
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import bopkit
from bopkit.cli.main import app
from tests.support import matrix, mistakes, read_json

OF_DEPTH = mistakes.OF_DEPTH | mistakes.OF_DEPTH_ENCODING
MISTAKES = mistakes.ALL | mistakes.FURTHER | mistakes.OF_ONE_POSE | OF_DEPTH | mistakes.OF_EXTRINSICS
MESHES = ("centred", "uncentred")
UNCHANGED = "unchanged"
MISFITS = {"poses-miss-depth", "poses-miss-masks", "poses-miss-edges", "stray-pose", "pose-jump", "cameras-disagree"}
CAUSES = {code for codes, _ in MISTAKES.values() for code in codes} - MISFITS
TOLERANCE_MM = 5  # an instance within it is right, and a repair may add no more to any error


@dataclass
class Outcome:
    """What became of one cell. For unchanged data, `is_found` is a false alarm."""

    source: str
    mesh: str
    evidence: str
    mistake: str
    said: list[str] = field(default_factory=list)
    is_found: bool = False
    is_named: bool = False
    repair: str = ""  # mends, partial, HARMFUL or FAILS

    @property
    def fault(self) -> str:
        if self.mistake == UNCHANGED:
            return "FALSE ALARM" * self.is_found
        if self.repair.isupper():
            return f"{self.repair} FIX"
        return "MISSED" if not self.is_found else "MISNAMED" * (not self.is_named)

    def __str__(self) -> str:
        said = ", ".join(self.said) + f" (repair: {self.repair})" * bool(self.repair)
        return f"{self.fault or 'ok':12} {self.source} {self.mesh} {self.evidence}, {self.mistake}: {said}"


def can_hold(right: Path, mesh: str, evidence: str, mistake: str) -> bool:
    """Tell whether the data have what this evidence and this mistake are in."""
    scene = mistakes.scenes(right)[0]
    cameras, gt = read_json(scene / "scene_camera.json"), read_json(scene / "scene_gt.json")
    camera, has_depth = next(iter(cameras.values())), evidence in ("depth", "both")
    if has_depth and not (scene / "depth").exists():
        return False
    if mistake in mistakes.OF_MASKS:  # a capture supplies visible masks only
        is_possible = {"masks swapped": max(map(len, gt.values())) > 1, "inverted masks": mesh == "centred"}
        return evidence in ("masks", "both") and is_possible.get(mistake, True)
    if mistake in mistakes.OF_EXTRINSICS:  # only a resting object shows them, and poses.csv has none
        return mesh == "centred" and "cam_R_w2c" in camera and "timestamp_ns" not in camera
    return has_depth if mistake in OF_DEPTH else "cam_K" in camera or not mistake.startswith("intrinsics")


def is_large(error: matrix.Error, evidence: str) -> bool:
    moved_mm = error.surface_mm if evidence in ("depth", "both") else error.sideways_mm
    return moved_mm > 19.9 or error.turn_deg > 29.9 or error.resizing > 0.149


def try_repair(words: Sequence[str], right: Path, root: Path) -> str:
    """Run a finding's command, and compare its result with the truth."""
    result, fixed = CliRunner().invoke(app, [*words[1:], "--workers", "1"]), Path(words[3])
    if not (fixed / "models").exists() or not isinstance(result.exception, SystemExit | None):
        return "FAILS"
    pairs = zip(matrix.errors(right, root).values(), matrix.errors(right, fixed).values(), strict=True)
    before_mm, after_mm = np.array([(before.surface_mm, after.surface_mm) for before, after in pairs]).T
    is_kept = np.isfinite(after_mm) | (before_mm <= TOLERANCE_MM)  # to drop a wrong label does no harm
    if (after_mm > before_mm + TOLERANCE_MM)[is_kept].any():
        return "HARMFUL"
    return "mends" if (after_mm[is_kept] <= TOLERANCE_MM).all() else "partial"


def run_cell(cell: Outcome, right: Path, folder: Path, seed: int, usual: Sequence[str]) -> bool:
    """Fill in the outcome, unless the mistake is too small. `usual` are the codes that the unchanged data get."""
    expected, plant = MISTAKES.get(cell.mistake, (set(), lambda root, rng: None))
    root = matrix.linked_copy(right, folder / "dataset")
    plant(root, np.random.default_rng([seed, zlib.crc32(f"{cell.source} {cell.mistake}".encode())]))
    matrix.remove(root, *(f"*/*/{pattern}" for pattern in matrix.EVIDENCE[cell.evidence]))
    at_fault = {place[:2] for place, error in matrix.errors(right, root).items() if is_large(error, cell.evidence)}
    if not at_fault and cell.mistake not in (UNCHANGED, *mistakes.OF_MASKS, *mistakes.OF_EXTRINSICS):
        return False
    if cell.mesh == "uncentred":
        matrix.write_as_capture(root, folder / "raw")
        shutil.rmtree(root)
        try:
            warnings = bopkit.convert(folder / "raw", root, workers=1).warnings
        except bopkit.BopkitError as error:
            said = str(error).rpartition(str(folder))[2]
            cell.said, cell.is_found = [f"convert stops at {said}"], True
            cell.is_named = any(all(word[:5] in said for word in code.split("-")) for code in expected)
            return True
        if expected == {"label-gap"} and any("has a gap" in warning for warning in warnings):
            cell.said, cell.is_found, cell.is_named = ["convert leaves the frames out, and says so"], True, True
            return True
    findings = bopkit.validate(root, full=True, workers=1).findings
    findings = [found for found in findings if found.severity != "note" or found.code in CAUSES]
    cell.said = sorted({found.code for found in findings})
    codes = set(cell.said).difference(usual)
    cell.is_found = bool(codes if cell.mistake == UNCHANGED else codes - {"check-crashed"})
    cell.is_named = codes & CAUSES <= expected <= codes and bool(expected or codes & MISFITS)
    if cell.mistake in (*mistakes.OF_ONE_POSE, "label lost"):
        cell.is_named &= any(
            (frame.scene_id, frame.im_id) in at_fault for found in findings for frame in found.pictures
        )
    for words in dict.fromkeys(found.repair for found in findings if found.repair):
        if not cell.repair.isupper():
            cell.repair = try_repair(words, right, root)
            shutil.rmtree(folder / "repaired", ignore_errors=True)
            if Path(words[3]).exists():
                Path(words[3]).rename(folder / "repaired")
    return True


def run_source(source: str, cache: Path, options: argparse.Namespace, left_out: Counter[str]) -> Iterator[Outcome]:
    if not (cache / source).exists():
        with tempfile.TemporaryDirectory(dir=cache) as unfinished:
            matrix.write_source(source, options.data, Path(unfinished, source))
            Path(unfinished, source).rename(cache / source)
    if re.search(options.mistakes, UNCHANGED):
        findings = bopkit.validate(cache / source / "converted", full=True, workers=1).findings
        codes = sorted({found.code for found in findings if found.severity != "note" or found.code in CAUSES})
        yield Outcome(source, "as converted", "all", UNCHANGED, codes, bool(codes))
    chosen = [name for name in MISTAKES if re.search(options.mistakes, name)]
    for mesh, evidence in itertools.product(options.meshes, options.evidence):
        usual: list[str] = []
        rng = np.random.default_rng([options.seed, zlib.crc32(f"{source} {mesh} {evidence}".encode())])
        for mistake in (UNCHANGED, *(name for name in chosen if rng.random() < options.share)):
            if not can_hold(cache / source / mesh, mesh, evidence, mistake):
                left_out["no evidence of that kind"] += mistake != UNCHANGED
                continue
            cell = Outcome(source, mesh, evidence, mistake)
            folder = cache / "cells" / re.sub(r"[^\w.]+", "-", f"{source} {mesh} {evidence} {mistake} {options.seed}")
            shutil.rmtree(folder, ignore_errors=True)
            if counts := run_cell(cell, cache / source / mesh, folder, options.seed, usual):
                usual = cell.said if mistake == UNCHANGED else usual
                yield cell
            else:
                left_out["too small"] += 1
            if options.keep and counts and cell.fault:
                print(f"{'':12} kept in {folder}")
            else:
                shutil.rmtree(folder)


def print_totals(outcomes: Sequence[Outcome]) -> None:
    print("\n| cells | planted | found | named rightly | repairs | that mend | harmful or failing | false alarms |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in ("all", *matrix.SOURCES, *MESHES, *matrix.EVIDENCE):
        cells = [cell for cell in outcomes if name in ("all", cell.source, cell.mesh, cell.evidence)]
        planted = [cell for cell in cells if cell.mistake != UNCHANGED]
        alarms = [cell.is_found for cell in cells if cell.mistake == UNCHANGED]
        repairs = [cell.repair for cell in cells if cell.repair]
        found, named = (sum(getattr(cell, key) for cell in planted) for key in ("is_found", "is_named"))
        if cells:
            shares = [f"{count / len(planted):.1%}" if planted else "" for count in (found, named)]
            fixes = len(repairs), repairs.count("mends"), sum(map(str.isupper, repairs))
            print("|", " | ".join(map(str, (name, len(planted), *shares, *fixes, f"{sum(alarms)} of {len(alarms)} |"))))
    print("\nThe targets are 97% found, 85% named rightly, no harmful repair and no false alarm.")


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    arguments.add_argument("--cache", type=Path, help="keeps the right datasets between runs")
    arguments.add_argument("--sources", nargs="+", choices=matrix.SOURCES, default=["mustard"])
    arguments.add_argument("--meshes", nargs="+", choices=MESHES, default=["centred"])
    arguments.add_argument("--evidence", nargs="+", choices=matrix.EVIDENCE, default=["depth"])
    arguments.add_argument("--all", action="store_true", help="every source, kind of mesh and kind of evidence")
    arguments.add_argument("--mistakes", default="", help=f"a regular expression over: {', '.join(MISTAKES)}")
    arguments.add_argument("--share", type=float, default=1, help="run only this share of the cells, by the seed")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--keep", action="store_true", help="leave the failing cells in the cache")
    arguments.add_argument("--verbose", action="store_true", help="list the cells that pass too")
    options = arguments.parse_args()
    if options.keep and not options.cache:
        arguments.error("--keep needs --cache")
    if options.all:
        options.sources, options.meshes, options.evidence = matrix.SOURCES, MESHES, list(matrix.EVIDENCE)
    outcomes, left_out = [], Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        (cache := (options.cache or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        for cell in (cell for source in options.sources for cell in run_source(source, cache, options, left_out)):
            outcomes.append(cell)
            if cell.fault or options.verbose:
                print(cell, flush=True)
    print_totals(outcomes)
    print(f"Left out: {dict(+left_out)}. CPU time: {time.process_time():.0f} s.")


if __name__ == "__main__":
    main()
