"""The lamps and the turntable, which a command of the user's moves, or else the user."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from bopkit.capturing.camera import RESUME
from bopkit.capturing.settling import SceneWatch
from bopkit.errors import BopkitError
from bopkit.storage.files import read_bytes, remove, write_bytes

Ask = Callable[[str], object]  # tells the user what to do, and returns when it is done
_COMMAND_S = 120
_SHELL_WORDS = {"&&", "||", "|", ";", "&", "<", ">", ">>"}
_VISIBLE_RATIO = 1.2  # between two brightnesses


@dataclass(frozen=True, slots=True)
class DeviceCommand:
    """A program and its arguments. It is never read from a capture, which may be a stranger's."""

    device: str
    words: tuple[str, ...]

    @classmethod
    def parse(cls, device: str, command: str | Sequence[str]) -> "DeviceCommand":
        try:
            text = command.replace("\\", "\\\\") if os.name == "nt" and isinstance(command, str) else command
            words = tuple(shlex.split(text) if isinstance(text, str) else map(os.fspath, text))
        except ValueError as error:
            raise BopkitError(f"cannot read the {device} command ({error})", "Check its quotes.") from None
        if not words or not shutil.which(words[0]):
            hint = "Give an executable program, with its path if it is not on the PATH."
            raise BopkitError(f"the {device} command has no program {''.join(words[:1])!r}", hint)
        if operators := sorted(_SHELL_WORDS.intersection(words)):
            raise BopkitError(f"the {device} command has {operators[0]}, but no shell runs it", "Put it in a script.")
        return cls(device, words)

    def takes(self, name: str) -> bool:
        return any(f"{{{name}}}" in word for word in self.words)

    def run(self, name: str, value: float) -> None:
        words = [word.replace(f"{{{name}}}", f"{value:g}") for word in self.words]
        try:
            done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_S)
        except subprocess.TimeoutExpired:
            raise BopkitError(f"the {self.device} command has not ended after {_COMMAND_S} s", RESUME) from None
        except OSError as error:
            raise BopkitError(f"the {self.device} command cannot be run ({error.strerror})", RESUME) from None
        if done.returncode:
            said = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").splitlines()[-1:]
            cause = f"the {self.device} command failed with status {done.returncode} for {name} {value:g}"
            raise BopkitError(": ".join([cause, *said]), RESUME)


@dataclass(slots=True)
class Lamps:
    """The room's light. Its brightness is unknown until it has been set once."""

    command: DeviceCommand | None
    watch: SceneWatch
    ask: Ask
    patience_s: float
    brightness: int | None = None

    def set(self, brightness: int) -> None:
        before, self.brightness = self.brightness, brightness
        if before == brightness:
            return
        if self.command is None:
            self.ask(f"Set the light to {brightness}%.")
            self.watch.rest("the light changed")
            return
        has_changed = self.watch.follow(
            "the light changed", partial(self.command.run, "brightness", brightness), self.patience_s
        )
        if (
            not has_changed
            and before is not None
            and max(before, brightness) > _VISIBLE_RATIO * min(before, brightness)
        ):
            cause = f"the picture stayed the same when the lamps went from {before}% to {brightness}%"
            raise BopkitError(cause, f"Check the command, darken the room, or give a longer --patience. {RESUME}")


class TurntableNote(msgspec.Struct, frozen=True):
    """What a later run has to know of the turntable."""

    start_deg: float
    step_deg: float
    pose: int | None  # at which it stands; None while it turns, so also after a kill or a failure in a turn


class Turntable:
    """Brings the table to each pose.

    A command with {degrees} goes to that angle. Any other turns by one step, so its turns have to be counted.
    """

    def __init__(
        self, command: DeviceCommand | None, start_deg: float, step_deg: float, note: Path, has_poses: bool
    ) -> None:
        self._command, self._start_deg, self._step_deg, self._note = command, start_deg, step_deg, note
        self._pose = None if has_poses else 0
        if command is None:
            remove(note)
        elif note.exists():
            try:
                known = msgspec.json.decode(read_bytes(note), type=TurntableNote)
            except msgspec.DecodeError:
                raise BopkitError("this note of the turntable's place is damaged", "Remove it.", note) from None
            self._pose = known.pose
            if has_poses and f"{known.start_deg:g} {known.step_deg:g}" != f"{start_deg:g} {step_deg:g}":
                cause = "the earlier poses were taken at other angles, which these might repeat"
                hint = f"Give --start {known.start_deg:g} --step {known.step_deg:g}, or begin a new sequence."
                raise BopkitError(cause, hint, note.parents[1])
        if command and command.takes("degrees"):
            self._pose = None  # it may have been moved since, and will find its place anyway

    def go_to(self, pose: int, watch: SceneWatch, ask: Ask, patience_s: float) -> None:
        command, was_at = self._command, self._pose
        if command is None:
            ask(f"Arrange pose {pose}, and step out of the picture.")
            watch.rest("the pose was arranged")
            return
        if was_at != pose:
            self._stand_at(None)
            if command.takes("degrees"):
                turn = partial(command.run, "degrees", (self._start_deg + pose * self._step_deg) % 360)
            elif was_at == pose - 1:
                turn = partial(command.run, "step", self._step_deg)
            else:
                ask(f"Turn the table to pose {pose}, which is {pose * self._step_deg:g} degrees on from pose 0.")
                watch.rest("the table turned")
                self._stand_at(pose)
                return
            if not watch.follow("the table turned", turn, patience_s) and was_at is not None:
                hint = f"Check the command, or give a longer --patience. {RESUME}"
                raise BopkitError(f"the picture stayed the same when the table turned to pose {pose}", hint)
        self._stand_at(pose)

    def _stand_at(self, pose: int | None) -> None:
        self._pose = pose
        write_bytes(self._note, msgspec.json.encode(TurntableNote(self._start_deg, self._step_deg, pose)))
