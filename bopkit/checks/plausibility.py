"""What the numbers alone give away, with no image and no rendering."""

import numpy as np

from bopkit.bop import layout
from bopkit.checks.findings import finding, finding_in_files
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import Dataset, Labels, dataset_check, stream_check

# In millimetres. A screw is larger than the first, and a car smaller than the second.
_SMALLEST, _LARGEST = 2.0, 10_000.0
_NEAREST, _FARTHEST = 100.0, 100_000.0


@dataset_check
def objects_have_a_likely_size(dataset: Dataset) -> Findings:
    tiny = {obj_id: size for obj_id, size in dataset.diameters.items() if size < _SMALLEST}
    huge = {obj_id: size for obj_id, size in dataset.diameters.items() if size > _LARGEST}
    for odd, guess in ((tiny, "which looks like metres"), (huge, "which looks like a mesh that was scaled twice")):
        if odd:
            paths = [f"{dataset.main_models}/{layout.model_file(obj_id)}" for obj_id in odd]
            yield finding_in_files(
                "mesh-units", paths, f"the object is {next(iter(odd.values())):.3g} mm across, {guess}"
            )


@stream_check
def poses_are_in_a_likely_place(labels: Labels) -> Findings:
    if not (gt := labels.gt) or not (is_real := ~(gt["cam_R_m2c"] == -1).all(axis=(1, 2))).any():
        return
    translations = gt["cam_t_m2c"][is_real]
    distance = float(np.median(np.linalg.norm(translations, axis=1)))
    sizes = [labels.stream.diameters.get(obj_id, 0) for obj_id in np.unique(gt["obj_id"]).tolist()]
    # A hockey stick is held closer than its length, but nothing is closer than a hand's width as well.
    if distance < min(_NEAREST, max(5 * _SMALLEST, min(float(np.median(sizes)), _LARGEST / 10) / 2)):
        yield finding(
            "translation-units", gt.path, f"objects are {distance:.3g} mm from the camera, too near for millimetres"
        )
    elif distance > _FARTHEST:
        yield finding("translation-units", gt.path, f"objects are {distance / 1000:,.0f} m from the camera")
    elif np.mean(translations[:, 2] < 0) > 0.98:
        yield finding("behind-camera", gt.path, "every object is behind the camera")
