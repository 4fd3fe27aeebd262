"""The jobs that write files: a batch of a zip's members, or one of HOT3D's clips."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bopkit.bop import layout
from bopkit.errors import BopkitError, DataError
from bopkit.storage.build import RunningStep
from bopkit.storage.documents import dumps
from bopkit.storage.files import remove, replacing, write_bytes
from bopkit.writing.pull.archives.places import Placed, in_scene, safe_name
from bopkit.writing.pull.archives.sources import DOWNLOAD_AGAIN, DownloadedFile, SourceFile
from bopkit.writing.pull.archives.zips import SIGNATURE, Zip, ZipMember


def write_members(archive: Zip, batch: Iterable[Placed], running: RunningStep) -> None:
    """Fetch only the files that are missing: one that is there has the checksum that its step declares."""
    root = f"{running.root}/"
    paths = {member: path for path, member in batch if not os.path.exists(root + path)}

    def write(member: ZipMember, content: Iterator[bytes]) -> None:
        with replacing(root + paths[member]) as file:
            file.writelines(content)
        running.checksums[paths[member]] = f"{member.crc:x}"

    archive.unpack(paths, write)


def write_clip(source: SourceFile, scene: str, is_converted: bool, scratch: Path, running: RunningStep) -> None:
    with _on_disk(source, scratch / f"{running.step.name}.tar") as path:
        try:
            (_copy_scene if is_converted else _convert_clip)(path, scene, running)
        except BopkitError as error:
            location = source.location if str(error.path) == str(path) else error.path
            raise type(error)(error.cause, error.hint, location, error.place) from None


@contextmanager
def _on_disk(source: SourceFile, temporary: Path) -> Iterator[Path]:
    if isinstance(source, DownloadedFile):
        yield Path(source.location)
        return
    sha256 = hashlib.sha256()
    with replacing(temporary) as file:
        for piece in source.stream(0, source.size):
            sha256.update(piece)
            file.write(piece)
        if source.sha256 not in (None, sha256.hexdigest()):
            raise DataError("the download does not match its checksum", "Repeat the command.", source.location)
    yield temporary
    remove(temporary)


def _copy_scene(path: Path, scene: str, running: RunningStep) -> None:
    """Unpack a clip that HOT3D has converted itself. Such a file is called .tar, and may well be a zip."""
    from bopkit.shards.scan import scan_tar

    file = DownloadedFile(path.name, str(path), path.stat().st_size, "")
    if b"".join(file.stream(0, min(file.size, len(SIGNATURE)))) == SIGNATURE:
        archive = Zip([file])
        named = [(safe_name(member.name, file.location), member) for member in archive.members()]
        batch = [(f"{scene}/{in_scene(name)}", member) for name, member in named if name]
        _declare(dict(batch), file.location, running)
        write_members(archive, batch, running)
        return
    members = [(safe_name(f"{one.key}.{one.name}", file.location), one) for one in scan_tar(path, must_be_closed=True)]
    files = {f"{scene}/{in_scene(name)}": member for name, member in members if name}
    _declare(files, file.location, running)
    for name, member in files.items():
        with replacing(running.root / name) as copy:
            copy.writelines(file.stream(member.offset, member.offset + member.size))


def _declare(paths: Iterable[str], location: str, running: RunningStep) -> None:
    if not any(layout.is_scene_file(path.split("/", 2)[2]) for path in paths):
        raise DataError("it does not hold a scene in BOP's layout", DOWNLOAD_AGAIN, location)
    running.declare(paths)


def _convert_clip(path: Path, scene: str, running: RunningStep) -> None:
    from bopkit.codecs import png  # the workers that unpack zips need none of these
    from bopkit.converters.formats.hot3d_clip import Clip, ClipView
    from bopkit.labels.scene_files import TABLES, ImageEntries, SceneFiles

    def names(view: ClipView) -> list[str]:
        """Name the picture, and then both masks of each instance."""
        masks = ((kind, index) for index in range(len(view.instances or ())) for kind in layout.MASK_KINDS)
        picture = layout.image_file(view.sensor, "", view.im_id, ".jpg")
        return [picture, *(layout.mask_file(kind, view.sensor, view.im_id, index) for kind, index in masks)]

    views, folder = Clip(path).views(), running.root / scene
    kinds = TABLES if any(view.instances is not None for view in views) else ("camera",)
    tables = {sensor: SceneFiles(folder, sensor, kinds, {}) for sensor in sorted({view.sensor for view in views})}
    files = [name for view in views for name in names(view)]
    files += [layout.scene_file(kind, sensor) for sensor in tables for kind in kinds]
    _declare([f"{scene}/{name}" for name in files], str(path), running)
    for view in views:
        labels = view.labels()
        masks = (png.encode_mask(mask) for label in labels for mask in (label.mask, label.mask_visib))
        for name, data in zip(names(view), (view.jpeg(), *masks), strict=True):
            write_bytes(folder / name, data)
        camera, gt, gt_info = (dumps(one).decode() for one in (view.camera, view.gt(), [one.info for one in labels]))
        tables[view.sensor].add(ImageEntries(scene, view.sensor, view.im_id, camera, gt, gt_info))
    for table in tables.values():
        table.close()
