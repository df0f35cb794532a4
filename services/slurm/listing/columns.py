"""The format strings of `squeue` and `sinfo`: `-o '%.8i %j'`, and `-O jobid:.8,name`."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tenure.schemas.errors import BadInput
from tenure.services.slurm.options import Given
from tenure.services.slurm.voice import Voice, printable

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
    is_right: bool = False
    suffix: str = ""

    def cell(self, text: str, is_title: bool = False) -> str:
        if self.width and (is_title or not self.field.is_never_cut):
            text = text[: self.width]
        return (text.rjust if self.is_right else text.ljust)(self.width) + self.suffix


class Format(Generic[T]):
    def __init__(
        self, fields: Sequence[Field[T]], given: Given, default: str, voice: Voice
    ) -> None:
        self._fields, self._voice = fields, voice
        if "Format" in given:
            self.columns = [self._long(item) for item in given["Format"].split(",") if item]
        else:
            self.columns = self._short(given.get("format", default))

    def lines(self, rows: Iterable[T], header: bool) -> Iterable[str]:
        if header:
            yield "".join(c.cell(c.field.title, is_title=True) for c in self.columns)
        for row in rows:
            yield "".join(c.cell(printable(str(c.field.value(row)))) for c in self.columns)

    def sort(self, rows: list[T], order: str) -> None:
        """By letters with commas between them. A minus reverses one."""
        for key in reversed([each for each in order.split(",") if each]):
            field = self._lettered(key.lstrip("+-#"))
            rows.sort(key=lambda row: _natural(str(field.value(row))), reverse=key[0] == "-")

    def _short(self, text: str) -> list[Column[T]]:
        if text == "%all":
            text = "|".join(f"%{field.letter}" for field in self._fields if field.letter)
        start, *parts = re.split(r"%(\.?)([0-9]{0,4})([A-Za-z])", text.replace("%%", "\0"))
        columns: list[Column[T]] = [Column(Field("", "", "", lambda _: ""), suffix=start)]
        for dot, width, letter, suffix in zip(*[iter(parts)] * 4, strict=True):
            columns.append(Column(self._lettered(letter), int(width or 0), bool(dot), suffix))
        return [each._replace(suffix=each.suffix.replace("\0", "%")) for each in columns]

    def _long(self, item: str) -> Column[T]:
        name, colon, rest = item.partition(":")
        found = re.fullmatch(r"(\.?)([0-9]{0,4})(.*)", rest, re.DOTALL)
        assert found
        named = (field for field in self._fields if name.lower() in field.names.split())
        width = int(found[2] or 0) if colon else LONG_FORM_WIDTH
        return Column(next(named, None) or self._absent(name), width, bool(found[1]), found[3])

    def _lettered(self, letter: str) -> Field[T]:
        if not letter:
            raise BadInput("--sort has an empty key. Write it like P,-t.")
        lettered = (field for field in self._fields if field.letter == letter)
        return next(lettered, None) or self._absent(f"%{letter}")

    def _absent(self, name: str) -> Field[T]:
        self._voice.warn(f"the field {name} is not known here, so it shows N/A.")
        return Field("", "", name.upper(), lambda _: "N/A")


def _natural(text: str) -> tuple[int, list[tuple[int, str]]]:
    """Numbers by their value. A longer time, as in 1:00:00 and 59:00, is greater."""
    words = re.findall(r"[0-9]+|[^0-9]+", text)
    is_a_time = re.fullmatch("[0-9-]+(:[0-9]+)+", text)
    key = [(int(word), "") if word.isascii() and word.isdigit() else (-1, word) for word in words]
    return len(words) if is_a_time else 0, key
