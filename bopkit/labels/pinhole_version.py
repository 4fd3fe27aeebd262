"""The undistorted version of a fisheye frame, which sits beside it under a camera suffix."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bopkit.bop import layout
from bopkit.codecs.derived_images import AsJpeg, Undistorted, UndistortedMask
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.masks import Mask
from bopkit.labels.derive import Label, label_frame, render_instances
from bopkit.model import Frame, Instance

SEGMENTED = "segmented"  # marks a pose in scene_gt.json whose visible mask was not rendered


@dataclass(frozen=True, slots=True)
class _MaskInMemory:
    decoded: Mask

    def mask(self) -> Mask:
        return self.decoded


def pinhole_version(frame: Frame) -> Frame:
    """Undistort a frame. It keeps its instances in their order, and their labels are rendered anew."""
    camera = frame.camera
    assert isinstance(camera, Fisheye)
    kept = (instance for instance in frame.instances or () if not instance.extras.get(layout.FISHEYE_ONLY))
    instances = frame.instances and tuple(_undistorted(instance, camera) for instance in kept)
    return replace(
        frame,
        camera=camera.undistorted(),
        images={name: Undistorted(image, camera, blend=name != "depth") for name, image in frame.images.items()},
        instances=instances,
        sensor=layout.undistorted_sensor(frame.sensor),
    )


def _undistorted(instance: Instance, camera: Fisheye) -> Instance:
    """A visible mask that was supplied is kept, since no render knows what a hand hides."""
    supplied = instance.mask_visib if instance.extras.get(SEGMENTED) else None
    mask_visib = supplied and UndistortedMask(supplied, camera)
    return replace(instance, mask=None, mask_visib=mask_visib, info=None)


def with_visible_masks(frame: Frame, masks: Iterable[Mask]) -> Frame:
    pairs = zip(frame.instances or (), map(_MaskInMemory, masks), strict=True)
    return replace(frame, instances=tuple(replace(instance, mask_visib=mask) for instance, mask in pairs))


def rendered_labels(frame: Frame, models: Mapping[int, Path], delta_mm: float) -> list[Label] | None:
    """Label a pinhole version, or return None unless it has poses and a mesh for each."""
    if frame.instances is None or any(instance.obj_id not in models for instance in frame.instances):
        return None
    return label_frame(frame, render_instances(frame.instances, frame.camera, models), delta_mm)


def marked_if_segmented(instance: Instance) -> Instance:
    return replace(instance, extras={**instance.extras, SEGMENTED: True}) if instance.mask_visib else instance


def has_segmented(gt: Iterable[Mapping[str, object]] | None) -> bool:
    return any(entry.get(SEGMENTED) for entry in gt or ())


def with_jpeg(frame: Frame) -> Frame:
    images = {
        name: AsJpeg(image) if name == "rgb" and image.suffix != ".jpg" else image
        for name, image in frame.images.items()
    }
    return replace(frame, images=images)
