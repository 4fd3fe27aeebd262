"""Zips laid out as BOP publishes its datasets. Split ones are written from PKWARE's APPNOTE.TXT."""

import struct
import zipfile
import zlib

from tests.support import output_files


def contents(folder, top=""):
    return {top + name: path.read_bytes() for name, path in output_files(folder).items()}


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name), data, method, 1)
    return path


def write_split_zip(path, files, volume_bytes):
    """Every number that can be is in a zip64 field, and headers and the directory straddle volumes too."""
    stream, directory = bytearray(b"PK\7\x08"), bytearray()
    for name, data in files.items():
        name, deflater = name.encode(), zlib.compressobj(1, wbits=-15)
        packed, crc = deflater.compress(data) + deflater.flush(), zlib.crc32(data)
        volume, offset = divmod(len(stream), volume_bytes)
        stream += struct.pack("<4s5H3L2H", b"PK\3\4", 45, 8, 8, 0, 33, 0, 0, 0, len(name), 4) + name + b"\xfe\xca\0\0"
        stream += packed + struct.pack("<4s3L", b"PK\7\x08", crc, len(packed), len(data))
        extra = b"\xfe\xca\1\0!" + struct.pack("<2H3QL", 1, 28, len(data), len(packed), offset, volume)
        numbers = (45, 45, 8, 8, 0, 33, crc, 2**32 - 1, 2**32 - 1, len(name), len(extra), 0, 2**16 - 1, 0, 0, 2**32 - 1)
        directory += struct.pack("<4s6H3L5H2L", b"PK\1\2", *numbers) + name + extra
    first, start = divmod(len(stream), volume_bytes)
    stream += directory
    last, end = divmod(len(stream), volume_bytes)
    stream += struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, 45, 45, last, first, 0, len(files), len(directory), start)
    stream += struct.pack("<4sLQL", b"PK\6\7", last, end, last + 1)
    stream += struct.pack("<4s4H2LH", b"PK\5\6", last, *[2**16 - 1] * 3, *[2**32 - 1] * 2, 2) + b"hi"
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in range(last):
        path.with_suffix(f".z{number + 1:02d}").write_bytes(stream[number * volume_bytes :][:volume_bytes])
    path.write_bytes(stream[last * volume_bytes :])
    return path


def pack_dataset(dataset, folder, name):
    """Pack what BOP's archives would hold of a dataset. The splits are split zips."""
    files = contents(dataset)
    base = {f"{name}/{path}": data for path, data in files.items() if path.startswith(("camera", "test_targets"))}
    write_zip(folder / f"{name}_base.zip", base)
    write_zip(folder / f"{name}_models.zip", {path: data for path, data in files.items() if path.startswith("models")})
    for split in (path.name for path in dataset.iterdir() if any(path.glob("*/scene_camera.json"))):
        write_split_zip(folder / f"{name}_{split}.zip", contents(dataset / split, f"{split}/"), 40_000)
    return folder
