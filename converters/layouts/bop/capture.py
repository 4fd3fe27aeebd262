"""One or more BOP datasets as a capture."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.sweeps import AXES, remaining_grid
from bopkit.converters.layouts.bop.objects import join_objects, read_objects
from bopkit.converters.layouts.bop.repairs import parse_fixes
from bopkit.converters.layouts.bop.scenes import Changes, read_take
from bopkit.converters.layouts.bop.source import Source, Subset, chosen_scenes
from bopkit.errors import BopkitError, some
from bopkit.model import Capture, ObjectModel, Options, Scene, Split, Survey, Take
from bopkit.storage.documents import Document

LOOKS_FOR = "BOP's test/000001/scene_camera.json"
_OWN_KEYS = ("scene_id", "samples", "sequence", "conditions")


def recognises(raw: Path) -> bool:
    return any(scene.sensors() for scenes in layout.find_scenes(raw).values() for scene in scenes)


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    return read_datasets([raw], Subset())


def read_datasets(
    roots: Sequence[Path], subset: Subset, fixes: Iterable[str] = (), renumber_objects: bool = False
) -> Capture:
    if twice := [root for root, count in Counter(map(Path.resolve, roots)).items() if count > 1]:
        raise BopkitError("this dataset is given twice", "Give each once.", twice[0])
    sources = list(map(Source.read, roots))
    chosen, names = chosen_scenes(sources, subset), _distinct_names(sources)
    paths = [layout.scene_path(scene.split, scene.scene_id) for scene in sources[0].scenes]
    repairs = parse_fixes(fixes, paths, layout.main_models(roots[0]))
    objects: dict[int, ObjectModel] = {}
    takes: list[Take] = []
    scenes: list[Scene] = []
    warnings = list(_warnings(sources))
    for source, name in zip(sources, names, strict=True):
        models, model_warnings = read_objects(source, repairs)
        warnings += model_warnings
        changes = Changes(join_objects(objects, models, source, renumber_objects), repairs, subset.stride)
        first_id = max((scene.scene_id + 1 for scene in scenes), default=0)
        groups: dict[object, list[tuple[SceneFolder, Scene]]] = defaultdict(list)
        for folder, entry in source.scenes.items():
            if folder in chosen:
                scenes.append(_renamed(folder, entry, first_id, name if len(sources) > 1 else None))
                is_sweep = all(axis in entry["conditions"] for axis in AXES)  # whose scenes share files
                groups[entry["sequence"] if is_sweep else folder].append((folder, scenes[-1]))
        takes += (partial(read_take, changes, group) for group in groups.values())
    splits = {split: _split(split, sources, scenes) for split in {scene.split for scene in scenes}}
    return Capture(
        "+".join(names), _about(sources), [objects[each] for each in sorted(objects)], takes, splits, warnings
    )


def _distinct_names(sources: Sequence[Source]) -> list[str]:
    names = [source.info["name"] for source in sources]
    return [f"{name}-{number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def _renamed(folder: SceneFolder, entry: Document, first_id: int, dataset: str | None) -> Scene:
    sequence = f"{dataset}/{entry['sequence']}" if dataset else entry["sequence"]
    conditions = {"dataset": dataset, **entry["conditions"]} if dataset else entry["conditions"]
    extras = {key: value for key, value in entry.items() if key not in _OWN_KEYS}
    return Scene(folder.split, first_id + folder.scene_id, sequence, (), conditions, extras=extras)


def _split(name: str, sources: Sequence[Source], scenes: Sequence[Scene]) -> Split:
    manifests = [source.manifests[name] for source in sources if name in source.manifests]
    grid, *others = (manifest.get("grid") for manifest in manifests)
    kept = defaultdict(list)
    for scene in scenes:
        kept[scene.split].append({"sequence": scene.sequence, "conditions": scene.conditions})
    grid = remaining_grid(grid, name, kept) if grid and all(other == grid for other in others) else None
    return Split(manifests[0].get("title", ""), grid, any(name in source.private for source in sources))


def _values(documents: Iterable[Document], key: str) -> list[str | None]:
    return list(dict.fromkeys(document.get(key) for document in documents))


def _about(sources: Sequence[Source]) -> Document:
    """What all agree on, and every source's credits."""
    infos = [source.info for source in sources]
    agreed = {key: values[0] for key in ("license", "rig", "protocol") if len(values := _values(infos, key)) == 1}
    texts = {key: "\n\n".join(filter(None, _values(infos, key))) for key in ("description", "citation", "credits")}
    labels = [info.get("labels", {}) for info in infos]
    made = {key: "; ".join(filter(None, _values(labels, key))) for key in ("poses", "masks")}
    joined = {"poses": "as in the source dataset", **labels[0], **{key: text for key, text in made.items() if text}}
    return {"license": None, **{key: value for key, value in (agreed | texts).items() if value}, "labels": joined}


def _warnings(sources: Sequence[Source]) -> Iterator[str]:
    if len(licenses := _values((source.info for source in sources), "license")) > 1:
        stated = some(each or "none stated" for each in licenses)
        yield f"the licences differ ({stated}), so the result has none until you set one in {layout.DATASET_INFO}"
    for source in sources:
        if "format_version" not in source.info and any(source.root.glob("test_targets_*.json")):
            yield f"{source.root}: its targets were derived again, so scores may differ from official ones"
