"""What the authors say, from capture.toml to the card and to Croissant."""

import logging
import re
from pathlib import Path

import pytest
import tomli
from markdown_it import MarkdownIt

import bopkit
from bopkit.bop.description import CardTexts
from bopkit.cards.markdown import as_paragraphs
from bopkit.cards.write import empty_sections
from bopkit.converters.capture.config import require_config
from bopkit.demo.capture import prepare_capture
from bopkit.errors import BopkitError
from tests.support import edit_json, read_json
from tests.support.shard_data import pass_as_valid, save_json, write_scene

PAGE = (Path(__file__).parents[2] / "docs/card.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
CARD = tomli.loads(EXAMPLE)["card"]


def card_in(dataset):
    return read_json(dataset / "dataset_info.json").get("card")


def shard(root, **about):
    save_json(root / "bop/dataset_info.json", about)
    bopkit.shard(root / "bop", root / "shards", workers=1)
    return (root / "shards/README.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_example_in_the_docs_survives_every_command(tmp_path):
    assert CARD.keys() == set(CardTexts.__struct_fields__)
    raw, dataset = prepare_capture(tmp_path, "frames"), tmp_path / "dataset"
    with open(raw / "capture.toml", "a") as file:
        file.write(f"\n{EXAMPLE}")
    bopkit.convert(raw, dataset, workers=1)
    bopkit.shard(dataset, tmp_path / "shards", workers=1)
    bopkit.pull(tmp_path / "shards", tmp_path / "pulled", workers=1)
    assert not {"figures", "statistics.json"} & {path.name for path in (tmp_path / "pulled").iterdir()}
    bopkit.convert(tmp_path / "pulled", tmp_path / "again", workers=1)
    assert card_in(tmp_path / "again") == CARD
    card = (tmp_path / "shards/README.md").read_text(encoding="utf-8")
    texts = [value for value in CARD.values() if isinstance(value, str)]
    assert all(as_paragraphs(text) in card for text in [*texts, *CARD["authors"]])
    assert "No sequence is in more than one split." in card and "VSD, MSSD and MSPD" in card

    other = {**CARD, "version": "2", "authors": ["Second Lab", *CARD["authors"]], "consent": ""}
    edit_json(tmp_path / "again/dataset_info.json", lambda about: about.update(name="more", card=other))
    bopkit.merge([dataset, tmp_path / "again"], tmp_path / "merged", workers=1)
    assert card_in(tmp_path / "merged") == {key: value for key, value in CARD.items() if key != "version"} | {
        "authors": [*CARD["authors"], "Second Lab"],
        "consent": f"bopkit-demo: {CARD['consent']}\n\nmore: not stated.",
    }

    with bopkit.Writer(
        tmp_path / "copy", models=bopkit.open(dataset).objects, card={"version": "3"}, workers=1
    ) as copy:
        copy.add("train", **next(iter(bopkit.load(dataset, "train"))))
    assert card_in(tmp_path / "copy") == {**CARD, "version": "3"}


def test_init_prompts_for_every_key_and_states_none(tmp_path):
    write_scene(tmp_path / "bop", "train", 1, [0], gt=False)
    (tmp_path / "raw/take").mkdir(parents=True)
    (tmp_path / "bop/train/000001/rgb").rename(tmp_path / "raw/take/rgb")
    bopkit.init(tmp_path / "raw")
    assert "card" not in require_config(tmp_path / "raw").about("")
    path = tmp_path / "raw/capture.toml"
    path.write_text(re.sub(rf"^# (?=({'|'.join(CARD)}) =)", "", path.read_text(), flags=re.MULTILINE))
    config = require_config(tmp_path / "raw")
    assert config.section("card").keys() == CARD.keys() and "card" not in config.about("")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('date = "2026-02-30"', "no day 2026-02-30"),
        ('date = "1 May"', "/card/date"),
        ("version = 1.10", "/card/version"),
        ('url = "javascript:x"', "/card/url"),
        ('authors = "A and B"', "/card/authors"),
        ('limitation = "x"', "limitation"),
    ],
)
def test_a_wrong_value_is_named(tmp_path, line, words):
    (tmp_path / "capture.toml").write_text(f"[card]\n{line}\n")
    with pytest.raises(BopkitError, match=f"capture.toml.*{words}"):
        require_config(tmp_path).about("")


def test_a_date_needs_no_quotes(tmp_path):
    (tmp_path / "capture.toml").write_text("[card]\ndate = 2026-05-01\n")
    assert require_config(tmp_path).about("")["card"] == {"date": "2026-05-01"}


@pytest.mark.slow
def test_croissant_has_the_authors_words_and_no_warning(tmp_path, caplog):
    import mlcroissant

    write_scene(tmp_path / "bop", "train", 1, [1])
    shard(tmp_path, name="mine", license="mit", citation="@misc{mine}", card={**CARD, "version": "v1.02"})
    with caplog.at_level(logging.WARNING):
        found = mlcroissant.Dataset(tmp_path / "shards/croissant.json").metadata
    assert not found.issues.warnings and not caplog.records
    assert (found.name, found.version, found.url) == ("mine", "1.2.0", CARD["url"])
    assert [person.name for person in found.creators] == CARD["authors"]
    assert found.date_published.date().isoformat() == CARD["date"] and CARD["collection"] in found.data_collection
    stated = found.data_use_cases, found.data_limitations, found.personal_sensitive_information
    assert stated == ([CARD["intended_use"]], [CARD["limitations"]], [CARD["consent"]])


@pytest.mark.slow
def test_nothing_is_invented_and_publish_names_what_is_empty(tmp_path, hub, monkeypatch):
    write_scene(tmp_path / "bop", "train", 1, [1])
    card = shard(tmp_path, card={"version": "1", "consent": " "})
    assert not re.search("## (Collection|Evaluation|Intended|Limitations|Consent)|Authors", card)
    assert not re.search("creator|datePublished|rai:", (tmp_path / "shards/croissant.json").read_text())
    (tmp_path / "shards/README.md").write_text(card := f"{card}\n## Known limitations\n\nMany.\n", encoding="utf-8")
    pass_as_valid(tmp_path / "shards")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    empty = ["description", "citation", "authors", "date", "url", "sensor", "collection", "intended_use", "consent"]
    assert bopkit.publish(tmp_path / "shards", "lab/set", dry_run=True, workers=1).empty_sections == empty
    assert "sensor" in empty_sections(
        card.replace("## Cameras", "## Sensor and light sweep"), bopkit.open(tmp_path / "bop").info
    )


def test_the_card_says_what_splits_share(tmp_path):
    for split, sequence, person in (("train", "a", "p1"), ("val", "a", "p2"), ("test", "b", "p3")):
        write_scene(tmp_path / "bop", split, 1, [1], images=["rgb.png"])
        scene = {"scene_id": 1, "samples": 1, "sequence": sequence, "conditions": {"room": person, "light": "low"}}
        save_json(tmp_path / f"bop/splits/{split}.json", {"name": split, "samples": 1, "scenes": [scene]})
    card = shard(tmp_path, rig="frames")
    assert "share sequences: train and val. No two splits share a value of these conditions: room." in card
    assert "split test by:" in card and "recall of MSPD" in card and "VSD" not in card
    assert "sequence" not in shard(tmp_path)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("See [the *paper*](https://a.org/x_y).", 'See <a href="https://a.org/x_y">the *paper*</a>.'),
        ("[w](http://a.org/Pose_(vision))", '<a href="http://a.org/Pose_(vision)">w</a>'),
        ("(https://a.org/b_(c))", '(<a href="https://a.org/b_(c)">https://a.org/b_(c)</a>)'),
        ("<https://a.org/?b=1&c=>", '<a href="https://a.org/?b=1&amp;c=">https://a.org/?b=1&amp;c=</a>'),
        ("Look![x](https://a.org/x.png)", 'Look![x](<a href="https://a.org/x.png">https://a.org/x.png</a>)'),
        ("[<img src=x>](https://a.org)", '<a href="https://a.org">&lt;img src=x&gt;</a>'),
        ("[x](javascript:alert(1)) [y](file:///a)", "[x](javascript:alert(1)) [y](file:///a)"),
    ],
)
def test_links_to_the_web_work_and_all_else_stays_text(text, html):
    assert MarkdownIt().render(as_paragraphs(text)) == f"<p>{html}</p>\n"
