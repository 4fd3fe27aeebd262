"""Reading JSON files that may be broken: syntax, schema and duplicate keys."""

import codecs
import json
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import orjson

from bopkit import schemas
from bopkit.bop.layout import is_number
from bopkit.checks.findings import Finding, finding, merged
from bopkit.errors import DataError
from bopkit.storage.documents import parse_json, require_sane_length

Extract = TypeVar("Extract")

_LONG_FILE_BYTES = 1 << 22
_PART_ENTRIES = 4096
_MOST_CAUSES = 10
_RUN_LENGTHS = re.compile(rb'"counts": ?(\[[^\]]*\])')
_INTEGERS = msgspec.json.Decoder(list[int])
_INDEX = re.compile(r"/[0-9]+")


@dataclass(frozen=True)
class Reader:
    """Reads the files of a dataset. A broken one adds to `findings` and reads as None."""

    root: Path
    findings: list[Finding] = field(default_factory=list)

    def document(self, path: str, schema: str) -> Any:
        parts = self._read(path, schema, lambda document: document, _whole)
        return parts and parts[0]

    def coco(self, path: str) -> Any:
        """A COCO file, perhaps with its run lengths left empty."""
        parts = self._read(path, "scene_gt_coco", lambda document: document, _without_run_lengths)
        return parts and parts[0]

    def table(self, path: str, schema: str, extract: Callable[[Any], Extract]) -> list[Extract] | None:
        """What `extract` keeps of each part of a list or table. Parsed whole, a long one fills the memory."""
        return self._read(path, schema, extract, _in_parts)

    def _read(
        self,
        path: str,
        schema: str,
        extract: Callable[[Any], Extract],
        parse: Callable[[bytes, str], Iterator[tuple[int, Any]]],
    ) -> list[Extract] | None:
        extracts: list[Extract] = []
        faults: list[Finding] = []
        keys: list[str] = []
        colons, data = 0, b""
        try:
            data = self._bytes(path)
            for start, part in parse(data, path):
                faults = merged([*faults, *_violations(path, schema, part, start)], _schema_cause)
                if not faults:
                    colons += orjson.dumps(part).count(b":")
                    keys += part if isinstance(part, dict) else ()
                    extracts.append(extract(part))
        except OSError as error:
            faults = [finding("unreadable-file", path, error.strerror or str(error))]
        except DataError as error:
            faults = [_syntax_fault(path, data, error)]
        except orjson.JSONEncodeError:
            faults = [finding("invalid-json", path, "values are nested too deeply")]
        # A parser drops the first of two equal keys, and its colon with it.
        if not faults and (pointers := _padded_twins(keys) + (_repeats(data) if data.count(b":") != colons else [])):
            faults = [finding("duplicate-key", path, "this key appears more than once", pointers)]
        self.findings.extend(faults[:_MOST_CAUSES])
        return None if faults else extracts

    def _bytes(self, path: str) -> bytes:
        require_sane_length(self.root / path)
        data = (self.root / path).read_bytes()
        if data.startswith(codecs.BOM_UTF8):
            self.findings.append(finding("byte-order-mark", path, "the file starts with a byte order mark"))
        return data.removeprefix(codecs.BOM_UTF8)


def _syntax_fault(path: str, data: bytes, error: DataError) -> Finding:
    """Name the two ways in which Python's json module leads people to write what is not JSON."""
    with suppress(ValueError, RecursionError):
        if pointers := list(_not_finite(json.loads(data), "")):
            return finding("not-finite", path, "the number is NaN or infinite", pointers)
    with suppress(ValueError, RecursionError):
        lines = list(filter(bytes.strip, data.splitlines()))
        if len(lines) > 1 and all(isinstance(json.loads(line), dict | list) for line in lines[:2]):
            return finding("json-lines", path, f"its {len(lines):,} lines are separate JSON values")
    return finding("invalid-json", path, ": ".join(filter(None, (error.place, error.cause))))


def _not_finite(value: Any, pointer: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, float) or not math.isfinite(item):
                yield from _not_finite(item, pointer + _step(str(key)))
    elif isinstance(value, float):
        yield pointer


def _step(key: str) -> str:
    return f"/{key.replace('~', '~0').replace('/', '~1')}"


def _whole(data: bytes, path: str) -> Iterator[tuple[int, Any]]:
    yield 0, parse_json(data, path)


def _without_run_lengths(data: bytes, path: str) -> Iterator[tuple[int, Any]]:
    """They are nine tenths of a COCO file, so each list is checked and dropped in turn."""

    def emptied(match: re.Match[bytes]) -> bytes:
        _INTEGERS.decode(match[1])
        return b'"counts":[]'

    document = None
    with suppress(ValueError):  # parsing it whole words the cause
        document = orjson.loads(_RUN_LENGTHS.sub(emptied, data))
    yield 0, document or parse_json(data, path)


def _in_parts(data: bytes, path: str) -> Iterator[tuple[int, Any]]:
    """Each part, after the index in the list at which it starts. Tables need no index."""
    entries: Any = None
    if len(data) > _LONG_FILE_BYTES:
        with suppress(ValueError, RecursionError):  # parsing it whole words the cause
            entries = msgspec.json.decode(data, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    if not entries:
        yield from _whole(data, path)
        return
    is_table = isinstance(entries, dict)
    rows = list(entries.items()) if is_table else entries
    for start in range(0, len(rows), _PART_ENTRIES):
        part = rows[start : start + _PART_ENTRIES]
        yield (
            0 if is_table else start,
            parse_json(msgspec.json.encode(dict(part) if is_table else part), path),
        )


def _violations(path: str, schema: str, part: Any, start: int) -> Iterator[Finding]:
    for pointer, message in schemas.violations(schema, part):
        if start and (index := _INDEX.match(pointer)):
            pointer = f"/{start + int(index[0][1:])}{pointer[index.end() :]}"
        if pointer.endswith("/cam_K") and message.startswith("False schema"):
            message = "cam_K and cam_model exclude each other"
        yield finding("schema-violation", path, message, [pointer])


def _schema_cause(found: Finding) -> Hashable:
    """The same field of any entry, or the same missing key."""
    return _INDEX.sub("/0", found.pointer), found.message.endswith("required property") and found.message


def repeated(values: Iterable[Hashable]) -> list[int]:
    """The positions of the values that have appeared before."""
    firsts: dict[Hashable, int] = {}
    return [index for index, value in enumerate(values) if firsts.setdefault(value, index) != index]


def _padded_twins(keys: list[str]) -> list[str]:
    """Ids such as "3" and "03", which readers turn into one number."""
    ids = list(filter(is_number, keys))
    return [f"/{ids[index]}" for index in repeated(map(int, ids))]


def _repeats(data: bytes) -> list[str]:
    """Pointers to the keys that an object has twice."""

    def below(value: Any) -> tuple[str, ...]:
        if isinstance(value, list):
            return tuple(f"/{index}{rest}" for index, item in enumerate(value) for rest in below(item))
        return value if isinstance(value, tuple) else ()

    def summarise(pairs: list[tuple[str, Any]]) -> tuple[str, ...]:
        # Each object shrinks to the pointers within it, so the document is never held whole.
        steps = [_step(key) for key, _ in pairs]
        inner = (step + rest for step, (_, value) in zip(steps, pairs, strict=True) for rest in below(value))
        return (*(steps[index] for index in repeated(steps)), *inner)

    return list(below(json.loads(data, object_pairs_hook=summarise)))
