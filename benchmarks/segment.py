"""`segment` beside a plain loop over the same model, and `convert --remove-board` beside OpenCV's inpainting."""

import shutil
import sys
from pathlib import Path

import cv2

import bopkit
from benchmarks.measure import BOPKIT, parser, python_call, run, show, table
from bopkit.demo.scenery import BRACKET
from bopkit.demo.sweep import photograph_on_board
from bopkit.labelling.segmenting import DEFAULT_MODEL
from tests.support import writable_copy
from tests.support.turntable import CAMERA, cam_T_board, upright, write_config

# What a user would write for a converted dataset. Both are handed what bopkit has to work out.
_PLAIN_SAM = """
import json, sys, cv2, numpy as np, torch
from transformers import Sam2Model
model, scene = Sam2Model.from_pretrained(sys.argv[1]), sys.argv[2]
for im_id, infos in json.load(open(f"{scene}/scene_gt_info.json")).items():
    rgb = cv2.imread(f"{scene}/rgb/{int(im_id):06}.png")[..., ::-1]
    pixels = (cv2.resize(rgb, (1024, 1024)) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    boxes = np.array([[x, y, x + w, y + h] for x, y, w, h in (info["bbox_obj"] for info in infos)])
    boxes = boxes * 1024 / np.array([640, 480] * 2)
    with torch.inference_mode():
        pixels, boxes = torch.tensor(pixels).float().permute(2, 0, 1)[None], torch.tensor(boxes).float()[None]
        found = model(pixels, input_boxes=boxes, multimask_output=False).pred_masks[0, :, 0].numpy()
    for row, logits in enumerate(found):
        cv2.imwrite(f"{sys.argv[3]}/{im_id}_{row}.png", (cv2.resize(logits, (640, 480)) > 0) * np.uint8(255))
"""
_PLAIN_INPAINTING = """
import json, shutil, sys, cv2, numpy as np
scene = shutil.copytree(sys.argv[1], sys.argv[2]) + "/train/000000"
sheet = np.array([[-25, -25, 0], [225, -25, 0], [225, 305, 0], [-25, 305, 0]])
for im_id, camera in json.load(open(f"{scene}/scene_camera.json")).items():
    corners = sheet @ np.reshape(camera["cam_R_w2c"], (3, 3)).T + camera["cam_t_w2c"]
    corners = corners @ np.reshape(camera["cam_K"], (3, 3)).T
    path, mask = f"{scene}/rgb/{int(im_id):06}.png", cv2.imread(f"{scene}/mask/{int(im_id):06}_000000.png", 0)
    board = cv2.fillConvexPoly(np.zeros_like(mask), (corners[:, :2] / corners[:, 2:]).astype(np.int32), 255)
    image = cv2.imread(path)
    cv2.imwrite(path, np.where(mask[..., None], image, cv2.inpaint(image, board, 3, cv2.INPAINT_TELEA)))
"""


def write_turntable(folder: Path, frames: int) -> tuple[Path, Path]:
    """Return a capture of an object on a board, and its dataset."""
    raw, placed = folder / "raw", upright(60, 180)
    (raw / "take/rgb").mkdir(parents=True)
    for frame in range(frames):
        colour, _ = photograph_on_board(CAMERA, cam_T_board(10 + 360 * frame / frames), BRACKET, placed)
        cv2.imwrite(str(raw / f"take/rgb/{frame}.png"), colour[..., ::-1])
    write_config(raw, BRACKET, placed)
    lines = (raw / "capture.toml").read_text().splitlines()
    (raw / "capture.toml").write_text("\n".join(line for line in lines if not line.startswith("distortion")))
    bopkit.convert(raw, folder / "dataset")
    return raw, folder / "dataset"


def time_removal(folder: Path, frames: int) -> None:
    _, dataset = write_turntable(folder, frames)
    peer = run((sys.executable, "-c", _PLAIN_INPAINTING, dataset, folder / "peer"))
    show(f"--remove-board, {frames} frames", run((*BOPKIT, "convert", dataset, folder / "cli", "--remove-board")), peer)
    call = f"bopkit.convert({str(dataset)!r}, {str(folder / 'python')!r}, remove_board=True)"
    show(f"remove_board=True, {frames} frames", run(python_call(call)), peer)


def time_segmenting(folder: Path, frames: int) -> None:
    raw, dataset = write_turntable(folder, frames)
    peer = run((sys.executable, "-c", _PLAIN_SAM, DEFAULT_MODEL, dataset / "train/000000", folder))
    show(f"segment, {frames} frames", run((*BOPKIT, "segment", raw)), peer)
    show(f"segment again, {frames} frames", run((*BOPKIT, "segment", raw)))
    shutil.rmtree(raw / "take/masks")
    show(f"bopkit.segment, {frames} frames", run(python_call(f"bopkit.segment({str(raw)!r})")), peer)


def agreement(data: Path, folder: Path, name: str, stride: int) -> str:
    """Compare the model's visible masks with those that the real depth gives."""
    raw = writable_copy(data / "raw" / name, folder / "raw" / name)
    (folder / "bop").symlink_to((data / "bop").resolve())  # where LM-O's capture finds its models
    for unwanted in (*raw.glob("desk_rgb"), *raw.glob("*/masks")):
        shutil.rmtree(unwanted)
    sequence = next(raw.glob("*/depth")).parent.name
    (raw / "sequences.csv").write_text(f"sequence,split\n{sequence},test\n")
    bopkit.convert(raw, folder / "by_depth", stride=stride)
    bopkit.segment(raw, stride=stride)
    bopkit.convert(raw, folder / "by_model", stride=stride)
    by_depth, by_model = (
        [mask for sample in bopkit.load(folder / kind, "test") for mask in sample["mask_visib"]]
        for kind in ("by_depth", "by_model")
    )
    ious = [(a & b).sum() / (a | b).sum() for a, b in zip(by_depth, by_model, strict=True)]
    return f"{name}: {len(ious)} masks, IoU mean {sum(ious) / len(ious):.3f}, least {min(ious):.3f}"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--board", type=int, nargs="*", default=[20, 200], help="numbers of frames to paint over")
    arguments.add_argument("--sam", type=int, nargs="*", default=[1], help="and to segment, at seconds each on a CPU")
    options = arguments.parse_args()
    with table(options.scratch) as scratch:
        for frames in options.board:
            time_removal(scratch / f"board-{frames}", frames)
        for frames in options.sam:
            time_segmenting(scratch / f"sam-{frames}", frames)
        agreements = [agreement(options.data, scratch / name, name, 10) for name in ("lmo", "mustard")]
    print("", *agreements, sep="\n")


if __name__ == "__main__":
    main()
