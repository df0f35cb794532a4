"""The tables of `sacct` and `sacctmgr`: in columns of fixed width, or with | between."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.services.slurm.options import Given
from tenure.services.slurm.voice import printable


class Heading(NamedTuple):
    title: str
    width: int  # negative to align left

    def padded(self, text: str) -> str:
        return f"{text:{'<' if self.width < 0 else '>'}{abs(self.width)}} "

    def cell(self, text: str) -> str:
        room = abs(self.width)
        return self.padded(text if len(text) <= room else f"{text[: room - 1]}+")


def sized(heading: Heading, item: str) -> Heading:
    """With the width in an item such as `JobName%-30`, if it has one."""
    _, mark, width = item.partition("%")
    if mark and not re.fullmatch("-?[0-9]{1,4}", width):
        raise BadInput(f"{item!r} has no width after its %. Write it like JobName%30.")
    return heading._replace(width=int(width or 0) or heading.width)


def print_sheet(
    headings: Sequence[Heading], rows: Iterable[Sequence[object]], given: Given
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
