"""Fills the templates. They escape all that they are given, so users' text stays text."""

import shlex
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from tenure.schemas.units import first_few, format_size, plural, seconds
from tenure.services.web import assets, phrases


def render(template: str, **facts: object) -> str:
    return _environment().get_template(f"{template}.html").render(facts)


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
    environment.globals |= {"address": phrases.address, "static": f"static/{assets.version()}"}
    environment.filters |= {
        "byte_size": phrases.byte_size,
        "clock": phrases.clock,
        "first_few": first_few,
        "number": phrases.number,
        "percent": phrases.percent,
        "plural": plural,
        "ranges": phrases.ranges,
        "ratio": phrases.ratio,
        "seconds": seconds,
        "shell_line": shlex.join,
        "size": format_size,
        "span": phrases.span,
        "words": phrases.words,
    }
    return environment
