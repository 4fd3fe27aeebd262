"""Every command, by stage, with the summary and the examples that --help shows for it."""

from collections.abc import Callable
from typing import NamedTuple

from bopkit.cli.capturing import sweep_capture
from bopkit.cli.compare import compare
from bopkit.cli.demo import demo
from bopkit.cli.eval import eval
from bopkit.cli.inspecting import info, validate, view
from bopkit.cli.label import label
from bopkit.cli.making import annotate, convert, init, merge, refine, undistort
from bopkit.cli.segment import segment
from bopkit.cli.sharing import card, diff, export, publish, pull, shard
from bopkit.cli.spot_check import spot_check


class ListedCommand(NamedTuple):
    """A command, with what --help says of it."""

    function: Callable[..., None]
    summary: str
    examples: list[str]  # what follows `bopkit COMMAND`


STAGES = {
    "Try it": [
        ListedCommand(
            demo, "Run the whole pipeline on a small, rendered capture.", ["", "try/ --rig sweep", "try/ --unlabelled"]
        ),
    ],
    "Capture and label": [
        ListedCommand(
            init, "Draft capture.toml and sequences.csv for a raw capture.", ["raw/", "raw/ --ids-from dataset/"]
        ),
        ListedCommand(
            sweep_capture,
            "Drive a RealSense, lamps and a turntable through a sweep.",
            ["raw/ mug_train --poses 60", 'raw/ mug_test --poses 20 --lamps "hue {brightness}"'],
        ),
        ListedCommand(label, "Make the poses, with one click for each object.", ["raw/", "raw/ --clicks clicks.csv"]),
        ListedCommand(refine, "Fit the poses of resting objects to the depth images.", ["raw/"]),
        ListedCommand(
            segment, "Make masks of what is visible of each object, with SAM 2.1.", ["raw/", "raw/ --stride 10"]
        ),
    ],
    "Make a dataset": [
        ListedCommand(
            convert,
            "Make a BOP dataset from a capture, or cut or repair one.",
            [
                "raw/ dataset/",
                "dataset/ small/ --split test --stride 10",
                "dataset/ fixed/ --fix translation=1000 --drop test/2/17",
            ],
        ),
        ListedCommand(merge, "Join several BOP datasets into one.", ["kitchen/ garage/ both/"]),
        ListedCommand(
            annotate,
            "Add masks, gt_info, COCO files and targets, in place.",
            ["dataset/", "dataset/ --overwrite --delta 5"],
        ),
        ListedCommand(undistort, "Add the pinhole version of fisheye scenes, in place.", ["dataset/ --jpeg"]),
    ],
    "Check it": [
        ListedCommand(
            validate,
            "Check the files, and whether the labels fit the images.",
            ["dataset/", "dataset/ --full --html report.html", "hf://datasets/lab/kitchen --quick"],
        ),
        ListedCommand(
            info, "Show the splits, conditions, objects and statistics.", ["dataset/", "shards/ --figures paper/"]
        ),
        ListedCommand(
            view,
            "Look through the images and their labels in a browser.",
            ["dataset/", "lmo/ --results mine_lmo-test.csv"],
        ),
        ListedCommand(
            spot_check,
            "Measure the labels' error by clicking on keypoints.",
            ["dataset/ --frames 50", "dataset/ --report"],
        ),
    ],
    "Share it": [
        ListedCommand(shard, "Write a dataset as WebDataset tars, ready to publish.", ["dataset/ shards/"]),
        ListedCommand(card, "Write the dataset card again, keeping your own text.", ["shards/"]),
        ListedCommand(diff, "Show what has changed between two versions.", ["hf://datasets/lab/kitchen shards/"]),
        ListedCommand(
            publish,
            "Upload shards to the Hugging Face Hub.",
            ["shards/ lab/kitchen --dry-run", "shards/ lab/kitchen --public --tag v1.0"],
        ),
    ],
    "Train and score": [
        ListedCommand(
            pull,
            "Fetch an official BOP dataset, or unpack shards.",
            ["hf://datasets/bop-benchmark/lmo lmo/", "shards/ dataset/ --split test --where light=low"],
        ),
        ListedCommand(export, "Write the files that a trainer or tool needs.", ["dataset/ --for yolo"]),
        ListedCommand(
            eval,
            "Score estimated poses or 2D detections.",
            ["lmo/ mine_lmo-test.csv", "dataset/ results.csv --metrics add@0.05,auc --by object"],
        ),
        ListedCommand(
            compare,
            "Score several methods in one table, with intervals.",
            ["dataset/ old.csv new.csv", "dataset/ a.csv b.csv --names Base,Ours --format latex"],
        ),
    ],
}
