"""The undistorted version of a fisheye frame, which sits beside it under a camera suffix."""

from dataclasses import replace

from bopkit.bop import layout
from bopkit.codecs.derived_images import AsJpeg, Undistorted
from bopkit.geometry.cameras import Fisheye
from bopkit.model import Frame, Instance


def pinhole_version(frame: Frame) -> Frame:
    """Undistort a frame. It keeps its instances in their order, and their labels are rendered anew."""
    camera = frame.camera
    assert isinstance(camera, Fisheye)
    instances = frame.instances and tuple(
        Instance(instance.obj_id, instance.cam_T_model, extras=instance.extras) for instance in frame.instances
    )
    return replace(
        frame,
        camera=camera.undistorted(),
        images={name: Undistorted(image, camera, blend=name != "depth") for name, image in frame.images.items()},
        instances=instances,
        sensor=layout.undistorted_sensor(frame.sensor),
    )


def with_jpeg(frame: Frame) -> Frame:
    images = {
        name: AsJpeg(image) if name == "rgb" and image.suffix != ".jpg" else image
        for name, image in frame.images.items()
    }
    return replace(frame, images=images)
