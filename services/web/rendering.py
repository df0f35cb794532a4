"""Renders the templates, and defines the filters that format their times and numbers.

Every value is escaped, so users' text cannot become HTML. An unknown value is shown as a dash.
"""

import shlex
from collections.abc import Sequence
from functools import cache
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tenure.schemas.notation import format_indices
from tenure.schemas.units import MINUTE, SECOND, format_duration, format_size, seconds
from tenure.schemas.wording import first_few, plural
from tenure.services.web import assets

UNKNOWN = "\N{EN DASH}"


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tenure.services.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"address": address, "static": f"static/{assets.version()}"}
    environment.filters |= {
        "byte_size": byte_size,
        "clock": clock,
        "first_few": first_few,
        "number": number,
        "percent": percent,
        "plural": plural,
        "ranges": ranges,
        "ratio": ratio,
        "seconds": seconds,
        "shell_line": shlex.join,
        "size": format_size,
        "span": span,
        "words": words,
    }
    return environment


def address(page: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{page}?{urlencode(given, quote_via=quote, safe='/')}" if given else page


def clock(moment: float | None) -> str:
    """The browser formats the time, since only it knows the reader's time zone."""
    return UNKNOWN if moment is None else Markup('<time data-unix="{}"></time>').format(moment)


def span(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    duration = max(0, round(seconds)) * SECOND
    return format_duration(duration - duration % MINUTE if duration > 10 * MINUTE else duration)


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}".rstrip("0").rstrip(".")


def ratio(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.2f}"


def percent(part: float | None, decimals: int = 0) -> str:
    return UNKNOWN if part is None else f"{part:.{decimals}%}"


def byte_size(count: int | None) -> str:
    return UNKNOWN if count is None else format_size(round(count / 2**20))


def ranges(indices: Sequence[int]) -> str:
    return format_indices(sorted(indices))


def words(name: str) -> str:
    return name.replace("_", " ")
