"""Train a small pose network on the CPU, and score it on views that it has not seen. It needs PyTorch.

The network gives each pixel of a crop the point of the model that it shows, and PnP turns those into a pose.
"""

import tempfile
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import nn

import bopkit
from bopkit.demo.frames import write_capture
from bopkit.torch import dataloader

OBJECT, CROP_PX, UNIT_MM = "bracket", 64, 50


def block(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    """A U-Net that gives each pixel's xyz in millimetres, and the logit of its being on the object."""

    def __init__(self, widths=(16, 32, 64, 96)):
        super().__init__()
        self.down = nn.ModuleList(nn.Sequential(block(a, b, 2), block(b, b)) for a, b in pairwise((3, *widths)))
        self.up = nn.ModuleList(block(a + b, b) for a, b in pairwise(widths[::-1]))
        self.head, self.enlarge = nn.Conv2d(widths[0], 4, 1), nn.Upsample(scale_factor=2, mode="bilinear")

    def forward(self, rgb):
        features, skips = rgb.permute(0, 3, 1, 2) / 255, []
        for layer in self.down:
            skips.append(features := layer(features))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            features = layer(torch.cat([self.enlarge(features), skip], 1))
        output = self.enlarge(self.head(features)).permute(0, 2, 3, 1)
        return output[..., :3] * UNIT_MM, output[..., 3]


def train(data, epochs):
    network, loader = Network(), dataloader(data, batch_size=16, drop_last=True)
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=epochs * len(loader))
    for epoch in range(epochs):
        data.set_epoch(epoch)
        for batch in loader:
            (xyz, logits), mask = network(batch["rgb"]), batch["mask_visib"]
            error_mm = (xyz - batch["xyz"]).abs().sum(-1)[mask].mean()
            loss = error_mm / UNIT_MM + nn.functional.binary_cross_entropy_with_logits(logits, mask.float())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"\repoch {epoch + 1} of {epochs}: xyz is off by {error_mm:5.1f} mm", end="", flush=True)
    print()
    return network.eval()


@torch.no_grad()
def estimate(network, crop):
    """Return the crop's pose, or None if no pose fits the predicted points."""
    xyz, logits = (output[0].numpy() for output in network(torch.from_numpy(crop["rgb"][None])))
    mask = logits >= min(1, np.quantile(logits, 0.98))  # the surest pixels, and never too few
    pixels = np.argwhere(mask)[:, ::-1] + 0.5
    is_found, rotation, cam_t_m2c = cv2.solvePnP(xyz[mask], pixels, crop["cam_K"], None, flags=cv2.SOLVEPNP_SQPNP)
    return {"cam_R_m2c": cv2.Rodrigues(rotation)[0], "cam_t_m2c": cam_t_m2c} if is_found else None


def score(dataset, predict):
    crops = bopkit.load(dataset, "test", fields="rgb", objects=OBJECT, crop=CROP_PX)
    estimates = [{**crop, **pose, "score": 1} for crop in crops if (pose := predict(crop))]
    rows = bopkit.evaluate(dataset, estimates, by="object", workers=1)["by"]
    return next(row["scores"]["ar"] for row in rows if row["conditions"]["object"] == OBJECT)


def main(folder, frames=120, epochs=250):
    torch.manual_seed(0)
    write_capture(folder / "raw", frames)  # the test sequence has another layout, and a higher camera
    bopkit.convert(folder / "raw", dataset := folder / "dataset", workers=1)
    fields = ["rgb", "mask_visib", "xyz"]
    data = bopkit.load(dataset, "train", fields=fields, objects=OBJECT, crop=CROP_PX, jitter=0.25, shuffle=True)
    network, seen = train(data, epochs), list(data)
    mean_pose = {
        "cam_R_m2c": Rotation.from_matrix([crop["cam_R_m2c"] for crop in seen]).mean().as_matrix(),
        "cam_t_m2c": np.mean([crop["cam_t_m2c"] for crop in seen], axis=0),
    }
    print(f"BOP19 average recall of a constant pose: {score(dataset, lambda crop: mean_pose):.1%}")
    print(f"BOP19 average recall of the network: {score(dataset, lambda crop: estimate(network, crop)):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
