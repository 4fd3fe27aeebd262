"""Run a bop_toolkit script on the dataset that dataset_params.json describes.

    python run.py [SETTING=VALUE ...] path/to/scripts/SCRIPT.py [the script's options]

Each SETTING replaces one in the table `p` at the top of the script. No file of the toolkit is changed.
"""

# `bopkit export` copies this file. It runs under the toolkit's Python, where there is no bopkit.

from __future__ import annotations

import ast
import json
import os
import re
import subprocess
import sys
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

RUNNER = Path(__file__).resolve()


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


class Dataset:
    """Answers the three questions that `dataset_params` answers for the datasets it knows."""

    def __init__(self) -> None:
        self.about = json.loads(RUNNER.with_name("dataset_params.json").read_bytes())
        self.name, self.root = self.about["name"], Path(self.about["base_path"])

    def find_split(self, name: str) -> str:
        # The name of a result file cannot spell every separator that a folder's can.
        found = [each for each in self.about["splits"] if letters(each) == letters(name)]
        if name not in found and len(found) != 1:
            sys.exit(f"{self.name} was exported with the splits {', '.join(self.about['splits'])}, but not {name}.")
        return name if name in found else str(found[0])

    def template(self, *parts: str) -> str:
        """Braces in the first part, a folder, are text."""
        return os.path.join(str(self.root / parts[0]).replace("{", "{{").replace("}", "}}"), *parts[1:])

    def get_split_params(self, split: str, split_type: str | None = None) -> dict[str, Any]:
        folder = self.find_split(f"{split}_{split_type}" if split_type else split)
        given = self.about["splits"][folder]
        return {
            **dict.fromkeys(("depth_range", "azimuth_range", "elev_range", "eval_sensor", "eval_modality")),
            **{key: given[key] for key in ("scene_ids", "im_modalities", "supported_error_types")},
            **{key: self.template(folder, "{scene_id:06d}", path) for key, path in given["templates"].items()},
            "name": self.name,
            "split": split,
            "split_type": split_type,
            "im_size": tuple(given["im_size"]),
            "base_path": str(self.root),
            "split_path": str(self.root / folder),
        }

    def get_model_params(self, model_type: str | None = None) -> dict[str, Any]:
        folder = f"models_{model_type}" if model_type else self.about["models_folder"]
        return {
            **{key: self.about[key] for key in ("obj_ids", "symmetric_obj_ids")},
            "model_tpath": self.template(folder, "obj_{obj_id:06d}.ply"),
            "models_info_path": str(self.root / folder / "models_info.json"),
        }

    def get_camera_params(self, cam_type: str | None = None) -> dict[str, Any]:
        path = str(self.root / (f"camera_{cam_type}.json" if cam_type else self.about["camera_file"]))
        return {"cam_params_path": path, **import_module("bop_toolkit_lib.inout").load_cam_params(path)}

    def register(self, function: str) -> None:
        module = import_module("bop_toolkit_lib.dataset_params")
        stock, ours = getattr(module, function), getattr(self, function)

        def either(datasets_path: str, dataset_name: str, *rest: Any, **named: Any) -> Any:
            if dataset_name == self.name:
                return ours(*rest, **named)
            return stock(datasets_path, dataset_name, *rest, **named)

        setattr(module, function, either)

    def adjust(self, table: dict[str, Any], settings: dict[str, Any]) -> None:
        """Point a script's own table at this dataset."""
        ours = {"dataset": self.name, "sensor": None, "modality": None, "delta": self.about["delta_mm"]}
        table.update({key: value for key, value in ours.items() if key in table})
        result = re.search(rf"_{self.name}-([^_.,/\s]+)[^/\s]*(\s|$)", " ".join(sys.argv[1:]))
        if result and "targets_filename" in table:
            for challenge, name in self.about["splits"][self.find_split(result[1])]["targets"].items():
                if challenge in table["targets_filename"]:
                    table["targets_filename"] = name
        if unknown := settings.keys() - table.keys():
            sys.exit(f"The script has no setting {min(unknown)}. It has {', '.join(table)}.")
        table.update(settings)
        for holder in (table, *table.get("errors", ())):
            if "vsd_deltas" in holder:
                holder["vsd_deltas"].setdefault(self.name, self.about["delta_mm"])


class Relaunch(subprocess.Popen):  # type: ignore[type-arg]
    """The scripts start one another with a bare `python`, which would not know the dataset."""

    def __init__(self, args: Any, *rest: Any, **named: Any) -> None:
        if isinstance(args, list) and len(args) > 1 and args[0] == "python" and str(args[1]).endswith(".py"):
            args = [sys.executable, str(RUNNER), *args[1:]]
        super().__init__(args, *rest, **named)


def parse_value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def main() -> None:
    pairs = [each.split("=", 1) for each in takewhile(re.compile(r"\w+=").match, sys.argv[1:])]
    sys.argv = sys.argv[1 + len(pairs) :]
    if not sys.argv or not os.path.isfile(sys.argv[0]):
        sys.exit(__doc__)
    script, dataset = Path(sys.argv[0]).resolve(), Dataset()
    sys.path[:1] = [str(script.parent), str(script.parent.parent)]
    for function in ("get_split_params", "get_model_params", "get_camera_params"):
        dataset.register(function)
    subprocess.Popen = Relaunch  # type: ignore[misc]
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script)
    is_adjusted = False
    for statement in ast.parse(script.read_bytes()).body:
        exec(compile(ast.Module([statement], []), script, "exec", dont_inherit=True), vars(module))
        if not is_adjusted and isinstance(table := vars(module).get("p"), dict):
            dataset.adjust(table, {key: parse_value(text) for key, text in pairs})
            is_adjusted = True


if __name__ == "__main__":
    main()
