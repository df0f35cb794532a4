"""Slurm's two kinds of table.

`squeue` and `sinfo` take a format string, as in `-o '%.8i %j'` or `-O jobid:.8,name`. `sacct` and
`sacctmgr` print columns of fixed width under a rule, or with | between them.
"""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tenure.schemas.errors import BadInput
from tenure.services.slurm.messages import printable, warn
from tenure.services.slurm.options import Flags

T = TypeVar("T")
LONG_FORM_WIDTH = 20


class Field(NamedTuple, Generic[T]):
    """A `letter` is for -o, and `names` are for -O."""

    letter: str
    names: str
    title: str
    value: Callable[[T], object]
    is_never_cut: bool = False


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int = 0
    aligns_right: bool = False
    suffix: str = ""

    def cell(self, text: str, is_title: bool = False) -> str:
        if self.width and (is_title or not self.field.is_never_cut):
            text = text[: self.width]
        return (text.rjust if self.aligns_right else text.ljust)(self.width) + self.suffix


class TableFormat(Generic[T]):
    def __init__(
        self, fields: Sequence[Field[T]], given: Flags, default: str, is_dated: bool = True
    ) -> None:
        self._fields, self._given, self._is_dated = fields, given, is_dated
        if "Format" in given:
            self.columns = [self._parse_long(item) for item in given["Format"].split(",") if item]
        else:
            self.columns = self._parse_short(given.get("format", default))

    def print(self, rows: list[T], default_order: str) -> None:
        self._sort(rows, self._given.get("sort", default_order))
        if "noheader" not in self._given:
            if "long" in self._given and self._is_dated:
                print(time.ctime())
            print("".join(c.cell(c.field.title, is_title=True) for c in self.columns))
        for row in rows:
            print("".join(c.cell(printable(str(c.field.value(row)))) for c in self.columns))

    def _sort(self, rows: list[T], order: str) -> None:
        """`order` has the letters of fields, with commas between them. A minus reverses one."""
        for key in reversed([each for each in order.split(",") if each]):
            field = self._by_letter(key.lstrip("+-#"))
            rows.sort(key=lambda row: _natural(str(field.value(row))), reverse=key[0] == "-")

    def _parse_short(self, text: str) -> list[Column[T]]:
        if text == "%all":
            text = "|".join(f"%{field.letter}" for field in self._fields if field.letter)
        start, *parts = re.split(r"%(\.?)([0-9]{0,4})([A-Za-z])", text.replace("%%", "\0"))
        columns: list[Column[T]] = [Column(Field("", "", "", lambda _: ""), suffix=start)]
        for dot, width, letter, suffix in zip(*[iter(parts)] * 4, strict=True):
            columns.append(Column(self._by_letter(letter), int(width or 0), bool(dot), suffix))
        return [each._replace(suffix=each.suffix.replace("\0", "%")) for each in columns]

    def _parse_long(self, item: str) -> Column[T]:
        name, colon, rest = item.partition(":")
        found = re.fullmatch(r"(\.?)([0-9]{0,4})(.*)", rest, re.DOTALL)
        assert found
        named = (field for field in self._fields if name.lower() in field.names.split())
        width = int(found[2] or 0) if colon else LONG_FORM_WIDTH
        return Column(next(named, None) or self._unknown(name), width, bool(found[1]), found[3])

    def _by_letter(self, letter: str) -> Field[T]:
        if not letter:
            raise BadInput("--sort has an empty key. Write it like P,-t.")
        matches = (field for field in self._fields if field.letter == letter)
        return next(matches, None) or self._unknown(f"%{letter}")

    def _unknown(self, name: str) -> Field[T]:
        warn(f"the field {name} is not known here, so it shows N/A.")
        return Field("", "", name.upper(), lambda _: "N/A")


def _natural(text: str) -> tuple[int, list[tuple[int, str]]]:
    """A sort key that compares numbers by value, and puts 1:00:00 after 59:00."""
    words = re.findall(r"[0-9]+|[^0-9]+", text)
    is_a_time = re.fullmatch("[0-9-]+(:[0-9]+)+", text)
    key = [(int(word), "") if word.isascii() and word.isdigit() else (-1, word) for word in words]
    return len(words) if is_a_time else 0, key


class Heading(NamedTuple):
    title: str
    width: int  # negative to align left

    def padded(self, text: str) -> str:
        return f"{text:{'<' if self.width < 0 else '>'}{abs(self.width)}} "

    def cell(self, text: str) -> str:
        room = abs(self.width)
        return self.padded(text if len(text) <= room else f"{text[: room - 1]}+")


def with_width(heading: Heading, item: str) -> Heading:
    """Apply the width in an item such as `JobName%-30`, if it has one."""
    _, mark, width = item.partition("%")
    if mark and not re.fullmatch("-?[0-9]{1,4}", width):
        raise BadInput(f"{item!r} has no width after its %. Write it like JobName%30.")
    return heading._replace(width=int(width or 0) or heading.width)


def print_accounting_table(
    headings: Sequence[Heading], rows: Iterable[Sequence[object]], given: Flags
) -> None:
    texts = ([printable(str(value)) for value in row] for row in rows)
    if "parsable" in given or "parsable2" in given:
        between = given.get("delimiter", "|")
        titles = [] if "noheader" in given else [[heading.title for heading in headings]]
        for row in (*titles, *texts):
            # A name must not be able to forge a column.
            cells = (text.replace("|", "?") if between == "|" else text for text in row)
            print(between.join(cells) + ("" if "parsable2" in given else between))
        return
    if "noheader" not in given:
        print("".join(each.padded(each.title[: abs(each.width)]) for each in headings))
        print("".join(each.padded("-" * abs(each.width)) for each in headings))
    for row in texts:
        print("".join(each.cell(text) for each, text in zip(headings, row, strict=True)))
