"""The undistorted version of a fisheye frame, which sits beside it under a camera suffix."""

from dataclasses import replace

from bopkit.bop import layout
from bopkit.codecs.derived_images import AsJpeg, Undistorted, UndistortedMask
from bopkit.geometry.cameras import Fisheye
from bopkit.model import Frame, Instance

FISHEYE_ONLY = "fisheye_only"  # in scene_gt.json, for an instance that the pinhole version leaves out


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
    mask_visib = instance.mask_visib and UndistortedMask(instance.mask_visib, camera)
    return replace(instance, mask=None, mask_visib=mask_visib, info=None)


def with_jpeg(frame: Frame) -> Frame:
    images = {
        name: AsJpeg(image) if name == "rgb" and image.suffix != ".jpg" else image
        for name, image in frame.images.items()
    }
    return replace(frame, images=images)
