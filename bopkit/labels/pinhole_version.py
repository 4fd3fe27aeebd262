"""The undistorted version of a fisheye frame, which sits beside it under a camera suffix."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from bopkit.bop import layout
from bopkit.codecs.derived_images import AsJpeg, Undistorted, UndistortedMask
from bopkit.geometry.cameras import Fisheye
from bopkit.model import Frame, Instance

# Marks on an instance in scene_gt.json, by which the pinhole version can be made from any copy of a dataset.
FISHEYE_ONLY = "fisheye_only"  # it is left out
SEGMENTED = "segmented"  # its visible mask was not rendered


def pinhole_version(frame: Frame) -> Frame:
    """Undistort a frame. It keeps its instances in their order, and their labels are rendered anew."""
    camera = frame.camera
    assert isinstance(camera, Fisheye)
    kept = (instance for instance in frame.instances or () if not instance.extras.get(FISHEYE_ONLY))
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
