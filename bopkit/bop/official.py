"""BOP's official datasets: how each is recognised, and what bop_toolkit does differently for it."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bopkit.bop.layout import DEFAULT_DELTA_MM

MOST_ESTIMATES = 100  # that detection keeps of each image
PROTOCOLS = ("senseshift6d", "egoxtreme")  # whose papers measure ADD on the full meshes
DESCRIPTION = "dataset_info.md"
_HEADING = re.compile(r"# *BOP DATASET:([^\[(\n]+)", re.IGNORECASE)
_FIRST_ARIA_SCENE = 1849  # HOT3D's earlier clips are from the Quest 3
_WITHOUT_VSD = ("mssd", "mspd", "bop24")
_INDUSTRIAL = (*_WITHOUT_VSD, "bop25")


@dataclass(frozen=True, slots=True)
class OfficialDataset:
    """One dataset's settings, as in bop_toolkit's dataset_params.py and its scoring scripts."""

    name: str  # of its repo on the Hub
    titles: tuple[str, ...]  # the usual one first, and then others that its folder or description may have
    symmetric_ids: tuple[int, ...]  # the objects for which ADD(-S) is ADD-S
    shape: tuple[int, int] | None = (480, 640)  # of the images of its test split, as height and width
    test_split: str = "test"
    camera: str = ""
    delta_mm: float = DEFAULT_DELTA_MM
    most_estimates: int = MOST_ESTIMATES
    metrics: tuple[str, ...] = ()  # by default, where those are not BOP19's
    telling_ids: tuple[int, ...] = ()  # its object ids, if no other dataset is likely to have just these

    def camera_of(self, scene_id: int) -> str:
        """Return the suffix of the camera that a scene is scored on."""
        return "gray1" if self.name == "hot3d" and scene_id < _FIRST_ARIA_SCENE else self.camera


_ITODD_SYMMETRIC = (2, 3, 4, 5, 7, 8, 9, 11, 12, 14, 17, 18, 19, 23, 24, 25, 27, 28)
_TABLE = (
    OfficialDataset("lm", ("LM", "Linemod"), (3, 7, 10, 11)),
    OfficialDataset("lmo", ("LM-O", "Linemod-Occluded"), (10, 11), telling_ids=(1, 5, 6, 8, 9, 10, 11, 12)),
    OfficialDataset("tless", ("T-LESS",), tuple(range(1, 31)), (540, 720), "test_primesense"),
    OfficialDataset("tudl", ("TUD-L", "TUD Light", "TU Dresden Light"), ()),
    OfficialDataset("tyol", ("TYO-L", "Toyota Light"), (3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 15, 16, 17, 18, 19, 21)),
    OfficialDataset("ruapc", ("RU-APC", "Rutgers APC"), (8, 9, 12, 13)),
    OfficialDataset("icmi", ("IC-MI",), (1, 2, 6)),
    OfficialDataset("icbin", ("IC-BIN",), (1,)),
    OfficialDataset("itodd", ("ITODD", "MVTec ITODD"), _ITODD_SYMMETRIC, (960, 1280), delta_mm=5.0),
    OfficialDataset(
        "hb", ("HB", "HomebrewedDB", "hbs"), (6, 10, 11, 12, 13, 14, 18, 24, 29), test_split="test_primesense"
    ),
    OfficialDataset("ycbv", ("YCB-V", "YCB-Video"), (1, 13, 14, 16, 18, 19, 20, 21)),
    OfficialDataset("hope", ("HOPE", "HOPEv2"), (), (1080, 1920)),
    OfficialDataset("handal", ("HANDAL",), (26, 35, 36, 37, 38, 39, 40), (1440, 1920), metrics=_WITHOUT_VSD),
    OfficialDataset(
        "hot3d", ("HOT3D",), (1, 2, 3, 5, 22, 24, 25, 29, 30, 32), None, camera="rgb", metrics=_WITHOUT_VSD
    ),
    OfficialDataset(
        "ipd",
        ("IPD",),
        (8, 14, 18, 19, 20),
        (1544, 2064),
        camera="photoneo",
        metrics=_INDUSTRIAL,
        telling_ids=(0, 1, 4, 8, 10, 11, 14, 18, 19, 20),
    ),
    OfficialDataset(
        "xyzibd",
        ("XYZ-IBD",),
        (1, 2, 5, 8, 9, 11, 12, 16, 17),
        (1080, 1440),
        camera="xyz",
        most_estimates=200,
        metrics=_INDUSTRIAL,
        telling_ids=(1, 2, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17),
    ),
    OfficialDataset(
        "itoddmv", ("ITODD-MV",), _ITODD_SYMMETRIC, (960, 1280), camera="3dlong", delta_mm=5.0, metrics=_INDUSTRIAL
    ),
)
OFFICIAL = {dataset.name: dataset for dataset in _TABLE}


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def official_named(name: str) -> OfficialDataset | None:
    """Find a dataset by its name or a title, in any letter case and with any punctuation."""
    return next((dataset for dataset in _TABLE if _plain(name) in map(_plain, dataset.titles)), None)


def recognise(names: Iterable[str], description: str, obj_ids: Collection[int]) -> OfficialDataset | None:
    """Tell a download by one of its names, else by the heading of its dataset_info.md, else by its object ids."""
    for dataset in filter(None, map(official_named, (*names, *_HEADING.findall(description)[:1]))):
        return dataset
    return next((dataset for dataset in _TABLE if obj_ids and set(dataset.telling_ids) == set(obj_ids)), None)


def default_metrics(protocol: str, official: OfficialDataset | None, has_depth: bool) -> list[str]:
    """Name what a split is scored by: its paper's metrics, its challenge's, or those of BOP19 that it allows."""
    if protocol in PROTOCOLS:
        return [protocol]
    if official and official.metrics:
        return list(official.metrics)
    return ["bop19"] if has_depth else ["mssd", "mspd"]
