"""Every code that validation reports. Scripts rely on the names, so they never change."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


class Code(NamedTuple):
    severity: Severity
    description: str
    hint: str


_ANNOTATE = "Run `bopkit annotate --overwrite`."
_CONVERT = "Correct the manifest, or run `bopkit convert` again."
_TARGETS = "Restore what is absent, or write the targets again with `bopkit annotate --overwrite`."
_SHARD = "Copy the file again, or repeat `bopkit shard`."

CODES = {
    # Files
    "missing-file": Code("error", "A file or folder that has to be there is not.", "Restore it."),
    "unreadable-file": Code(
        "error", "The system cannot read a file or folder.", "Check its permissions, and any link's target."
    ),
    "orphan-file": Code(
        "warning", "Nothing refers to a file or folder in a scene.", "Remove it, or add the entry that it lacks."
    ),
    "unpadded-name": Code(
        "error", "A name is not in the form that BOP tools look for.", "Rename it, with six digits for each number."
    ),
    "duplicate-id": Code("error", "Two files or folders stand for the same id.", "Keep one of them."),
    "invalid-json": Code("error", "A file is not JSON.", "Write it again as one UTF-8 JSON value."),
    "not-finite": Code(
        "error",
        "A number is NaN or Infinity, which JSON does not allow.",
        "Leave out what was not measured. In Python, json.dump(..., allow_nan=False) catches these.",
    ),
    "json-lines": Code(
        "error",
        "A .json file holds one JSON value on each line.",
        "Merge the lines into one object or list, and write that once instead of appending.",
    ),
    "byte-order-mark": Code(
        "warning",
        "A JSON file starts with a mark that bop_toolkit cannot read.",
        "Save it as UTF-8 without a byte order mark.",
    ),
    "schema-violation": Code(
        "error",
        "A key is missing, or a value has the wrong type, length or range.",
        "Correct the value; bopkit's schemas/ folder describes each file.",
    ),
    "duplicate-key": Code(
        "error", "A key appears twice, so readers lose one of its values.", "Keep one entry, or merge the two."
    ),
    # Scenes
    "image-ids-disagree": Code(
        "error",
        "A scene file lacks images that the others have.",
        "Give every image an entry in each file; one without objects has an empty list.",
    ),
    "gt-info-count": Code("error", "scene_gt_info and scene_gt differ in an image's number of instances.", _ANNOTATE),
    "impossible-gt-info": Code("error", "scene_gt_info counts more pixels than their box holds.", _ANNOTATE),
    "stale-labels": Code(
        "error", "Poses, a camera or a mesh were edited after the labels had been derived.", "Run `bopkit annotate`."
    ),
    "unknown-object": Code(
        "error", "A pose or target names an object that has no model.", "Correct the obj_id, or add the model."
    ),
    "scaled-rotation": Code(
        "error",
        "A rotation matrix has a scale in it.",
        "Divide the scale out of the matrix, and apply it to the mesh if it is meant.",
    ),
    "mirrored-rotation": Code(
        "error",
        "A rotation matrix mirrors.",
        "Look for one negated or two swapped axes. "
        "Left-handed poses, such as Unity's, need the same axis negated in both camera and model.",
    ),
    "bad-rotation": Code(
        "error",
        "A rotation matrix is sheared, or no rotation at all.",
        "Write an orthonormal matrix with determinant 1, row by row.",
    ),
    "placeholder-pose": Code(
        "note", "A pose is filled with -1, as HOT3D marks objects out of view.", "Skip these instances when training."
    ),
    "bad-intrinsics": Code(
        "error",
        "The intrinsics are not those of a camera.",
        "Write cam_K as [fx, 0, cx, 0, fy, cy, 0, 0, 1], with positive focal lengths.",
    ),
    "missing-depth-scale": Code(
        "error",
        "An image has depth but no depth_scale.",
        "Add depth_scale: the millimetres for each step of the depth image.",
    ),
    "coco-reference": Code(
        "error", "A COCO file repeats an id, or names an image or category that is absent.", _ANNOTATE
    ),
    "coco-count": Code("error", "An image's COCO annotations are not those of its poses.", _ANNOTATE),
    # Images
    "missing-image": Code(
        "error", "An annotated image has no file.", "Restore the file, or remove the image from the scene files."
    ),
    "missing-mask": Code(
        "error", "A pose has no mask, though the scene has masks.", "Restore the file, or run `bopkit annotate`."
    ),
    "extra-mask": Code(
        "error", "An image has more masks than poses.", "Restore the pose in scene_gt, or remove the mask."
    ),
    "camera-without-images": Code(
        "warning", "One of a scene's cameras has annotations but no images.", "Add its images if you need this camera."
    ),
    "broken-image": Code("error", "An image is cut short, damaged, or not an image.", "Copy or write the file again."),
    "image-size": Code(
        "error",
        "An image's size differs from its camera's or from its fellow images'.",
        "Give a camera's colour, depth and masks one size, and intrinsics for that size.",
    ),
    "depth-format": Code(
        "error", "A depth image is not one channel of 16 bits or more.", "Save the measured depth as 16-bit grey PNG."
    ),
    "mask-format": Code(
        "warning", "A mask is not one channel of at most 8 bits.", "Save it as 8-bit grey PNG, 0 and 255."
    ),
    "colour-format": Code(
        "warning",
        "An image in rgb/ has alpha, CMYK or more than 8 bits.",
        "Save it as 8-bit RGB, which trainers expect.",
    ),
    "empty-mask": Code("error", "A mask has no pixel set, though its object is visible.", _ANNOTATE),
    "inverted-mask": Code(
        "error", "A mask is set where its object is not.", "Write 255 on the object and 0 elsewhere."
    ),
    "overlapping-masks": Code(
        "warning",
        "Two visible masks share over a third of an object, so the hidden one counts as visible.",
        "bop_toolkit sees through parts that are thinner than its tolerance. If it rendered these masks, run "
        "`bopkit annotate --overwrite`. Otherwise look for an object that is labelled twice.",
    ),
    "empty-depth": Code("error", "A depth image is 0 throughout.", "Write it again; depth in metres rounds to 0."),
    "saturated-depth": Code(
        "error", "The objects' depth is clipped at 65535.", "Write it again in larger steps, with that depth_scale."
    ),
    # Geometry. Where the cause has been measured, the hint gives the numbers.
    "mesh-units": Code("error", "A mesh is not in millimetres.", "Scale the mesh and its models_info to millimetres."),
    "mesh-scale": Code("error", "A mesh is larger or smaller than its object.", "Scale it."),
    "mesh-axes": Code("error", "A mesh's axes are swapped or flipped against its poses.", "Export it again unturned."),
    "mesh-origin": Code("error", "A mesh's origin is not the one that its poses refer to.", "Move the mesh back."),
    "translation-units": Code(
        "error",
        "cam_t_m2c is not in millimetres.",
        "Scale it to millimetres, as `bopkit convert --fix translation=FACTOR` does, and validate again.",
    ),
    "transposed-rotation": Code("error", "cam_R_m2c is written column by column.", "Write it row by row."),
    "inverted-pose": Code("error", "The poses go from camera to model.", "Invert them."),
    "opengl-axes": Code("error", "The poses are for OpenGL's camera axes.", "Negate the second and third rows."),
    "behind-camera": Code(
        "error",
        "Every object of a scene is behind the camera.",
        "Poses for OpenGL's axes need the second and third rows of R and t negated.",
    ),
    "intrinsics-size": Code("error", "The intrinsics are for images of another size.", "Scale them with the images."),
    "depth-scale": Code("error", "The depth's unit is not the one that depth_scale gives.", "Correct depth_scale."),
    "depth-is-distance": Code("error", "Depth holds distance along the ray, not z.", "Convert it to z."),
    "depth-not-metric": Code("error", "Depth holds a renderer's z-buffer, not millimetres.", "Convert it to z."),
    "wrapped-depth": Code("error", "Depth has overflowed its 16 bits.", "Store it with a larger depth_scale."),
    "quaternion-order": Code("error", "Quaternions were read with w at the wrong end.", "Read them in their order."),
    "pose-offset": Code("error", "The poses are all off alike in the camera's frame.", "Check the calibration."),
    "swapped-objects": Code("error", "Two objects' labels have each other's id.", "Exchange the ids."),
    "frame-offset": Code("error", "Poses belong to an earlier or later image.", "Pair images and labels by name."),
    "label-order": Code("error", "Masks or gt_info are in another order than the poses.", _ANNOTATE),
    "poses-miss-masks": Code(
        "error",
        "Many poses of a scene or an object miss their masks or boxes, and no usual mistake explains it.",
        "Look at them with `bopkit view`. If the poses are right, run `bopkit annotate --overwrite`.",
    ),
    "poses-miss-depth": Code(
        "error",
        "Many poses of a scene or an object miss the depth, and no usual mistake explains it.",
        "Look at the residual in `bopkit view`, and check that the depth is aligned to the colour images. "
        "Declare an object that the sensor sees through as `transparent`.",
    ),
    "poses-miss-edges": Code(
        "error",
        "Many poses of a scene or an object miss the images' edges, and no usual mistake explains it.",
        "Look at them with `bopkit view`.",
    ),
    "stray-pose": Code(
        "warning",
        "A few poses do not fit their images.",
        "Look at them with `bopkit view`, which can also make the `bopkit convert --drop` that leaves them out.",
    ),
    "pose-jump": Code(
        "warning",
        "A pose jumps away from an otherwise smooth motion, and comes back.",
        "Look at it with `bopkit view`. Correct it, or leave it out with `bopkit convert --drop`.",
    ),
    "cameras-disagree": Code(
        "warning",
        "Through cam_R_w2c and cam_t_w2c, two views put one object in different places.",
        "If the poses fit their images, correct the extrinsics: they go from world to camera, in mm and OpenCV's axes.",
    ),
    "label-gap": Code(
        "note",
        "An object in plain view has no label for a few frames.",
        "Unless something hides it there, add its poses, or leave those images out with `bopkit convert --drop`.",
    ),
    "nothing-in-view": Code(
        "warning", "Most objects are outside the image.", "Check the intrinsics, and the poses' axes and direction."
    ),
    "stale-gt-info": Code("warning", "scene_gt_info does not describe the masks.", _ANNOTATE),
    "gt-info-without-occlusion": Code(
        "note",
        "In an EgoXtreme dataset, scene_gt_info counts pixels as visible that mask_visib has as hidden.",
        "The published gt_info is kept, and mask_visib derived. `bopkit annotate --overwrite` derives both.",
    ),
    # Splits
    "mixed-image-formats": Code(
        "warning",
        "A split stores one kind of image in several formats.",
        "Use one: BOP tools expect one extension for a whole split.",
    ),
    "uneven-split": Code(
        "warning",
        "A scene lacks labels or depth that others in its split have.",
        "`bopkit annotate` adds masks, gt_info and COCO files. Restore lost depth or poses; "
        "scenes that never had them, as after a merge, are better in a split of their own.",
    ),
    "no-ground-truth": Code(
        "note", "A split has no poses.", "That is usual for a test split whose labels are withheld."
    ),
    "train-test-leak": Code(
        "error",
        "An image is in a training split and in a test or validation split.",
        "Take it out of one of them; scores on it say nothing.",
    ),
    # Models
    "no-models": Code("error", "The dataset has poses but no models.", "Add models/ with obj_000001.ply and so on."),
    "missing-model": Code(
        "error",
        "An object has no mesh in a models folder.",
        "Restore the mesh, or remove the object from models_info.json.",
    ),
    "missing-model-info": Code("error", "A mesh has no entry in models_info.json.", _ANNOTATE),
    "broken-mesh": Code("error", "A mesh cannot be read.", "Copy it again, or export it as a PLY file with faces."),
    "model-info-mismatch": Code(
        "error",
        "A diameter or box in models_info.json is not that of the mesh.",
        "If the mesh is the right one, run `bopkit annotate --overwrite`.",
    ),
    "duplicate-mesh": Code(
        "warning",
        "Two objects have the same mesh, colours and texture.",
        "Restore the right mesh. Several copies of one thing share one obj_id.",
    ),
    "bad-symmetry": Code(
        "error",
        "A symmetry is not a rigid motion.",
        "Write a 4x4 matrix row by row, with no scale or mirroring, or an axis that is not zero.",
    ),
    "false-symmetry": Code(
        "error",
        "A symmetry does not map the mesh onto itself.",
        "Give its axis and offset in the mesh's own frame, in millimetres, or remove it.",
    ),
    "undeclared-symmetry": Code(
        "note",
        "A mesh has symmetries that are not declared, so poses that look right are scored as wrong.",
        "Declare them in models_info.json.",
    ),
    # Manifests
    "manifest-name": Code("error", "A manifest's name is not that of its file.", _CONVERT),
    "manifest-count": Code("error", "A manifest's sample count is wrong.", _CONVERT),
    "manifest-duplicate-scene": Code("error", "A manifest lists a scene twice.", _CONVERT),
    "manifest-absent-scene": Code(
        "error", "A manifest lists a scene that has no folder.", "Restore the scene, or correct the manifest."
    ),
    "manifest-unlisted-scene": Code("error", "A scene is in no manifest, though the dataset has manifests.", _CONVERT),
    "manifest-without-split": Code(
        "error", "A manifest's split has no folder.", "Restore the split, or remove the manifest."
    ),
    # Sweeps
    "grid-incomplete": Code("error", "A sweep's split lacks a combination, or a pose in one of them.", _CONVERT),
    "grid-not-within": Code(
        "error",
        "A split has samples that the split it is declared within lacks.",
        "Widen the outer grid, and run `bopkit convert` again.",
    ),
    "grid-shared-setting": Code(
        "error",
        "Train and test grids have a manual setting in common.",
        "Take it out of one grid, or set shares_settings = true if that is meant.",
    ),
    "grid-shared-pose": Code(
        "error",
        "Train and test grids show an object in the same pose, within 0.5 mm and 0.25 degrees.",
        "Put the pose in one sequence's exclude.txt, and run `bopkit convert` again.",
    ),
    # Targets
    "target-absent-image": Code("error", "A target names a scene, camera or image that its split lacks.", _TARGETS),
    "target-absent-object": Code("error", "A target asks for more instances than its image has.", _TARGETS),
    "target-count": Code(
        "error",
        "Targets do not count the instances that are at least 10% visible.",
        "Delete the file and run `bopkit annotate`, which writes it again.",
    ),
    "duplicate-target": Code("error", "A target is listed twice.", "Keep one entry."),
    "targets-without-split": Code(
        "note", "A targets file belongs to a split that is not here.", "Add that split to have its targets checked."
    ),
    # Shard folders
    "bad-shard-manifest": Code("error", "manifest.json is damaged or contradicts itself.", _SHARD),
    "file-size": Code("error", "A file's size differs from the one in manifest.json.", _SHARD),
    "file-checksum": Code("error", "A file's SHA-256 differs from the one in manifest.json.", _SHARD),
    "unlisted-shard": Code(
        "error", "A tar file is not in manifest.json, yet readers that glob would load it.", "Remove it."
    ),
    "shard-count": Code("error", "A tar does not hold the samples that are listed for it.", _SHARD),
    "shard-index": Code("error", "A split's index cannot be read, or does not describe its tars.", _SHARD),
    "broken-tar": Code("error", "A tar is cut short or damaged.", "Copy or download the file again."),
    "duplicate-sample": Code(
        "error",
        "A key is used twice in a split's tars.",
        "Give each sample a key of its own, and keep it within one tar.",
    ),
    "dotted-key": Code(
        "error",
        "A key has a dot in it, where readers cut it off.",
        "Write the tar again with keys such as 000001_000002.",
    ),
    "scattered-sample": Code(
        "error",
        "A sample's members are apart, so readers take them for several samples.",
        "Write the tar again in order of name, as `tar --sort=name` does.",
    ),
    "incomplete-sample": Code(
        "error", "A sample lacks its camera or an image.", "Write the tar again from the dataset."
    ),
    "bad-run-lengths": Code(
        "error",
        "A mask member is not one list of run lengths for each pose, filling the image.",
        "Write the tar again from the dataset.",
    ),
    "inverted-run-lengths": Code(
        "error",
        "Run lengths begin with the object, so the mask is inverted.",
        "bop_toolkit does this to masks whose first pixel is set. Put a 0 before the counts, or use `bopkit shard`.",
    ),
    # bopkit itself
    "check-crashed": Code(
        "error", "A check failed to run, so its part is unchecked.", "Please report this as a bug in bopkit."
    ),
}
