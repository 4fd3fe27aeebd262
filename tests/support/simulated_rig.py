"""A stand-in for pyrealsense2 and the room in front of it, with the lags of the real things, in simulated time.

Time passes only while a frame is awaited. The lamp and turntable commands are real processes, which leave a file.
"""

import math
from collections import deque
from enum import IntEnum
from functools import cache, lru_cache
from types import SimpleNamespace

import cv2
import numpy as np

from bopkit.demo.scenery import BRACKET
from bopkit.demo.sweep import BOARD_T_MODEL, CAMERA, cam_T_board, photograph_on_board

SIZE = CAMERA.width, CAMERA.height
Preset = IntEnum("Preset", "custom default hand high_accuracy high_density medium_density", start=0)
MODE_MARKS = {Preset.default: 0, Preset.high_accuracy: 1, Preset.high_density: 2, Preset.medium_density: 3}
AUTO_LIGHT = 0.8  # at which auto-exposure ends, give or take its dead band
_RANGES = {"exposure": (1, 10000), "gain": (0, 128), "enable_auto_exposure": (0, 1)}


def names(text):
    return SimpleNamespace(**{name: name for name in text.split()})


@cache
def photograph(degrees):
    colour, depth_mm = photograph_on_board(CAMERA, cam_T_board(degrees), BRACKET, BOARD_T_MODEL)
    return colour, np.rint(depth_mm).astype(np.uint16)


def light_of(brightness, exposure, gain):
    return brightness / 50 * exposure / 156 * 2 ** (gain / 48)


@lru_cache(16)
def _exposed(degrees, light):
    return cv2.LUT(photograph(degrees)[0], np.minimum(np.arange(256) * light**0.45, 255).astype(np.uint8))


def exposed(degrees, light):
    return _exposed(degrees, float(f"{light:.3g}"))


class Picture:
    def __init__(self, number, pixels, metadata=()):
        self.get_frame_number, self.get_data = lambda: number, pixels
        self.supports_frame_metadata, self.get_frame_metadata = metadata.__contains__, metadata.__getitem__


class Rig:
    """`sdk` is the module. Set `unplug_at_s`, `has_metadata`, `lamp_works` or `serial` to make trouble."""

    def __init__(self, inbox, seed=0):
        inbox.mkdir()
        self.inbox, self.rng = inbox, np.random.default_rng(seed)
        self.lamps, self.to_angle, self.by_step = (
            ["touch", f"{inbox}/{name}"] for name in ("lamp_{brightness}", "to_{degrees}", "by_{step}")
        )
        self.now_s, self.unplug_at_s, self.has_metadata, self.lamp_works, self.serial = 0.0, math.inf, True, True, "42"
        self.brightness = self.wanted_brightness = 100.0
        self.degrees = self.wanted_degrees = 0.0
        self.orders, self.turns, self.is_streaming = [], [], False
        self.controls = {"exposure": 156, "gain": 64, "enable_auto_exposure": 1, "visual_preset": Preset.custom}
        self.history, self.sensitivity = deque([dict(self.controls)] * 8, maxlen=8), 1.0
        self.number, self.colour, self.exposed_s = 0, None, 0.0
        self.sdk = self._sdk()

    def _set(self, option, value):
        if option == "visual_preset":
            self.controls[option] = Preset(value)
            if value == Preset.default:  # as default_450_mid_low_res does in librealsense's presets.cpp
                self.controls["enable_auto_exposure"] = 1
        elif not _RANGES[option][0] <= value <= _RANGES[option][1]:
            raise RuntimeError(f"out of range value for argument {option}")
        else:
            self.controls |= {"enable_auto_exposure": 0, option: value}

    def _move_room(self):
        """An order takes 2.5 s to arrive. The lamps then fade, and the table turns at 60 degrees a second."""
        for path in self.inbox.iterdir():
            self.orders.append((self.now_s + 2.5, *path.name.split("_")))
            path.unlink()
        while self.orders and self.orders[0][0] <= self.now_s:
            _, kind, value = self.orders.pop(0)
            if kind == "lamp":
                self.wanted_brightness = float(value) if self.lamp_works else self.brightness
            else:
                self.wanted_degrees = float(value) + self.wanted_degrees * (kind == "by")
                self.turns.append(self.wanted_degrees)
        self.brightness += (self.wanted_brightness - self.brightness) * 0.09
        self.degrees += np.clip(self.wanted_degrees - self.degrees, -2, 2)

    def _tick(self):
        self.now_s, self.number = self.now_s + 1 / 30, self.number + 1
        self._move_room()
        # The metadata shows a control after three frames, and the pixels after five.
        said, used = self.history[-3], self.history[-5]
        self.exposed_s += 1 / 30
        if self.colour and not used["enable_auto_exposure"] and self.exposed_s < used["exposure"] / 10_000:
            return  # the old image is sent again
        self.exposed_s = 0.0
        self.history.append(dict(self.controls))
        if not used["enable_auto_exposure"]:
            self.sensitivity = light_of(1, used["exposure"], used["gain"])
        elif abs(error := math.log(AUTO_LIGHT / (self.sensitivity * self.brightness))) > 0.03:
            self.sensitivity *= math.exp(np.clip(0.1 * error, -0.05, 0.05))
        keys = {"actual_exposure": "exposure", "gain_level": "gain", "auto_exposure": "enable_auto_exposure"}
        is_told = self.has_metadata and self.rng.random() > 0.1
        light, degrees = self.sensitivity * self.brightness, self.degrees

        def pixels():
            if degrees == self.wanted_degrees:
                return exposed(degrees, light)
            return np.roll(exposed(0.0, light), int(degrees * 2), axis=1)  # quicker than rendering a turn

        self.colour = Picture(self.number, pixels, {key: said[name] for key, name in keys.items() if is_told})

    def _wait_for_frames(self, timeout_ms):
        self._tick()
        while self.rng.random() < 0.05:  # dropped
            self._tick()
        if self.now_s > self.unplug_at_s:
            raise RuntimeError(f"Frame didn't arrive within {timeout_ms}")
        colour, depth = self.colour, Picture(self.number, None)
        state = self.degrees, self.history[0]["visual_preset"]
        return SimpleNamespace(get_color_frame=lambda: colour, get_depth_frame=lambda: depth, state=state)

    def _aligned(self, frames):
        """Only aligned depth has pixels here, and its first one tells the preset."""
        degrees, preset = frames.state
        steps = photograph(degrees)[1].copy()
        steps[0, 0] = MODE_MARKS[preset]
        return SimpleNamespace(get_depth_frame=lambda: Picture(0, lambda: steps))

    def _start(self, config):
        if self.now_s > self.unplug_at_s or set(config.streams) != {
            ("color", *SIZE, "rgb8", 30),
            ("depth", *SIZE, "z16", 30),
        }:
            raise RuntimeError("Couldn't resolve requests")
        self.is_streaming = True
        sensor = SimpleNamespace(
            set_option=self._set,
            supports=lambda option: True,
            get_option_range=lambda option: SimpleNamespace(min=_RANGES[option][0], max=_RANGES[option][1]),
            get_depth_scale=lambda: float(np.float32(0.001)),
        )
        info = {"name": "Intel RealSense D455", "serial_number": self.serial}
        device = SimpleNamespace(
            first_color_sensor=lambda: sensor, first_depth_sensor=lambda: sensor, get_info=info.get
        )
        lens = SimpleNamespace(width=SIZE[0], height=SIZE[1], fx=CAMERA.fx, fy=CAMERA.fy, ppx=CAMERA.cx, ppy=CAMERA.cy)
        lens.model, lens.coeffs = "inverse_brown_conrady", [0.0] * 5
        stream = SimpleNamespace(as_video_stream_profile=lambda: SimpleNamespace(get_intrinsics=lambda: lens))
        return SimpleNamespace(get_device=lambda: device, get_stream={"color": stream}.get)

    def _sdk(self):
        def config():
            streams = []
            return SimpleNamespace(streams=streams, enable_stream=lambda *stream: streams.append(stream))

        def stop():
            self.is_streaming = False

        return SimpleNamespace(
            pipeline=lambda: SimpleNamespace(start=self._start, stop=stop, wait_for_frames=self._wait_for_frames),
            config=config,
            align={"color": SimpleNamespace(process=self._aligned)}.get,
            rs400_visual_preset=Preset,
            stream=names("color depth"),
            format=names("rgb8 z16"),
            option=names("exposure gain enable_auto_exposure visual_preset"),
            camera_info=names("name serial_number"),
            distortion=names("none brown_conrady inverse_brown_conrady modified_brown_conrady"),
            frame_metadata_value=names("actual_exposure gain_level auto_exposure"),
        )
