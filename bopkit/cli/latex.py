"""Rows as a LaTeX table that needs no package, and in which a user's names stay text."""

import re
import unicodedata

from bopkit.cli.tables import Percent, Rows, number_columns, plain_text

_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "`": "textasciigrave"}
_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar", "°": "textdegree", "µ": "textmu", "ß": "ss"}
_COMMANDS |= {"ø": "o", "Ø": "O", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ł": "l", "Ł": "L"}
_ESCAPES = {letter: rf"\{command}{{}}" for letter, command in _COMMANDS.items()}
_ESCAPES |= {letter: rf"\{letter}" for letter in "{}$&#_%"} | {"±": r"$\pm$", '"': r"\texttt{\char34}"}
_ESCAPES |= {letter: f"{{{letter}}}" for letter in "[*"}  # which the end of the row before would take for its own
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_LIGATURE = re.compile(r"([-',])(?=\1)")


def _letter(letter: str) -> str:
    if letter in _ESCAPES or letter.isascii():
        return _ESCAPES.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    # XeTeX and LuaTeX take any letter, and pdfTeX would stop at this one.
    return rf"{{\ifdefined\Uchar {letter}\else[U+{ord(letter):04X}]\fi}}"


def _text(value: object) -> str:
    text = _LIGATURE.sub(r"\1{}", "".join(map(_letter, unicodedata.normalize("NFC", plain_text(value)))))
    if isinstance(value, Percent):
        text = text.replace("-", "$-$")
        return rf"\textbf{{{text}}}" if value.is_best else text
    return text


def as_latex(rows: Rows, caption: str) -> str:
    columns = number_columns(rows)
    header, *body = (
        " & ".join(map(_text, cells)) + r" \\"
        for cells in (columns, *([row.get(name, "") for name in columns] for row in rows))
    )
    sides = "".join("r" if is_number else "l" for is_number in columns.values())
    opening = (
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_text(caption)}}}",
        rf"\begin{{tabular}}{{{sides}}}",
    )
    return "\n".join([*opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", "\\end{table}\n"])
