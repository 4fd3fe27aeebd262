"""The objects of a capture as `label` works with them."""

from collections.abc import Sequence
from threading import RLock

from bopkit.converters.capture.instances.records import Matrix, as_matrix, as_transform
from bopkit.converters.capture.objects import ObjectIndex
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.model import ObjectModel
from bopkit.registration.model import PreparedModel


class PreparedObjects:
    """The capture's objects, each prepared for fitting when that is first needed."""

    def __init__(self, models: Sequence[ObjectModel]) -> None:
        self.models, self.index = {model.obj_id: model for model in models}, ObjectIndex.of(models)
        self._prepared: dict[int, PreparedModel] = {}
        self._lock = RLock()

    def named(self, name: str) -> ObjectModel:
        return self.models[self.index.id_of(name)]

    def prepared(self, name: str) -> PreparedModel:
        model = self.named(name)
        with self._lock:
            if model.obj_id not in self._prepared:
                self._prepared[model.obj_id] = PreparedModel.of(model)
            return self._prepared[model.obj_id]

    def from_file(self, name: str, matrix: Matrix) -> Floats:
        """Turn a saved pose, which starts from the mesh file's frame, into that of the centred model."""
        return as_transform(matrix) @ self.index.source_T_model[self.index.id_of(name)]

    def for_file(self, name: str, pose: Floats) -> Matrix:
        return as_matrix(pose @ invert(self.index.source_T_model[self.index.id_of(name)]))
