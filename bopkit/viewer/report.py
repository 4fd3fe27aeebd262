"""The findings as one HTML file, with pictures of their worst frames."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from importlib.resources import files
from itertools import islice
from pathlib import Path

from bopkit.checks.codes import CODES
from bopkit.checks.findings import Finding, FrameId, Report
from bopkit.errors import BopkitError, counted, noting
from bopkit.geometry.overlay import RESIDUAL_RANGE_MM
from bopkit.storage.documents import Document
from bopkit.storage.files import write_bytes
from bopkit.store.base import Store
from bopkit.store.opening import open_store
from bopkit.version import VERSION
from bopkit.viewer.findings import describe_report
from bopkit.viewer.frames import ShownFrame

_PICTURES_OF_A_CODE = 4
_PICTURE_BYTES = 6_000_000  # of them all; with base64, the file still fits in an e-mail
_PICTURE_PX = 720
_KEYS = {
    "boxes": "Outlines and axes are drawn from the poses. Tinted masks and boxes are as stored.",
    "depth": "Depth runs from yellow (near) to purple (far); black is no measurement.",
    "residual": f"Measured depth: white on the mesh, blue {RESIDUAL_RANGE_MM[1]:g} mm or more before it, red behind.",
}


def write_html(path: Path, root: Path, report: Report) -> None:
    """Write the report as a file that needs no other, runs no script, and does not tell where the dataset is."""
    pictures = _Pictures(root)
    findings = [_without_private_values(found, pictures.withheld) for found in report.findings]
    described = describe_report(replace(report, findings=findings), root, is_local=False)
    name = escape(pictures.dataset_name)
    style = "".join(
        (files("bopkit.viewer") / "page" / sheet).read_text("utf-8") for sheet in ("base.css", "report.css")
    )
    digest = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    word, colon, rest = escape(described["verdict"]).partition(":")
    verdict = f'<b class="{"valid" if report.ok else "error"}">{word}</b>{colon}{rest}'
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta http-equiv="Content-Security-Policy" '
        f"content=\"default-src 'none'; img-src data:; style-src 'sha256-{digest}'\">",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{name}: findings</title><style>{style}</style>",
        f'<main><p class="dim">bopkit {VERSION} validate</p><h1>{name}</h1><p id="verdict">{verdict}</p>',
        *(line for group in described["groups"] for line in _section(group, pictures)),
        *_listed("Checked", described["checked"]),
        *_listed("Not checked", described["not_checked"]),
        "</main></html>",
    ]
    write_bytes(path, "\n".join(lines).encode(errors="backslashreplace"))


def _without_private_values(found: Finding, withheld: set[str]) -> Finding:
    """Any message or hint about a private split may quote its labels, so the words of the code take their place."""
    if withheld.isdisjoint([found.path.partition("/")[0], *(frame.split for frame in found.pictures)]):
        return found
    _, meaning, hint = CODES.get(found.code, ("", "", ""))
    message = f"{meaning} The details may be private; `bopkit validate` prints them.".lstrip()
    return replace(found, message=message, hint=hint, repair=())


class _Pictures:
    def __init__(self, root: Path) -> None:
        self._room = _PICTURE_BYTES
        self._store: Store | None = None
        self.dataset_name = root.resolve().name
        self.withheld: set[str] = set()  # a split stays here if a broken file hides whether it is private
        with noting([]):  # the findings say why it cannot be opened
            self._store = open_store(root.resolve())
            self.withheld.update(self._store.splits)
            self.dataset_name = self._store.info.name
            self.withheld -= {name for name, split in self._store.splits.items() if split.is_known_public}

    def figure(self, place: FrameId, layers: list[str]) -> str:
        """Draw a frame as HTML, or return nothing if it cannot be drawn or its ground truth is private."""
        try:
            if self._store is None or self._room <= 0 or place.split in self.withheld:
                return ""
            data = ShownFrame.read(self._store, place).jpeg(layers, _PICTURE_PX, quality=80, framed=place.instances)
        except (BopkitError, OSError):
            return ""
        self._room -= len(data)
        camera = f", camera {place.sensor}" if place.sensor else ""
        caption = escape(f"{place.split}, scene {place.scene_id}, image {place.im_id}{camera}")
        image = f'<img alt="{caption}" src="data:image/jpeg;base64,{b64encode(data).decode()}">'
        return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _section(group: Document, pictures: _Pictures) -> Iterator[str]:
    severity, hint = escape(group["severity"]), None
    yield f'<section class="group"><h2><span class="badge {severity}">{severity}</span> {escape(group["code"])}'
    yield f'<span class="dim">{counted(group["count"], "place")}</span></h2>'
    for found in group["findings"]:
        if found["hint"] != hint:
            yield f'<p class="hint">{escape(hint := found["hint"])}</p>'
        more = f" (and {found['count'] - 1:,} more)" if found["count"] > 1 else ""
        yield f"<p><code>{escape(found['place'])}</code><br>{escape(found['message'])}{more}</p>"
    if group["unlisted"]:
        yield f'<p class="dim">And {counted(group["unlisted"], "more finding")}; --json lists them all.</p>'
    places = list(dict.fromkeys(FrameId(**frame) for found in group["findings"] for frame in found["frames"]))
    drawn = filter(None, (pictures.figure(place, group["layers"]) for place in places))
    if figures := "".join(islice(drawn, _PICTURES_OF_A_CODE)):
        yield f'<div class="figures">{figures}</div><p class="dim">{_KEYS[group["layers"][-1]]}</p>'
    yield "</section>"


def _listed(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
