"""One sequence as `label` works on it: its images, its camera's path, and the poses that came with it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from threading import RLock

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.frame_names import FrameFinder
from bopkit.converters.capture.instances.checks import PresentTake
from bopkit.converters.capture.instances.records import (
    InstanceRecord,
    KeyFrame,
    SuppliedEdit,
)
from bopkit.converters.capture.rgbd import read_rgbd
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.placements import placement_key, read_placements
from bopkit.converters.capture.supplied.reading import by_copy, placed_in_frames, read_supplied, supplied_poses
from bopkit.converters.survey import DirectSurvey
from bopkit.converters.trajectories.board import NoBoardError
from bopkit.converters.trajectories.estimate import estimate_camera_path
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.saved import PATH_FILE
from bopkit.converters.trajectories.sources import path_files, read_camera_path
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats
from bopkit.labelling.decoding import read_ahead
from bopkit.labelling.objects import PreparedObjects
from bopkit.labelling.saving import LabelFile, lock_for
from bopkit.registration.rgbd import RgbdImage
from bopkit.storage.executor import Progress
from bopkit.storage.files import InputFile, list_names

Copy = tuple[int, int]  # of a supplied instance: its object's id, and which of that object's rows in a frame it is


class OpenTake:
    """A sequence that is being labelled. Its frames are known by their folded stems."""

    def __init__(
        self, config: Config, objects: PreparedObjects, sequence: RawSequence, footage: Footage, survey: DirectSurvey
    ) -> None:
        self.config, self.objects, self.sequence = config, objects, sequence
        self.footage, self._survey = footage, survey
        self.stems = [frame.stem for frame in footage.frames]
        self.rows = {stem: row for row, stem in enumerate(self.stems)}
        self.has_depth = footage.has_depth
        self.table = supplied_poses(sequence.folder)
        self._models, self._finder = list(objects.models.values()), FrameFinder(self.stems)
        self.file = LabelFile(sequence.folder, self._models, [*self.stems, *footage.left_out])
        self._lock = RLock()
        self.warnings = list(footage.warnings)
        self._found: tuple[list[str], list[Path]] | None = None
        self._present: tuple[list[InputFile], PresentTake] | None = None
        self._supplied: tuple[object, dict[Copy, dict[str, Floats]]] | None = None

    def stem(self, frame: object) -> str:
        if (stem := self._finder.find(str(frame))) is None:
            hint = "Give the image's file name without its ending, and see that exclude.txt does not list it."
            raise BopkitError(f"{self.sequence.name} has no frame {str(frame)!r}", hint)
        return stem

    def is_measurable(self, name: str) -> bool:
        """Tell whether the depth is evidence of an object's pose."""
        return self.has_depth and not self.objects.named(name).is_transparent

    def image(self, stem: str, with_colour: bool = True) -> RgbdImage:
        return read_rgbd(self.footage, self.footage.frames[self.rows[stem]], with_colour)

    def images(self, stems: Sequence[str], with_colour: bool = True) -> Iterator[RgbdImage]:
        return read_ahead(self.footage, [self.footage.frames[self.rows[stem]] for stem in stems], with_colour)

    def key_frame(self, name: str, stem: str, cam_T_model: Floats, is_exact: bool = False) -> KeyFrame:
        return KeyFrame(self.objects.for_file(name, cam_T_model), is_exact, self.present().image_check(stem))

    def present(self) -> PresentTake:
        """Return the sequence with its camera's path, which is read again if another `label` has saved one."""
        with self._lock:
            files = self._path_files()
            if self._present is None or self._present[0] != files:
                # Supplied poses need no board, so the sequence need not show the one that others lie on.
                path = self._read_path() if files or not self.table else None
                self._present = files, PresentTake(self._models, self.footage, path)
            return self._present[1]

    def _path_files(self) -> list[InputFile]:
        """Search the folder again only if its entries have changed, since every action asks."""
        names = list_names(self.sequence.folder)
        if self._found is None or self._found[0] != names or not all(file.exists() for file in self._found[1]):
            self._found = names, list(path_files(self.sequence.folder))
        return list(map(InputFile.at, self._found[1]))

    def _read_path(self) -> CameraPath | None:
        try:
            return read_camera_path(self.config, self.sequence, self.footage, self._survey)
        except NoBoardError as error:
            self.warnings.append(f"{error.path}: {error.cause}, so the camera's path is estimated from the images")
            return None

    def lacks_path(self) -> bool:
        path = self.present().path
        return path is None or bool(path.outdated)

    def estimate_path(self, resting: Sequence[InstanceRecord], progress: Progress) -> None:
        """Estimate the camera's path and save it. Without depth, the key frames of `resting` give its scale."""
        sightings = [self.key_poses(record) for record in resting]
        # Two estimates of one take must not be saved across each other, and the second is not needed.
        with lock_for(self.sequence.folder, PATH_FILE):
            if self.lacks_path():
                report = partial(progress, "Following the camera")
                estimate_camera_path(self.sequence.folder, self.footage, report, sightings)

    def key_poses(self, record: InstanceRecord | SuppliedEdit) -> dict[str, Floats]:
        """Return cam_T_model in those key frames that the sequence still has."""
        keys = ((stem, key) for stem, key in record.key_frames.items() if stem in self.rows)
        return {stem: self.objects.from_file(record.object, key.cam_T_model) for stem, key in keys}

    def placed(self) -> dict[int, Floats]:
        """Return the placements of capture.toml that hold here."""
        path = None if self.table else self.present().path
        return read_placements(self.config, self.objects.index, self.sequence, placement_key(path)) if path else {}

    def supplied(self) -> dict[Copy, dict[str, Floats]]:
        """Return the poses that the user's own files give, in the frames where they give any."""
        with self._lock:
            version = InputFile.at(self.table) if self.table else self.present()
            if self._supplied is None or self._supplied[0] != version:
                index, tracks = self.objects.index, defaultdict[Copy, dict[str, Floats]](dict)
                if self.table:
                    frames = read_supplied(
                        self.config, index, self.sequence, self.table, self.stems, self.footage.left_out
                    ).instances
                else:
                    frames = placed_in_frames(index, self.placed(), self.present().cam_T_world)
                for stem, instances in frames.items():
                    for copy, instance in by_copy(instances):
                        tracks[copy][stem] = instance.cam_T_model
                self._supplied = version, dict(tracks)
            return self._supplied[1]
