"""A RealSense of the D400 series. This is the only module that calls its SDK."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from bopkit.converters.rigs.sweep.grids import ColourSetting
from bopkit.converters.rigs.sweep.recorded import RecordedCamera
from bopkit.errors import BopkitError, missing_extra
from bopkit.geometry.arrays import Array

FPS = 30
RESUME = "Repeat the command to go on with this pose."
_PRESETS = ("default", "high_accuracy", "high_density", "medium_density")  # by depth mode
# The SDK applies all of these forwards, as OpenCV does.
_OPENCV_MODELS = ("none", "brown_conrady", "inverse_brown_conrady", "modified_brown_conrady")
_SILENCE_MS = 10_000  # the longest exposure takes a second
_MOST_STALE = 10 * FPS  # sets of frames without a new image; one comes about 30 times during that exposure


class ColourFrame(NamedTuple):
    """An image, and what its metadata says of the sensor. None means that the metadata is missing."""

    pixels: Array  # (H, W, 3) RGB, in a buffer that the SDK wants back
    exposure: int | None  # the last manual one, even under auto-exposure
    gain: int | None
    is_auto: bool | None


@contextmanager
def open_camera(serial: str | None, size: tuple[int, int]) -> Iterator["RealSense"]:
    """Stream colour and depth, at a width and height. The SDK's errors in the block become bopkit's."""
    try:
        import pyrealsense2 as rs
    except ModuleNotFoundError:
        raise missing_extra("driving a RealSense", "capture") from None
    except ImportError as error:
        raise BopkitError(f"pyrealsense2 cannot be loaded ({error})", "Install that library, such as libusb.") from None
    try:
        pipeline, config = rs.pipeline(), rs.config()
        if serial:
            config.enable_device(serial)
        config.enable_stream(rs.stream.color, *size, rs.format.rgb8, FPS)
        config.enable_stream(rs.stream.depth, *size, rs.format.z16, FPS)
        profile = pipeline.start(config)
    except RuntimeError as error:
        cause = f"no RealSense gives colour and depth of {size[0]}x{size[1]} at {FPS} frames a second ({error})"
        hint = "Plug it into a USB 3 port, close other programs that use it, or give another --size."
        raise BopkitError(cause, hint) from None
    try:
        yield RealSense(rs, pipeline, profile)
    except RuntimeError as error:
        if type(error) is not RuntimeError:  # the SDK raises no other, and typer's Abort is one too
            raise
        raise BopkitError(f"the camera failed ({error})", f"Check its cable. {RESUME}") from None
    finally:
        with suppress(RuntimeError):  # it has been unplugged
            pipeline.stop()


class RealSense:
    """A streaming camera. A setting takes effect some frames after the call that makes it."""

    def __init__(self, rs: Any, pipeline: Any, profile: Any) -> None:
        self._rs, self._pipeline, self._profile, self._device = rs, pipeline, profile, profile.get_device()
        try:
            self._colour, self._depth = self._device.first_color_sensor(), self._device.first_depth_sensor()
        except RuntimeError:
            raise BopkitError("this camera has no colour sensor of its own", "Use a D415, D435 or D455.") from None
        if not self._depth.supports(rs.option.visual_preset):
            raise BopkitError("the camera has no depth presets", "Turn on Advanced Mode in RealSense Viewer.")
        self._align = rs.align(rs.stream.color)
        self._numbers: dict[str, int] = {}
        # This preset resets the depth unit and the colour controls, so the first pose needs it as the others do.
        self.set_depth_mode(0)

    def described(self) -> RecordedCamera:
        rs = self._rs
        lens = self._profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        if lens.model not in [getattr(rs.distortion, name) for name in _OPENCV_MODELS]:
            raise BopkitError(f"the colour camera's lens is of the kind {lens.model}", "Use a D415, D435 or D455.")
        return RecordedCamera(
            self._device.get_info(rs.camera_info.name),
            self._device.get_info(rs.camera_info.serial_number),
            *(lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy),
            distortion=() if lens.model == rs.distortion.none else tuple(lens.coeffs),
            depth_scale=round(self._depth.get_depth_scale() * 1000, 6),  # from metres in single precision
        )

    def require_able(self, settings: Sequence[ColourSetting], depth_modes: Sequence[int]) -> None:
        if unknown := [mode for mode in depth_modes if mode >= len(_PRESETS)]:
            raise BopkitError(f"there is no depth mode {unknown[0]}", f"Keep the grids to 0 to {len(_PRESETS) - 1}.")
        for name in ("exposure", "gain"):
            span = self._colour.get_option_range(getattr(self._rs.option, name))
            for value in (getattr(setting, name) for setting in settings):
                if not span.min <= value <= span.max:
                    hint = f"Keep the grids to its range, which is {span.min:g} to {span.max:g}."
                    raise BopkitError(f"the camera cannot take the {name} {value}", hint)

    def set_manual(self, exposure: int, gain: int) -> None:
        self._colour.set_option(self._rs.option.enable_auto_exposure, 0)
        self._colour.set_option(self._rs.option.exposure, exposure)
        self._colour.set_option(self._rs.option.gain, gain)

    def set_auto(self) -> None:
        self._colour.set_option(self._rs.option.enable_auto_exposure, 1)

    def set_depth_mode(self, mode: int) -> None:
        """Choose a preset. The default one switches the colour sensor to auto-exposure."""
        self._depth.set_option(
            self._rs.option.visual_preset, int(getattr(self._rs.rs400_visual_preset, _PRESETS[mode]))
        )

    def colour(self) -> ColourFrame:
        """Wait for a colour image that has not been returned before."""
        frame, keys = self._next("colour", lambda frames: frames.get_color_frame())[1], self._rs.frame_metadata_value
        exposure, gain, auto = (
            frame.get_frame_metadata(key) if frame.supports_frame_metadata(key) else None
            for key in (keys.actual_exposure, keys.gain_level, keys.auto_exposure)
        )
        return ColourFrame(np.asanyarray(frame.get_data()), exposure, gain, None if auto is None else bool(auto))

    def depth(self, after: int) -> Array:
        """Pass over so many depth images, and return the next as (H, W) steps, aligned to colour."""
        for _ in range(after + 1):
            frames, _ = self._next("depth", lambda frames: frames.get_color_frame() and frames.get_depth_frame())
        return np.array(self._align.process(frames).get_depth_frame().get_data())

    def _next(self, kind: str, pick: Callable[[Any], Any]) -> tuple[Any, Any]:
        """Wait for a new image of one stream.

        The pipeline repeats the image of a stream that is slower than the other.
        """
        for _ in range(_MOST_STALE):
            frames = self._pipeline.wait_for_frames(_SILENCE_MS)
            if (frame := pick(frames)) and frame.get_frame_number() != self._numbers.get(kind):
                self._numbers[kind] = frame.get_frame_number()
                return frames, frame
        raise BopkitError(f"the camera has stopped sending {kind} images", f"Plug it in again. {RESUME}")
