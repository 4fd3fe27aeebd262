"""What a reviewer looks for on a card: how the data was made, split and scored, and what it may be used for.

A section has what the data shows and what the authors have stated. With neither, it is left out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from bopkit.bop.description import DatasetInfo
from bopkit.bop.official import default_metrics
from bopkit.cards.facts import Facts
from bopkit.cards.markdown import as_paragraphs, as_text, joined, section, table
from bopkit.cards.statistics import tables
from bopkit.cards.statistics.figures import FIGURES
from bopkit.errors import BopkitError, counted, some
from bopkit.shards.manifest import FIGURES_FOLDER

_RIGS = ("frames", "sweep", "ego")  # whose sequences are recordings, and not just the scenes of another dataset
_USE = {"intended_use": "Intended use", "limitations": "Limitations", "consent": "Consent"}
_METRICS = {
    "bop19": "BOP's average recall, the mean of those of VSD, MSSD and MSPD",
    "mssd": "BOP's average recall of MSSD",
    "mspd": "BOP's average recall of MSPD",
    "bop24": "BOP's average precision of 6D detection, by MSSD and MSPD",
    "bop25": "BOP's average precision of 6D detection in its industrial track, by MSSD",
    "senseshift6d": "SenseShift6D's recall of ADD at 0.05 of the diameter, and the area under its curve up to 0.1",
    "egoxtreme": "EgoXtreme's recall of ADD(-S) at 0.1, 0.2 and 0.3 of the diameter, and of MSSD and MSPD",
}


def release(facts: Facts) -> str:
    card = facts.about.card
    stated = {"Authors": ", ".join(card.authors), "Version": card.version, "Date": card.date, "Homepage": card.url}
    return "\n".join(f"- {name}: {as_text(text)}" for name, text in stated.items() if text.strip())


def collection(facts: Facts) -> str:
    card, cameras = facts.about.card, tables.camera_rows(facts.counts["statistics"])
    sequences = {scene.sequence for listing in facts.listings.values() for scene in listing.scenes} - {None}
    made = f"The dataset was made from {counted(len(sequences), 'sequence')}."
    units = "Intrinsics are in pixels. Each sample has its own exact values in `camera.json`."
    return joined(
        section(
            "## Collection", as_paragraphs(card.collection), made if facts.about.rig in _RIGS and sequences else ""
        ),
        section("## Cameras", as_paragraphs(card.sensor), _table(cameras, 3), units if cameras else ""),
    )


def splitting(facts: Facts) -> str:
    """Say what the splits share, since that decides what a test score means."""
    scenes = [(name, scene) for name, listing in facts.listings.items() for scene in listing.scenes]
    if len(facts.listings) < 2 or not all(listing.scenes for listing in facts.listings.values()):
        return as_paragraphs(facts.about.card.splitting)
    sentences = []
    if facts.about.rig in _RIGS and all(scene.sequence for _, scene in scenes):
        shared = dict.fromkeys(map(" and ".join, _shared([(name, scene.sequence) for name, scene in scenes])))
        sharing = f"These splits share sequences: {as_text('; '.join(shared))}."
        sentences.append(sharing if shared else "No sequence is in more than one split.")
    apart = [
        condition
        for condition in scenes[0][1].conditions
        if all(scene.conditions.get(condition) is not None for _, scene in scenes)
        and not any(_shared([(name, scene.conditions[condition]) for name, scene in scenes]))
    ]
    if apart:
        sentences.append(f"No two splits share a value of these conditions: {as_text(some(apart, 20))}.")
    return joined(as_paragraphs(facts.about.card.splitting), " ".join(sentences))


def _shared(pairs: list[tuple[str, object]]) -> Iterator[list[str]]:
    """Yield the splits of each value that several have."""
    splits = defaultdict(set)
    for split, value in pairs:
        splits[value].add(split)
    return (sorted(names) for names in splits.values() if len(names) > 1)


def statistics(facts: Facts) -> str:
    numbers, files = facts.counts["statistics"], facts.manifest.files
    total, notes = numbers["total"], []
    if total:
        notes.append("A frame is one moment, however many cameras or settings show it, and each image counts once.")
    if total and total["minutes"]:
        notes.append("Minutes are those of the scenes with timestamps, without gaps.")
    if total and total["camera_speed_m_s"] is not None:
        notes.append(
            "A mean speed is the distance in the world frame from each image to the next, divided by the time."
        )
    if total and facts.private:
        notes.append("Poses, speeds and the figures of poses leave out the private splits.")
    paths = {f"{FIGURES_FOLDER}/{name}": title for name, title in FIGURES.items()}
    return section(
        "## Statistics",
        _table(tables.split_rows(numbers), 1),
        _table(tables.condition_rows(numbers), 2),
        " ".join(notes),
        "\n".join(f"![{title}]({path})" for path, title in paths.items() if path in files),
    )


def _table(rows: list[dict[str, Any]], text_columns: int) -> str:
    return table(list(rows[0]), [list(row.values()) for row in rows], text_columns) if rows else ""


def evaluation(facts: Facts) -> str:
    scored = ""
    with suppress(BopkitError):  # several splits may be meant, and then `eval` asks
        split = facts.store.scored_split(None)
        if "train" not in split.name.lower():
            scored = joined(*_protocol(facts, split.name))
    return section("## Evaluation", as_paragraphs(facts.about.card.evaluation), scored)


def _protocol(facts: Facts, split: str) -> Iterator[str]:
    metrics = default_metrics(
        facts.about.protocol, facts.store.official, "depth" in facts.manifest.splits[split].fields
    )
    yield f"`bopkit eval` takes results in BOP's format. By default it scores the split {as_text(split)} by:"
    yield "\n".join(f"- {_METRICS[name]}." for name in metrics)
    if split in facts.private:
        yield "That split's ground truth is withheld, so only the authors can score it."
    elif targets := list(filter(facts.store.has, facts.store.splits[split].targets_files.values())):
        yield f"Its targets are listed in {as_text(' and '.join(targets))}."


def use(facts: Facts) -> str:
    stated = ((title, getattr(facts.about.card, key)) for key, title in _USE.items())
    return joined(*(section(f"## {title}", as_paragraphs(text)) for title, text in stated))


def unstated(about: DatasetInfo, authors_text: str) -> list[str]:
    """Name the keys that only the authors can fill and have not, unless they wrote that section into the card."""
    values: Mapping[str, str] = {
        "description": about.description,
        "citation": about.citation,
        "authors": "".join(about.card.authors),
        **{key: getattr(about.card, key) for key in ("version", "date", "url", "sensor", "collection", *_USE)},
    }
    headings = " ".join(re.findall(r"^#+ (.*)", authors_text, re.MULTILINE)).lower()
    headings = headings.replace("sensor and light sweep", "")  # bopkit's own, in a block that they have edited
    return [
        key for key, text in values.items() if not (text.strip() or re.search(rf"\b{key.replace('_', ' ')}", headings))
    ]
