"""What `--columns` says of a table whose header is missing, or has other names than Tenure's."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from tenure.schemas.errors import BadInput


class ColumnNames(NamedTuple):
    """At most one of the two is given."""

    in_order: tuple[str, ...] = ()  # the header of a file that has none
    # By Tenure's name for a column: the file's name for it, a number for every row, or nothing.
    sources: Mapping[str, str] = MappingProxyType({})


def parse_column_names(text: str) -> ColumnNames:
    """Read `job,user,gpus` or `job=id,gpus=gpu_num`. sacct's widths, `User%20`, are dropped."""
    items = [re.sub(r"%-?[0-9]+$", "", item.strip()) for item in re.split("[,|]", text)]
    pairs = [item.partition("=") for item in items if item]
    if len(pairs) > 1 and "=" not in text:
        return ColumnNames(in_order=tuple(items))
    sources = {name.strip(): source.strip() for name, equals, source in pairs if equals}
    if not pairs or len(sources) != len(pairs):
        raise BadInput(
            f"{text[:80]!r} does not name columns. For a file with no header, list them all in "
            "order: A,B,C. Otherwise write NAME=YOURS once for each that has another name."
        )
    return ColumnNames(sources=sources)
