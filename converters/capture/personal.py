"""Keeping people's names, their addresses and free text out of the conditions that a dataset publishes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from bopkit.converters.capture.words import GIVEN_NAMES, LABELS, PERSON_COLUMN, PRIVATE_COLUMN, THING_COLUMN
from bopkit.converters.listing import fold
from bopkit.errors import some
from bopkit.model import Conditions

_CODE = re.compile(r"((p|s|u|participant|subject|user|person)[-_ ]?)?[0-9]{1,3}|yes|no|true|false|none", re.IGNORECASE)
_CONTACT = re.compile(r"[^\s@]@[^\s@]+\.[^\W\d]|^[+(0]([ ()/-]*[0-9]){8,15}$")
_WORD = re.compile(r"[^\W\d_]+")
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST_LABEL_WORDS, _LONGEST_LABEL = 3, 40
_SHORTEST_PHONE_NUMBER = 10**6
_OWN_COLUMNS = ("object", "dataset")  # which bopkit itself reads or writes


class Row(NamedTuple):
    """A sequence, or one of its scenes."""

    name: str
    number: int
    conditions: Conditions
    goes_out: bool = True  # if not, it only holds its person's number


class PublicRows(NamedTuple):
    """Rows as they may be published."""

    rows: list[Row]
    pseudonyms: dict[str, dict[str, int]]  # the number of each row's person, by folded name and column
    changes: str  # what was done, for a warning


def made_public(rows: Sequence[Row], public: Collection[str], earlier: Mapping[str, Mapping[str, int]]) -> PublicRows:
    """Give people pseudonyms in the order of the rows, or those that they had `earlier`, and leave out free text."""
    people, withheld = personal_columns([row.conditions for row in rows if row.goes_out], public)
    shown: list[dict[str, str]] = [{} for _ in rows]
    pseudonyms: dict[str, dict[str, int]] = {fold(row.name): {} for row in rows}
    for column in people:
        had = {key: numbers.get(column, 0) for key, numbers in earlier.items()}
        values, before = [row.conditions.get(column) for row in rows], [had.get(fold(row.name)) for row in rows]
        for place, number in enumerate(_number_people(column, values, before, max(had.values(), default=0))):
            if number:
                shown[place][column], pseudonyms[fold(rows[place].name)][column] = f"{column}_{number}", number
    words = [_name_words(row.conditions, its) for row, its in zip(rows, shown, strict=True)]
    # A sequence may also be named after somebody of another row.
    everyones = {word: name for its in reversed(words) for word, name in its.items() if word in GIVEN_NAMES}
    aliases: dict[str, str] = {}
    taken, published = {row.name for row in rows}, []
    for row, its_pseudonyms, its_words in zip(rows, shown, words, strict=True):
        if row.name not in aliases:
            alias = _without_names(row.name, everyones | its_words)
            aliases[row.name] = f"{alias}_{row.number}" if alias != row.name and alias in taken else alias
            taken.add(aliases[row.name])
        kept = {column: value for column, value in row.conditions.items() if column not in withheld}
        published.append(row._replace(name=aliases[row.name], conditions=kept | its_pseudonyms))
    replaced = sorted({column for its in shown for column in its})
    changes = [f"put pseudonyms in {some(replaced, 20)}"] * bool(replaced)
    changes += [f"left out {some(withheld, 20)}, which may be personal"] * bool(withheld)
    return PublicRows(published, pseudonyms, " and ".join(changes))


def personal_columns(rows: Sequence[Conditions], public: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the columns that name people, and those that stay home because they may hold names or free text."""
    columns = dict.fromkeys(column for row in rows for column in row if column not in _OWN_COLUMNS)
    values = {column: {row.get(column) for row in rows} for column in columns}
    texts = {column: [value for value in values[column] if isinstance(value, str)] for column in columns}
    names = {column: re.sub(r"\W+", "_", _CAPITAL.sub("_", column).lower()).strip("_") for column in columns}
    people = [column for column in columns if column not in public and _names_people(names[column], texts[column])]
    known = {word for column in people for text in texts[column] if not _is_code(column, text) for word in _words(text)}
    known = {word for word in known if len(word) > 2} - LABELS
    withheld = [
        column
        for column, name in names.items()
        if column not in public
        and column not in people
        and (
            PRIVATE_COLUMN.fullmatch(name)
            or (re.search("phone|mobile", name) and any(map(_is_phone_number, values[column])))
            or any(map(_is_contact_or_prose, texts[column]))
            or _may_hold_a_name(name, texts[column], known)
        )
    ]
    return people, withheld


def _words(text: str) -> list[str]:
    """Split a text into words, without case and accents."""
    letters = (letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))
    return _WORD.findall(_CAPITAL.sub(" ", "".join(letters)).casefold())


def _names_people(name: str, texts: Collection[str]) -> bool:
    if PERSON_COLUMN.fullmatch(name):
        return True
    if THING_COLUMN.fullmatch(name) or PRIVATE_COLUMN.fullmatch(name):
        return False
    given = sum(text.isalpha() and GIVEN_NAMES.issuperset(_words(text)) for text in texts)
    return given > 0 and 2 * given >= len(texts) and not any(map(_is_contact_or_prose, texts))


def _may_hold_a_name(name: str, texts: Collection[str], known: set[str]) -> bool:
    """`known` has the words of the names in other columns."""
    words = {word for text in texts for word in _words(text)}
    if THING_COLUMN.fullmatch(name):
        return bool(words & known & GIVEN_NAMES)
    if not (words.isdisjoint(known) and words.isdisjoint(GIVEN_NAMES)):
        return True
    # No list has every name, so words with a capital count as names unless labels are among them.
    titles = [text for text in texts if text.istitle() and len(text) > 1 and not any(map(str.isdigit, text))]
    return any(LABELS.isdisjoint(_words(text) if " " in text else words) for text in titles)


def _is_phone_number(value: object) -> bool:
    return isinstance(value, int) and value >= _SHORTEST_PHONE_NUMBER


def _is_contact_or_prose(text: str) -> bool:
    return bool(_CONTACT.search(text)) or len(text.split()) > _LONGEST_LABEL_WORDS or len(text) > _LONGEST_LABEL


def pseudonym_number(column: str, value: object) -> int | None:
    """Return the number in a pseudonym such as participant_3, or None for any other value."""
    match = re.fullmatch(rf"{re.escape(column)}_([0-9]{{1,9}})", str(value))
    return int(match[1]) if match else None


def _is_code(column: str, value: object) -> bool:
    return bool(_CODE.fullmatch(str(value))) or pseudonym_number(column, value) is not None


def _number_people(
    column: str, values: Sequence[object], earlier: Iterable[int | None], highest: int
) -> list[int | None]:
    """Number the person of each row. An empty cell, or a code such as P07, needs no number.

    People keep the number that most of their rows had `earlier`, and new ones count on from `highest`. So a number
    says nothing about a name, and the record holds none.
    """
    keys = [None if value is None or _is_code(column, value) else fold(str(value)) for value in values]
    numbers: dict[str, int] = {}
    for (key, number), _ in Counter(zip(keys, earlier, strict=True)).most_common():
        if key and number and key not in numbers and number not in numbers.values():
            numbers[key] = number
    new = dict.fromkeys(key for key in keys if key and key not in numbers)
    highest = max([highest, *(pseudonym_number(column, value) or 0 for value in values)])
    numbers |= {key: number for number, key in enumerate(new, highest + 1)}
    return [numbers[key] if key else None for key in keys]


def _name_words(conditions: Conditions, pseudonyms: Mapping[str, str]) -> dict[str, str]:
    """Return the pseudonym for each word of the names in a row. `pseudonyms` are by column."""
    names = ((_words(str(conditions[column])), pseudonym) for column, pseudonym in pseudonyms.items())
    return {word: pseudonym for words, pseudonym in names for word in (*words, "".join(words)) if len(word) > 1}


def _without_names(sequence: str, pseudonyms: Mapping[str, str]) -> str:
    """Put pseudonyms in place of the words of names: ana_1 becomes participant_2_1, and so does Ana_1."""

    def replaced(match: re.Match[str]) -> str:
        whole = pseudonyms.get("".join(_words(match[0])))
        return whole or "".join(pseudonyms.get("".join(_words(part)), part) for part in _CAPITAL.split(match[0]))

    alias = _WORD.sub(replaced, composed := unicodedata.normalize("NFC", sequence))
    return sequence if alias == composed else alias
