"""Reads numbers as spreadsheets show them: with a decimal comma, or with marks for thousands.

`1,500` and `1.500` each have two meanings, so only the other numbers of a file can settle them.
"""

import re
from collections.abc import Iterable

OTHER_MARK = {".": ",", ",": "."}

_TWO_MEANINGS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_FRACTION = re.compile(r"[-+]?[0-9]*([.,])[0-9]+(?:[eE][-+]?[0-9]+)?")
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?P<group>[.,' \xa0\u2009\u2019\u202f])[0-9]{3}(?:(?P=group)[0-9]{3})*"
    r"(?:(?!(?P=group))(?P<decimal>[.,])[0-9]+)?"
)


def has_two_meanings(text: str) -> bool:
    return _TWO_MEANINGS.fullmatch(text) is not None


def plain_number(text: str, decimal_mark: str) -> str:
    """With a decimal point and no other mark. `decimal_mark` counts only if it has two meanings."""
    grouped = _GROUPED.fullmatch(text)
    if grouped and not (has_two_meanings(text) and decimal_mark in text):
        text = text.replace(grouped["group"], "")
    return text.replace(",", ".")


def decimal_mark_in(text: str) -> str | None:
    """The decimal mark that this number shows its file to have, if it shows one."""
    if has_two_meanings(text):
        return None
    if grouped := _GROUPED.fullmatch(text):
        return grouped["decimal"] or OTHER_MARK.get(grouped["group"])
    return fraction[1] if (fraction := _FRACTION.fullmatch(text)) else None


def decimal_mark_of(cells: Iterable[tuple[str, str]], may_group: str) -> str | None:
    """The mark that a file's numbers show. Each comes with the name of its column.

    If none shows it alone, a column that has both `900` and `3,600` does: as a fraction, the
    second would have lost its zeros too. That is concluded only of the marks in `may_group`.
    """
    has_whole, mark_before_zero = set[str](), dict[str, str]()
    for column, text in cells:
        if text.isdecimal():
            has_whole.add(column)
        elif mark := decimal_mark_in(text):
            return mark
        elif has_two_meanings(text) and text[-1] == "0" and text[-4] in may_group:
            mark_before_zero[column] = text[-4]
    marks = {OTHER_MARK[mark] for column, mark in mark_before_zero.items() if column in has_whole}
    return marks.pop() if len(marks) == 1 else None
