"""ZebraPose: a BOP folder whose one list of targets is that of the split to be tested, and its table of objects."""

from functools import partial

from bopkit.bop import layout
from bopkit.bop.records import camera_summary
from bopkit.exports.contents import Files
from bopkit.exports.detections import CAUTION, boxes_by_image
from bopkit.exports.plain_bop import model_parts, scene_files
from bopkit.exports.plan import Export, ExportedScene, ExportPlan, Selection, Workspace, is_test
from bopkit.exports.targets import TARGETS_NAME, searched_scenes, targets_file
from bopkit.storage.documents import dumps

_SPECIAL_NAMES = ("hb", "itodd", "tless", "ycbv")  # for which it opens other files
_TABLE = '''"""A dataset's objects for ZebraPose, written by `bopkit export`."""


def get_obj_info(dataset_name):
    assert dataset_name == {name!a}, "this table is for {name}"
    return {ids!a}, {symmetric!a}
'''


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    name = selection.identifier()
    name += "export" if name in _SPECIAL_NAMES else ""
    ids, symmetric = {text: obj_id for obj_id, text in selection.object_names().items()}, selection.symmetric_ids()
    view = next(iter(selection.streams.values()))[0].first_view()
    table = _TABLE.format(name=name, ids=ids, symmetric=[text for text in ids if ids[text] in symmetric])
    files: Files = {
        "common_dataset_info.py": table.encode(),
        f"{name}/{layout.camera_file('')}": dumps(camera_summary(view.frame(view.shape()))),
    }
    usage = [
        "Copy common_dataset_info.py over ZebraPose's in tools_for_BOP/. Make models_GT_color/, and to train also "
        "SPLIT_GT/, with its Binary_Code_GT_Generator.",
        f"In its config: bop_path = {workspace.out}, dataset_name = {name}",
    ]
    tests, warnings = sorted(filter(is_test, selection.streams), key=partial(_rank, selection)), []
    for split in tests[:1]:
        files[f"{name}/{TARGETS_NAME}"] = partial(targets_file, searched_scenes(selection, split), {})
        usage.append(
            f"To test: test_folder = {split}, bop_challange = True, "
            f"Detection_reaults = {workspace.out}/detections/{split}_ground_truth_boxes.json. {CAUTION}"
        )
    for split in tests[1:]:
        warnings.append(
            f"ZebraPose reads one list of targets, which is that of {tests[0]}: "
            f"for {split} set bop_challange = False, or export it alone with --split {split}"
        )
    parts = selection.scene_parts(partial(_scene_files, name)) | model_parts(selection, f"{name}/")
    return ExportPlan(parts | boxes_by_image(selection) | {"tables": partial(dict, files)}, "\n".join(usage), warnings)


def _rank(selection: Selection, split: str) -> tuple[bool, bool]:
    """Sort first the split that `eval` scores by default."""
    official = selection.store.official
    return split != (official.test_split if official else "test_var"), "test" not in split


def _scene_files(name: str, stream: ExportedScene) -> Files:
    # It builds the names of listed images with .png, and looks for JPEG only in whole folders.
    suffixes = (".png",) if is_test(stream.scene.split) else (".png", ".jpg")
    return scene_files(f"{name}/{layout.scene_path(stream.scene.split, stream.scene.scene_id)}", suffixes, {0: stream})


EXPORT = Export(_plan)
