"""Keeping people's names, their addresses and free text out of the conditions that a dataset publishes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from bopkit.converters.listing import fold
from bopkit.model import Conditions

_ROLES = "participant|person|people|subject|user|operator|annotator|labell?er|actor|wearer|volunteer|student|patient"
_PERSON_COLUMN = re.compile(
    rf"(.*_)?({_ROLES}|author|performer|player|experimenter|photographer|recorder|owner|who|initials)s?"
    r"(_?(id|name|code|[0-9]+))?|((first|last|full|given|family|sur|nick|real)_?)?names?"
    r"|((recorded|captured|taken|labell?ed|annotated|checked|worn)_)?by"
)
_PRIVATE_COLUMN = re.compile(
    r"(.*_)?(e?mail|phone_?(number|no)|tel|telephone|address|birth\w*|dob|note|comment|remark|description)s?(_.*)?"
)
# Their values may look like a person's name, as "Living Room" does.
_THING_COLUMN = re.compile(
    r"(.*_)?(object|light|lighting|room|scene|scenario|location|place|background|surface|camera|sensor|device|material"
    r"|weather|environment|task|action|activity|motion|occlusion|clutter)s?(_.*)?"
)
_CODE = re.compile(r"((p|s|u|participant|subject|user|person)[-_ ]?)?[0-9]{1,3}|yes|no|true|false|none", re.IGNORECASE)
_CONTACT = re.compile(r"[^\s@]@[^\s@]+\.[^\W\d]|^[+(0]([ ()/-]*[0-9]){8,15}$")
_WORD = re.compile(r"[^\W\d_]+")
_LONGEST_LABEL_WORDS, _LONGEST_LABEL = 3, 40


def personal_columns(rows: Sequence[Conditions], public: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the columns that name people, and those that stay home because they hold addresses or free text."""
    people, withheld = [], []
    for column in rows[0] if rows else ():
        if column in public or column == "object":
            continue
        name = re.sub(r"\W+", "_", column).strip("_")
        texts = [value for row in rows if isinstance(value := row[column], str)]
        if _PERSON_COLUMN.fullmatch(name):
            people.append(column)
        elif (
            _PRIVATE_COLUMN.fullmatch(name)
            or any(map(_is_contact_or_prose, texts))
            or (not _THING_COLUMN.fullmatch(name) and any(map(_is_full_name, texts)))
        ):
            withheld.append(column)
    return people, withheld


def _is_contact_or_prose(text: str) -> bool:
    return bool(_CONTACT.search(text)) or len(text.split()) > _LONGEST_LABEL_WORDS or len(text) > _LONGEST_LABEL


def _is_full_name(text: str) -> bool:
    return " " in text and text.istitle() and not any(map(str.isdigit, text))


def number_people(values: Sequence[object], earlier: Sequence[int | None], highest: int) -> list[int | None]:
    """Number the person of each row. An empty cell, or a code such as P07, needs no number.

    People keep the number that most of their rows had `earlier`, and new ones count on from `highest`. So a number
    says nothing about a name, and the record holds none.
    """
    keys = [None if value is None or _CODE.fullmatch(str(value)) else fold(str(value)) for value in values]
    numbers: dict[str, int] = {}
    for (key, number), _ in Counter(zip(keys, earlier, strict=True)).most_common():
        if key and number and key not in numbers and number not in numbers.values():
            numbers[key] = number
    new = dict.fromkeys(key for key in keys if key and key not in numbers)
    numbers |= {key: number for number, key in enumerate(new, highest + 1)}
    return [numbers[key] if key else None for key in keys]


def without_names(sequence: str, pseudonyms: Mapping[str, str]) -> str:
    """Put pseudonyms, given by person, in place of the words of their names: ana_1 becomes participant_2_1."""
    words = {
        fold(word): pseudonym
        for person, pseudonym in pseudonyms.items()
        for word in (*_WORD.findall(person), "".join(_WORD.findall(person)))
        if len(word) > 1
    }
    return _WORD.sub(lambda match: words.get(fold(match[0]), match[0]), sequence)
